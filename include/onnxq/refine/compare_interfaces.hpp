// Whether two models take the same inputs, and which outputs they share.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "onnxq/model/model.hpp"
#include "onnxq/refine/compare_sums.hpp"

namespace onnxq::detail {

/// For messages. A model that was quantized in memory is from the file of its source.
inline std::string compared_name(std::string_view role, const model& compared) {
  return join("the ", role, " model", compared.origin == model().origin ? "" : " from " + compared.origin);
}

/// The inputs that have no default.
inline std::map<std::string, const proto::TypeProto*> inputs_to_feed(const model& source) {
  std::map<std::string, const proto::TypeProto*> inputs;
  for (const auto& input : source.skeleton.graph().input()) inputs[input.name()] = &input.type();
  for (const auto& stored : source.skeleton.graph().initializer()) inputs.erase(stored.name());
  for (const auto& sparse : source.skeleton.graph().sparse_initializer()) inputs.erase(sparse.values().name());
  return inputs;
}

inline void check_same_inputs(const model& original, const model& quantized) {
  const auto ours = inputs_to_feed(original);
  const auto theirs = inputs_to_feed(quantized);
  const std::string our_name = compared_name("float", original);
  const std::string their_name = compared_name("quantized", quantized);
  const auto differ = [](const std::string& name, const auto&... how) {
    fail("the models take different inputs: ", in_quotes(name), how...);
  };
  const auto describe_type = [](const proto::TypeProto::Tensor& type) {
    const std::string axes =
        listed(type.shape().dim(), [](const auto& dim) { return dim.dim_value() > 0 ? join(dim.dim_value()) : "?"; });
    return join(name_of(static_cast<element_type>(type.elem_type())), "[", type.has_shape() ? axes : "...", "]");
  };
  for (const auto& [name, type] : ours) {
    if (!theirs.contains(name)) differ(name, " is an input of ", our_name, " only");
    const auto& a = type->tensor_type();
    const auto& b = theirs.at(name)->tensor_type();
    const bool shapes_fit = !a.has_shape() || !b.has_shape() ||
                            std::ranges::equal(a.shape().dim(), b.shape().dim(), [](const auto& x, const auto& y) {
                              return x.dim_value() <= 0 || y.dim_value() <= 0 || x.dim_value() == y.dim_value();
                            });
    if (a.elem_type() != b.elem_type() || !shapes_fit)
      differ(name, " is ", describe_type(a), " in ", our_name, " and ", describe_type(b), " in ", their_name);
  }
  for (const auto& [name, type] : theirs) {
    if (!ours.contains(name)) differ(name, " is an input of ", their_name, " only");
  }
}

inline std::vector<output_sums> outputs_of(const model& original, const model& quantized) {
  const auto has = [](const model& source, const std::string& name) {
    return std::ranges::any_of(source.skeleton.graph().output(), [&](const auto& each) { return each.name() == name; });
  };
  std::vector<output_sums> outputs;
  for (const auto& each : original.skeleton.graph().output())
    outputs.emplace_back(each.name(), has(quantized, each.name()) ? "" : "missing from the quantized model");
  for (const auto& each : quantized.skeleton.graph().output()) {
    if (!has(original, each.name())) outputs.emplace_back(each.name(), "missing from the float model");
  }
  return outputs;
}

}  // namespace onnxq::detail
