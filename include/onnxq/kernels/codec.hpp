// The kernels behind plain functions, for values that share one scale. These run on the calling thread.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <ranges>
#include <span>

#include "onnxq/core/error.hpp"
#include "onnxq/kernels/dispatch.hpp"

namespace onnxq {

/// A vector, array or span of float, float16 or bfloat16.
template <class R>
concept float_range = std::ranges::contiguous_range<R> && source_float<std::ranges::range_value_t<R>>;

namespace detail {

/// `count` values as float32: in place if they are that already, else converted into `scratch`.
template <source_float T>
const float* as_floats(const T* values, std::size_t count, float* scratch) {
  if constexpr (std::same_as<T, float>) {
    return values;
  } else {
    dispatch([&](auto kernels) { kernels.widen(values, count, scratch); });
    return scratch;
  }
}

/// An even number of values that fits the first-level cache.
inline constexpr std::size_t chunk_size = 2048;

/// Calls `visit(offset, floats)` on consecutive chunks.
template <float_range R, class Visit>
void for_each_chunk(const R& values, const Visit& visit) {
  std::array<float, chunk_size> scratch;
  for (std::size_t at = 0; at < std::size(values); at += chunk_size) {
    const std::size_t count = std::min(chunk_size, std::size(values) - at);
    visit(at, std::span(as_floats(std::data(values) + at, count, scratch.data()), count));
  }
}

/// Packs 4-bit codes held one to a byte. An odd count leaves the last high half zero. `out` may be `codes`.
inline void pack_nibbles(const void* codes, std::size_t count, void* out) {
  const auto* from = static_cast<const std::uint8_t*>(codes);
  auto* to = static_cast<std::uint8_t*>(out);
  dispatch([&](auto kernels) { kernels.pack(from, count / 2, to); });
  if (count % 2 == 1) to[count / 2] = from[count - 1] & 15U;
}

inline bool has_nan(std::span<const float> values) {
  return std::ranges::any_of(values, [](float value) { return std::isnan(value); });
}

template <quant_type Q>
void check_arguments(std::size_t values, std::size_t storage, quant_params params) {
  if (storage != storage_size<Q>(values)) {
    fail(values, " values take ", storage_size<Q>(values), " elements of ", name_of(Q::type), " storage, not ",
         storage);
  }
  const bool has_zero_point = integer_type<Q> && Q::bits < 32;
  const code_range allowed = has_zero_point ? Q::codes : code_range{0, 0};
  if (params.zero_point < allowed.lowest || params.zero_point > allowed.highest) {
    fail(name_of(Q::type), " cannot have the zero point ", params.zero_point);
  }
}

}  // namespace detail

/// The least and greatest of `values`. Both are NaN if any value is.
template <float_range R>
value_range range_of(const R& values) {
  value_range range;
  bool nan = false;
  detail::for_each_chunk(values, [&](std::size_t, std::span<const float> chunk) {
    const bool finite = detail::dispatch(
        [&](auto kernels) { return kernels.measure_runs(chunk.data(), 1, chunk.size(), false, &range); });
    nan = nan || (!finite && detail::has_nan(chunk));
  });
  if (nan) range.min = range.max = std::numeric_limits<float>::quiet_NaN();
  return {range.min + 0.0F, range.max + 0.0F};  // targets disagree on the order of -0 and 0; this makes both 0
}

/// QuantizeLinear. `codes` must have `storage_size<Q>(values.size())` elements. Pass a policy's `codes()` as `limits`
/// to saturate at a reduced range.
template <quant_type Q, float_range R>
void encode(const R& values, quant_params params, std::span<typename Q::storage> codes, code_range limits = Q::codes) {
  detail::check_arguments<Q>(std::size(values), codes.size(), params);
  detail::for_each_chunk(values, [&](std::size_t at, std::span<const float> chunk) {
    const auto encode_to = [&](typename Q::code* out) {
      detail::dispatch([&](auto kernels) {
        kernels.template encode_runs<Q>(chunk.data(), 1, chunk.size(), &params.scale, &params.zero_point, limits, out);
      });
    };
    if constexpr (Q::bits < 8) {
      std::array<typename Q::code, detail::chunk_size> unpacked;
      encode_to(unpacked.data());
      detail::pack_nibbles(unpacked.data(), chunk.size(), &codes[at / 2]);
    } else {
      encode_to(&codes[at]);
    }
  });
}

/// DequantizeLinear. `codes` must have `storage_size<Q>(values.size())` elements.
template <quant_type Q>
void decode(std::span<const typename Q::storage> codes, quant_params params, std::span<float> values) {
  detail::check_arguments<Q>(values.size(), codes.size(), params);
  detail::dispatch([&](auto kernels) {
    if constexpr (Q::bits < 8) {
      std::array<typename Q::code, detail::chunk_size> unpacked;
      for (std::size_t at = 0; at < values.size(); at += detail::chunk_size) {
        const std::size_t count = std::min(detail::chunk_size, values.size() - at);
        kernels.unpack(&codes[at / 2], storage_size<Q>(count), unpacked.data());
        kernels.template decode<Q>(unpacked.data(), count, params, &values[at]);
      }
    } else {
      kernels.template decode<Q>(codes.data(), values.size(), params, values.data());
    }
  });
}

// These two only give a message.
template <class Q>
  requires(!quant_type<Q>)
void encode(const auto&...) {
  static_assert(quant_type<Q>, "onnxq: encode takes a quant type, such as onnxq::int8");
}

template <class Q>
  requires(!quant_type<Q>)
void decode(const auto&...) {
  static_assert(quant_type<Q>, "onnxq: decode takes a quant type, such as onnxq::int8");
}

}  // namespace onnxq
