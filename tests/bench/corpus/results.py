"""Runs a quantizer as a process of its own, scores what it wrote, and keeps both in the model's results/ folder."""

import json
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from timing import run_once

from .scoring import Score, Scorer
from .store import OUTPUT


@dataclass
class Result:
    name: str
    error: str = ""  # Why there is no score.
    seconds: float = 0
    peak_bytes: int = 0
    score: Score | None = None
    milliseconds: float = 0
    speed: float = 0
    growth: float | None = None  # Of the peak memory, with more samples.


class Results:
    def __init__(self, scorer: Scorer) -> None:
        self.scorer, self.folder = scorer, scorer.folder / "results"
        self.folder.mkdir(exist_ok=True)

    def path(self, name: str, suffix: str) -> Path:
        return self.folder / (re.sub(r"[^\w.*]+", "-", name).replace("*", "+") + suffix)

    def load(self, name: str) -> Result | None:
        if not (file := self.path(name, ".json")).exists():
            return None
        fields = json.loads(file.read_text())
        return Result(**fields | {"score": fields["score"] and Score(**fields["score"])})

    def save(self, result: Result) -> None:
        self.path(result.name, ".json").write_text(json.dumps(asdict(result), indent=1) + "\n")

    def retime(self, result: Result, seconds: float) -> None:
        if result.score:
            result.milliseconds, result.speed = self.scorer.latency(self.path(result.name, ".onnx"), seconds)
        self.save(result)

    def make(self, name: str, command: Sequence[str | Path], timing_seconds: float) -> Result:
        print(f"corpus: {self.scorer.folder.name}: {name}", file=sys.stderr)
        result, file = Result(name), self.path(name, ".onnx")
        for stale in self.folder.glob(f"{file.stem}.*"):
            if stale.stem == file.stem:
                stale.unlink()
        with tempfile.TemporaryDirectory(dir=self.folder) as temporary:
            scratch = Path(temporary)
            try:
                timing = run_once(command, scratch, keep=scratch / "kept")
                result.seconds, result.peak_bytes = timing.seconds, timing.peak_bytes
                shutil.move(scratch / "kept" / OUTPUT, file)
                result.score = self.scorer.score(file)
            except Exception as error:  # ONNX Runtime's errors have no narrower base.
                self.path(name, ".log").write_text(str(error))
                result.error = str(error).strip().splitlines()[-1]
        self.retime(result, timing_seconds)
        return result

    def peak_with_copies(self, command: Sequence[str | Path], copies: int) -> int:
        """The peak memory of a command that ends with --data, on that many copies of the calibration samples."""
        with tempfile.TemporaryDirectory(dir=self.folder) as temporary:
            (data := Path(temporary, "data")).mkdir()
            for file in (self.scorer.folder / "calibration").iterdir():
                for copy in range(copies):
                    (data / f"{copy}-{file.name}").hardlink_to(file)
            return run_once([*command, data], Path(temporary)).peak_bytes
