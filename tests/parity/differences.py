"""The deliberate differences. Each gives the encodings that onnxq must have in place of the peer's.

Most take them from the peer too, run with overrides that spell out onnxq's choice.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np
from operators import Build
from quantized import Array, Encoding, Encodings, Graph
from tools import Trial


@dataclass(frozen=True)
class Result:
    trial: Trial
    operator: str
    our_graph: Graph
    their_graph: Graph

    @property
    def ours(self) -> Encodings:
        return self.our_graph.around(self.operator)

    @property
    def theirs(self) -> Encodings:
        return self.their_graph.around(self.operator)

    @property
    def weight(self) -> Array:
        return self.trial.net.constants["c0"]

    @property
    def inputs(self) -> Array:
        return np.stack([sample["x0"] for sample in self.trial.net.samples])

    def other(self, build: Build) -> Graph:
        """The peer's result for another model."""
        return Trial(self.trial.onnxq, self.trial.folder / "other", build, self.trial.settings).peer()

    def overridden(self, tensor: str, *entries: Mapping[str, object]) -> Encodings:
        """The peer's QDQ result with overrides for one tensor."""
        settings = replace(self.trial.settings, mode="qdq").given(TensorQuantOverrides={tensor: list(entries)})
        found = self.trial.peer(settings).around(self.operator)
        if self.trial.settings.mode == "qdq":
            return found
        return {key: replace(each, axis=None) for key, each in found.items()}


# None stands for a float tensor.
Changes = Mapping[str, Encoding | None]
Difference = Callable[[Result], Changes]


def between(low: float, high: float) -> dict[str, object]:
    return {"rmin": np.float32(low), "rmax": np.float32(high)}


def pair_safe(r: Result) -> Changes:
    columns = r.weight.T
    bounds = np.maximum(np.abs(columns).max(1), np.abs(columns[:, ::2] + columns[:, 1::2]).max(1))
    return r.overridden("c0", *({"axis": 1, **between(-bound, bound)} for bound in bounds))


def softmax_range(r: Result) -> Changes:
    s = r.trial.settings
    levels = 65536 if "16" in s.activations else 256
    return r.overridden("Softmax1_0", between(0, 1 if s.activations == "int8" and not s.symmetric else 1 - 1 / levels))


def own_output(r: Result) -> Changes:
    """The parameters that the peer gives the float results when they are another model's input."""
    results = iter(r.trial.floats())
    reader = r.other(lambda n: n.node("LeakyRelu", n.feed(lambda: next(results))))
    return {"output 0": reader.around("LeakyRelu")["input 0"]}


def float_fill(_: Result) -> Changes:
    return {"input 2": None}


def widened_by_fill(r: Result) -> Changes:
    shared = own_output(r)["output 0"]
    return {"input 0": shared, "input 2": None, "output 0": shared}


def constant_like_activations(r: Result) -> Changes:
    return r.overridden("c0", {"symmetric": False})


def asymmetric_channels(r: Result) -> Changes:
    s = r.trial.settings
    return r.overridden(
        "c0", {"axis": 0 if r.operator == "Conv" else 1, "symmetric": False, "reduce_range": s.reduce_range}
    )


def symmetric_channels(r: Result) -> Changes:
    reduced = r.trial.settings.reduce_range
    found = r.overridden("c0", {"axis": 0, "symmetric": True, "reduce_range": reduced})
    return within_seven_bits(found) if reduced else found


def within_seven_bits(found: Encodings) -> Changes:
    """The peer clips to the type, so a reduced symmetric uint8 weight can have the code 128."""
    weight = found["input 1"]
    assert weight.codes is not None
    return {**found, "input 1": replace(weight, codes=np.minimum(weight.codes, 127))}


def peer_with(**changes: Any) -> Difference:  # noqa: ANN401
    """What the peer gives under other settings."""
    return lambda r: r.trial.peer(replace(r.trial.settings, **changes)).around(r.operator)


def stored_tables(r: Result) -> Changes:
    """The tables, gain and bias are weights, not activations, and the output stays float."""
    return {**peer_with(activations="int8", symmetric=True)(r), "output 0": None}


def bias_limit(r: Result) -> Changes:
    """The first channel's scale is the one that makes its bias 2^30."""
    scales = r.theirs["input 1"].scale.copy()
    scales[0] = abs(float(r.trial.net.constants["c1"][0])) / 2**30 / float(r.ours["input 0"].scale[0])
    bias_scales = r.ours["input 0"].scale * scales
    bias = np.rint(r.trial.net.constants["c1"].astype(np.float64) / bias_scales).astype(np.int32)
    return {
        "input 1": replace(r.theirs["input 1"], scale=scales, codes=np.rint(r.weight / scales).astype(np.int8)),
        "input 2": replace(r.theirs["input 2"], scale=bias_scales, codes=bias),
    }


