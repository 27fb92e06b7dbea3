"""Seeded, runnable models with the shapes of real ones. Each generator writes one model to the path it is given."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Shape = Sequence[int | str]


class Builder:
    """Collects nodes and weights. With `external`, each large weight goes to the data file as soon as it is made."""

    def __init__(self, path: Path, external: bool = False, real: int = TensorProto.FLOAT) -> None:
        self.path = path
        self.real = real
        self.serial = itertools.count()
        self.data = path.with_name(path.name + ".data") if external else None
        self.rng = np.random.default_rng(0)
        self.model = onnx.ModelProto(ir_version=8, opset_import=[helper.make_opsetid("", 17)])
        self.graph = self.model.graph
        self.graph.name = path.stem

    def input(self, name: str, element_type: int, shape: Shape) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def constant(self, values: NDArray[Any]) -> str:
        name = f"constant_{len(self.model.graph.initializer)}"
        if values.dtype == np.float32:
            values = values.astype(helper.tensor_dtype_to_np_dtype(self.real), copy=False)
        if self.data and values.nbytes >= 1024:
            tensor = TensorProto(name=name, dims=values.shape, data_location=TensorProto.EXTERNAL)
            tensor.data_type = helper.np_dtype_to_tensor_dtype(values.dtype)
            with self.data.open("ab") as file:
                for key, value in {"location": self.data.name, "offset": file.tell(), "length": values.nbytes}.items():
                    tensor.external_data.add(key=key, value=str(value))
                file.write(values.data)
        else:
            tensor = numpy_helper.from_array(values, name)
        self.model.graph.initializer.append(tensor)
        return name

    def scalar(self, value: float) -> str:
        return self.constant(np.array(value, np.float32))

    def integers(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def weight(self, *shape: int, mean: float = 0, deviation: float = 0.02) -> str:
        return self.constant(self.rng.standard_normal(shape, np.float32) * np.float32(deviation) + np.float32(mean))

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:  # noqa: ANN401
        name = f"{operator}_{next(self.serial)}"
        self.graph.node.append(helper.make_node(operator, inputs, [f"{name}_output"], name, **attributes))
        return f"{name}_output"

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        return self.node("Add", self.node("MatMul", x, self.weight(inputs, outputs)), self.weight(outputs))

    def layer_norm(self, x: str, width: int) -> str:
        return self.node("LayerNormalization", x, self.weight(width, mean=1), self.weight(width), epsilon=1e-12)

    def branch(self, body: Callable[[], str], shape: Shape) -> onnx.GraphProto:
        """A subgraph of the nodes that `body` adds."""
        outer, self.graph = self.graph, onnx.GraphProto(name=f"branch_{next(self.serial)}")
        self.graph.output.append(helper.make_tensor_value_info(body(), self.real, shape))
        inner, self.graph = self.graph, outer
        return inner

    def save(self, shape: Shape) -> None:
        """Makes the last node's result the graph's output, and writes the model."""
        self.graph.node[-1].output[0] = "output"
        self.graph.output.append(helper.make_tensor_value_info("output", self.real, shape))
        self.path.write_bytes(self.model.SerializeToString())


def attention(b: Builder, x: str, mask: str, hidden: int) -> str:
    def heads(*perm: int) -> str:
        split = b.node("Reshape", b.linear(x, hidden, hidden), b.integers(0, 0, hidden // 64, 64))
        return b.node("Transpose", split, perm=perm)

    scores = b.node("Div", b.node("MatMul", heads(0, 2, 1, 3), heads(0, 2, 3, 1)), b.scalar(8))
    context = b.node("MatMul", b.node("Softmax", b.node("Add", scores, mask), axis=-1), heads(0, 2, 1, 3))
    merged = b.node("Reshape", b.node("Transpose", context, perm=(0, 2, 1, 3)), b.integers(0, 0, hidden))
    return b.linear(merged, hidden, hidden)


def gelu(b: Builder, x: str) -> str:
    gate = b.node("Add", b.node("Erf", b.node("Div", x, b.scalar(2**0.5))), b.scalar(1))
    return b.node("Mul", b.node("Mul", x, gate), b.scalar(0.5))


def encoder(b: Builder, hidden: int, layers: int = 12) -> None:
    """BERT's layers and vocabulary, for up to 128 tokens."""
    ids, attended, types = (
        b.input(name, TensorProto.INT64, ["batch", "tokens"])
        for name in ("input_ids", "attention_mask", "token_type_ids")
    )
    length = b.node("Shape", ids, start=1)
    positions = b.node("Slice", b.integers(*range(128)), b.integers(0), length)
    x = b.node("Add", b.node("Gather", b.weight(30522, hidden), ids), b.node("Gather", b.weight(2, hidden), types))
    x = b.layer_norm(b.node("Add", x, b.node("Gather", b.weight(128, hidden), positions)), hidden)
    mask = b.node("Cast", b.node("Unsqueeze", attended, b.integers(1, 2)), to=b.real)
    mask = b.node("Mul", b.node("Sub", b.scalar(1), mask), b.scalar(-10000))
    for _ in range(layers):
        x = b.layer_norm(b.node("Add", attention(b, x, mask, hidden), x), hidden)
        y = b.linear(gelu(b, b.linear(x, hidden, 4 * hidden)), 4 * hidden, hidden)
        x = b.layer_norm(b.node("Add", y, x), hidden)
    b.save(["batch", "tokens", hidden])


def bert(path: Path) -> None:
    """BERT-base: 434 MB, inline."""
    encoder(Builder(path), hidden=768)


def large(path: Path) -> None:
    """A wider BERT: 2.7 GB, external."""
    encoder(Builder(path, external=True), hidden=2048)


