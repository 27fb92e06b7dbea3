"""Trains the demo classifier with plain numpy and writes it beside this script, with its held-out samples.

    digits.onnx          "image" [batch, 1, 8, 8], float in 0..1 -> "logits" [batch, 10]
    held_out_images.pb   TensorProto, float32 [200, 1, 8, 8]
    held_out_labels.pb   TensorProto, int64 [200]
    calibration.npz      "image", float32 [100, 1, 8, 8], from the training samples

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak, from the UCI Machine
Learning Repository, as bundled with scikit-learn. The script needs scikit-learn, which is not in the
project's environment, besides numpy and onnx.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from sklearn.datasets import load_digits

HELD_OUT, EPOCHS, BATCH = 200, 30, 32
LEARNING_RATE, MOMENTUM, WEIGHT_DECAY = 0.03, 0.9, 5e-4

Array = NDArray[Any]
# Maps the gradient of a layer's output to that of its input, followed by those of its trained weights.
Backward = Callable[[Array], list[Array]]


def conv(x: Array, weight: Array) -> tuple[Array, Backward]:
    def patches(image: Array) -> Array:
        return sliding_window_view(np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), axis=(2, 3))

    return np.einsum("nchwij,ocij->nohw", patches(x), weight, optimize=True), lambda g: [
        np.einsum("nohwij,ocij->nchw", patches(g), weight[:, :, ::-1, ::-1], optimize=True),
        np.einsum("nchwij,nohw->ocij", patches(x), g, optimize=True),
    ]


def batch_norm(x: Array, scale: Array, bias: Array, mean: Array, variance: Array) -> tuple[Array, Backward]:
    """Normalizes by the statistics of the batch, and moves the running `mean` and `variance` towards them."""
    axes = (0, 2, 3)
    batch_mean, batch_variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    mean += 0.05 * (batch_mean.ravel() - mean)
    variance += 0.05 * (batch_variance.ravel() - variance)
    deviation = np.sqrt(batch_variance + 1e-5)
    z, gain = (x - batch_mean) / deviation, scale[:, None, None]
    return z * gain + bias[:, None, None], lambda g: [
        (g - g.mean(axes, keepdims=True) - z * (g * z).mean(axes, keepdims=True)) * gain / deviation,
        (g * z).sum(axes),
        g.sum(axes),
    ]


def average_pool(x: Array) -> tuple[Array, Backward]:
    n, c, h, w = x.shape
    return x.reshape(n, c, h // 2, 2, w // 2, 2).mean((3, 5)), lambda g: [g.repeat(2, 2).repeat(2, 3) / 4]


# Each operator the network uses: its forward pass, and the ONNX attributes that describe that pass.
OPERATORS: dict[str, tuple[Callable[..., tuple[Array, Backward]], dict[str, Any]]] = {
    "Conv": (conv, {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
    "BatchNormalization": (batch_norm, {}),
    "AveragePool": (average_pool, {"kernel_shape": [2, 2], "strides": [2, 2]}),
    "Relu": (lambda x: (np.maximum(x, 0), lambda g: [g * (x > 0)]), {}),
    "Flatten": (lambda x: (x.reshape(len(x), -1), lambda g: [g.reshape(x.shape)]), {}),
    "Gemm": (lambda x, w, b: (x @ w.T + b, lambda g: [g @ w, g.T @ x, g.sum(0)]), {"transB": 1}),
    "MatMul": (lambda x, w: (x @ w, lambda g: [g @ w.T, x.T @ g]), {}),
    "Add": (lambda x, b: (x + b, lambda g: [g, g.sum(0)]), {}),
}

# A node's name, its operator, and its weights in the order of the operator's inputs.
Layer = tuple[str, str, dict[str, Array]]


def untrained_network(rng: np.random.Generator) -> list[Layer]:
    def he(fan_in: int, *shape: int) -> Array:
        return rng.normal(0, np.sqrt(2 / fan_in), shape)

    def norm(n: int) -> dict[str, Array]:
        return {"scale": np.ones(n), "bias": np.zeros(n), "mean": np.zeros(n), "variance": np.ones(n)}

    return [
        ("conv1", "Conv", {"weight": he(9, 16, 1, 3, 3)}),
        ("norm1", "BatchNormalization", norm(16)),
        ("relu1", "Relu", {}),
        ("conv2", "Conv", {"weight": he(144, 32, 16, 3, 3)}),
        ("norm2", "BatchNormalization", norm(32)),
        ("relu2", "Relu", {}),
        ("pool", "AveragePool", {}),
        ("flatten", "Flatten", {}),
        ("dense1", "Gemm", {"weight": he(512, 128, 512), "bias": np.zeros(128)}),
        ("relu3", "Relu", {}),
        ("dense2", "MatMul", {"weight": he(128, 128, 64)}),
        ("dense2_add", "Add", {"bias": np.zeros(64)}),
        ("relu4", "Relu", {}),
        ("classifier", "Gemm", {"weight": he(64, 10, 64), "bias": np.zeros(10)}),
    ]


def train(network: list[Layer], images: Array, labels: Array, rng: np.random.Generator) -> None:
    """Minimizes cross-entropy by SGD with momentum and a cosine schedule."""
    velocity: dict[tuple[str, str], Array] = {}
    for epoch in range(EPOCHS):
        rate = LEARNING_RATE * (1 + np.cos(np.pi * epoch / EPOCHS)) / 2
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
            x, tape = images[batch], []
            for name, operator, weights in network:
                x, backward = OPERATORS[operator][0](x, *weights.values())
                tape.append((name, weights, backward))
            odds = np.exp(x - x.max(1, keepdims=True))
            gradient = (odds / odds.sum(1, keepdims=True) - np.eye(10)[labels[batch]]) / len(batch)
            for name, weights, backward in reversed(tape):
                gradient, *slopes = backward(gradient)
                for role, slope in zip(weights, slopes, strict=False):  # Running statistics have no slope.
                    step = MOMENTUM * velocity.get((name, role), 0) + slope + WEIGHT_DECAY * weights[role]
                    velocity[name, role] = step
                    weights[role] -= rate * step


def export(network: list[Layer]) -> onnx.ModelProto:
    nodes, initializers, x = [], [], "image"
    for name, operator, weights in network:
        tensors = [numpy_helper.from_array(w.astype(np.float32), f"{name}.{role}") for role, w in weights.items()]
        y = "logits" if name == network[-1][0] else f"{name}.output"
        nodes.append(helper.make_node(operator, [x, *(t.name for t in tensors)], [y], name, **OPERATORS[operator][1]))
        initializers += tensors
        x = y
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 1, 8, 8])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 10])
    graph = helper.make_graph(nodes, "digits", [image], [logits], initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    return model


def main() -> None:
    rng = np.random.default_rng(0)
    digits = load_digits()
    images, labels = (digits.images[:, None] / 16).astype(np.float32), digits.target.astype(np.int64)
    held_out, training = np.split(rng.permutation(len(images)), [HELD_OUT])

    network = untrained_network(rng)
    train(network, images[training], labels[training], rng)
    model = export(network)

    folder = Path(__file__).parent
    onnx.save(model, folder / "digits.onnx")
    onnx.save_tensor(numpy_helper.from_array(images[held_out], "image"), folder / "held_out_images.pb")
    onnx.save_tensor(numpy_helper.from_array(labels[held_out], "label"), folder / "held_out_labels.pb")
    np.savez_compressed(folder / "calibration.npz", image=images[training[:100]])

    (logits,) = ReferenceEvaluator(model).run(None, {"image": images[held_out]})
    correct = int((np.argmax(logits, 1) == labels[held_out]).sum())
    print(f"held-out accuracy: {correct / HELD_OUT:.1%} ({correct} of {HELD_OUT})")


if __name__ == "__main__":
    main()
