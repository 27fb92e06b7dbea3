// A histogram whose bins depend only on the greatest magnitude seen, so that any order of values gives the same one.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "onnxq/core/shape.hpp"
#include "onnxq/kernels/dispatch.hpp"
#include "onnxq/kernels/parallel.hpp"

namespace onnxq::detail {

/// A histogram has this many bins on each side of the one for exact zeros.
inline constexpr int side_bins = 2048;

/// Bin 0 holds the exact zeros. Bin k > 0 holds the positive values with (k - 1) width <= x < k width, and bin -k
/// their negatives. The width is a power of two, so wider bins are exact unions of narrower ones.
class histogram {
 public:
  /// The exponent of the narrowest width that holds `magnitude`, which then lies in the outer half of its side.
  /// It stops at the least normal float, as nothing smaller has a usable scale.
  static int exponent_for(float magnitude) {
    return magnitude == 0 ? least_exponent : std::max(std::ilogb(2.0 * magnitude / side_bins), least_exponent);
  }

  /// Empty bins that hold values up to `magnitude`.
  explicit histogram(float magnitude = 0) : exponent_(exponent_for(magnitude)), counts_((2 * side_bins) + 1) {}

  [[nodiscard]] int exponent() const { return exponent_; }
  [[nodiscard]] double width() const { return std::ldexp(1.0, exponent_); }

  /// The bin of a value that the histogram holds.
  [[nodiscard]] int bin_of(float value) const {
    return static_cast<int>(value * factor()) + (value > 0 ? 1 : 0) - (value < 0 ? 1 : 0);
  }

  /// The count of a bin from -side_bins to side_bins.
  [[nodiscard]] std::uint64_t operator[](int bin) const { return counts_.begin()[bin + side_bins]; }
  std::uint64_t& operator[](int bin) { return counts_.begin()[bin + side_bins]; }

  /// Counts finite values, none of which exceeds `magnitude`.
  void add(std::span<const float> values, float magnitude) {
    widen(exponent_for(magnitude));
    constexpr std::size_t least_part = 16384;
    const lent_threads* threads = lent_threads::current();
    const std::size_t parts = threads != nullptr ? std::min(threads->count, values.size() / least_part) : 1;
    if (parts <= 1) return count_into(values, counts_.data());
    const std::size_t length = divide_up(values.size(), parts);
    std::vector<std::uint64_t> others((parts - 1) * counts_.size());
    threads->run(parts, [&](std::size_t part) {
      const std::span rest = values.subspan(part * length);
      count_into(rest.first(std::min(length, rest.size())),
                 part == 0 ? counts_.data() : &others[(part - 1) * counts_.size()]);
    });
    for (std::span rest(others); !rest.empty(); rest = rest.subspan(counts_.size()))
      std::ranges::transform(counts_, rest, counts_.begin(), std::plus{});
  }

  void merge(histogram other) {
    widen(other.exponent_);
    other.widen(exponent_);
    for (std::size_t slot = 0; slot < counts_.size(); ++slot) counts_[slot] += other.counts_[slot];
  }

  friend bool operator==(const histogram&, const histogram&) = default;

 private:
  static constexpr int least_exponent = -126;

  [[nodiscard]] float factor() const { return std::ldexp(1.0F, -exponent_); }

  void count_into(std::span<const float> values, std::uint64_t* counts) const {
    dispatch(
        [&](auto kernels) { kernels.template count_bins<side_bins>(values.data(), values.size(), factor(), counts); });
  }

  void widen(int exponent) {
    if (exponent <= exponent_) return;
    const int shift = std::min(exponent - exponent_, 30);
    exponent_ = exponent;
    for (int bin = 2; bin <= side_bins; ++bin) {
      const int into = ((bin - 1) >> shift) + 1;
      (*this)[into] += std::exchange((*this)[bin], 0);
      (*this)[-into] += std::exchange((*this)[-bin], 0);
    }
  }

  int exponent_;
  std::vector<std::uint64_t> counts_;
};

}  // namespace onnxq::detail
