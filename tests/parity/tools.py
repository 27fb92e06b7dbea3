"""Runs the two quantizers on one model under matching settings, and checks that onnxq's result works."""

import contextlib
import functools
import io
import json
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from operators import Build, Net
from quantized import Array, Graph

TYPES = {
    "int8": "QInt8",
    "uint8": "QUInt8",
    "int16": "QInt16",
    "uint16": "QUInt16",
    "int4": "QInt4",
    "uint4": "QUInt4",
    "float8_e4m3fn": "QFLOAT8E4M3FN",
}


@dataclass(frozen=True)
class Settings:
    mode: str = "qdq"
    activations: str = "uint8"
    symmetric: bool = False
    weights: str = "int8"
    per_channel: bool = False
    reduce_range: bool = False
    pair_safe: bool = False
    # For the peer only.
    method: str = "MinMax"
    extra: Mapping[str, object] = field(default_factory=dict)
    arguments: Mapping[str, object] = field(default_factory=dict)
    # For onnxq only.
    options: Sequence[str] = ()
    recipe: Mapping[str, object] = field(default_factory=dict)
    from_table: bool = False
    # The least signal-to-noise ratio of onnxq's model.
    decibels: float = 20

    def given(self, *options: str, **extra: object) -> "Settings":
        """With more options for onnxq, and more extra options for the peer."""
        return replace(self, options=[*self.options, *options], extra={**self.extra, **extra})


@functools.cache
def saturates() -> bool:
    """Whether this CPU's kernels clip the sum of two uint8 x int8 products to 16 bits."""
    net = Net()
    net.node(
        "MatMulInteger", net.feed(lambda: np.full((4, 32), 255, np.uint8)), net.constant([[127] * 24] * 32, np.int8)
    )
    session = onnxruntime.InferenceSession(net.model().SerializeToString(), providers=["CPUExecutionProvider"])
    return bool(session.run(None, net.samples[0])[0][0, 0] != 32 * 255 * 127)


class Trial:
    def __init__(self, onnxq: Path, folder: Path, build: Build, settings: Settings) -> None:
        self.onnxq, self.folder, self.settings, self.net = onnxq, folder, settings, Net()
        folder.mkdir(parents=True)
        build(self.net)
        self.model = folder / "float.onnx"
        onnx.save(self.net.model(), self.model)

    def reader(self) -> SimpleNamespace:
        samples = iter(self.net.samples)
        return SimpleNamespace(get_next=lambda: next(samples, None))

    def peer(self, settings: Settings | None = None) -> Graph:
        s, output = settings or self.settings, self.folder / "peer.onnx"
        arguments: dict[str, Any] = {"per_channel": s.per_channel, "reduce_range": s.reduce_range, **s.arguments}
        arguments["weight_type"] = quantization.QuantType[TYPES[s.weights]]
        if s.mode == "dynamic":
            quantization.quantize_dynamic(self.model, output, extra_options=dict(s.extra), **arguments)
            return Graph(onnx.load(output))
        with contextlib.redirect_stdout(io.StringIO()):
            quantization.quantize_static(
                self.model,
                output,
                self.reader(),
                quant_format=quantization.QuantFormat["QDQ" if s.mode == "qdq" else "QOperator"],
                activation_type=quantization.QuantType[TYPES[s.activations]],
                calibrate_method=quantization.CalibrationMethod[s.method],
                extra_options={"ActivationSymmetric": s.symmetric, **s.extra},
                **arguments,
            )
        return Graph(onnx.load(output))

    def evidence(self) -> list[str]:
        if self.settings.from_table:
            calibrator = quantization.create_calibrator(self.model, None, str(self.folder / "augmented.onnx"))
            calibrator.collect_data(self.reader())
            quantization.write_calibration_table(calibrator.compute_data(), str(self.folder))
            return ["--stats", "calibration.json"]
        (self.folder / "data").mkdir()
        for index, sample in enumerate(self.net.samples):
            np.savez(self.folder / "data" / str(index), allow_pickle=False, **sample)
        return ["--data", "data"]

    def ours(self) -> Graph:
        s = self.settings
        words = ["dynamic"] if s.mode == "dynamic" else ["static", "--format", s.mode, *self.evidence()]
        words += [self.model.name, "-o", "onnxq.onnx", "--quiet", "--threads", "1", "--quantize", "*"]
        words += ["--effort", "fast"]  # The other tool only rounds.
        words += ["--activation-type", s.activations, "--weight-type", s.weights, *s.options]
        words += ["--per-channel" if s.per_channel else "--per-tensor"]
        words += (
            ["--reduce-range"] if s.reduce_range else [] if s.pair_safe or "float8" in s.weights else ["--full-range"]
        )
        if s.mode != "dynamic" and "int" in s.activations:
            words += ["--activation-policy", "symmetric" if s.symmetric else "asymmetric"]
        if s.recipe:
            (self.folder / "recipe.json").write_text(json.dumps({"version": 1, "mode": s.mode, **s.recipe}))
            words += ["--recipe", "recipe.json"]
        done = subprocess.run([str(self.onnxq), *words], cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, f"onnxq {' '.join(words)} exited with {done.returncode}: {done.stderr}"
        model = onnx.load(self.folder / "onnxq.onnx")
        onnx.checker.check_model(model, full_check=True)
        self.check_outputs(model)
        return Graph(model)

    def run(self, model: onnx.ModelProto, optimize: bool = False) -> list[Array]:
        """Each output, with the samples stacked."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return [np.stack(each) for each in zip(*(session.run(None, x) for x in self.net.samples), strict=True)]

    def floats(self) -> Array:
        return self.run(self.net.model())[0]

    def check_outputs(self, model: onnx.ModelProto) -> None:
        expected, s = self.run(self.net.model()), self.settings
        at_risk = s.weights == "int8" and not (s.pair_safe or s.reduce_range)
        least = min(s.decibels, 10) if at_risk and saturates() else s.decibels
        for optimize in (False, True):
            for got, want in zip(self.run(model, optimize), expected, strict=True):
                assert (got.shape, got.dtype) == (want.shape, want.dtype), "an output has another shape or type"
                if want.dtype.kind == "i":  # Rounding makes a few ties.
                    assert np.mean(got == want) > 0.9, f"indices are wrong, with {optimize=}"
                elif noise := np.sum((got - want) ** 2):
                    decibels = 10 * np.log10(np.sum(want**2) / noise)
                    assert decibels >= least, f"only {decibels:.1f} dB, with {optimize=}"
