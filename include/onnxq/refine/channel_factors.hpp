// Chooses a factor s for each channel of an activation: it is divided by s, and the weights that read it multiplied.
//
// One scale for all channels leaves the quiet ones few codes; dividing the loud ones moves that burden to the weights.
// The candidates are s = max|x|^a / max|w|^b, with b = 1 - a as in SmoothQuant or with b = 0, and a model of the
// rounding noise picks one. A step d adds the noise d^2 / 12 to each value, and channels count as independent.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "onnxq/calibrate/statistics.hpp"
#include "onnxq/kernels/scheme.hpp"
#include "onnxq/refine/weight_matrix.hpp"

namespace onnxq::detail {

/// The range that each channel may well have in use, within that of the tensor. The further its extremes stand out from
/// its usual values, and the fewer those are, the likelier it is that the samples missed greater ones. A channel that
/// is mostly silent may answer to something that no sample showed, by up to twice what the loudest sample has over the
/// mean.
inline std::vector<value_range> likely_ranges(const tensor_record& whole, const channel_record& seen) {
  constexpr double reliable_crest = 5;
  const double scarcity = 1 + (16 / static_cast<double>(seen.count));
  const auto samples = static_cast<double>(std::max<std::uint64_t>(whole.samples, 1));
  const double lowest = std::min(whole.values.range.min, 0.0F);
  const double highest = std::max(whole.values.range.max, 0.0F);
  std::vector<value_range> ranges;
  for (std::size_t at = 0; at < seen.size(); ++at) {
    const double usual = std::sqrt(seen.mean_square(at));
    const auto widened = [&](double end, double limit, double sum_of_ends) {
      const double rarity = usual > 0 ? std::max(end / usual / reliable_crest, 1.0) : 3;
      const double surprise = (limit - std::max(sum_of_ends / samples, 0.0)) * std::min(rarity - 1, 2.0);
      return static_cast<float>(std::min(std::max(end * std::pow(rarity, 0.4) * scarcity, surprise), limit));
    };
    ranges.push_back({-widened(std::max(-seen.min[at], 0.0F), -lowest, -whole.sum_of_minima),
                      widened(std::max(seen.max[at], 0.0F), highest, whole.sum_of_maxima)});
  }
  return ranges;
}

/// The median of the sizes above zero, or 1 if there are none.
inline float usual_size(std::vector<float> sizes) {
  std::erase_if(sizes, [](float size) { return !(size > 0); });
  std::ranges::sort(sizes);
  return sizes.empty() ? 1 : sizes[sizes.size() / 2];
}

class noise_model {
 public:
  explicit noise_model(std::size_t channels) : activations_(channels), weights_(channels) {}

  /// An activation that is rounded with one scale. Its noise reaches the products that read values from `id` on.
  void add_activation(value_id id, const tensor_record& whole, const channel_record& seen, const scheme& format) {
    rounded& added = rounded_.emplace_back(id, format, 1);
    added.ranges = likely_ranges(whole, seen);
    for (std::size_t at = 0; at < seen.size(); ++at) activations_[at] = std::max(activations_[at], seen.magnitude(at));
  }

  /// A weight with one scale that gives the value `id` from the input `seen`.
  void add_source(value_id id, const weight_matrix& matrix, const channel_record& seen, const scheme& format) {
    double power = 0;
    for (std::size_t at = 0; at < seen.size(); ++at) power += seen.mean_square(at);
    rounded_.emplace_back(id, format, power * static_cast<double>(matrix.taps) / static_cast<double>(matrix.groups),
                          matrix.measure_outputs());
  }

  /// A product that reads the value `id`. Without a format its weight is not rounded.
  void add_sink(value_id id, const weight_matrix& matrix, const channel_record& seen, std::optional<scheme> format,
                bool per_tensor) {
    sink& added = sinks_.emplace_back(id, matrix, &seen, std::move(format), per_tensor);
    const channel_record terms = matrix.measure_terms();
    added.squares.resize(matrix.inputs);
    for (std::size_t at = 0; at < terms.size(); ++at) added.squares[at / matrix.taps] += terms.squares[at];
    for (std::size_t at = 0; at < matrix.inputs; ++at) added.power += added.squares[at] * seen.mean_square(at);
    for (std::size_t at = 0; added.format && at < terms.size(); ++at)
      weights_[at / matrix.taps] = std::max(weights_[at / matrix.taps], terms.magnitude(at));
  }

