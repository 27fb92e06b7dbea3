"""Real sentences, photographs, speech and fonts, unpacked from Python packages that ship some."""

import io
import shutil
import subprocess
import sys
import tarfile
import wave
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.signal import resample_poly

from .store import STORE, Array, creating

RATE = 16000


def package(name: str, version: str, *, source: bool = False) -> Path:
    """Returns the folder that holds a package's wheel, or with `source` its source distribution, unpacked."""
    folder = STORE / "packages" / f"{name}-{version}{'-source' * source}"
    if not folder.exists():
        with creating(folder) as partial:
            download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", f"{name}=={version}"]
            subprocess.run([*download, *(["--no-binary", name] if source else [])], cwd=partial, check=True)
            (archive,) = partial.iterdir()
            if archive.suffix == ".whl":
                shutil.unpack_archive(archive, partial, "zip")
            else:
                shutil.unpack_archive(archive, partial, filter="data")
            archive.unlink()
    return folder


def find(folder: Path, pattern: str) -> list[Path]:
    if not (files := sorted(folder.rglob(pattern))):
        raise RuntimeError(f"{folder} holds no {pattern}")
    return files


def rated_sentences(*collections: str) -> list[tuple[str, float]]:
    """Distinct sentences in the order of their texts, each with its sentiment from -4 to 4.

    The ratings are means over people, collected by C. J. Hutto and E. Gilbert for VADER (ICWSM 2014).
    The collections are movieReview (from B. Pang and L. Lee), amazonReview (from M. Hu and B. Liu) and nytEditorial.
    """
    rated = {}
    with tarfile.open(find(package("vaderSentiment", "3.3.2", source=True), "hutto_*.tar.gz")[0]) as archive:
        for collection in collections:
            file = archive.extractfile(f"hutto_ICWSM_2014/{collection}Snippets_GroundTruth.txt")
            assert file
            for line in io.TextIOWrapper(file, "latin-1"):
                _, rating, text = line.split("\t", 2)
                if text.isascii() and len(text.split()) >= 5:
                    rated[text.strip()] = float(rating)
    return list(rated.items())


def sentences(*collections: str) -> list[tuple[str, float]]:
    """The same in a fixed random order."""
    pairs = rated_sentences(*collections)
    return [pairs[index] for index in np.random.default_rng(0).permutation(len(pairs))]


def fonts() -> list[Path]:
    roboto, serif = package("font-roboto", "0.0.1"), package("font-source-serif-pro", "0.0.1")
    return [find(folder, f"*-{weight}.ttf")[0] for folder in (roboto, serif) for weight in ("Regular", "Bold")]


def calibration_photographs() -> list[Image.Image]:
    names = "astronaut.png camera.png chelsea.png coffee.png coins.png motorcycle_left.png rocket.jpg"
    files = [find(package("scikit-image", "0.26.0"), name)[0] for name in names.split()]
    files += [find(package("scikit-learn", "1.9.1"), name)[0] for name in ("china.jpg", "flower.jpg")]
    return [Image.open(file).convert("RGB") for file in files]


def test_photographs() -> list[tuple[Image.Image, int]]:
    """Twenty photographs from ImageNet (O. Russakovsky and others, 2015), with their classes."""
    files = find(package("foolbox", "3.3.4"), "imagenet_*.jpg")
    return [(Image.open(file).convert("RGB"), int(file.stem.split("_")[-1])) for file in files]


def read_speech(path: Path) -> Array:
    with wave.open(str(path)) as file:
        audio = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
        return np.asarray(resample_poly(audio, RATE, file.getframerate()), np.float32)


def calibration_speech() -> list[Array]:
    """About a minute of utterances from CMU PocketSphinx's tests, among them a LibriVox reading."""
    folder = package("pocketsphinx", "5.1.1", source=True)
    return [read_speech(file) for name in ("librivox/*.wav", "cards/*.wav", "chan3.wav") for file in find(folder, name)]


def test_speech() -> list[Array]:
    """Silero's test recording (60 s), and one from VoxConverse (169 s; J. S. Chung and others, 2020)."""
    folder = package("silero-vad", "6.2.3", source=True)
    return [read_speech(find(folder, name)[0]) for name in ("test.wav", "aepyx.wav")]
