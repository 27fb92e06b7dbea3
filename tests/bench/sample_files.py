"""Writes the same pictures in each format of samples, to folders beside the model that is named. It needs Pillow."""

import sys
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

COUNT = 128

if __name__ == "__main__":
    root, rng = Path(sys.argv[1]).parent, np.random.default_rng(0)

    def place(name: str) -> Path:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        return root / name

    for index in range(COUNT):
        # Smooth shapes with grain, which compress about as photographs do.
        shapes = Image.fromarray(rng.integers(240, size=(24, 32, 3), dtype=np.uint8)).resize((500, 375))
        picture = Image.fromarray(
            np.asarray(shapes).clip(0, 240) + rng.integers(16, size=(375, 500, 3), dtype=np.uint8)
        )
        picture.save(place(f"jpeg/{index:03}.jpg"), quality=90)
        picture.save(place(f"png/{index:03}.png"), compress_level=1)
        values = np.ascontiguousarray(np.asarray(picture.resize((224, 224)), np.float32).transpose(2, 0, 1)[None] / 255)
        np.save(place(f"npy/{index:03}"), values)
        np.savez(place(f"npz/{index:03}"), input=values)
        np.savez_compressed(place(f"compressed-npz/{index:03}"), input=values)
        onnx.save_tensor(onnx.numpy_helper.from_array(values, "input"), place(f"pb/test_data_set_{index}/input_0.pb"))
