// Replaces calls of model-local functions by their bodies.
//
// ONNX's inliner ignores the defaults of a function's attributes and the opsets that only a function imports, so
// those are put in place first.
#pragma once

#include <onnx/defs/schema.h>
#include <onnx/inliner/inliner.h>

#include <algorithm>
#include <exception>

#include "onnxq/model/model.hpp"
#include "onnxq/prepare/inlined_size.hpp"

namespace onnxq::detail {

inline void give_default_attributes(proto::ModelProto& edited) {
  const function_table functions(edited);
  const auto complete = [&](proto::NodeProto& node) {
    const auto* called = functions.callee(node);
    if (called == nullptr) return;
    for (const auto& fallback : called->attribute_proto()) {
      if (find_attribute(node, fallback.name()) == nullptr) *node.add_attribute() = fallback;
    }
  };
  for_each_node(*edited.mutable_graph()->mutable_node(), complete);
  for (auto& function : *edited.mutable_functions()) for_each_node(*function.mutable_node(), complete);
}

/// Gives the model the domains that it lacks, and a function the model's standard opset if its nodes are the same
/// there. A function that still differs is not inlined.
inline void align_imports(proto::ModelProto& edited, proto::FunctionProto& function) {
  for (auto& import : *function.mutable_opset_import()) {
    const bool standard = is_standard(import.domain());
    const auto same_domain = [&](const auto& each) {
      return standard ? is_standard(each.domain()) : each.domain() == import.domain();
    };
    if (std::ranges::none_of(edited.opset_import(), same_domain)) *edited.add_opset_import() = import;
    bool compatible = standard && import.version() != opset_of(edited);
    for_each_node(*function.mutable_node(), [&](const proto::NodeProto& node) {
      const auto schema = [&](std::int64_t version) {
        return proto::OpSchemaRegistry::Schema(node.op_type(), static_cast<int>(version), "");
      };
      compatible = compatible && (!is_standard(node.domain()) || schema(import.version()) == schema(opset_of(edited)));
    });
    if (compatible) import.set_version(opset_of(edited));
  }
}

inline model inline_functions(model input) {
  if (input.skeleton.functions().empty()) return input;
  inlined_size::check(input.skeleton);
  give_default_attributes(input.skeleton);
  for (auto& function : *input.skeleton.mutable_functions()) align_imports(input.skeleton, function);
  try {
    proto::inliner::InlineLocalFunctions(input.skeleton);
  } catch (const std::exception& cause) {
    fail("cannot inline its functions: ", message_of(cause));
  }
  return input;
}

}  // namespace onnxq::detail
