"""Times whole processes side by side."""

import os
import shlex
import shutil
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

LAUNCHER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("launch.py"))]


@dataclass(frozen=True)
class Job:
    name: str
    command: Sequence[str | Path]  # Runs in an empty folder, and writes its output there.
    runs: int
    warm_up: bool = True  # Whether an untimed run comes first.


@dataclass(frozen=True)
class Timing:
    samples: list[float]
    peak_bytes: int  # The highest of any run.
    output_bytes: int

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)


def evict(file: Path) -> int:
    """Drops a file from the page cache, and returns its size."""
    with file.open("rb") as opened:
        os.fsync(opened.fileno())
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return file.stat().st_size


def run_once(job: Job, folder: Path, keep: Path | None) -> tuple[float, int, int]:
    """Returns seconds, peak bytes and output bytes.

    The output goes at once, so that no later run competes with its write-back. The first one moves to
    `keep / job.name` instead, if `keep` is given.
    """
    folder.mkdir()
    command = [str(word) for word in job.command]
    done = subprocess.run([*LAUNCHER, *command], cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise RuntimeError(f"`{shlex.join(command)}` exited with status {done.returncode}\n{done.stderr}")
    output_bytes = sum(file.stat().st_size for file in folder.iterdir())
    if output_bytes == 0:
        raise RuntimeError(f"`{shlex.join(command)}` wrote nothing")
    if keep and not (keep / job.name).exists():
        folder.rename(keep / job.name)
        os.sync()
    else:
        shutil.rmtree(folder)
    seconds, peak_bytes = done.stdout.split()
    return float(seconds), int(peak_bytes), output_bytes


def race(jobs: Sequence[Job], scratch: Path, keep: Path | None = None) -> dict[str, Timing]:
    """Runs the jobs in turns, so that a drift in the machine's speed reaches all of them."""
    jobs = [job for job in jobs if job.runs > 0]
    os.sync()
    for job in jobs:
        if job.warm_up:
            run_once(job, scratch / "run", keep)

    results: dict[str, list[tuple[float, int, int]]] = {job.name: [] for job in jobs}
    rounds = max(job.runs for job in jobs)
    for turn in range(rounds):
        first = turn % len(jobs)
        for job in jobs[first:] + jobs[:first]:
            # A job with fewer runs than there are rounds has them evenly spread.
            if len(results[job.name]) < round((turn + 1) * job.runs / rounds):
                results[job.name].append(run_once(job, scratch / "run", keep))
    return {
        name: Timing([run[0] for run in runs], max(run[1] for run in runs), runs[-1][2])
        for name, runs in results.items()
    }
