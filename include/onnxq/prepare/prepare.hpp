// The float-to-float rewrites that come before planning.
#pragma once

#include <utility>

#include "onnxq/prepare/fold_affine.hpp"
#include "onnxq/prepare/fold_shapes.hpp"
#include "onnxq/prepare/inline_functions.hpp"
#include "onnxq/prepare/raise_opset.hpp"
#include "onnxq/prepare/sort_nodes.hpp"
#include "onnxq/prepare/split_gemm.hpp"

namespace onnxq::detail {

/// The form that every later stage expects: no local functions, sorted, and opset 7 or later.
inline graph normalize(model input) {
  return raise_to_oldest_opset(sort_nodes(graph(inline_functions(std::move(input)))));
}

/// Folds what it can into the weights of the nodes that `allowed` accepts.
inline graph fold(graph input, const node_filter& allowed) {
  const constants known(input);
  builder edit(input);
  fold_shapes(input, known, edit);
  fold_affine(input, known, allowed, edit);
  return std::move(edit).reindex();
}

}  // namespace onnxq::detail
