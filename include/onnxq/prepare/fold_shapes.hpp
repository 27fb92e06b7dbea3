// Rewrites the nodes that read only the shape or type of a weight. They would otherwise keep it in the file as floats.
#pragma once

#include <cstdint>
#include <string>

#include "onnxq/model/builder.hpp"
#include "onnxq/prepare/constants.hpp"

namespace onnxq::detail {

inline void fold_shapes(const graph& input, const constants& known, const node_filter& /*allowed*/, builder& edit) {
  const auto is_large = [&](value_id id) { return known.find(id) != nullptr && !known.find(id)->is_small(); };
  for (node_id id = 0; id < input.nodes().size(); ++id) {
    const auto& node = input.nodes()[id];
    const tensor* result = known.find(node.output(0));
    if (result != nullptr && (is_op(*node.proto, "Shape") || is_op(*node.proto, "Size")) && is_large(node.input(0))) {
      const std::string& output = node.proto->output(0);
      edit.add(edit.remove(id), "Identity", {edit.constant(edit.fresh(output, "value"), *result)}, output);
    } else if (is_op(*node.proto, "CastLike") && node.inputs.size() == 2 && is_large(node.input(1))) {
      proto::NodeProto& cast = edit.add(edit.remove(id), *node.proto);
      cast.set_op_type("Cast");
      cast.mutable_input()->RemoveLast();
      set_attribute(cast, "to", static_cast<std::int32_t>(known.find(node.input(1))->type));
    }
  }
}

}  // namespace onnxq::detail
