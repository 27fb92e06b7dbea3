"""The error of the weights that ONNX Runtime's weight-only quantizer or onnxq stores."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper


def unpacked(packed: NDArray[Any]) -> NDArray[np.float32]:
    """Rows of 4-bit codes, from rows of bytes."""
    return np.stack([packed & 15, packed >> 4], axis=-1).reshape(len(packed), -1).astype(np.float32)


def decoded(codes: NDArray[Any], scales: NDArray[Any], zero_points: NDArray[Any]) -> NDArray[Any]:
    """The [inputs, outputs] matrix of a 4-bit MatMulNBits. HQQ's zero points are floats."""
    outputs, blocks = codes.shape[:2]
    points = zero_points.reshape(outputs, -1)
    points = unpacked(points)[:, :blocks] if points.dtype == np.uint8 else points
    steps = unpacked(codes).reshape(outputs, blocks, -1) - points[..., None]
    return np.asarray(steps * scales.reshape(outputs, blocks, 1)).reshape(outputs, -1).T


def weights_by_node(path: Path, operator: str) -> dict[str, list[NDArray[Any]]]:
    graph = onnx.load(path).graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    return {
        node.name.removesuffix("_Q4"): [numpy_helper.to_array(stored[name]) for name in node.input[1:]]
        for node in graph.node
        if node.op_type == operator and node.input[1] in stored
    }


def relative_error(source: Path, quantized: Path) -> float:
    """The squared error of all MatMul weights, over their squares."""
    blocks = weights_by_node(quantized, "MatMulNBits")
    error = energy = 0.0
    for name, (weight,) in weights_by_node(source, "MatMul").items():
        error += float(np.square(decoded(*blocks[name]) - weight).sum(dtype=np.float64))
        energy += float(np.square(weight).sum(dtype=np.float64))
    return error / energy
