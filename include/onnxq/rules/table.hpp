// The operator table, and the number formats that the integer operators accept.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "onnxq/kernels/scheme.hpp"
#include "onnxq/rules/products.hpp"
#include "onnxq/rules/recurrent.hpp"
#include "onnxq/rules/transformer.hpp"

namespace onnxq::detail {

struct operator_rule {
  std::string_view domain;
  std::string_view op_type;
  rule lower;
};

inline constexpr auto operator_rules = std::to_array<operator_rule>({
    {"", "MatMul", rules::matmul},
    {"", "Gemm", rules::matmul},
    {"", "Conv", rules::conv},
    {"", "ConvTranspose", rules::conv},
    {"", "Gather", rules::gather},
    {"", "LSTM", rules::lstm},
    {"", "GRU", rules::recurrent},
    {"", "RNN", rules::recurrent},
    {"com.microsoft", "Attention", rules::attention},
    {"com.microsoft", "EmbedLayerNormalization", rules::embed_layer_norm},
});

/// Null if the table has no row for the node.
inline rule rule_for(const proto::NodeProto& node) {
  const std::string_view domain = is_standard(node.domain()) ? std::string_view() : node.domain();
  for (const operator_rule& row : operator_rules) {
    if (row.op_type == node.op_type() && row.domain == domain) return row.lower;
  }
  return nullptr;
}

/// The pairs of types that dynamic quantization runs with.
constexpr bool is_dynamic_pair(element_type activations, element_type weights) {
  const bool known = activations == element_type::uint8 || activations == element_type::int8;
  return known && (weights == element_type::int8 || (weights == element_type::uint8 && activations == weights));
}

/// An activation is at most 255 steps from its zero point, and a weight 128 from a fixed one or else 255.
inline std::int64_t longest_sum(const scheme& weights) {
  return rules::longest_uncentred_sum * (weights.fixed_zero_point() ? 2 : 1);
}

/// The demand that is left once `chosen` is taken into account: `any` if that meets it.
inline weight_demand unmet(weight_demand demand, const scheme& chosen) {
  const bool fixed = chosen.fixed_zero_point().has_value();
  const bool met = (demand == weight_demand::one_zero_point && fixed) ||
                   (demand == weight_demand::one_unsigned_point && fixed && chosen.type() == element_type::uint8);
  return met ? weight_demand::any : demand;
}

/// The scheme nearest to `chosen` that meets an unmet demand.
inline scheme scheme_for(weight_demand demand, const scheme& chosen) {
  if (demand == weight_demand::any) return chosen;
  if (demand == weight_demand::unsigned_per_tensor) return asymmetric<uint8>{};
  if (demand == weight_demand::one_zero_point && chosen.type() == element_type::int8) return symmetric<int8>{};
  return symmetric<uint8>{};
}

}  // namespace onnxq::detail
