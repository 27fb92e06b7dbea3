// The quantization math and its SIMD kernels alone. This header needs Highway and no protobuf.
#pragma once

#include "onnxq/kernels/codec.hpp"
#include "onnxq/kernels/quantize.hpp"
