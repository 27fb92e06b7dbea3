// Rules for MatMul, Gemm, Conv and ConvTranspose.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "onnxq/rules/site.hpp"

namespace onnxq::detail::rules {

/// MatMulInteger and ConvInteger take the same inputs.
inline integer_form integer_product(std::string op_type, std::vector<int> activations) {
  using enum argument::part;
  return {.op_type = std::move(op_type),
          .arguments = {{codes, 0}, {codes, 1}, {nonzero_point, 0}, {nonzero_point, 1}},
          .output = integer_form::result::product,
          .activations = std::move(activations)};
}

/// MatMulInteger with whatever a Gemm adds to a MatMul. A weight that needs a transpose says so itself.
inline integer_form matrix_product(const site& at, const std::vector<int>& activations) {
  integer_form form = integer_product("MatMulInteger", activations);
  form.input_perms.resize(2);
  for (const int slot : activations) {
    if (at.attribute(slot == 0 ? "transA" : "transB", 0) != 0)
      form.input_perms[static_cast<std::size_t>(slot)] = {1, 0};
  }
  form.gain = float_attribute(*at.node.proto, "alpha", 1);
  form.bias_gain = float_attribute(*at.node.proto, "beta", 1);
  if (at.has_input(2) && form.bias_gain != 0) form.bias = 2;
  return form;
}

inline bool is_transposed(const site& at, int slot) { return at.attribute(slot == 0 ? "transA" : "transB", 0) != 0; }

/// The terms in each sum of a product, by the shape of either input; 0 if neither tells.
inline std::int64_t summed_length(const site& at) {
  const value_id right = at.node.input(1);
  return std::max(at.types.length(at.node.input(0), is_transposed(at, 0) ? 2 : 1),
                  at.types.length(right, is_transposed(at, 1) || at.types.rank(right) == 1 ? 1 : 2));
}

inline lowering two_activations(const site& at) {
  const value_id left = at.node.input(0);
  const value_id right = at.node.input(1);
  if (at.known.is_quantized(left) || at.known.is_quantized(right)) return {.reason = "already quantized"};
  if (at.known.parameter(right) != nullptr) return at.without_weights({1});
  if (!at.options.activation_products) return {.reason = "neither input is a weight"};
  const element_type type = at.types.type(left);
  if (!is_quantizable(type)) return {.reason = join("the type of its inputs is ", name_of(type))};
  if (summed_length(at) > longest_uncentred_sum) return {.reason = std::string(too_long)};
  integer_form form = matrix_product(at, {0, 1});
  form.scales_apart = at.added_rank().has_value();  // it may widen the result, which a fused bias would not
  return {.type = type, .integer = std::move(form)};
}

/// The side of a product on which its weight is, if it has one. Of two constants, one that callers may override is
/// the activation.
inline int weight_slot(const site& at) {
  if (at.weight(1) == nullptr) return 0;
  return at.weight(0) != nullptr && !at.known.is_listed(at.node.input(0)) && at.known.is_listed(at.node.input(1)) ? 0
                                                                                                                  : 1;
}

/// The axis of the weight in `slot` that a product sums over.
inline std::size_t summed_axis(const site& at, int slot) {
  return at.weight(slot)->rank() - ((slot == 1) != is_transposed(at, slot) ? 2 : 1);
}

inline block_form block_product(const site& at, int slot) {
  const tensor& values = *at.weight(slot);
  if (slot == 0) return {.objection = "its weight is on the left"};
  if (values.rank() != 2) return {.objection = "its weight is a stack of matrices"};
  if (std::cmp_less(values.dims[summed_axis(at, slot)], least_block)) return {.objection = "its inputs fill no block"};
  const integer_form product = matrix_product(at, {0});
  return {"", false, !is_transposed(at, 1), product.input_perms[0], product.gain, product.bias, product.bias_gain};
}

/// MatMul and Gemm, with the weight on either side. Nothing, from any rule, means that the node is not worth a report.
inline std::optional<lowering> matmul(const site& at) {
  if (!at.has_input(0) || !at.has_input(1)) return std::nullopt;
  const int slot = weight_slot(at);
  if (at.weight(slot) == nullptr) return two_activations(at);
  const tensor& values = *at.weight(slot);
  if (values.rank() < 2) return lowering{.reason = "its weight is a vector"};

  const bool flipped = is_transposed(at, slot);
  const std::size_t summed = summed_axis(at, slot);
  weight_input weight{.slot = slot, .layout = channel_layout::across(values.dims, summed), .flipped = flipped};
  weight.per_channel_shape = flipped ? swap_last_two(weight.layout.channels) : weight.layout.channels;
  const std::int64_t outputs = weight.per_channel_shape[values.rank() - (slot == 1 ? 1 : 2)];
  const bool usual = slot == 1 && values.rank() == 2;
  if (usual) weight.per_channel_shape = {outputs};
  weight.paired = slot == 1 && !at.options.signed_activations;
  // ONNX Runtime's fast kernels take int8 on the right only, and one zero point on the left.
  if (slot == 0)
    weight.demand = at.options.signed_activations ? weight_demand::one_zero_point : weight_demand::one_unsigned_point;

  lowering result{.type = values.type, .weights = {weight}, .blocks = block_product(at, slot)};
  if (outputs == 1) {
    result.reason = "a single output gains no speed";
  } else if (values.dims[summed] > at.options.longest_sum) {
    result.reason = too_long;
  } else if (at.weight(1 - slot) != nullptr && !at.known.is_listed(at.node.input(1 - slot))) {
    result.reason = "both inputs are constant";
  } else if (!usual && is_op(*at.node.proto, "MatMul") && at.types.rank(at.node.input(1 - slot)).value_or(0) < 2) {
    result.reason = "its other input may be a vector";  // the result would lack an axis that the scales have
  } else {
    result.integer = matrix_product(at, {1 - slot});
    // ONNX Runtime's fused kernel would add a bias before row scales, and would drop the axes that a bias adds.
    const std::size_t added = at.added_rank().value_or(0);
    result.integer->scales_apart = slot == 0 || (added > 1 && added > at.types.rank(at.node.output(0)).value_or(1));
  }
  return result;
}

/// Conv and ConvTranspose.
inline std::optional<lowering> conv(const site& at) {
  const tensor* values = at.weight(1);
  const auto layout = values != nullptr ? output_channels(*at.node.proto, values->dims) : std::nullopt;
  if (!layout) return at.without_weights({1});
  const auto terms = static_cast<std::int64_t>(values->size() / element_count(layout->channels));
  const auto kernel = static_cast<std::int64_t>(extent(values->dims, 2, values->rank()));
  weight_input weight{.slot = 1, .layout = *layout, .input_channels = terms / kernel};
  weight.demand = weight_demand::one_unsigned_point;  // the weight is the left operand of ConvInteger's product
  weight.per_channel_shape.assign(layout->channels.begin(), layout->channels.end() - 1);

  lowering result{.type = values->type, .weights = {weight}};
  if (!is_op(*at.node.proto, "Conv")) {
    result.reason = "it has no integer operator";
  } else if (!at.options.integer_conv) {
    result.reason = "ConvInteger is slower than float";
  } else if (terms > at.options.longest_sum) {
    result.reason = too_long;
  } else {
    integer_form& form = result.integer.emplace(integer_product("ConvInteger", {0}));
    form.attributes = {"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"};
    form.bias = at.has_input(2) ? 2 : -1;
    form.bias_shape = weight.per_channel_shape;
  }
  return result;
}

}  // namespace onnxq::detail::rules
