// How far values are from those that they stand for.
#pragma once

#include <cmath>
#include <cstddef>
#include <limits>
#include <span>

#include "onnxq/core/shape.hpp"

namespace onnxq {

/// The powers of a signal and of its error, summed over samples.
struct difference {
  double signal = 0;
  double noise = 0;

  /// Where `expected` is not finite, anything goes. Elsewhere a value that is not finite is infinite noise.
  void add(std::span<const float> expected, std::span<const float> actual) {
    for (std::size_t at = 0; at < expected.size(); ++at) {
      if (!std::isfinite(expected[at])) continue;
      const double error = double{actual[at]} - expected[at];
      signal += double{expected[at]} * expected[at];
      noise += std::isnan(error) ? std::numeric_limits<double>::infinity() : error * error;
    }
  }

  /// Values of another shape are all noise.
  void add(std::span<const float> expected, const shape& expected_dims, std::span<const float> actual,
           const shape& actual_dims) {
    if (expected_dims == actual_dims) return add(expected, actual);
    difference lost;
    lost.add(expected, expected);
    signal += lost.signal;
    noise += lost.signal;
  }

  void merge(const difference& other) {
    signal += other.signal;
    noise += other.noise;
  }

  /// noise / signal
  [[nodiscard]] double share() const { return noise == 0 ? 0 : noise / signal; }

  /// The signal-to-noise ratio in dB; infinite if there is no noise.
  [[nodiscard]] double sqnr() const { return -10 * std::log10(share()); }
};

}  // namespace onnxq
