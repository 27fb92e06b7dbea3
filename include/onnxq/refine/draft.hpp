// Makes a quantized model of a prepared graph: rescale, plan, correct, emit. A repair makes several.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/emit/emit.hpp"
#include "onnxq/plan/planner.hpp"
#include "onnxq/prepare/raise_opset.hpp"
#include "onnxq/refine/correct_bias.hpp"
#include "onnxq/refine/rescale.hpp"
#include "onnxq/refine/standard.hpp"

namespace onnxq::detail {

/// Raises the opset of `prepared` if the plan needs that.
inline plan make_plan(graph& prepared, const recipe& wanted, const statistics* gathered, std::size_t threads,
                      plan_mode mode = {}) {
  std::optional<planner> planning(std::in_place, prepared, wanted, gathered, mode);
  if (const std::int64_t opset = least_opset(planning->outline()); opset > opset_of(prepared.model().skeleton)) {
    try {
      prepared = raise_opset(prepared, opset);
    } catch (const error& cause) {
      mode.opset_obstacle = join("the model cannot be converted to opset ", opset, ": ", cause.what());
      // Only types that were asked for need more, and 8-bit weights are no stand-in for those.
      if (wanted.is_static() && opset > emitter<qdq, uint8>::least_opset && !mode.trial) fail(mode.opset_obstacle);
    }
    planning.emplace(prepared, wanted, gathered, mode);
  }
  return std::move(*planning).finish(threads);
}

inline quantized_model carry_out(graph prepared, plan chosen) {
  model result = emit(std::move(prepared), chosen);
  if (opset_of(result.skeleton) == 0 && !chosen.nodes.empty()) set_opset(result.skeleton, oldest_opset);
  return {std::move(result), std::move(chosen.report)};
}

class drafter {
 public:
  /// Sees a plan before its biases are corrected, with the statistics of its graph.
  using step = std::function<void(const graph&, plan&, const statistics&)>;

  drafter(graph prepared, const recipe& wanted, statistics gathered, std::size_t threads)
      : graph_(std::move(prepared)), gathered_(std::move(gathered)), threads_(threads) {
    if (wanted.effort == effort::fast) return;
    gathered_ = without_dead_ranges(graph_, gathered_, wanted);
    const planner hopeful(graph_, wanted, &gathered_, {.despite_outliers = true, .trial = true});
    rescalings_ = equalizer(graph_, wanted, gathered_, hopeful.outline()).choose(threads);
  }

  /// For all later drafts.
  void allot(allotment blocks) { blocks_ = std::move(blocks); }

  [[nodiscard]] const graph& prepared() const { return graph_; }

  /// `wanted` is the recipe given above, or a trial: that with more choices for single nodes.
  [[nodiscard]] quantized_model make(const recipe& wanted, bool trial = false, const step& visit = {}) const {
    std::vector<rescaling> used = rescalings_;
    calibrated_graph input =
        used.empty() ? calibrated_graph{graph(graph_.model()), gathered_} : rescaled(graph_, gathered_, wanted, used);
    if (!used.empty() && drop_idle(used, input, wanted)) input = rescaled(graph_, gathered_, wanted, used);
    const auto planned = [&] {
      return make_plan(input.indexed, wanted, &input.gathered, threads_, {.trial = trial, .blocks = blocks_});
    };
    plan chosen = planned();
    if (wanted.is_weight_only()) weigh_blocks(input.indexed, input.gathered, chosen);
    if (visit) visit(input.indexed, chosen, input.gathered);
    if (wanted.effort != effort::fast && wanted.correct_bias && !wanted.is_weight_only()) {
      input.indexed = with_corrected_biases(std::move(input.indexed), input.gathered, chosen, threads_);
      const plan first = std::exchange(chosen, planned());
      keep_rounding(first, chosen);
    }
    quantized_model result = carry_out(std::move(input.indexed), std::move(chosen));
    note_rescalings(used, result.report);
    return result;
  }

 private:
  /// Gives the weights of `to` the values that they have in `from`, where a rounding method may have changed them.
  static void keep_rounding(const plan& from, plan& to) {
    for (std::size_t at = 0; at < std::min(from.weights.size(), to.weights.size()); ++at) {
      const planned_weight& rounded = from.weights[at];
      planned_weight& weight = to.weights[at];
      if (weight.values.rank() < 2 || weight.name != rounded.name || weight.values.dims != rounded.values.dims)
        continue;
      weight.values = rounded.values;
      if (weight.params.empty()) weight.params = rounded.params;
    }
  }

  /// Drops the rescalings that serve no integer node after all, as they would only cost time and harm the weights.
  bool drop_idle(std::vector<rescaling>& used, const calibrated_graph& input, const recipe& wanted) const {
    std::set<std::string> integer;
    const planner planning(input.indexed, wanted, &input.gathered, {.trial = true, .blocks = blocks_});
    for (const planned_node& each : planning.outline().nodes) {
      if (is_swayed_by_factors(each, planning.outline()))
        integer.insert(label_of(*input.indexed.nodes()[each.node].proto));
    }
    const auto is_integer = [&](node_id id) { return integer.contains(label_of(*graph_.nodes()[id].proto)); };
    return std::erase_if(used, [&](const rescaling& each) {
             return std::ranges::none_of(each.space.sinks, is_integer) &&
                    (!wanted.is_static() || std::ranges::none_of(each.space.sources, is_integer));
           }) > 0;
  }

  void note_rescalings(const std::vector<rescaling>& used, report& lines) const {
    std::map<std::string, bool> by_mul;
    for (const rescaling& each : used) {
      for (const node_id id : each.space.sinks)
        by_mul[label_of(*graph_.nodes()[id].proto)] = each.space.sources.empty();
    }
    for (node_report& line : lines) {
      if (const auto found = by_mul.find(line.name); found != by_mul.end())
        (found->second ? line.smoothed : line.equalized) = true;
    }
  }

  graph graph_;
  statistics gathered_;
  std::size_t threads_;
  std::vector<rescaling> rescalings_;
  allotment blocks_;
};

}  // namespace onnxq::detail
