"""Times onnxq beside ONNX Runtime's quantizer (the peer) and cp, and checks the project's targets.

Prints Markdown. Exits with 1 if a target is missed or a program fails.
"""

import argparse
import os
import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import minilm
import models
import numpy as np
import onnx
import onnxruntime
import weights
from timing import Job, Timing, evict, race

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
OUTPUT = "out.onnx"
ONNXQ, LIBRARY, CP, PEER, PEER_DEFAULTS = "onnxq", "onnxq library", "cp", "peer", "peer defaults"
INFERENCE, FAST, HQQ = "inference alone", "onnxq --effort fast", "peer HQQ"
FINE = "onnxq --block-size 16 --float16-scales"  # 5.25 bits a weight, where the default has 5.125 and HQQ 6.

WORKLOADS: dict[str, Callable[[Path], object]] = {
    "bert": models.bert,
    "large": models.large,
    "gemm": models.gemm,
    "conv": models.conv,
    "small": lambda path: shutil.copyfile(ROOT / "examples/digits/digits.onnx", path),
    "nodes": models.nodes,
    "minilm": minilm.download,
    "minmax": models.small_encoder,
    "percentile": models.small_encoder,
    "weights-bert": models.bert,
    "weights-large": models.large,
    "weights-huge": models.huge,
}
ON_REQUEST = "weights-huge"  # It needs 35 GB of disk.
STATIC = ("minmax", "percentile")  # Named after their calibration methods. Those not of weights are dynamic.
MANY_SAMPLES = "onnxq, 320 samples"

# Each target's statement, and the test of its measured value.
TARGETS: dict[str, tuple[str, Callable[[float], bool]]] = {
    "bert speed-up": ("bert: peer / onnxq is at least 30", lambda ratio: ratio >= 30),
    "bert memory": ("bert: peak memory is under 128 MiB", lambda mebibytes: mebibytes < 128),
    "large memory": ("large: peak memory is under 128 MiB", lambda mebibytes: mebibytes < 128),
    "bert copy": ("bert: onnxq / cp is at most 2", lambda ratio: ratio <= 2),
    "large copy": ("large: onnxq / cp is at most 2", lambda ratio: ratio <= 2),
    "minilm cosine": ("minilm: mean cosine is at least 0.99", lambda cosine: cosine >= 0.99),
    "minilm latency": ("minilm: latency on the sentences, onnxq / peer, is at most 1", lambda ratio: ratio <= 1),
    "minmax speed-up": ("minmax: peer / onnxq is at least 3", lambda ratio: ratio >= 3),
    "percentile speed-up": ("percentile: peer / onnxq is at least 5", lambda ratio: ratio >= 5),
    "weights-bert speed-up": ("weights-bert: peer / onnxq is at least 2", lambda ratio: ratio >= 2),
    "weights-bert fast": ("weights-bert: peer / onnxq --effort fast is at least 6", lambda ratio: ratio >= 6),
    "weights-bert peer": ("weights-bert: weight error, onnxq / peer, is under 1", lambda ratio: ratio < 1),
    "weights-bert peer HQQ": ("weights-bert: weight error, onnxq / HQQ, is under 1", lambda ratio: ratio < 1),
    "weights-large memory": ("weights-large: peak memory is under 128 MiB", lambda mebibytes: mebibytes < 128),
    "weights-huge memory": ("weights-huge: peak memory is under 256 MiB", lambda mebibytes: mebibytes < 256),
    "weights-huge pace": ("weights-huge: time per byte / weights-large's is at most 1.1", lambda ratio: ratio <= 1.1),
    **{
        f"{name} {key}": (f"{name}: peak memory with {count} samples is under 400 MiB", lambda peak: peak < 400)
        for name in STATIC
        for key, count in [("memory", 32), ("memory with many samples", 320)]
    },
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)} (default: all but the last)")
    add("--runs", type=int, default=9, metavar="N", help="timed runs of all but the peer (default: 9)")
    add("--peer-runs", type=int, default=3, metavar="N", help="timed runs of the peer; 0 leaves it out (default: 3)")
    add("--latency-runs", type=int, default=600, metavar="N", help="inferences per MiniLM input (default: 600)")
    add("--keep", type=Path, metavar="DIR", help="keep the generated models in DIR, and reuse those already there")
    add("--onnxq", type=Path, default=ROOT / "build/onnxq", metavar="PATH", help="the command")
    add("--library", type=Path, default=ROOT / "build/examples/quantize", metavar="PATH", help="the library program")
    add("--hqq", type=Path, default=ROOT / "build/corpus-env/bin/python", metavar="PATH", help="a Python with torch")
    args = parser.parse_args()
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"no workload is named {unknown[0]}; choose from {', '.join(WORKLOADS)}")
    if args.runs < 1 or args.latency_runs < 1 or args.peer_runs < 0:
        parser.error("--runs and --latency-runs must be at least 1, and --peer-runs at least 0")
    for program in (args.onnxq, args.library):
        if not (program.is_file() and os.access(program, os.X_OK)):
            parser.error(f"{program} is not a program; build it first")
    return args


