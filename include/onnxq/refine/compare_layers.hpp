// Watching both models at their matched tensors, and what follows from it for each layer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/calibrate/runner.hpp"
#include "onnxq/calibrate/statistics.hpp"
#include "onnxq/model/names.hpp"
#include "onnxq/prepare/value_types.hpp"
#include "onnxq/refine/compare_match.hpp"
#include "onnxq/refine/compare_sums.hpp"

namespace onnxq::detail {

/// For each value, the axis of the channels of the last layer with weights before it; -1 is the last axis.
inline std::vector<std::int64_t> channel_axes(const graph& indexed) {
  const std::vector<bool> fixed = fixed_values(indexed);
  std::vector<std::int64_t> axes(fixed.size(), -1);
  for (const auto& node : indexed.nodes()) {
    const auto from = std::ranges::find_if(node.inputs, [&](value_id id) { return id != none && !fixed[id]; });
    std::int64_t axis = from != node.inputs.end() ? axes[*from] : -1;
    if (is_among(node, {"Conv", "ConvTranspose", "BatchNormalization", "InstanceNormalization"})) axis = 1;
    if (is_among(node, {"MatMul", "Gemm", "LayerNormalization"})) axis = -1;
    if (const shape perm = ints_attribute(*node.proto, "perm"); is_among(node, {"Transpose"}) && !perm.empty()) {
      const auto moved = std::ranges::find(perm, axis < 0 ? std::ssize(perm) - 1 : axis) - perm.begin();
      axis = moved + 1 >= std::ssize(perm) ? -1 : moved;
    }
    for (const value_id id : node.outputs) {
      if (id != none) axes[id] = axis;
    }
  }
  return axes;
}

/// At most 128 bins that cover the values seen.
inline value_histogram coarse_histogram(const tensor_statistics& seen) {
  const auto& bins = seen.record().bins;
  if (seen.empty() || !bins) return {};
  const auto edge = [](int bin) { return bin > 0 ? bin - 1 : bin; };  // its lower one, in widths
  const int first = bins->bin_of(seen.extremes().min);
  const int last = bins->bin_of(seen.extremes().max);
  const int joined = ((edge(last) - edge(first)) / 128) + 1;
  value_histogram result{edge(first) * bins->width(), joined * bins->width()};
  for (int bin = first; bin <= last; ++bin) {
    result.counts.resize(static_cast<std::size_t>((edge(bin) - edge(first)) / joined) + 1);
    result.counts.back() += (*bins)[bin];
  }
  return result;
}

/// Give it every sample with `measure`, call `conclude`, then give them again with `count_values` and call `finish`.
class layer_comparison {
 public:
  /// Both graphs must be sorted. Up to `memory` bytes of the float model's values are kept from a run.
  layer_comparison(const graph& original, const graph& quantized, const matching& matched, std::size_t memory)
      : original_(original), quantized_(quantized), matched_(matched), codings_(codings_of(quantized)) {
    const value_types types(original);
    const constants known(quantized);
    const std::vector<std::int64_t> axes = channel_axes(original);
    std::map<value_id, std::size_t> probe_of;
    const std::vector<value_id> taps = tap_points();
    for (value_id site = 0; site < taps.size(); ++site) {
      if (taps[site] == none) continue;
      const coding how = codings_[taps[site]];
      watched_site watched{site, taps[site], how.node != none ? grid_of(quantized, known, how) : code_grid{}};
      for (const value_id id : matched.candidates(site)) {
        if (!may_be_float(types, id)) continue;
        const auto [entry, is_new] = probe_of.try_emplace(id, probed_.size());
        if (is_new) probed_.push_back(id);
        // The model's inputs and outputs have no other factors.
        const auto& value = original.values()[id];
        const bool is_border =
            value.scope == 0 && (value.is_input || std::ranges::count(value.uses, none, &graph::use::node) > 0);
        watched.pairs.push_back(
            {entry->second, layer_sums(is_border ? std::nullopt : std::optional(axes[id]), watched.grid.clip)});
      }
      if (!watched.pairs.empty()) sites_.push_back(std::move(watched));
    }
    limit_ = std::max<std::size_t>(memory / sizeof(float) / std::max<std::size_t>(probed_.size(), 1), 1);
  }

  [[nodiscard]] std::unique_ptr<runner::session> open_original(const runner& engine) const {
    std::vector<probe> probes;
    probes.reserve(probed_.size());
    for (const value_id id : probed_)
      probes.push_back({std::string(original_.values()[id].name), original_.values()[id].scope});
    return engine.open(original_.model(), probes);
  }

