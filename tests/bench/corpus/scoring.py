"""Compares a quantized file with the float model on the test samples."""

import json
import math
import pickle
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from minilm import open_session

from .measures import TASKS, Answers, Measures
from .saturation import can_saturate
from .store import STORE, Array, Sample, load_samples

Outputs = dict[str, list[Array]]

TURN_SECONDS = 0.03  # A model runs for about this long at a time, so that a small one is timed with warm caches.
MIN_PAIRS = 7


@dataclass(frozen=True)
class Score:
    measures: Measures
    sqnr: dict[str, float]  # In dB, for each output.
    size: float  # As a share of the float file's.
    saturates: bool

    @property
    def measure(self) -> float:
        return next(iter(self.measures.values()))

    @property
    def worst_sqnr(self) -> float:
        return min(self.sqnr.values())


def sqnr(expected: list[Array], actual: list[Array]) -> float:
    if [array.shape for array in expected] != [array.shape for array in actual]:
        raise RuntimeError("an output changed its shape")
    signal = sum(np.square(array).sum(dtype=np.float64) for array in expected)
    noise = sum(np.square(a - b).sum(dtype=np.float64) for a, b in zip(expected, actual, strict=True))
    if not np.isfinite(noise):
        raise RuntimeError("an output is not finite")
    return 10 * math.log10(signal / noise) if noise else math.inf


class Scorer:
    def __init__(self, name: str) -> None:
        self.task, self.folder = TASKS[name], STORE / name
        self.model, self.samples = self.folder / "model.onnx", list(load_samples(self.folder / "test"))
        self.session = open_session(self.model)
        self.outputs = [output.name for output in self.session.get_outputs()]
        labels = self.folder / "labels.json"
        self.labels = json.loads(labels.read_text()) if labels.exists() else []

    def run(self, file: Path) -> tuple[Outputs, Answers]:
        session = open_session(file)
        state: Sample = {}
        outputs: Outputs = {name: [] for name in self.outputs}
        for sample in self.samples:
            for name, array in zip(self.outputs, session.run(self.outputs, sample | state), strict=True):
                outputs[name].append(array)
            state = {name: outputs[source][-1] for name, source in self.task.carried.items()}
        return outputs, self.task.answer(outputs[self.outputs[0]])

    def reference(self) -> tuple[Outputs, Answers]:
        if not (cache := self.folder / "float.pickle").exists():
            (partial := cache.with_suffix(".partial")).write_bytes(pickle.dumps(self.run(self.model)))
            partial.rename(cache)
        with cache.open("rb") as file:
            outputs, answers = pickle.load(file)
        return outputs, answers

    def float_measures(self) -> Measures:
        _, answers = self.reference()
        return self.task.judge(answers, answers, self.labels)

    def score(self, file: Path) -> Score:
        (expected, floats), (actual, answers) = self.reference(), self.run(file)
        return Score(
            self.task.judge(answers, floats, self.labels),
            {name: sqnr(expected[name], actual[name]) for name in self.outputs},
            sum(part.stat().st_size for part in (file, Path(f"{file}.data")) if part.exists())
            / self.model.stat().st_size,
            can_saturate(file),
        )

    def latency(self, file: Path, seconds: float) -> tuple[float, float]:
        """Milliseconds per sample, and speed against float: medians over pairs of turns, in thread CPU time."""
        sessions = self.session, open_session(file)

        def turn(side: int, first: int, count: int) -> float:
            start = time.thread_time()
            for index in range(first, first + count):
                sessions[side].run(None, self.samples[index % len(self.samples)])
            return (time.thread_time() - start) / count

        turn(0, 0, 1), turn(1, 0, 2)  # The first runs allocate.
        count, deadline = math.ceil(TURN_SECONDS / turn(0, 0, 1)), time.monotonic() + seconds
        pairs: list[dict[int, float]] = []
        while len(pairs) < MIN_PAIRS or time.monotonic() < deadline:
            order = (0, 1) if len(pairs) % 2 else (1, 0)
            pairs.append({side: turn(side, len(pairs) * count, count) for side in order})
        return 1e3 * statistics.median(p[1] for p in pairs), statistics.median(p[0] / p[1] for p in pairs)
