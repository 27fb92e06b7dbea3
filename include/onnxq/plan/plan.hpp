// Every choice that a quantization makes. Emitters read this and decide nothing.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "onnxq/kernels/grouping.hpp"
#include "onnxq/kernels/scheme.hpp"
#include "onnxq/model/graph.hpp"
#include "onnxq/plan/report.hpp"
#include "onnxq/rules/lowering.hpp"

namespace onnxq::detail {

/// One stored copy of a weight, for all the uses that can share it.
struct planned_weight {
  /// The name of the float tensor, for new names and for messages.
  std::string name;
  /// Never flipped: it is read in the order in which it is stored.
  tensor values;
  scheme format;
  /// The groups to measure. Per channel there is one entry; per tensor, one for each way in which kernels pair codes.
  std::vector<grouping> groupings = {};
  bool per_tensor = false;
  /// The codes are written with their last two axes swapped.
  bool flipped = false;
  /// The innermost scope that encloses all uses.
  scope_id scope = 0;
};

struct weight_use {
  std::size_t weight;
  /// This use reads `planned_weight::values` with the last two axes swapped.
  bool flipped;
  /// The shape that the float node reads.
  shape dims;
};

struct planned_node {
  node_id node;
  lowering how;
  /// One for each of `how.weights`.
  std::vector<weight_use> uses = {};
};

struct plan {
  element_type activations;
  std::vector<planned_weight> weights = {};
  std::vector<planned_node> nodes = {};
  onnxq::report report = {};
};

}  // namespace onnxq::detail
