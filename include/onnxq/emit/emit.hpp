// Writes a plan into its graph.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "onnxq/emit/block_nodes.hpp"
#include "onnxq/emit/dynamic_nodes.hpp"
#include "onnxq/emit/static_nodes.hpp"

namespace onnxq::detail {

/// The oldest opset in which `chosen` can be written.
inline std::int64_t least_opset(const plan& chosen) {
  const auto of = [](auto emitter) { return emitter.least_opset; };
  std::int64_t least = 0;
  for (const encoding& each : chosen.encodings) least = std::max(least, visit<qdq>(each.format.type(), of));
  for (const planned_node& node : chosen.nodes) {
    if (node.blocks) least = std::max(least, least_block_opset(chosen.format, node.how.blocks));
    if (node.how.integer && !node.how.integer->activations.empty())
      least = std::max(least, visit<integer_ops>(chosen.activations, of));
    for (const weight_use& use : node.uses) {
      if (node.calibrated) least = std::max(least, visit<qdq>(use.format.type(), of));
    }
  }
  return least;
}

template <class Format>
void write_static_nodes(const graph& input, const plan& chosen, builder& edit, std::vector<stored_weight>& weights) {
  static_writer<Format> writer(input, chosen, edit, weights);
  for (const planned_node& planned : chosen.nodes) {
    if (planned.calibrated) writer.write(planned, *planned.calibrated);
  }
}

/// Names each node that has no name, or that of an earlier one, after its output.
inline void name_nodes(proto::GraphProto& body) {
  std::unordered_set<std::string> taken;
  std::vector<proto::NodeProto*> nameless;
  for_each_node(*body.mutable_node(), [&](proto::NodeProto& node) {
    if (node.name().empty() || !taken.insert(node.name()).second) nameless.push_back(&node);
  });
  for (proto::NodeProto* node : nameless) {
    node->clear_name();
    std::string name(label_of(*node));
    while (name.empty() || !taken.insert(name).second) name += '_';
    node->set_name(name);
  }
}

inline model emit(graph input, const plan& chosen) {
  builder edit(input);
  shared_parts shared{chosen.activations};
  shared.weights.reserve(chosen.weights.size());
  for (const planned_weight& weight : chosen.weights) shared.weights.emplace_back(weight, edit, input.model().origin);
  if (chosen.format == model_format::qdq) write_static_nodes<qdq>(input, chosen, edit, shared.weights);
  if (chosen.format == model_format::qoperator) write_static_nodes<qoperator>(input, chosen, edit, shared.weights);
  write_block_nodes(input, chosen, edit);
  for (const planned_node& planned : chosen.nodes) {
    if (planned.blocks) continue;
    if (planned.how.integer) {
      integer_node(planned, *planned.how.integer, input, edit, shared).write();
    } else if (!planned.calibrated) {
      write_with_stored_weights(planned, input, edit, shared);
    }
  }
  model result = std::move(edit).apply();
  if (chosen.names_nodes) name_nodes(*result.skeleton.mutable_graph());
  return result;
}

}  // namespace onnxq::detail
