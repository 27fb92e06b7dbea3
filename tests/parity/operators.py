"""A small seeded model, with samples, for each operator that ONNX Runtime quantizes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from quantized import Array


class Net:
    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.graph = onnx.GraphProto(name="net")
        self.samples: list[dict[str, Array]] = [{} for _ in range(4)]
        self.constants: dict[str, Array] = {}

    def feed(self, make: Callable[[], Array]) -> str:
        name = f"x{len(self.graph.input)}"
        for sample in self.samples:
            sample[name] = values = make()
        element_type = helper.np_dtype_to_tensor_dtype(values.dtype)
        self.graph.input.append(helper.make_tensor_value_info(name, element_type, values.shape))
        return name

    def input(self, *shape: int, gain: float = 1) -> str:
        return self.feed(lambda: (self.rng.normal(0.3, 1, shape) * gain).astype(np.float32))

    def x(self, *shape: int) -> str:
        """An activation from a quantized node, without which ONNX Runtime leaves many operators alone."""
        return self.node("LeakyRelu", self.input(*(shape or (1, 8, 6, 6))), alpha=0.5)

    def constant(self, values: object, dtype: type = np.float32) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = np.array(values, dtype)
        self.graph.initializer.append(numpy_helper.from_array(self.constants[name], name))
        return name

    def ints(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def weight(self, *shape: int, mean: float = 0) -> str:
        return self.constant(self.rng.normal(mean, 0.1, shape))

    def node(self, operator: str, *inputs: str, outputs: int = 1, **attributes: Any) -> str:  # noqa: ANN401
        name = f"{operator}{len(self.graph.node)}"
        results = [f"{name}_{slot}" for slot in range(outputs)]
        self.graph.node.append(helper.make_node(operator, inputs, results, name, **attributes))
        return results[0]

    def conv(self, inputs: int = 8, group: int = 1) -> str:
        return self.node("Conv", self.input(1, 8, 6, 6), self.weight(8, inputs, 3, 3), self.weight(8), group=group)

    def gemm(self, bias: Sequence[int] = (24,), **attributes: float) -> str:
        x = self.input(32, 4) if attributes.get("transA") else self.input(4, 32)
        weight = self.weight(24, 32) if attributes.get("transB") else self.weight(32, 24)
        return self.node("Gemm", x, weight, self.weight(*bias), outputs=1, **attributes)

    def norm(self, operator: str, width: int, statistics: int = 0) -> str:
        x, gain, bias = self.x(), self.weight(width, mean=1), self.weight(width)
        return self.node(operator, x, gain, bias, *(self.weight(width, mean=1) for _ in range(statistics)))

    def pad(self, fill: float) -> str:
        return self.node("Pad", self.x(), self.ints(0, 0, 1, 1, 0, 0, 1, 1), self.constant(fill))

    def embed(self) -> str:
        ids, segments = (self.feed(lambda: self.rng.integers(2, size=(1, 16), dtype=np.int32)) for _ in range(2))
        tables = [self.weight(rows, 32) for rows in (64, 16, 8)]
        inputs = [ids, segments, *tables, self.weight(32, mean=1), self.weight(32)]
        return self.node("EmbedLayerNormalization", *inputs, outputs=2, domain="com.microsoft")

    def model(self) -> onnx.ModelProto:
        """The last node's results are the outputs."""
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(self.graph, ir_version=10, opset_imports=opsets)
        last = self.graph.node[-1]
        known = {value.name: value for value in onnx.shape_inference.infer_shapes(model).graph.value_info}
        if last.domain:  # ONNX does not know EmbedLayerNormalization.
            types = [(onnx.TensorProto.FLOAT, [1, 16, 32]), (onnx.TensorProto.INT32, [1])]
            known = {n: helper.make_tensor_value_info(n, *each) for n, each in zip(last.output, types, strict=True)}
        model.graph.output.extend(known[name] for name in last.output)
        return model


Build = Callable[[Net], object]

# The first word of each name is the operator to look at.
PRODUCTS: dict[str, Build] = {
    "Conv": Net.conv,
    "Conv depthwise": lambda n: n.conv(1, group=8),
    "ConvTranspose": lambda n: n.node("ConvTranspose", n.input(1, 8, 6, 6), n.weight(8, 6, 3, 3), n.weight(6)),
    "MatMul": lambda n: n.node("MatMul", n.input(2, 4, 32), n.weight(32, 24)),
    "Gemm": Net.gemm,
    "Gemm transB": lambda n: n.gemm(transB=1),
}

