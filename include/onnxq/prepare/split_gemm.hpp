// Moves out of a Gemm with a weight what a static integer kernel cannot do: an alpha or beta that did not fold, and
// a bias that is not one constant for each output.
#pragma once

#include <string>

#include "onnxq/model/builder.hpp"
#include "onnxq/model/tensor_ops.hpp"
#include "onnxq/prepare/affine.hpp"
#include "onnxq/prepare/channel_layout.hpp"

namespace onnxq::detail {

/// True if a Gemm is just a product, or that of a weight on the right plus a plain bias.
inline bool is_plain_gemm(const graph::node& node, const constants& known) {
  if (float_attribute(*node.proto, "alpha", 1) != 1) return false;
  if (node.input(2) == none) return true;
  const tensor* weight = known.find(node.input(1));
  const auto layout = weight != nullptr ? output_channels(*node.proto, weight->dims) : std::nullopt;
  return layout && float_attribute(*node.proto, "beta", 1) == 1 &&
         channel_axis{element_count(layout->channels), 0, 2}.spread(known.beside(node.input(1), node.input(2)));
}

inline void split_gemms(const graph& input, const constants& known, const node_filter& /*allowed*/, builder& edit) {
  for (node_id id = 0; id < input.nodes().size(); ++id) {
    const auto& node = input.nodes()[id];
    const tensor* weight = known.find(node.input(known.find(node.input(1)) != nullptr ? 1 : 0));
    if (!is_op(*node.proto, "Gemm") || weight == nullptr || !is_quantizable(weight->type) || node.output(0) == none ||
        is_plain_gemm(node, known)) {
      continue;
    }
    const place where = edit.remove(id);
    const std::string& output = node.proto->output(0);
    proto::NodeProto* last = &edit.add(where, *node.proto);
    last->mutable_input()->DeleteSubrange(2, last->input_size() - 2);
    last->set_output(0, edit.fresh(output, "product"));
    remove_attribute(*last, "alpha");
    remove_attribute(*last, "beta");
    const auto times = [&](const std::string& value, std::string_view attribute) {
      const float factor = float_attribute(*node.proto, attribute, 1);
      if (factor == 1) return value;
      const std::string constant =
          edit.constant(edit.fresh(output, attribute), float_tensor(weight->type, {}, {factor}));
      last = &edit.add(where, "Mul", {value, constant}, edit.fresh(constant, "applied"));
      return last->output(0);
    };
    const std::string product = times(last->output(0), "alpha");
    if (node.input(2) != none) last = &edit.add(where, "Add", {product, times(node.proto->input(2), "beta")}, output);
    last->set_output(0, output);
  }
}

}  // namespace onnxq::detail
