// Writes rescalings into a float graph, which then computes the same outputs, and into its statistics.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/model/builder.hpp"
#include "onnxq/refine/equalize.hpp"
#include "onnxq/refine/saturation.hpp"

namespace onnxq::detail {

/// The statistics of a tensor with its channels divided by `factors`. Its histogram cannot follow, so the range that
/// the recipe's method gave it is applied to each channel, and what that leaves is the new range.
inline tensor_statistics divided(const tensor_statistics& before, std::span<const float> factors,
                                 const recipe& wanted) {
  tensor_record after = within(before, chosen_range(before, wanted)).record();
  const std::vector<value_range> ranges =
      after.channels ? likely_ranges(after, *after.channels) : std::vector<value_range>();
  after.values = {};
  for (std::size_t at = 0; after.channels && at < factors.size(); ++at) {
    channel_record& channels = *after.channels;
    channels.min[at] = ranges[at].min / factors[at];
    channels.max[at] = ranges[at].max / factors[at];
    channels.sums[at] /= factors[at];
    channels.squares[at] /= double{factors[at]} * factors[at];
    after.values.merge({{channels.min[at], channels.max[at]}, channels.sums[at], channels.squares[at]});
  }
  return tensor_statistics(std::move(after));
}

struct calibrated_graph {
  graph indexed;
  statistics gathered;
};

class rescaler {
 public:
  rescaler(const graph& input, const statistics& gathered, const recipe& wanted)
      : graph_(input.model()),
        known_(graph_),
        seen_(graph_, gathered),
        recipe_(wanted),
        edit_(graph_),
        gathered_(gathered) {}

  void add(const rescaling& chosen) {
    const channel_space& space = chosen.space;
    for (const node_id id : space.sources) changes_[id].output = &chosen;
    for (const node_id id : space.sinks) changes_[id].input = &chosen;
    for (const auto& [id, trailing] : space.values) {
      const std::string key = space.sources.empty() ? add_mul(chosen, id) : seen_.key(id);
      gathered_.tensors.erase(key);
      if (seen_.channels(id, space.channels, trailing) != nullptr)
        gathered_.tensors.emplace(key, divided(*seen_.find(id), chosen.factors, recipe_));
    }
  }

  calibrated_graph finish() && {
    for (const auto& [id, change] : changes_) rewrite(id, change);
    return {graph(std::move(edit_).apply()), std::move(gathered_)};
  }

 private:
  struct change {
    const rescaling* input = nullptr;
    const rescaling* output = nullptr;
    /// In place of input 0, if not empty.
    std::string reads;
  };

  static shape channel_dims(std::size_t channels, std::size_t trailing) {
    shape dims(trailing + 1, 1);
    dims.front() = static_cast<std::int64_t>(channels);
    return dims;
  }

  static std::vector<float> quotients(const std::vector<float>& values, std::vector<float> factors) {
    for (std::size_t at = 0; at < factors.size(); ++at) factors[at] = values[at % values.size()] / factors[at];
    return factors;
  }

  /// Returns the name of its result.
  std::string add_mul(const rescaling& chosen, value_id id) {
    const std::string_view name = graph_.values()[id].name;
    const shape dims = channel_dims(chosen.space.channels, chosen.space.values.at(id));
    const node_id first = std::ranges::min(chosen.space.sinks);
    const element_type type = known_.find(graph_.nodes()[first].input(1))->type;
    const std::string factors =
        edit_.constant(edit_.fresh(name, "factors"), float_tensor(type, dims, quotients({1}, chosen.factors)));
    std::string result = edit_.fresh(name, "smoothed");
    edit_.add({graph_.nodes()[first].scope, first}, "Mul", {name, factors}, result);
    for (const node_id sink : chosen.space.sinks) changes_[sink].reads = result;
    return result;
  }

  void rewrite(node_id id, const change& wanted) {
    const auto& node = graph_.nodes()[id];
    proto::NodeProto& added = edit_.add(edit_.remove(id), *node.proto);
    const auto replace = [&](int slot, const tensor& values) {
      const std::string_view stem = known_.origin(node.input(slot));
      added.set_input(slot, edit_.constant(edit_.fresh(stem, "rescaled"), values));
      edit_.derive(added.input(slot), stem);
    };
    auto matrix = weight_matrix::of(node, known_);
    if (matrix && wanted.input != nullptr) matrix = matrix->times_inputs(wanted.input->factors);
    if (matrix && wanted.output != nullptr) matrix = matrix->times_outputs(quotients({1}, wanted.output->factors));
    if (matrix) replace(1, matrix->values);
    if (!wanted.reads.empty()) added.set_input(0, wanted.reads);
    if (wanted.output == nullptr) return;

    // What is left are gains and offsets, with one value or one for each channel.
    const channel_space& space = wanted.output->space;
    const shape dims = channel_dims(space.channels, matrix ? 0 : space.values.at(node.output(0)));
    for (int slot = matrix ? 2 : 0; std::cmp_less(slot, node.inputs.size()); ++slot) {
      const tensor* values = matrix ? known_.parameter(node.input(slot)) : known_.find(node.input(slot));
      if (values != nullptr)
        replace(slot, tensor::of(element_type::float32, dims, quotients(values->floats(), wanted.output->factors)));
    }
  }

  graph graph_;
  constants known_;
  observations seen_;
  const recipe& recipe_;
  builder edit_;
  statistics gathered_;
  std::map<node_id, change> changes_;
};

inline calibrated_graph rescaled(const graph& input, const statistics& gathered, const recipe& wanted,
                                 std::span<const rescaling> chosen) {
  rescaler edit(input, gathered, wanted);
  for (const rescaling& each : chosen) edit.add(each);
  return std::move(edit).finish();
}

}  // namespace onnxq::detail
