// Relu and Clip, which a QuantizeLinear can do by saturating.
#pragma once

#include <limits>
#include <optional>

#include "onnxq/math/policies.hpp"
#include "onnxq/prepare/constants.hpp"

namespace onnxq::detail {

/// The bounds of a Relu, or of a Clip with constant ones. Nothing for any other node.
inline std::optional<value_range> clamp_bounds(const graph::node& node, const constants& known) {
  constexpr float open = std::numeric_limits<float>::infinity();
  if (node.output(0) == none) return std::nullopt;
  if (is_op(*node.proto, "Relu")) return value_range{0, open};
  if (!is_op(*node.proto, "Clip")) return std::nullopt;
  value_range bounds{float_attribute(*node.proto, "min", -open), float_attribute(*node.proto, "max", open)};
  for (const int slot : {1, 2}) {
    if (node.input(slot) == none) continue;
    const tensor* given = known.find(node.input(slot));
    if (given == nullptr || !is_quantizable(given->type) || given->size() != 1) return std::nullopt;
    (slot == 1 ? bounds.min : bounds.max) = given->floats().front();
  }
  return bounds.min <= bounds.max ? std::optional(bounds) : std::nullopt;
}

}  // namespace onnxq::detail
