// Turns a user's `operator_rule` into the forms that the table's own rules give.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "onnxq/rules/static_rules.hpp"

namespace onnxq::detail::user_rules {

/// What `rule` says of a MatMul in the node's place.
template <class Rule>
auto as_matmul(const site& at, const Rule& rule) {
  if (at.node.inputs.size() != 2 || at.node.outputs.size() != 1)
    fail("its rule says that it is a MatMul, which has two inputs and one output");
  const proto::NodeProto product = with_operator(*at.node.proto, "MatMul");
  graph::node node = at.node;
  node.proto = &product;
  return rule({at.whole, node, at.known, at.types, at.options});
}

inline std::optional<lowering> matmul(const site& at) { return as_matmul(at, rules::matmul); }

inline std::optional<static_form> product(const site& at) {
  auto form = as_matmul(at, static_rules::product);
  if (form) form->float_op_type = "MatMul";
  return form;
}

inline std::optional<lowering> stored(const site& at) {
  const operator_rule& rule = *find_rule(at.options.user_rules, *at.node.proto);
  const int slot = rule.weight.value_or(0);
  const tensor* values = at.weight(slot);
  if (values == nullptr) return at.without_weights({slot});
  const auto layout = channel_layout::along(values->dims, axis_index(rule.axis, values->rank()));
  return lowering{
      .type = values->type, .weights = {{.slot = slot, .layout = layout}}, .reason = "it has no integer operator"};
}

inline fused_operator fuse(const site& at, const operator_rule& rule, const std::vector<int>& others) {
  using static_rules::triples;
  fused_operator fused{rule.fused_domain, rule.fused_op_type, triples({output_slot}, triples(operands_of(rule)))};
  for (const int slot : others) fused.arguments.push_back({argument::part::as_is, slot});
  for (const auto& attribute : at.node.proto->attribute()) fused.attributes.push_back(attribute.name());
  return fused;
}

inline std::optional<static_form> computation(const site& at) {
  const operator_rule& rule = *find_rule(at.options.user_rules, *at.node.proto);
  if (rule.activations.empty() || !at.has_input(rule.activations.front()) || at.node.outputs.size() != 1)
    return std::nullopt;
  const bool fuses = !rule.fused_op_type.empty();
  static_form form{.when = fuses ? static_form::role::follower : static_form::role::on_request,
                   .inputs = rule.activations,
                   .work = {.slot = rule.activations.front()}};
  if (rule.weight) {
    const tensor* values = at.weight(*rule.weight);
    if (values == nullptr) return std::nullopt;
    static_rules::set_weight(form, values->dims, axis_index(rule.axis, values->rank())).slot = *rule.weight;
  }
  std::vector<int> others = static_rules::all_slots(at.node.inputs.size());
  for (const int slot : operands_of(rule)) std::erase(others, slot);
  if (fuses) form.fused = fuse(at, rule, others);

  // Between pairs the node computes in float32, so its other inputs of a narrower float type need casts.
  const element_type type = at.types.float_type(at.node.input(form.inputs.front()));
  for (const int slot : others) {
    if (type == element_type::float32 || !at.has_input(slot)) continue;
    if (at.types.type(at.node.input(slot)) == element_type::undefined) return std::nullopt;
    if (at.types.type(at.node.input(slot)) == type) form.reals.push_back(slot);
  }
  return form;
}

}  // namespace onnxq::detail::user_rules
