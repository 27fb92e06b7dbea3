// How statistics name a model and its tensors. Stored files depend on both, so neither may change.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "onnxq/model/graph.hpp"

namespace onnxq::detail {

/// The key of each value: its name, with "@2", "@3" and so on for later subgraphs that use the same name.
inline std::vector<std::string> statistics_keys(const graph& input) {
  name_table seen;
  seen.reserve(input.values().size());
  std::vector<std::string> keys;
  keys.reserve(input.values().size());
  for (const auto& value : input.values()) {
    const std::size_t number = ++*seen.insert(value.name, 0).first;
    keys.push_back(number == 1 ? std::string(value.name) : join(value.name, "@", number));
  }
  return keys;
}

/// A hash of the nodes and of three stretches of each tensor. That tells a retrained model from its parent without
/// reading the weights, and does not depend on how the tensors are stored.
inline std::string fingerprint(model source) {
  std::uint64_t hash = stable_hash("");
  const auto add = [&](std::string_view bytes) { hash = stable_hash(join(bytes.size(), ":", bytes), hash); };
  const auto add_node = [&](const proto::NodeProto& node) {
    add(node.op_type());
    std::ranges::for_each(node.input(), add);
    std::ranges::for_each(node.output(), add);
    for (const auto& each : node.attribute()) {
      add(join(each.name(), " ", each.i(), " ", std::bit_cast<std::uint32_t>(each.f()),
               to_string(shape(each.ints().begin(), each.ints().end())), each.s()));
    }
  };
  for_each_node(*source.skeleton.mutable_graph()->mutable_node(), add_node);
  for (auto& function : *source.skeleton.mutable_functions()) for_each_node(*function.mutable_node(), add_node);
  for_each_tensor(source.skeleton, [&](const proto::TensorProto& header, const std::string& name) {
    add(name + to_string(dims_of(header)));
    const auto values = source.payloads.values_of(header);
    if (!values) return;
    std::string stretch(std::min<std::size_t>(values->bytes(), 512), '\0');
    const std::size_t last = values->bytes() - stretch.size();
    for (const std::size_t start : {std::size_t{0}, last / 32 * 16, last}) {
      values->row_major().data->read(start, std::as_writable_bytes(std::span(stretch)));
      add(stretch);
    }
  });
  return std::to_string(hash);
}

}  // namespace onnxq::detail
