"""Six real models, each quantized by onnxq and by its peers, and scored on inputs apart from calibration."""
