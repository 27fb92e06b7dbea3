// Binary floats narrower than float32: float16, bfloat16 and the four float8 formats.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>

#include "onnxq/core/element_type.hpp"

namespace onnxq {

/// A sign bit, an exponent field e and a mantissa field m of M bits. The magnitude is
///
///     (1 + m / 2^M) * 2^(e - bias)   when e > 0
///          m / 2^M  * 2^(1 - bias)   when e = 0
struct float_format {
  unsigned bits;
  unsigned mantissa_bits;
  int bias;
  std::uint32_t largest;  ///< Code of the largest finite value. Codes above it are infinity or NaN.
  std::uint32_t nan;      ///< The code written for NaN.
  bool has_infinity;      ///< If so, its code follows `largest`.

  [[nodiscard]] constexpr std::uint32_t sign() const { return 1U << (bits - 1); }

  /// The "UZ" formats spend the code of -0 on NaN.
  [[nodiscard]] constexpr bool has_negative_zero() const { return nan != sign(); }

  [[nodiscard]] float value_of(std::uint32_t code) const {
    const std::uint32_t magnitude = code & (sign() - 1);
    const std::uint32_t one = 1U << mantissa_bits;
    const auto exponent = static_cast<int>(magnitude >> mantissa_bits);
    const auto significand = static_cast<float>((magnitude & (one - 1)) | (exponent > 0 ? one : 0));
    float value = std::ldexp(significand, std::max(exponent, 1) - bias - static_cast<int>(mantissa_bits));
    if (has_infinity && magnitude == largest + 1) {
      value = std::numeric_limits<float>::infinity();
    } else if (code == nan || magnitude > largest) {
      return std::numeric_limits<float>::quiet_NaN();
    }
    return (code & sign()) != 0 ? -value : value;
  }

  /// The nearest code, ties to even. Magnitudes that round past the code `ceiling` become it.
  [[nodiscard]] std::uint32_t code_of(float value, std::uint32_t ceiling) const {
    if (std::isnan(value)) return nan;
    std::uint32_t magnitude = ceiling;
    if (std::isfinite(value)) {
      const int exponent = std::max(value == 0 ? -bias : std::ilogb(value), 1 - bias);
      const float steps = std::nearbyint(std::ldexp(std::fabs(value), static_cast<int>(mantissa_bits) - exponent));
      // `steps` includes the leading one, which carries into the exponent field.
      const auto binade = static_cast<std::uint32_t>(exponent + bias - 1) << mantissa_bits;
      magnitude = std::min(binade + static_cast<std::uint32_t>(steps), ceiling);
    }
    return std::signbit(value) && (magnitude != 0 || has_negative_zero()) ? magnitude | sign() : magnitude;
  }
};

/// A 16-bit float as it is stored.
template <element_type Type, float_format Format>
struct half_float {
  static constexpr element_type type = Type;
  static constexpr float_format format = Format;

  std::uint16_t bits;

  /// Rounds to nearest, ties to even; overflow gives infinity.
  static half_float from(float value) {
    return {static_cast<std::uint16_t>(format.code_of(value, format.largest + 1))};
  }
  explicit operator float() const { return format.value_of(bits); }
};

using float16 = half_float<element_type::float16, float_format{16, 10, 15, 0x7BFF, 0x7E00, true}>;
using bfloat16 = half_float<element_type::bfloat16, float_format{16, 7, 127, 0x7F7F, 0x7FC0, true}>;

/// What the kernels quantize from.
template <class T>
concept source_float = std::same_as<T, float> || std::same_as<T, float16> || std::same_as<T, bfloat16>;

}  // namespace onnxq
