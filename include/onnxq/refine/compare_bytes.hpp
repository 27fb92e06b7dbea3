// The bytes that each layer takes in two models.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "onnxq/model/inventory.hpp"
#include "onnxq/refine/compare_match.hpp"
#include "onnxq/refine/comparison.hpp"

namespace onnxq::detail {

/// The node of the float model that a node of the quantized one works for: that of the next tensor with a counterpart.
inline node_id served_by(node_id id, const graph& original, const graph& quantized, const matching& matched,
                         const std::map<value_id, value_id>& resolved) {
  for (int steps = 0; steps < 8 && id != none && quantized.nodes()[id].output(0) != none; ++steps) {
    const value_id output = quantized.nodes()[id].output(0);
    const value_id site = matched.site_of(output);
    if (const auto& candidates = matched.candidates(site); !candidates.empty())
      return original.values()[resolved.contains(site) ? resolved.at(site) : candidates.front()].producer;
    const auto& uses = quantized.values()[output].uses;
    id = uses.empty() ? none : uses.front().node;
  }
  return none;
}

inline std::vector<layer_bytes> bytes_by_layer(const graph& original, const graph& quantized, const matching& matched,
                                               const std::map<value_id, value_id>& resolved) {
  std::map<node_id, layer_bytes> rows;
  const auto row = [&](node_id id) -> layer_bytes& {
    return rows[id == none ? none : matched.head_of(id, [](value_id) { return false; })];
  };
  for (const auto& [header, reader] : tensor_readers(original)) row(reader).float_bytes += stored_size(*header);
  for (const auto& [header, reader] : tensor_readers(quantized))
    row(served_by(reader, original, quantized, matched, resolved)).quantized_bytes += stored_size(*header);
  std::vector<layer_bytes> result;
  for (auto& [id, each] : rows) {
    if (id != none) {
      each.node = label_of(*original.nodes()[id].proto);
      each.op_type = original.nodes()[id].proto->op_type();
    }
    result.push_back(std::move(each));
  }
  return result;
}

}  // namespace onnxq::detail
