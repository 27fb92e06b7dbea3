// Folds the scalar Mul, Div, Add and Sub nodes between an activation function and a Conv into that Conv.
//
// Only after an activation function, whose results lie around zero: on other inputs, such as raw pixels, moving the
// offset into the bias would multiply the weights' rounding error by it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "onnxq/model/builder.hpp"
#include "onnxq/prepare/affine.hpp"

namespace onnxq::detail {

/// Relu and its kin, or a product with a gate as in HardSwish and SiLU.
inline bool is_activated(const graph& input, value_id id) {
  const auto is_gate = [&](value_id value) { return input.made_by(value, {"HardSigmoid", "Sigmoid"}) != nullptr; };
  const graph::node* product = input.made_by(id, {"Mul"});
  return input.made_by(id, {"Relu", "LeakyRelu", "PRelu", "HardSwish"}) != nullptr ||
         (product != nullptr && std::ranges::any_of(product->inputs, is_gate));
}

inline bool is_padded(const proto::NodeProto& conv) {
  return text_attribute(conv, "auto_pad").starts_with("SAME") ||
         std::ranges::any_of(ints_attribute(conv, "pads"), [](auto pad) { return pad != 0; });
}

/// bias + offset * the sum of each filter
inline std::vector<float> shifted_bias(const tensor& weight, const tensor* bias, double offset) {
  std::vector<double> sums(static_cast<std::size_t>(weight.dims.front()));
  const std::size_t terms = weight.size() / sums.size();
  weight.for_each_tile([&](std::size_t first, std::span<const float> values) {
    for (std::size_t at = 0, count = 0; at < values.size(); at += count) {
      count = std::min(terms - ((first + at) % terms), values.size() - at);
      sums[(first + at) / terms] += std::reduce(&values[at], &values[at] + count, 0.0);
    }
  });
  std::vector<float> result = bias != nullptr ? bias->floats() : std::vector<float>(sums.size());
  for (std::size_t at = 0; at < sums.size(); ++at) result[at] = static_cast<float>(result[at] + (offset * sums[at]));
  return result;
}

inline void fold_input_affine(node_id id, const graph& input, const constants& known, const node_filter& allowed,
                              builder& edit) {
  const auto& node = input.nodes()[id];
  const tensor* weight = is_op(*node.proto, "Conv") ? known.find(node.input(1)) : nullptr;
  if (weight == nullptr || weight->type != element_type::float32 || weight->rank() < 3 ||
      known.is_shared(node.input(1)))
    return;
  const tensor* bias = known.beside(node.input(1), node.input(2));
  if ((node.input(2) != none && (bias == nullptr || bias->dims != shape{weight->dims.front()})) ||
      !allowed(*node.proto))
    return;

  affine map = affine::identity(1);
  value_id start = node.input(0);
  std::size_t steps = 0;
  for (; const auto step = scalar_step_before(input, known, start); ++steps) {
    if (!allowed(*input.nodes()[step->node].proto)) break;
    map = affine{{step->gain}, {step->offset}}.then(map);
    start = step->input;
  }
  // Padding is not shifted, so there the offset stays a node: gain * x + offset = gain * (x + offset / gain).
  const bool keeps_offset = map.has_offset() && is_padded(*node.proto);
  if (steps <= (keeps_offset ? 1U : 0U) || !map.fits(weight->type) || map.gain.front() == 0 ||
      !is_activated(input, start))
    return;

  const std::string_view stem = known.origin(node.input(1));
  const place where = edit.remove(id);
  proto::NodeProto folded = *node.proto;
  folded.set_input(0, std::string(input.values()[start].name));
  const tensor rescaled = scaled(*weight, shape(weight->rank(), 1), {static_cast<float>(map.gain.front())});
  folded.set_input(1, edit.constant(edit.fresh(stem, "folded"), rescaled));
  edit.derive(folded.input(1), stem);
  if (keeps_offset) {
    const tensor shift = float_tensor(weight->type, {}, {static_cast<float>(map.offset.front() / map.gain.front())});
    const std::string constant = edit.constant(edit.fresh(stem, "shift"), shift);
    folded.set_input(
        0, edit.add(where, "Add", {folded.input(0), constant}, edit.fresh(node.proto->input(0), "unscaled")).output(0));
  } else if (map.has_offset()) {
    const tensor shifted =
        float_tensor(weight->type, {weight->dims.front()}, shifted_bias(*weight, bias, map.offset.front()));
    set_input(folded, 2, edit.constant(edit.fresh(stem, "bias"), shifted));
  }
  edit.add(where, std::move(folded));
}

inline void fold_input_affines(const graph& input, const constants& known, const node_filter& allowed, builder& edit) {
  for (node_id id = 0; id < input.nodes().size(); ++id) fold_input_affine(id, input, known, allowed, edit);
}

}  // namespace onnxq::detail
