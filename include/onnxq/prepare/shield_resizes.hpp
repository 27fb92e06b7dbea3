// Keeps ONNX Runtime from moving a Transpose across a cubic Resize, which with its channels last can only enlarge.
//
// It moves those that it puts around integer convolutions and, from opset 19 on, more of a model's own. A Flatten stops
// them, and a Reshape undoes that.
#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include "onnxq/model/builder.hpp"
#include "onnxq/prepare/constants.hpp"

namespace onnxq::detail {

inline bool is_cubic_without_antialias(const proto::NodeProto& node) {
  const auto* mode = is_op(node, "Resize") ? find_attribute(node, "mode") : nullptr;
  return mode != nullptr && mode->s() == "cubic" && int_attribute(node, "antialias", 0) == 0;
}

inline graph shield_resizes(graph input) {
  if (std::ranges::none_of(input.nodes(), [](const auto& node) { return is_cubic_without_antialias(*node.proto); }))
    return input;
  const constants known(input);
  builder edit(input);
  for (node_id id = 0; id < input.nodes().size(); ++id) {
    const graph::node& node = input.nodes()[id];
    if (!is_cubic_without_antialias(*node.proto) || node.input(0) == none) continue;
    const tensor* scales = known.find(node.input(2));
    const bool enlarges = scales != nullptr && scales->size() > 0 && scales->extremes().min >= 1;
    const graph::node* before = input.made_by(node.input(0), {"Reshape"});
    if (enlarges || (before != nullptr && input.made_by(before->input(0), {"Flatten"}) != nullptr)) continue;
    const place where = edit.remove(id);
    const std::string& read = node.proto->input(0);
    const std::string flat = edit.add(where, "Flatten", {read}, edit.fresh(read, "flat")).output(0);
    const std::string dims = edit.add(where, "Shape", {read}, edit.fresh(read, "shape")).output(0);
    const std::string same = edit.add(where, "Reshape", {flat, dims}, edit.fresh(read, "shielded")).output(0);
    edit.add(where, *node.proto).set_input(0, same);
  }
  return graph(std::move(edit).apply());
}

}  // namespace onnxq::detail