def obtain(name: str, store: Path, scratch: Path) -> Path:
    """Returns a workload's model. Its folder appears in `store` only once it is complete."""
    model = store / name / f"{name}.onnx"
    if not model.exists():
        (partial := scratch / "partial").mkdir()
        WORKLOADS[name](partial / model.name)
        partial.rename(model.parent)
    return model


def jobs_for(model: Path, args: argparse.Namespace) -> list[Job]:
    data = list(model.parent.glob("*.data"))
    peer = [sys.executable, str(HERE / "peer.py"), str(model), OUTPUT, *(["--external-data"] if data else [])]
    return [
        Job(ONNXQ, [args.onnxq.absolute(), "dynamic", model, "-o", OUTPUT, "--quiet"], args.runs),
        Job(LIBRARY, [args.library.absolute(), model, OUTPUT], args.runs),
        Job(CP, [shutil.which("cp") or "/bin/cp", model, *data, "."], args.runs),
        Job(PEER, [*peer, "--per-channel"], args.peer_runs, warm_up=False),
        Job(PEER_DEFAULTS, peer, args.peer_runs if model.stem == "minilm" else 0, warm_up=False),
    ]


def static_jobs_for(model: Path, args: argparse.Namespace) -> list[Job]:
    method, few, many = model.stem, model.with_name("samples-32"), model.with_name("samples-320")
    onnxq = args.onnxq.absolute()
    static = [onnxq, "static", model, "-o", OUTPUT, "--effort", "fast", "--quiet", "--calibration", method, "--data"]
    calibrate = [onnxq, "calibrate", model, "-o", "stats.json", "--quiet", "--data", few]
    peer = [sys.executable, str(HERE / "peer.py"), str(model), OUTPUT, "--per-channel", "--data", str(few)]
    return [
        Job(ONNXQ, [*static, few], args.runs),
        Job("onnxq --quantize '*'", [*static, few, "--quantize", "*"], args.runs),
        Job("onnxq calibrate", calibrate, args.runs if method == "percentile" else 0),
        Job(MANY_SAMPLES, [*static, many], 1, warm_up=False),
        Job(INFERENCE, [sys.executable, HERE / "infer.py", model, few], args.runs),
        Job(PEER, [*peer, "--calibration", method], args.peer_runs, warm_up=False),
    ]


def weights_jobs_for(model: Path, args: argparse.Namespace) -> list[Job]:
    ours = [args.onnxq.absolute(), "weights", model, "-o", OUTPUT, "--quiet"]
    data = list(model.parent.glob("*.data"))
    peer = [str(HERE / "weights.py"), str(model), OUTPUT, *(["--external-data"] if data else [])]
    with_hqq = args.hqq.exists() and not data
    return [
        Job(ONNXQ, ours, args.runs),
        Job(FAST, [*ours, "--effort", "fast"], args.runs),
        Job(FINE, [*ours, *FINE.split()[1:]], 0 if data else args.runs),
        Job(CP, [shutil.which("cp") or "/bin/cp", model, *data, "."], args.runs),
        Job(PEER, [sys.executable, *peer], args.peer_runs, warm_up=False),
        Job(HQQ, [args.hqq.absolute(), *peer, "--hqq"], min(args.peer_runs, 1) if with_hqq else 0, warm_up=False),
    ]


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]]
    print(f"\n## {title}\n", *lines, sep="\n", flush=True)


