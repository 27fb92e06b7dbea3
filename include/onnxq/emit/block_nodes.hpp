// Writes the nodes of a weight-only plan.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <vector>

#include "onnxq/emit/stored_blocks.hpp"

namespace onnxq::detail {

/// `product` multiplies an input by the weight, and `lookup` picks rows of it. Both give the type of its math.
template <class Format, class Q>
struct block_emitter {
  static_assert(sizeof(Format) == 0, "onnxq: this format has no nodes for blocks of this type");
};

/// Adds an operator of ONNX Runtime's that reads blocks.
inline std::string fused_block_op(site_writer& at, std::string_view op_type, std::string_view first,
                                  std::string_view second, const stored_blocks& weight) {
  proto::NodeProto node;
  retarget(node, "com.microsoft", std::string(op_type), {});
  for (const std::string_view input : {first, second, std::string_view(weight.parts.scale)})
    node.add_input(std::string(input));
  if (!weight.parts.zero_point.empty()) node.add_input(weight.parts.zero_point);
  node.add_output(at.fresh("real"));
  set_attribute(node, "block_size", weight.block);
  return at.add(std::move(node)).output(0);
}

inline std::string fused_block_product(site_writer& at, std::string_view op_type, const std::string& input,
                                       const stored_blocks& weight) {
  std::string result = fused_block_op(at, op_type, input, weight.parts.codes, weight);
  set_attribute(at.last(), "K", weight.inputs);
  set_attribute(at.last(), "N", weight.outputs);
  return result;
}

template <class Q>
  requires(layout_for(model_format::block_ops, *block_type_of<Q>) == block_layout::rows)
struct block_emitter<qoperator, Q> {
  static std::string product(site_writer& at, const std::string& input, const stored_blocks& weight,
                             const block_use& use) {
    constexpr int int8_accuracy = 4;
    std::string result = fused_block_product(at, "MatMulNBits", input, weight);
    set_attribute(at.last(), "bits", weight.bits);
    if (use.integer_math) set_attribute(at.last(), "accuracy_level", int8_accuracy);
    return result;
  }

  static std::string lookup(site_writer& at, const std::string& indices, stored_blocks& weight) {
    const std::int64_t width = weight.blocks * weight.block;
    if (!weight.table)
      weight.table = {weight.views.reshape(weight.parts.codes, {weight.outputs, width * weight.bits / 8}), "", ""};
    std::string rows = fused_block_op(at, "GatherBlockQuantized", weight.table->codes, indices, weight);
    set_attribute(at.last(), "bits", weight.bits);
    set_attribute(at.last(), "gather_axis", 0);
    set_attribute(at.last(), "quantize_axis", 1);
    const auto list = [&](std::string_view role, std::int64_t value) {
      return at.constant(role, tensor::of_ints({value}));
    };
    if (width == weight.inputs) return rows;
    return at.op("Slice", {rows, list("start", 0), list("end", weight.inputs), list("axis", -1)}, "cut");
  }
};

template <class Q>
  requires(layout_for(model_format::block_ops, *block_type_of<Q>) == block_layout::flat)
struct block_emitter<qoperator, Q> {
  static std::string product(site_writer& at, const std::string& input, const stored_blocks& weight,
                             const block_use& /*use*/) {
    std::string result = fused_block_product(at, "MatMulBnb4", input, weight);
    set_attribute(at.last(), "quant_type", std::same_as<Q, nf4> ? 1 : 0);
    return result;
  }
};

template <quant_type Q>
struct block_emitter<qdq, Q> {
  /// Each product has its own DequantizeLinear, right before it, which is the form that runtimes fuse.
  static std::string product(site_writer& at, const std::string& input, const stored_blocks& weight,
                             const block_use& use) {
    const std::string values = decode(at, weight.parts, 0, weight);
    return at.op("MatMul", {input, use.shields_weight ? at.shield(values) : values}, "real");
  }

