"""Times onnxq's command and library beside ONNX Runtime's tools (the peer), cp and bare inference.

Prints Markdown, and progress to stderr. Exits with 1 if a target is missed or a program other than the peer fails.
"""

import argparse
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import minilm
import models
import numpy as np
import page
import weights
from page import figure
from results import Check, Results, Row, Table, all_checks
from timing import Command, Timing, evict, race, run_once
from workloads import DYNAMIC, FINE, MADE, ROUNDED, SEARCHED, WORKLOADS, Case

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
OUTPUT = "out.onnx"
KERNELS, HUGE = "kernels", "huge"  # The last runs only by name, as it needs 35 GB of disk.


def parse_arguments() -> argparse.Namespace:
    names = [*WORKLOADS, KERNELS, HUGE]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(names)} (default: all but the last)")
    add("--page", action="store_true", help="also write the tables and the plot into docs/performance.md")
    add("--only", default="", metavar="TEXT", help="time only the jobs whose words hold TEXT")
    add("--runs", type=int, default=9, metavar="N", help="the most runs of all but the peer (default: 9)")
    add("--peer-limit", type=float, default=6, metavar="S", help="stop a peer then; 0 leaves it out (default: 6)")
    add("--latency-runs", type=int, default=300, metavar="N", help="inferences per MiniLM input (default: 300)")
    add("--keep", type=Path, metavar="DIR", help="keep the generated models in DIR, and reuse those already there")
    for name, default, about in [
        ("onnxq", "onnxq", "the command"),
        ("library", "tests/bench_library", "library.cpp, built"),
        ("kernels", "tests/bench_kernels", "kernels.cpp, built"),
        ("newest", "newest-env/bin/python", "a Python with the newest ONNX Runtime, and Pillow"),
        ("hqq", "corpus-env/bin/python", "a Python with torch; without it, HQQ is left out"),
    ]:
        add(f"--{name}", type=lambda path: Path(path).absolute(), default=BUILD / default, metavar="PATH", help=about)
    args = parser.parse_args()
    if unknown := [name for name in args.workloads if name not in names]:
        parser.error(f"no workload is named {unknown[0]}; choose from {', '.join(names)}")
    if args.runs < 1 or args.latency_runs < 1 or args.peer_limit < 0:
        parser.error("--runs and --latency-runs must be at least 1, and --peer-limit at least 0")
    if args.page and (args.only or not set(args.workloads or names) >= set(names[:-1])):
        parser.error("--page needs a whole run")
    for program in (args.onnxq, args.library, args.kernels, args.newest):
        if not (program.is_file() and os.access(program, os.X_OK)):
            parser.error(f"{program} is not a program; build it first")
    args.workloads = list(dict.fromkeys(args.workloads or names[:-1]))
    return args


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def release_in(python: Path) -> str:
    """This also brings the peer's files into the page cache."""
    return output_of(python, "-c", "import onnxruntime.quantization; print(onnxruntime.__version__)")


def describe_setting(args: argparse.Namespace, releases: list[str]) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    cpu = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return (
        f"Measured with {output_of(args.onnxq, '--version')} on {os.cpu_count()} logical CPUs, "
        f"{cpu[1] if cpu else platform.machine()}, {platform.system()} {platform.release()}.\n"
        f"The peers are ONNX Runtime {' and '.join(releases)}, with Python {platform.python_version()}."
    )


