// Checks a quantized model against the float one and, below the floor, gives the layers at fault more precision.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/refine/check.hpp"
#include "onnxq/refine/draft.hpp"
#include "onnxq/refine/layers.hpp"

namespace onnxq::detail {

class repairer {
 public:
  /// The result must meet `floors`, and comes as near `goals` as it cheaply can.
  repairer(const drafter& drafts, checker& check, recipe wanted, const standard& floors, const standard& goals)
      : drafts_(drafts), check_(check), recipe_(std::move(wanted)), floors_(floors), goals_(goals) {}

  /// `round`, if there is one, changes the rounding of the weights. That is slow, so layers are judged without it.
  quantized_model run(const drafter::step& round) {
    trial best = checked({}, [&](const graph& input, plan& chosen, const statistics& gathered) {
      layers_ = layers_of(input, chosen, gathered, recipe_);
    });
    best.steps.resize(layers_.size());
    const report before = best.result.report;
    // Better rounding alone may be enough.
    const std::optional<trial> rounded = round ? std::optional(checked(best.steps, round)) : std::nullopt;
    if (!rounded || !floors_.passes(rounded->found.summary) || !goals_.passes(rounded->found.summary)) {
      if (!floors_.passes(best.found.summary)) meet_floors(best);
      if (!goals_.passes(best.found.summary)) take_bargains(best);
    }
    if (rounded) keep_better(best, rounded->steps == best.steps ? *rounded : checked(best.steps, round), 1);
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

  /// Takes `other` if it passes, and leaves at most `share` of the loss.
  void keep_better(trial& best, trial other, double share) const {
    const standard& judge = goals_.min_sqnr.empty() ? floors_ : goals_;
    const bool gains = judge.loss(other.found.summary) <= share * judge.loss(best.found.summary);
    if (quantizes(other.result) && floors_.passes(other.found.summary) &&
        (gains || !floors_.passes(best.found.summary)))
      best = std::move(other);
  }

  /// A search that starts from `last`, and leaves there each model that it verifies.
  layer_search search_from(trial& last, const standard& wanted, const measurement& least) {
    const auto quick = std::make_shared<estimator>(check_.estimator_for(wanted, last.found));
    // The layers on trial stay in integers, though among float ones that might not pay.
    const auto estimate = [this, quick](const step_counts& steps) {
      return quick->loss(drafts_.make(despite_costs(recipe_for(steps)), true));
    };
    const auto verify = [this, quick, &last, &wanted](const step_counts& steps) {
      last = checked(steps);
      *quick = check_.estimator_for(wanted, last.found);
      return wanted.loss(last.found.summary);
    };
    return {with_costs(layers_),
            last.steps,
            {wanted.limit, estimate, verify, wanted.loss(least.summary), quick->is_erratic}};
  }

  /// What the recipe insists on is in every trial, so no search can take its loss away.
  const measurement& least_loss() {
    if (!least_) {
      step_counts all;
      for (const layer& each : layers_) all.push_back(each.steps.size());
      const quantized_model rest = drafts_.make(recipe_for(all), true);
      least_ = quantizes(rest) ? check_.measure(rest) : measurement();
    }
    return *least_;
  }

  void meet_floors(trial& best) {
    const check_report first = best.found.summary;
    if (!floors_.passes(least_loss().summary))
      fail(floors_.complaint(least_loss().summary), " with just the nodes quantized that the recipe insists on");
    if (!search_from(best, floors_, least_loss()).meet_limit(floors_.loss(first)) || !quantizes(best.result))
      fail(floors_.complaint(first), "; no choice of layers was found that meets this and leaves one quantized");
  }

  void take_bargains(trial& best) {
    if (layers_.empty()) return;
    trial other = best;
    search_from(other, goals_, least_loss()).take_bargains(goals_.loss(best.found.summary));
    keep_better(best, std::move(other), 0.85);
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
  const standard& goals_;
  std::vector<layer> layers_;
  std::optional<measurement> least_;
};

}  // namespace onnxq::detail
