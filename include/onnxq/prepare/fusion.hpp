// What the passes share that replace several nodes by one operator.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <set>
#include <string_view>

#include "onnxq/model/builder.hpp"
#include "onnxq/prepare/constants.hpp"
#include "onnxq/prepare/value_types.hpp"

namespace onnxq::detail {

/// The node that alone reads the result of `id`; otherwise `none`.
inline node_id sole_successor(const graph& input, node_id id) {
  const value_id output = id != none ? input.nodes()[id].output(0) : none;
  return output != none ? input.sole_consumer(output) : none;
}

/// The value of a constant with one element, of a float type or, as exponents may be, an integer one.
inline std::optional<double> scalar_of(const tensor* values) {
  if (values == nullptr || values->size() != 1) return std::nullopt;
  if (is_quantizable(values->type)) return values->floats().front();
  const bool is_integer = values->type == element_type::int64 || values->type == element_type::int32;
  return is_integer ? std::optional(static_cast<double>(values->ints().front())) : std::nullopt;
}

/// Whether `value` surely has `rank` axes or more, so that broadcasting with a constant of that rank adds none.
inline bool has_rank(const graph& input, const constants& known, const value_types& types, value_id value,
                     std::size_t rank) {
  const auto reaches = [&](value_id id) { return known.find(id) != nullptr && known.find(id)->rank() >= rank; };
  const graph::node* biased = input.made_by(value, {"Add"});
  return rank == 0 || (biased != nullptr && std::ranges::any_of(biased->inputs, reaches)) ||
         (rank <= 3 && input.made_by(value, {"Conv"}) != nullptr) || types.rank(value).value_or(0) >= rank;
}

/// Replaces `members` by a node `op_type` on `operand`, which takes the name and output of the last of them. Returns
/// null, and does nothing, unless they are in one scope, may be changed, and only that output is read elsewhere.
inline proto::NodeProto* replace_nodes(const graph& input, const std::set<node_id>& members, const node_filter& allowed,
                                       builder& edit, std::string_view op_type, value_id operand) {
  const node_id last = *members.rbegin();
  const graph::node& result = input.nodes()[last];
  const auto is_inside = [&](const graph::use& use) { return members.contains(use.node); };
  for (const node_id id : members) {
    const auto& node = input.nodes()[id];
    if (node.scope != result.scope || node.output(0) == none || edit.is_removed(id) || !allowed(*node.proto) ||
        (id != last && !std::ranges::all_of(input.values()[node.output(0)].uses, is_inside)))
      return nullptr;
  }
  for (const node_id id : members) edit.remove(id);
  auto& fused = edit.add({result.scope, last}, op_type, {input.values()[operand].name}, result.proto->output(0));
  fused.set_name(result.proto->name());
  return &fused;
}

}  // namespace onnxq::detail
