// Decides which nodes get calibrated activations.
//
// Products always do, if they can. Other operators do only on a path from one convolution to a product: a convolution
// must encode its result anyway, so staying in integers from there saves conversions, and elsewhere it would add them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/plan/evidence.hpp"
#include "onnxq/prepare/clamp.hpp"
#include "onnxq/rules/table.hpp"

namespace onnxq::detail {

struct placed_node {
  node_id node;
  static_form form;
  element_type type;
  /// The recipe asks for this node, beyond the defaults.
  bool requested;
  /// The Relu or Clip that alone reads its output, whose range it therefore takes.
  node_id clamp = none;
  bool float_output = false;
  /// Why it is not quantized after all.
  std::string objection = {};
};

/// The static form of each node that has one and computes something.
inline std::vector<std::optional<static_form>> static_forms(const graph& input, const constants& known,
                                                            const value_types& types, const rule_options& options) {
  std::vector<std::optional<static_form>> forms(input.nodes().size());
  for (node_id id = 0; id < forms.size(); ++id) {
    const auto& node = input.nodes()[id];
    const auto rule = rule_for(*node.proto).calibrated;
    if (rule == nullptr || node.output(0) == none || known.find(node.output(0)) != nullptr) continue;
    std::optional<static_form> form = rule({input, node, known, types, options});
    if (!form || form->inputs.empty() ||
        std::ranges::any_of(form->inputs, [&](int slot) { return node.input(slot) == none; }))
      continue;
    std::erase_if(form->outputs, [&](int slot) { return node.output(slot) == none; });
    const element_type type = types.type(node.input(form->inputs.front()));
    if (type == element_type::undefined || is_quantizable(type)) forms[id] = std::move(form);
  }
  return forms;
}

class placement {
 public:
  /// `held_back` marks the nodes that a safeguard keeps float.
  placement(const graph& input, const constants& known, const value_types& types, const recipe& wanted,
            const evidence& seen, std::span<const std::optional<static_form>> forms, const std::vector<bool>& held_back)
      : graph_(input), known_(known), recipe_(wanted), seen_(seen), entry_(input.nodes().size(), none), types_(types) {
    for (node_id id = 0; id < forms.size(); ++id) {
      const std::optional<static_form>& form = forms[id];
      if (!form || held_back[id] || !reason_to_pass_over(wanted, *input.nodes()[id].proto).empty()) continue;
      entry_[id] = nodes_.size();
      nodes_.push_back(consider(id, *form));
    }
    keep_followers_that_pay();
    for (placed_node& each : nodes_) {
      if (each.objection.empty()) settle_output(each);
    }
  }

  /// Every node that was considered. Those without an objection are quantized.
  [[nodiscard]] const std::vector<placed_node>& nodes() const { return nodes_; }

  /// The value whose range the output `slot` of a node gets.
  [[nodiscard]] value_id ranged_by(const placed_node& each, int slot) const {
    return each.clamp != none ? graph_.nodes()[each.clamp].output(0) : graph_.nodes()[each.node].output(slot);
  }

  /// The Add that gives a MatMul with a float output its bias, or `none`.
  [[nodiscard]] node_id bias_node(const placed_node& each) const {
    const value_id output = graph_.nodes()[each.node].output(0);
    const node_id next = each.form.bias_follows ? graph_.sole_consumer(output) : none;
    if (next == none || is_placed(next) || !is_op(*graph_.nodes()[next].proto, "Add")) return none;
    const value_id added = graph_.nodes()[next].input(graph_.nodes()[next].input(0) == output ? 1 : 0);
    const tensor* bias = known_.find(added);
    const tensor& weight = *known_.parameter(graph_.nodes()[each.node].input(1));
    return bias != nullptr && bias->dims == shape{weight.dims.back()} && !seen_.is_masking_bias(added) ? next : none;
  }

