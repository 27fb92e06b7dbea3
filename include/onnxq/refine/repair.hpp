// Checks a quantized model against the float one and, below the floor, gives the layers at fault more precision.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iomanip>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/refine/check.hpp"
#include "onnxq/refine/layers.hpp"

namespace onnxq::detail {

class repairer {
 public:
  /// `limit` is the most loss: that of the caller's metric, or else the noise of any output as a share of its power.
  repairer(const drafter& drafts, checker& check, recipe wanted, double limit)
      : drafts_(drafts), check_(check), recipe_(std::move(wanted)), limit_(limit) {}

  /// `round`, if there is one, changes the rounding of the weights. That is slow, so layers are judged without it.
  quantized_model run(const drafter::step& round) {
    quantized_model best = checked({}, [&](const graph& input, plan& chosen, const statistics& gathered) {
      layers_ = layers_of(input, chosen, gathered, recipe_, wider_.has_value());
    });
    const auto improve = [&](const step_counts& steps) {
      if (!round) return;
      quantized_model rounded = checked(steps, round);
      if (loss_of(rounded.check) <= loss_of(best.check)) best = std::move(rounded);
    };
    const double first_loss = loss_of(best.check);
    improve({});
    if (!(loss_of(best.check) <= limit_)) improve(search(first_loss, best));
    best.check.runs = check_.runs();
    return best;
  }

 private:
  static double loss_of(const check_report& found) {
    double least = std::numeric_limits<double>::infinity();
    for (const auto& [name, sqnr] : found.sqnr) least = std::min(least, sqnr);
    return found.loss.value_or(std::pow(10, -least / 10));
  }

  [[nodiscard]] recipe recipe_for(const step_counts& steps) const {
    recipe result = recipe_;
    for (std::size_t at = 0; at < steps.size(); ++at) {
      if (steps[at] > 0) apply_step(layers_[at], layers_[at].steps[steps[at] - 1], wider_, result);
    }
    return result;
  }

  quantized_model checked(const step_counts& steps, const drafter::step& visit = {}) {
    quantized_model result = drafts_.make(recipe_for(steps), !steps.empty(), visit);
    result.check = check_.measure(result, check_.size());
    std::map<std::string, std::size_t> moved;
    for (std::size_t at = 0; at < steps.size(); ++at) moved[layers_[at].labels.front()] += steps[at];
    for (node_report& line : result.report) {
      if (moved[line.name] > 0) line.reason = "the outputs need more precision here";
    }
    if (knob("V", 0) != 0) std::fprintf(stderr, "verify %.2f\n", -10 * std::log10(loss_of(result.check)));
    return result;
  }

  /// Leaves the model that passes in `best`, or throws.
  step_counts search(double loss, quantized_model& best) {
    const check_report first = best.check;
    step_counts all;
    for (const layer& each : layers_) all.push_back(each.steps.size());
    const auto is_quantized = [](const node_report& line) { return line.result != outcome::kept; };
    // What the recipe insists on is in every trial.
    const quantized_model rest = drafts_.make(recipe_for(all), true);
    const bool insists = std::ranges::any_of(rest.report, is_quantized);
    const check_report floor = insists ? check_.measure(rest, check_.size()) : check_report();
    if (!(loss_of(floor) <= limit_)) give_up(floor, "with only the nodes quantized that the recipe insists on");

    const auto estimate = [&](const step_counts& steps) {
      const double l = loss_of(check_.measure(drafts_.make(recipe_for(steps), true), check_.few()));
      if (knob("V", 0) != 0) { std::size_t n = 0; std::string s; for (std::size_t i = 0; i < steps.size(); ++i) if (steps[i] != all[i]) { if (++n < 4) s += " " + layers_[i].labels[0]; } std::fprintf(stderr, "only %zu%s: %.2f\n", n, s.c_str(), -10 * std::log10(l)); }
      return l;
    };
    const auto verify = [&](const step_counts& steps) { return loss_of((best = checked(steps)).check); };
    auto found = layer_search(with_costs(layers_), limit_, loss_of(floor), estimate, verify).find(loss);
    if (!found || std::ranges::none_of(best.report, is_quantized))
      give_up(first, "as planned, and no way was found to keep a layer quantized");
    return std::move(*found);
  }

  [[noreturn]] void give_up(const check_report& found, std::string_view when) const {
    std::ostringstream text;
    text << std::setprecision(3);
    if (found.loss) {
      text << "the metric's loss may be at most " << limit_ << ", and is " << *found.loss;
    } else {
      const auto worst = std::ranges::min_element(found.sqnr, {}, [](const auto& entry) { return entry.second; });
      text << "the floor of " << -10 * std::log10(limit_) << " dB cannot be met: " << in_quotes(worst->first) << " has "
           << worst->second << " dB";
    }
    fail(text.str(), " ", when, found.loss ? "" : "; --min-sqnr sets the floor");
  }

  const drafter& drafts_;
  checker& check_;
  recipe recipe_;
  double limit_;
  std::optional<scheme> wider_;
  std::vector<layer> layers_;
};

}  // namespace onnxq::detail
