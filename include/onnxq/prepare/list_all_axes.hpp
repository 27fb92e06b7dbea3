// Gives a Pad or Resize that names its axes a value for every axis instead. ONNX Runtime moves channels last around
// integer convolutions, and gets the short form wrong when it does.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/model/builder.hpp"
#include "onnxq/prepare/constants.hpp"
#include "onnxq/prepare/shield_resizes.hpp"
#include "onnxq/prepare/value_types.hpp"

namespace onnxq::detail {

/// The axes that the node names, if they can be spelled out; otherwise none.
inline shape named_axes(const graph::node& node, const constants& known) {
  if (is_op(*node.proto, "Pad"))
    return known.find(node.input(3)) != nullptr ? known.find(node.input(3))->ints() : shape();
  return is_op(*node.proto, "Resize") && !ties_axes(*node.proto) ? ints_attribute(*node.proto, "axes") : shape();
}

inline void list_all_axes(const graph& input, const constants& known, const node_filter& /*allowed*/, builder& edit) {
  const value_types types(input);
  for (node_id id = 0; id < input.nodes().size(); ++id) {
    const auto& node = input.nodes()[id];
    shape places = named_axes(node, known);
    const bool pads = is_op(*node.proto, "Pad");
    const int slot = pads ? 1 : 2 + (node.input(3) != none ? 1 : 0);  // the pads, the scales or the sizes
    const auto rank =
        places.empty() || node.input(0) == none || node.input(slot) == none ? std::nullopt : types.rank(node.input(0));
    if (!rank) continue;
    for (auto& axis : places) axis = static_cast<std::int64_t>(axis_index(axis, *rank));
    for (const auto axis : pads ? places : shape()) places.push_back(axis + static_cast<std::int64_t>(*rank));

    const place where = edit.remove(id);
    const auto fresh = [&](std::string_view role) { return edit.fresh(label_of(*node.proto), role); };
    const tensor neutral =
        pads ? tensor::of_ints(shape(2 * *rank))
             : float_tensor(element_type::float32, {static_cast<std::int64_t>(*rank)}, std::vector(*rank, 1.0F));
    const std::string others = slot == 3 ? edit.add(where, "Shape", {node.proto->input(0)}, fresh("others")).output(0)
                                         : edit.constant(fresh("others"), neutral);
    const std::string indices = edit.constant(fresh("places"), tensor::of_ints(places));
    proto::NodeProto whole = *node.proto;
    whole.set_input(slot,
                    edit.add(where, "ScatterElements", {others, indices, whole.input(slot)}, fresh("all")).output(0));
    remove_attribute(whole, "axes");
    // A Resize has a region for just its axes too, which it does not use.
    pads ? whole.mutable_input()->RemoveLast() : whole.set_input(1, "");
    edit.add(where, std::move(whole));
  }
}

}  // namespace onnxq::detail
