// The layers that a repair may move, and how a recipe says so.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "onnxq/refine/equalize.hpp"
#include "onnxq/refine/search.hpp"

namespace onnxq::detail {

/// A quantized node, and those without weights that follow it.
struct layer {
  enum class step : std::uint8_t { more_bits, float_math, unchanged };

  std::vector<std::string> labels;
  /// Its operator and the shape of its weight.
  std::string kind;
  std::vector<step> steps = {};
  /// It computes in float from the start.
  bool is_stored = false;
  double saving = 0;
  double bytes = 0;
  /// The square of its input's greatest magnitude over its power, which the rounding noise grows with.
  double crest = 0;
  /// What more bits mean for a weight in blocks. For others they are the target's wider activations.
  std::optional<block_format> wider_blocks = {};

  /// Adds to `wanted` what the first `taken` steps come to.
  void write(std::size_t taken, recipe& wanted) const {
    const bool in_float = is_stored || (taken > 0 && steps[taken - 1] != step::more_bits);
    for (const std::string& label : labels) {
      const recipe::node_selection nodes = wanted.nodes("exact:" + label);
      if (in_float && (taken == steps.size() || &label != &labels.front())) {
        nodes.keep_float();
      } else if (in_float) {
        nodes.float_math();
      } else if (taken > 0 && wider_blocks) {
        nodes.weights(*wider_blocks);
      } else if (taken > 0 && wanted.target.wider_activations) {
        nodes.activations(*wanted.target.wider_activations);
      }
    }
  }
};

/// The recipe with every product in integers that can be, whether or not that pays.
inline recipe despite_costs(recipe wanted) {
  wanted.target.costs.negligible = std::numeric_limits<double>::infinity();
  return wanted;
}

/// A node is the user's if the recipe insists on it or gives it types of its own.
inline bool is_settled_by(const recipe& wanted, const graph::node& node, const plan& chosen,
                          const planned_node& planned) {
  const auto selects_it = [&](const node_override& choice) {
    return !choice.float_math && selects(choice.pattern, *node.proto);
  };
  const auto is_named = [&](const weight_use& use) {
    return override_for(wanted, chosen.weights[use.weight].name).matched;
  };
  return is_demanded(wanted, *node.proto) || std::ranges::any_of(wanted.node_overrides, selects_it) ||
         std::ranges::any_of(planned.uses, is_named);
}

inline layer layer_in_blocks(const proto::NodeProto& node, const planned_blocks& weight) {
  layer result{{label_of(node)}, node.op_type(), {layer::step::unchanged}};
  result.bytes = static_cast<double>(weight.values.bytes());
  if (weight.is_coarse()) {
    result.steps.insert(result.steps.begin(), layer::step::more_bits);
    result.wider_blocks = {block_type::int8, weight.rule.format.size};
  }
  return result;
}

inline std::vector<layer> layers_of(const graph& input, const plan& chosen, const statistics& gathered,
                                    const recipe& wanted) {
  const observations seen(input, gathered);
  std::vector<layer> layers;
  for (const planned_node& planned : chosen.nodes) {
    const auto& node = input.nodes()[planned.node];
    if (is_settled_by(wanted, node, chosen, planned)) continue;
    if (planned.blocks) {
      layers.push_back(layer_in_blocks(*node.proto, chosen.block_weights[planned.blocks->weight]));
      continue;
    }
    const bool has_weight = !planned.uses.empty() && rule_for(*node.proto, wanted.rules).dynamic != nullptr;
    if (!has_weight && !layers.empty() && layers.back().steps.size() > 1) {
      layers.back().labels.push_back(label_of(*node.proto));
      continue;
    }
    layer& added = layers.emplace_back(std::vector{label_of(*node.proto)}, node.proto->op_type());
    if (has_weight) added.kind += to_string(planned.uses.front().dims);
    const bool is_lookup = planned.how.integer && planned.how.integer->is_static;
    if (planned.calibrated && wanted.target.wider_activations) added.steps.push_back(layer::step::more_bits);
    if (computes_in_integers(planned) && has_weight && !is_lookup) added.steps.push_back(layer::step::float_math);
    added.steps.push_back(layer::step::unchanged);
    added.is_stored = !computes_in_integers(planned);
    added.saving = std::max(planned.saving, 0.0);
    for (const weight_use& use : planned.uses)
      added.bytes += static_cast<double>(chosen.weights[use.weight].values.bytes());
    const tensor_statistics* found = seen.find(node.input(0));
    if (added.steps.size() > 1 && found != nullptr && found->root_mean_square() > 0)
      added.crest = std::pow(found->extremes().magnitude() / found->root_mean_square(), 2);
  }
  return layers;
}

/// A step costs its share of the time that integers save, or for the last one what it adds to the size.
inline std::vector<searched_layer> with_costs(const std::vector<layer>& layers) {
  constexpr double crest_of_weights = 50;
  double saving = 0;
  double bytes = 1;
  for (const layer& each : layers) {
    saving += each.saving;
    bytes += each.bytes;
  }
  std::vector<searched_layer> result;
  for (const layer& each : layers) {
    // No step is free, or a layer would move for any trace of noise.
    const double least = 0.02 / static_cast<double>(layers.size());
    const double time = least + (saving > 0 ? each.saving / saving : each.bytes / bytes);
    result.push_back({std::vector(each.steps.size(), time), each.crest + crest_of_weights});
    result.back().costs.back() = least + (3 * each.bytes / bytes);
  }
  return result;
}

}  // namespace onnxq::detail
