// Keeps ONNX Runtime from moving a Transpose across a Resize that would then fail.
//
// It moves those that it puts around integer convolutions and, from opset 19 on, more of a model's own. A Flatten stops
// them, and a Reshape undoes that.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "onnxq/model/builder.hpp"
#include "onnxq/prepare/constants.hpp"
#include "onnxq/prepare/value_types.hpp"

namespace onnxq::detail {

/// True if the values that a Resize has for its axes cannot be spelled out for all of them.
inline bool ties_axes(const proto::NodeProto& node) {
  return text_attribute(node, "keep_aspect_ratio_policy").starts_with("not_") ||
         text_attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize";
}

/// With its channels last, a cubic Resize can only enlarge, a linear one cannot scale them, and `axes` are misread.
inline bool needs_channels_first(const graph::node& node, const constants& known, const value_types& types) {
  shape axes = ints_attribute(*node.proto, "axes");
  if (!axes.empty() && ties_axes(*node.proto)) return true;
  const std::string_view mode = text_attribute(*node.proto, "mode");
  const tensor* scales = known.find(node.input(2));
  if (mode == "cubic" && int_attribute(*node.proto, "antialias", 0) == 0 &&
      (scales == nullptr || scales->extremes().min < 1))
    return true;
  const tensor* given = scales != nullptr ? scales : known.find(node.input(3));
  if (axes.empty()) axes = {0, 1, 2, 3};
  if (mode.empty() || mode == "nearest" || given == nullptr || given->size() != axes.size()) return false;
  const auto at = static_cast<std::size_t>(
      std::ranges::find_if(axes, [](auto axis) { return axis == 1 || axis == -3; }) - axes.begin());
  if (at == axes.size()) return false;
  if (scales != nullptr) return scales->floats()[at] != 1;
  const std::int64_t channels = types.length(node.input(0), 3);
  return channels > 0 && given->ints()[at] != channels;
}

inline graph shield_resizes(graph input) {
  const auto is_resize = [](const graph::node& node) { return is_op(*node.proto, "Resize") && node.input(0) != none; };
  if (std::ranges::none_of(input.nodes(), is_resize)) return input;
  const constants known(input);
  const value_types types(input);
  builder edit(input);
  for (node_id id = 0; id < input.nodes().size(); ++id) {
    const graph::node& node = input.nodes()[id];
    if (!is_resize(node) || !needs_channels_first(node, known, types)) continue;
    const graph::node* before = input.made_by(node.input(0), {"Reshape"});
    if (before != nullptr && input.made_by(before->input(0), {"Flatten"}) != nullptr) continue;
    const place where = edit.remove(id);
    const std::string& read = node.proto->input(0);
    const std::string flat = edit.add(where, "Flatten", {read}, edit.fresh(read, "flat")).output(0);
    const std::string dims = edit.add(where, "Shape", {read}, edit.fresh(read, "shape")).output(0);
    const std::string same = edit.add(where, "Reshape", {flat, dims}, edit.fresh(read, "shielded")).output(0);
    edit.add(where, *node.proto).set_input(0, same);
  }
  return edit.empty() ? std::move(input) : graph(std::move(edit).apply());
}

}  // namespace onnxq::detail