  /// ONNX Runtime carries a DequantizeLinear on through float nodes that only move values, and fuses it with what it
  /// meets. It aborts if that is a subgraph, and is wrong for a Softmax or an AveragePool that is float here for a
  /// reason.
  [[nodiscard]] bool needs_shield(value_id id) const {
    constexpr auto carriers = std::to_array<std::string_view>(
        {"Identity", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"});
    std::vector<value_id> pending{id};
    while (!pending.empty()) {
      const auto& value = graph_.values()[pending.back()];
      const bool moved = pending.back() != id;
      pending.pop_back();
      for (const graph::use& use : value.uses) {
        if (moved && use.scope != value.scope) return true;
        if (use.node == none || use.slot != 0 || is_placed(use.node)) continue;
        const auto& reader = graph_.nodes()[use.node];
        if (is_op(*reader.proto, "Softmax") || is_op(*reader.proto, "AveragePool")) return true;
        if (reader.output(0) != none && std::ranges::count(carriers, reader.proto->op_type()) > 0)
          pending.push_back(reader.output(0));
      }
    }
    return false;
  }

 private:
  using role = static_form::role;

  [[nodiscard]] bool is_placed(node_id id) const {
    return id != none && entry_[id] != none && nodes_[entry_[id]].objection.empty();
  }

  [[nodiscard]] bool is_encoded_for(const graph::use& use) const {
    return is_placed(use.node) && std::ranges::count(nodes_[entry_[use.node]].form.inputs, use.slot) > 0;
  }

  [[nodiscard]] placed_node consider(node_id id, const static_form& form) const {
    const auto& node = graph_.nodes()[id];
    const bool requested = any_selects(recipe_.forced, *node.proto) || any_selects(recipe_.included, *node.proto);
    placed_node each{id, form, types_.float_type(node.input(form.inputs.front())), requested};
    each.float_output = settings_for(recipe_, *node.proto).float_output;
    if (!form.shares_parameters && !each.float_output && !has_override(node.output(0))) {
      const node_id next = graph_.sole_consumer(node.output(0));
      if (next != none && graph_.nodes()[next].input(0) == node.output(0) && clamp_bounds(graph_.nodes()[next], known_))
        each.clamp = next;
    }
    each.objection = objection_to(each);
    return each;
  }

  [[nodiscard]] bool has_override(value_id id) const { return override_for(recipe_, graph_.values()[id].name).matched; }

  /// Why `each` cannot have `id` as codes; empty if it can.
  [[nodiscard]] std::string_view flaw_of(value_id id, const placed_node& each) const {
    if (const auto flaw = seen_.objection(id); !flaw.empty()) return flaw;
    const proto::NodeProto& node = *graph_.nodes()[each.node].proto;
    if (is_demanded(recipe_, node)) return {};
    if (seen_.is_blank(id)) return "an activation was zero in every sample";
    const bool coarse = seen_.is_coarse(id, settings_for(recipe_, node).activations);
    return coarse ? "outliers would leave its activations too few codes" : "";
  }

  [[nodiscard]] std::string objection_to(const placed_node& each) const {
    const auto& node = graph_.nodes()[each.node];
    const static_form& form = each.form;
    if (form.when == role::on_request && !each.requested) return "it gains nothing from integers";
    if (recipe_.format == model_format::qoperator && !form.fused && !form.runs_on_codes)
      return "it has no integer operator";
    if (!is_quantizable(each.type)) return "the type of its input is unknown";
    for (const int slot : form.inputs) {
      if (known_.is_quantized(node.input(slot))) return "already quantized";
      if (const auto flaw = flaw_of(node.input(slot), each); !flaw.empty()) return std::string(flaw);
    }
    if (form.fill && seen_.is_dwarfed(node.input(0), *form.fill)) return "it pads with a far larger value";
    if (form.bias >= 0 && seen_.is_masking_bias(node.input(form.bias))) return "its bias holds a mask";
    for (const int slot : form.outputs) {
      if (form.shares_parameters && has_override(node.output(slot))) return "its output has parameters of its own";
      if (form.shares_parameters || form.unit_output || form.fused_to_float || each.float_output) continue;
      if (const auto flaw = flaw_of(ranged_by(each, slot), each); !flaw.empty()) return std::string(flaw);
    }
    return {};
  }

  void keep_followers_that_pay() {
    // Forward: which values are at hand as codes. Backward: which are wanted so.
    std::vector<bool> at_hand(graph_.values().size());
    for (const placed_node& each : nodes_) {
      const bool convolves = each.objection.empty() && each.form.when == role::product && !each.form.fused_to_float;
      if (convolves) at_hand[graph_.nodes()[each.node].input(0)] = true;
    }
    const auto by_default = [](const placed_node& each) {
      return each.objection.empty() && each.form.when == role::follower && !each.requested;
    };
    for (placed_node& each : nodes_) {
      const auto is_at_hand = [&](int slot) { return at_hand[graph_.nodes()[each.node].input(slot)]; };
      if (by_default(each) && !std::ranges::all_of(each.form.inputs, is_at_hand))
        each.objection = "its inputs are floats";
      if (!each.objection.empty() || each.form.fused_to_float || each.float_output) continue;
      for (const int slot : each.form.outputs) at_hand[ranged_by(each, slot)] = true;
    }
    for (std::size_t at = nodes_.size(); at-- > 0;) {
      placed_node& each = nodes_[at];
      const auto is_wanted = [&](int slot) {
        return std::ranges::any_of(graph_.values()[ranged_by(each, slot)].uses,
                                   [&](const graph::use& use) { return is_encoded_for(use); });
      };
      if (by_default(each) && std::ranges::none_of(each.form.outputs, is_wanted))
        each.objection = "its readers take floats";
    }
  }

  /// A product that can give floats does, unless all its readers want codes.
  void settle_output(placed_node& each) const {
    if (each.float_output && recipe_.format == model_format::qoperator && !each.form.fused_to_float) {
      fail(describe(*graph_.nodes()[each.node].proto), " cannot have a float output in the QOperator format");
    }
    if (each.float_output || !each.form.fused_to_float) return;
    const value_id result = ranged_by(each, 0);
    const auto& uses = graph_.values()[result].uses;
    const bool wanted = any_selects(recipe_.forced, *graph_.nodes()[each.node].proto) || has_override(result) ||
                        would_become_gemm(each) ||
                        std::ranges::all_of(uses, [&](const graph::use& use) { return is_encoded_for(use); });
    each.float_output = !wanted || !flaw_of(result, each).empty();
    if (each.float_output) each.clamp = none;
  }

  /// ONNX Runtime turns a MatMul and an Add into a Gemm, which is then a float one unless the addend is an int32 bias.
  [[nodiscard]] bool would_become_gemm(const placed_node& each) const {
    const auto& node = graph_.nodes()[each.node];
    const node_id next = graph_.sole_consumer(node.output(0));
    return recipe_.format == model_format::qdq && is_op(*node.proto, "MatMul") && next != none &&
           is_op(*graph_.nodes()[next].proto, "Add") && bias_node(each) == none && types_.rank(node.output(0)) == 2;
  }

  const graph& graph_;
  const constants& known_;
  const recipe& recipe_;
  const evidence& seen_;
  std::vector<placed_node> nodes_;
  std::vector<std::size_t> entry_;
  const value_types& types_;
};

}  // namespace onnxq::detail
