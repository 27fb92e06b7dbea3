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

namespace onnxq {

/// How close a result is to the float model on the samples.
struct check_report {
  /// 0 if there was no check.
  std::size_t samples = 0;
  /// The signal-to-noise ratio, in dB, of each output, or of the values that stand for one.
  std::map<std::string, double> sqnr = {};
  /// The mean of the caller's own metric.
  std::optional<double> loss = {};
  /// The models that were run, the result included.
  std::size_t runs = 0;
};

struct quantized_model : model {
  onnxq::report report;
  check_report check = {};
};

namespace detail {

/// Sees, and may change, a finished plan.
using plan_step = std::function<void(const graph&, plan&)>;

inline quantized_model quantize_prepared(graph prepared, const recipe& wanted, const statistics* gathered,
                                         std::size_t threads, plan_mode mode = {}, const plan_step& refine = {}) {
  std::optional<planner> planning(std::in_place, prepared, wanted, gathered, mode);
  if (const std::int64_t opset = least_opset(planning->outline()); opset > opset_of(prepared.model().skeleton)) {
    try {
      prepared = raise_opset(prepared, opset);
    } catch (const error& cause) {
      mode.opset_obstacle = join("the model cannot be converted to opset ", opset, ": ", cause.what());
    }
    planning.emplace(prepared, wanted, gathered, mode);
  }
  plan chosen = std::move(*planning).finish(threads);
  if (refine) refine(prepared, chosen);
  model result = emit(std::move(prepared), chosen);
  if (opset_of(result.skeleton) == 0 && !chosen.nodes.empty()) set_opset(result.skeleton, oldest_opset);
  return {std::move(result), std::move(chosen.report)};
}

class drafter {
 public:
  /// Sees a plan before its biases are corrected, with the statistics of its graph.
  using step = std::function<void(const graph&, plan&, const statistics&)>;

  drafter(graph prepared, const recipe& wanted, const statistics& gathered, std::size_t threads)
      : graph_(std::move(prepared)), gathered_(gathered), threads_(threads) {
    if (wanted.effort == effort::fast) return;
    const planner hopeful(graph_, wanted, &gathered, {.despite_outliers = true, .trial = true});
    rescalings_ = equalizer(graph_, wanted, gathered, hopeful.outline()).choose(threads);
  }

  /// `wanted` is the recipe given above, or a trial: that with more choices for single nodes.
  [[nodiscard]] quantized_model make(const recipe& wanted, bool trial = false, const step& visit = {}) const {
    std::vector<rescaling> used = rescalings_;
    calibrated_graph input = rescaled(graph_, gathered_, wanted, used);
    if (!used.empty() && drop_idle(used, input, wanted)) input = rescaled(graph_, gathered_, wanted, used);
    const statistics& seen = input.gathered;
    const auto refine = [&](const graph& planned, plan& chosen) {
      if (visit) visit(planned, chosen, seen);
      if (wanted.effort != effort::fast && wanted.correct_bias) correct_biases(planned, seen, wanted, chosen, threads_);
    };
    quantized_model result = quantize_prepared(std::move(input.indexed), wanted, &seen, threads_, {.trial = trial}, refine);
    note_rescalings(used, result.report);
    return result;
  }

 private:
  /// Drops the rescalings that serve no integer node after all, as they would only cost time and harm the weights.
  bool drop_idle(std::vector<rescaling>& used, const calibrated_graph& input, const recipe& wanted) const {
    std::set<std::string> integer;
    const planner planning(input.indexed, wanted, &input.gathered, {.trial = true});
    for (const planned_node& each : planning.outline().nodes) {
      if (computes_in_integers(each)) integer.insert(label_of(*input.indexed.nodes()[each.node].proto));
    }
    const auto is_integer = [&](node_id id) { return integer.contains(label_of(*graph_.nodes()[id].proto)); };
    return std::erase_if(used, [&](const rescaling& each) { return std::ranges::none_of(each.space.sinks, is_integer); }) > 0;
  }

  void note_rescalings(const std::vector<rescaling>& used, report& lines) const {
    std::map<std::string, bool> by_mul;
    for (const rescaling& each : used) {
      for (const node_id id : each.space.sinks) by_mul[label_of(*graph_.nodes()[id].proto)] = each.space.sources.empty();
    }
    for (node_report& line : lines) {
      if (const auto found = by_mul.find(line.name); found != by_mul.end())
        (found->second ? line.smoothed : line.equalized) = true;
    }
  }

  graph graph_;
  const statistics& gathered_;
  std::size_t threads_;
  std::vector<rescaling> rescalings_;
};

}  // namespace detail
}  // namespace onnxq