  /// The factors with the least noise, if that is at most `share` of the noise without any.
  [[nodiscard]] std::optional<std::vector<float>> best_factors(double share) const {
    const std::vector<float> activations = over_median(activations_);
    const std::vector<float> weights = over_median(weights_);
    std::optional<std::vector<float>> best;
    double least = share * noise(std::vector(activations.size(), 1.0F));
    for (const auto& [of_activations, of_weights] : strengths) {
      std::vector<float> factors(activations.size());
      for (std::size_t at = 0; at < factors.size(); ++at) {
        const double factor = std::pow(activations[at], of_activations) / std::pow(weights[at], of_weights);
        factors[at] = static_cast<float>(std::clamp(factor, 1 / widest, widest));
      }
      // More strength leaves less room for values that the samples lacked, so it must gain clearly.
      const double found = noise(factors) * (0.86 + (0.4 * of_activations));
      if (found >= least) continue;
      least = found;
      best = std::move(factors);
    }
    return best;
  }

 private:
  static constexpr double widest = 4096;
  static constexpr auto strengths = std::to_array<std::pair<double, double>>(
      {{0.5, 0}, {0.75, 0}, {0.35, 0.65}, {0.5, 0.5}, {0.65, 0.35}, {0.8, 0.2}, {0.95, 0.05}});

  struct rounded {
    value_id id;
    scheme format;
    /// What its noise is multiplied by on its way into the activation.
    double gain;
    std::vector<value_range> ranges = {};
  };

  struct sink {
    value_id id;
    weight_matrix matrix;
    const channel_record* seen;
    std::optional<scheme> format;
    bool per_tensor;
    /// Of the weights of each input.
    std::vector<double> squares = {};
    /// Of its outputs together.
    double power = 0;
  };

  /// Each size over the median of those above zero. A channel that was quiet in the samples may not be so in use, so
  /// none counts as less than that.
  static std::vector<float> over_median(std::vector<float> sizes) {
    const float usual = usual_size(sizes);
    for (float& size : sizes) size = std::max(size / usual, 1.0F);
    return sizes;
  }

  static double step_noise(const scheme& format, const value_range& range) {
    return range.magnitude() > 0 ? std::pow(double{format(range).scale}, 2) / 12 : 0;
  }

  /// The noise that rounding the weights adds to all outputs.
  static double weight_noise(const sink& product, const scheme& format, std::span<const float> factors) {
    const weight_matrix& matrix = product.matrix;
    std::vector<double> powers(matrix.groups);
    for (std::size_t at = 0; at < matrix.inputs; ++at)
      powers[at / (matrix.inputs / matrix.groups)] += product.seen->mean_square(at) / std::pow(factors[at], 2);
    const std::vector<value_range> ranges = matrix.times_inputs(factors).measure_outputs();
    value_range whole;
    for (const value_range& range : ranges) whole.merge(range);
    double sum = 0;
    for (std::size_t at = 0; at < ranges.size(); ++at)
      sum += step_noise(format, product.per_tensor ? whole : ranges[at]) * powers[matrix.group_of(at)];
    return sum * static_cast<double>(matrix.taps);
  }

  /// The sum over the products of their noise as a share of their power.
  [[nodiscard]] double noise(std::span<const float> factors) const {
    std::vector<double> noises;
    for (const rounded& each : rounded_) {
      value_range whole;
      for (std::size_t at = 0; at < factors.size(); ++at)
        whole.merge({each.ranges[at].min / factors[at], each.ranges[at].max / factors[at]});
      noises.push_back(each.gain * step_noise(each.format, whole));
    }
    double total = 0;
    for (const sink& product : sinks_) {
      double incoming = 0;
      for (std::size_t at = 0; at < rounded_.size(); ++at) incoming += rounded_[at].id <= product.id ? noises[at] : 0;
      double gain = 0;
      for (std::size_t at = 0; at < factors.size(); ++at) gain += product.squares[at] * std::pow(factors[at], 2);
      const std::optional<scheme>& format = product.format;
      const double own = format ? weight_noise(product, *format, factors) : 0;
      if (product.power > 0) total += ((incoming * gain) + own) / product.power;
    }
    return total;
  }

  /// The greatest magnitude in each channel.
  std::vector<float> activations_, weights_;
  std::vector<rounded> rounded_;
  std::vector<sink> sinks_;
};

}  // namespace onnxq::detail
