// Measures what the outputs of a model lose by each weight in blocks, at one inference for each.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/emit/site_writer.hpp"
#include "onnxq/refine/block_noise.hpp"
#include "onnxq/refine/check.hpp"

namespace onnxq::detail {

/// The float model, whose weights are defaults that an input overrides. So one session tries them all. They are
/// float32, since ONNX Runtime crashes on such a default in float16.
struct model_with_fed_weights {
  onnxq::model model;
  /// For each of the plan's weights, its inputs: as [outputs, inputs] and as the transpose. Empty if no node reads it
  /// so.
  std::vector<std::array<std::string, 2>> names;

  model_with_fed_weights(const graph& input, const plan& chosen) : names(chosen.block_weights.size()) {
    graph edited(input.model());
    builder edit(edited);
    for (const planned_node& planned : chosen.nodes) {
      if (!planned.blocks) continue;
      const planned_blocks& weight = chosen.block_weights[planned.blocks->weight];
      std::string& name = names[planned.blocks->weight].at(planned.how.blocks.inputs_first ? 1 : 0);
      if (name.empty()) {
        const tensor values = planned.how.blocks.inputs_first ? weight.values.flip() : weight.values;
        name = edit.constant(edit.fresh(weight.name, "fed"), converted(values, element_type::float32));
        edit.add_input(name, values.dims);
      }
      const proto::NodeProto& node = *edited.nodes()[planned.node].proto;
      const place where = edit.remove(planned.node);
      const std::string read = site_writer(edit, where, name).cast(name, element_type::float32, planned.how.type);
      edit.add(where, node).set_input(planned.how.weights.front().slot, read);
    }
    model = std::move(edit).apply();
  }

  /// The inputs that put `values`, which are float32 [outputs, inputs], in the place of a weight.
  [[nodiscard]] sample feeding(std::size_t weight, tensor values) const {
    sample result;
    for (const std::string& name : names[weight]) {
      if (!name.empty()) result[name] = {values.type, values.dims, values.read_all<std::byte>()};
      values = values.flip();
    }
    return result;
  }
};

inline std::vector<double> measure_block_losses(const graph& input, const plan& chosen, checker& check,
                                                std::size_t threads, const progress_callback& progress) {
  const model_with_fed_weights trial(input, chosen);
  const auto loss_with = check.feeder_for(trial.model);
  std::vector<double> losses;
  for (const planned_blocks& weight : chosen.block_weights) {
    progress(losses.size(), chosen.block_weights.size());
    const tensor rounded = tensor::of(element_type::float32, weight.values.dims, decoded(weight, threads));
    losses.push_back(loss_with(trial.feeding(losses.size(), rounded)));
  }
  return losses;
}

}  // namespace onnxq::detail
