// Where a model's bytes are.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "onnxq/model/graph.hpp"
#include "onnxq/model/load.hpp"

namespace onnxq {

struct stored_tensor {
  std::string name;
  element_type type;
  shape dims;
  std::size_t bytes;
  /// The operator that first computes with it, looking through those that only rearrange constants.
  std::string reader;
};

struct inventory {
  /// The size of the model's files.
  std::size_t bytes = 0;
  std::int64_t ir_version = 0;
  /// Versions by domain; the standard one is "ai.onnx".
  std::map<std::string, std::int64_t> opsets;
  /// Node counts by operator, subgraphs included.
  std::map<std::string, std::size_t> operators;
  /// Every initializer and tensor attribute, largest first.
  std::vector<stored_tensor> tensors;
};

namespace detail {

/// For each value, whether it is the same in every run.
inline std::vector<bool> fixed_values(const graph& indexed) {
  std::vector<bool> fixed;
  for (const auto& value : indexed.values()) fixed.push_back(value.initializer != nullptr);
  for (const auto& node : indexed.nodes()) {
    const bool all = std::ranges::all_of(node.inputs, [&](value_id id) { return id == none || fixed[id]; });
    for (const value_id id : node.outputs) {
      if (id != none) fixed[id] = all;
    }
  }
  return fixed;
}

/// For each value, the first node after it that also reads something which varies, or `none`.
inline std::vector<node_id> final_readers(const graph& indexed) {
  const std::vector<bool> fixed = fixed_values(indexed);
  std::vector<node_id> readers(fixed.size(), none);
  for (node_id id = indexed.nodes().size(); id-- > 0;) {
    const auto& node = indexed.nodes()[id];
    const bool passes_on = node.output(0) != none && fixed[node.output(0)] && readers[node.output(0)] != none;
    for (const value_id input : node.inputs) {
      if (input != none) readers[input] = passes_on ? readers[node.output(0)] : id;
    }
  }
  return readers;
}

inline std::size_t stored_size(const proto::TensorProto& header) {
  return bits_of(type_of(header)) > 0 ? byte_size_of(header) : header.ByteSizeLong();
}

/// For each initializer and tensor attribute, the node that first computes with it, or `none`.
inline std::unordered_map<const proto::TensorProto*, node_id> tensor_readers(const graph& indexed) {
  std::unordered_map<const proto::TensorProto*, node_id> reader_of;
  const auto readers = final_readers(indexed);
  for (value_id id = 0; id < readers.size(); ++id) {
    const auto& value = indexed.values()[id];
    if (value.initializer != nullptr) reader_of[value.initializer] = readers[id];
    if (value.producer == none) continue;
    const auto& producer = *indexed.nodes()[value.producer].proto;
    for (const auto& attribute : producer.attribute()) {
      if (attribute.has_t()) reader_of[&attribute.t()] = is_op(producer, "Constant") ? readers[id] : value.producer;
    }
  }
  return reader_of;
}

}  // namespace detail

/// Lists what `source` holds, without reading any weight.
inline inventory inspect(const model& source) {
  inventory result;
  result.bytes = source.source_bytes;
  result.ir_version = source.skeleton.ir_version();
  for (const auto& opset : source.skeleton.opset_import()) {
    result.opsets[opset.domain().empty() ? "ai.onnx" : opset.domain()] = opset.version();
  }
  auto indexed = detail::with_context([&] { return source.origin; }, [&] { return detail::graph(source); });
  for (const auto& node : indexed.nodes()) ++result.operators[node.proto->op_type()];

  std::unordered_map<const proto::TensorProto*, std::string> reader_of;
  for (const auto& [header, reader] : detail::tensor_readers(indexed)) {
    if (reader != detail::none) reader_of[header] = indexed.nodes()[reader].proto->op_type();
  }
  model walked = std::move(indexed).release();
  detail::for_each_tensor(walked.skeleton, [&](const proto::TensorProto& header, const std::string& name) {
    result.tensors.push_back(
        {name, detail::type_of(header), detail::dims_of(header), detail::stored_size(header), reader_of[&header]});
  });
  std::ranges::stable_sort(result.tensors, std::greater{}, &stored_tensor::bytes);
  return result;
}

}  // namespace onnxq
