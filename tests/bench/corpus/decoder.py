"""A small language model, exported with a key/value cache, and texts for it."""

from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
import torch
import transformers

from . import sources
from .store import Array

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 256


class WithCache(torch.nn.Module):  # type: ignore[misc]
    """Takes and gives its cache as a flat list, and makes the causal mask in a way that can be traced."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor) -> object:
        keys = torch.arange(mask.shape[1])
        hidden = (keys > keys[past[0].shape[2] :, None]) | (mask[:, None, None] == 0)
        cache = transformers.DynamicCache.from_legacy_cache(tuple(zip(past[::2], past[1::2], strict=True)))
        result = self.model(ids, hidden * torch.finfo(torch.float32).min, positions, cache, use_cache=True)
        return result.logits, *(part for layer in result.past_key_values.to_legacy_cache() for part in layer)


def tie_output_layer(path: Path) -> None:
    """Tracing stores the embedding a second time, transposed. The model's published export does not."""
    model = onnx.load(path)
    graph = model.graph
    table, output = sorted(graph.initializer, key=lambda each: (np.prod(each.dims), each.dims[:1]), reverse=True)[:2]
    assert np.array_equal(onnx.numpy_helper.to_array(table).T, onnx.numpy_helper.to_array(output))
    graph.node.insert(0, onnx.helper.make_node("Transpose", [table.name], [output.name], "tie", perm=[1, 0]))
    graph.initializer.remove(output)
    onnx.save(model, path)


def export(path: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        REPOSITORY, dtype=torch.float32, attn_implementation="eager"
    )
    parts = [f"{layer}.{part}" for layer in range(model.config.num_hidden_layers) for part in ("key", "value")]
    past = [torch.zeros(1, model.config.num_key_value_heads, 2, model.config.head_dim) for _ in parts]
    axes = {
        "input_ids": {0: "batch", 1: "sequence"},
        "attention_mask": {0: "batch", 1: "total_sequence"},
        "position_ids": {0: "batch", 1: "sequence"},
    } | {f"past_key_values.{part}": {0: "batch", 2: "past_sequence"} for part in parts}
    ones = torch.ones(1, 5, dtype=torch.long)
    torch.onnx.export(
        WithCache(model).eval(),
        (ones[:, 2:], ones, torch.arange(2, 5)[None], *past),
        path,
        input_names=list(axes),
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )
    tie_output_layer(path)


def windows(texts: list[str], count: int) -> Array:
    """`count` runs of tokens, spread evenly over the texts."""
    ids = transformers.AutoTokenizer.from_pretrained(REPOSITORY)(" ".join(texts), verbose=False)["input_ids"]
    starts = np.arange(count) * (len(ids) // count)
    assert starts[1] >= WINDOW
    return np.array([ids[start : start + WINDOW] for start in starts], np.int64)


def prepare(folder: Path) -> None:
    """Calibrates on reviews, and tests on two other kinds of text: editorials, and Python's documentation."""
    export(folder / "model.onnx")
    reviews = [text for text, _ in sources.rated_sentences("movieReview", "amazonReview")]
    editorials = [text for text, _ in sources.rated_sentences("nytEditorial")]
    paragraphs = dict.fromkeys(" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    manual = [text for text in paragraphs if len(text) > 200 and text.endswith(".")]
    np.save(folder / "calibration.npy", windows(reviews, 32))
    np.save(folder / "test.npy", np.concatenate([windows(editorials, 16), windows(manual, 16)]))
