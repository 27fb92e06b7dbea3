// Rules for static quantization. Nothing means that the node, as it is, has no static form.
#pragma once

#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/prepare/split_gemm.hpp"
#include "onnxq/rules/products.hpp"
#include "onnxq/rules/static_form.hpp"

namespace onnxq::detail::static_rules {

using role = static_form::role;
using enum argument::part;

inline constexpr const char* contrib = "com.microsoft";

/// Codes, scale and zero point of each slot, in the order of most QLinear operators.
inline std::vector<argument> triples(const std::vector<int>& slots, std::vector<argument> before = {}) {
  for (const int slot : slots) {
    if (slot != output_slot) before.push_back({codes, slot});
    before.insert(before.end(), {{scale, slot}, {zero_point, slot}});
  }
  return before;
}

inline std::vector<argument> then(std::vector<argument> first, const std::vector<argument>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline std::vector<int> all_slots(std::size_t count) {
  std::vector<int> slots(count);
  std::iota(slots.begin(), slots.end(), 0);
  return slots;
}

/// Input 1 as the weight, with channels along `axis`.
inline weight_input& set_weight(static_form& form, const shape& dims, std::size_t axis) {
  form.axis = axis;
  return form.weight.emplace(
      weight_input{.slot = 1, .layout = channel_layout::along(dims, axis), .per_channel_shape = {dims[axis]}});
}

/// A stack of matrices has one scale: ONNX Runtime's kernels take one for each column only with a single matrix.
inline std::optional<static_form> product(const site& at) {
  const bool is_gemm = is_op(*at.node.proto, "Gemm");
  if (is_gemm && !is_plain_gemm(at.node, at.known)) return std::nullopt;
  const int slot = rules::weight_slot(at);
  const tensor* values = at.weight(slot);
  static_form form{.when = values != nullptr || at.options.activation_products ? role::product : role::on_request,
                   .inputs = {0, 1},
                   .work = {workload::kernel::matrix}};
  if (values != nullptr) {
    if (values->rank() < 2 || at.weight(1 - slot) != nullptr) return std::nullopt;
    const std::size_t summed = rules::summed_axis(at, slot);
    if (values->dims[summed] > longest_uncentred_sum) return std::nullopt;
    const std::int64_t terms = values->dims[summed];
    const std::size_t kept = summed + 1 == values->rank() ? summed - 1 : summed + 1;
    form.work = {workload::kernel::matrix, 1 - slot, terms, terms, values->dims[kept], values->size()};
    if (slot == 1) {
      form.inputs = {0};
      form.weight = {.slot = 1, .layout = channel_layout::across(values->dims, summed), .paired = true};
      if (values->rank() == 2) set_weight(form, values->dims, 1 - summed).paired = true;
    }
  } else if (at.has_input(0) && at.has_input(1) && rules::summed_length(at) > longest_uncentred_sum) {
    return std::nullopt;
  }
  if (is_gemm) {
    form.bias = at.has_input(2) ? 2 : -1;
    fused_operator gemm{contrib, "QGemm", then(triples({0, 1}), {{codes, 2}}), {"transA", "transB"}};
    form.fused_to_float = gemm;
    gemm.arguments = triples({output_slot}, gemm.arguments);
    form.fused = gemm;
  } else {
    form.bias_follows = form.weight.has_value();
    form.fused = {"", "QLinearMatMul", triples({0, 1, output_slot})};
    form.fused_to_float = {contrib,
                           "MatMulIntegerToFloat",
                           {{codes, 0}, {codes, 1}, {scale, 0}, {scale, 1}, {zero_point, 0}, {zero_point, 1}}};
  }
  return form;
}

inline std::optional<static_form> conv(const site& at) {
  const tensor* values = at.weight(1);
  if (values == nullptr || values->rank() < 3 || at.known.find(at.node.input(0)) != nullptr) return std::nullopt;
  const tensor* bias = at.known.beside(at.node.input(1), at.node.input(2));
  if (at.has_input(2) && bias == nullptr) return std::nullopt;
  static_form form{.when = role::on_request, .bias = at.has_input(2) ? 2 : -1};
  if (is_op(*at.node.proto, "ConvTranspose")) {
    set_weight(form, values->dims, 1);
    return form;
  }
  const auto terms = static_cast<std::int64_t>(extent(values->dims, 1, values->rank()));
  if (terms > longest_uncentred_sum || (bias != nullptr && bias->dims != shape{values->dims[0]})) return std::nullopt;
  const bool depthwise = values->dims[1] == 1 && values->dims[0] == at.attribute("group", 1);
  form.work = {depthwise ? workload::kernel::depthwise : workload::kernel::dense,
               0,
               terms,
               values->dims[1],
               values->dims[0],
               values->size()};
  form.when = role::product;
  set_weight(form, values->dims, 0).demand = weight_demand::one_zero_point;
  // The kernel puts the input channels last. A depthwise one multiplies in 16 bits and adds in 32.
  if (!depthwise) {
    form.pair_order.resize(values->rank());
    std::iota(form.pair_order.begin(), form.pair_order.end(), 0);
    std::rotate(form.pair_order.begin() + 1, form.pair_order.begin() + 2, form.pair_order.end());
  }
  form.fused = {"",
                "QLinearConv",
                then(triples({0, 1, output_slot}), {{codes, 2}}),
                {"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"}};
  return form;
}

/// The operator of the same name after "QLinear", on the first `count` inputs.
inline static_form qlinear(const site& at, std::size_t count, std::vector<std::string> attributes = {}) {
  return {.when = role::follower,
          .inputs = all_slots(count),
          .fused = fused_operator{contrib, "QLinear" + at.node.proto->op_type(),
                                  triples({output_slot}, triples(all_slots(count))), std::move(attributes)}};
}

inline std::optional<static_form> binary(const site& at) { return qlinear(at, 2); }
inline std::optional<static_form> unary(const site& at) { return qlinear(at, 1, {"alpha"}); }

inline std::optional<static_form> sigmoid(const site& at) {
  static_form form = qlinear(at, 1);
  form.unit_output = at.options.nnapi_sigmoid;
  return form;
}

/// On rows of one value, the integer kernel's table overflows.
inline std::optional<static_form> softmax(const site& at) {
  const std::int64_t axis = at.attribute("axis", -1);
  const auto rank = static_cast<std::int64_t>(at.has_input(0) ? at.types.rank(at.node.input(0)).value_or(0) : 0);
  if (axis >= -rank && axis < rank &&
      at.types.length(at.node.input(0), static_cast<std::size_t>(axis < 0 ? -axis : rank - axis)) == 1)
    return std::nullopt;
  static_form form = qlinear(at, 1, {"axis"});
  form.when = role::on_request;
  form.unit_output = true;
  form.wraps_at_one = true;
  if (form.fused) form.fused->takes_opset = true;
  return form;
}

/// The integer kernel has no dilations, and would count the overhang of `ceil_mode` as padding.
inline std::optional<static_form> average_pool(const site& at) {
  if (at.has_attribute("dilations") || (at.attribute("ceil_mode", 0) != 0 && at.attribute("count_include_pad", 0) != 0))
    return std::nullopt;
  return qlinear(at, 1, {"auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides"});
}

inline std::optional<static_form> concat(const site& at) {
  const std::vector<int> slots = all_slots(at.node.inputs.size());
  return static_form{
      .when = role::follower,
      .inputs = slots,
      .fused = fused_operator{contrib, "QLinearConcat", triples(slots, triples({output_slot})), {"axis"}},
      .joins = true};
}

inline std::optional<static_form> where(const site& /*at*/) {
  return static_form{.when = role::on_request,
                     .inputs = {1, 2},
                     .fused = fused_operator{contrib, "QLinearWhere", triples({1, 2, output_slot}, {{as_is, 0}})},
                     .joins = true};
}

/// An operator whose outputs are values of its first input.
inline std::optional<static_form> mover(const site& at) {
  if (at.weight(0) != nullptr) return std::nullopt;
  return static_form{.when = role::follower,
                     .outputs = all_slots(is_op(*at.node.proto, "Split") ? at.node.outputs.size() : 1),
                     .shares_parameters = true,
                     .runs_on_codes = true};
}

/// Only the modes that stay within the input's range.
inline std::optional<static_form> resize(const site& at) {
  const bool overshoots =
      at.text("mode") == "cubic" || at.text("coordinate_transformation_mode") == "tf_crop_and_resize";
  return overshoots || at.attribute("antialias", 0) != 0 ? std::nullopt : mover(at);
}

inline std::optional<static_form> pad(const site& at) {
  auto form = mover(at);
  if (!form || (!at.text("mode").empty() && at.text("mode") != "constant"))
    return at.has_input(2) ? std::nullopt : form;
  const tensor* given = at.known.find(at.node.input(2));
  if (at.has_input(2) && (given == nullptr || !is_quantizable(given->type) || given->size() != 1)) return std::nullopt;
  form->fill = given != nullptr ? given->floats().front() : float_attribute(*at.node.proto, "value", 0);
  return form;
}

/// Rounding makes ties, which change the indices that these give.
inline std::optional<static_form> selector(const site& at) {
  const bool arg_max = is_op(*at.node.proto, "ArgMax");
  return static_form{.when = role::on_request,
                     .outputs = all_slots(arg_max ? 0 : 1),
                     .shares_parameters = true,
                     .runs_on_codes = arg_max};
}

/// The normalizations, whose gain is input 1 and whose bias is input 2.
inline std::optional<static_form> norm(const site& at) {
  if (at.weight(1) == nullptr || at.has_output(1) || (at.has_input(2) && at.weight(2) == nullptr)) return std::nullopt;
  const shape& dims = at.weight(1)->dims;
  return static_form{.when = role::on_request,
                     .weight = weight_input{.slot = 1, .layout = {dims, shape(dims.size(), 1)}},
                     .bias = at.has_input(2) ? 2 : -1,
                     .reals = {3, 4}};
}

inline std::optional<static_form> cumulative(const site& /*at*/) { return static_form{.when = role::on_request}; }

/// An operator that computes on its first input. Any others are settings, such as axes.
inline std::optional<static_form> unit(const site& /*at*/) { return static_form{.when = role::unit}; }

/// An operator that computes on all its inputs.
inline std::optional<static_form> variadic_unit(const site& at) {
  return static_form{.when = role::unit, .inputs = all_slots(at.node.inputs.size())};
}

inline std::optional<static_form> clip(const site& /*at*/) { return static_form{.when = role::unit, .reals = {1, 2}}; }

/// Any divisor but a single constant might be rounded to zero.
inline std::optional<static_form> quotient(const site& at) {
  return at.weight(1) != nullptr && at.weight(1)->size() == 1 ? variadic_unit(at) : std::nullopt;
}

/// As a unit, a table has one scale.
inline std::optional<static_form> gather(const site& at) { return at.weight(0) != nullptr ? unit(at) : mover(at); }

}  // namespace onnxq::detail::static_rules
