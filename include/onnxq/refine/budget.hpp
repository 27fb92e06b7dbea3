// Spends a size budget on the weights of a weight-only model where it takes away the most noise.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <queue>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "onnxq/refine/draft.hpp"

namespace onnxq::detail {

/// For each of a plan's weights in blocks, what the model's outputs lose if it alone is rounded, in any one unit.
using block_losses = std::function<std::vector<double>(const graph&, const plan&)>;

/// The most bytes that saving takes: in one file, or with a data file of any name.
inline std::size_t most_saved_bytes(const model& made) {
  const std::string longest(250, 'x');  // with ".data", the 255 bytes that a file's name can have
  return std::max(made.saved_size(longest), made.saved_size(longest, {.external_data = true}));
}

class budget {
 public:
  using viewer = std::function<void(const graph&, const plan&)>;
  /// Makes the model with those formats, and shows its plan on the way.
  using maker = std::function<quantized_model(const allotment&, const viewer&)>;

  /// Without `measure`, every weight's relative noise counts alike, and the planner's 8 bits for the output layer
  /// stand.
  budget(const recipe& wanted, maker make, block_losses measure, std::size_t threads)
      : recipe_(wanted), make_(std::move(make)), measure_(std::move(measure)) {
    make_({}, [&](const graph&, const plan& chosen) {
      weights_.resize(chosen.block_weights.size());
      parallel_for(weights_.size(), threads, [&](std::size_t at, std::size_t) {
        weights_[at] = weight_of(chosen.block_weights[at], chosen.block_choices[at]);
      });
    });
  }

  allotment spend() && {
    if (weights_.empty() && recipe_.bits_per_weight) return {};
    const allotment own = formats();
    const double limit = recipe_.max_size ? static_cast<double>(*recipe_.max_size)
                                          : recipe_.bits_per_weight.value_or(0) / 8 * elements();
    const double least = size_within(0);
    if (least > limit) refuse(least);
    if (measure_) make_(own, [&](const graph& input, const plan& chosen) { weigh(measure_(input, chosen)); });
    const double fewest = bytes();
    // The graph's own bytes change a little with the choices.
    for (double spare = limit - least;;) {
      const double excess = size_within(spare) - limit;
      if (excess <= 0) return formats();
      spare = std::min(spare, bytes() - fewest) - std::max(excess, 1.0);
    }
  }

 private:
  struct choice {
    block_format format;
    double bytes;
    double noise;
  };

  struct weight {
    std::size_t elements = 0;
    /// The first is for the recipe's own blocks.
    std::vector<choice> choices = {};
    /// What its noise does to the model's outputs.
    double sensitivity = 1;
    std::size_t taken = 0;

    [[nodiscard]] const choice& now() const { return choices[taken]; }
    [[nodiscard]] std::size_t smallest() const {
      const auto order = [](const choice& each) { return std::pair(each.bytes, each.noise); };
      return static_cast<std::size_t>(std::ranges::min_element(choices, {}, order) - choices.begin());
    }
  };

  /// `usual` is the weight as it would be without a budget.
  [[nodiscard]] weight weight_of(const planned_blocks& usual, const std::vector<planned_blocks>& choices) const {
    const weight_excerpt excerpt(usual.values);
    weight result{usual.values.size()};
    for (planned_blocks each : choices) {
      if (!measure_ && bits_of(each.rule.format.type) < bits_of(usual.rule.format.type)) continue;
      each.powers = usual.powers;
      result.choices.push_back({each.rule.format, static_cast<double>(each.bytes()), excerpt.noise(each)});
    }
    return result;
  }

  /// A weight that the samples did not reach counts as a usual one.
  void weigh(const std::vector<double>& losses) {
    std::vector<float> found(weights_.size());
    for (std::size_t at = 0; at < found.size(); ++at)
      found[at] = static_cast<float>(std::min(losses[at], 1e9) / std::max(weights_[at].choices.front().noise, 1e-12));
    const float usual = usual_size(found);
    for (std::size_t at = 0; at < found.size(); ++at) weights_[at].sensitivity = found[at] > 0 ? found[at] : usual;
  }

