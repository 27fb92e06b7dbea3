// The types that values are quantized to, as tags for templates.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "onnxq/core/element_type.hpp"
#include "onnxq/math/minifloat.hpp"

namespace onnxq {

/// The codes that a value may become, both ends included.
struct code_range {
  std::int32_t lowest;
  std::int32_t highest;
};

/// `code` holds one code. `storage` is the unit of an encoded array: for 4-bit types a byte of two codes,
/// the first in its low half.
template <element_type Type, std::integral Code>
struct integer_tag {
  static constexpr element_type type = Type;
  static constexpr std::size_t bits = bits_of(Type);
  static constexpr bool is_signed = std::is_signed_v<Code>;
  static constexpr auto highest = static_cast<std::int32_t>((std::uint64_t{1} << (is_signed ? bits - 1 : bits)) - 1);
  static constexpr code_range codes{is_signed ? -highest - 1 : 0, highest};
  using code = Code;
  using storage = std::conditional_t<(bits < 8), std::uint8_t, Code>;
};

template <element_type Type, float_format Format>
struct float8_tag {
  static constexpr element_type type = Type;
  static constexpr std::size_t bits = 8;
  static constexpr float_format format = Format;
  static constexpr code_range codes{0, 255};
  using code = std::uint8_t;
  using storage = std::uint8_t;
};

struct int4 : integer_tag<element_type::int4, std::int8_t> {};
struct uint4 : integer_tag<element_type::uint4, std::uint8_t> {};
struct int8 : integer_tag<element_type::int8, std::int8_t> {};
struct uint8 : integer_tag<element_type::uint8, std::uint8_t> {};
struct int16 : integer_tag<element_type::int16, std::int16_t> {};
struct uint16 : integer_tag<element_type::uint16, std::uint16_t> {};
/// For biases. As in ONNX, its zero point is always 0.
struct int32 : integer_tag<element_type::int32, std::int32_t> {};

struct float8_e4m3fn : float8_tag<element_type::float8_e4m3fn, float_format{8, 3, 7, 0x7E, 0x7F, false}> {};
struct float8_e4m3fnuz : float8_tag<element_type::float8_e4m3fnuz, float_format{8, 3, 8, 0x7F, 0x80, false}> {};
struct float8_e5m2 : float8_tag<element_type::float8_e5m2, float_format{8, 2, 15, 0x7B, 0x7F, true}> {};
struct float8_e5m2fnuz : float8_tag<element_type::float8_e5m2fnuz, float_format{8, 2, 16, 0x7F, 0x80, false}> {};

template <class Q>
concept integer_type = requires { Q::is_signed; };

template <class Q>
concept float8_type = requires { Q::format; } && Q::bits == 8;

template <class Q>
concept quant_type = integer_type<Q> || float8_type<Q>;

namespace detail {

/// Calls `call.template operator()<Q...>()` with the types that a model's scheme may have.
template <class Call>
constexpr auto with_model_types(const Call& call) {
  return call.template operator()<int8, uint8, int16, uint16, int4, uint4, float8_e4m3fn>();
}

}  // namespace detail

/// How many `Q::storage` hold `count` codes.
template <quant_type Q>
constexpr std::size_t storage_size(std::size_t count) {
  return byte_size(Q::type, count) / sizeof(typename Q::storage);
}

/// value = (code - zero_point) * scale
struct quant_params {
  float scale = 1;
  std::int32_t zero_point = 0;

  friend bool operator==(const quant_params&, const quant_params&) = default;
};

}  // namespace onnxq
