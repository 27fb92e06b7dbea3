"""What is timed: the workloads, and the jobs on each."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import minilm
import models


@dataclass(frozen=True)
class Case:
    words: str  # For the command, without the model and the output. Files are named from the model's folder.
    like: str | None = None  # The nearest job that the peer has, if it lacks this one; empty if none is near.
    calibrates: bool = False  # It is held to the limit for calibration.
    patience: float = 1  # The peer's time limit is this many times the usual one.

    @property
    def peer_words(self) -> str:
        return re.sub(r" --effort \w+", "", self.words if self.like is None else self.like)


@dataclass(frozen=True)
class Workload:
    about: str
    make: Callable[[Path], object]
    cases: list[Case]


def static(options: str = "", samples: int = 32) -> str:
    return f"static --effort fast{options and ' '}{options} --data samples-{samples}"


# The files that some cases read, and the jobs that make them.
MADE = {"stats.json": "calibrate --data samples-32", "quantized.onnx": static()}

DYNAMIC, ROUNDED, SEARCHED = Case("dynamic"), Case("weights --effort fast"), Case("weights")
FINE = Case("weights --block-size 16 --float16-scales", like="weights --block-size 16")  # 5.25 bits; HQQ has 6.
SMALL_STATIC = Case(static(samples=8), calibrates=True)
METHODS = ("minmax", "percentile", "entropy", "mse")
READERS = ("npz", "compressed-npz", "npy", "pb", "jpeg", "png")


def method(name: str, samples: int) -> Case:
    """The peer keeps all activations for its histograms, so it is not given the many samples."""
    words = static(f"--calibration {name}", samples)
    like = "" if samples > 32 else {"minmax": static(), "mse": static("--calibration percentile")}.get(name)
    return Case(words, like, calibrates=True)


DYNAMIC_CASES = [
    DYNAMIC,
    Case("dynamic --per-tensor"),
    Case("dynamic --weight-type uint8"),
    Case("dynamic --reduce-range"),
    Case("dynamic --data samples-32", like=""),
]
STATIC_CASES = [
    Case(static("--format qoperator")),
    Case(static("--per-tensor")),
    Case(static("--quantize *"), like=static()),
    Case(static("--activation-type int8")),
    Case(static("--activation-type uint16")),
    Case(static("--weight-type int4")),
    Case(static("--activation-type float8_e4m3fn --weight-type float8_e4m3fn --per-tensor")),
    Case("static --stats stats.json", like=""),
    Case("static --data samples-32"),
    Case("static --effort max --data samples-32", like=""),
    Case("compare quantized.onnx --data samples-32"),
]
CALIBRATION_CASES = [
    *(method(name, samples) for samples in (32, 320) for name in METHODS),
    Case("calibrate --data samples-32", like="calibrate --calibration percentile --data samples-32", calibrates=True),
]
WEIGHT_CASES = [
    *(
        Case(f"weights --effort fast {options}")
        for options in ("--bits 2", "--bits 8", "--symmetric", "--block-size 128", "--format qdq")
    ),
    *(Case(f"weights --effort fast --weight-type {name}") for name in ("nf4", "fp4")),
    Case("weights --effort fast --format qdq --weight-type float8_e4m3fn", like="weights --bits 8"),
]

WORKLOADS = {
    "bert": Workload("BERT-base's shape", models.bert, [DYNAMIC, ROUNDED, SEARCHED, FINE]),
    "large": Workload("A wider one, with a data file", models.large, [Case("dynamic", patience=8), ROUNDED, SEARCHED]),
    "float16": Workload("BERT-base's shape in float16", models.half, [DYNAMIC, ROUNDED]),
    "gemm": Workload("Transposed weights", models.gemm, [DYNAMIC, ROUNDED]),
    "conv": Workload("ResNet-50's shape, unfolded", models.conv, [DYNAMIC, Case(static(), calibrates=True)]),
    "minilm": Workload("all-MiniLM-L6-v2", minilm.download, [DYNAMIC, Case("dynamic --per-tensor")]),
    "tensor": Workload(
        "One weight of 16,380 by 16,384",
        partial(models.chain, widths=[16384, 16380], external=True),
        [DYNAMIC, ROUNDED],
    ),
    "tensor-tenth": Workload(
        "A tenth of its outputs",
        partial(models.chain, widths=[16384, 1638], external=True),
        [Case(case.words, like="") for case in (DYNAMIC, ROUNDED)],
    ),
    "thin": Workload(
        "Weights of 7 by 500,009", partial(models.chain, widths=[7, 500009] * 6 + [7]), [DYNAMIC, ROUNDED]
    ),
    "odd": Workload(
        "Sides from 63 to 30,011, all odd",
        partial(models.chain, widths=[1021, 4099, 257, 30011, 63, 8191] * 4),
        [DYNAMIC, ROUNDED],
    ),
    "tiny": Workload(
        "15 nodes, for the cost of starting", partial(models.nodes, count=15), [DYNAMIC, ROUNDED, SMALL_STATIC]
    ),
    "nodes": Workload("5,000 small nodes", partial(models.nodes, count=5000), [DYNAMIC, ROUNDED, SMALL_STATIC]),
    "many-nodes": Workload(
        "50,000 small nodes", partial(models.nodes, count=50000), [DYNAMIC, ROUNDED, replace(SMALL_STATIC, like="")]
    ),
    # ONNX Runtime's time to load a model doubles with each level, so only the shallow one is given samples.
    "deep": Workload("2,000 subgraphs, 25 deep", partial(models.subgraphs, towers=40, levels=25), [DYNAMIC, ROUNDED]),
    "branches": Workload(
        "400 subgraphs, 2 deep", partial(models.subgraphs, towers=100, levels=2), [DYNAMIC, SMALL_STATIC]
    ),
    "options": Workload(
        "MiniLM's shape, 128 tokens", models.small_encoder, DYNAMIC_CASES + WEIGHT_CASES + STATIC_CASES
    ),
    "calibration": Workload("The same", models.small_encoder, CALIBRATION_CASES),
    "readers": Workload(
        "One Conv, and 128 pictures of 500 by 375 or arrays of 224 by 224",
        models.vision,
        [Case(f"static --effort fast --data {name}", calibrates=True) for name in READERS],
    ),
}

# The second of each pair has ten times the nodes, weights or samples of the first.
GROWTH = [
    *((("nodes", case.words), ("many-nodes", case.words)) for case in (DYNAMIC, ROUNDED, SMALL_STATIC)),
    *((("tensor-tenth", case.words), ("tensor", case.words)) for case in (DYNAMIC, ROUNDED)),
    *((("calibration", method(name, 32).words), ("calibration", method(name, 320).words)) for name in METHODS),
]