  /// Codes are decoded by nodes beside the graph, which leave the runtime's groups of nodes as they are.
  [[nodiscard]] std::unique_ptr<runner::session> open_quantized(const runner& engine) const {
    graph edited(quantized_.model());
    name_allocator names(quantized_);
    std::vector<probe> probes;
    for (const watched_site& each : sites_) {
      const auto& value = quantized_.values()[each.tap];
      probes.push_back({std::string(value.name), value.scope});
      if (codings_[each.tap].node == none) continue;
      probes.back().tensor = names.fresh(value.name, "decoded");
      *edited.scopes()[value.scope].proto->add_node() =
          decoder(quantized_, each.tap, codings_[each.tap], probes.back().tensor);
    }
    return engine.open(std::move(edited).release(), probes);
  }

  /// Returns the outputs of both sessions. A tensor in a loop is compared turn by turn, while its memory lasts.
  std::pair<sample, sample> measure(runner::session& original, runner::session& quantized, const sample& inputs) {
    std::vector<std::vector<kept_tensor>> kept(probed_.size());
    std::vector<std::size_t> room(probed_.size(), limit_);
    sample expected = original.run(inputs, [&](std::size_t probe, std::span<const float> values, const shape& dims) {
      constexpr std::size_t overhead = 32;
      if (room.at(probe) == 0) return;
      kept[probe].push_back(kept_tensor::of(values, dims, room[probe], runs_));
      room[probe] -= std::min(room[probe], values.size() + overhead);
    });
    std::vector<std::size_t> turns(sites_.size());
    sample actual = quantized.run(inputs, [&](std::size_t probe, std::span<const float> values, const shape& dims) {
      const std::size_t turn = turns.at(probe)++;
      for (pairing& each : sites_[probe].pairs) {
        if (turn < kept[each.probe].size()) each.sums.add(kept[each.probe][turn], values, dims);
      }
    });
    ++runs_;
    return {std::move(expected), std::move(actual)};
  }

  /// Sets the layers of `result`, and up to `most` worst ones.
  void conclude(comparison& result, std::size_t most) {
    std::vector<const pairing*> sources;
    std::map<value_id, std::pair<layer_error, const pairing*>> chosen;
    for (const watched_site& site : sites_) {
      auto [layer, best] = best_of(site);
      if (best == nullptr) continue;
      const value_id id = probed_[best->probe];
      resolved_[site.site] = id;
      const auto rival = chosen.find(id);
      if (rival == chosen.end() || score(layer) < score(rival->second.first)) chosen[id] = {std::move(layer), best};
    }
    std::vector<difference> carried(original_.values().size());
    for (value_id id = 0; id < carried.size(); ++id) {
      const node_id producer = original_.values()[id].producer;
      if (producer != none && !is_among(original_.nodes()[producer], {"Shape"})) {
        for (const value_id input : original_.nodes()[producer].inputs) {
          if (input != none && carried[input].share() > carried[id].share()) carried[id] = carried[input];
        }
      }
      const auto found = chosen.find(id);
      if (found == chosen.end()) continue;
      layer_error& layer = result.layers.emplace_back(std::move(found->second.first));
      layer.incoming = std::exchange(carried[id], layer.error);
      if (producer != none) {
        const node_id head = matched_.head_of(producer, [&](value_id before) { return chosen.contains(before); });
        layer.node = label_of(*original_.nodes()[head].proto);
        layer.op_type = original_.nodes()[head].proto->op_type();
        // The noise of these arises in their subgraphs, which have layers of their own.
        if (is_among(original_.nodes()[producer], {"If", "Loop", "Scan"})) layer.incoming = layer.error;
      }
      sources.push_back(found->second.second);
      if (layer.added_noise() > 0) result.worst.push_back(result.layers.size() - 1);
    }
    std::ranges::stable_sort(result.worst, std::greater{},
                             [&](std::size_t at) { return result.layers[at].added_noise(); });
    result.worst.resize(std::min(result.worst.size(), most));
    for (const std::size_t at : result.worst) {
      const layer_error& layer = result.layers[at];
      counted_.emplace(sources[at]->probe,
                       counted_layer{at, layer.rescaled ? &sources[at]->sums : nullptr, {layer.clip, layer.step}});
    }
  }

  /// The gains are known only now, and the histograms need them.
  void count_values(runner::session& original, const sample& inputs) {
    original.run(inputs, [&](std::size_t probe, std::span<const float> values, const shape& dims) {
      const auto found = counted_.find(probe);
      if (found == counted_.end()) return;
      counted_layer& layer = found->second;
      const std::vector<float> scaled =
          layer.gains != nullptr ? layer.gains->in_actual_units(values, dims) : std::vector<float>();
      if (layer.gains != nullptr) values = scaled;
      layer.seen.observe(values);
      if (!layer.grid.clip) return;
      const float low = layer.grid.clip->min - (layer.grid.step / 2);
      const float high = layer.grid.clip->max + (layer.grid.step / 2);
      for (const float value : values) layer.outside += value < low || value > high ? 1 : 0;
    });
  }

