"""Where the corpus is kept.

Each model's folder holds model.onnx, calibration/ and test/ with one .npz per sample, and labels.json if the test
samples have labels. Everything else in it is a cache that may be deleted.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[3]
STORE = ROOT / "build/corpus"
OUTPUT = "out.onnx"  # What every quantizer names its result.

Array = NDArray[Any]
Sample = dict[str, Array]


@contextmanager
def creating(folder: Path) -> Iterator[Path]:
    """Yields an empty folder that becomes `folder` only once it is complete."""
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    yield partial
    partial.rename(folder)


def save_samples(folder: Path, samples: Iterable[Sample]) -> None:
    folder.mkdir(exist_ok=True)
    for index, sample in enumerate(samples):
        np.savez(folder / f"{index:04}.npz", allow_pickle=False, **sample)


def load_samples(folder: Path) -> Iterator[Sample]:
    return (dict(np.load(file)) for file in sorted(folder.glob("*.npz")))
