// Checks a quantized model against the float one and, below the floor, gives the layers at fault more precision.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/refine/check.hpp"
#include "onnxq/refine/draft.hpp"
#include "onnxq/refine/layers.hpp"

namespace onnxq::detail {

class repairer {
 public:
  /// From the first result, a standard above the floors that is to be met if it can be.
  using ambition = std::function<standard(const measurement&)>;

  repairer(const drafter& drafts, checker& check, recipe wanted, const standard& floors)
      : drafts_(drafts), check_(check), recipe_(std::move(wanted)), floors_(floors) {}

  /// `round`, if there is one, changes the rounding of the weights. That is slow, so layers are judged without it.
  quantized_model run(const ambition& aim, const drafter::step& round) {
    trial best = checked({}, [&](const graph& input, plan& chosen, const statistics& gathered) {
      layers_ = layers_of(input, chosen, gathered, recipe_);
    });
    const report before = best.result.report;
    const standard goals = aim ? aim(best.found) : floors_;
    std::optional<trial> rounded = round ? std::optional(checked({}, round)) : std::nullopt;
    if (!goals.passes(best.found.summary) && !(rounded && goals.passes(rounded->found.summary))) {
      best = repaired(best, goals);
      if (round && !best.steps.empty()) rounded = checked(best.steps, round);
    }
    if (rounded && floors_.passes(rounded->found.summary) &&
        goals.loss(rounded->found.summary) <= std::max(goals.loss(best.found.summary), goals.limit))
      best = std::move(*rounded);
    explain(best.steps, before, best.result.report);
    best.result.check = best.found.summary;
    best.result.check.runs = check_.runs();
    return std::move(best.result);
  }

 private:
  struct trial {
    step_counts steps;
    quantized_model result;
    measurement found = {};
  };

  static bool quantizes(const quantized_model& result) {
    return std::ranges::any_of(result.report, [](const node_report& line) { return line.result != outcome::kept; });
  }

  [[nodiscard]] recipe recipe_for(const step_counts& steps) const {
    recipe result = recipe_;
    for (std::size_t at = 0; at < steps.size(); ++at) layers_[at].write(steps[at], result);
    return result;
  }

  trial checked(const step_counts& steps, const drafter::step& visit = {}) {
    trial made{steps, drafts_.make(recipe_for(steps), !steps.empty(), visit)};
    made.found = check_.measure(made.result);
    return made;
  }

  /// A layer that a pin cuts off from all the values that fail is the last to be tried.
  [[nodiscard]] std::vector<searched_layer> suspects(const standard& wanted, const check_report& found) const {
    std::vector<searched_layer> result = with_costs(layers_);
    if (check_.pins().empty()) return result;
    std::set<std::string> failing;
    for (const auto& [name, sqnr] : found.sqnr) {
      if (sqnr < wanted.min_sqnr.at(name)) failing.insert(name);
    }
    const std::set<std::string> before = nodes_before(drafts_.prepared(), failing, check_.pins());
    for (std::size_t at = 0; at < result.size(); ++at) {
      if (!before.contains(layers_[at].labels.front())) result[at].suspicion *= 1e-9;
    }
    return result;
  }

  /// Nothing if no result that meets `wanted` has a quantized layer. `least` is the result with every step taken.
  std::optional<trial> search(trial last, const standard& wanted, const check_report& least) {
    if (!wanted.passes(least)) return std::nullopt;
    estimator quick = check_.estimator_for(wanted, last.found);
    // The layers on trial stay in integers, though among float ones that might not pay.
    const auto estimate = [&](const step_counts& steps) {
      return quick.loss(drafts_.make(despite_costs(recipe_for(steps)), true));
    };
    const auto verify = [&](const step_counts& steps) {
      last = checked(steps);
      quick = check_.estimator_for(wanted, last.found);
      return wanted.loss(last.found.summary);
    };
    const bool met = layer_search(suspects(wanted, last.found.summary),
                                  {wanted.limit, estimate, verify, wanted.loss(least), quick.is_erratic})
                         .meet_limit(wanted.loss(last.found.summary))
                         .has_value();
    return met && quantizes(last.result) ? std::optional(std::move(last)) : std::nullopt;
  }

  trial repaired(const trial& first, const standard& goals) {
    if (recipe_.has_budget()) fail(floors_.complaint(first.found.summary), " with the best blocks within the budget");
    // What the recipe insists on is in every trial, so no search can take its loss away.
    step_counts all;
    for (const layer& each : layers_) all.push_back(each.steps.size());
    const quantized_model rest = drafts_.make(recipe_for(all), true);
    const check_report least = quantizes(rest) ? check_.measure(rest).summary : check_report();

    std::optional<trial> found = search(first, goals, least);
    if (!found && floors_.passes(first.found.summary)) return first;
    if (!found && goals.min_sqnr != floors_.min_sqnr) found = search(first, floors_, least);
    if (found) return std::move(*found);
    if (!floors_.passes(least))
      fail(floors_.complaint(least), " with just the nodes quantized that the recipe insists on");
    fail(floors_.complaint(first.found.summary),
         "; no choice of layers was found that meets this and leaves one quantized");
  }

  /// The planner gives the trial's recipe as its reason, which the user never wrote.
  void explain(const step_counts& steps, const report& before, report& after) const {
    std::map<std::string, std::string> reasons;
    for (const node_report& line : before) {
      if (!line.reason.empty()) reasons[line.name] = line.reason;
    }
    for (std::size_t at = 0; at < steps.size(); ++at) {
      if (steps[at] > 0) reasons[layers_[at].labels.front()] = "the outputs need more precision here";
    }
    for (node_report& line : after) {
      if (const auto found = reasons.find(line.name); found != reasons.end()) line.reason = found->second;
    }
  }

  const drafter& drafts_;
  checker& check_;
  recipe recipe_;
  const standard& floors_;
  std::vector<layer> layers_;
};

}  // namespace onnxq::detail
