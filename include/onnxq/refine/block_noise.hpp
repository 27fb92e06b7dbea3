// The noise that rounding a weight in blocks adds to its outputs. Inputs count as independent, so an error e in a
// weight adds e^2 times the power of its input.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "onnxq/emit/stored_blocks.hpp"
#include "onnxq/refine/channel_factors.hpp"
#include "onnxq/refine/observations.hpp"

namespace onnxq::detail {

/// The mean square of each channel. One that was quiet in the samples may not be so in use, so each gets a share of the
/// usual power on top. Empty if one is not finite.
inline std::vector<float> input_powers(const channel_record* seen) {
  if (seen == nullptr || seen->count == 0) return {};
  std::vector<float> powers(seen->size());
  for (std::size_t at = 0; at < powers.size(); ++at) powers[at] = static_cast<float>(seen->mean_square(at));
  const float least = usual_size(powers) / 8;
  for (float& power : powers) power += least;
  return std::ranges::all_of(powers, [](float power) { return std::isnormal(power); }) ? powers : std::vector<float>();
}

/// Gives each weight the powers of the inputs of its products.
inline void weigh_blocks(const graph& input, const statistics& gathered, plan& chosen) {
  const observations seen(input, gathered);
  for (const planned_node& planned : chosen.nodes) {
    if (!planned.blocks || planned.how.blocks.is_lookup || !planned.how.blocks.input_perm.empty()) continue;
    planned_blocks& weight = chosen.block_weights[planned.blocks->weight];
    const auto powers = input_powers(seen.channels(input.nodes()[planned.node].input(0), weight.inputs(), 0));
    weight.powers.resize(std::max(weight.powers.size(), powers.size()));
    std::ranges::transform(powers, weight.powers, weight.powers.begin(), std::plus{});
  }
}

/// The values that the codes stand for, as [outputs, inputs].
inline std::vector<float> decoded(const planned_blocks& weight, std::size_t threads) {
  std::vector<float> result(weight.values.size());
  const byte_sink nowhere = [](std::size_t, std::span<const std::byte>) {};
  block_job(weight, "").revise({nowhere, nowhere, nullptr}, threads, [&](const block_strip& part) {
    for (std::size_t input = 0; input < part.inputs; ++input) part.round(input, part.values_of(input).data());
    for (std::size_t output = 0, at = part.first * part.inputs; output < part.count; ++output) {
      for (std::size_t input = 0; input < part.inputs && at < result.size(); ++input)
        result[at++] = part.values_of(input)[output];
    }
  });
  return result;
}

/// Some outputs of a weight, spread evenly, which stand for all.
class weight_excerpt {
 public:
  explicit weight_excerpt(const tensor& values) : inputs_(static_cast<std::size_t>(values.dims.back())) {
    constexpr std::int64_t most = 48;
    const std::int64_t count = std::min(values.dims.front(), most);
    values_ = sliced(values, 0, 0, values.dims.front() / count, count).floats();
  }

  /// The mean square of each input's weights.
  [[nodiscard]] std::vector<float> squares() const {
    std::vector<float> sums(inputs_);
    const float share = static_cast<float>(inputs_) / static_cast<float>(values_.size());
    for (std::size_t at = 0; at < values_.size(); ++at) sums[at % inputs_] += values_[at] * values_[at] * share;
    return sums;
  }

  /// Noise over signal, if it is stored as `weight` says, after its inputs are divided by `factors`.
  [[nodiscard]] double noise(planned_blocks weight, std::span<const float> factors = {}) const {
    std::vector<float> values = values_;
    for (std::size_t at = 0; !factors.empty() && at < values.size(); ++at) values[at] *= factors[at % inputs_];
    for (std::size_t at = 0; at < factors.size(); ++at) weight.powers[at] /= factors[at] * factors[at];
    const auto width = static_cast<std::int64_t>(inputs_);
    weight.values = tensor::of(element_type::float32, {std::ssize(values) / width, width}, values);
    const std::vector<float> rounded = decoded(weight, 1);
    double signal = 0;
    double noise = 0;
    for (std::size_t row = 0; row < values.size(); row += inputs_) {
      for (std::size_t at = 0; at < inputs_; ++at) {
        const double power = weight.powers.empty() ? 1 : weight.powers[at];
        const double error = rounded[row + at] - values[row + at];
        signal += power * values[row + at] * values[row + at];
        noise += power * error * error;
      }
    }
    return signal > 0 ? noise / signal : 0;
  }

 private:
  std::size_t inputs_;
  std::vector<float> values_;
};

/// Activation-aware scaling (AWQ) for weights that read one activation, whose `powers` they have. A block's step grows
/// with its weights, so its noise goes as sum(x^2 / s^2) sum(w^2 s^2), which is least for s^4 = x^2 / w^2. Real blocks
/// follow that loosely, so several strengths are tried. Empty unless the noise falls to `share` of what it is.
inline std::vector<float> block_factors(std::span<const planned_blocks> weights, double share) {
  constexpr float widest = 16;
  std::vector<weight_excerpt> excerpts;
  std::vector<float> ratios(weights.front().inputs());
  for (const planned_blocks& weight : weights) {
    const std::vector<float> squares = excerpts.emplace_back(weight.values).squares();
    const float all = std::reduce(squares.begin(), squares.end(), std::numeric_limits<float>::min());
    for (std::size_t at = 0; at < ratios.size(); ++at) ratios[at] += squares[at] / all;
  }
  const float usual_square = usual_size(ratios);
  const float usual_power = usual_size(weights.front().powers);
  for (std::size_t at = 0; at < ratios.size(); ++at)
    ratios[at] = weights.front().powers[at] / usual_power / ((ratios[at] / usual_square) + 0.01F);

  const auto noise = [&](std::span<const float> factors) {
    double sum = 0;
    for (std::size_t at = 0; at < weights.size(); ++at) sum += excerpts[at].noise(weights[at], factors);
    return sum;
  };
  std::vector<float> best;
  double least = share * noise({});
  for (const float exponent : {0.1F, 0.175F, 0.25F}) {
    std::vector<float> factors = ratios;
    for (float& each : factors) each = std::clamp(std::pow(each, exponent), 1 / widest, widest);
    if (const double found = noise(factors); found < least) {
      least = found;
      best = std::move(factors);
    }
  }
  return best;
}

}  // namespace onnxq::detail
