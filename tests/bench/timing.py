"""Times whole processes side by side."""

import os
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

LAUNCHER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("launch.py"))]

Command = Sequence[str | Path]  # It runs in an empty folder, and writes its output there.


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int
    stopped: bool = False  # It reached its time limit, so both are lower bounds.

    @property
    def mebibytes(self) -> float:
        return self.peak_bytes / 2**20


def evict(file: Path) -> int:
    """Drops a file from the page cache, and returns its size."""
    with file.open("rb") as opened:
        os.fsync(opened.fileno())
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return file.stat().st_size


def run_once(command: Command, scratch: Path, limit: float = 0, keep: Path | None = None) -> Timing:
    """The output goes at once, so that no later run competes with its write-back; or its folder becomes `keep`."""
    (folder := scratch / "run").mkdir()
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            [*LAUNCHER, str(limit), *words],
            cwd=folder,
            env=os.environ | {"TMPDIR": str(folder)},  # One that is stopped leaves its temporary files.
            capture_output=True,
            text=True,
            errors="replace",
        )
        seconds, peak, status = map(float, done.stdout.split())
        stopped = status == -signal.SIGALRM
        if status != 0 and not stopped:
            raise RuntimeError(f"`{shlex.join(words)}` exited with status {status:.0f}\n{done.stderr}")
        if not stopped and not any(file.stat().st_size for file in folder.iterdir()):
            raise RuntimeError(f"`{shlex.join(words)}` wrote nothing")
        if keep and not stopped:
            shutil.rmtree(keep, ignore_errors=True)
            folder.rename(keep)
            os.sync()
        return Timing(limit if stopped else seconds, int(peak), stopped)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def race(commands: Sequence[Command], scratch: Path, most_runs: int, warm_up: Timing) -> list[Timing]:
    """Runs them in turns, so that a drift in the machine's speed reaches all. Gives medians, and the highest peaks.

    Slow ones run less often: three times if that takes a second, and once if the first command takes two.
    `warm_up` was a run of that command, and then counts.
    """
    runs: list[list[Timing]] = [[] for _ in commands]
    runs[0] = [warm_up] if warm_up.seconds >= 2 else []
    for turn in range(most_runs):
        for at in range(turn, turn + len(commands)):
            done = runs[at % len(commands)]
            if not done or (warm_up.seconds < 2 and (len(done) < 3 or sum(run.seconds for run in done) < 1)):
                done.append(run_once(commands[at % len(commands)], scratch))
    return [
        Timing(statistics.median(run.seconds for run in done), max(run.peak_bytes for run in done)) for done in runs
    ]
