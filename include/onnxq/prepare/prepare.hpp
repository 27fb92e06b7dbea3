// The float-to-float rewrites that come before planning.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "onnxq/prepare/fold_affine.hpp"
#include "onnxq/prepare/fold_input_affine.hpp"
#include "onnxq/prepare/fold_shapes.hpp"
#include "onnxq/prepare/fuse_gelu.hpp"
#include "onnxq/prepare/fuse_hard_sigmoid.hpp"
#include "onnxq/prepare/fuse_hard_swish.hpp"
#include "onnxq/prepare/fuse_layer_norm.hpp"
#include "onnxq/prepare/inline_functions.hpp"
#include "onnxq/prepare/list_all_axes.hpp"
#include "onnxq/prepare/raise_opset.hpp"
#include "onnxq/prepare/sort_nodes.hpp"
#include "onnxq/prepare/split_gemm.hpp"

namespace onnxq::detail {

/// The form that every later stage expects: no local functions, sorted, and opset 7 or later.
inline graph normalize(model input) {
  return raise_to_oldest_opset(sort_nodes(graph(inline_functions(std::move(input)))));
}

using pass = void (*)(const graph&, const constants&, const node_filter&, builder&);

inline graph run_passes(graph input, const node_filter& allowed, std::initializer_list<pass> passes) {
  std::optional<constants> known(std::in_place, input);
  for (const pass each : passes) {
    builder edit(input);
    each(input, *known, allowed, edit);
    if (edit.empty()) continue;
    input = graph(std::move(edit).apply());
    known.emplace(input);
  }
  return input;
}

/// Fuses what it can, and folds what it can into weights, among the nodes that `allowed` accepts.
inline graph fold(graph input, const node_filter& allowed) {
  return run_passes(std::move(input), allowed, {fuse_hard_sigmoids, fold_affine, fold_input_affines, fold_shapes});
}

/// Runs a pass that writes operators of `opset`. An older model is raised only if the pass finds something to do, and
/// stays as it is if it cannot be raised.
inline graph run_in_opset(graph input, const node_filter& allowed, pass fusion, std::int64_t opset) {
  if (opset_of(input.model().skeleton) < opset) {
    builder trial(input);
    fusion(input, constants(input), allowed, trial);
    if (trial.empty()) return input;
    try {
      input = raise_opset(input, opset);
    } catch (const error&) {
      return input;
    }
  }
  return run_passes(std::move(input), allowed, {fusion});
}

/// The graph for static quantization. It depends on no recipe, so that one calibration serves them all.
inline graph prepare_static(graph input) {
  check_arity(input);
  const node_filter all = [](const proto::NodeProto&) { return true; };
  input = run_in_opset(std::move(input), all, fuse_layer_norms, 17);
  input = run_in_opset(std::move(input), all, fuse_gelus, 20);
  input = run_in_opset(fold(std::move(input), all), all, fuse_hard_swishes, 14);
  input = run_in_opset(std::move(input), all, split_gemms, 11);  // before which a Gemm must have a bias
  return run_passes(shield_resizes(std::move(input)), all, {list_all_axes});
}

}  // namespace onnxq::detail
