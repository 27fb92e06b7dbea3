// What the operators of weight-only models accept.
#pragma once

#include <cstdint>
#include <string_view>

#include "onnxq/kernels/block_stream.hpp"
#include "onnxq/rules/formats.hpp"

namespace onnxq::detail {

/// Why that weight-only format has no operator for the type; empty if it has one.
constexpr std::string_view objection_to(model_format format, block_type type) {
  if (format == model_format::block_qdq)
    return facts_of(type).element == element_type::undefined ? "it needs the QOperator format" : "";
  return type == block_type::float8_e4m3fn ? "it needs the QDQ format" : "";
}

constexpr block_layout layout_for(model_format format, block_type type) {
  if (format == model_format::block_qdq) return block_layout::columns;
  return facts_of(type).grid == block_grid::codebook ? block_layout::flat : block_layout::rows;
}

/// MatMulNBits has kernels for these, in integers and for float16. Other types it decodes whole, to float32.
constexpr bool has_fast_kernels(block_type type) {
  return facts_of(type).element != element_type::undefined && type != block_type::float8_e4m3fn;
}

/// The nearest type whose rows can be looked up.
constexpr block_type type_for_tables(block_type type) {
  if (has_fast_kernels(type)) return type;
  if (type == block_type::float8_e4m3fn) return block_type::int8;
  return type == block_type::int2 ? block_type::int4 : block_type::uint4;
}

/// The oldest opset for a node: 21 has blocked DequantizeLinear, and 11 a Slice that counts axes from the end.
inline std::int64_t least_block_opset(model_format format, const block_form& form) {
  if (format == model_format::block_qdq) return 21;
  return form.is_lookup ? 11 : 0;
}

}  // namespace onnxq::detail
