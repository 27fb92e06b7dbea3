// A node that placement considers.
#pragma once

#include <string>

#include "onnxq/kernels/scheme.hpp"
#include "onnxq/model/graph.hpp"
#include "onnxq/rules/static_form.hpp"

namespace onnxq::detail {

struct placed_node {
  node_id node;
  static_form form;
  element_type type;
  scheme activations;
  /// The recipe asks for this node, beyond the defaults.
  bool requested;
  /// The recipe has choices for it or for its tensors, so its speed does not decide.
  bool pinned = false;
  /// The Relu or Clip that alone reads its output, whose range it therefore takes.
  node_id clamp = none;
  bool float_output = false;
  /// Why it is not quantized after all.
  std::string objection = {};
  /// The nanoseconds that a sample would lose if this node alone were float; 0 if that is not known.
  double saving = 0;

  /// The value whose range the output `slot` gets.
  [[nodiscard]] value_id ranged_by(const graph& input, int slot) const {
    return clamp != none ? input.nodes()[clamp].output(0) : input.nodes()[node].output(slot);
  }
};

}  // namespace onnxq::detail
