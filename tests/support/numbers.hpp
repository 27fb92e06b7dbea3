// Seeded values, and running a check on every SIMD target.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <onnxq/kernels.hpp>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace test {

inline constexpr float infinity = std::numeric_limits<float>::infinity();

inline std::vector<float> gaussian(std::size_t count, unsigned seed, float deviation = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  std::ranges::generate(values, [&] { return normal(random); });
  return values;
}

/// Equal bit for bit, except that any NaN equals any other.
inline bool same_floats(std::span<const float> left, std::span<const float> right) {
  return std::ranges::equal(left, right, [](float a, float b) {
    return std::bit_cast<std::uint32_t>(a) == std::bit_cast<std::uint32_t>(b) || (std::isnan(a) && std::isnan(b));
  });
}

/// Runs `check` once with each target that is compiled in and that this CPU has.
template <class Check>
void on_every_target(const Check& check) {
  auto& allowed = onnxq::detail::allowed_targets();
  const std::int64_t supported = allowed;
  for (std::int64_t rest = supported & onnxq::detail::compiled_kernels::targets; rest != 0; rest &= rest - 1) {
    allowed = rest & -rest;
    const std::string target(onnxq::simd_target());
    CAPTURE(target);
    CHECK(target == hwy::TargetName(rest & -rest));
    check();
  }
  allowed = supported;
}

/// The code at a flat index of an encoded array.
template <class Q>
typename Q::code code_at(std::span<const typename Q::storage> codes, std::size_t index) {
  if constexpr (Q::bits == 4) {
    const int nibble = (codes[index / 2] >> (4 * (index % 2))) & 15;
    return static_cast<typename Q::code>(Q::is_signed && nibble > 7 ? nibble - 16 : nibble);
  } else {
    return codes[index];
  }
}

}  // namespace test

#define INTEGER_TYPES onnxq::int4, onnxq::uint4, onnxq::int8, onnxq::uint8, onnxq::int16, onnxq::uint16
#define FLOAT8_TYPES onnxq::float8_e4m3fn, onnxq::float8_e4m3fnuz, onnxq::float8_e5m2, onnxq::float8_e5m2fnuz
#define CHECK_FAILS(expression, part) CHECK_THROWS_WITH_AS(expression, doctest::Contains(part), onnxq::error)
