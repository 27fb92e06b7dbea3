// Reading any tool's quantized graph: which tensors are codes, what decodes them, and which nodes are integer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "onnxq/model/inventory.hpp"
#include "onnxq/prepare/constants.hpp"
#include "onnxq/refine/comparison.hpp"

namespace onnxq::detail {

/// In any domain, since ONNX Runtime has its own forms of several standard operators.
inline bool is_among(const graph::node& node, std::initializer_list<std::string_view> op_types) {
  return std::ranges::find(op_types, node.proto->op_type()) != op_types.end();
}

inline bool is_q(const graph::node& node) { return node.proto->op_type() == "QuantizeLinear"; }
inline bool is_dq(const graph::node& node) { return node.proto->op_type() == "DequantizeLinear"; }

/// The input of `node` that is the scale of its output, before the zero point; -1 if that is not codes.
inline int output_scale_slot(const graph::node& node) {
  if (is_q(node)) return 1;
  if (is_among(node, {"QLinearConcat"})) return 0;
  if (is_among(node, {"QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"})) return 6;
  if (is_among(node, {"QGemm", "QLinearWhere"})) return node.input(7) == none ? -1 : 7;
  return node.proto->op_type().starts_with("QLinear") ? 3 : -1;
}

/// Where the parameters of some codes are: two inputs of a node.
struct coding {
  node_id node = none;
  int scale_slot = 0;
};

/// The coding of each value; its node is `none` for those that are not codes.
inline std::vector<coding> codings_of(const graph& indexed) {
  std::vector<coding> found(indexed.values().size());
  for (node_id id = 0; id < indexed.nodes().size(); ++id) {
    const auto& node = indexed.nodes()[id];
    if (const int slot = output_scale_slot(node); slot >= 0 && node.output(0) != none) {
      found[node.output(0)] = {id, slot};
    } else if (node.input(0) == none) {
      continue;
    } else if (is_dq(node)) {
      if (found[node.input(0)].node == none && indexed.values()[node.input(0)].scope == node.scope)
        found[node.input(0)] = {id, 1};
    } else if (is_among(node, {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split", "Gather",
                               "Pad", "Resize", "MaxPool", "Relu", "Clip", "Identity", "Expand", "Tile"})) {
      const std::size_t count = is_among(node, {"Split"}) ? node.outputs.size() : 1;
      for (std::size_t at = 0; at < std::min(count, node.outputs.size()); ++at) {
        if (node.outputs[at] != none) found[node.outputs[at]] = found[node.input(0)];
      }
    }
  }
  return found;
}

/// The node that decodes `codes` as `output`.
inline proto::NodeProto decoder(const graph& indexed, value_id codes, coding how, const std::string& output) {
  const auto& source = indexed.nodes()[how.node];
  proto::NodeProto node;
  if (is_q(source) || is_dq(source)) node = *source.proto;
  retarget(node, std::string(node.domain()), "DequantizeLinear", {"axis", "block_size"});
  node.clear_name();
  node.clear_output();
  node.add_input(std::string(indexed.values()[codes].name));
  for (const int slot : {how.scale_slot, how.scale_slot + 1}) {
    if (source.input(slot) != none) node.add_input(source.proto->input(slot));
  }
  node.add_output(output);
  return node;
}

struct code_grid {
  /// The values of the least and the greatest code.
  std::optional<value_range> clip = {};
  float step = 0;
};

/// Empty but for 8 and 16-bit integers with one constant scale.
inline code_grid grid_of(const graph& indexed, const constants& known, coding how) {
  const auto& source = indexed.nodes()[how.node];
  const tensor* scale = known.parameter(source.input(how.scale_slot));
  const tensor* zero = known.parameter(source.input(how.scale_slot + 1));
  if (scale == nullptr || scale->size() != 1 || !is_quantizable(scale->type)) return {};
  element_type type = zero != nullptr ? zero->type : element_type::undefined;
  if (is_q(source) && source.input(2) == none) {
    const std::int64_t named = int_attribute(*source.proto, "output_dtype", 0);
    type = named == 0 ? element_type::uint8 : static_cast<element_type>(named);
  }
  const auto range = [&]<class T>(T) {
    const float point = zero != nullptr ? static_cast<float>(zero->read_all<T>().front()) : 0.0F;
    const float step = scale->floats().front();
    return code_grid{
        value_range{(std::numeric_limits<T>::min() - point) * step, (std::numeric_limits<T>::max() - point) * step},
        step};
  };
  switch (type) {
    case element_type::uint8: return range(std::uint8_t{});
    case element_type::int8: return range(std::int8_t{});
    case element_type::uint16: return range(std::uint16_t{});
    case element_type::int16: return range(std::int16_t{});
    default: return {};
  }
}

/// What each node of a sorted graph computes on. Only the graph's structure is used, as a runtime's optimized graph
/// has operators that shape inference does not know.
inline std::vector<executed_node> classify_nodes(const graph& indexed) {
  enum class content : std::uint8_t { real, codes, sizes, constant };
  std::vector<content> held;
  for (const auto& value : indexed.values()) {
    const element_type type = value.initializer != nullptr ? type_of(*value.initializer) : element_type::undefined;
    const content stored = bits_of(type) <= 8 && type != element_type::boolean ? content::codes : content::constant;
    held.push_back(value.initializer != nullptr ? stored : content::real);
  }
  std::vector<executed_node> result;
  for (const auto& node : indexed.nodes()) {
    const auto reads = [&](content kind) {
      return std::ranges::any_of(node.inputs, [&](value_id id) { return id != none && held[id] == kind; });
    };
    const bool on_codes = node.input(0) != none && held[node.input(0)] == content::codes;
    node_kind kind = node_kind::floating;
    content gives = content::real;
    if (is_q(node) || is_among(node, {"DynamicQuantizeLinear"})) {
      kind = node_kind::conversion;
      gives = content::codes;
    } else if (is_dq(node) || (on_codes && is_among(node, {"Cast"}))) {
      kind = node_kind::conversion;
    } else if (is_among(node, {"If", "Loop", "Scan", "ConstantOfShape"})) {
      kind = node_kind::floating;  // sizes may steer them, but their results are no sizes
    } else if (is_among(node, {"Shape", "Size"}) || (reads(content::sizes) && !reads(content::real) && !on_codes)) {
      kind = node_kind::shapes;
      gives = content::sizes;
    } else if (is_among(node, {"MatMulIntegerToFloat", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM", "QAttention",
                               "QEmbedLayerNormalization"}) ||
               (is_among(node, {"QGemm"}) && output_scale_slot(node) < 0) ||
               (is_among(node, {"MatMulNBits"}) && int_attribute(*node.proto, "accuracy_level", 0) == 4)) {
      kind = node_kind::integer;
    } else if (on_codes || output_scale_slot(node) >= 0 || is_among(node, {"MatMulInteger", "ConvInteger"})) {
      kind = node_kind::integer;
      gives = content::codes;
    }
    for (const value_id id : node.outputs) {
      if (id != none) held[id] = gives;
    }
    if (is_among(node, {"DynamicQuantizeLinear"}) && node.output(1) != none) held[node.output(1)] = content::real;
    result.push_back({label_of(*node.proto), node.proto->op_type(), kind});
  }
  return result;
}

}  // namespace onnxq::detail
