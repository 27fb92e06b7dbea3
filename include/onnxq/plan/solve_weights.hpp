// Chooses the parameters of the weights of static nodes, widens them until the biases fit int32, and derives those.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include "onnxq/plan/selection.hpp"
#include "onnxq/plan/weights.hpp"

namespace onnxq::detail {

/// A float bias, and the input that it is read from.
struct float_bias {
  node_id node;
  int slot;
  shape dims;
  std::vector<float> values;
  std::string_view name = {};
};

/// A static node's use of a stored weight.
struct weight_reader {
  static_node* node;
  /// The weight in the order in which the kernel pairs its codes, if the planned groupings do not cover that.
  std::optional<tensor> paired = {};
  std::optional<float_bias> bias = {};
  float input_scale = 1;
};

class weight_solver {
 public:
  weight_solver(planned_weight& weight, std::span<const weight_reader> readers, const recipe& wanted)
      : weight_(weight),
        readers_(readers),
        given_(override_for(wanted, weight.name)),
        count_(weight.per_tensor ? 1 : weight.groupings.front().groups()) {}

  void solve() {
    given_.check(weight_.name, weight_.format, count_);
    std::vector<value_range> ranges(count_);
    on_weight("", weight_.name, [&] { measure(ranges); });
    weight_.params.resize(count_);
    for (std::size_t at = 0; at < count_; ++at) {
      if (!given_.ranges.empty()) {
        const value_range& fixed = given_.ranges[at % given_.ranges.size()];
        ranges[at] = {fixed.min, fixed.max, ranges[at].pair_sum};
      }
      weight_.params[at] =
          given_.params.empty() ? weight_.format(ranges[at]) : given_.params[at % given_.params.size()];
    }
    if (given_.params.empty()) widen(ranges);
    for (const weight_reader& reader : readers_) {
      if (reader.bias) reader.node->bias = encode(*reader.bias, reader.input_scale);
    }
  }

 private:
  /// The largest bias code. The other half of int32 is for the sum of products that it is added to.
  static constexpr double bias_limit = 0x1p30;

  void measure(std::vector<value_range>& ranges) const {
    const auto merge = [&](std::size_t group, const value_range& range) { ranges[group % count_].merge(range); };
    for (const grouping& groups : weight_.groupings) measure_stream(weight_.values.reader(), groups, 1, merge);
    for (const weight_reader& reader : readers_) {
      if (!reader.paired || weight_.format.type() != element_type::int8) continue;
      grouping rows = grouping::per_channel(reader.paired->dims, 0);
      rows.paired = true;
      measure_stream(reader.paired->reader(), rows, 1, merge);
    }
    if (weight_.format.integer_codes()) return;
    const std::vector<double> squares = weight_.values.sums_of_squares(
        weight_.per_tensor ? grouping::per_tensor(weight_.values.dims) : weight_.groupings.front());
    const std::size_t each = weight_.values.size() / count_;
    for (std::size_t at = 0; at < count_; ++at)
      ranges[at].root_mean_square = static_cast<float>(std::sqrt(squares[at] / static_cast<double>(each)));
  }

  /// A channel of zeros is content with any scale, so it gets the finest that its bias allows.
  void widen(const std::vector<value_range>& ranges) const {
    std::vector<double> least(count_);
    for (const weight_reader& reader : readers_) {
      if (!reader.bias) continue;
      const std::vector<float>& values = reader.bias->values;
      for (std::size_t at = 0; at < values.size(); ++at) {
        const double step = std::abs(values[at]) / bias_limit;
        if (step > 0)
          least[at % count_] = std::max(
              least[at % count_], std::max<double>(step, 2 * std::numeric_limits<float>::min()) / reader.input_scale);
      }
    }
    for (std::size_t at = 0; at < count_; ++at) {
      float& scale = weight_.params[at].scale;
      const bool free = ranges[at].magnitude() == 0 && least[at] > std::numeric_limits<float>::min();
      if (free || least[at] > scale) scale = static_cast<float>(least[at]);
    }
  }

  [[nodiscard]] planned_bias encode(const float_bias& bias, float input_scale) const {
    std::vector<float> scales(count_);
    for (std::size_t at = 0; at < count_; ++at) scales[at] = input_scale * weight_.params[at].scale;
    std::vector<std::int32_t> codes(bias.values.size());
    for (std::size_t at = 0; at < codes.size(); ++at) {
      const double code = bias.values[at] == 0 ? 0 : std::nearbyint(double{bias.values[at]} / scales[at % count_]);
      if (!(std::abs(code) <= std::numeric_limits<std::int32_t>::max())) {
        fail("the bias ", in_quotes(bias.name), " of the weight ", in_quotes(weight_.name),
             std::isfinite(bias.values[at]) ? " does not fit int32 at the scales given" : " holds NaN or infinity");
      }
      codes[at] = static_cast<std::int32_t>(code);
    }
    const shape scale_dims = weight_.per_tensor ? shape() : shape{std::ssize(scales)};
    return {bias.node, bias.slot, tensor::of(element_type::int32, bias.dims, std::move(codes)),
            float_tensor(element_type::float32, scale_dims, std::move(scales))};
  }

  planned_weight& weight_;
  std::span<const weight_reader> readers_;
  tensor_settings given_;
  std::size_t count_;
};

}  // namespace onnxq::detail
