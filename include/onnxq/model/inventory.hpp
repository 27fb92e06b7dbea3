// Where a model's bytes are.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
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

/// For each value, the operator of the first node after it that also reads something which varies.
inline std::vector<std::string_view> final_readers(const graph& indexed) {
  const auto& values = indexed.values();
  std::vector<bool> fixed(indexed.nodes().size());
  const auto is_fixed = [&](value_id id) {
    return id == none || values[id].initializer != nullptr ||
           (values[id].producer != none && fixed[values[id].producer]);
  };
  for (node_id id = 0; id < fixed.size(); ++id) fixed[id] = std::ranges::all_of(indexed.nodes()[id].inputs, is_fixed);

  std::vector<std::string_view> readers(values.size());
  for (node_id id = fixed.size(); id-- > 0;) {
    const auto& node = indexed.nodes()[id];
    const bool passes_on = fixed[id] && node.output(0) != none && !readers[node.output(0)].empty();
    for (const value_id input : node.inputs) {
      if (input != none) readers[input] = passes_on ? readers[node.output(0)] : node.proto->op_type();
    }
  }
  return readers;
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
  const auto readers = detail::final_readers(indexed);
  for (detail::value_id id = 0; id < readers.size(); ++id) {
    const auto& value = indexed.values()[id];
    if (value.initializer != nullptr) reader_of[value.initializer] = readers[id];
    if (value.producer == detail::none) continue;
    const auto& producer = *indexed.nodes()[value.producer].proto;
    for (const auto& attribute : producer.attribute()) {
      if (attribute.has_t())
        reader_of[&attribute.t()] = detail::is_op(producer, "Constant") ? readers[id] : producer.op_type();
    }
  }
  model walked = std::move(indexed).release();
  detail::for_each_tensor(walked.skeleton, [&](const proto::TensorProto& header, const std::string& name) {
    const element_type type = detail::type_of(header);
    const std::size_t bytes = bits_of(type) > 0 ? detail::byte_size_of(header) : header.ByteSizeLong();
    result.tensors.push_back({name, type, detail::dims_of(header), bytes, reader_of[&header]});
  });
  std::ranges::stable_sort(result.tensors, std::greater{}, &stored_tensor::bytes);
  return result;
}

}  // namespace onnxq
