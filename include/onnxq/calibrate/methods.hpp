// The calibration methods: how a histogram becomes a range.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "onnxq/calibrate/histogram.hpp"
#include "onnxq/core/error.hpp"
#include "onnxq/math/policies.hpp"

namespace onnxq {

enum class calibration_method : std::uint8_t { min_max, percentile, entropy, mse };

/// How the values seen in a tensor become its range.
struct calibration {
  calibration_method method = calibration_method::min_max;
  /// For `percentile`: the share of the values, in percent and by magnitude, that the range holds.
  double percentile = 99.999;
  /// Centres the range on zero.
  bool symmetric = false;
  /// For `min_max`: takes the mean of each sample's extremes.
  bool moving_average = false;

  [[nodiscard]] bool needs_histogram() const { return method != calibration_method::min_max; }

  friend bool operator==(const calibration&, const calibration&) = default;
};

/// Throws if a number is out of range or an option does not go with the method.
inline void validate(const calibration& options) {
  if (options.method > calibration_method::mse) detail::fail("unknown calibration method");
  // Up to 1 it is surely a fraction given by mistake.
  if (std::isnan(options.percentile) || options.percentile <= 1 || options.percentile > 100) {
    detail::fail("the percentile must be above 1 and at most 100, such as 99.99");
  }
  if (options.moving_average && options.method != calibration_method::min_max) {
    detail::fail("a moving average goes only with min/max calibration");
  }
}

namespace detail {

// Each method takes a histogram that is not empty, and returns bounds that the caller narrows to the extremes.

/// The first bin edge below which lie `percentile` percent of the magnitudes. Clips nothing if that is zero.
inline interval percentile_bounds(const histogram& bins, double percentile) {
  std::uint64_t total = 0;
  for (int bin = -side_bins; bin <= side_bins; ++bin) total += bins[bin];
  const double allowed = static_cast<double>(total) * (100 - percentile) / 100;
  int edge = side_bins;
  for (std::uint64_t clipped = 0; edge > 0; --edge) {
    clipped += bins[edge] + bins[-edge];
    if (static_cast<double>(clipped) > allowed) break;
  }
  const double bound = (edge > 0 ? edge : side_bins) * bins.width();
  return {-bound, bound};
}

/// The information that quantizing loses on one side of zero. Lengths are in bins.
class side_divergence {
 public:
  /// `sign` picks the side, and `length` is its last bin in use.
  side_divergence(const histogram& bins, int sign, int length) : below_(1) {
    for (int bin = 1; bin <= length; ++bin) {
      // Zero has a code of its own at any scale. A spike there or just beside it would drown all else.
      const auto count = static_cast<double>(bin == 1 ? std::min(bins[sign], bins[2 * sign]) : bins[sign * bin]);
      const totals last = below_.back();
      below_.push_back({last.count + count, last.used + (count > 0 ? 1 : 0), last.entropy + weighted_log(count, 1)});
    }
  }

  [[nodiscard]] std::size_t length() const { return below_.size() - 1; }

  /// sum p log(p / q) over the first `kept` bins, in counts. p is the histogram with the clipped values in its last
  /// bin. q lacks them, and spreads each cell of `step` bins evenly over those of its bins that are in use.
  [[nodiscard]] double loss(std::size_t kept, double step) const {
    if (kept == 0) return 0;
    double sum = below_[kept].entropy;
    std::size_t first = 0;
    for (double cell = 1;; ++cell) {
      const auto end = static_cast<std::size_t>(cell * step);
      if (end >= kept) break;
      sum -= weighted_log(below_[end].count - below_[first].count, below_[end].used - below_[first].used);
      first = end;
    }
    const double clipped = below_.back().count - below_[kept].count;
    const double edge = below_[kept].count - below_[kept - 1].count;
    const double count = below_[kept].count - below_[first].count;
    const double used = below_[kept].used - below_[first].used + (edge == 0 && clipped > 0 ? 1 : 0);
    if (used == 0) return sum;
    constexpr double least_count = 1e-4;  // keeps the loss finite when the last cell holds only clipped values
    return sum - weighted_log(edge, 1) + weighted_log(edge + clipped, 1) -
           ((count + clipped) * std::log(std::max(count, least_count) / used));
  }

 private:
  struct totals {
    double count = 0, used = 0, entropy = 0;
  };

  static double weighted_log(double count, double bins) { return count > 0 ? count * std::log(count / bins) : 0; }