  [[nodiscard]] double elements() const {
    double sum = 0;
    for (const weight& each : weights_) sum += static_cast<double>(each.elements);
    return sum;
  }

  [[nodiscard]] double bytes() const {
    double sum = 0;
    for (const weight& each : weights_) sum += each.now().bytes;
    return sum;
  }

  [[nodiscard]] allotment formats() const {
    allotment result(weights_.size());
    std::ranges::transform(weights_, result.begin(), [](const weight& each) { return each.now().format; });
    return result;
  }

  /// Makes the choices, and returns the bytes that count against the budget.
  double size_within(double spare) {
    choose(spare);
    if (!recipe_.max_size) return bytes();
    return static_cast<double>(most_saved_bytes(make_(formats(), [](const graph&, const plan&) {})));
  }

  [[noreturn]] void refuse(double least) const {
    std::string advice = bits_of(recipe_.blocks.type) > 2 ? "; fewer --bits go lower" : "";
    const auto is_raised = [&](const weight& each) {
      return bits_of(each.now().format.type) > bits_of(recipe_.blocks.type);
    };
    if (!measure_ && std::ranges::any_of(weights_, is_raised))
      advice += "; with --data, the output layer and small tables need not keep 8 bits";
    if (recipe_.max_size) {
      fail("the size may be ", *recipe_.max_size, " bytes, and the least with ", name_of(recipe_.blocks.type),
           " blocks is ", static_cast<std::size_t>(least), advice);
    }
    fail("a weight may take ", text::brief(recipe_.bits_per_weight.value_or(0)), " bits, and the least with ",
         name_of(recipe_.blocks.type), " blocks is ", text::fixed((8 * least / elements()) + 0.0005, 3), advice);
  }

  /// From the smallest choices, takes the step with the most gain for its bytes, for as long as one fits.
  void choose(double spare) {
    std::priority_queue<std::tuple<double, std::size_t, std::size_t>> steps;  // gain for a byte, weight, choice
    const auto offer = [&](std::size_t at) {
      const weight& each = weights_[at];
      std::optional<std::tuple<double, std::size_t, std::size_t>> best;
      for (std::size_t next = 0; next < each.choices.size(); ++next) {
        const double cost = each.choices[next].bytes - each.now().bytes;
        const double gain = each.sensitivity * (each.now().noise - each.choices[next].noise);
        if (cost > 0 && cost <= spare && gain > 0)
          best = std::max(best, std::optional(std::tuple(gain / cost, at, next)));
      }
      if (best) steps.push(*best);
    };
    for (std::size_t at = 0; at < weights_.size(); ++at) {
      weights_[at].taken = weights_[at].smallest();
      offer(at);
    }
    while (!steps.empty()) {
      const auto [worth, at, next] = steps.top();
      steps.pop();
      if (const double cost = weights_[at].choices[next].bytes - weights_[at].now().bytes; cost <= spare) {
        spare -= cost;
        weights_[at].taken = next;
      }
      offer(at);
    }
  }

  const recipe& recipe_;
  maker make_;
  block_losses measure_;
  std::vector<weight> weights_;
};

inline allotment budget_without_samples(const graph& prepared, const recipe& wanted) {
  const auto make = [&](const allotment& tried, const budget::viewer& view) {
    graph input(prepared.model());
    plan chosen = make_plan(input, wanted, nullptr, 1, {.blocks = tried});
    view(input, chosen);
    return carry_out(std::move(input), std::move(chosen));
  };
  return budget(wanted, make, {}, 1).spend();
}

/// Leaves the formats with `drafts`.
inline void spend_budget(drafter& drafts, const recipe& wanted, const block_losses& measure, std::size_t threads) {
  const auto make = [&](const allotment& tried, const budget::viewer& view) {
    drafts.allot(tried);
    return drafts.make(wanted, false,
                       [&](const graph& input, plan& chosen, const statistics&) { view(input, chosen); });
  };
  drafts.allot(budget(wanted, make, measure, threads).spend());
}

}  // namespace onnxq::detail
