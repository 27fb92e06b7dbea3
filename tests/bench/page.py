"""Results as Markdown, and as a plot."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from results import Check, Results, Row, Table, all_checks
from workloads import DYNAMIC, ROUNDED, WORKLOADS

START, END = "<!-- ./dev bench --page writes from here -->\n", "<!-- to here -->\n"


def figure(value: float) -> str:
    """Three digits, without an exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def table_text(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return f"\n## {title}\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(table_text(title, header, rows), flush=True)


def cells(row: Row) -> list[str]:
    times = [figure(timing.seconds) for timing in (row.command, row.library, row.limit)]
    peer = [row.release, "", ""]
    if row.peer:
        over = "> " if row.peer.stopped else ""
        peer = [
            f"{over}{figure(row.peer.seconds)}" + ("" if row.peer.stopped else f" ({row.release})"),
            over + figure(row.peer.seconds / row.seconds),
            f"{over}{row.peer.mebibytes:,.0f}",
        ]
    return [row.name, *times, figure(row.seconds / row.limit.seconds), *peer[:2], f"{row.mebibytes:,.0f}", peer[2]]


def target_tables(checks: list[Check]) -> list[Table]:
    summary = []
    for target in dict.fromkeys(check.target for check in checks):
        some = [check for check in checks if check.target == target]
        worst = (min if some[0].relation == "at least" else max)(check.value for check in some)
        summary.append([target, f"{sum(check.met for check in some)} of {len(some)}", f"{worst:.4g}"])
    missed = [[check.subject, check.target, f"{check.value:.4g}"] for check in checks if not check.met]
    return [
        Table("Targets", ["Target", "Met", "Worst"], summary),
        Table("Shortfalls", ["Row", "Target", "Measured"], missed),
    ]


def markdown(setting: str, results: Results) -> str:
    sizes = [[name, WORKLOADS[name].about, figure(size / 1e6)] for name, size in results.sizes.items()]
    tables = [*target_tables(list(all_checks(results))), Table("Workloads", ["Name", "Model", "MB"], sizes)]
    for title, limit, with_samples in [("Without samples", "`cp`", False), ("With samples", "Inference", True)]:
        header = ["Job", "Command", "Library", limit, f"onnxq / {limit}", "Peer", "Peer / onnxq", "MiB", "Peer's MiB"]
        rows = [cells(row) for row in results.rows if ("--data" in row.case.words) == with_samples]
        tables.append(Table(f"{title}, in seconds", header, rows))
    shown = [table_text(each.title, each.header, each.rows) for each in tables + results.tables if each.rows]
    return "\n".join([setting, *shown, ""])


def plot(results: Results) -> str:
    """The plain jobs of each workload, with a mark for onnxq, its limit and its peer on a logarithmic axis."""
    plain = (DYNAMIC.words, ROUNDED.words)
    rows = [row for row in results.rows if row.peer and (row.case.words in plain or row.case.calibrates)]
    left, decade, top, step = 420, 80, 46, 14
    height = top + step * len(rows)
    series = {"onnxq": "#0969da", "cp or inference": "#8c959f", "peer": "#cf222e"}

    def x_of(seconds: float) -> float:
        return round(left + decade * min(max(math.log10(seconds) + 3, 0), 5), 1)

    def text(x: float, y: float, words: str, anchor: str) -> str:
        return f'<text x="{x}" y="{y + 4}" text-anchor="{anchor}">{escape(words)}</text>'

    def mark(x: float, y: float, colour: str, hollow: bool = False) -> str:
        return f'<circle cx="{x}" cy="{y}" r="3.5" stroke="{colour}" fill="{"#fff" if hollow else colour}"/>'

    parts = ['<rect width="100%" height="100%" fill="#fff"/>']
    for at, (name, colour) in enumerate([*series.items(), ("peer, stopped", series["peer"])]):
        parts += [mark(left - 60 + 120 * at, 12, colour, at == 3), text(left - 52 + 120 * at, 12, name, "start")]
    for seconds in (0.001, 0.01, 0.1, 1, 10, 100):
        parts += [f'<path d="M{x_of(seconds)} {top - 8}V{height}" stroke="#d0d7de"/>']
        parts += [text(x_of(seconds), top - 16, f"{seconds:g} s", "middle")]
    for at, row in enumerate(rows):
        assert row.peer
        y, xs = top + step * at, [x_of(seconds) for seconds in (row.seconds, row.limit.seconds, row.peer.seconds)]
        parts += [text(left - 10, y, row.name.replace("`", "").replace(" --effort fast", ""), "end")]
        parts += [f'<path d="M{min(xs)} {y}H{max(xs)}" stroke="#d0d7de"/>']
        for x, (name, colour) in reversed(list(zip(xs, series.items(), strict=True))):
            parts += [mark(x, y, colour, name == "peer" and row.peer.stopped)]
    size = f'viewBox="0 0 {left + 5 * decade + 30} {height}" font-family="sans-serif" font-size="11"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def write(page: Path, setting: str, results: Results) -> None:
    """Replaces the measured part of `page`, and the plot beside it."""
    before, rest = page.read_text().split(START)
    picture = page.with_suffix(".svg")
    picture.write_text(plot(results))
    shown = f"{setting}\n\n![The times of plain jobs, with `--effort fast` where it applies]({picture.name})"
    page.write_text(f"{before}{START}\n{markdown(shown, results)}\n{END}{rest.split(END)[1]}")