  /// Gather takes no 4-bit type, so the table is widened to bytes. Only the rows that it picks are decoded.
  static std::string lookup(site_writer& at, const std::string& indices, stored_blocks& weight)
    requires integer_type<Q>
  {
    const auto by_row = [&](const std::string& part) {
      constexpr element_type byte = Q::is_signed ? element_type::int8 : element_type::uint8;
      return part.empty() ? part : weight.views.transpose(weight.views.cast(part, Q::type, byte), {1, 0});
    };
    if (!weight.table) {
      weight.table = {by_row(weight.parts.codes), weight.views.transpose(weight.parts.scale, {1, 0}),
                      by_row(weight.parts.zero_point)};
    }
    // ONNX Runtime refuses blocks with a lone scale of rank 1, as one index would pick from rows of one block.
    const std::string axis = weight.blocks == 1 ? at.constant("axis", tensor::of_ints({0})) : "";
    const std::string rows = axis.empty() ? indices : at.op("Unsqueeze", {indices, axis}, "indices");
    const auto pick = [&](const std::string& part, std::string_view role) {
      return part.empty() ? part : at.op("Gather", {part, rows}, role);
    };
    const auto& [codes, scale, zero_point] = *weight.table;
    const std::string values =
        decode(at, {pick(codes, "codes"), pick(scale, "scale"), pick(zero_point, "zero_point")}, -1, weight);
    return axis.empty() ? values : at.op("Squeeze", {values, axis}, "rows");
  }

 private:
  static std::string decode(site_writer& at, const quantized_names& parts, std::int64_t axis,
                            const stored_blocks& weight) {
    std::string values = emitter<qdq, Q>::dequantize(at, parts, axis);
    set_attribute(at.last(), "block_size", weight.block);
    return values;
  }
};

/// Writes the product or the lookup with the emitter, among those for `Q...`, of the weight's type.
template <class Format, class... Q>
std::string read_blocks(site_writer& at, const std::string& input, stored_blocks& weight, bool is_lookup,
                        const block_use& use) {
  std::string result;
  const auto write = [&]<class Emitter>(Emitter) {
    if (!is_lookup) result = Emitter::product(at, input, weight, use);
    if constexpr (requires { Emitter::lookup(at, input, weight); }) {
      if (is_lookup) result = Emitter::lookup(at, input, weight);
    }
  };
  const block_type type = weight.planned->rule.format.type;
  ((block_type_of<Q> == type ? write(block_emitter<Format, Q>{}) : void()), ...);
  if (result.empty()) fail("this format has no nodes for blocks of ", name_of(type));
  return result;
}

inline void write_block_node(const planned_node& planned, const block_use& use, model_format format,
                             const proto::NodeProto& node, builder& edit, stored_blocks& weight) {
  const block_form& form = planned.how.blocks;
  const element_type math = weight.planned->math;
  site_writer at(edit, edit.remove(planned.node), node.output(0));
  const element_type type = planned.how.type;
  const std::string input =
      form.is_lookup ? node.input(1) : at.cast(at.transpose(node.input(0), form.input_perm), type, math);
  const auto read = format == model_format::block_qdq
                        ? read_blocks<qdq, int4, uint4, int8, uint8, float8_e4m3fn>
                        : read_blocks<qoperator, int2, uint2, int4, uint4, int8, uint8, nf4, fp4>;
  std::string result = read(at, input, weight, form.is_lookup, use);
  if (node.has_name()) at.last().set_name(node.name());
  if (use.shields_output) result = at.shield(result);
  const element_type sums = type == element_type::float16 ? math : element_type::float32;
  result = at.multiply(at.cast(result, math, sums), form.gain, sums);
  if (form.bias >= 0) {
    const std::string bias = at.multiply(at.cast(node.input(form.bias), type, sums), form.bias_gain, sums);
    result = at.op("Add", {result, bias}, "biased");
  }
  at.cast(result, sums, type);
  at.last().set_output(0, node.output(0));
}

inline void write_block_nodes(const graph& input, const plan& chosen, builder& edit) {
  std::vector<stored_blocks> weights;
  weights.reserve(chosen.block_weights.size());
  for (const planned_blocks& weight : chosen.block_weights) weights.emplace_back(weight, edit, input.model().origin);
  for (const planned_node& planned : chosen.nodes) {
    if (!planned.blocks) continue;
    write_block_node(planned, *planned.blocks, chosen.format, *input.nodes()[planned.node].proto, edit,
                     weights[planned.blocks->weight]);
  }
}

}  // namespace onnxq::detail
