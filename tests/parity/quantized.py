"""Reads the scales, zero points and codes around one operator of a quantized model, in any format."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

Array = NDArray[Any]
PAIR = ("QuantizeLinear", "DequantizeLinear")


@dataclass(frozen=True)
class Encoding:
    scale: Array
    zero_point: Array  # Its type is that of the codes.
    codes: Array | None = None  # Only for constants.
    axis: int | None = None  # Only in the QDQ format, with a scale for each channel.


# The keys are "input N" and "output N", with the float operator's numbers. A float tensor has no entry.
Encodings = dict[str, Encoding]


class Graph:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.nodes: list[onnx.NodeProto] = list(model.graph.node)
        self.constants: dict[str, Array] = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
        self.producers = {name: node for node in self.nodes for name in node.output}
        # onnxq puts a Sum of one input beside float8 pairs, to keep ONNX Runtime from fusing them.
        self.unshielded = {node.output[0]: node.input[0] for node in self.nodes if node.op_type == "Sum"}

    def count(self, *operators: str) -> int:
        return sum(node.op_type in operators for node in self.nodes)

    def encoding(self, codes: str, scale: str, zero_point: str = "", axis: int | None = None) -> Encoding:
        scales, values = self.constants[scale].ravel(), self.constants.get(codes)
        points = self.constants[zero_point].ravel() if zero_point else np.zeros(1, self.constants[codes].dtype)
        return Encoding(scales, np.broadcast_to(points, scales.shape), values, axis if scales.size > 1 else None)

    def of_pair(self, node: onnx.NodeProto) -> Encoding:
        codes, scale, zero_point = [*node.input, ""][:3]
        return self.encoding(codes, scale, zero_point, next((a.i for a in node.attribute if a.name == "axis"), 1))

    def of_fused(self, node: onnx.NodeProto) -> Encodings:
        # The slots of each input's codes, which its scale and zero point follow, and of the output's scale.
        count = len(node.input)
        inputs, output, bias = {
            "QLinearConv": ({0: 0, 1: 3}, 6, 8),
            "QGemm": ({0: 0, 1: 3}, 7, 6),
            "QLinearWhere": ({1: 1, 2: 4}, 7, count),
            "QLinearConcat": (dict(enumerate(range(2, count, 3))), 0, count),
        }.get(node.op_type, (dict(enumerate(range(0, count - 2, 3))), count - 2, count))
        found = {f"input {at}": self.encoding(*node.input[slot : slot + 3]) for at, slot in inputs.items()}
        if output < count:
            found["output 0"] = self.encoding("", *node.input[output : output + 2])
        if bias < count and node.input[bias]:
            scale = found["input 0"].scale * found["input 1"].scale
            found["input 2"] = Encoding(scale, np.zeros(scale.size, np.int32), self.constants[node.input[bias]])
        return found

    def around(self, operator: str) -> Encodings:
        """Of the last node of that operator. If it runs on codes, its neighbours have the parameters."""
        if self.count("DynamicQuantizeLSTM"):
            names = self.first("DynamicQuantizeLSTM").input
            return {f"input {at}": self.encoding(names[at], *names[6 + 2 * at : 8 + 2 * at]) for at in (1, 2)}
        if self.count("QEmbedLayerNormalization"):
            names = self.first("QEmbedLayerNormalization").input
            return {f"input {at}": self.encoding(names[at], names[at + 6], names[at + 11]) for at in range(2, 7)}
        if self.count("MatMulInteger"):
            names = [*self.first("MatMulInteger").input, ""]  # The zero point is optional.
            return {"input 1": self.encoding(names[1], self.first_float(), names[3])}
        if operator == "Gather" and (table := self.first("Gather").input[0]) in self.constants:
            point = next((name for name in self.constants if name.endswith("zero_point")), "")
            return {"input 0": self.encoding(table, self.first_float(), point)}
        node = [node for node in self.nodes if node.op_type in (operator, f"QLinear{operator}", f"Q{operator}")][-1]
        if node.op_type != operator:
            return self.of_fused(node)
        found = {}
        for slot, name in enumerate(node.input):
            before = self.producers.get(self.unshielded.get(name, name))
            if before and before.op_type in PAIR:
                found[f"input {slot}"] = self.of_pair(before)
            elif before and before.op_type == "Mul":  # Stored codes, which a Cast and this Mul decode.
                found[f"input {slot}"] = self.encoding(self.producers[before.input[0]].input[0], before.input[1])
            elif before and before.op_type.startswith("QLinear"):
                found[f"input {slot}"] = self.of_fused(before)["output 0"]
        for slot, name in enumerate(node.output):
            for after in self.nodes:
                if after.op_type in PAIR and self.unshielded.get(after.input[0], after.input[0]) == name:
                    found[f"output {slot}"] = self.of_pair(after)
        return found

    def first_float(self) -> str:
        return next(name for name, values in self.constants.items() if values.dtype == np.float32)

    def first(self, operator: str) -> onnx.NodeProto:
        return next(node for node in self.nodes if node.op_type == operator)


def mismatch(ours: Encoding | None, expected: Encoding | None, ulps: int) -> str:
    """What differs, or nothing. Scales may be `ulps` apart, and then codes by as much as that explains."""
    if ours is None or expected is None:
        return "" if ours is expected else "is float" if ours is None else "is not float"
    if ours.zero_point.dtype != expected.zero_point.dtype:
        return f"is {ours.zero_point.dtype}, not {expected.zero_point.dtype}"
    if (ours.scale.size, ours.axis) != (expected.scale.size, expected.axis):
        return f"has {ours.scale.size} scales on axis {ours.axis}, not {expected.scale.size} on {expected.axis}"
    apart = np.abs(ours.scale.view(np.int32).astype(np.int64) - expected.scale.view(np.int32)).max()
    if apart > ulps:
        return f"has the scales {ours.scale[:4]}, not {expected.scale[:4]}: {apart} ulps apart"
    if not np.array_equal(ours.zero_point, expected.zero_point):
        return f"has the zero points {ours.zero_point[:4]}, not {expected.zero_point[:4]}"
    if ours.codes is None or expected.codes is None:
        return "" if ours.codes is expected.codes else "is a constant on one side only"
    if ours.codes.shape != expected.codes.shape:
        return f"has the shape {ours.codes.shape}, not {expected.codes.shape}"
    mine, theirs = ours.codes.astype(np.float64), expected.codes.astype(np.float64)
    wrong = np.abs(mine - theirs) > (1 + np.abs(theirs) * apart * 2.0**-23 if apart else 0)
    return f"has {wrong.sum()} other codes: {mine[wrong][:4]}, not {theirs[wrong][:4]}" if wrong.any() else ""
