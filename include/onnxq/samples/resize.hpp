// Antialiased bilinear resizing, with Pillow's arithmetic: one pass for each axis, in fixed point, rounded to 8 bits.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "onnxq/samples/image.hpp"

namespace onnxq::detail {

/// An axis is scaled to `scaled` pixels, of which the `kept` in the middle are computed.
struct axis_scaling {
  std::size_t scaled;
  std::size_t kept;

  /// An odd margin is halved to the even side, as torchvision's CenterCrop does.
  [[nodiscard]] double margin() const { return std::nearbyint(static_cast<double>(scaled - kept) / 2); }
};

inline constexpr unsigned filter_bits = 22;

/// The weights of the source pixels from `first` on, in units of 2^-filter_bits.
struct filter_taps {
  std::size_t first;
  std::vector<std::uint32_t> weights;
};

/// A triangle around each result pixel, which reaches one pixel of the source or of the result, whichever is wider.
inline std::vector<filter_taps> triangle_filter(std::size_t length, axis_scaling axis) {
  const double step = static_cast<double>(length) / static_cast<double>(axis.scaled);
  const double reach = std::max(step, 1.0);
  std::vector<filter_taps> filter;
  std::vector<double> heights;
  for (std::size_t at = 0; at < axis.kept; ++at) {
    const double centre = (axis.margin() + static_cast<double>(at) + 0.5) * step;
    const auto first = static_cast<std::size_t>(std::max(std::round(centre - reach), 0.0));
    const auto last = std::min(static_cast<std::size_t>(std::round(centre + reach)), length);
    heights.clear();
    for (std::size_t from = first; from < last; ++from) {
      heights.push_back(std::max(1 - (std::abs(static_cast<double>(from) + 0.5 - centre) / reach), 0.0));
    }
    const double total = std::accumulate(heights.begin(), heights.end(), 0.0);
    filter.push_back({first, {}});
    for (const double height : heights) {
      filter.back().weights.push_back(static_cast<std::uint32_t>(std::lround(height / total * (1U << filter_bits))));
    }
  }
  return filter;
}

/// Filters `Count` neighbouring values, whose taps lie `step` apart. A fixed count keeps the sums in registers.
template <std::size_t Count>
void apply_taps(const filter_taps& taps, const std::uint8_t* source, std::size_t step, std::uint8_t* out) {
  std::array<std::uint32_t, Count> sums;
  sums.fill(1U << (filter_bits - 1));
  for (std::size_t tap = 0; tap < taps.weights.size(); ++tap) {
    for (std::size_t at = 0; at < Count; ++at) sums[at] += taps.weights[tap] * source[(tap * step) + at];
  }
  for (std::size_t at = 0; at < Count; ++at)
    out[at] = static_cast<std::uint8_t>(std::min(sums[at] >> filter_bits, 255U));
}

inline image resize_axis(image from, bool vertical, axis_scaling axis) {
  const std::size_t length = vertical ? from.height : from.width;
  if (axis.scaled == length && axis.kept == length) return from;
  // Either way the image is [outer, length, inner].
  const std::size_t outer = vertical ? 1 : from.height;
  const std::size_t inner = vertical ? from.width * from.channels : from.channels;
  const std::vector<filter_taps> filter = triangle_filter(length, axis);
  image result{vertical ? axis.kept : from.height, vertical ? from.width : axis.kept, from.channels};
  std::uint8_t* out = result.values.data();
  for (std::size_t line = 0; line < outer; ++line) {
    for (const filter_taps& taps : filter) {
      const std::uint8_t* source = &from.values[((line * length) + taps.first) * inner];
      std::size_t at = 0;
      for (; at + 16 <= inner; at += 16) apply_taps<16>(taps, source + at, inner, out + at);
      for (; at + 3 <= inner; at += 3) apply_taps<3>(taps, source + at, inner, out + at);
      for (; at < inner; ++at) apply_taps<1>(taps, source + at, inner, out + at);
      out += inner;
    }
  }
  return result;
}

inline image resized(image picture, axis_scaling rows, axis_scaling columns) {
  check_pixels(rows.kept, columns.kept);
  // Both ends are within the limit, so one of the two orders keeps the image between the passes within it too.
  if (picture.height * columns.kept > max_pixels) {
    return resize_axis(resize_axis(std::move(picture), true, rows), false, columns);
  }
  return resize_axis(resize_axis(std::move(picture), false, columns), true, rows);
}

}  // namespace onnxq::detail