class Bench:
    """Times the jobs of one workload. Outputs go to `scratch`, on the file system that holds the model."""

    def __init__(self, name: str, scratch: Path, args: argparse.Namespace, pythons: dict[str, Path]) -> None:
        self.name, self.scratch, self.args, self.pythons = name, scratch, args, pythons
        self.model = (args.keep.resolve() if args.keep else scratch) / name / "model.onnx"
        self.limits: dict[tuple[str | Path, ...], Timing] = {}
        self.peers: dict[str, tuple[Timing | None, str]] = {}
        if not self.model.exists():  # Its folder appears only once it is complete.
            (partial := scratch / "partial").mkdir()
            WORKLOADS[name].make(partial / self.model.name)
            if name == "readers":
                output_of(args.newest, HERE / "sample_files.py", partial / self.model.name)
            partial.rename(self.model.parent)
        self.files = sorted(self.model.parent.glob(f"{self.model.name}*"))
        os.sync()

    def path_for(self, word: str) -> str | Path:
        """The word itself, unless it names a file of the workload."""
        if word not in MADE:
            return self.model.with_name(word) if self.model.with_name(word).exists() else word
        if not (self.scratch / word).exists():
            output_of(self.args.onnxq, *self.arguments(MADE[word]), "-o", self.scratch / word)
        return self.scratch / word

    def arguments(self, words: str) -> list[str | Path]:
        job, *options = words.split()
        return [job, self.model, *map(self.path_for, options)]

    def command(self, words: str) -> Command:
        destination = "--html" if words.startswith("compare") else "-o"
        return [self.args.onnxq, *self.arguments(words), destination, OUTPUT, "--quiet"]

    def peer(self, python: Path, words: str) -> Command:
        external = ["--external-data"] if len(self.files) > 1 else []
        return [python, HERE / "peer.py", *self.arguments(words), "-o", OUTPUT, *external]

    def best_peer(self, case: Case, ours: float) -> tuple[Timing | None, str]:
        """The newest release runs once. The other does too, unless that was slow and far behind onnxq."""
        words = case.peer_words
        if words not in self.peers:
            best: tuple[Timing | None, str] = None, ""
            limit = max(self.args.peer_limit * case.patience, 2.5 * ours)
            for release, python in self.pythons.items() if words and self.args.peer_limit else []:
                if best[0] and (best[0].stopped or best[0].seconds > max(2, 4 * ours)):
                    break
                before = set(self.model.parent.iterdir())
                try:
                    timing = run_once(self.peer(python, words), self.scratch, best[0].seconds if best[0] else limit)
                    best = best if best[0] and timing.stopped else (timing, release)
                except RuntimeError as error:
                    best = best if best[0] else (None, "fails")
                    print(f"  {release} fails: {str(error).strip().splitlines()[-1][:200]}", file=sys.stderr)
                for litter in set(self.model.parent.iterdir()) - before:  # It writes beside its input.
                    litter.unlink()
            self.peers[words] = best
        return self.peers[words]

    def time(self, case: Case) -> Row:
        job, _, *options = self.arguments(case.words)
        inputs = [option for option in options if isinstance(option, Path)]
        recipe = [] if job in ("calibrate", "compare") else [self.scratch / "recipe.json"]
        saving = [f"--save-recipe={file}" for file in recipe]
        first = run_once([*self.command(case.words), *saving], self.scratch)
        limit: tuple[str | Path, ...] = (shutil.which("cp") or "/bin/cp", *self.files, ".")
        if "--data" in options:
            limit = (self.args.library, "infer", self.model, OUTPUT, inputs[-1])
        library = [self.args.library, job, self.model, OUTPUT, *recipe, *inputs]
        commands = [self.command(case.words), library, *([] if limit in self.limits else [limit])]
        command, by_library, *rest = race(commands, self.scratch, self.args.runs, first)
        least = self.limits[limit] = rest[0] if rest else self.limits[limit]
        peer, release = self.best_peer(case, max(command.seconds, by_library.seconds))
        return Row(self.name, case, command, by_library, least, peer, release)

    def outputs(self, commands: dict[str, Command]) -> dict[str, tuple[Path, Timing]]:
        """Runs each once more, for its model."""
        folders = {name: self.scratch / f"kept-{at}" for at, name in enumerate(commands)}
        return {
            name: (folders[name] / OUTPUT, run_once(command, self.scratch, keep=folders[name]))
            for name, command in commands.items()
        }


def report_weight_errors(bench: Bench, results: Results) -> None:
    peers = {"Peer": bench.peer(Path(sys.executable), "weights")} if bench.args.peer_limit else {}
    if peers and bench.args.hqq.exists():
        peers["Peer's HQQ"] = bench.peer(bench.args.hqq, "weights --hqq")
    made = bench.outputs({f"`{case.words}`": bench.command(case.words) for case in (SEARCHED, ROUNDED, FINE)} | peers)
    errors = {name: weights.relative_error(bench.model, file) for name, (file, _) in made.items()}
    rows = [[name, f"{errors[name]:.5f}", figure(timing.seconds)] for name, (_, timing) in made.items()]
    header = ["Job", "Squared error of the products' weights / their squares", "Seconds, one run"]
    results.tables.append(Table("The weights of bert in 4 bits", header, rows))
    ours = errors[f"`{SEARCHED.words}`"]
    results.checks += [Check("Weight error, onnxq / peer,", "under", 1, name, ours / errors[name]) for name in peers]


