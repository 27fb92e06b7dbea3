"""Quantizes corpus models with `--target openvino` and runs them in OpenVINO's CPU plugin, on one thread.

Prints each one's measure, output error and speed beside the float model's, and how many of the products that onnxq
planned as integer run on 8-bit data. Fails if one does not. It needs the environment and the models of `./dev corpus`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from corpus.measures import TASKS
from corpus.scoring import Outputs, sqnr
from corpus.store import STORE, Sample, load_samples

PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
KERNELS = {"Convolution", "Deconvolution", "FullyConnected", "MatMul"}
SETTINGS = {
    "INFERENCE_NUM_THREADS": 1,
    "INFERENCE_PRECISION_HINT": "f32",  # Or the float model would run in bfloat16 where the CPU has it.
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,  # Or the plugin would round the inputs of layers that onnxq left float.
    "ENABLE_CPU_PINNING": False,
}


class Compiled:
    def __init__(self, file: Path) -> None:
        os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
        import openvino

        self.model = openvino.Core().compile_model(file, "CPU", SETTINGS)
        self.request = self.model.create_infer_request()

    def run(self, samples: list[Sample], carried: dict[str, str]) -> Outputs:
        outputs: Outputs = {port.any_name: [] for port in self.model.outputs}
        state: Sample = {}
        for sample in samples:
            result = self.request.infer(sample | state)
            for name, arrays in outputs.items():
                arrays.append(result[name])
            state = {name: result[source] for name, source in carried.items()}
        return outputs

    def seconds(self, sample: Sample) -> float:
        """Of the second of two runs, since the first makes kernels for new shapes."""
        self.request.infer(sample)
        start = time.process_time()
        self.request.infer(sample)
        return time.process_time() - start

    def integer_kernels(self) -> int:
        """By the type of their data, since a layer's own precision is 8 bits too if it only has such weights."""
        layers = self.model.get_runtime_model().get_ops()
        kernels = [layer for layer in layers if layer.get_rt_info()["layerType"].astype(str) in KERNELS]
        return sum(layer.get_input_element_type(0).get_type_name() in ("u8", "i8") for layer in kernels)


def speed(models: list[Compiled], samples: list[Sample], seconds: float = 3) -> float:
    """The median over pairs of turns."""
    ratios: list[float] = []
    deadline = time.monotonic() + seconds
    while len(ratios) < 5 or time.monotonic() < deadline:
        before, after = (model.seconds(samples[len(ratios) % len(samples)]) for model in models)
        ratios.append(before / after)
    return statistics.median(ratios)


def evaluate(folder: Path, file: Path, nodes: list[dict[str, Any]], limit: int | None) -> bool:
    task, samples = TASKS[folder.name], list(load_samples(folder / "test"))[:limit]
    labels = json.loads((folder / "labels.json").read_text())[:limit] if (folder / "labels.json").exists() else []
    try:
        original = Compiled(folder / "model.onnx")
    except RuntimeError as error:
        print(f"{folder.name:9} not run: OpenVINO refuses the float model ({str(error).strip().splitlines()[-1]})")
        return True
    models = [original, Compiled(file)]
    expected, actual = (model.run(samples, task.carried) for model in models)
    floats, answers = (task.answer(next(iter(outputs.values()))) for outputs in (expected, actual))
    before, after = (next(iter(task.judge(each, floats, labels).values())) for each in (floats, answers))
    worst = min(sqnr(expected[name], actual[name]) for name in expected)
    planned: int = sum(node["operator"] in PRODUCTS and node["result"] == "integer" for node in nodes)
    found = models[1].integer_kernels()
    print(
        f"{folder.name:9} measure {after:.3f} (float {before:.3f}), {worst:.1f} dB, {speed(models, samples):.2f}x, "
        f"{found} of {planned} products in 8 bits",
        flush=True,
    )
    return found >= planned


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("onnxq", type=Path)
    parser.add_argument("models", nargs="*", default=list(TASKS), metavar="MODEL")
    parser.add_argument("--corpus", type=Path, default=STORE)
    parser.add_argument("--limit", type=int, help="test on this many samples at most")
    parser.add_argument("--options", default="", help="more options for onnxq")
    given = parser.parse_args()
    passed = True
    for folder in (given.corpus / name for name in given.models):
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "out.onnx")
            command = [given.onnxq, "static", folder / "model.onnx", "-o", file, "--data", folder / "calibration"]
            command += ["--target", "openvino", "--json", *given.options.split()]
            summary = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            passed &= evaluate(folder, file, summary["nodes"], given.limit)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
