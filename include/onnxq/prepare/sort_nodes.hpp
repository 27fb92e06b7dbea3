// Puts nodes in an order where each follows its inputs. Runtimes accept any order; ONNX's checker and our passes do
// not.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "onnxq/model/graph.hpp"

namespace onnxq::detail {

/// Calls `visit(producer, consumer)` for each dependency within a scope. What a subgraph reads, its owner reads.
template <class Visit>
void for_each_dependency(const graph& indexed, const Visit& visit) {
  for (const auto& value : indexed.values()) {
    if (value.producer == none) continue;
    for (const auto& use : value.uses) {
      node_id consumer = use.node;
      for (scope_id at = use.scope; at != value.scope; at = indexed.scopes()[at].parent)
        consumer = indexed.scopes()[at].owner;
      if (consumer != none) visit(value.producer, consumer);
    }
  }
}

/// Keeps the given order wherever it may. Throws on a cycle.
inline graph sort_nodes(graph input) {
  bool sorted = true;
  for_each_dependency(input, [&](node_id producer, node_id consumer) { sorted = sorted && producer < consumer; });
  if (sorted) return input;

  const auto& nodes = input.nodes();
  std::vector<std::vector<node_id>> consumers(nodes.size());
  std::vector<std::size_t> waiting(nodes.size());
  for_each_dependency(input, [&](node_id producer, node_id consumer) {
    consumers[producer].push_back(consumer);
    ++waiting[consumer];
  });
  std::priority_queue<node_id, std::vector<node_id>, std::greater<>> ready;
  for (node_id id = 0; id < nodes.size(); ++id) {
    if (waiting[id] == 0) ready.push(id);
  }
  std::vector<std::vector<node_id>> orders(input.scopes().size());
  while (!ready.empty()) {
    const node_id id = ready.top();
    ready.pop();
    orders[nodes[id].scope].push_back(id);
    for (const node_id consumer : consumers[id]) {
      if (--waiting[consumer] == 0) ready.push(consumer);
    }
  }
  for (node_id id = 0; id < nodes.size(); ++id) {
    if (waiting[id] > 0) fail("the graph has a cycle, at or before ", describe(*nodes[id].proto), get_it_again);
  }

  for (scope_id id = orders.size(); id-- > 0;) {
    const auto& scope = input.scopes()[id];
    google::protobuf::RepeatedPtrField<proto::NodeProto> ordered;
    for (const node_id each : orders[id])
      ordered.Add(std::move(*scope.proto->mutable_node(static_cast<int>(each - scope.first_node))));
    scope.proto->mutable_node()->Swap(&ordered);
  }
  return graph(std::move(input).release());
}

}  // namespace onnxq::detail
