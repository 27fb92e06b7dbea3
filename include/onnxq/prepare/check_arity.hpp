// Refuses standard nodes that lack an input or output which their operator needs, or that have too many.
#pragma once

#include <onnx/defs/schema.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "onnxq/model/graph.hpp"

namespace onnxq::detail {

/// Loading the schemas takes as long as quantizing a small model dynamically, so only the stages that need them anyway
/// call this. The others must allow for any input to be absent.
inline void check_arity(const graph& input) {
  const auto opset = static_cast<int>(opset_of(input.model().skeleton));
  for (const graph::node& node : input.nodes()) {
    if (!is_standard(node.proto->domain())) continue;
    const auto* schema = proto::OpSchemaRegistry::Schema(node.proto->op_type(), opset, "");
    // The passes know an operator by its name, even in an opset that does not have it.
    if (schema == nullptr) schema = proto::OpSchemaRegistry::Schema(node.proto->op_type(), std::string());
    if (schema == nullptr) continue;
    const auto check = [&](const auto& formals, const std::vector<value_id>& ids, int most, std::string_view kind) {
      for (std::size_t slot = 0; slot < formals.size(); ++slot) {
        if (formals[slot].GetOption() == proto::OpSchema::Single && (slot >= ids.size() || ids[slot] == none))
          fail(describe(*node.proto), " lacks its ", kind, " ", formals[slot].GetName(), get_it_again);
      }
      for (auto slot = static_cast<std::size_t>(most); slot < ids.size(); ++slot) {
        if (ids[slot] != none) fail(describe(*node.proto), " has too many ", kind, "s", get_it_again);
      }
    };
    check(schema->inputs(), node.inputs, schema->max_input(), "input");
    check(schema->outputs(), node.outputs, schema->max_output(), "output");
  }
}

}  // namespace onnxq::detail
