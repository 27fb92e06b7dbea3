"""ONNX Runtime's dynamic quantizer as a process, called the way its users call it."""

import argparse

from onnxruntime.quantization import quantize_dynamic

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("output")
    parser.add_argument("--per-channel", action="store_true")
    parser.add_argument("--external-data", action="store_true")
    args = parser.parse_args()
    quantize_dynamic(args.model, args.output, per_channel=args.per_channel, use_external_data_format=args.external_data)
