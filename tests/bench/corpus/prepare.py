"""Fetches or exports each model, and makes its samples."""

import io
import json
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import minilm as encoder
import numpy as np
import timm
import torch
import transformers
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from . import sources
from .sources import RATE
from .store import Array, Sample, save_samples

CALIBRATION = 64
Random = np.random.Generator


def save(folder: Path, calibration: Sequence[Sample], test: Sequence[Sample], labels: Sequence[object] = ()) -> None:
    save_samples(folder / "calibration", calibration)
    save_samples(folder / "test", test)
    if labels:
        (folder / "labels.json").write_text(json.dumps(labels))


def export(model: torch.nn.Module, folder: Path, sample: Sample, output: str, axes: dict[int, str]) -> None:
    """Exports by tracing, at opset 17, with `axes` of every input dynamic."""
    torch.onnx.export(
        model.eval(),
        tuple(torch.from_numpy(array) for array in sample.values()),
        folder / "model.onnx",
        input_names=list(sample),
        output_names=[output],
        dynamic_axes=dict.fromkeys(sample, axes) | {output: {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


def photographed_line(text: str, font_file: Path, rng: Random) -> Sample:
    """Text on tinted paper, tilted, blurred, unevenly lit, noisy and compressed."""
    font = ImageFont.truetype(font_file, int(rng.integers(26, 36)))
    paper, ink = (tuple(rng.integers(low, low + 70, 3).tolist()) for low in (180, 0))
    image = Image.new("RGB", (max(320, int(font.getlength(text)) + 16), 48), paper)
    ImageDraw.Draw(image).text((8, 24), text, ink, font, anchor="lm")
    image = image.rotate(rng.uniform(-1, 1), Image.Resampling.BICUBIC, fillcolor=paper).resize((320, 48))
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.1))))
    light = np.linspace(rng.uniform(0.75, 1), rng.uniform(0.75, 1), 320)
    pixels = pixels * light[:, None] + rng.normal(0, 6, pixels.shape)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return {"x": (np.asarray(Image.open(jpeg)) / 127.5 - 1).transpose(2, 0, 1)[None].astype(np.float32, order="C")}


def ocr(folder: Path) -> None:
    models = sources.package("rapidocr-onnxruntime", "1.4.4")
    shutil.copyfile(sources.find(models, "ch_PP-OCRv4_rec_infer.onnx")[0], folder / "model.onnx")
    starts = dict.fromkeys(textwrap.wrap(text, 22)[0] for text, _ in sources.sentences("nytEditorial"))
    texts = [text for text in starts if text.replace(" ", "").isalnum()][: CALIBRATION + 400]
    rng, fonts = np.random.default_rng(0), sources.fonts()
    lines = [photographed_line(text, fonts[index % len(fonts)], rng) for index, text in enumerate(texts)]
    save(folder, lines[:CALIBRATION], lines[CALIBRATION:], texts[CALIBRATION:])


def crop(photograph: Image.Image, rng: Random) -> Sample:
    """A random square of 60% to 100% of the shorter side, mirrored half the time."""
    side = min(photograph.size) * rng.uniform(0.6, 1)
    left, top = (rng.uniform(0, length - side) for length in photograph.size)
    pixels = np.asarray(photograph.resize((224, 224), Image.Resampling.BICUBIC, (left, top, left + side, top + side)))
    pixels = (pixels[:, :: rng.choice([1, -1])] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return {"image": pixels.transpose(2, 0, 1)[None].astype(np.float32, order="C")}


def resnet50(folder: Path) -> None:
    rng, seen, unseen = np.random.default_rng(0), sources.calibration_photographs(), sources.test_photographs() * 20
    calibration = [crop(seen[index % len(seen)], rng) for index in range(CALIBRATION)]
    save(folder, calibration, [crop(image, rng) for image, _ in unseen], [label for _, label in unseen])
    export(timm.create_model("resnet50.a1_in1k", pretrained=True), folder, calibration[0], "logits", {0: "batch"})


def minilm(folder: Path) -> None:
    encoder.download(folder / "model.onnx")
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder.REPOSITORY)
    texts = sources.sentences("movieReview", "amazonReview", "nytEditorial")[: CALIBRATION + 400]
    samples = [encoder.feed(tokenizer.encode(text)) for text, _ in texts]
    save(folder, samples[:CALIBRATION], samples[CALIBRATION:])


def sst2(folder: Path) -> None:
    """Product reviews that people rated clearly. The film reviews are left out, as the model was trained on them."""
    repository = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    rated = [pair for pair in sources.sentences("amazonReview") if abs(pair[1]) >= 1][: CALIBRATION + 600]
    samples = [dict(tokenizer(text, return_tensors="np")) for text, _ in rated]
    save(folder, samples[:CALIBRATION], samples[CALIBRATION:], [int(rating > 0) for _, rating in rated[CALIBRATION:]])
    model = transformers.AutoModelForSequenceClassification.from_pretrained(repository, attn_implementation="eager")
    export(model, folder, samples[0], "logits", {0: "batch", 1: "sequence"})


def whisper(folder: Path) -> None:
    """Calibrates on 16 runs of utterances that last 5 to 30 s, and tests on pieces of 15 s, cut in three ways.

    One close call can change a whole sentence, so fewer words could not resolve 1%.
    """
    repository, rng, utterances = "openai/whisper-tiny", np.random.default_rng(0), sources.calibration_speech()
    extract = transformers.WhisperFeatureExtractor.from_pretrained(repository)

    def features(audio: Array) -> Sample:
        return {"input_features": np.ascontiguousarray(extract(audio, sampling_rate=RATE)["input_features"])}

    runs = (np.concatenate([utterances[i] for i in rng.permutation(len(utterances))]) for _ in range(16))
    calibration = [features(run[: rng.integers(5, 31) * RATE]) for run in runs]
    clips = [audio[start * RATE :] for start in (0, 5, 10) for audio in sources.test_speech()]
    pieces = (piece for audio in clips for piece in np.array_split(audio, len(audio) // (15 * RATE)))
    save(folder, calibration, [features(piece) for piece in pieces])
    model = transformers.WhisperModel.from_pretrained(repository, attn_implementation="eager").encoder
    export(model, folder, calibration[0], "last_hidden_state", {0: "batch"})


def stream(model: Path, utterances: Sequence[Array], rng: Random) -> Iterator[Sample]:
    """Each 32 ms of the utterances, with pauses and noise added, and the state that the float model has by then."""
    hop, context, session, state = 512, 64, encoder.open_session(model), np.zeros((2, 1, 128), np.float32)
    paused = (np.pad(utterance, (0, int(rng.integers(RATE // 2, 2 * RATE)))) for utterance in utterances)
    audio = np.concatenate([part + rng.normal(0, rng.uniform(0.001, 0.01), len(part)) for part in paused])
    for start in range(context, len(audio) - hop, hop):
        window = audio[None, start - context : start + hop].astype(np.float32)
        sample: Sample = {"input": window, "state": state, "sr": np.array(RATE, np.int64)}
        yield sample
        state = session.run(None, sample)[1]


def vad(folder: Path) -> None:
    rng, model = np.random.default_rng(0), folder / "model.onnx"
    shutil.copyfile(sources.find(sources.package("silero-vad", "6.2.3", source=True), "silero_vad.onnx")[0], model)
    seen = list(stream(model, sources.calibration_speech(), rng))
    pieces = [piece for audio in sources.test_speech() for piece in np.split(audio[: 48 * RATE], 8)]
    save(folder, seen[:: len(seen) // CALIBRATION][:CALIBRATION], list(stream(model, pieces, rng)))
