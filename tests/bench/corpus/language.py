"""Weight-only quantization of a language model, beside the four methods of ONNX Runtime's quantizer.

Prints Markdown, and exits with 1 if a target is missed. The peers' models are kept in build/corpus/smollm2.
"""

import argparse
import logging
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnxruntime
from onnxruntime import InferenceSession

from .store import OUTPUT, ROOT, STORE, Array, Sample, creating

FOLDER = STORE / "smollm2"
MODEL, CALIBRATION = FOLDER / "model.onnx", FOLDER / "calibration.npy"
BLOCK, PROMPT, DECODED, ROUNDS = 32, 32, 32, 5
PEERS = ("round to nearest", "GPTQ", "k-quant", "HQQ")
FLOAT, JUDGED = "float", "--data --effort max"
OURS = (
    "--effort fast",
    "",
    "--data",
    JUDGED,
    "--bits-per-weight 5.9",
    "--data --bits-per-weight 5.9",
    "--bits 8",
)


def open_session(path: Path, threads: int) -> InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return InferenceSession(path, options)


def step(session: InferenceSession, ids: Array, past: list[Array] | None = None) -> Sample:
    caches = session.get_inputs()[3:]
    past = past or [np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32) for each in caches]
    positions = np.arange(past[0].shape[2] + len(ids))[None]
    feed = {
        "input_ids": ids[None],
        "attention_mask": np.ones_like(positions),
        "position_ids": positions[:, -len(ids) :],
    }
    return feed | {each.name: values for each, values in zip(caches, past, strict=True)}


def perplexity(path: Path) -> float:
    session, losses = open_session(path, 0), []
    for ids in np.load(FOLDER / "test.npy"):
        logits = session.run(["logits"], step(session, ids))[0][0, :-1]
        logits -= logits.max(axis=1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(logits)), ids[1:]])
    return float(np.exp(np.mean(losses)))


def decoding_times(session: InferenceSession) -> Iterator[float]:
    ids = np.load(FOLDER / "test.npy")[0]
    past = session.run(None, step(session, ids[:PROMPT]))[1:]
    for at in range(PROMPT, PROMPT + DECODED):
        feed, start = step(session, ids[at : at + 1], past), time.perf_counter()
        past = session.run(None, feed)[1:]
        yield time.perf_counter() - start


def tokens_a_second(paths: list[Path]) -> list[float]:
    """On one thread. The models take turns."""
    sessions = [open_session(path, 1) for path in paths]
    times = np.array([[list(decoding_times(session)) for session in sessions] for _ in range(ROUNDS)])
    return [float(1 / each) for each in np.median(times, axis=(0, 2))]


class RememberingSession(InferenceSession):  # type: ignore[misc]
    """The peer's GPTQ runs each sample again for each layer. This gives it the same values from one run."""

    def __init__(self, *args: object, **options: object) -> None:
        super().__init__(*args, **options)
        self.seen: dict[int, Sample] = {}

    def run(self, names: list[str], feed: Sample) -> list[Array]:
        if id(feed) not in self.seen:
            outputs = [each.name for each in self.get_outputs()]
            self.seen[id(feed)] = dict(zip(outputs, super().run(outputs, feed), strict=True))
        return [self.seen[id(feed)][name] for name in names]


def run_peer(name: str, output: Path) -> None:
    from onnxruntime.quantization import matmul_nbits_quantizer as peer

    logging.disable(logging.INFO)
    session = open_session(MODEL, 1)
    method = {
        "GPTQ": peer.GPTQWeightOnlyQuantConfig([step(session, ids) for ids in np.load(CALIBRATION)], block_size=BLOCK),
        "k-quant": peer.KQuantWeightOnlyQuantConfig(),
        "HQQ": peer.HQQWeightOnlyQuantConfig(block_size=BLOCK),
    }.get(name)
    quantizer = peer.MatMulNBitsQuantizer(str(MODEL), block_size=BLOCK, accuracy_level=4, algo_config=method)
    with patch("onnxruntime.InferenceSession", RememberingSession), patch("sys.stdout", sys.stderr):
        quantizer.process()
    quantizer.model.save_model_to_file(str(output))


def peer_model(name: str) -> Path:
    folder = FOLDER / f"peer {name}"
    if not folder.exists():
        with creating(folder) as partial:
            run_peer(name, partial / OUTPUT)
    return folder / OUTPUT


@dataclass
class Row:
    path: Path
    seconds: float | None = None
    perplexity: float = 0
    speed: float = 0


def our_model(onnxq: Path, options: str) -> Row:
    path, start = FOLDER / f"onnxq {options}.onnx", time.perf_counter()
    words = [f"--data={CALIBRATION}" if word == "--data" else word for word in options.split()]
    subprocess.run([onnxq, "weights", MODEL, "-o", path, "--quiet", *words], check=True)
    return Row(path, time.perf_counter() - start)


def check(rows: dict[str, Row]) -> bool:
    ours, peers = rows[f"onnxq {JUDGED}"], [rows[f"Peer, {name}"] for name in PEERS]
    share = (ours.perplexity - rows[FLOAT].perplexity) / (peers[0].perplexity - rows[FLOAT].perplexity)
    targets = {
        "it is no larger than any peer's": ours.path.stat().st_size <= min(each.path.stat().st_size for each in peers),
        f"it loses at most half the perplexity that round to nearest does ({share:.2f})": share <= 0.5,
        "it loses less than each peer": all(ours.perplexity < each.perplexity for each in peers),
        "it decodes no slower than any peer's": all(ours.speed >= each.speed for each in peers),
    }
    for target, met in targets.items():
        print(f"- {'Met' if met else 'MISSED'}: with {JUDGED}, {target}")
    return all(targets.values())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench language", description=__doc__)
    parser.add_argument("--onnxq", type=Path, default=ROOT / "build/onnxq", metavar="PATH")
    return parser.parse_args()


def main() -> bool:
    onnxq = parse_arguments().onnxq.absolute()
    if not FOLDER.exists():
        from . import decoder  # It takes seconds to import.

        with creating(FOLDER) as folder:
            decoder.prepare(folder)
    rows = {FLOAT: Row(MODEL)} | {f"onnxq {options}".strip(): our_model(onnxq, options) for options in OURS}
    rows |= {f"Peer, {name}": Row(peer_model(name)) for name in PEERS}
    print("| Model | Size | Perplexity | Tokens a second | Time to quantize |\n|---|---|---|---|---|")
    for (name, row), speed in zip(rows.items(), tokens_a_second([row.path for row in rows.values()]), strict=True):
        row.perplexity, row.speed = perplexity(row.path), speed
        seconds = f"{row.seconds:.1f} s" if row.seconds else ""
        print(f"| {name} | {row.path.stat().st_size / 1e6:.0f} MB | {row.perplexity:.2f} | {speed:.0f} | {seconds} |")
    print()
    return check(rows)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
