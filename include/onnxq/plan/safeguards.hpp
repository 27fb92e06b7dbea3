// The defaults that hold a node back from what its rule allows. Each gives its reason to the node.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "onnxq/plan/plan.hpp"
#include "onnxq/prepare/constants.hpp"

namespace onnxq::detail {

/// A node that a rule can quantize.
struct candidate {
  node_id node;
  lowering how;
  std::size_t elements;  ///< Of all its weights.
  bool named;            ///< The user asked for this very node.
  std::string kept_because = {};

  [[nodiscard]] bool is_open() const { return !named && kept_because.empty() && !how.weights.empty(); }
  [[nodiscard]] bool is_lookup() const { return how.integer && how.integer->output == integer_form::result::codes; }
};

/// Below this, the nodes and scales that quantizing adds outweigh what it saves.
inline void keep_tiny(std::span<candidate> candidates) {
  constexpr std::size_t least_elements = 256;
  for (candidate& each : candidates) {
    if (each.is_open() && each.elements < least_elements) each.kept_because = "its weight is tiny";
  }
}

/// A Fourier basis or a mel filter bank is followed by a magnitude or a logarithm, after which faint values count as
/// much as loud ones. 8 bits leave them nothing.
inline void keep_filter_banks(std::span<candidate> candidates, const graph& input, const constants& known) {
  constexpr auto transparent =
      std::to_array<std::string_view>({"Abs", "Add", "Cast", "Clip", "Gather", "Max", "Mul", "Pow", "Reshape", "Slice",
                                       "Split", "Squeeze", "Transpose", "Unsqueeze"});
  constexpr int reach = 8;
  std::vector<int> distance(input.values().size(), reach + 1);  // in nodes, to a Log or Sqrt
  for (node_id id = input.nodes().size(); id-- > 0;) {
    const auto& node = input.nodes()[id];
    int nearest = is_op(*node.proto, "Log") || is_op(*node.proto, "Sqrt") ? 0 : reach + 1;
    for (const value_id output : node.outputs) {
      if (output != none && distance[output] < reach && std::ranges::count(transparent, node.proto->op_type()) > 0) {
        nearest = std::min(nearest, distance[output] + 1);
      }
    }
    for (const value_id read : node.inputs) {
      if (read != none && known.find(read) == nullptr) distance[read] = std::min(distance[read], nearest);
    }
  }
  for (candidate& each : candidates) {
    const value_id output = input.nodes()[each.node].output(0);
    if (each.is_open() && output != none && distance[output] <= reach)
      each.kept_because = "it feeds a magnitude or a logarithm";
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

/// A table with infinities or near-infinite values is a mask, not an embedding. Its start is enough to tell.
inline void keep_masks(std::span<candidate> candidates, const graph& input, const constants& known) {
  for (candidate& each : candidates) {
    if (!each.is_open() || !each.is_lookup()) continue;
    const tensor table = known.parameter(input.nodes()[each.node].input(each.how.weights.front().slot))->as_stored();
    std::vector<float> start(std::min<std::size_t>(table.size(), 1U << 15U));
    table.reader()(0, start.size(), start.data());
    if (range_of(start).magnitude() > 1e30F) each.kept_because = "its table is a mask";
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

inline void apply_safeguards(std::span<candidate> candidates, const graph& input, const constants& known) {
  keep_tiny(candidates);
  keep_filter_banks(candidates, input, known);
  keep_masks(candidates, input, known);
  const std::size_t model_elements = stored_elements(input);
  keep_sensitive(candidates, model_elements);
  decode_small_tables(candidates, model_elements);
  keep_shared_with_float(candidates, input, known);
}

}  // namespace onnxq::detail
