// Finds, with few runs, a cheap set of layers to give more precision, so that a loss falls below its limit.
//
// The losses that layers cause add up, roughly. So a run with only some of them quantized tells their share, and the
// group with the most is halved until the culprits stand alone. Layers then move in the order of loss for cost, and a
// run of the whole model has the last word.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace onnxq::detail {

struct searched_layer {
  /// What each step to more precision costs. After the last, the layer is as in the float model.
  std::vector<double> costs;
  /// A guess at its loss, in any unit.
  double suspicion = 1;
};

/// The steps that each layer has taken.
using step_counts = std::vector<std::size_t>;

struct search_terms {
  using run = std::function<double(const step_counts&)>;

  double limit;
  /// `estimate` may measure on fewer samples than `verify`.
  run estimate, verify;
  /// The loss with every step taken.
  double floor = 0;
  /// The loss comes from rare events, and so adds up badly.
  bool is_erratic = false;
};

class layer_search {
 public:
  layer_search(std::vector<searched_layer> layers, search_terms terms)
      : layers_(std::move(layers)), terms_(std::move(terms)), steps_(layers_.size()) {
    for (const searched_layer& each : layers_) shares_.push_back(each.suspicion);
  }

  /// From the loss with no step taken. Nothing if the limit cannot be met; otherwise the last that was verified.
  std::optional<step_counts> meet_limit(double loss) && {
    double expected = 0;
    std::vector<std::size_t> moved;
    for (std::size_t round = 0; !(loss <= terms_.limit); ++round) {
      const double total = bounded(loss);
      blame(moved, total - expected);
      const std::vector<std::size_t> open = movable();
      if (open.empty()) return std::nullopt;
      // Beside a far larger loss, the small ones cannot be told; they wait for the next round.
      const double aim = (terms_.limit - terms_.floor) * std::pow(0.92, round + 1);
      const double excess = std::min(total - aim, 0.9 * total);
      spread(open, total);
      if (round < most_surveys && total > 2 * std::min(expected, terms_.limit)) survey(open, total, excess);
      moved = cheapest(excess, std::size_t{1} << std::min<std::size_t>(round - std::min(round, most_surveys), 20));
      expected = total - share_of(moved);
      for (const std::size_t at : moved) ++steps_[at];
      loss = terms_.verify(steps_);
    }
    return std::move(steps_);
  }

 private:
  static constexpr std::size_t most_surveys = 5;

  struct group {
    std::span<const std::size_t> members;
    double loss;
    /// If its loss is only what its sibling left of their parent's: the most that it may well be.
    std::optional<double> doubt = {};

    [[nodiscard]] double urgency() const { return std::max(loss, doubt.value_or(0)); }
  };

  /// The loss above the floor. One that is not a number, or far beyond all use, counts as just very large.
  [[nodiscard]] double bounded(double loss) const {
    const double most = 1e4 * std::max(std::abs(terms_.limit), 1e-4);
    return loss - terms_.floor <= most ? std::max(loss - terms_.floor, 0.0) : most;
  }

  /// The layers with a step left, the most suspect first.
  [[nodiscard]] std::vector<std::size_t> movable() const {
    std::vector<std::size_t> open;
    for (std::size_t at = 0; at < layers_.size(); ++at) {
      if (steps_[at] < layers_[at].costs.size()) open.push_back(at);
    }
    std::ranges::stable_sort(open, std::greater{}, [&](std::size_t at) { return shares_[at]; });
    return open;
  }

  [[nodiscard]] double share_of(std::span<const std::size_t> members) const {
    double sum = 0;
    for (const std::size_t at : members) sum += shares_[at];
    return sum;
  }

  /// Scales the shares of `members` so that they add up to `loss`. None becomes zero, since it may be wrong.
  void spread(std::span<const std::size_t> members, double loss) {
    const double sum = share_of(members);
    for (const std::size_t at : members) shares_[at] = std::max(shares_[at] / sum * loss, 1e-30);
  }

  /// A step is expected to take away all of a layer's loss. If more is left, a quarter of it may be.
  void blame(std::span<const std::size_t> moved, double surprise) {
    if (!moved.empty()) spread(moved, std::min(surprise, share_of(moved) / 4));
  }

  [[nodiscard]] double loss_of_only(std::span<const std::size_t> members) const {
    step_counts steps;
    for (const searched_layer& each : layers_) steps.push_back(each.costs.size());
    for (const std::size_t at : members) steps[at] = steps_[at];
    return bounded(terms_.estimate(steps));
  }

  /// Leaves the more suspect half in `whole`, measured, and returns the other.
  group split(group& whole) const {
    std::size_t count = 1;
    const double half = share_of(whole.members) / 2;
    for (double sum = shares_[whole.members[0]]; 2 * (count + 1) <= whole.members.size() && sum < half; ++count)
      sum += shares_[whole.members[count]];
    const double found = loss_of_only(whole.members.first(count));
    group rest{whole.members.subspan(count), std::max(whole.loss - found, whole.loss / 256)};
    if (terms_.is_erratic || found > whole.loss / 8) rest.doubt = whole.loss / 3;
    whole = {whole.members.first(count), found};
    return rest;
  }

  /// Splits the group with the most loss, until single layers with more than any group explain `excess`.
  void survey(std::span<const std::size_t> open, double total, double excess) {
    std::vector<group> groups{{open, total}};
    for (std::size_t runs = 5 * static_cast<std::size_t>(std::bit_width(open.size())); runs > 0; --runs) {
      std::ranges::stable_sort(groups, std::greater{}, &group::urgency);
      double explained = 0;
      auto next = groups.begin();
      for (; next != groups.end() && next->members.size() == 1 && !next->doubt; ++next) explained += next->loss;
      if (next == groups.end() || explained >= excess) break;
      if (next->doubt) {
        *next = {next->members, loss_of_only(next->members)};
      } else {
        const group rest = split(*next);
        groups.push_back(rest);
      }
    }
    for (const group& each : groups) spread(each.members, each.loss);
    spread(open, total);
  }

  /// At least `least` layers, whose loss adds up to `excess`.
  [[nodiscard]] std::vector<std::size_t> cheapest(double excess, std::size_t least) const {
    std::vector<std::size_t> chosen = movable();
    std::ranges::stable_sort(chosen, std::greater{},
                             [&](std::size_t at) { return shares_[at] / layers_[at].costs[steps_[at]]; });
    double gain = 0;
    std::size_t count = 0;
    while (count < chosen.size() && (gain < excess || count < least)) gain += shares_[chosen[count++]];
    chosen.resize(count);
    // A large gain at the end may have made cheap small ones before it needless.
    for (std::size_t at = count; at-- > 0 && chosen.size() > least;) {
      if (gain - shares_[chosen[at]] < excess) continue;
      gain -= shares_[chosen[at]];
      chosen.erase(chosen.begin() + static_cast<std::ptrdiff_t>(at));
    }
    return chosen;
  }

  std::vector<searched_layer> layers_;
  search_terms terms_;
  step_counts steps_;
  /// The loss that each layer is believed to cause now.
  std::vector<double> shares_;
};

}  // namespace onnxq::detail
