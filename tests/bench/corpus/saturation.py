"""Finds int8 weights whose products can saturate on x86 without VNNI, where neighbouring ones add up in 16 bits."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from .store import Array

WEIGHT_INPUTS = {
    **dict.fromkeys(["QLinearConv", "QLinearMatMul", "QGemm"], (3,)),
    **dict.fromkeys(["ConvInteger", "MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"], (1,)),
    "DynamicQuantizeLSTM": (1, 2),
}


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def optimized(file: Path, level: str) -> onnx.ModelProto:
    """The model as ONNX Runtime rewrites it at the BASIC level, which folds, or the EXTENDED one, which fuses too."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    with tempfile.TemporaryDirectory() as scratch:
        options.optimized_model_filepath = f"{scratch}/optimized.onnx"
        onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath, load_external_data=False)


def reduction_last(node: onnx.NodeProto, weight: Array) -> Array:
    if "Conv" in node.op_type:
        depthwise = weight.shape[1] == 1 and any(a.name == "group" and a.i > 1 for a in node.attribute)
        return weight.reshape(-1, 1) if depthwise else np.moveaxis(weight, 1, -1).reshape(len(weight), -1)
    transposed = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
    return weight if transposed or weight.ndim == 1 else weight.swapaxes(-1, -2)


def can_saturate(file: Path) -> bool:
    """Whether an integer kernel has two neighbouring weights that add up to more than 128, as 255 * 129 > 2**15."""
    scopes = list(graphs(optimized(file, "EXTENDED").graph))
    signed = {t.name: t for graph in scopes for t in graph.initializer if t.data_type == onnx.TensorProto.INT8}
    for node in (node for graph in scopes for node in graph.node):
        for index in WEIGHT_INPUTS.get(node.op_type, ()):
            if tensor := signed.get(node.input[index]):
                rows = reduction_last(node, onnx.numpy_helper.to_array(tensor, str(file.parent))).astype(np.int16)
                if (np.abs(rows[..., :-1:2] + rows[..., 1::2]) > 128).any():
                    return True
    return False
