// The nodes and constants that depend on the quant type, for each format.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "onnxq/emit/site_writer.hpp"
#include "onnxq/math/quant_types.hpp"

namespace onnxq {

/// The format of dynamic quantization: integer operators, with activations measured and encoded at run time.
struct integer_ops {};

namespace detail {

/// The names of a quantized tensor's parts. An empty `zero_point` means 0.
struct quantized_names {
  std::string codes;
  std::string scale;
  std::string zero_point;
};

template <class Format, quant_type Q>
struct emitter {
  static_assert(sizeof(Format) == 0, "onnxq: this format has no nodes for this quant type");
};

template <integer_type Q>
  requires(Q::bits == 8)
struct emitter<integer_ops, Q> {
  /// That of DynamicQuantizeLinear. int8 could do with 10, but converting a model to 10 changes as much.
  static constexpr std::int64_t least_opset = 11;

  static std::string zero_point(const site_writer& at, std::int32_t value) {
    return at.constant("zero_point", tensor::of(Q::type, {}, std::vector{static_cast<typename Q::code>(value)}));
  }

  /// Encodes a float32 activation with its own range.
  static quantized_names activation(site_writer& at, const std::string& input) {
    if constexpr (Q::is_signed) {
      const std::string magnitude = at.op("ReduceMax", at.op("Abs", {input}, "abs"), "magnitude", "keepdims", 0);
      const std::string step = at.op("Div", {magnitude, at.scalar("highest", Q::codes.highest)}, "step");
      const std::string scale = at.op("Max", {step, at.scalar("least", std::numeric_limits<float>::min())}, "scale");
      return {at.op("QuantizeLinear", {input, scale, zero_point(at, 0)}, "codes"), scale, ""};
    } else {
      quantized_names parts{at.op("DynamicQuantizeLinear", {input}, "codes"), at.fresh("scale"),
                            at.fresh("zero_point")};
      at.last().add_output(parts.scale);
      at.last().add_output(parts.zero_point);
      return parts;
    }
  }

  /// Decodes to float32 with parameters that broadcast. ONNX Runtime would run a DequantizeLinear at every inference;
  /// these nodes it folds as it loads, so the float operator after them is as fast as it was.
  static std::string decoded(site_writer& at, const quantized_names& parts) {
    std::string steps = at.cast(parts.codes, Q::type, element_type::float32);
    if (!parts.zero_point.empty())
      steps = at.op("Sub", {steps, at.cast(parts.zero_point, Q::type, element_type::float32)}, "steps");
    return at.op("Mul", {steps, parts.scale}, "decoded");
  }
};

template <class Format, class First, class... Rest, class Call>
auto visit_among(element_type type, const Call& call) {
  if (type == First::type) return call(emitter<Format, First>{});
  if constexpr (sizeof...(Rest) > 0) {
    return visit_among<Format, Rest...>(type, call);
  } else {
    fail("this format has no nodes for ", name_of(type));
  }
}

/// The bridge from run time to compile time: calls `call` with the emitter for `type`.
template <std::same_as<integer_ops> Format, class Call>
auto visit(element_type type, const Call& call) {
  return visit_among<Format, int8, uint8>(type, call);
}

}  // namespace detail
}  // namespace onnxq
