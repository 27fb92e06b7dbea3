"""Checks the links and the fenced blocks of README.md and docs/: check_manual.py COMMAND BUILD_FOLDER

cpp    Compiled as the body of a function, with the names in snippet_context.hpp.
json   A recipe is applied to a stand-in model, and statistics are merged.
sh     Each command is run among stand-in files, which the blocks of a page share.
text   Output, a synopsis or a drawing. Only its lines that begin with "$ " are run.

What builds or installs is left to the step of CI that does the same. The benchmarks and the fuzzer take too long, so
their arguments only go through their parsers. Any other block is a failure.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).resolve().parents[2]
FENCE = re.compile(r"^ *```(.*)\n((?s:.*?))^ *```$", re.MULTILINE)

# A command that another step runs, the file that runs it, and the words that show it there.
RUN_ELSEWHERE = [
    (r"(?:\./dev run )?(meson (?:setup|install))", "tests/consumers/run.sh", r"\1"),
    (r"\./dev (?!run)\w+", ".ci/run", r"\g<0>"),
    (r"vcpkg install", "tests/consumers/run.sh", r"\g<0>"),
    (r"c\+\+ .*(--libs onnxq(-all)?\))", "tests/consumers/pkg_config/Makefile", r"\1"),
    (r"c\+\+ .*(--libs protobuf libhwy)", "tests/consumers/compile_once/Makefile", r"\1"),
]
# The start of a command that takes too long, and what only parses it. Any program serves where one must exist.
PARSE = f"PYTHONPATH={shlex.quote(str(ROOT / 'tests/bench'))} {shlex.quote(sys.executable)} -c"
PARSERS = {
    "./dev bench language": f"{PARSE} 'from corpus import language; language.parse_arguments()'",
    "./dev bench": f"{PARSE} 'import bench; bench.parse_arguments()' --{{onnxq,library,kernels,newest}}=build/onnxq",
    "./dev fuzz": f"{shlex.quote(str(ROOT / 'tests/fuzz/fuzz.sh'))} --dry-run",
}

# It has the nodes and tensors that the recipes name.
STAND_IN = """<ir_version: 8, opset_import: ["": 17]>
g (float[batch, 3, 8, 8] image) => (float[batch, 32] logits) {
  ["/stem/Conv"] a = Conv(image, w0)
  ["/body/Conv"] b = Conv(a, w1)
  c = Flatten(b)
  ["/mlp/down_proj/MatMul"] d = MatMul(c, w2)
  e = Relu(d)
  ["/head/MatMul"] logits = MatMul(e, w3)
}"""
SUBCOMMANDS = {"qdq": "static", "qoperator": "static", "weights-qdq": "weights"}
WEIGHTS = [(16, 3, 3, 3), (16, 16, 3, 3), (256, 64), (64, 32)]


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self) -> str:
        return f"{self.page.relative_to(ROOT)}:{self.line}"


def blocks_of(page: Path) -> list[Block]:
    text = page.read_text()
    return [Block(page, text.count("\n", 0, each.start(2)) + 1, each[1], each[2]) for each in FENCE.finditer(text)]


def broken_links(page: Path) -> Iterator[str]:
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", FENCE.sub("", page.read_text())):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield f"{page.relative_to(ROOT)}: the link {link} leads nowhere"


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def make_stand_ins(folder: Path, command: Path) -> None:
    """One model and one set of samples, under every name that the manual gives them."""
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(STAND_IN)
    for index, shape in enumerate(WEIGHTS):
        weight = random.standard_normal(shape, "f") / 10
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{index}"))
    for name in ("model", "model.int8", "bert", "resnet", "llm"):
        onnx.save(model, folder / f"{name}.onnx")
    for name in ("samples", "held-out", "photos", "build"):
        (folder / name).mkdir()
    images = random.random((16, 3, 8, 8), "f")
    for name in ("samples/a.npz", "held-out/a.npz", "sentences.npz"):
        np.savez(folder / name, image=images)
    np.save(folder / "tokens.npy", images)
    shutil.copy(ROOT / "tests/samples/files/rgb.png", folder / "photos")
    shutil.copytree(ROOT / "examples/digits", folder / "examples/digits")
    (folder / "build/onnxq").symlink_to(command)


def failures_of(place: object, arguments: list[str], folder: Path, given: str = "") -> Iterator[str]:
    paths = {"PATH": f"{folder / 'build'}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(arguments, cwd=folder, env=os.environ | paths, input=given, capture_output=True, text=True)
    if done.returncode != 0:
        yield f"{place}: {shlex.join(arguments)}\n{done.stderr}"


def commands_of(block: Block) -> list[str]:
    lines = block.text.replace("\\\n", "").splitlines()
    if block.language == "text":
        return [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    return [line.strip() for line in lines if line.strip()]


def runs_elsewhere(command: str) -> bool:
    matches = ((re.match(pattern, command), file, words) for pattern, file, words in RUN_ELSEWHERE)
    return any(found and found.expand(words) in (ROOT / file).read_text() for found, file, words in matches)


def is_in_consumer(block: Block) -> bool:
    """True if one file of the outside projects has all the words of the block, in order."""
    words = re.compile(".*?".join(map(re.escape, re.findall(r"[\w:+=]+", block.text))), re.DOTALL)
    return any(words.search(file.read_text()) for file in (ROOT / "tests/consumers").glob("*/*") if file.is_file())


def is_build_file(block: Block) -> bool:
    return block.language in ("meson", "cmake") or block.text.startswith("#define ONNXQ_IMPLEMENTATION")


def check_block(block: Block, folder: Path) -> Iterator[str]:
    if is_build_file(block):
        if not is_in_consumer(block):
            yield f"{block}: no project in tests/consumers has this"
    elif block.language == "json":
        (folder / "block.json").write_text(block.text)
        mode = json.loads(block.text).get("mode")
        use = f"{SUBCOMMANDS.get(mode, mode)} model.onnx --data samples --recipe" if mode else "merge"
        yield from failures_of(block, ["onnxq", *use.split(), "block.json", "-o", "block.out"], folder)
    elif block.language in ("sh", "text"):
        for command in commands_of(block):
            if re.match(r"(build/)?onnxq ", command):
                yield from failures_of(block, ["bash", "-e", "-o", "pipefail", "-c", command], folder)
            elif start := next(filter(command.startswith, PARSERS), None):
                print(f"{block}: only parsed: {command}")
                yield from failures_of(block, ["bash", "-c", command.replace(start, PARSERS[start], 1)], folder)
            elif not runs_elsewhere(command):
                yield f"{block}: no step of CI is known to run {command}"
    elif block.language != "cpp":
        yield f"{block}: a block needs a language that this checks; mark output as text"


def compile_snippets(blocks: list[Block], build: Path) -> Iterator[str]:
    """All as one source file, with the command's compiler and headers. Errors name the page and the line."""
    entries = json.loads((build / "compile_commands.json").read_text())
    compiler, *options = shlex.split(next(e["command"] for e in entries if Path(e["output"]).parent.name == "onnxq.p"))
    options = [each for each in options if each.startswith(("-I", "-isystem", "-D", "-std"))]
    includes = [f'#include "{Path(__file__).resolve().with_name("snippet_context.hpp")}"']
    functions = []
    include = re.compile(r"^#include.*", re.MULTILINE)
    for index, block in enumerate(blocks):
        includes += include.findall(block.text)
        functions.append(
            f'void snippet{index}() {{\n#line {block.line} "{block.page}"\n{include.sub("", block.text)}}}'
        )
    arguments = [compiler, *options, "-DONNXQ_COMPILE_ONCE", "-fsyntax-only", "-x", "c++", "-"]
    yield from failures_of("C++", arguments, build, "\n".join(includes + functions))


def main() -> None:
    command, build = (Path(name).resolve() for name in sys.argv[1:])
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    failures: list[str] = []
    blocks: list[Block] = []
    for page in pages:
        failures += broken_links(page)
        with tempfile.TemporaryDirectory() as folder:
            make_stand_ins(Path(folder), command)
            for block in blocks_of(page):
                failures += check_block(block, Path(folder))
                blocks.append(block)
    failures += compile_snippets([each for each in blocks if each.language == "cpp" and not is_build_file(each)], build)
    print(f"{len(blocks)} blocks on {len(pages)} pages")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
