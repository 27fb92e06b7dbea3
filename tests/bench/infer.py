"""Runs a folder of .npz samples through a model, which every calibration must do, and saves the last result."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

if __name__ == "__main__":
    session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
    for file in sorted(Path(sys.argv[2]).glob("*.npz")):
        outputs = session.run(None, dict(np.load(file)))
    np.save("output", outputs[0])
