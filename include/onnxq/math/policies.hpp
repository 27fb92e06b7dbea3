// Policies turn a range of values into a scale and a zero point. The type picks the formula; members hold the numbers.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <string_view>

#include "onnxq/core/error.hpp"
#include "onnxq/math/quant_types.hpp"

namespace onnxq {

/// The extremes of some values. The default is the range of none.
struct value_range {
  float min = std::numeric_limits<float>::infinity();
  float max = -std::numeric_limits<float>::infinity();
  /// max |w[2k] + w[2k+1]| along the reduction axis for the weights of an integer product; otherwise 0.
  float pair_sum = 0;
  /// Static quantization to float8 measures it; otherwise 0.
  float root_mean_square = 0;

  void merge(const value_range& other) {
    min = std::min(min, other.min);
    max = std::max(max, other.max);
    pair_sum = std::max(pair_sum, other.pair_sum);
  }
  [[nodiscard]] float magnitude() const { return std::max({-min, max, 0.0F}); }
  [[nodiscard]] bool has_nan() const { return std::isnan(min) || std::isnan(max); }

  friend bool operator==(const value_range&, const value_range&) = default;
};

/// A policy names its quant type and maps a range to parameters. It may also have `code_range codes() const`, to use
/// fewer codes than the type has, and `std::int32_t zero_point() const`, if that never varies.
template <class P>
concept policy = quant_type<typename P::type> && requires(const P& p, const value_range& range) {
  { p(range) } -> std::same_as<quant_params>;
};

namespace detail {

struct interval {
  double low;
  double high;

  [[nodiscard]] double magnitude() const { return std::max(-low, high); }
};

/// `range` widened to hold zero, which must be exact for padding, and then upward to `minimum` in width.
inline interval widened(const value_range& range, float minimum) {
  const double low = std::min(range.min, 0.0F);
  const double high = std::max(range.max, 0.0F);
  if (!std::isfinite(high - low)) fail("a range that holds NaN or infinity has no scale");
  return {low, std::max<double>(high, static_cast<float>(low + minimum))};
}

/// A step too small for a normal float means that every value is as good as zero, and any scale serves.
inline bool is_degenerate(double scale) { return scale < std::numeric_limits<float>::min(); }
inline float as_scale(double scale) { return is_degenerate(scale) ? 1.0F : static_cast<float>(scale); }

inline double steps_in(code_range codes) { return static_cast<double>(codes.highest) - codes.lowest; }

/// One bit fewer. Signed types of 8 bits or more stay centred: int8 gives -64..64.
template <integer_type Q>
constexpr code_range reduced_codes() {
  constexpr std::int32_t lowest = Q::codes.lowest / 2;
  return {lowest, Q::is_signed && Q::bits >= 8 ? -lowest : Q::codes.highest / 2};
}

}  // namespace detail

/// scale = 2 max|x| / (highest - lowest), with zero at the middle code.
///
/// x86 kernels without VNNI add two neighbouring uint8 x int8 products in 16 bits and saturate. That is exact when
/// |q[2k] + q[2k+1]| <= 128, which rounding keeps if scale >= pair_sum / 127. `pair_safe` applies this bound to int8.
template <class Q>
struct symmetric {
  static_assert(integer_type<Q>, "onnxq: symmetric takes an integer quant type, such as onnxq::int8");
  using type = Q;
  static constexpr std::string_view name = "symmetric";

  bool reduced_range = false;
  bool pair_safe = true;
  float minimum_range = 0;

  [[nodiscard]] constexpr code_range codes() const {
    if (reduced_range) return detail::reduced_codes<Q>();
    return Q::is_signed && Q::bits >= 8 ? code_range{-Q::codes.highest, Q::codes.highest} : Q::codes;
  }

  [[nodiscard]] constexpr std::int32_t zero_point() const { return Q::is_signed ? 0 : (codes().highest / 2) + 1; }

  quant_params operator()(const value_range& range) const {
    const double magnitude = detail::widened(range, minimum_range).magnitude();
    double scale = 2 * magnitude / detail::steps_in(codes());
    if (std::same_as<Q, int8> && pair_safe) {
      scale = std::max(scale, std::min<double>(range.pair_sum, 2 * magnitude) / (reduced_range ? 128 : 127));
    }
    return {detail::as_scale(scale), zero_point()};
  }
};

/// scale = (max - min) / (highest - lowest), zero_point = round(lowest - min / scale).
///
/// The zero point adds to both codes of a pair (see `symmetric`), so pair-safe int8 weights use the codes -63..63,
/// where one code of rounding still keeps the bound.
template <class Q>
struct asymmetric {
  static_assert(integer_type<Q>, "onnxq: asymmetric takes an integer quant type, such as onnxq::uint8");
  static_assert(!std::same_as<Q, int32>, "onnxq: int32 has no zero point; use symmetric<int32>");
  using type = Q;
  static constexpr std::string_view name = "asymmetric";

  bool reduced_range = false;
  bool pair_safe = true;
  float minimum_range = 0;

  [[nodiscard]] constexpr code_range codes() const { return reduced_range ? detail::reduced_codes<Q>() : Q::codes; }

  quant_params operator()(const value_range& range) const {
    const bool paired = std::same_as<Q, int8> && pair_safe && !reduced_range && range.pair_sum > 0;
    const code_range used = paired ? code_range{-63, 63} : codes();
    const auto [low, high] = detail::widened(range, minimum_range);
    // The width is rounded to float32, as ONNX Runtime's quantizer does, wherever it fits.
    const double width = high - low > std::numeric_limits<float>::max() ? high - low : static_cast<float>(high - low);
    const double scale = width / detail::steps_in(used);
    if (detail::is_degenerate(scale)) return {};
    return {static_cast<float>(scale), static_cast<std::int32_t>(std::nearbyint(used.lowest - (low / scale)))};
  }
};

/// scale = max|x| / the format's largest finite value.
template <class Q>
struct float8 {
  static_assert(float8_type<Q>, "onnxq: float8 takes a float8 quant type, such as onnxq::float8_e4m3fn");
  using type = Q;
  static constexpr std::string_view name = "maximum";

  float minimum_range = 0;

  [[nodiscard]] constexpr std::int32_t zero_point() const { return 0; }

  quant_params operator()(const value_range& range) const {
    static const double largest = Q::format.value_of(Q::format.largest);
    return {detail::as_scale(detail::widened(range, minimum_range).magnitude() / largest), 0};
  }
};

/// scale = the deviation of the values / that of the format's own finite values, so E4M3FN saturates at 4.5 deviations.
/// Both are taken about zero, so that a large mean counts too. If it was not measured, this is `float8`.
template <class Q>
struct float8_deviation {
  static_assert(float8_type<Q>, "onnxq: float8_deviation takes a float8 quant type, such as onnxq::float8_e4m3fn");
  using type = Q;
  static constexpr std::string_view name = "deviation";

  [[nodiscard]] constexpr std::int32_t zero_point() const { return 0; }

  quant_params operator()(const value_range& range) const {
    static const double spread = [] {
      double squares = 0;
      for (std::uint32_t code = 0; code <= Q::format.largest; ++code) squares += std::pow(Q::format.value_of(code), 2);
      return std::sqrt(squares / (Q::format.largest + 1));
    }();
    return range.root_mean_square > 0 ? quant_params{detail::as_scale(range.root_mean_square / spread), 0}
                                      : float8<Q>{}(range);
  }
};

}  // namespace onnxq