def print_setting() -> None:
    cpuinfo = Path("/proc/cpuinfo")
    cpu = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    print(f"""# onnxq benchmark

- {cpu[1] if cpu else platform.machine()}, {os.cpu_count()} logical CPUs, {platform.system()} {platform.release()}
- ONNX Runtime {onnxruntime.__version__}, onnx {onnx.__version__}, Python {platform.python_version()}
- The peer is `quantize_dynamic(per_channel=True)`; "peer defaults" is `quantize_dynamic()`.
- For minmax and percentile it is `quantize_static` with uint8 activations, per channel, as QDQ, on 32 samples.
- For weights it is `MatMulNBitsQuantizer`, with onnxq's 4 bits, blocks of 32 and zero points. It leaves tables float.
- "inference alone" runs those samples in ONNX Runtime, and includes starting Python and loading the model.
- Times are medians of whole processes that take turns, with a warm page cache and no earlier output to replace.
- cp is no yardstick on a file system that clones files, such as Btrfs, XFS or APFS.""")


def report_timings(name: str, model: Path, timings: dict[str, Timing]) -> dict[str, float]:
    """Prints one workload's table, and returns the values that targets refer to."""
    limit = INFERENCE if name in STATIC else CP
    ours, least = timings[ONNXQ], timings[limit]
    size = sum(file.stat().st_size for file in model.parent.glob(f"{model.name}*"))
    print_table(
        f"{name}: {size / 1e6:,.1f} MB",
        ["Program", "Runs", "Median (s)", "Range (s)", "Time / onnxq", f"Time / {limit}", "Peak (MiB)", "Output (MB)"],
        (
            [
                program,
                str(len(timing.samples)),
                f"{timing.seconds:.4f}",
                f"{min(timing.samples):.4f} to {max(timing.samples):.4f}",
                f"{timing.seconds / ours.seconds:.2f}",
                f"{timing.seconds / least.seconds:.2f}",
                f"{timing.peak_bytes / 2**20:,.1f}",
                f"{timing.output_bytes / 1e6:,.2f}",
            ]
            for program, timing in timings.items()
        ),
    )
    measured = {f"{name} memory": ours.peak_bytes / 2**20, f"{name} copy": ours.seconds / least.seconds}
    if MANY_SAMPLES in timings:
        measured[f"{name} memory with many samples"] = timings[MANY_SAMPLES].peak_bytes / 2**20
    if PEER in timings:
        measured[f"{name} speed-up"] = timings[PEER].seconds / ours.seconds
    if PEER in timings and FAST in timings:
        measured[f"{name} fast"] = timings[PEER].seconds / timings[FAST].seconds
    return measured


def report_weight_errors(model: Path, outputs: Path) -> dict[str, float]:
    """Prints how far the products' weights in `outputs` are from the float ones."""
    made = [name for name in (ONNXQ, FAST, FINE, PEER, HQQ) if (outputs / name).exists()]
    errors = {name: weights.relative_error(model, outputs / name / OUTPUT) for name in made}
    print_table(
        f"{model.stem}: the weights of the products against float",
        ["Model", "Squared error / squared weights"],
        ([name, f"{error:.5f}"] for name, error in errors.items()),
    )
    return {f"{model.stem} {name}": errors[ONNXQ] / errors[name] for name in made}


def report_growth(huge: Path, large: Path, onnxq: Path, scratch: Path) -> dict[str, float]:
    """Runs once on each. The huge model may not fit the page cache, so both are read from the disk."""
    rows, paces = [], []
    for model in (large, huge):
        size = sum(evict(file) for file in model.parent.iterdir())
        job = Job(ONNXQ, [onnxq.absolute(), "weights", model, "-o", OUTPUT, "--quiet"], 1, warm_up=False)
        timing = race([job], scratch)[ONNXQ]
        paces.append(timing.seconds / size)
        rows.append([f"{size / 1e6:,.1f}", f"{timing.seconds:.2f}", f"{timing.peak_bytes / 2**20:,.1f}"])
    print_table(f"{huge.stem}: one run each, with a cold page cache", ["Size (MB)", "Time (s)", "Peak (MiB)"], rows)
    return {f"{huge.stem} memory": timing.peak_bytes / 2**20, f"{huge.stem} pace": paces[1] / paces[0]}


