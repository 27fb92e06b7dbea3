// The formats of a quantized model, and the number types that each accepts.
#pragma once

#include <cstdint>
#include <string_view>

#include "onnxq/kernels/scheme.hpp"
#include "onnxq/rules/lowering.hpp"

namespace onnxq {

/// The last two are weight-only: ONNX Runtime's operators for blocks, and blocked DequantizeLinear.
enum class model_format : std::uint8_t { integer_ops, qdq, qoperator, block_ops, block_qdq };

/// Dynamic quantization: integer operators, with activations measured and encoded at run time.
struct integer_ops {
  static constexpr model_format format = model_format::integer_ops;
};

/// Static quantization with QuantizeLinear and DequantizeLinear around float operators, which runtimes fuse.
struct qdq {
  static constexpr model_format format = model_format::qdq;
};

/// Static quantization with the fused QLinear operators.
struct qoperator {
  static constexpr model_format format = model_format::qoperator;
};

namespace detail {

constexpr bool is_byte(element_type type) { return type == element_type::int8 || type == element_type::uint8; }
constexpr bool is_word(element_type type) { return type == element_type::int16 || type == element_type::uint16; }

/// Why the types do not go together in that format; empty if they do.
constexpr std::string_view objection_to(model_format format, element_type activations, element_type weights) {
  constexpr element_type f8 = element_type::float8_e4m3fn;
  if (activations == element_type::int8 && weights == element_type::uint8)
    return "no runtime has kernels for that pair";
  if (is_byte(activations) && is_byte(weights)) return "";
  if (format == model_format::integer_ops) return "dynamic quantization takes only int8 and uint8";
  if (format == model_format::qoperator) return "the QOperator format takes only int8 and uint8";
  if (activations == f8 || weights == f8) return activations == weights ? "" : "float8 must be on both sides";
  if (!is_byte(activations) && !is_word(activations)) return "activations are 8 or 16-bit integers, or float8_e4m3fn";
  const bool known =
      is_byte(weights) || is_word(weights) || weights == element_type::int4 || weights == element_type::uint4;
  return known ? "" : "weights are 4, 8 or 16-bit integers, or float8_e4m3fn";
}

/// An activation is at most 255 steps from its zero point, and a weight 128 from a fixed one or else 255.
inline std::int64_t longest_sum(const scheme& weights) {
  return longest_uncentred_sum * (weights.fixed_zero_point() ? 2 : 1);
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
  const scheme_description given = chosen.description();
  const auto like_chosen = [&]<class P>(P) -> scheme {
    return P{given.reduced_range, given.pair_safe, given.minimum_range};
  };
  if (demand == weight_demand::unsigned_per_tensor) return like_chosen(asymmetric<uint8>{});
  if (demand == weight_demand::one_zero_point && given.type == element_type::int8)
    return like_chosen(symmetric<int8>{});
  return like_chosen(symmetric<uint8>{});
}

/// The scheme for weights that are only stored, or looked up: those take 8 bits whatever the recipe's kernels take.
inline scheme scheme_for_storage(const scheme& chosen) {
  static const scheme usual = symmetric<int8>{};
  return is_byte(chosen.type()) ? chosen : usual;
}

}  // namespace detail
}  // namespace onnxq
