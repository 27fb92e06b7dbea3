// What calibration learns of each channel of a tensor.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "onnxq/kernels/dispatch.hpp"

namespace onnxq::detail {

struct channel_record {
  /// The axes after that of the channels: 2 before a 2-D Conv, 0 before a MatMul.
  std::size_t trailing;
  /// The values in each channel.
  std::uint64_t count = 0;
  std::vector<float> min, max;
  std::vector<double> sums, squares;

  channel_record(std::size_t channels, std::size_t trailing_axes)
      : trailing(trailing_axes),
        min(channels, value_range{}.min),
        max(channels, value_range{}.max),
        sums(channels),
        squares(channels) {}

  [[nodiscard]] std::size_t size() const { return min.size(); }
  [[nodiscard]] bool fits(std::size_t channels, std::size_t trailing_axes) const {
    return size() == channels && trailing == trailing_axes;
  }

  [[nodiscard]] float magnitude(std::size_t at) const { return value_range{min[at], max[at]}.magnitude(); }
  [[nodiscard]] double mean(std::size_t at) const { return sums[at] / static_cast<double>(count); }
  [[nodiscard]] double mean_square(std::size_t at) const { return squares[at] / static_cast<double>(count); }

  /// Adds finite values of the shape [any, channels, inner].
  void add(std::span<const float> values, std::size_t inner) {
    add_part(values.data(), values.size() / size() / inner, 0, size(), inner);
    count += values.size() / size();
  }

  /// Adds values of the shape [outer, channels, inner] to the channels from `first` on, and leaves `count` alone.
  void add_part(const float* values, std::size_t outer, std::size_t first, std::size_t channels, std::size_t inner) {
    dispatch([&](auto kernels) {
      kernels.measure_channels(values, outer, channels, inner, &min[first], &max[first], &sums[first], &squares[first]);
    });
    for (std::size_t at = first; at < first + channels; ++at) {  // targets disagree on the order of -0 and 0
      min[at] += 0.0F;
      max[at] += 0.0F;
    }
  }

  void merge(const channel_record& other) {
    count += other.count;
    for (std::size_t at = 0; at < size(); ++at) {
      min[at] = std::min(min[at], other.min[at]);
      max[at] = std::max(max[at], other.max[at]);
      sums[at] += other.sums[at];
      squares[at] += other.squares[at];
    }
  }

  friend bool operator==(const channel_record&, const channel_record&) = default;
};

}  // namespace onnxq::detail
