"""Each model's task: how its first output becomes answers, and how answers are judged."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from .store import STORE, Array

CONFIDENT = 0.5  # The softmax probability from which the float model's choice is no near tie.

Answers = Sequence[Any]  # One for each test sample.
Measures = dict[str, float]  # The first is the one that targets refer to.


@dataclass(frozen=True)
class Task:
    answer: Callable[[list[Array]], Answers]
    judge: Callable[[Answers, Answers, Answers], Measures]  # Takes the answers, the float model's, and the labels.
    transformer: bool = False
    carried: dict[str, str] = field(default_factory=dict)  # Inputs that take an output of the previous sample.


def share_equal(first: Answers | Array, second: Answers | Array) -> float:
    return float(np.mean([a == b for a, b in zip(first, second, strict=True)]))


def read_lines(outputs: list[Array]) -> Answers:
    """Greedy CTC decoding, with the alphabet that the model carries."""
    metadata = {entry.key: entry.value for entry in onnx.load(STORE / "ocr/model.onnx").metadata_props}
    alphabet = ["", *metadata["character"].splitlines(), " "]
    lines = (output[0].argmax(-1) for output in outputs)
    return ["".join(alphabet[code] for code in codes[np.diff(codes, prepend=0) != 0]) for codes in lines]


def judge_lines(lines: Answers, _: Answers, labels: Answers) -> Measures:
    """The model is made for Chinese, and even in float it drops spaces by chance."""
    return {
        "lines read, spaces aside": share_equal(*([text.replace(" ", "") for text in x] for x in (lines, labels))),
        "with spaces": share_equal([line.strip() for line in lines], labels),
    }


def judge_photographs(logits: Answers, floats: Answers, labels: Answers) -> Measures:
    chosen, expected = np.argmax(logits, 1), np.argmax(floats, 1)
    confident = 1 / np.exp(floats - np.max(floats, 1, keepdims=True)).sum(1) >= CONFIDENT
    return {
        "top-1 agreement where float is confident": share_equal(chosen[confident], expected[confident]),
        "on all": share_equal(chosen, expected),
        "accuracy": share_equal(chosen, labels),
    }


def judge_embeddings(embeddings: Answers, floats: Answers, _: Answers) -> Measures:
    cosines = [a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in zip(embeddings, floats, strict=True)]
    return {"mean cosine with float": float(np.mean(cosines))}


def judge_sentiments(chosen: Answers, floats: Answers, labels: Answers) -> Measures:
    return {"accuracy": share_equal(chosen, labels), "agreement": share_equal(chosen, floats)}


@functools.cache
def whisper() -> tuple[Any, Any]:
    import torch
    import transformers

    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    kinds = transformers.WhisperForConditionalGeneration, transformers.WhisperTokenizer
    model, tokenizer = (kind.from_pretrained("openai/whisper-tiny") for kind in kinds)
    return model, tokenizer


def transcribe(outputs: list[Array]) -> Answers:
    """The words that the float decoder picks greedily, without case and punctuation."""
    import torch
    from transformers.modeling_outputs import BaseModelOutput

    model, tokenizer = whisper()
    encoded = BaseModelOutput(torch.from_numpy(np.concatenate(outputs)))
    tokens = model.generate(encoder_outputs=encoded, language="en", task="transcribe", max_new_tokens=96)
    return [re.findall(r"[\w']+", text.lower()) for text in tokenizer.batch_decode(tokens, skip_special_tokens=True)]


def edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    row = list(range(len(second) + 1))
    for word in first:
        above, row = row, [row[0] + 1]
        for index, other in enumerate(second):
            row.append(min(row[-1] + 1, above[index + 1] + 1, above[index] + (word != other)))
    return row[-1]


def judge_transcripts(transcripts: Answers, floats: Answers, _: Answers) -> Measures:
    return {"word agreement": 1 - sum(map(edit_distance, transcripts, floats)) / sum(map(len, floats))}


def judge_decisions(decisions: Answers, floats: Answers, _: Answers) -> Measures:
    return {"decisions kept": share_equal(decisions, floats)}


TASKS = {
    "ocr": Task(read_lines, judge_lines),
    "resnet50": Task(lambda outputs: [logits[0] for logits in outputs], judge_photographs),
    "minilm": Task(lambda outputs: [tokens[0].mean(0) for tokens in outputs], judge_embeddings, transformer=True),
    "sst2": Task(lambda outputs: [logits.argmax() for logits in outputs], judge_sentiments, transformer=True),
    "whisper": Task(transcribe, judge_transcripts, transformer=True),
    "vad": Task(lambda outputs: [p.item() > 0.5 for p in outputs], judge_decisions, carried={"state": "stateN"}),
}
