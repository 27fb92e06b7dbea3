// Checks a quantized model against the float one and, below the floor, gives the layers at fault more precision.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/refine/check.hpp"
#include "onnxq/refine/layers.hpp"

namespace onnxq::detail {

class repairer {
 public:
  repairer(const drafter& drafts, checker& check, recipe wanted)
      : drafts_(drafts), check_(check), recipe_(std::move(wanted)) {}

  /// `round`, if there is one, changes the rounding of the weights. That is slow, so layers are judged without it.
  quantized_model run(const drafter::step& round) {
    quantized_model best = checked({}, [&](const graph& input, plan& chosen, const statistics& gathered) {
      layers_ = layers_of(input, chosen, gathered, recipe_);
    });
    const auto improve = [&](const step_counts& steps) {
      if (!round) return;
      quantized_model rounded = checked(steps, round);
      if (check_.loss_of(rounded.check) <= check_.loss_of(best.check)) best = std::move(rounded);
    };
    improve({});
    if (!check_.passes(best.check)) {
      if (round) best = checked({});
      const report before = best.report;
      const step_counts steps = search(best);
      improve(steps);
      explain(steps, before, best.report);
    }
    best.check.runs = check_.runs();
    return best;
  }

 private:
  [[nodiscard]] recipe recipe_for(const step_counts& steps) const {
    recipe result = recipe_;
    for (std::size_t at = 0; at < steps.size(); ++at) layers_[at].write(steps[at], result);
    return result;
  }

  quantized_model checked(const step_counts& steps, const drafter::step& visit = {}) {
    quantized_model result = drafts_.make(recipe_for(steps), !steps.empty(), visit);
    result.check = check_.measure(result);
    return result;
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

  /// `best` was measured last, with no step taken. Leaves the model that passes in it, or throws.
  step_counts search(quantized_model& best) {
    const check_report first = best.check;
    step_counts all;
    for (const layer& each : layers_) all.push_back(each.steps.size());
    const auto is_quantized = [](const node_report& line) { return line.result != outcome::kept; };
    // What the recipe insists on is in every trial.
    const quantized_model rest = drafts_.make(recipe_for(all), true);
    const double floor = std::ranges::any_of(rest.report, is_quantized) ? check_.estimate(rest) : 0;
    if (!(floor <= check_.limit())) {
      const check_report least = check_.measure(rest);
      if (!check_.passes(least))
        fail(check_.describe(least), " with just the nodes quantized that the recipe insists on");
    }

    // The layers on trial stay in integers, though among float ones that might not pay.
    const auto estimate = [&](const step_counts& steps) {
      return check_.estimate(drafts_.make(despite_costs(recipe_for(steps)), true));
    };
    const auto verify = [&](const step_counts& steps) { return check_.loss_of((best = checked(steps)).check); };
    auto found = layer_search(with_costs(layers_), check_.limit(), std::min(floor, check_.limit()), check_.is_erratic(),
                              estimate, verify)
                     .find(check_.loss_of(first));
    if (!found || std::ranges::none_of(best.report, is_quantized))
      fail(check_.describe(first), "; no choice of layers was found that meets this and leaves one quantized");
    return std::move(*found);
  }

  const drafter& drafts_;
  checker& check_;
  recipe recipe_;
  std::vector<layer> layers_;
};

}  // namespace onnxq::detail
