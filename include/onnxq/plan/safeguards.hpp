// The defaults that hold a node back from what its rule allows. Each gives its reason to the node.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "onnxq/plan/weights.hpp"
#include "onnxq/prepare/constants.hpp"

namespace onnxq::detail {

/// A node that a rule can quantize.
struct candidate {
  node_id node;
  lowering how;
  std::size_t elements;  ///< Of all its weights.
  bool demanded;         ///< The recipe overrules the safeguards.
  std::string kept_because = {};

  [[nodiscard]] bool is_open() const { return !demanded && kept_because.empty() && !how.weights.empty(); }
  [[nodiscard]] bool is_lookup() const { return how.integer && how.integer->output == integer_form::result::codes; }
};

/// Below this, the nodes and scales that quantizing adds outweigh what it saves.
inline void keep_tiny(std::span<candidate> candidates) {
  constexpr std::size_t least_elements = 256;
  for (candidate& each : candidates) {
    if (each.is_open() && each.elements < least_elements) each.kept_because = "its weight is tiny";
  }
}

/// Which values reach one of the operators `targets` through a few elementwise or reshaping nodes.
inline std::vector<bool> values_feeding(const graph& input, std::initializer_list<std::string_view> targets) {
  constexpr auto transparent =
      std::to_array<std::string_view>({"Abs", "Add", "Cast", "Clip", "Expand", "Gather", "Max", "Mul", "Pow", "Reshape",
                                       "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"});
  constexpr int reach = 8;
  std::vector<int> distance(input.values().size(), reach + 1);
  for (node_id id = input.nodes().size(); id-- > 0;) {
    const auto& node = input.nodes()[id];
    int nearest = std::ranges::count(targets, node.proto->op_type()) > 0 ? 0 : reach + 1;
    for (const value_id output : node.outputs) {
      if (output != none && distance[output] < reach && std::ranges::count(transparent, node.proto->op_type()) > 0) {
        nearest = std::min(nearest, distance[output] + 1);
      }
    }
    for (const value_id read : node.inputs) {
      if (read != none) distance[read] = std::min(distance[read], nearest);
    }
  }
  std::vector<bool> feeding(distance.size());
  for (value_id id = 0; id < feeding.size(); ++id) feeding[id] = distance[id] <= reach;
  return feeding;
}

/// A Fourier basis or a mel filter bank is followed by a magnitude or a logarithm, after which faint values count as
/// much as loud ones. 8 bits leave them nothing.
inline void keep_filter_banks(std::span<candidate> candidates, const graph& input) {
  const std::vector<bool> feeding = values_feeding(input, {"Log", "Sqrt"});
  for (candidate& each : candidates) {
    const value_id output = input.nodes()[each.node].output(0);
    if (each.is_open() && output != none && feeding[output]) each.kept_because = "it feeds a magnitude or a logarithm";
  }
}

/// A first layer on raw measurements has learned their units: its weights for large inputs are small. One scale for
/// all inputs would round the small inputs away, and one for each output the small weights.
inline void keep_unscaled_inputs(std::span<candidate> candidates, const graph& input, const constants& known) {
  constexpr std::int64_t most_features = 256;
  for (candidate& each : candidates) {
    const auto& node = input.nodes()[each.node];
    if (!each.is_open() || each.how.weights.front().slot != 1 || each.elements > default_tile * 8) continue;
    value_id read = node.input(0);
    while (const graph::node* before = input.made_by(read, {"Cast", "Concat", "Flatten", "Reshape"})) {
      if (before->input(0) == none) break;
      read = before->input(0);
    }
    const tensor& weight = *known.parameter(node.input(1));
    const std::int64_t axis = each.how.weights.front().layout.channels.front() == 1 ? 0 : 1;
    const bool is_first_layer = input.values()[read].is_input && input.values()[read].scope == 0 && weight.rank() == 2;
    if (!is_first_layer || weight.dims[static_cast<std::size_t>(axis)] > most_features) continue;
    const std::vector<float> sizes =
        channel_magnitudes(known.origin(node.input(1)), weight, grouping::per_channel(weight.dims, axis));
    if (!sizes.empty() && sizes.back() > 64 * sizes.front())
      each.kept_because = "its inputs seem to have very different units";
  }
}

/// The elements of all stored tensors, of any type, so that quantizing does not change it.
inline std::size_t stored_elements(const graph& input) {
  std::size_t count = 0;
  for (const auto& value : input.values()) {
    if (value.initializer != nullptr) count += element_count(dims_of(*value.initializer));
  }
  for (const auto& node : input.nodes()) {
    const auto* stored = is_op(*node.proto, "Constant") ? find_attribute(*node.proto, "value") : nullptr;
    if (stored != nullptr) count += element_count(dims_of(stored->t()));
  }
  return count;
}

/// The smallest of the open candidates that `wanted` accepts, as many as fit in `budget` elements.
template <class Predicate>
std::vector<candidate*> smallest_within(std::size_t budget, std::span<candidate> candidates, const Predicate& wanted) {
  std::vector<candidate*> chosen;
  for (candidate& each : candidates) {
    if (each.is_open() && wanted(each)) chosen.push_back(&each);
  }
  std::ranges::stable_sort(chosen, {}, &candidate::elements);
  std::size_t count = 0;
  for (; count < chosen.size() && chosen[count]->elements <= budget; ++count) budget -= chosen[count]->elements;
  chosen.resize(count);
  return chosen;
}

/// First layers and depthwise convolutions sum few terms, so rounding errors do not average out. They stay float as
/// long as together they are a small part of the model.
inline void keep_sensitive(std::span<candidate> candidates, std::size_t model_elements) {
  const auto is_sensitive = [](const candidate& each) {
    const std::int64_t channels = each.how.weights.front().input_channels;
    return channels > 0 && channels <= 4;
  };
  for (candidate* each : smallest_within(model_elements / 8, candidates, is_sensitive)) {
    each->kept_because = "its weight is small and sensitive";
  }
}

/// Decoding rows takes three more nodes at each inference. A table that costs little memory is decoded once instead.
inline void decode_small_tables(std::span<candidate> candidates, std::size_t model_elements) {
  for (candidate* each : smallest_within(model_elements / 64, candidates, std::mem_fn(&candidate::is_lookup))) {
    each->how.integer.reset();
    each->how.reason = "a small table is faster decoded once";
  }
}

/// No embedding has values this large, and a mask hides scores with at least as much.
inline constexpr float mask_magnitude = 5000;

/// A table with such values is a mask, whose other values 8 bits would erase. Only one that feeds a Softmax is read
/// whole.
inline void keep_masks(std::span<candidate> candidates, const graph& input, const constants& known) {
  const std::vector<bool> feeding = values_feeding(input, {"Softmax"});
  for (candidate& each : candidates) {
    if (!each.is_open() || !each.is_lookup()) continue;
    const auto& node = input.nodes()[each.node];
    tensor table = known.parameter(node.input(each.how.weights.front().slot))->as_stored();
    if (!feeding[node.output(0)]) table.dims = {static_cast<std::int64_t>(std::min(table.size(), default_tile / 4))};
    if (table.extremes().magnitude() > mask_magnitude) each.kept_because = "its table is a mask";
  }
}

/// Storing codes beside a float weight that another node needs would make the file larger for no gain in speed.
inline void keep_shared_with_float(std::span<candidate> candidates, const graph& input, const constants& known) {
  std::vector<std::vector<int>> quantized_slots(input.nodes().size());
  for (const candidate& each : candidates) {
    for (const weight_input& weight : each.how.weights) {
      if (each.kept_because.empty()) quantized_slots[each.node].push_back(weight.slot);
    }
  }
  const auto is_large = [&](value_id id) { return known.parameter(id) != nullptr && !known.parameter(id)->is_small(); };
  const auto rearranges = [&](node_id id) { return known.find(input.nodes()[id].output(0)) != nullptr; };

  // Backward: which constants stay in the file. Forward: which are made from those.
  std::vector<bool> stays(input.values().size());
  for (value_id id = 0; id < stays.size(); ++id) {
    stays[id] = is_large(id) && std::ranges::any_of(input.values()[id].uses, [&](const graph::use& use) {
                  return use.node == none ||
                         (!rearranges(use.node) && std::ranges::count(quantized_slots[use.node], use.slot) == 0);
                });
  }
  const auto spread = [&](const std::vector<value_id>& from, const std::vector<value_id>& to) {
    if (std::ranges::none_of(from, [&](value_id id) { return id != none && stays[id]; })) return;
    for (const value_id id : to) {
      if (is_large(id)) stays[id] = true;
    }
  };
  for (node_id id = input.nodes().size(); id-- > 0;) {
    if (rearranges(id)) spread(input.nodes()[id].outputs, input.nodes()[id].inputs);
  }
  for (node_id id = 0; id < input.nodes().size(); ++id) {
    if (rearranges(id)) spread(input.nodes()[id].inputs, input.nodes()[id].outputs);
  }
  for (candidate& each : candidates) {
    const auto weight_stays = [&](const weight_input& weight) {
      return stays[input.nodes()[each.node].input(weight.slot)];
    };
    if (each.is_open() && (!each.how.integer || each.is_lookup()) &&
        std::ranges::all_of(each.how.weights, weight_stays)) {
      each.kept_because = "a float node shares its weight";
    }
  }
}

/// For each value, the only projection that it is a function of, or `none`.
inline std::vector<value_id> sole_projections(const graph& input, const constants& known) {
  std::vector<value_id> projection(input.values().size(), none);
  for (const auto& node : input.nodes()) {
    std::optional<value_id> first;
    bool is_mixed = false;
    for (const value_id id : node.inputs) {
      if (id == none || known.parameter(id) != nullptr) continue;
      if (!first) first = projection[id];
      is_mixed = is_mixed || *first != projection[id];
    }
    const value_id read = first.value_or(none);
    const bool projects =
        is_one_of(*node.proto, {"MatMul", "Gemm"}) || (read != none && is_one_of(*node.proto, {"Split", "Slice"}));
    for (const value_id id : node.outputs) {
      if (id != none && (projects || !is_mixed)) projection[id] = projects ? id : read;
    }
  }
  return projection;
}

/// The Mul of two activations whose result `id` is, but for its type and shape; otherwise null.
inline const graph::node* product_behind(const graph& input, const constants& known, value_id id) {
  const auto varies = [&](value_id read) { return read != none && known.parameter(read) == nullptr; };
  while (const graph::node* before = input.made_by(id, {"Cast", "Dropout", "Identity", "Reshape"}))
    id = before->input(0);
  const graph::node* product = input.made_by(id, {"Mul"});
  return product != nullptr && varies(product->input(0)) && varies(product->input(1)) ? product : nullptr;
}

/// A product of two projections, as in SwiGLU and GeGLU, has far heavier tails than either, so one scale for it leaves
/// most values no code. Only samples can show where that is harmless.
inline void spare_gated_inputs(std::span<candidate> candidates, const graph& input, const constants& known) {
  std::vector<value_id> projection;
  for (candidate& each : candidates) {
    if (!each.is_open() || !each.how.integer || each.is_lookup()) continue;
    const graph::node* product = product_behind(input, known, input.nodes()[each.node].input(0));
    if (product == nullptr) continue;
    if (projection.empty()) projection = sole_projections(input, known);
    const value_id left = projection[product->input(0)];
    const value_id right = projection[product->input(1)];
    if (left == none || right == none || left == right) continue;
    each.how.integer.reset();
    each.how.reason = "a gated input has outliers, and no samples show how large";
  }
}

/// With `however_small`, for a runtime that pays dearly for any float node, no node stays float for its size.
inline void apply_safeguards(std::span<candidate> candidates, const graph& input, const constants& known,
                             bool however_small) {
  if (!however_small) keep_tiny(candidates);
  keep_filter_banks(candidates, input);
  keep_unscaled_inputs(candidates, input, known);
  keep_masks(candidates, input, known);
  const std::size_t model_elements = stored_elements(input);
  if (!however_small) keep_sensitive(candidates, model_elements);
  decode_small_tables(candidates, model_elements);
  if (!however_small) keep_shared_with_float(candidates, input, known);
}

}  // namespace onnxq::detail
