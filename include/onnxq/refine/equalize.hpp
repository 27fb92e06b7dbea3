// Decides where channels are rescaled: between the weights of neighbouring layers (cross-layer equalization), or by
// a Mul before a product (SmoothQuant). For weights in blocks the same two ways serve AWQ.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "onnxq/plan/plan.hpp"
#include "onnxq/plan/selection.hpp"
#include "onnxq/plan/weights.hpp"
#include "onnxq/prepare/clamp.hpp"
#include "onnxq/refine/block_noise.hpp"
#include "onnxq/refine/channel_factors.hpp"
#include "onnxq/refine/channel_spaces.hpp"
#include "onnxq/refine/observations.hpp"

namespace onnxq::detail {

/// The values of `space` are divided by `factors`. If it has no sources, it is one value, and a new Mul does that.
struct rescaling {
  channel_space space;
  std::vector<float> factors = {};
};

inline bool computes_in_integers(const planned_node& node) { return node.calibrated || node.how.integer; }

/// The noise of such a node depends on how the channels of its input are scaled.
inline bool is_swayed_by_factors(const planned_node& node, const plan& chosen) {
  if (!node.blocks) return computes_in_integers(node);
  return !node.how.blocks.is_lookup && chosen.block_weights[node.blocks->weight].is_coarse();
}

class equalizer {
 public:
  equalizer(const graph& input, const recipe& wanted, const statistics& gathered, const plan& outline)
      : graph_(input),
        known_(input),
        recipe_(wanted),
        outline_(outline),
        seen_(input, gathered),
        planned_(input.nodes().size()) {
    for (const planned_node& each : outline.nodes) {
      const auto& node = input.nodes()[each.node];
      planned_[each.node] = &each;
      if (each.blocks ? is_swayed_by_factors(each, outline)
                      : each.how.integer && each.how.integer->activations == std::vector{0})
        rounded_.emplace(node.input(0), wanted.activations);
      if (!each.calibrated) continue;
      const auto note = [&](std::size_t index) {
        if (index != none)
          rounded_.emplace(input.find(node.scope, outline.encodings[index].name), outline.encodings[index].format);
      };
      std::ranges::for_each(each.calibrated->inputs, note);
      std::ranges::for_each(each.calibrated->outputs, note, &static_node::result::encoding);
    }
  }

  [[nodiscard]] std::vector<rescaling> choose(std::size_t threads) const {
    std::vector<rescaling> result;
    std::set<value_id> taken;
    for (channel_space& space : recipe_.equalize ? closed_spaces(graph_, known_) : std::vector<channel_space>()) {
      if (!is_free(space)) continue;
      for (const auto& [id, trailing] : space.values) taken.insert(id);
      result.push_back({std::move(space)});
    }
    for (const auto& [id, format] : rounded_) {
      channel_space space = recipe_.smooth && !taken.contains(id) ? space_after_mul(id) : channel_space();
      if (!space.sinks.empty() && is_free(space)) result.push_back({std::move(space)});
    }
    parallel_for(result.size(), threads, [&](std::size_t index, std::size_t) {
      try {
        const channel_space& space = result[index].space;
        result[index].factors = recipe_.is_weight_only() ? factors_for_blocks(space) : factors_for(space);
      } catch (const non_finite_error&) {  // NOLINT(bugprone-empty-catch): the planner names such a weight
      }
    });
    std::erase_if(result, [](const rescaling& each) { return each.factors.empty(); });
    return result;
  }

 private:
  [[nodiscard]] bool is_swayed(node_id id) const {
    return planned_[id] != nullptr && is_swayed_by_factors(*planned_[id], outline_);
  }

  /// A Mul helps only where the value is at hand as floats, and all who round it are products that can take factors.
  [[nodiscard]] channel_space space_after_mul(value_id id) const {
    const graph::value& value = graph_.values()[id];
    const auto gives_codes = [&](node_id node) {
      return node != none && planned_[node] != nullptr && planned_[node]->calibrated &&
             std::ranges::any_of(planned_[node]->calibrated->outputs, [](auto each) { return each.encoding != none; });
    };
    const auto clamps_codes = [&](const graph::node& node) {
      return clamp_bounds(node, known_) && gives_codes(graph_.values()[node.input(0)].producer);
    };
    if (gives_codes(value.producer) || (value.producer != none && clamps_codes(graph_.nodes()[value.producer])))
      return {};
    channel_space space;
    for (const graph::use& use : value.uses) {
      if (use.node == none || !is_swayed(use.node)) continue;
      const auto& node = graph_.nodes()[use.node];
      const auto matrix = weight_matrix::of(node, known_);
      // The factors for blocks are mild enough for 16-bit floats.
      const bool takes_factors =
          matrix && (planned_[use.node]->blocks ? !known_.is_shared(node.input(1)) : can_rescale(node, known_));
      if (!takes_factors || use.slot != 0 || seen_.channels(node, *matrix) == nullptr ||
          (!space.sinks.empty() && graph_.nodes()[space.sinks.front()].scope != node.scope))
        return {};
      space.channels = matrix->inputs;
      space.values[id] = matrix->trailing;
      space.sinks.push_back(use.node);
    }
    return space;
  }

