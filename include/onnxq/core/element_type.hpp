// ONNX's element types, without protobuf.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "onnxq/core/shape.hpp"

namespace onnxq {

static_assert(std::endian::native == std::endian::little && sizeof(std::size_t) == 8,
              "onnxq needs a 64-bit little-endian machine");

/// The values are those of onnx::TensorProto::DataType. Types that onnxq only copies have no name here.
enum class element_type : std::int32_t {  // NOLINT(performance-enum-size): holds whatever a file says
  undefined = 0,
  float32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  boolean = 9,
  float16 = 10,
  float64 = 11,
  bfloat16 = 16,
  float8_e4m3fn = 17,
  float8_e4m3fnuz = 18,
  float8_e5m2 = 19,
  float8_e5m2fnuz = 20,
  uint4 = 21,
  int4 = 22,
};

namespace detail {

struct element_facts {
  std::string_view name;
  std::size_t bits;
};

constexpr element_facts facts_of(element_type type) {
  constexpr auto table = std::to_array<element_facts>({
      {"undefined", 0},
      {"float32", 32},
      {"uint8", 8},
      {"int8", 8},
      {"uint16", 16},
      {"int16", 16},
      {"int32", 32},
      {"int64", 64},
      {"string", 0},
      {"bool", 8},
      {"float16", 16},
      {"float64", 64},
      {"uint32", 32},
      {"uint64", 64},
      {"complex64", 64},
      {"complex128", 128},
      {"bfloat16", 16},
      {"float8_e4m3fn", 8},
      {"float8_e4m3fnuz", 8},
      {"float8_e5m2", 8},
      {"float8_e5m2fnuz", 8},
      {"uint4", 4},
      {"int4", 4},
      {"float4_e2m1", 4},
      {"float8_e8m0", 8},
      {"uint2", 2},
      {"int2", 2},
  });
  const auto index = static_cast<std::size_t>(type);
  return index < table.size() ? table[index] : element_facts{"unknown", 0};
}

}  // namespace detail

constexpr std::string_view name_of(element_type type) { return detail::facts_of(type).name; }

/// The width of one element; 0 for strings and unknown types.
constexpr std::size_t bits_of(element_type type) { return detail::facts_of(type).bits; }

/// The size of `count` packed elements.
constexpr std::size_t byte_size(element_type type, std::size_t count) {
  return detail::divide_up(count * bits_of(type), 8);
}

/// True for the types that onnxq quantizes from.
constexpr bool is_quantizable(element_type type) {
  return type == element_type::float32 || type == element_type::float16 || type == element_type::bfloat16;
}

namespace detail {

/// Of 16 bits or more.
constexpr bool is_float(element_type type) { return is_quantizable(type) || type == element_type::float64; }

}  // namespace detail

}  // namespace onnxq
