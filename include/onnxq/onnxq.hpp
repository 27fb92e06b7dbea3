// onnxq quantizes ONNX models. This header is the whole library; it needs onnx, protobuf and Highway.
//
//     onnxq::quantize(onnxq::load("bert.onnx"), onnxq::dynamic_recipe()).save("bert.int8.onnx");
//
// To compile it once, define ONNXQ_COMPILE_ONCE in all source files, and ONNXQ_IMPLEMENTATION in one of them too.
#pragma once

#include "onnxq/core/version.hpp"
#include "onnxq/kernels.hpp"
#include "onnxq/model/inventory.hpp"
#include "onnxq/model/load.hpp"
#include "onnxq/refine/calls.hpp"

#if !defined(ONNXQ_COMPILE_ONCE) || defined(ONNXQ_IMPLEMENTATION)
#include "onnxq/quantize.hpp"
#include "onnxq/refine/compare.hpp"
#endif
