"""Fail unless a model is a quantized form of the digits example that ONNX Runtime runs: score.py MODEL FOLDER."""

import sys
from pathlib import Path

import onnx
import onnxruntime
from onnx import numpy_helper


def labels(model: Path, images: Path) -> list[int]:
    """The digit that a model reads in each image."""
    session = onnxruntime.InferenceSession(model)
    feeds = {session.get_inputs()[0].name: numpy_helper.to_array(onnx.load_tensor(images))}
    return list(session.run(None, feeds)[0].argmax(axis=1))


def main() -> None:
    """Compare its size and its answers with those of the float model."""
    model, folder = map(Path, sys.argv[1:])
    source, images = folder / "digits.onnx", folder / "held_out_images.pb"
    size = model.stat().st_size / source.stat().st_size
    same = [a == b for a, b in zip(labels(model, images), labels(source, images), strict=True)]
    print(f"{size:.0%} of the size, and {sum(same)} of {len(same)} answers as in float")
    if size > 1 / 3 or sum(same) < 0.99 * len(same):
        sys.exit("that is too large or too different")


if __name__ == "__main__":
    main()