  void finish(comparison& result) const {
    for (const auto& [probe, layer] : counted_) {
      value_histogram& values = result.layers[layer.index].values = coarse_histogram(layer.seen);
      values.clipped =
          static_cast<double>(layer.outside) / static_cast<double>(std::max<std::uint64_t>(layer.seen.count(), 1));
    }
  }

  /// For the sites that were measured, the float tensor that each turned out to stand for.
  [[nodiscard]] const std::map<value_id, value_id>& resolved() const { return resolved_; }

 private:
  struct pairing {
    std::size_t probe;
    layer_sums sums;
  };

  struct watched_site {
    value_id site, tap;
    code_grid grid;
    std::vector<pairing> pairs = {};
  };

  struct counted_layer {
    std::size_t index;
    const layer_sums* gains;
    code_grid grid;
    tensor_statistics seen = tensor_statistics(true);
    std::uint64_t outside = 0;
  };

  [[nodiscard]] bool may_be_float(const value_types& types, value_id id) const {
    if (types.type(id) != element_type::undefined) return is_quantizable(types.type(id));
    return original_.values()[id].producer != none && !types.may_be_no_tensor(id);
  }

  /// For each site, its first codes, or else its float value unless a tap on that would split a group; else `none`.
  [[nodiscard]] std::vector<value_id> tap_points() const {
    std::vector<value_id> taps(quantized_.values().size(), none);
    for (value_id id = 0; id < taps.size(); ++id) {
      const value_id site = matched_.site_of(id);
      const auto& value = quantized_.values()[id];
      if (codings_[id].node != none && value.scope == quantized_.values()[site].scope) {
        if (taps[site] == none || codings_[taps[site]].node == none) taps[site] = id;
      } else if (id == site && value.producer != none && !is_inside_group(id)) {
        taps[site] = id;
      }
    }
    return taps;
  }

  /// True if `id` comes from decoded values and goes only to a QuantizeLinear, through nodes that a runtime drops or
  /// moves it across.
  [[nodiscard]] bool is_inside_group(value_id id) const {
    const auto& inputs = quantized_.nodes()[quantized_.values()[id].producer].inputs;
    const bool after_dq = std::ranges::any_of(inputs, [&](value_id input) {
      const node_id producer = input == none ? none : quantized_.values()[input].producer;
      return producer != none && is_dq(quantized_.nodes()[producer]);
    });
    for (node_id reader = quantized_.sole_consumer(id); after_dq && reader != none;) {
      const auto& node = quantized_.nodes()[reader];
      if (is_q(node)) return true;
      if (node.output(0) == none || !is_among(node, {"Relu", "Clip", "Identity", "Reshape", "Transpose", "Squeeze",
                                                     "Unsqueeze", "Slice", "MaxPool"}))
        break;
      reader = quantized_.sole_consumer(node.output(0));
    }
    return false;
  }

  /// Lower is a likelier match. Of two tensors that differ by a factor, the one that needs no gains wins.
  static double score(const layer_error& layer) { return layer.error.share() * (layer.rescaled ? 2 : 1); }

  [[nodiscard]] std::pair<layer_error, const pairing*> best_of(const watched_site& site) const {
    std::pair<layer_error, const pairing*> best{{}, nullptr};
    for (const pairing& each : site.pairs) {
      if (!each.sums.is_valid()) continue;
      const auto& value = original_.values()[probed_[each.probe]];
      layer_error layer{std::string(value.name), "", "", std::string(quantized_.values()[site.tap].name)};
      each.sums.report(layer);
      layer.encoded = codings_[site.tap].node != none;
      layer.clip = site.grid.clip;
      layer.step = site.grid.step;
      if (best.second == nullptr || score(layer) < score(best.first)) best = {std::move(layer), &each};
    }
    return best;
  }

  const graph& original_;
  const graph& quantized_;
  const matching& matched_;
  std::vector<coding> codings_;
  /// The float tensor of each probe of the float model, and the site of each probe of the other.
  std::vector<value_id> probed_;
  std::vector<watched_site> sites_;
  std::size_t limit_ = 0;
  std::size_t runs_ = 0;
  std::map<value_id, value_id> resolved_;
  std::map<std::size_t, counted_layer> counted_;
};

}  // namespace onnxq::detail
