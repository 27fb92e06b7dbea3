"""The other quantizers. `python -m corpus.peers PEER MODEL` runs one of them and writes out.onnx.

Each imports its own library only, so that a process's time and memory are that peer's.
"""

import resource
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import onnx

from .measures import TASKS
from .saturation import graphs, optimized
from .store import OUTPUT, STORE, Sample, load_samples

MAX_SECONDS, MAX_BYTES = 600, 12 * 2**30
PRODUCTS = ["Conv", "MatMul", "Gemm"]
NNCF = "NNCF"


class Reader:
    """The calibration samples, as ONNX Runtime and Quark read them."""

    def __init__(self, folder: Path) -> None:
        self.samples = list(load_samples(folder / "calibration"))
        self.rewind()

    def __len__(self) -> int:
        return len(self.samples)

    def rewind(self) -> None:
        self.set_range(0, len(self))

    def set_range(self, start_index: int, end_index: int) -> None:
        self.remaining = iter(self.samples[start_index:end_index])

    def get_next(self) -> Sample | None:
        return next(self.remaining, None)


def raised(folder: Path) -> onnx.ModelProto:
    """The model at opset 13 or later, which per-channel weights need."""
    model = onnx.load(folder / "model.onnx")
    if next(entry.version for entry in model.opset_import if not entry.domain) < 13:
        model = onnx.version_converter.convert_version(model, 13)
    return model


def preprocessed(folder: Path) -> Path:
    """The model as ONNX Runtime advises preparing it. Its symbolic shape inference fails on some."""
    from onnxruntime.quantization import quant_pre_process

    onnx.save(raised(folder), "raised.onnx")
    try:
        quant_pre_process("raised.onnx", "prepared.onnx")
    except Exception:
        # Told to skip that step, it also discards its own folding.
        onnx.save(optimized(Path("raised.onnx"), "BASIC"), "folded.onnx")
        quant_pre_process("folded.onnx", "prepared.onnx", skip_symbolic_shape=True)
    return Path("prepared.onnx")


def ort_defaults(folder: Path) -> None:
    from onnxruntime.quantization import quantize_static

    quantize_static(onnx.load(folder / "model.onnx"), OUTPUT, Reader(folder))


def ort_static(
    folder: Path, method: str, operators: list[str] | None = None, *, bits: int = 8, float_outputs: bool = False
) -> None:
    from onnxruntime.quantization import CalibrationMethod, QuantType, quantize_static

    extra: dict[str, object] = {"CalibStridedMinMax": 1}  # Otherwise histograms keep every sample's activations.
    if float_outputs:
        extra |= {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"]}
    quantize_static(
        preprocessed(folder),
        OUTPUT,
        Reader(folder),
        op_types_to_quantize=operators,
        per_channel=True,
        reduce_range=bits == 7,
        activation_type=QuantType.QUInt8,
        calibrate_method=CalibrationMethod[method],
        extra_options=extra,
    )


def ort_dynamic(folder: Path, *, per_channel: bool) -> None:
    """Conv stays float, since its dynamic form is slower."""
    from onnxruntime.quantization import quantize_dynamic

    options = {"per_channel": per_channel, "extra_options": {"EnableSubgraph": True}}
    quantize_dynamic(preprocessed(folder), OUTPUT, ["MatMul", "Gather", "LSTM"], **options)


def nncf_defaults(folder: Path) -> None:
    """NNCF takes only initializers for weights, so a model that keeps them in Constant nodes is prepared first."""
    import nncf

    model = raised(folder)
    if not model.graph.initializer:
        model = onnx.load(preprocessed(folder))
    kind = nncf.ModelType.TRANSFORMER if TASKS[folder.name].transformer else None
    onnx.save(nncf.quantize(model, nncf.Dataset(Reader(folder).samples), model_type=kind), OUTPUT)


def save_pruned(model: onnx.ModelProto) -> None:
    """onnxsim leaves the float weights that it replaced in the model."""
    used = {name for graph in graphs(model.graph) for node in graph.node for name in node.input}
    for index in reversed(range(len(model.graph.initializer))):
        if model.graph.initializer[index].name not in used:
            del model.graph.initializer[index]
    onnx.save(model, OUTPUT)


def onnxsim_static(folder: Path, *, full_graph: bool) -> None:
    import onnxsim

    model, _ = onnxsim.simplify(raised(folder))
    save_pruned(onnxsim.quantize_static(model, Reader(folder).samples, full_graph=full_graph))


def onnxsim_dynamic(folder: Path) -> None:
    import onnxsim

    save_pruned(onnxsim.quantize_dynamic(onnxsim.simplify(raised(folder))[0]))


def quark(folder: Path) -> None:
    """Importing Quark compiles its custom operators. Its INT8 presets use none, so that module is left out."""
    sys.modules["quark.onnx.operators.custom_ops.build_custom_ops"] = Mock(get_library_path=lambda *_: "")
    from quark.onnx import ModelQuantizer
    from quark.onnx.quantization.config import Config, get_default_config

    preset = f"INT8_{'TRANSFORMER' if TASKS[folder.name].transformer else 'CNN'}_DEFAULT"
    onnx.save(raised(folder), "raised.onnx")
    quantizer = ModelQuantizer(Config(global_quant_config=get_default_config(preset)))
    quantizer.quantize_model("raised.onnx", OUTPUT, Reader(folder))


PEERS: dict[str, Callable[[Path], None]] = {
    "ORT defaults": ort_defaults,
    "ORT minmax": partial(ort_static, method="MinMax"),
    "ORT percentile": partial(ort_static, method="Percentile"),
    "ORT minmax, products": partial(ort_static, method="MinMax", operators=PRODUCTS),
    "ORT percentile, products": partial(ort_static, method="Percentile", operators=PRODUCTS),
    "ORT minmax, products, 7-bit": partial(ort_static, method="MinMax", operators=PRODUCTS, bits=7),
    "ORT minmax, products, float outputs": partial(ort_static, method="MinMax", operators=PRODUCTS, float_outputs=True),
    "ORT dynamic, per tensor": partial(ort_dynamic, per_channel=False),
    "ORT dynamic, per channel": partial(ort_dynamic, per_channel=True),
    NNCF: nncf_defaults,
    "onnxsim static": partial(onnxsim_static, full_graph=False),
    "onnxsim static, full graph": partial(onnxsim_static, full_graph=True),
    "onnxsim dynamic": onnxsim_dynamic,
    "Quark INT8 default": quark,
}

if __name__ == "__main__":
    if PEERS[sys.argv[1]] is not quark:
        sys.modules["torch"] = None  # type: ignore[assignment]  # The others import it if they can, but need not.
    signal.alarm(MAX_SECONDS)
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    PEERS[sys.argv[1]](STORE / sys.argv[2])