  std::vector<totals> below_;
};

/// The bound on magnitudes with the least Kullback-Leibler divergence. Candidates lie under 1% apart, from the greatest
/// magnitude down to where a code is one bin wide.
inline interval entropy_bounds(const histogram& bins, value_range extremes, std::size_t levels, bool symmetric) {
  const side_divergence negative(bins, -1, std::max(-bins.bin_of(extremes.min), 0));
  const side_divergence positive(bins, 1, std::max(bins.bin_of(extremes.max), 0));
  std::size_t best = std::max(negative.length(), positive.length());
  double least = std::numeric_limits<double>::infinity();
  for (std::size_t edge = best; edge > 0; edge -= std::max<std::size_t>(edge / 128, 1)) {
    const std::size_t below = std::min(edge, negative.length());
    const std::size_t above = std::min(edge, positive.length());
    const double step = static_cast<double>(symmetric ? 2 * edge : below + above) / static_cast<double>(levels);
    if (step < 1) break;
    const double loss = negative.loss(below, step) + positive.loss(above, step);
    if (loss < least - 1e-3) {  // a tie, up to rounding, goes to the wider range
      least = loss;
      best = edge;
    }
  }
  const double bound = static_cast<double>(best) * bins.width();
  return {-bound, bound};
}

/// The squared error of quantizing one side of zero, with the values spread evenly in each bin. Lengths are in bins.
class side_error {
 public:
  /// `sign` picks the side, and `extreme` is its outermost value.
  side_error(const histogram& bins, int sign, float extreme)
      : reach_(std::max(sign * static_cast<double>(extreme), 0.0) / bins.width()),
        beyond_(static_cast<std::size_t>(reach_) + 2) {
    // Summed from the outside in, so that a thin tail is not lost in the rounding of the bulk.
    for (std::size_t bin = beyond_.size() - 1; bin > 0; --bin) {
      const auto count = static_cast<double>(bins[sign * static_cast<int>(bin)]);
      const auto start = static_cast<double>(bin - 1);
      beyond_[bin - 1] = beyond_[bin].plus(count, start, std::min(start + 1, reach_));
    }
  }

  [[nodiscard]] double reach() const { return reach_; }

  /// The error with `codes` codes besides zero. It is summed for the values that become zero or the last code, where
  /// activations pile up, and is step^2 / 12 for each value between.
  [[nodiscard]] double error(double codes, double step) const {
    if (codes == 0) return beyond_.front().squares;
    const double last = codes * step;
    const totals nonzero = beyond(step / 2);
    const totals outer = beyond(last - (step / 2));
    return (beyond_.front().squares - nonzero.squares) + ((nonzero.count - outer.count) * step * step / 12) +
           (outer.squares - (2 * last * outer.sum) + (last * last * outer.count));
  }

 private:
  struct totals {
    double count = 0, sum = 0, squares = 0;

    [[nodiscard]] totals plus(double more, double from, double to) const {
      return {count + more, sum + (more * (from + to) / 2),
              squares + (more * ((from * from) + (from * to) + (to * to)) / 3)};
    }
  };

  [[nodiscard]] totals beyond(double start) const {
    if (start >= reach_) return {};
    const auto bin = static_cast<std::size_t>(start);
    const double end = std::min(static_cast<double>(bin + 1), reach_);
    const double share = (end - start) / (end - static_cast<double>(bin));
    return beyond_[bin + 1].plus((beyond_[bin].count - beyond_[bin + 1].count) * share, start, end);
  }

  double reach_;
  std::vector<totals> beyond_;
};

/// The bounds with the least squared error of rounding and clipping, found on a grid that zooms in on its best point.
inline interval mse_bounds(const histogram& bins, value_range extremes, std::size_t levels, bool symmetric) {
  const side_error negative(bins, -1, extremes.min);
  const side_error positive(bins, 1, extremes.max);
  const auto steps = static_cast<double>(levels - 1);
  const double reach = std::max(negative.reach(), positive.reach());
  const interval widest = symmetric ? interval{-reach, reach} : interval{-negative.reach(), positive.reach()};

  std::array<double, 2> best{1, 1};  // shares of the widest bounds
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](double low, double high) {
    const double step = ((high * widest.high) - (low * widest.low)) / steps;
    if (std::min(low, high) <= 0 || std::max(low, high) > 1 || step <= 0) return;
    const double zero_point = symmetric ? std::ceil(steps / 2) : std::nearbyint(-low * widest.low / step);
    const double error = negative.error(zero_point, step) + positive.error(steps - zero_point, step);
    if (error < least) {
      least = error;
      best = {low, high};
    }
  };
  const bool one_bound = symmetric || widest.low == 0 || widest.high == 0;
  double spacing = 1.0 / 32;
  for (const int radius : {32, 8, 8, 8}) {
    const auto [low, high] = best;
    for (int row = radius; row >= -radius; --row) {
      if (one_bound) consider(high + (row * spacing), high + (row * spacing));
      for (int column = radius; !one_bound && column >= -radius; --column) {
        consider(low + (column * spacing), high + (row * spacing));
      }
    }
    spacing /= 4;
  }
  return {best[0] * widest.low * bins.width(), best[1] * widest.high * bins.width()};
}

}  // namespace detail
}  // namespace onnxq