  /// False if none of its values is rounded, or the recipe speaks of one of its tensors as it is now.
  [[nodiscard]] bool is_free(const channel_space& space) const {
    const auto is_named = [&](value_id id) {
      return id != none &&
             override_for(recipe_, known_.find(id) != nullptr ? known_.origin(id) : graph_.values()[id].name).matched;
    };
    const auto has_named_weight = [&](node_id id) { return is_named(graph_.nodes()[id].input(1)); };
    return std::ranges::any_of(space.values, [&](const auto& entry) { return rounded_.contains(entry.first); }) &&
           std::ranges::none_of(space.values, [&](const auto& entry) { return is_named(entry.first); }) &&
           std::ranges::none_of(space.sinks, has_named_weight) && std::ranges::none_of(space.sources, has_named_weight);
  }

  /// Null if the node's weight stays float.
  [[nodiscard]] const weight_use* use_of(node_id id) const {
    return planned_[id] != nullptr && !planned_[id]->uses.empty() ? &planned_[id]->uses.front() : nullptr;
  }

  /// None if the statistics do not tell enough, or the gain is too small.
  [[nodiscard]] std::vector<float> factors_for(const channel_space& space) const {
    noise_model noise(space.channels);
    for (const auto& [id, trailing] : space.values) {
      const auto format = rounded_.find(id);
      if (format == rounded_.end()) continue;
      const channel_record* seen = seen_.channels(id, space.channels, trailing);
      if (seen == nullptr || !format->second.integer_codes()) return {};
      noise.add_activation(id, seen_.find(id)->record(), *seen, format->second);
    }
    for (const auto* nodes : {&space.sources, &space.sinks}) {
      for (const node_id id : *nodes) {
        const auto& node = graph_.nodes()[id];
        const auto matrix = weight_matrix::of(node, known_);
        const channel_record* seen = matrix ? seen_.channels(node, *matrix) : nullptr;
        const weight_use* use = use_of(id);
        if (!matrix || (nodes == &space.sources && (use == nullptr || !use->per_tensor))) continue;
        if (seen == nullptr) return {};
        if (nodes == &space.sources) {
          noise.add_source(node.output(0), *matrix, *seen, use->format);
        } else {
          noise.add_sink(node.input(0), *matrix, *seen, use != nullptr ? std::optional(use->format) : std::nullopt,
                         use != nullptr && use->per_tensor);
        }
      }
    }
    // A Mul over a convolution's large input costs time, so it must take away a good part of the noise.
    const bool is_dear = space.sources.empty() && space.values.begin()->second > 0;
    return noise.best_factors(is_dear ? 0.6 : 0.9).value_or(std::vector<float>());
  }

  /// Only spaces whose products all read one value.
  [[nodiscard]] std::vector<float> factors_for_blocks(const channel_space& space) const {
    const value_id read = graph_.nodes()[space.sinks.front()].input(0);
    const std::vector<float> powers = input_powers(seen_.channels(read, space.channels, 0));
    std::vector<planned_blocks> weights;
    for (const node_id id : space.sinks) {
      if (graph_.nodes()[id].input(0) != read || powers.empty()) return {};
      const std::optional<block_use> use = is_swayed(id) ? planned_[id]->blocks : std::nullopt;
      if (use) weights.emplace_back(outline_.block_weights[use->weight]).powers = powers;
    }
    return weights.empty() ? std::vector<float>() : block_factors(weights, space.sources.empty() ? 0.8 : 0.98);
  }

  const graph& graph_;
  constants known_;
  const recipe& recipe_;
  const plan& outline_;
  observations seen_;
  std::vector<const planned_node*> planned_;
  /// The activations whose range sets a scale, or that weights in blocks read.
  std::map<value_id, scheme> rounded_;
};

}  // namespace onnxq::detail
