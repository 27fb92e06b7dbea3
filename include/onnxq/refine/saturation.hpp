// Narrows the range of a value to where its readers tell values apart. HardSwish gives 0 for all below -3, so codes
// spent there would be wasted.
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <string_view>
#include <utility>

#include "onnxq/plan/recipe.hpp"
#include "onnxq/refine/observations.hpp"

namespace onnxq::detail {

/// The values of the input `id` beyond which a node's result, or that of the gated product or the Relu after it,
/// changes by less than 10^-4.
inline value_range live_range(const graph& input, const observations& seen, const graph::node& node, value_id id) {
  constexpr float open = std::numeric_limits<float>::infinity();
  constexpr float silu_end = -12;
  const auto node_at = [&](node_id at, std::string_view op_type) {
    return at != none && is_op(*input.nodes()[at].proto, op_type) ? &input.nodes()[at] : nullptr;
  };
  const auto of_hard_sigmoid = [](const graph::node& gate) {
    const float slope = float_attribute(*gate.proto, "alpha", 0.2F);
    const float middle = float_attribute(*gate.proto, "beta", 0.5F);
    return slope > 0 ? value_range{-middle / slope, (1 - middle) / slope} : value_range{-open, open};
  };
  const node_id next = node.output(0) != none ? input.sole_consumer(node.output(0)) : none;
  if (is_op(*node.proto, "HardSigmoid")) return of_hard_sigmoid(node);
  if (is_op(*node.proto, "HardSwish")) return {-3, open};
  if (is_op(*node.proto, "Gelu")) return {-4.5F, open};
  if (const auto* product = node_at(next, "Mul"); product != nullptr && is_op(*node.proto, "Sigmoid"))
    return {std::ranges::count(product->inputs, id) > 0 ? silu_end : -open, open};

  const value_id other = node.input(node.input(0) == id ? 1 : 0);
  if (other == none) return {-open, open};
  if (is_op(*node.proto, "Add") && node_at(next, "Relu") != nullptr && seen.find(other) != nullptr)
    return {-std::max(seen.find(other)->extremes().max, 0.0F), open};
  const node_id gate = is_op(*node.proto, "Mul") ? input.values()[other].producer : none;
  if (gate == none || input.nodes()[gate].input(0) != id) return {-open, open};
  if (node_at(gate, "HardSigmoid") != nullptr) return {of_hard_sigmoid(input.nodes()[gate]).min, open};
  return {node_at(gate, "Sigmoid") != nullptr ? silu_end : -open, open};
}

/// The statistics with `bounds` as their range, which no method then clips further.
inline tensor_statistics within(const tensor_statistics& before, value_range bounds) {
  tensor_record after = before.record();
  after.values.range = bounds;
  after.given = true;
  after.bins.reset();
  for (std::size_t at = 0; after.channels && at < after.channels->size(); ++at) {
    after.channels->min[at] = std::clamp(after.channels->min[at], bounds.min, bounds.max);
    after.channels->max[at] = std::clamp(after.channels->max[at], bounds.min, bounds.max);
  }
  return tensor_statistics(std::move(after));
}

/// The range that the recipe's method gives, before it is centred.
inline value_range chosen_range(const tensor_statistics& seen, const recipe& wanted) {
  calibration method = wanted.calibration;
  method.symmetric = false;
  return seen.range(method, std::size_t{1} << bits_of(wanted.activations.type()));
}

inline statistics without_dead_ranges(const graph& input, const statistics& gathered, const recipe& wanted) {
  statistics result = gathered;
  const observations seen(input, gathered);
  for (value_id id = 0; id < input.values().size(); ++id) {
    const tensor_statistics* found = seen.find(id);
    if (found == nullptr || found->count() == 0 || input.values()[id].uses.empty()) continue;
    value_range live;
    for (const graph::use& use : input.values()[id].uses)
      live.merge(use.node != none ? live_range(input, seen, input.nodes()[use.node], id) : found->extremes());
    if (live.min <= found->extremes().min && live.max >= found->extremes().max) continue;
    const value_range range = chosen_range(*found, wanted);
    // Rounding the zero point moves the ends by up to half a step, which must not bring them back inside.
    const float slack = (std::min(range.max, live.max) - std::max(range.min, live.min)) / 256;
    if (slack > 0) {
      result.tensors.at(seen.key(id)) =
          within(*found, {std::max(range.min, live.min - slack), std::min(range.max, live.max + slack)});
    }
  }
  return result;
}

}  // namespace onnxq::detail
