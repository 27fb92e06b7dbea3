// Decides which uses of weights share a stored copy, and how each copy is laid out.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "onnxq/kernels/quantize.hpp"
#include "onnxq/plan/plan.hpp"

#include "onnxq/prepare/constants.hpp"

namespace onnxq::detail {

/// Runs `work` on the weight `name`. If that is not finite, the error names it, after `prefix`.
template <class Work>
void on_weight(std::string_view prefix, std::string_view name, const Work& work) {
  try {
    work();
  } catch (const non_finite_error& cause) {
    fail(prefix, "the weight ", in_quotes(name), " ", cause.what(), "; repair it, or exclude the nodes that read it");
  }
}

/// The largest value of each group that has one above zero, in ascending order.
inline std::vector<float> channel_magnitudes(std::string_view name, const tensor& values, const grouping& groups) {
  std::vector<float> magnitudes;
  on_weight("", name, [&] {
    measure_stream(values.reader(), groups, 1, [&](std::size_t, const value_range& range) {
      if (range.magnitude() > 0) magnitudes.push_back(range.magnitude());
    });
  });
  std::ranges::sort(magnitudes);
  return magnitudes;
}

/// The longest row that may be transposed as it is written. It bounds the memory that this takes.
inline constexpr std::size_t longest_flipped_row = 65536;

class weight_planner {
 public:
  weight_planner(const graph& input, const constants& known) : graph_(input), known_(known) {}

  /// Fills in `weights`, and which of them each node uses.
  void assign(plan& result) const {
    std::map<std::tuple<const source*, shape, const void*, weight_demand>, std::size_t> index;
    std::vector<std::vector<request>> tied;
    for (planned_node& node : result.nodes) {
      for (std::size_t at = 0; at < node.uses.size(); ++at) {
        request use = request_of(node, at);
        const auto [entry, is_new] = index.try_emplace(
            {use.values.data->identity(), use.values.dims, use.use->format.identity(), use.demand}, tied.size());
        if (is_new) tied.emplace_back();
        tied[entry->second].push_back(std::move(use));
      }
    }
    for (std::vector<request>& uses : tied) store(uses, result.weights);
  }

 private:
  /// One use of a weight, in terms of the tensor as it is stored.
  struct request {
    weight_use* use;
    std::string_view name;

    tensor values;
    shape channels;
    bool paired;
    weight_demand demand;

    [[nodiscard]] grouping groups() const {
      grouping result = grouping::broadcast(values.dims, channels);
      result.paired = paired;
      return result;
    }
  };

  [[nodiscard]] request request_of(planned_node& node, std::size_t at) const {
    const weight_input& input = node.how.weights[at];
    const value_id id = graph_.nodes()[node.node].input(input.slot);
    weight_use& use = node.uses[at];
    tensor viewed = reshaped(*known_.parameter(id), input.layout.view);
    if (!is_byte(use.format.type())) viewed = viewed.row_major();  // only bytes are transposed after encoding
    const bool integer = node.how.integer || node.calibrated;
    use.flipped = viewed.flipped != (integer && input.flipped);
    use.dims = known_.parameter(id)->dims;
    return {.use = &use,
            .name = known_.origin(id),

            .values = viewed.as_stored(),
            .channels = viewed.flipped ? swap_last_two(input.layout.channels) : input.layout.channels,
            .paired = integer && input.paired,
            .demand = integer ? unmet(input.demand, use.format) : weight_demand::any};
  }

  /// Uses with the same channels share a copy. Those that disagree share one scale for the whole weight if that
  /// costs them little; only otherwise does each choice of channels get a copy of its own.
  static void store(std::vector<request>& uses, std::vector<planned_weight>& weights) {
    std::ranges::stable_sort(uses, {}, &request::channels);
    std::vector<std::span<const request>> parties;
    for (auto first = uses.begin(); first != uses.end();) {
      const auto last = std::ranges::upper_bound(uses, first->channels, {}, &request::channels);
      parties.emplace_back(std::exchange(first, last), last);
    }
    const bool per_tensor = std::ranges::any_of(uses, [](const request& each) { return each.use->per_tensor; }) ||
                            uses.front().demand == weight_demand::unsigned_per_tensor ||
                            (parties.size() > 1 &&
                             std::ranges::all_of(parties, [](auto party) { return has_even_channels(party.front()); }));
    if (per_tensor) parties.assign(1, uses);
    for (const auto party : parties) {
      for (const request& each : party) each.use->weight = weights.size();
      weights.push_back(copy_for(party, per_tensor));
    }
  }

  /// True if one scale for all would cost nine channels in ten no more than two bits.
  static bool has_even_channels(const request& use) {
    const std::vector<float> magnitudes = channel_magnitudes(use.name, use.values, use.groups());
    return magnitudes.empty() || 4 * magnitudes[magnitudes.size() / 10] >= magnitudes.back();
  }

  static planned_weight copy_for(std::span<const request> uses, bool per_tensor) {
    const request& first = uses.front();
    planned_weight copy{.name = std::string(first.name),
                        .values = first.values,
                        .format = scheme_for(first.demand, first.use->format),
                        .per_tensor = per_tensor};
    const shape* channels = nullptr;
    for (const request& each : uses) {
      if (channels == nullptr || *channels != each.channels) copy.groupings.push_back(each.groups());
      channels = &each.channels;
      copy.groupings.back().paired |= each.paired;
    }
    // If the uses disagree, or the channels are not the rows, a Transpose node serves; runtimes fold it as they load.
    const bool all_flipped = std::ranges::all_of(uses, [](const request& each) { return each.use->flipped; });
    copy.flipped =
        all_flipped && std::cmp_less_equal(first.values.dims.back(), longest_flipped_row) &&
        (per_tensor || first.channels == channel_layout::across(first.values.dims, first.values.rank() - 1).channels);
    return copy;
  }

  const graph& graph_;
  const constants& known_;
};

}  // namespace onnxq::detail
