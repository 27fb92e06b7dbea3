"""ONNX Runtime's quantizer as a process, called the way its users call it. With --data it is the static one."""

import argparse
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from onnxruntime.quantization import CalibrationMethod, QuantType, quantize_dynamic, quantize_static

METHODS = {"minmax": CalibrationMethod.MinMax, "percentile": CalibrationMethod.Percentile}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("output")
    parser.add_argument("--per-channel", action="store_true")
    parser.add_argument("--external-data", action="store_true")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--calibration", choices=METHODS, default="minmax")
    args = parser.parse_args()
    options = {"per_channel": args.per_channel, "use_external_data_format": args.external_data}
    if args.data:
        samples = (dict(np.load(file)) for file in sorted(args.data.glob("*.npz")))
        reader = SimpleNamespace(get_next=lambda: next(samples, None))
        options |= {"activation_type": QuantType.QUInt8, "calibrate_method": METHODS[args.calibration]}
        quantize_static(args.model, args.output, reader, **options)
    else:
        quantize_dynamic(args.model, args.output, **options)
