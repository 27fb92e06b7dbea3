// onnxq quantizes ONNX models. This header is the whole library; it needs onnx, protobuf and Highway.
//
//     onnxq::quantize(onnxq::load("bert.onnx"), onnxq::dynamic_recipe()).save("bert.int8.onnx");
#pragma once

#include "onnxq/core/version.hpp"
#include "onnxq/kernels.hpp"
#include "onnxq/model/inventory.hpp"
#include "onnxq/model/load.hpp"
#include "onnxq/quantize.hpp"
#include "onnxq/refine/compare.hpp"
