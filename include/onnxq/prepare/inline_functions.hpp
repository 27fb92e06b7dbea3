// Replaces calls of model-local functions by their bodies.
#pragma once

#include <onnx/inliner/inliner.h>

#include <exception>

#include "onnxq/model/model.hpp"

namespace onnxq::detail {

inline model inline_functions(model input) {
  if (input.skeleton.functions().empty()) return input;
  try {
    proto::inliner::InlineLocalFunctions(input.skeleton, /*convert_version=*/true);
  } catch (const std::exception& cause) {
    fail("cannot inline its functions: ", printable(cause.what()));
  }
  return input;
}

}  // namespace onnxq::detail
