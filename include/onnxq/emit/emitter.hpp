// The nodes and constants that depend on the quant type, for each format.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "onnxq/emit/site_writer.hpp"
#include "onnxq/rules/formats.hpp"

namespace onnxq::detail {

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

template <quant_type Q>
struct emitter<qdq, Q> {
  /// 13 has a scale for each channel, 19 has float8, and 21 the other widths.
  static constexpr std::int64_t least_opset = Q::bits != 8 ? 21 : 13 + (float8_type<Q> ? 6 : 0);

  static std::int32_t encode(float value, quant_params params) { return reference::encode<Q>(value, params); }

  /// A scalar constant.
  static std::string code(const site_writer& at, std::string_view role, std::int32_t value) {
    return at.constant(
        role, tensor::of(Q::type, {}, std::vector{static_cast<typename Q::storage>(Q::bits < 8 ? value & 15 : value)}));
  }

  static std::string quantize(site_writer& at, const std::string& values, const quantized_names& parts,
                              std::optional<std::int64_t> axis) {
    return along(at, at.op("QuantizeLinear", {values, parts.scale, parts.zero_point}, "codes"), axis);
  }

  static std::string dequantize(site_writer& at, const quantized_names& parts, std::optional<std::int64_t> axis) {
    std::string values = at.op("DequantizeLinear", {parts.codes, parts.scale}, "decoded");
    if (!parts.zero_point.empty()) at.last().add_input(parts.zero_point);
    return along(at, std::move(values), axis);
  }

  /// ONNX Runtime fuses a float8 pair with its neighbours as if it were int8, and then cannot load the model. A shield
  /// on each side of the pair keeps it from that.
  static std::string shield(site_writer& at, const std::string& values) {
    return float8_type<Q> ? at.shield(values) : values;
  }

 private:
  static std::string along(site_writer& at, std::string result, std::optional<std::int64_t> axis) {
    if (axis) set_attribute(at.last(), "axis", *axis);
    return result;
  }
};

/// The borders of a QOperator region are those of QDQ.
template <integer_type Q>
  requires(Q::bits == 8)
struct emitter<qoperator, Q> : emitter<qdq, Q> {};

template <integer_type Q>
  requires(Q::bits == 8)
struct emitter<integer_ops, Q> : emitter<qdq, Q> {
  /// That of DynamicQuantizeLinear. int8 could do with 10, but converting a model to 10 changes as much.
  static constexpr std::int64_t least_opset = 11;

  /// Encodes a float32 activation with its own range.
  static quantized_names activation(site_writer& at, const std::string& input) {
    if constexpr (Q::is_signed) {
      const std::string magnitude = at.op("ReduceMax", at.op("Abs", {input}, "abs"), "magnitude", "keepdims", 0);
      const std::string step = at.op("Div", {magnitude, at.scalar("highest", Q::codes.highest)}, "step");
      const std::string scale = at.op("Max", {step, at.scalar("least", std::numeric_limits<float>::min())}, "scale");
      return {at.op("QuantizeLinear", {input, scale, emitter::code(at, "zero_point", 0)}, "codes"), scale, ""};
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
template <class Format, class Call>
auto visit(element_type type, const Call& call) {
  if constexpr (std::same_as<Format, qdq>) {
    return with_model_types([&]<class... Q>() { return visit_among<Format, Q...>(type, call); });
  } else {
    return visit_among<Format, int8, uint8>(type, call);
  }
}

}  // namespace onnxq::detail
