"""What a run measured, and the project's targets for it."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field

from timing import Timing
from workloads import DYNAMIC, GROWTH, ROUNDED, SEARCHED, Case, method

LARGE = 100e6  # The bytes from which a model is held to the speed of cp.
RELATIONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Row:
    workload: str
    case: Case
    command: Timing
    library: Timing
    limit: Timing  # cp or, for a job with samples, bare inference.
    peer: Timing | None  # The faster release. None if it has no such job, or fails.
    release: str  # Or "fails".

    @property
    def name(self) -> str:
        return f"{self.workload}: `{self.case.words}`"

    @property
    def seconds(self) -> float:
        """Both ways must meet a target."""
        return max(self.command.seconds, self.library.seconds)

    @property
    def mebibytes(self) -> float:
        return max(self.command.mebibytes, self.library.mebibytes)


@dataclass(frozen=True)
class Check:
    measure: str
    relation: str
    bound: float
    subject: str
    value: float

    @property
    def target(self) -> str:
        return f"{self.measure} is {self.relation} {self.bound:g}"

    @property
    def met(self) -> bool:
        return bool(RELATIONS[self.relation](self.value, self.bound))


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


@dataclass
class Results:
    sizes: dict[str, int] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)  # Of what is not a row.
    checks: list[Check] = field(default_factory=list)  # The same.


# The rows that must do better than all others.
SPEED_UPS = {
    ("bert", DYNAMIC.words): 30,
    ("bert", ROUNDED.words): 6,
    ("calibration", method("minmax", 32).words): 3,
    ("calibration", method("percentile", 32).words): 5,
}
MEBIBYTES = {
    ("bert", DYNAMIC.words): 128,
    ("large", DYNAMIC.words): 128,
    ("large", SEARCHED.words): 128,
    **{("calibration", method(name, count).words): 400 for name in ("minmax", "percentile") for count in (32, 320)},
}


def all_checks(results: Results) -> Iterator[Check]:
    rows = {(row.workload, row.case.words): row for row in results.rows}
    for key, row in rows.items():
        if row.peer:
            yield Check("Peer / onnxq", "at least", SPEED_UPS.get(key, 2), row.name, row.peer.seconds / row.seconds)
        over_limit = row.seconds / row.limit.seconds
        if row.case.words in (DYNAMIC.words, ROUNDED.words) and results.sizes[row.workload] >= LARGE:
            yield Check("8 bits or rounding, from 100 MB: onnxq / `cp`", "at most", 2, row.name, over_limit)
        if row.case.calibrates:
            yield Check("Calibration / bare inference", "at most", 1.3, row.name, over_limit)
        if key in MEBIBYTES:
            yield Check("Peak memory in MiB", "under", MEBIBYTES[key], row.name, row.mebibytes)
    for small, large in GROWTH:
        if small in rows and large in rows:
            growth = rows[large].seconds / rows[small].seconds
            yield Check("Time for ten times the nodes, weights or samples", "at most", 12, rows[large].name, growth)
    yield from results.checks
