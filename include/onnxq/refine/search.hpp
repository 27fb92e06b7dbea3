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

class layer_search {
 public:
  using run = std::function<double(const step_counts&)>;

  /// `estimate` may measure on fewer samples than `verify`. `floor` is the loss with every step taken. A loss is
  /// `erratic` if it comes from rare events, and so adds up badly.
  layer_search(std::vector<searched_layer> layers, double limit, double floor, bool erratic, run estimate, run verify)
      : layers_(std::move(layers)),
        limit_(limit),
        floor_(floor),
        erratic_(erratic),
        estimate_(std::move(estimate)),
        verify_(std::move(verify)),
        steps_(layers_.size()) {
    for (const searched_layer& each : layers_) shares_.push_back(each.suspicion);
  }

  /// From the loss with no step taken. If the limit is met, the last call of `verify` was with the result.
  std::optional<step_counts> find(double loss) && {
    double expected = 0;
    std::vector<std::size_t> moved;
    for (std::size_t round = 0; !(loss <= limit_); ++round) {
      const double total = bounded(loss);
      blame(moved, total - expected);
      const std::vector<std::size_t> open = movable();
      if (open.empty()) return std::nullopt;
      // Beside a far larger loss, the small ones cannot be told; they wait for the next round.
      const double aim = (limit_ - floor_) * std::pow(0.92, round + 1);
      const double excess = std::min(total - aim, 0.9 * total);
      spread(open, total);
      if (round < most_surveys && total > 2 * std::min(expected, limit_)) survey(open, total, excess);
      moved = choose(excess, std::size_t{1} << std::min<std::size_t>(round - std::min(round, most_surveys), 20));
      expected = total - share_of(moved);
      for (const std::size_t at : moved) ++steps_[at];
      loss = verify_(steps_);
    }
    return std::move(steps_);
  }

 private:
  static constexpr std::size_t most_surveys = 5;

  struct group {
    std::span<const std::size_t> members;
    double loss;
  };

  /// The loss above the floor. One that is not a number, or far beyond all use, counts as just very large.
  [[nodiscard]] double bounded(double loss) const {
    const double most = 1e4 * std::max(std::abs(limit_), 1e-4);
    return loss - floor_ <= most ? std::max(loss - floor_, 0.0) : most;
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
    return bounded(estimate_(steps));
  }

  /// Splits the group with the most loss, until single layers with more than any group explain `excess`.
  void survey(std::span<const std::size_t> open, double total, double excess) {
    std::vector<group> groups{{open, total}};
    for (std::size_t runs = 4 * std::bit_width(open.size()); runs > 0; --runs) {
      std::ranges::stable_sort(groups, std::greater{}, &group::loss);
      double explained = 0;
      auto next = groups.begin();
      for (; next != groups.end() && next->members.size() == 1; ++next) explained += next->loss;
      if (next == groups.end() || explained >= excess) break;
      const group whole = *next;
      std::size_t count = 1;
      const double half = share_of(whole.members) / 2;
      for (double sum = shares_[whole.members[0]]; 2 * (count + 1) <= whole.members.size() && sum < half; ++count)
        sum += shares_[whole.members[count]];
      const double found = loss_of_only(whole.members.first(count));
      // The rest has what is left, unless that is a surprise: then it may be that the layers only fail together.
      const bool surprises = erratic_ && found < whole.loss / 4 && runs > 1;
      runs -= surprises ? 1 : 0;
      const double rest = surprises ? loss_of_only(whole.members.subspan(count)) : whole.loss - found;
      *next = {whole.members.first(count), found};
      groups.push_back({whole.members.subspan(count), std::max(rest, whole.loss / 256)});
    }
    for (const group& each : groups) spread(each.members, each.loss);
    spread(open, total);
  }

  /// At least `least` layers, whose loss adds up to `excess`.
  [[nodiscard]] std::vector<std::size_t> choose(double excess, std::size_t least) const {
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
  double limit_, floor_;
  bool erratic_;
  run estimate_, verify_;
  step_counts steps_;
  /// The loss that each layer is believed to cause now.
  std::vector<double> shares_;
};

}  // namespace onnxq::detail