def report_minilm(bench: Bench, results: Results) -> None:
    """How the dynamically quantized models behave."""
    commands = {"onnxq": bench.command(DYNAMIC.words)}
    if bench.args.peer_limit:
        commands["Peer"] = bench.peer(Path(sys.executable), "dynamic")
        commands["Peer with its per-tensor default"] = bench.peer(Path(sys.executable), "dynamic --per-tensor")
    files = {"float": bench.model} | {name: file for name, (file, _) in bench.outputs(commands).items()}
    files["onnxq again, which shows the noise"] = files["onnxq"]
    texts = minilm.tokenize(bench.model)
    cosines = minilm.cosines({name: minilm.open_session(file) for name, file in files.items()}, "float", texts)
    runs = [minilm.latencies(files, each, bench.args.latency_runs) for each in (texts, [minilm.joined(texts, 128)])]
    ratios = {name: [float(np.median(run["onnxq"] / run[name])) for run in runs] for name in files}
    header = ["Model", "Mean cosine", "Worst cosine", "ms a sentence", "onnxq / this", "onnxq / this, 128 tokens"]
    rows = [
        [name, f"{each.mean():.4f}", f"{each.min():.4f}", f"{np.median(runs[0][name]) * 1e3:.2f}"]
        + [f"{ratio:.3f}" for ratio in ratios[name]]
        for name, each in cosines.items()
    ]
    results.tables.append(Table("The dynamically quantized MiniLM", header, rows))
    results.checks.append(Check("Mean cosine with float", "at least", 0.99, "minilm", float(cosines["onnxq"].mean())))
    if "Peer" in ratios:
        results.checks.append(Check("Latency, onnxq / peer,", "at most", 1, "minilm", ratios["Peer"][0]))


def report_kernels(program: Path, results: Results) -> None:
    rates = {name: float(rate) for name, rate in (line.split("\t") for line in output_of(program).splitlines())}
    rows = [[name, figure(rate), f"{rate / rates['memcpy']:.2f}"] for name, rate in rates.items()]
    results.tables.append(Table("Kernels", ["Encoding to", "GB/s of input, one core", "Share of memcpy's"], rows))
    copy = rates.pop("memcpy")
    results.checks += [Check("Kernel / memcpy", "at least", 0.5, name, rate / copy) for name, rate in rates.items()]


def report_huge(large: Bench, results: Results) -> None:
    """The huge model may not fit the page cache, so it and the large one are read from the disk."""
    (folder := large.scratch / HUGE).mkdir()
    models.huge(folder / "model.onnx")
    rows, paces = [], []
    for model in (large.model, folder / "model.onnx"):
        size = sum(evict(file) for file in model.parent.iterdir())
        timing = run_once([large.args.onnxq, "weights", model, "-o", OUTPUT, "--quiet"], large.scratch)
        paces.append(timing.seconds / size)
        rows.append([figure(size / 1e6), figure(timing.seconds), figure(timing.mebibytes)])
    results.tables.append(Table("`weights` from a cold page cache, one run", ["MB", "Seconds", "MiB"], rows))
    results.checks.append(Check("Peak memory in MiB", "under", 256, HUGE, timing.mebibytes))
    results.checks.append(Check("Time a byte, huge / large,", "at most", 1.1, HUGE, paces[1] / paces[0]))


def run_workload(bench: Bench, results: Results) -> None:
    results.sizes[bench.name] = sum(file.stat().st_size for file in bench.files)
    for case in WORKLOADS[bench.name].cases:
        if bench.args.only in case.words:
            results.rows.append(bench.time(case))
            print(*page.cells(results.rows[-1]), sep=" | ", file=sys.stderr)
    report = {"bert": report_weight_errors, "minilm": report_minilm}.get(bench.name)
    if report and not bench.args.only:
        report(bench, results)


def main() -> int:
    args = parse_arguments()
    if args.keep:
        args.keep.mkdir(parents=True, exist_ok=True)
    pythons = {release_in(python): python for python in (args.newest, Path(sys.executable))}
    results = Results()
    for name in args.workloads:
        with tempfile.TemporaryDirectory(prefix="onnxq-bench-", dir=args.keep) as scratch:
            if name == KERNELS:
                report_kernels(args.kernels, results)
            elif name == HUGE:
                report_huge(Bench("large", Path(scratch).resolve(), args, pythons), results)
            else:
                run_workload(Bench(name, Path(scratch).resolve(), args, pythons), results)
    setting = describe_setting(args, list(pythons))
    print(page.markdown(setting, results))
    if args.page:
        page.write(HERE.parents[1] / "docs/performance.md", setting, results)
    return 0 if all(check.met for check in all_checks(results)) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")
