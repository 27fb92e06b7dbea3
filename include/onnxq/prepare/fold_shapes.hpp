// Replaces the Shape of a weight by its value. The node would otherwise keep the float weight in the file.
#pragma once

#include <utility>

#include "onnxq/model/builder.hpp"
#include "onnxq/prepare/constants.hpp"

namespace onnxq::detail {

inline void fold_shapes(const graph& input, const constants& known, builder& edit) {
  for (node_id id = 0; id < input.nodes().size(); ++id) {
    const auto& node = input.nodes()[id];
    const tensor* dims = is_op(*node.proto, "Shape") ? known.find(node.output(0)) : nullptr;
    if (dims == nullptr || known.find(node.input(0))->is_small()) continue;
    const place where = edit.remove(id);
    const std::string& output = node.proto->output(0);
    edit.add(where, "Identity", {edit.constant(node.scope, edit.fresh(output, "value"), *dims)}, output);
  }
}

}  // namespace onnxq::detail
