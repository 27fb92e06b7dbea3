// Measures what the outputs of a model lose by each weight in blocks, at one inference for each.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/model/builder.hpp"
#include "onnxq/refine/block_noise.hpp"
#include "onnxq/refine/check.hpp"

namespace onnxq::detail {

/// The float model, whose weights are defaults that an input overrides. So one session tries them all.
struct model_with_fed_weights {
  struct feed {
    std::string name;
    element_type type;
    bool inputs_first;
  };

  onnxq::model model;
  /// For each of the plan's weights, the forms in which nodes read it.
  std::vector<std::vector<feed>> feeds;

  model_with_fed_weights(const graph& input, const plan& chosen) : feeds(chosen.block_weights.size()) {
    graph edited(input.model());
    builder edit(edited);
    std::vector<proto::ValueInfoProto> inputs;
    for (const planned_node& planned : chosen.nodes) {
      if (!planned.blocks) continue;
      const planned_blocks& weight = chosen.block_weights[planned.blocks->weight];
      std::vector<feed>& forms = feeds[planned.blocks->weight];
      const auto is_its_form = [&](const feed& each) {
        return each.type == planned.how.type && each.inputs_first == planned.how.blocks.inputs_first;
      };
      if (std::ranges::none_of(forms, is_its_form)) {
        const feed& added =
            forms.emplace_back(edit.fresh(weight.name, "fed"), planned.how.type, planned.how.blocks.inputs_first);
        inputs.push_back(declared(added, in_form(added, weight.values).dims));
        edit.constant(added.name, in_form(added, weight.values));
      }
      edit.add(edit.remove(planned.node), *edited.nodes()[planned.node].proto)
          .set_input(planned.how.weights.front().slot, std::ranges::find_if(forms, is_its_form)->name);
    }
    model = std::move(edit).apply();
    model.skeleton.mutable_graph()->mutable_input()->Add(inputs.begin(), inputs.end());
  }

  /// The inputs that put `values`, which are [outputs, inputs], in the place of a weight.
  [[nodiscard]] sample feeding(std::size_t weight, const tensor& values) const {
    sample result;
    for (const feed& each : feeds[weight]) {
      const tensor fed = in_form(each, values);
      result[each.name] = {fed.type, fed.dims, fed.read_all<std::byte>()};
    }
    return result;
  }

 private:
  static tensor in_form(const feed& form, const tensor& values) {
    return converted(form.inputs_first ? values.flip() : values, form.type);
  }

  static proto::ValueInfoProto declared(const feed& form, const shape& dims) {
    proto::ValueInfoProto input;
    input.set_name(form.name);
    auto& type = *input.mutable_type()->mutable_tensor_type();
    type.set_elem_type(static_cast<std::int32_t>(form.type));
    for (const std::int64_t length : dims) type.mutable_shape()->add_dim()->set_dim_value(length);
    return input;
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
