"""Quantizes six real models with onnxq and its peers, prints Markdown, and exits with 1 if a target is missed.

Models, samples and the peers' results are kept in build/corpus. Arguments after -- go to `onnxq static`.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import onnxruntime

from .measures import TASKS
from .peers import PEERS
from .report import COPIES, Comparison, describe, report
from .results import Result, Results
from .scoring import Scorer
from .store import OUTPUT, ROOT, STORE, creating

NO_TELEMETRY = {"NNCF_CI": "1", "OPENVINO_TELEMETRY_OPTOUT": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
PEER_TIMING_SECONDS, OUR_TIMING_SECONDS = 1.5, 4.0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev corpus", description=__doc__, allow_abbrev=False)
    add, add_mode = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(TASKS)} (default: all)")
    add_mode("--score", nargs="+", metavar=("MODEL", "FILE"), help="only score quantized files of one model")
    add_mode("--cached", action="store_true", help="reuse onnxq's last result too")
    add_mode("--retime", action="store_true", help="as --cached, but measure every result's latency again")
    add("--redo", nargs="+", default=[], metavar="PREFIX", help="run the peers whose names start so again")
    add("--no-new-peers", action="store_true", help="leave out the peers that have not run yet")
    add("--onnxq", type=Path, default=ROOT / "build/onnxq", metavar="PATH", help="the command, which is then not built")
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    args = parser.parse_args(words[:split], argparse.Namespace(options=words[split + 1 :]))
    if unknown := [name for name in args.models + (args.score or [])[:1] if name not in TASKS]:
        parser.error(f"no model is named {unknown[0]}; choose from {', '.join(TASKS)}")
    if not (args.score or os.access(args.onnxq, os.X_OK)):
        parser.error(f"{args.onnxq} is not a program; build it first")
    return args


def obtain(name: str) -> Scorer:
    if not (STORE / name).exists():
        from . import prepare  # It takes seconds to import.

        print(f"corpus: {name}: preparing", file=sys.stderr)
        with creating(STORE / name) as folder:
            getattr(prepare, name)(folder)
    return Scorer(name)


def score(name: str, files: list[str]) -> bool:
    scorer, all_ran = obtain(name), True
    print("float:", ", ".join(f"{measure} {value:.4f}" for measure, value in scorer.float_measures().items()))
    for file in map(Path, files):
        try:
            print(f"{file}: {describe(scorer.score(file), *scorer.latency(file, OUR_TIMING_SECONDS))}", flush=True)
        except Exception as error:  # ONNX Runtime's errors have no narrower base.
            print(f"corpus: {file}: {error}", file=sys.stderr)
            all_ran = False
    return all_ran


def our_result(results: Results, args: argparse.Namespace) -> Result:
    name, folder = " ".join(["onnxq", *args.options]), results.scorer.folder
    if (args.cached or args.retime) and (result := results.load(name)):
        if args.retime:
            results.retime(result, OUR_TIMING_SECONDS)
        return result
    command = [args.onnxq.absolute(), "static", folder / "model.onnx", "-o", OUTPUT, *args.options, "--data"]
    result = results.make(name, [*command, folder / "calibration"], OUR_TIMING_SECONDS)
    if result.score and not args.options:
        result.growth = results.peak_with_copies(command, COPIES) / result.peak_bytes
        results.save(result)
    return result


def compare(model: str, args: argparse.Namespace) -> Comparison:
    results, peers = Results(obtain(model)), []
    for name in PEERS:
        result = results.load(name)
        if name.startswith(tuple(args.redo)) or not (result or args.no_new_peers):
            result = results.make(name, [sys.executable, "-m", "corpus.peers", name, model], PEER_TIMING_SECONDS)
        elif result and args.retime:
            results.retime(result, PEER_TIMING_SECONDS)
        peers += [result] if result else []
    return Comparison(model, results.scorer.float_measures(), our_result(results, args), peers)


def main() -> bool:
    args = parse_arguments()
    os.environ |= NO_TELEMETRY
    onnxruntime.set_default_logger_severity(4)
    if args.score:
        return score(args.score[0], args.score[1:])
    return report([compare(model, args) for model in dict.fromkeys(args.models or TASKS)])


if __name__ == "__main__":
    try:
        sys.exit(0 if main() else 1)
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        sys.exit(f"corpus: {error}")
