"""Checks quantized forms of a real sentence encoder for fidelity and inference speed."""

import re
import shutil
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = 200

Array = NDArray[Any]
Sessions = dict[str, onnxruntime.InferenceSession]


def download(path: Path) -> None:
    """Copies the model to `path`, because the peer writes beside its input, and puts the tokenizer next to it."""
    shutil.copyfile(hf_hub_download(REPOSITORY, "onnx/model.onnx"), path)
    shutil.copyfile(hf_hub_download(REPOSITORY, "tokenizer.json"), path.with_name("tokenizer.json"))


def sentences() -> list[str]:
    """A fixed sample of the prose in Python's reference manual."""
    paragraphs = (" ".join(paragraph.split()) for text in topics.values() for paragraph in text.split("\n\n"))
    pieces = {piece for paragraph in paragraphs for piece in re.split(r"(?<=\.) (?=[A-Z])", paragraph)}
    prose = sorted(piece for piece in pieces if re.fullmatch(r"[A-Z][\w ,;'\"()-]{40,300}\.", piece))
    return [prose[i] for i in np.random.default_rng(0).choice(len(prose), SENTENCES, replace=False)]


def tokenize(model: Path) -> list[list[int]]:
    tokenizer = Tokenizer.from_file(str(model.with_name("tokenizer.json")))
    tokenizer.no_padding()
    return [tokenizer.encode(sentence).ids for sentence in sentences()]


def open_session(model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def feed(tokens: list[int]) -> dict[str, Array]:
    ids = np.array([tokens], np.int64)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def cosines(sessions: Sessions, reference: str, texts: list[list[int]]) -> dict[str, Array]:
    """For each session and sentence, the cosine between its mean-pooled embedding and that of `reference`."""
    embeddings = {}
    for name, session in sessions.items():
        pooled = np.array([session.run(None, feed(tokens))[0][0].mean(0) for tokens in texts], np.float64)
        embeddings[name] = pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
    return {name: (embedding * embeddings[reference]).sum(1) for name, embedding in embeddings.items()}


def joined(texts: list[list[int]], length: int) -> list[int]:
    """One input of `length` tokens."""
    words = [token for tokens in texts for token in tokens[1:-1]]
    return [texts[0][0], *words[: length - 2], texts[0][-1]]


def latencies(files: dict[str, Path], texts: list[list[int]], rounds: int) -> dict[str, Array]:
    """Seconds for one text after another. Each round runs every model once, so entries pair up by index.

    The order is shuffled, so that no model always inherits the same one's caches. Sessions are opened anew now and
    then, since where one's memory happens to lie moves its speed by about 1%.
    """
    names, rng, rounds_per_session = list(files), np.random.default_rng(0), 20
    seconds = {name: np.empty(rounds) for name in names}
    sessions: Sessions = {}
    for turn in range(rounds):
        rng.shuffle(names)
        inputs = feed(texts[turn % len(texts)])
        if turn % rounds_per_session == 0:
            sessions = {name: open_session(files[name]) for name in names}
            for session in [*sessions.values()] * 3:
                session.run(None, inputs)
        for name in names:
            start = time.perf_counter()
            sessions[name].run(None, inputs)
            seconds[name][turn] = time.perf_counter() - start
    return seconds
