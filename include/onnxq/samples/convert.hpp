// Changes an array's element type. Floats may round; integers must survive exactly.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "onnxq/calibrate/sample.hpp"
#include "onnxq/math/minifloat.hpp"
#include "onnxq/model/proto.hpp"

namespace onnxq::detail {

inline constexpr element_type uint32_type{proto::TensorProto::UINT32};
inline constexpr element_type uint64_type{proto::TensorProto::UINT64};

/// Calls `visit` with a value of the C++ type of `type`. Returns false if there is none.
template <class Visit>
bool visit_number(element_type type, const Visit& visit) {
  const auto as = [&](element_type candidate, auto value) {
    if (type == candidate) visit(value);
    return type == candidate;
  };
  using enum element_type;
  return as(float32, float{}) || as(float64, double{}) || as(float16, onnxq::float16{}) ||
         as(bfloat16, onnxq::bfloat16{}) || as(boolean, bool{}) || as(int8, std::int8_t{}) ||
         as(uint8, std::uint8_t{}) || as(int16, std::int16_t{}) || as(uint16, std::uint16_t{}) ||
         as(int32, std::int32_t{}) || as(uint32_type, std::uint32_t{}) || as(int64, std::int64_t{}) ||
         as(uint64_type, std::uint64_t{});
}

inline bool can_convert(element_type from, element_type to) {
  const auto nothing = [](auto) {};
  return from == to || (visit_number(from, nothing) && visit_number(to, nothing));
}

/// The element at `bytes` as a double, an int64 or a uint64, whichever holds every T.
template <class T>
auto load_wide(const std::byte* bytes) {
  std::conditional_t<std::same_as<T, bool>, std::uint8_t, T> value{};
  std::memcpy(&value, bytes, sizeof value);
  if constexpr (std::same_as<T, bool>) {
    return std::int64_t{value != 0};
  } else if constexpr (std::same_as<T, std::uint64_t> || std::same_as<T, double>) {
    return value;
  } else if constexpr (std::integral<T>) {
    return std::int64_t{value};
  } else {
    return double{static_cast<float>(value)};
  }
}

/// Empty if `value` is a fraction or out of range for an integer T, overflows a float T, or is an integer that rounds.
template <class T, class Wide>
std::optional<T> narrowed(Wide value) {
  if constexpr (std::integral<T>) {
    using limits = std::numeric_limits<T>;
    bool fits = false;
    if constexpr (std::integral<Wide>) {
      fits = std::cmp_greater_equal(value, +limits::min()) && std::cmp_less_equal(value, +limits::max());
    } else {
      fits = value == std::trunc(value) && value >= static_cast<double>(limits::min()) &&
             value < std::ldexp(1.0, limits::digits);
    }
    return fits ? std::optional(static_cast<T>(value)) : std::nullopt;
  } else {
    T result{};
    if constexpr (std::floating_point<T>) {
      result = static_cast<T>(value);
    } else {
      result = T::from(static_cast<float>(value));
    }
    const double back = load_wide<T>(reinterpret_cast<const std::byte*>(&result));
    if constexpr (std::integral<Wide>) {
      return narrowed<Wide>(back) == value ? std::optional(result) : std::nullopt;
    } else {
      return std::isinf(back) && !std::isinf(value) ? std::nullopt : std::optional(result);
    }
  }
}

template <class Wide>
void store_narrowed(std::span<const Wide> values, element_type type, std::byte* out) {
  visit_number(type, [&]<class T>(T) {
    for (const Wide value : values) {
      const std::optional<T> result = narrowed<T>(value);
      if (!result) {
        std::array<char, 32> text{};
        std::to_chars(text.data(), &text.back(), value);
        fail(name_of(type), " cannot hold the value ", text.data());
      }
      std::memcpy(out, &*result, sizeof(T));
      out += sizeof(T);
    }
  });
}

/// Needs `can_convert`. Going through a wide type makes the instances add up where pairs of types would multiply.
inline array converted(array from, element_type type) {
  if (from.type == type) return from;
  const std::size_t count = element_count(from.dims);
  array result{type, from.dims, std::vector<std::byte>(byte_size(type, count))};
  visit_number(from.type, [&]<class T>(T) {
    using wide = decltype(load_wide<T>(nullptr));
    std::array<wide, 1024> chunk{};
    for (std::size_t first = 0; first < count; first += chunk.size()) {
      const std::size_t size = std::min(chunk.size(), count - first);
      for (std::size_t at = 0; at < size; ++at) chunk[at] = load_wide<T>(&from.bytes[(first + at) * sizeof(T)]);
      store_narrowed<wide>({chunk.data(), size}, type, &result.bytes[byte_size(type, first)]);
    }
  });
  return result;
}

}  // namespace onnxq::detail