def middle_zero_point(r: Result) -> Changes:
    return {key: replace(each, zero_point=np.array([128], np.uint8)) for key, each in r.theirs.items()}


def scale_per_row(r: Result) -> Changes:
    assert [r.our_graph.count(each) for each in ("Cast", "Mul", "DequantizeLinear")] == [1, 1, 0]
    scales = (np.abs(r.weight).max(1).astype(np.float64) / 127).astype(np.float32)
    codes = np.rint(r.weight / scales[:, None]).astype(np.int8)
    return {"input 0": Encoding(scales, np.zeros(len(scales), np.int8), codes), "output 0": None}


def same_as(build: Build) -> Difference:
    """What the peer makes of another model."""
    return lambda r: r.other(build).around(r.operator)


def folded(r: Result) -> Changes:
    assert r.our_graph.count("Relu", "Clip") == r.their_graph.count("Relu", "Clip") == 0
    return {}


def kept(r: Result) -> Changes:
    """The pair before the Relu or Clip equals the peer's, but only the peer adds one after it."""
    assert r.our_graph.count("Relu", "Clip") == r.their_graph.count("Relu", "Clip") == 1
    clamp = r.trial.net.graph.node[-1].op_type
    assert "output 0" not in r.our_graph.around(clamp), "the float node's result is rounded again"
    assert r.trial.settings.mode != "qdq" or "output 0" in r.their_graph.around(clamp)
    return {}


def within_a_bin(r: Result) -> Changes:
    """Our bins are up to 1/1024 of the greatest magnitude wide, and the peer's 1/2048. Both ends may move."""
    for key, values in [("input 0", r.inputs), ("output 0", r.trial.floats())]:
        ours, theirs = r.ours[key], r.theirs[key]
        assert 255 * ours.scale[0] < 0.9 * np.ptp(values), f"{key} is not clipped"
        assert 255 * abs(ours.scale[0] - theirs.scale[0]) <= 2 * 1.5 * np.abs(values).max() / 1024, f"{key} is off"
        assert abs(int(ours.zero_point[0]) - int(theirs.zero_point[0])) <= 1, f"{key} has another zero point"
    return {key: r.ours[key] for key in ("input 0", "output 0")}


def entropy_searches(r: Result) -> Changes:
    width = np.ptp(r.inputs) / 255
    assert np.isclose(r.theirs["input 0"].scale[0], width), "the peer's range is not that of min/max"
    assert width / 4 < r.ours["input 0"].scale[0] < 0.95 * width, "the tails are not clipped"
    return {key: r.ours[key] for key in ("input 0", "output 0")}


def float8(r: Result) -> Changes:
    kind = np.dtype(ml_dtypes.float8_e4m3fn)
    finite = np.arange(127, dtype=np.uint8).view(kind).astype(np.float64)
    changes = {}
    for key, values in [("input 0", r.inputs), ("input 1", r.weight), ("output 0", r.trial.floats())]:
        exact = values.astype(np.float64)
        if "deviation" in r.trial.settings.options:
            scale = np.float32(float(np.float32(np.sqrt(np.mean(exact**2)))) / np.sqrt(np.mean(finite**2)))
        else:
            scale = np.float32(np.abs(exact).max() / 448)
        codes = np.clip(values / scale, -448, 448).astype(kind) if key == "input 1" else None
        changes[key] = Encoding(np.array([scale]), np.zeros(1, kind), codes)
    return changes


def symmetric_codes(values: Array, kind: type[np.integer], scales: int = 1) -> Encoding:
    """8-bit codes, with channels along the last axis."""
    steps, point = (254, 0) if kind is np.int8 else (255, 128)
    scale = (2 * np.abs(values).reshape(-1, scales).max(0).astype(np.float64) / steps).astype(np.float32)
    codes = np.clip(np.rint(values / scale) + point, np.iinfo(kind).min, np.iinfo(kind).max).astype(kind)
    return Encoding(scale, np.full(scales, point, kind), codes)


def unsigned_codes(r: Result) -> Changes:
    """The peer's LSTM weights are int8 whatever was asked."""
    scales, constants = r.theirs["input 1"].scale.size, r.trial.net.constants
    return {f"input {at + 1}": symmetric_codes(constants[f"c{at}"].swapaxes(1, 2), np.uint8, scales) for at in (0, 1)}


def signed_table(r: Result) -> Changes:
    """The peer's tables have the activations' type."""
    return {"input 0": symmetric_codes(r.weight, np.int8)}
