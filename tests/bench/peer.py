"""ONNX Runtime's tools as a process, called the way their users call them. It takes the words of the onnxq command."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization import CalibrationMethod, QuantFormat, QuantType

TYPES = {
    "int4": QuantType.QInt4,
    "int8": QuantType.QInt8,
    "uint8": QuantType.QUInt8,
    "uint16": QuantType.QUInt16,
    "float8_e4m3fn": QuantType.QFLOAT8E4M3FN,
}
METHODS = {
    "minmax": CalibrationMethod.MinMax,
    "percentile": CalibrationMethod.Percentile,
    "entropy": CalibrationMethod.Entropy,
}
FORMATS = {"qdq": QuantFormat.QDQ, "qoperator": QuantFormat.QOperator}


def samples_in(folder: Path) -> Iterator[dict[str, Any]]:
    """A file that names no input feeds the one called "input", and images are for 224 by 224 pixels."""
    for file in sorted(folder.rglob("*.*")):
        if file.suffix == ".npz":
            yield dict(np.load(file))
        elif file.suffix == ".npy":
            yield {"input": np.load(file)}
        elif file.suffix == ".pb":
            yield {"input": onnx.numpy_helper.to_array(onnx.load_tensor(file))}
        else:
            from PIL import Image

            pixels = np.asarray(Image.open(file).resize((224, 224), Image.Resampling.BILINEAR), np.float32)
            yield {"input": pixels.transpose(2, 0, 1)[None] / 255}


def reader(folder: Path) -> SimpleNamespace:
    samples = samples_in(folder)
    return SimpleNamespace(get_next=lambda: next(samples, None))


def common_options(args: argparse.Namespace) -> dict[str, Any]:
    return {
        "per_channel": not args.per_tensor,
        "reduce_range": args.reduce_range,
        "weight_type": TYPES[args.weight_type or "int8"],
        "use_external_data_format": args.external_data,
    }


def dynamic(args: argparse.Namespace) -> None:
    options = common_options(args)
    quantization.quantize_dynamic(args.model, args.output, extra_options={"EnableSubgraph": True}, **options)


def static(args: argparse.Namespace) -> None:
    is_float8 = args.activation_type.startswith("float8")
    options = common_options(args) | {
        "activation_type": TYPES[args.activation_type],
        "calibrate_method": CalibrationMethod.Distribution if is_float8 else METHODS[args.calibration],
        "quant_format": FORMATS[args.format or "qdq"],
    }
    quantization.quantize_static(args.model, args.output, reader(args.data), **options)


def weights(args: argparse.Namespace) -> None:
    if args.weight_type in ("fp4", "nf4"):
        from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

        quantizer = MatMulBnb4Quantizer(onnx.load(args.model), int(args.weight_type == "nf4"), args.block_size)
    else:
        from onnxruntime.quantization.matmul_nbits_quantizer import HQQWeightOnlyQuantConfig, MatMulNBitsQuantizer

        quantizer = MatMulNBitsQuantizer(
            args.model,
            bits=args.bits,
            block_size=args.block_size,
            is_symmetric=args.symmetric,
            accuracy_level=4,
            quant_format=FORMATS[args.format or "qoperator"],
            algo_config=HQQWeightOnlyQuantConfig(block_size=args.block_size) if args.hqq else None,
        )
    quantizer.process()
    quantizer.model.save_model_to_file(args.output, args.external_data)


def calibrate(args: argparse.Namespace) -> None:
    calibrator = quantization.create_calibrator(args.model, calibrate_method=METHODS[args.calibration])
    calibrator.collect_data(reader(args.data))
    Path(args.output).write_text(str({name: each.range_value for name, each in calibrator.compute_data().items()}))


def compare(args: argparse.Namespace) -> None:
    from onnxruntime.quantization import qdq_loss_debug as debug

    def activations(model: str) -> Any:  # noqa: ANN401
        debug.modify_model_output_intermediate_tensors(model, "watched.onnx")
        return debug.collect_activations("watched.onnx", samples_in(args.data))

    expected, actual = activations(args.model), activations(args.quantized)
    sqnr = debug.compute_signal_to_quantization_noice_ratio
    Path(args.output).write_text(str({name: sqnr(expected[name], actual[name]) for name in expected.keys() & actual}))


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (dynamic, static, weights, calibrate, compare)}
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("job", choices=jobs)
    add("model")
    add("quantized", nargs="?")
    add("-o", "--output", required=True)
    add("--data", type=Path)
    add("--calibration", choices=METHODS, default="minmax")
    add("--format", choices=FORMATS)
    add("--activation-type", choices=TYPES, default="uint8")
    add("--weight-type", choices=[*TYPES, "fp4", "nf4"])
    add("--bits", type=int, default=4)
    add("--block-size", type=int, default=32)
    for flag in ("--per-tensor", "--reduce-range", "--symmetric", "--external-data"):
        add(flag, action="store_true")
    add("--hqq", action="store_true", help="needs torch")
    given = parser.parse_args()
    jobs[given.job](given)