def huge(path: Path) -> None:
    """The same with ten times the bytes: 27 GB."""
    encoder(Builder(path, external=True), hidden=2048, layers=131)


def half(path: Path) -> None:
    """BERT-base in float16: 217 MB."""
    encoder(Builder(path, real=TensorProto.FLOAT16), hidden=768)


def save_samples(model: Path, count: int, draw: Callable[[np.random.Generator], dict[str, Any]]) -> None:
    """Writes the folder samples-COUNT beside `model`."""
    (folder := model.with_name(f"samples-{count}")).mkdir()
    rng = np.random.default_rng(0)
    for index in range(count):
        np.savez(folder / f"{index:03}", **draw(rng))


def normal(*shape: int) -> Callable[[np.random.Generator], dict[str, Any]]:
    return lambda rng: {"input": rng.standard_normal(shape, np.float32)}


def small_encoder(path: Path) -> None:
    """MiniLM's shape: 89 MB. Beside it go folders of 32 and of 320 samples, each of 128 tokens."""

    def tokens(rng: np.random.Generator) -> dict[str, Any]:
        ids = rng.integers(30522, size=(1, 128))
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}

    encoder(Builder(path), hidden=384, layers=6)
    for count in (32, 320):
        save_samples(path, count, tokens)


def gemm(path: Path) -> None:
    """403 MB of layers as PyTorch exports Linear, with weights stored [outputs, inputs]."""
    b = Builder(path)
    x = b.input("input", TensorProto.FLOAT, ["batch", 1024])
    for inputs, outputs in [(1024, 4096), (4096, 1024)] * 12:
        weight = b.weight(outputs, inputs, deviation=(2 / inputs) ** 0.5)
        x = b.node("Relu", b.node("Gemm", x, weight, b.weight(outputs), transB=1))
    b.save(["batch", 1024])


def conv(path: Path) -> None:
    """ResNet-50 with its BatchNormalization nodes unfolded: 102 MB."""
    b = Builder(path)

    def stage(x: str, inputs: int, outputs: int, size: int, stride: int = 1) -> str:
        weight = b.weight(outputs, inputs, size, size, deviation=(inputs * size * size) ** -0.5)
        x = b.node("Conv", x, weight, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[size // 2] * 4)
        scale, bias, mean, variance = (b.weight(outputs, mean=mean, deviation=0.1) for mean in (1, 0, 0, 1))
        return b.node("BatchNormalization", x, scale, bias, mean, variance)

    x = b.node("Relu", stage(b.input("input", TensorProto.FLOAT, ["batch", 3, 224, 224]), 3, 64, 7, stride=2))
    x, channels = b.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = b.node("Relu", stage(x, channels, width, 1))
            y = stage(b.node("Relu", stage(y, width, width, 3, stride)), width, 4 * width, 1)
            shortcut = stage(x, channels, 4 * width, 1, stride) if block == 0 else x
            x, channels = b.node("Relu", b.node("Add", y, shortcut)), 4 * width
    x = b.node("Flatten", b.node("GlobalAveragePool", x))
    b.node("Gemm", x, b.weight(1000, channels), b.weight(1000), transB=1)
    b.save(["batch", 1000])
    save_samples(path, 32, normal(1, 3, 224, 224))


def residual(b: Builder, x: str) -> str:
    """Five nodes with 17 kB of weights."""
    return b.layer_norm(b.node("Add", b.node("Relu", b.linear(x, 64, 64)), x), 64)


def nodes(path: Path, count: int) -> None:
    """`count` nodes with small weights, where the work on the graph outweighs that on the weights."""
    b = Builder(path)
    x = b.input("input", TensorProto.FLOAT, ["batch", "tokens", 64])
    for _ in range(count // 5):
        x = residual(b, x)
    b.save(["batch", "tokens", 64])
    save_samples(path, 8, normal(1, 64, 64))


def subgraphs(path: Path, towers: int, levels: int) -> None:
    """Towers of nested If nodes, of which protobuf allows about 30 levels. Each level has a layer and two subgraphs."""
    b, shape = Builder(path), ("batch", "tokens", 64)
    x, taken = b.input("input", TensorProto.FLOAT, shape), b.input("taken", TensorProto.BOOL, [])

    def tower(x: str, depth: int) -> str:
        if depth == 0:
            return x
        deeper = b.branch(lambda: tower(residual(b, x), depth - 1), shape)
        return b.node("If", taken, then_branch=deeper, else_branch=b.branch(lambda: b.node("Neg", x), shape))

    for _ in range(towers):
        x = tower(x, levels)
    b.save(shape)
    save_samples(path, 8, lambda rng: normal(1, 64, 64)(rng) | {"taken": np.array(True)})


def chain(path: Path, widths: Sequence[int], external: bool = False) -> None:
    """Products from one width to the next. Every third is a Gemm with a transposed weight."""
    b = Builder(path, external)
    x = b.input("input", TensorProto.FLOAT, ["batch", widths[0]])
    for index, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        if index % 3 == 2:
            x = b.node("Tanh", b.node("Gemm", x, b.weight(outputs, inputs), transB=1))
        else:
            x = b.node("Tanh", b.node("MatMul", x, b.weight(inputs, outputs)))
    b.save(["batch", widths[-1]])


def vision(path: Path) -> None:
    """One strided Conv, so that reading samples is most of the work."""
    b = Builder(path)
    x = b.input("input", TensorProto.FLOAT, ["batch", 3, 224, 224])
    b.node("GlobalAveragePool", b.node("Conv", x, b.weight(16, 3, 8, 8), strides=[8, 8]))
    b.save(["batch", 16, 1, 1])
