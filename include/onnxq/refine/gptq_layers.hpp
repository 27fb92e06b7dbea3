// Which weights of a plan error-compensating rounding applies to, and what they are multiplied by.
#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "onnxq/model/tensor_ops.hpp"
#include "onnxq/plan/plan.hpp"
#include "onnxq/refine/patches.hpp"

namespace onnxq::detail {

/// An activation, and how a node reads it.
struct layer_input {
  value_id value;
  patch_form form;

  friend bool operator==(const layer_input&, const layer_input&) = default;
};

/// A planned weight as a matrix, whose inputs are the entries of a patch.
struct layer_weight {
  /// Into `plan::weights`, or if its layer is in blocks into `plan::block_weights`.
  std::size_t index;
  bool outputs_first;
  /// It is a Conv's, and is stored with its last two axes swapped.
  bool flipped = false;
  /// For each input, the one whose product the kernel adds to its own in 16 bits, or `none`. Empty if there are none.
  std::vector<std::size_t> partners = {};
};

/// The weights that share a Gram matrix, as those of a query, a key and a value do. A tied one has several inputs.
struct gptq_layer {
  std::vector<layer_input> inputs = {};
  std::vector<layer_weight> weights = {};
  bool in_blocks = false;

  [[nodiscard]] std::size_t width() const { return inputs.front().form.width(); }
  [[nodiscard]] std::size_t groups() const { return inputs.front().form.groups; }
};

/// Neighbours in the transpose `perm` of one output's weights, whose shape is `dims`.
inline std::vector<std::size_t> partners_in(const shape& dims, const shape& perm) {
  shape order(element_count(dims));
  std::iota(order.begin(), order.end(), 0);
  if (!perm.empty()) order = transposed(tensor::of(element_type::int64, dims, order), perm).read_all<std::int64_t>();
  const auto input_at = [&](std::size_t at) { return static_cast<std::size_t>(order[at]); };
  std::vector<std::size_t> partners(order.size(), none);
  for (std::size_t at = 0; at < order.size() / 2 * 2; ++at) partners[input_at(at)] = input_at(at ^ 1U);
  return partners;
}

/// The layer that one use of a weight makes, if it is a matrix of a MatMul or Gemm or the kernel of a Conv, and its
/// codes are integers of at most a byte.
inline std::optional<gptq_layer> layer_of(const graph& input, const plan& chosen, const planned_node& planned,
                                          std::size_t at, std::size_t widest) {
  const auto& node = input.nodes()[planned.node];
  const weight_input& role = planned.how.weights[at];
  const weight_use& use = planned.uses[at];
  const bool is_conv = is_op(*node.proto, "Conv") && role.slot == 1 && use.dims.size() > 2;
  const bool is_matrix =
      (is_op(*node.proto, "MatMul") || is_op(*node.proto, "Gemm")) && role.slot < 2 && use.dims.size() == 2;
  const scheme& format = chosen.weights[use.weight].format;
  if ((!is_conv && !is_matrix) || !format.integer_codes() || format.code_size() != 1) return std::nullopt;
  if (planned.calibrated && chosen.float_weights) return std::nullopt;  // it is the runtime that rounds

  const bool integer = planned.how.integer || planned.calibrated;
  const bool flipped = use.flipped != (integer && role.flipped);  // from how the float node sees it
  const auto sums_last = [&](int slot) {
    return (slot == 0) != (int_attribute(*node.proto, slot == 0 ? "transA" : "transB", 0) != 0);
  };
  const layer_input source{
      node.input(1 - role.slot),
      is_conv ? patch_form::of_conv(*node.proto, use.dims)
              : patch_form{.channels = static_cast<std::size_t>(use.dims[sums_last(role.slot) ? 1 : 0]),
                           .sums_last = sums_last(1 - role.slot)}};
  const std::size_t width = source.form.width();
  if (source.value == none || width < 2 || width > widest || element_count(use.dims) / width % source.form.groups != 0)
    return std::nullopt;

  layer_weight weight{use.weight, is_conv || sums_last(role.slot) != flipped, is_conv && flipped};
  const shape perm = planned.calibrated ? planned.calibrated->form.pair_order : shape();
  if (format.type() == element_type::int8 && integer && (role.paired || !perm.empty())) {
    shape dims = is_conv ? use.dims : shape{1, static_cast<std::int64_t>(width)};
    dims.front() = 1;
    weight.partners = partners_in(dims, perm);
  }
  return gptq_layer{{source}, {std::move(weight)}};
}

/// The same for a product in blocks.
inline std::optional<gptq_layer> layer_of_blocks(const graph& input, const planned_node& planned, std::size_t index,
                                                 const planned_blocks& weight, std::size_t widest) {
  const block_form& form = planned.how.blocks;
  if (form.is_lookup || !weight.is_coarse() || weight.crosses_rows() || weight.inputs() > widest) return std::nullopt;
  const layer_input source{input.nodes()[planned.node].input(0),
                           {.channels = weight.inputs(), .sums_last = form.input_perm.empty()}};
  return gptq_layer{{source}, {{index, true}}, true};
}

/// Adds another use of a layer's one weight. False if that sees the weight differently.
inline bool merge_use(gptq_layer& layer, const gptq_layer& use) {
  layer_weight& first = layer.weights.front();
  const layer_weight& other = use.weights.front();
  if (first.outputs_first != other.outputs_first || first.flipped != other.flipped || layer.groups() != use.groups())
    return false;
  if (first.partners.empty()) first.partners = other.partners;
  layer.inputs.push_back(use.inputs.front());
  return true;
}

/// The layers with at most `widest` inputs.
inline std::vector<gptq_layer> gptq_layers(const graph& input, const plan& chosen, std::size_t widest) {
  std::vector<gptq_layer> by_weight(std::max(chosen.weights.size(), chosen.block_weights.size()));
  std::vector<bool> refused(by_weight.size());
  const auto add = [&](std::size_t index, std::optional<gptq_layer> use) {
    if (use && by_weight[index].weights.empty()) {
      by_weight[index] = std::move(*use);
    } else if (!use || !merge_use(by_weight[index], *use)) {
      refused[index] = true;
    }
  };
  for (const planned_node& planned : chosen.nodes) {
    for (std::size_t at = 0; at < planned.uses.size(); ++at)
      add(planned.uses[at].weight, layer_of(input, chosen, planned, at, widest));
    if (const auto& use = planned.blocks)
      add(use->weight, layer_of_blocks(input, planned, use->weight, chosen.block_weights[use->weight], widest));
  }
  std::vector<gptq_layer> layers;
  for (std::size_t index = 0; index < by_weight.size(); ++index) {
    gptq_layer& layer = by_weight[index];
    if (refused[index] || layer.weights.empty()) continue;
    const auto same = std::ranges::find(layers, layer.inputs, &gptq_layer::inputs);
    if (same == layers.end()) {
      layers.push_back(std::move(layer));
    } else {
      same->weights.push_back(std::move(layer.weights.front()));
    }
  }
  return layers;
}

}  // namespace onnxq::detail
