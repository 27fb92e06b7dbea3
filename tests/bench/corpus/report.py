"""Prints the results as Markdown, and checks the project's targets."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from page import print_table

from .measures import Measures
from .peers import NNCF
from .results import Result
from .scoring import Score

MIN_SHARE_OF_MEASURE = 0.99
MIN_SPEED = {"resnet50": 1.5, "minilm": 1.5, "sst2": 1.5}  # The others must be as fast as float.
MIN_MEAN_GAIN = 3.0
CLEAR_SPEED = 1.1  # Sets aside peers that quantize next to nothing, which noise puts on either side of 1.0.
COPIES, MAX_GROWTH = 3, 1.1
UNQUANTIZED_SQNR = 80.0  # A result this close to float was left in float, and is no rival.

HEADER = ["Model", "Quantizer", "Measure", "SQNR (dB)", "Speed", "Size", "Time (s)", "Peak (MiB)", "Can saturate"]
LEGEND = """
- SQNR is that of the worst output on the test samples. Speed and size are against float, on one thread.
- Time and peak memory are those of the quantizer's whole process.
- "Can saturate" marks int8 weights that can give other answers on x86 without VNNI.
- ORT is ONNX Runtime. Except for its defaults, it has a preprocessed model, and when static, uint8 activations and
  weights per channel. "Products" quantizes only Conv, MatMul and Gemm."""

Verdict = tuple[str, str, bool]  # The target, what was measured, and whether that meets it.


@dataclass(frozen=True)
class Comparison:
    model: str
    floats: Measures
    ours: Result
    peers: list[Result]

    def rivals(self, speed: float) -> list[tuple[float, str]]:
        """The SQNR and name of the peers' results that are at least that fast, the most accurate first."""
        fast = ((peer.score.worst_sqnr, peer.name) for peer in self.peers if peer.score and peer.speed >= speed)
        return sorted((rival for rival in fast if rival[0] < UNQUANTIZED_SQNR), reverse=True)


def describe(score: Score, milliseconds: float, speed: float) -> str:
    measures = ", ".join(f"{name} {value:.4f}" for name, value in score.measures.items())
    outputs = ", ".join(f"{name} {value:.1f}" for name, value in score.sqnr.items())
    return (
        f"{measures} | SQNR {score.worst_sqnr:.1f} dB ({outputs}) | {speed:.2f}x speed ({milliseconds:.3g} ms)"
        f" | {score.size:.3f} of the size{' | can saturate' * score.saturates}"
    )


def cells(result: Result) -> list[str]:
    if not (score := result.score):
        return [f"failed: {result.error[:100].replace('|', '/')}"]
    return [
        " / ".join(f"{value:.4f}" for value in score.measures.values()),
        f"{score.worst_sqnr:.1f}" if score.worst_sqnr < UNQUANTIZED_SQNR else "left in float",
        f"{result.speed:.2f}x",
        f"{score.size:.2f}",
        f"{result.seconds:.1f}",
        f"{result.peak_bytes / 2**20:,.0f}",
        "yes" if score.saturates else "no",
    ]


def rows(each: Comparison) -> Iterator[list[str]]:
    floats = " / ".join(f"{name} {value:.4f}" for name, value in each.floats.items())
    yield [each.model, "float", floats, "", "1.00x", "1.00"]
    yield [each.model, f"**{each.ours.name}**", *cells(each.ours)]
    yield from ([each.model, peer.name, *cells(peer)] for peer in each.peers)


def verdicts(each: Comparison) -> Iterator[Verdict]:
    ours, speed = each.ours, MIN_SPEED.get(each.model, 1.0)
    if not ours.score:
        yield "onnxq gives a model that runs", cells(ours)[0], False
        return
    share = ours.score.measure / next(iter(each.floats.values()))
    yield f"the measure is at least {MIN_SHARE_OF_MEASURE} of float's", f"{share:.4f}", share >= MIN_SHARE_OF_MEASURE
    yield f"speed is at least {speed}x", f"{ours.speed:.3f}x", ours.speed >= speed
    better = [name for sqnr, name in each.rivals(ours.speed) if sqnr > ours.score.worst_sqnr]
    yield "no peer is both faster and more accurate", "; ".join(better) or "none is", not better
    for nncf in (peer for peer in each.peers if peer.name == NNCF and peer.seconds):
        yield "time is at most NNCF's", f"{ours.seconds:.1f} s, {nncf.seconds:.1f} s", ours.seconds <= nncf.seconds
    if growth := ours.growth:
        yield f"{COPIES}x the samples take at most {MAX_GROWTH}x the memory", f"{growth:.2f}x", growth <= MAX_GROWTH


def mean_gain(comparisons: Sequence[Comparison], speed: float) -> tuple[float, str] | None:
    """Our SQNR over that of the best peer with at least that speed, on the models that have one, and its parts."""
    gains = {
        each.model: each.ours.score.worst_sqnr - rivals[0][0]
        for each in comparisons
        if each.ours.score and each.ours.score.worst_sqnr < UNQUANTIZED_SQNR and (rivals := each.rivals(speed))
    }
    if not gains:
        return None
    mean = statistics.mean(gains.values())
    return mean, f"{mean:+.1f} dB ({', '.join(f'{name} {gain:+.1f}' for name, gain in gains.items())})"


def report(comparisons: Sequence[Comparison]) -> bool:
    """Returns whether every target that was measured is met."""
    table = (row + [""] * (len(HEADER) - len(row)) for each in comparisons for row in rows(each))
    print_table("Results", HEADER, table)
    print(LEGEND)
    checks = [(each.model, *verdict) for each in comparisons for verdict in verdicts(each)]
    if gain := mean_gain(comparisons, 1.0):
        target = f"mean SQNR gain over the best peer that is as fast as float is at least {MIN_MEAN_GAIN} dB"
        checks.append(("all", target, gain[1], gain[0] >= MIN_MEAN_GAIN))
    lines = ([model, target, measured, "met" if met else "MISSED"] for model, target, measured, met in checks)
    print_table("Targets", ["Model", "Target", "Measured", "Result"], lines)
    if gain := mean_gain(comparisons, CLEAR_SPEED):
        print(f"\nOver the best peer with at least {CLEAR_SPEED}x the speed of float, the mean gain is {gain[1]}.")
    return all(met for *_, met in checks)