def report_minilm(model: Path, outputs: Path, rounds: int) -> dict[str, float]:
    """Prints how the quantized models in `outputs` behave, and returns the values that targets refer to."""
    peers = [name for name in (PEER, PEER_DEFAULTS) if (outputs / name).exists()]
    files = {"float": model} | {name: outputs / name / OUTPUT for name in (ONNXQ, *peers)}
    sessions = {name: minilm.open_session(file) for name, file in files.items()}
    texts = minilm.tokenize(model)

    cosines = minilm.cosines(sessions, "float", texts)
    print_table(
        f"minilm: embeddings of {len(texts)} sentences against float",
        ["Model", "Mean cosine", "Worst cosine"],
        ([name, f"{cosines[name].mean():.5f}", f"{cosines[name].min():.5f}"] for name in (ONNXQ, *peers)),
    )

    files["onnxq again (shows the noise)"] = files[ONNXQ]
    inputs = {"the sentences": texts, "128 tokens": [minilm.joined(texts, 128)]}
    runs = [minilm.latencies(files, each, rounds) for each in inputs.values()]
    ratios = {name: [float(np.median(run[ONNXQ] / run[name])) for run in runs] for name in files}
    print_table(
        f"minilm: inference on one thread, medians of {rounds} paired runs",
        ["Model", *(f"{column}, {name}" for column in ("Time (ms)", "onnxq / this") for name in inputs)],
        (
            [name, *(f"{np.median(run[name]) * 1e3:.2f}" for run in runs), *(f"{ratio:.3f}" for ratio in ratios[name])]
            for name in files
        ),
    )
    measured = {"minilm cosine": float(cosines[ONNXQ].mean())}
    if PEER in ratios:
        measured["minilm latency"] = ratios[PEER][0]
    return measured


def report_targets(measured: dict[str, float]) -> bool:
    """Prints the verdicts, and returns whether every target that was measured is met."""
    rows = [
        [text, f"{measured[key]:.4g}", "met" if meets(measured[key]) else "MISSED"]
        if key in measured
        else [text, "", "not measured"]
        for key, (text, meets) in TARGETS.items()
    ]
    print_table("Targets", ["Target", "Measured", "Result"], rows)
    return all(row[-1] != "MISSED" for row in rows)


def main() -> int:
    args = parse_arguments()
    if args.keep:
        args.keep.mkdir(parents=True, exist_ok=True)
    print_setting()
    measured: dict[str, float] = {}
    for name in dict.fromkeys(args.workloads or [name for name in WORKLOADS if name != ON_REQUEST]):
        # Outputs go to the file system that holds the models.
        with tempfile.TemporaryDirectory(prefix="onnxq-bench-", dir=args.keep) as temporary:
            scratch = Path(temporary).resolve()
            store = args.keep.resolve() if args.keep else scratch
            if name == ON_REQUEST:  # never kept
                large = obtain("weights-large", store, scratch)
                measured |= report_growth(obtain(name, scratch, scratch), large, args.onnxq, scratch)
                continue
            model = obtain(name, store, scratch)
            make_jobs = weights_jobs_for if name.startswith("weights-") else jobs_for
            jobs = static_jobs_for(model, args) if name in STATIC else make_jobs(model, args)
            timings = race(jobs, scratch, keep=scratch if name in ("minilm", "weights-bert") else None)
            measured |= report_timings(name, model, timings)
            if name == "weights-bert":
                measured |= report_weight_errors(model, scratch)
            if name == "minilm":
                measured |= report_minilm(model, scratch, args.latency_runs)
    return 0 if report_targets(measured) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, RuntimeError) as error:
        sys.exit(f"bench: {error}")
