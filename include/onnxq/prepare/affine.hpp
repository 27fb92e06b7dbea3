// A gain and an offset for each channel, and the nodes that are such a map.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "onnxq/prepare/constants.hpp"

namespace onnxq::detail {

/// Where the channels of an activation are.
struct channel_axis {
  std::size_t count;
  std::size_t trailing;    ///< The axes after it.
  std::size_t least_rank;  ///< A constant of higher rank might add axes to the result.

  /// One value for each channel, if broadcasting `values` gives just that.
  [[nodiscard]] std::optional<std::vector<double>> spread(const tensor* values) const {
    if (values == nullptr || !is_quantizable(values->type) || values->rank() > least_rank) return std::nullopt;
    const bool per_channel = values->size() == count && values->rank() > trailing &&
                             std::cmp_equal(values->dims[values->rank() - 1 - trailing], count);
    if (!per_channel && values->size() != 1) return std::nullopt;
    const std::vector<float> given = values->floats();
    return per_channel ? std::vector<double>(given.begin(), given.end()) : std::vector<double>(count, given.front());
  }

  /// For a vector that has one value for each channel by its definition.
  [[nodiscard]] std::optional<std::vector<double>> listed(const tensor* values) const {
    return channel_axis{count, 0, 1}.spread(values);
  }
};

/// y = gain * x + offset
struct affine {
  std::vector<double> gain;
  std::vector<double> offset;

  static affine identity(std::size_t channels) { return {std::vector(channels, 1.0), std::vector(channels, 0.0)}; }

  [[nodiscard]] affine then(const affine& next) const {
    affine both = *this;
    for (std::size_t at = 0; at < gain.size(); ++at) {
      both.gain[at] *= next.gain[at];
      both.offset[at] = (offset[at] * next.gain[at]) + next.offset[at];
    }
    return both;
  }

  [[nodiscard]] bool has_gain() const {
    return std::ranges::any_of(gain, [](double value) { return value != 1; });
  }
  [[nodiscard]] bool has_offset() const {
    return std::ranges::any_of(offset, [](double value) { return value != 0; });
  }

  /// Whether weights of `type` can take it in without leaving their range. float16 has little to spare.
  [[nodiscard]] bool fits(element_type type) const {
    const bool narrow = type == element_type::float16;
    const double reach = narrow ? 0x1p6 : 0x1p60;
    const double largest = narrow ? 0x1p15 : 0x1p127;
    return std::ranges::all_of(
               gain, [&](double g) { return g == 0 || (std::abs(g) <= reach && std::abs(g) * reach >= 1); }) &&
           std::ranges::all_of(offset, [&](double value) { return std::abs(value) <= largest; });
  }
};

inline std::optional<affine> batch_norm_step(const graph::node& node, value_id weight, const constants& known,
                                             const channel_axis& axis) {
  const auto scale = axis.listed(known.beside(weight, node.input(1)));
  const auto bias = axis.listed(known.beside(weight, node.input(2)));
  const auto mean = axis.listed(known.beside(weight, node.input(3)));
  const auto variance = axis.listed(known.beside(weight, node.input(4)));
  const bool inference = node.outputs.size() == 1 && int_attribute(*node.proto, "training_mode", 0) == 0;
  if (!scale || !bias || !mean || !variance || !inference) return std::nullopt;
  const double epsilon = float_attribute(*node.proto, "epsilon", 1e-5F);
  affine step = affine::identity(axis.count);
  for (std::size_t at = 0; at < axis.count; ++at) {
    step.gain[at] = (*scale)[at] / std::sqrt((*variance)[at] + epsilon);
    step.offset[at] = (*bias)[at] - ((*mean)[at] * step.gain[at]);
  }
  return step;
}

/// The map that an Add, Sub, Mul or Div with a constant applies to its input `slot`.
inline std::optional<affine> arithmetic_step(const graph::node& node, int slot, const constants& known,
                                             const channel_axis& axis) {
  const bool adds = is_op(*node.proto, "Add") || is_op(*node.proto, "Sub");
  const bool multiplies = is_op(*node.proto, "Mul") || (is_op(*node.proto, "Div") && slot == 0);
  if ((!adds && !multiplies) || node.inputs.size() != 2 || !node.proto->attribute().empty()) return std::nullopt;
  const auto operand = axis.spread(known.find(node.input(1 - slot)));
  if (!operand) return std::nullopt;
  affine step = affine::identity(axis.count);
  (adds ? step.offset : step.gain) = *operand;
  if (node.proto->op_type() == "Div") {
    for (double& value : step.gain) value = 1 / value;
  }
  if (node.proto->op_type() == "Sub") {
    for (double& value : slot == 0 ? step.offset : step.gain) value = -value;
  }
  return step;
}

/// A node that gives gain * input + offset, with float32 scalars.
struct scalar_step {
  node_id node;
  value_id input;
  double gain, offset;
};

inline std::optional<scalar_step> scalar_step_of(const graph& input, const constants& known, node_id id) {
  const auto& node = input.nodes()[id];
  const int slot = known.find(node.input(0)) != nullptr ? 1 : 0;
  const tensor* operand = known.find(node.input(1 - slot));
  if (operand == nullptr || operand->type != element_type::float32 || node.input(slot) == none ||
      node.output(0) == none)
    return std::nullopt;
  const auto map = arithmetic_step(node, slot, known, {.count = 1, .trailing = 0, .least_rank = 1});
  return map ? std::optional(scalar_step{id, node.input(slot), map->gain.front(), map->offset.front()}) : std::nullopt;
}

/// The step that gives `value`, if one node alone reads that.
inline std::optional<scalar_step> scalar_step_before(const graph& input, const constants& known, value_id value) {
  const bool is_inner = value != none && input.values()[value].producer != none && input.sole_consumer(value) != none;
  return is_inner ? scalar_step_of(input, known, input.values()[value].producer) : std::nullopt;
}

}  // namespace onnxq::detail
