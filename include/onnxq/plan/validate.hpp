// The checks of a recipe that need no model.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <string_view>
#include <vector>

#include "onnxq/plan/recipe.hpp"

namespace onnxq {
namespace detail {

inline void check_types(model_format format, element_type activations, element_type weights) {
  if (const auto objection = objection_to(format, activations, weights); !objection.empty()) {
    fail(name_of(activations), " activations do not go with ", name_of(weights), " weights: ", objection);
  }
}

inline void check_override(const tensor_override& choice) {
  for (const value_range& range : choice.ranges) {
    if (!std::isfinite(range.min) || !std::isfinite(range.max) || range.min > range.max) {
      fail("the ranges for ", in_quotes(choice.pattern), " need finite ends with the least first");
    }
  }
  for (const quant_params& params : choice.params) {
    if (!std::isnormal(params.scale) || params.scale < 0)
      fail("the scales for ", in_quotes(choice.pattern), " must be positive");
  }
}

/// An empty list of a target allows all.
template <class T>
bool allows(const std::vector<T>& list, T item) {
  return list.empty() || std::ranges::count(list, item) > 0;
}

/// Throws unless the target can run `what`, which are its activations or its weights, in `chosen`.
inline void check_scheme(const target& runtime, const std::vector<element_type>& types, std::string_view what,
                         const std::optional<scheme>& chosen) {
  if (!chosen) return;
  if (!allows(types, chosen->type()))
    fail("the target ", runtime.name, " cannot run ", name_of(chosen->type()), " ", what);
  if (runtime.symmetric_only && chosen->fixed_zero_point() != 0)
    fail("the target ", runtime.name, " cannot run asymmetric ", what);
}

/// Choices for tensors are checked in the plan, which knows activations from weights.
inline void check_target(const recipe& wanted) {
  const target& runtime = wanted.target;
  if (!allows(runtime.formats, wanted.format)) {
    if (wanted.is_weight_only() && !allows(runtime.formats, model_format::block_qdq))
      fail("the target ", runtime.name, " has no weight-only form");
    const std::string_view format = wanted.format == model_format::qdq ? "the QDQ format" : "the QOperator format";
    fail("the target ", runtime.name, " cannot run ",
         wanted.format == model_format::integer_ops ? "dynamic quantization" : format);
  }
  check_scheme(runtime, runtime.activation_types, "activations", wanted.activations);
  check_scheme(runtime, runtime.weight_types, "weights", wanted.weights);
  for (const node_override& choice : wanted.node_overrides) {
    check_scheme(runtime, runtime.activation_types, "activations", choice.activations);
    check_scheme(runtime, runtime.weight_types, "weights", choice.weights);
  }
  for (const tensor_override& choice : wanted.tensor_overrides) {
    if (runtime.symmetric_only && std::ranges::any_of(choice.params, &quant_params::zero_point))
      fail("the target ", runtime.name, " cannot run the zero points given for ", in_quotes(choice.pattern));
  }
}

inline void check_blocks(model_format format, const block_format& blocks) {
  if (!std::has_single_bit(blocks.size) || blocks.size < least_block || blocks.size > largest_block)
    fail("a block holds 16, 32, 64, 128 or 256 weights, not ", blocks.size);
  if (const auto objection = objection_to(format, blocks.type); !objection.empty())
    fail("blocks cannot be ", name_of(blocks.type), " here: ", objection);
}

/// Throws if a recipe of either kind has choices of the other.
inline void check_weight_only(const recipe& wanted) {
  const auto any_node = [&](const auto& has) { return std::ranges::any_of(wanted.node_overrides, has); };
  if (!wanted.is_weight_only()) {
    if (wanted.blocks != block_format{} || wanted.float16_scales || wanted.has_budget() ||
        any_node([](const node_override& choice) { return choice.blocks.has_value(); }))
      fail("blocks, float16 scales and budgets need weight-only quantization");
    return;
  }
  check_blocks(wanted.format, wanted.blocks);
  for (const node_override& choice : wanted.node_overrides) {
    if (choice.blocks) check_blocks(wanted.format, *choice.blocks);
  }
  const auto differs = [](const scheme& a, const scheme& b) { return a.description() != b.description(); };
  if (differs(wanted.weights, wanted.target.weights) || wanted.weight_granularity != per_channel ||
      any_node([](const node_override& choice) { return choice.weights || choice.weight_granularity; }))
    fail("weight-only quantization takes blocks, in place of a scheme and a granularity");
  if (differs(wanted.activations, recipe().activations) || wanted.activation_products || wanted.integer_conv)
    fail("weight-only quantization leaves activations and Conv nodes in float");
  if (wanted.max_size && wanted.bits_per_weight) fail("give either a size or the bits for a weight, not both");
  if (const double bits = wanted.bits_per_weight.value_or(1); std::isnan(bits) || bits <= 0 || bits > 32)
    fail("the bits for a weight must be above 0 and at most 32");
}

}  // namespace detail

/// Throws if the recipe's choices do not go together.
inline void validate(const recipe& wanted) {
  const auto needs = [](bool chosen, bool possible, std::string_view message) {
    if (chosen && !possible) detail::fail(message);
  };
  const bool is_qdq = wanted.format == model_format::qdq;
  detail::check_target(wanted);
  detail::check_weight_only(wanted);
  detail::check_types(wanted.format, wanted.activations.type(), wanted.weights.type());
  validate(wanted.calibration);
  needs(wanted.min_sqnr.has_value(), std::abs(wanted.min_sqnr.value_or(0)) <= 200,
        "a floor must be from -200 to 200 dB");
  needs(wanted.integer_conv, !wanted.is_static(),
        "integer Conv is an option of dynamic quantization; static Conv is always integer");
  needs(wanted.integer_conv, wanted.activations.type() == element_type::uint8, "integer Conv needs uint8 activations");
  needs(wanted.dedicated_pairs || wanted.float_weights || wanted.float_bias, is_qdq,
        "dedicated pairs, float weights and float bias need the QDQ format");
  needs(wanted.keep_activations || wanted.nnapi_sigmoid || !wanted.tensor_overrides.empty(), wanted.is_static(),
        "keeping activations, the NNAPI Sigmoid and choices for tensors need static quantization");
  needs(wanted.nnapi_sigmoid, detail::is_byte(wanted.activations.type()) && !wanted.activations.fixed_zero_point(),
        "the NNAPI Sigmoid needs asymmetric 8-bit activations");
  for (const node_override& choice : wanted.node_overrides) {
    needs(choice.activations || choice.float_output, wanted.is_static(),
          "choices for a node's activations need static quantization");
  }
  for (const tensor_override& choice : wanted.tensor_overrides) detail::check_override(choice);
  for (const operator_rule& rule : wanted.rules) detail::check_rule(rule);
}

}  // namespace onnxq