OTHERS: dict[str, Build] = {
    "MatMul of activations": lambda n: n.node("MatMul", n.input(4, 32), n.input(32, 8)),
    "Gemm transA": lambda n: n.gemm(transA=1),
    "Add": lambda n: n.node("Add", n.x(), n.x()),
    "Add constant": lambda n: n.node("Add", n.x(), n.weight(8, 6, 6)),
    "Mul": lambda n: n.node("Mul", n.x(), n.x()),
    "Mul constant": lambda n: n.node("Mul", n.x(), n.weight(8, 6, 6, mean=1)),
    "LeakyRelu": Net.x,
    "Sigmoid": lambda n: n.node("Sigmoid", n.x()),
    "Softmax": lambda n: n.node("Softmax", n.x()),
    "AveragePool": lambda n: n.node("AveragePool", n.x(), kernel_shape=[2, 2]),
    "GlobalAveragePool": lambda n: n.node("GlobalAveragePool", n.x()),
    "MaxPool": lambda n: n.node("MaxPool", n.x(), kernel_shape=[2, 2]),
    "Concat": lambda n: n.node("Concat", n.x(), n.x(), axis=1),
    "Where": lambda n: n.node("Where", n.feed(lambda: n.rng.random((1, 8, 6, 6)) < 0.5), n.x(), n.x()),
    "Reshape": lambda n: n.node("Reshape", n.x(), n.ints(8, 36)),
    "Squeeze": lambda n: n.node("Squeeze", n.x(), n.ints(0)),
    "Unsqueeze": lambda n: n.node("Unsqueeze", n.x(), n.ints(0)),
    "Transpose": lambda n: n.node("Transpose", n.x(), perm=[0, 2, 3, 1]),
    "Split": lambda n: n.node("Split", n.x(), n.ints(3, 5), outputs=2, axis=1),
    "Slice": lambda n: n.node("Slice", n.x(), n.ints(1), n.ints(3), n.ints(1)),
    "Gather": lambda n: n.node("Gather", n.x(), n.ints(1, 3), axis=1),
    "GatherElements": lambda n: n.node("GatherElements", n.x(8, 2), n.constant([[1, 5], [0, 2]], np.int64)),
    "Resize": lambda n: n.node("Resize", n.x(), "", n.constant([1, 1, 2, 2])),
    "Resize linear": lambda n: n.node("Resize", n.x(), "", n.constant([1, 1, 2, 2]), mode="linear"),
    "Pad": lambda n: n.pad(0),
    "Pad reflect": lambda n: n.node("Pad", n.x(), n.ints(0, 0, 1, 1, 0, 0, 1, 1), mode="reflect"),
    "ArgMax": lambda n: n.node("ArgMax", n.x(), axis=1),
    "TopK": lambda n: n.node("TopK", n.x(), n.ints(2), outputs=2),
    "CumSum": lambda n: n.node("CumSum", n.x(), n.constant(1, np.int64)),
    "InstanceNormalization": lambda n: n.norm("InstanceNormalization", 8),
    "LayerNormalization": lambda n: n.norm("LayerNormalization", 6),
    "BatchNormalization": lambda n: n.norm("BatchNormalization", 8, statistics=2),
    "Conv and Relu": lambda n: n.node("Relu", n.conv()),
    "Conv and Clip": lambda n: n.node("Clip", n.conv(), n.constant(0), n.constant(1.5)),
    "EmbedLayerNormalization": Net.embed,
}


def gather(n: Net) -> str:
    return n.node("Gather", n.weight(64, 32), n.feed(lambda: n.rng.integers(64, size=(1, 16))))


def lstm(n: Net) -> str:
    return n.node("LSTM", n.input(5, 1, 32), n.weight(1, 64, 32), n.weight(1, 64, 16), n.weight(1, 128), hidden_size=16)


def wide(n: Net) -> str:
    """With enough values for a histogram, and long tails."""
    x = n.feed(lambda: n.rng.laplace(0.3, 1, (256, 32)).astype(np.float32))
    return n.node("MatMul", x, n.weight(32, 24))


def faint(gain: float) -> Build:
    """A Gemm whose first channel has its weights multiplied by `gain`."""

    def build(n: Net) -> str:
        x, weight = n.input(4, 32), n.rng.normal(0, 0.1, (32, 24))
        weight[:, 0] *= gain
        return n.node("Gemm", x, n.constant(weight), n.weight(24))

    return build


def scaled(how: str) -> Build:
    """Ways to write 2 (x * w) + b, of which "folded" has it all in the weights. Doubling is exact."""

    def build(n: Net) -> str:
        x, weight, bias = n.input(4, 32), n.rng.normal(0, 0.1, (32, 24)), n.rng.normal(0, 0.1, 24)
        if how == "folded":
            return n.node("Gemm", x, n.constant(2 * weight), n.constant(bias))
        if how == "alpha and beta":
            return n.node("Gemm", x, n.constant(weight), n.constant(4 * bias), alpha=2.0, beta=0.25)
        y, twos = n.node("Gemm", x, n.constant(weight)), n.constant([2] * 24)
        if how == "Mul and Add":
            return n.node("Add", n.node("Mul", y, twos), n.constant(bias))
        mean, variance = n.constant([0] * 24), n.constant([1] * 24)
        return n.node("BatchNormalization", y, twos, n.constant(bias), mean, variance, epsilon=0.0)

    return build
