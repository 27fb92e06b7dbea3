// Spends a size budget on the weights of a weight-only model where it takes away the most noise.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <queue>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "onnxq/refine/draft.hpp"

namespace onnxq::detail {

/// For each of a plan's weights in blocks, what the model's outputs lose if it alone is rounded, in any one unit.
using block_losses = std::function<std::vector<double>(const graph&, const plan&)>;

/// The recipe's blocks, then those with more bits or a larger size. Integer math rounds activations by the same blocks,
/// so the size stops at 128.
inline std::vector<block_format> formats_within_reach(const block_format& own) {
  std::vector<block_format> formats;
  for (std::size_t bits = bits_of(own.type); bits <= 8; bits *= 2) {
    const block_type type = formats.empty() ? own.type : integer_blocks(bits, bits < 8 && has_zero_points(own.type));
    for (std::size_t size = own.size; size <= std::max<std::size_t>(own.size, 128); size *= 2)
      formats.push_back({type, size});
  }
  return formats;
}

/// The most bytes that saving takes: in one file, or with a data file of any name.
inline std::size_t most_saved_bytes(const model& made) {
  const std::string longest(250, 'x');  // with ".data", the 255 bytes that a file's name can have
  return std::max(made.saved_size(longest), made.saved_size(longest, {.external_data = true}));
}

class budget {
 public:
  /// Without `measure`, every weight's relative noise counts alike, and the planner's 8 bits for the output layer
  /// stand.
  budget(const drafter& drafts, const recipe& wanted, const block_losses& measure, std::size_t threads)
      : drafts_(drafts), recipe_(wanted), measure_(measure) {
    for (const block_format& format : formats_within_reach(wanted.blocks))
      plan_with(format, [&](const graph& input, const plan& chosen) { add(input, chosen); });
    parallel_for(weights_.size(), threads, [&](std::size_t at, std::size_t) {
      const planned_blocks& first = weights_[at].choices.front().planned;
      const weight_excerpt excerpt(first.values);
      for (choice& each : weights_[at].choices) {
        each.planned.powers = first.powers;  // they go with its rescaling, which 8 bits drop
        each.noise = excerpt.noise(each.planned);
      }
    });
  }

  /// The recipe with blocks for each node.
  recipe spend() && {
    if (weights_.empty() && recipe_.bits_per_weight) return recipe_;
    const double limit = recipe_.max_size ? static_cast<double>(*recipe_.max_size)
                                          : recipe_.bits_per_weight.value_or(0) / 8 * elements();
    const double least = size_of(within(0));
    if (least > limit) refuse(least);
    if (measure_)
      plan_with(recipe_.blocks, [&](const graph& input, const plan& chosen) { weigh(measure_(input, chosen)); });
    // The graph's own bytes change a little with the choices.
    for (double spare = limit - least;;) {
      recipe found = within(spare);
      const double excess = size_of(found) - limit;
      if (excess <= 0) return found;
      spare = std::min(spare, spent()) - std::max(excess, 1.0);
    }
  }

 private:
  struct choice {
    planned_blocks planned;
    double bytes;
    double noise = 0;
  };

  struct weight {
    std::set<std::string> labels;
    /// The first is for the recipe's own blocks.
    std::vector<choice> choices;
    /// What its noise does to the model's outputs.
    double sensitivity = 1;
    std::size_t taken = 0;

    [[nodiscard]] const choice& now() const { return choices[taken]; }
    [[nodiscard]] std::size_t smallest() const {
      const auto order = [](const choice& each) { return std::pair(each.bytes, each.noise); };
      return static_cast<std::size_t>(std::ranges::min_element(choices, {}, order) - choices.begin());
    }
  };

  /// The user's own choices for nodes come later, and so win.
  [[nodiscard]] recipe with(const std::vector<node_override>& choices) const {
    recipe result = recipe_;
    result.node_overrides.insert(result.node_overrides.begin(), choices.begin(), choices.end());
    return result;
  }

  void plan_with(const block_format& format, const std::function<void(const graph&, const plan&)>& visit) const {
    recipe tried = measure_ ? with({{.pattern = "*", .blocks = format}}) : recipe_;
    tried.blocks = format;
    std::ignore =
        drafts_.make(tried, true, [&](const graph& input, plan& chosen, const auto&) { visit(input, chosen); });
  }

  /// The format has no say in which weights there are, or in their order.
  void add(const graph& input, const plan& chosen) {
    weights_.resize(chosen.block_weights.size());
    for (std::size_t at = 0; at < weights_.size(); ++at)
      weights_[at].choices.push_back({chosen.block_weights[at], static_cast<double>(chosen.block_weights[at].bytes())});
    for (const planned_node& planned : chosen.nodes) {
      if (planned.blocks) weights_[planned.blocks->weight].labels.insert(label_of(*input.nodes()[planned.node].proto));
    }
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
    for (const weight& each : weights_) sum += static_cast<double>(each.now().planned.values.size());
    return sum;
  }

  /// The bytes above the least.
  [[nodiscard]] double spent() const {
    double sum = 0;
    for (const weight& each : weights_) sum += each.now().bytes - each.choices[each.smallest()].bytes;
    return sum;
  }

  /// The bytes that count against the budget.
  [[nodiscard]] double size_of(const recipe& tried) const {
    std::size_t in_blocks = 0;
    const quantized_model made = drafts_.make(tried, true, [&](const graph&, plan& chosen, const statistics&) {
      for (const planned_blocks& each : chosen.block_weights) in_blocks += each.bytes();
    });
    return static_cast<double>(recipe_.max_size ? most_saved_bytes(made) : in_blocks);
  }

  [[noreturn]] void refuse(double least) const {
    std::string advice = bits_of(recipe_.blocks.type) > 2 ? "; fewer --bits go lower" : "";
    const auto is_raised = [&](const weight& each) {
      return bits_of(each.now().planned.rule.format.type) > bits_of(recipe_.blocks.type);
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
  recipe within(double spare) {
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
    std::vector<node_override> choices;
    for (const weight& each : weights_) {
      for (const std::string& label : each.labels)
        choices.push_back({.pattern = "exact:" + label, .blocks = each.now().planned.rule.format});
    }
    return with(choices);
  }

  const drafter& drafts_;
  const recipe& recipe_;
  const block_losses& measure_;
  std::vector<weight> weights_;
};

}  // namespace onnxq::detail
