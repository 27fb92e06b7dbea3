"""The models and settings to compare under, and the difference that each is known to have."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import differences as d
import numpy as np
from onnxruntime.quantization import QuantType
from onnxruntime.quantization.registry import QDQRegistry, QLinearOpsRegistry
from operators import OTHERS, PRODUCTS, Build, faint, gather, lstm, scaled, wide
from tools import Settings

QDQ, QOPERATOR, DYNAMIC = Settings("qdq"), Settings("qoperator"), Settings("dynamic")
MODELS = PRODUCTS | OTHERS


@dataclass(frozen=True)
class Case:
    name: str  # Its first word is the operator to look at.
    build: Build
    settings: Settings
    difference: d.Difference | None = None


def usual_difference(name: str, s: Settings) -> d.Difference | None:
    is_qdq = s.mode == "qdq"
    if name == "Softmax" and (is_qdq != (s.activations == "int8") or s.symmetric):
        return d.softmax_range
    if name in ("Conv and Relu", "Conv and Clip"):
        return d.kept if s.symmetric else d.folded
    if is_qdq:
        return {"AveragePool": d.own_output, "Pad": d.float_fill, "EmbedLayerNormalization": d.stored_tables}.get(name)
    if name == "EmbedLayerNormalization" and s.activations == "int8":
        return d.peer_with(activations="uint8", symmetric=False)
    if name in ("Add constant", "Mul constant") and s.activations == "int8" and not s.symmetric:
        return d.constant_like_activations
    return d.peer_with(mode="qdq") if name == "Gather" else None


def usual(models: dict[str, Build], label: str, s: Settings) -> Iterator[Case]:
    for name, build in models.items():
        if s.mode == "qdq" or name.split()[0] in QLinearOpsRegistry:
            # The peer quantizes Where only if forced, and forcing keeps the operators that move data in float.
            settings = s.given(ForceQuantizeNoInputCheck=name == "Where")
            yield Case(f"{name}, {s.mode}, {label}", build, settings, usual_difference(name, s))


def operators(s: Settings) -> Iterator[Case]:
    yield from usual(MODELS, "uint8", s)
    yield from usual(MODELS, "int8", replace(s, activations="int8"))
    yield from usual(MODELS, "symmetric int8", replace(s, activations="int8", symmetric=True))
    some = {name: MODELS[name] for name in ("Conv", "MatMul", "Add", "Softmax", "MaxPool", "Conv and Relu")}
    yield from usual(some, "symmetric uint8", replace(s, symmetric=True))
    yield from usual(some, "calibration.json", replace(s, from_table=True))
    yield from usual(some, "moving average", s.given("--moving-average", CalibMovingAverage=True))
    del some["Softmax"], some["Conv and Relu"]
    yield from usual(some, "symmetric range", s.given("--symmetric-range", CalibTensorRangeSymmetric=True))
    yield from usual(some, "minimum range", replace(s.given("--minimum-range", "9", MinimumRealRange=9), decibels=10))
    if s.mode == "qdq":
        yield from usual(MODELS, "uint16", replace(s, activations="uint16"))


def weights(s: Settings) -> Iterator[Case]:
    kinds = {"int8": s, "reduced int8": replace(s, reduce_range=True), "uint8": replace(s, weights="uint8")}
    kinds["reduced uint8"] = replace(s, weights="uint8", reduce_range=True)
    kinds["asymmetric int8"] = s.given("--weight-policy", "asymmetric", WeightSymmetric=False)
    kinds["symmetric uint8"] = kinds["uint8"].given("--weight-policy", "symmetric", WeightSymmetric=True)
    if s.mode == "qdq":
        kinds |= {kind: replace(s, activations="int16", weights=kind) for kind in ("int16", "uint16")}
        kinds |= {kind: replace(s, weights=kind, decibels=12) for kind in ("int4", "uint4")}
    for kind, each in kinds.items():
        yield from usual({name: PRODUCTS[name] for name in ("Conv", "Gemm")}, f"{kind} weights", each)
        asymmetric = kind.removeprefix("reduced ").startswith(("uint", "asymmetric"))
        names = ("Conv", "MatMul", "Gemm") if kind != "int8" else PRODUCTS
        models = {name: PRODUCTS[name] for name in names}
        for case in usual(models, f"{kind} weights per channel", replace(each, per_channel=True)):
            difference = None
            if case.name.startswith("Conv,") and kind.endswith("8") and (asymmetric or "uint8" in kind):
                # onnxq's are symmetric. So are the peer's in QDQ; in QOperator they are int8 whatever was asked.
                difference = d.symmetric_channels if s.mode == "qoperator" or each.reduce_range else None
            elif asymmetric and s.mode == "qdq":  # The peer's are symmetric whatever was asked.
                difference = d.asymmetric_channels
            yield replace(case, difference=difference)


def choices() -> Iterator[Case]:
    """The other options that have a counterpart in the peer."""
    conv, relu = MODELS["Conv"], MODELS["Conv and Relu"]
    yield Case("Conv, float bias", conv, QDQ.given("--float-bias", QuantizeBias=False))
    yield Case("Conv, float weights", conv, QDQ.given("--float-weights", AddQDQPairToWeight=True))
    yield Case("Conv, dedicated pairs", conv, QDQ.given("--dedicated-pairs", DedicatedQDQPair=True))
    yield Case(
        "Conv, float output", conv, QDQ.given("--float-output", "Conv", OpTypesToExcludeOutputQuantization=["Conv"])
    )
    yield Case("Conv, kept Relu", relu, QDQ.given("--keep-activations", QDQKeepRemovableActivations=True), d.kept)
    nnapi = QOPERATOR.given("--nnapi-sigmoid", **{"extra.Sigmoid.nnapi": True})
    yield Case("Sigmoid, NNAPI", MODELS["Sigmoid"], nnapi)
    scale, point = np.array(0.03125, np.float32), np.array(100, np.uint8)
    overrides: dict[str, tuple[str, list[dict[str, object]], dict[str, object]]] = {
        "type": ("x0", [{"quant_type": QuantType.QUInt16}], {"use": "uint16"}),
        "policy": ("x0", [{"symmetric": True}], {"use": {"type": "uint8", "policy": "symmetric"}}),
        "reduced range": ("c0", [{"reduce_range": True}], {"use": {"type": "int8", "reduced_range": True}}),
        "range": ("x0", [d.between(-4, 5)], {"ranges": [{"min": -4, "max": 5}]}),
        "parameters": (
            "x0",
            [{"scale": scale, "zero_point": point}],
            {"params": [{"scale": 0.03125, "zero_point": 100}]},
        ),
        "axis": ("c0", [{"axis": 0}], {"granularity": "per_channel"}),
        "channel ranges": (
            "c0",
            [{"axis": 0, **d.between(-top / 16, top / 16)} for top in range(5, 13)],
            {"granularity": "per_channel", "ranges": [{"min": -top / 16, "max": top / 16} for top in range(5, 13)]},
        ),
    }
    for label, (tensor, theirs, ours) in overrides.items():
        settings = replace(QDQ, recipe={"tensors": [{"pattern": tensor, **ours}]})
        yield Case(f"Conv, override of the {label}", conv, settings.given(TensorQuantOverrides={tensor: theirs}))


def deliberate(s: Settings) -> Iterator[Case]:
    channels = replace(s, per_channel=True)
    percentile = replace(s, method="Percentile", decibels=12)
    percentile = percentile.given("--calibration", "percentile", "--percentile", "99.9", CalibPercentile=99.9)
    entropy = replace(s, method="Entropy", decibels=12).given("--calibration", "entropy")
    rows: list[tuple[str, Build, Settings, d.Difference]] = [
        ("MatMul, pair-safe", MODELS["MatMul"], replace(channels, pair_safe=True), d.pair_safe),
        ("MatMul, percentile", wide, percentile, d.within_a_bin),
        ("MatMul, entropy", wide, entropy, d.entropy_searches),
        (
            "MatMul, stacked",
            lambda n: n.node("MatMul", n.input(2, 4, 32), n.weight(2, 32, 24)),
            channels,
            d.peer_with(per_channel=False),
        ),
        ("Pad, large fill", lambda n: n.pad(6), s, d.widened_by_fill),
        ("Gemm, zero channel", faint(0), channels, d.bias_limit),
        (
            "LeakyRelu, zeros",
            lambda n: n.node("LeakyRelu", n.input(8, gain=0)),
            replace(s, symmetric=True),
            d.middle_zero_point,
        ),
        ("Gather, table", gather, channels, d.scale_per_row),
    ]
    for how in ("alpha and beta", "Mul and Add", "BatchNormalization"):
        rows.append((f"Gemm, folding {how}", scaled(how), s, d.same_as(scaled("folded"))))
    if s.mode == "qdq":
        # In the QOperator format the peer raises an error for this one.
        rows.append(("Gemm, faint channel", faint(1e-9), channels, d.bias_limit))
        float8 = replace(s, activations="float8_e4m3fn", weights="float8_e4m3fn", method="Distribution")
        deviation = float8.given("--activation-policy", "deviation", "--weight-policy", "deviation")
        rows.append(("MatMul, float8", MODELS["MatMul"], float8, d.float8))
        rows.append(("MatMul, float8 deviation", MODELS["MatMul"], deviation, d.float8))
    for name, build, settings, difference in rows:
        yield Case(f"{name}, {s.mode}", build, settings, difference)


def dynamic() -> Iterator[Case]:
    channels = replace(DYNAMIC, per_channel=True)
    for grain, s in [("per tensor", DYNAMIC), ("per channel", channels)]:
        for label, each in [
            ("int8", s),
            ("reduced", replace(s, reduce_range=True)),
            ("uint8", replace(s, weights="uint8")),
        ]:
            yield Case(f"MatMul, dynamic, {label} {grain}", MODELS["MatMul"], each)
            unsigned = d.unsigned_codes if label == "uint8" else None
            yield Case(f"LSTM, dynamic, {label} {grain}", lstm, each, unsigned)
    yield Case("Gather, dynamic, uint8 per tensor", gather, replace(DYNAMIC, weights="uint8"))
    yield Case("Gather, dynamic, int8 per tensor", gather, DYNAMIC, d.signed_table)
    yield Case("Gather, dynamic, per channel", gather, channels, d.scale_per_row)
    yield Case("EmbedLayerNormalization, dynamic", MODELS["EmbedLayerNormalization"], replace(DYNAMIC, weights="uint8"))


def cases() -> Iterator[Case]:
    missing = {*QDQRegistry, *QLinearOpsRegistry} - {word for name in MODELS for word in name.split()}
    assert not missing, f"the peer has operators without a model here: {missing}"
    for s in (QDQ, QOPERATOR):
        yield from operators(s)
        yield from weights(s)
        yield from deliberate(s)
    yield from choices()
    yield from dynamic()
