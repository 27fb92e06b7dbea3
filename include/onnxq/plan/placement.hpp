// Decides which nodes get calibrated activations.
//
// The graph's structure and the target's style say which nodes may; then the target's costs say which of those pay.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/plan/regions.hpp"
#include "onnxq/prepare/clamp.hpp"
#include "onnxq/rules/table.hpp"

namespace onnxq::detail {

inline constexpr std::string_view float_math_reason = "the recipe asks for float math";

/// The static form of each node that has one and computes something.
inline std::vector<std::optional<static_form>> static_forms(const graph& input, const constants& known,
                                                            const value_types& types, const rule_options& options) {
  std::vector<std::optional<static_form>> forms(input.nodes().size());
  for (node_id id = 0; id < forms.size(); ++id) {
    const auto& node = input.nodes()[id];
    const auto rule = rule_for(*node.proto, options.user_rules).calibrated;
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
      : graph_(input),
        known_(known),
        recipe_(wanted),
        target_(wanted.target),
        seen_(seen),
        entry_(input.nodes().size(), none),
        types_(types) {
    for (node_id id = 0; id < forms.size(); ++id) {
      const std::optional<static_form>& form = forms[id];
      const proto::NodeProto& node = *input.nodes()[id].proto;
      if (!form || held_back[id] || !reason_to_pass_over(wanted, node).empty()) continue;
      if (form->when == role::unit && (!is_listed(node) || is_absorbed(id))) continue;
      nodes_.push_back(consider(id, *form));
      entry_[id] = nodes_.size() - 1;
    }
    keep_followers_on_paths();
    const bool by_cost = target_.placement == placement_style::regions;
    // The costs are those of 8-bit kernels. Other types are not chosen for their speed.
    if (by_cost && is_byte(wanted.activations.type()) && is_byte(wanted.weights.type()))
      region_costs(input, known, seen, target_.costs, nodes_).drop_what_does_not_pay();
    region_costs(input, known, seen, target_.costs, nodes_).note_savings(by_cost);
    for (placed_node& each : nodes_) {
      if (each.objection.empty()) settle_output(each);
    }
  }

  /// Every node that was considered. Those without an objection are quantized.
  [[nodiscard]] const std::vector<placed_node>& nodes() const { return nodes_; }

  /// The value whose range the output `slot` of a node gets.
  [[nodiscard]] value_id ranged_by(const placed_node& each, int slot) const { return each.ranged_by(graph_, slot); }

  /// Where an Add gives a MatMul with a float output its bias.
  [[nodiscard]] std::optional<graph::use> following_bias(const placed_node& each) const {
    const graph::use place = graph_.addend_of(graph_.nodes()[each.node].output(0));
    const value_id added = graph_.read_at(place);
    const tensor* bias = known_.find(added);
    if (!each.form.bias_follows || bias == nullptr || is_placed(place.node)) return std::nullopt;
    const tensor& weight = *known_.parameter(graph_.nodes()[each.node].input(1));
    if (bias->dims != shape{weight.dims.back()} || seen_.is_masking_bias(added)) return std::nullopt;
    return place;
  }

  /// ONNX Runtime carries a DequantizeLinear on through float nodes that only move values, and fuses it with what it
  /// meets. It aborts if that is a subgraph, and is wrong for a Softmax or an AveragePool that is float here for a
  /// reason. It also rounds, with one scale, the weight of a float product that it finds between two pairs.
  [[nodiscard]] bool needs_shield(value_id id) const {
    if (!target_.shields) return false;
    std::vector<value_id> pending{id};
    while (!pending.empty()) {
      const auto& value = graph_.values()[pending.back()];
      const bool moved = pending.back() != id;
      pending.pop_back();
      for (const graph::use& use : value.uses) {
        if (moved && use.scope != value.scope) return true;
        if (use.node == none || use.slot != 0 || is_placed(use.node)) continue;
        const auto& reader = graph_.nodes()[use.node];
        if (is_op(*reader.proto, "Softmax") || is_op(*reader.proto, "AveragePool") || would_be_rounded(reader))
          return true;
        if (reader.output(0) != none && is_carrier(*reader.proto)) pending.push_back(reader.output(0));
      }
    }
    return false;
  }

  /// It carries a QuantizeLinear backward likewise. A MaxPool that gets codes so is in the wrong layout for them, and
  /// takes some thirty times as long as in float.
  [[nodiscard]] bool needs_shield_before(value_id id) const {
    for (node_id at = graph_.values()[id].producer; target_.shields && at != none && !is_placed(at);) {
      const auto& node = graph_.nodes()[at];
      if (is_op(*node.proto, "MaxPool")) return true;
      at = is_carrier(*node.proto) && node.input(0) != none ? graph_.values()[node.input(0)].producer : none;
    }
    return false;
  }

 private:
  using role = static_form::role;

  static bool is_carrier(const proto::NodeProto& node) {
    constexpr auto carriers = std::to_array<std::string_view>(
        {"Identity", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"});
    return std::ranges::count(carriers, node.op_type()) > 0;
  }

  /// True for a product whose result is encoded next, or after nodes that the runtime folds into it or looks through.
  [[nodiscard]] bool would_be_rounded(const graph::node& product) const {
    if (!is_one_of(*product.proto, {"Conv", "ConvTranspose", "Gemm"})) return false;
    const auto scales = [&](const graph::node& node) {
      return is_op(*node.proto, "Mul") && known_.find(node.input(1)) != nullptr;
    };
    for (value_id id = product.output(0); id != none;) {
      const auto& uses = graph_.values()[id].uses;
      if (std::ranges::any_of(uses, [&](const graph::use& use) { return is_encoded_for(use); })) return true;
      const node_id next = graph_.sole_consumer(id);
      const bool passes =
          next != none && (is_carrier(*graph_.nodes()[next].proto) ||
                           is_one_of(*graph_.nodes()[next].proto, {"Relu", "Clip"}) || scales(graph_.nodes()[next]));
      id = passes ? graph_.nodes()[next].output(0) : none;
    }
    return false;
  }

  [[nodiscard]] bool is_listed(const proto::NodeProto& node) const {
    return std::ranges::count(target_.operators, node.op_type()) > 0;
  }

  /// The quantized node that gives `id`, or null.
  [[nodiscard]] const placed_node* placed_producer(value_id id) const {
    const node_id producer = graph_.values()[id].producer;
    return is_placed(producer) ? &nodes_[entry_[producer]] : nullptr;
  }

  /// True for a Relu or Clip whose range the node before it takes.
  [[nodiscard]] bool is_absorbed(node_id id) const {
    const placed_node* before = placed_producer(graph_.nodes()[id].input(0));
    return before != nullptr && before->clamp == id;
  }

  [[nodiscard]] bool is_placed(node_id id) const {
    return id != none && entry_[id] != none && nodes_[entry_[id]].objection.empty();
  }

  [[nodiscard]] bool is_encoded_for(const graph::use& use) const {
    return is_placed(use.node) && std::ranges::count(nodes_[entry_[use.node]].form.inputs, use.slot) > 0;
  }

  [[nodiscard]] placed_node consider(node_id id, const static_form& form) const {
    const auto& node = graph_.nodes()[id];
    const bool requested = any_selects(recipe_.forced, *node.proto) || any_selects(recipe_.included, *node.proto);
    const node_settings chosen = settings_for(recipe_, *node.proto);
    placed_node each{id, form, types_.float_type(node.input(form.inputs.front())), chosen.activations, requested};
    if (is_listed(*node.proto)) each.form.when = role::product;
    each.float_output = chosen.float_output;
    if (target_.placement == placement_style::inputs) {
      each.float_output = each.float_output || !has_override(node.output(0));
      if (!requested) quantize_skip_input(each);
    }
    each.clamp = clamp_after(each);
    if (target_.wider_activations && chosen.activations == recipe_.activations) widen_if_needed(each);
    each.pinned = requested || has_choices(each);
    each.objection = chosen.float_math ? std::string(float_math_reason) : objection_to(each);
    return each;
  }

  [[nodiscard]] node_id clamp_after(const placed_node& each) const {
    const auto& node = graph_.nodes()[each.node];
    if (each.form.shares_parameters || each.float_output || has_override(node.output(0))) return none;
    const node_id next = graph_.sole_consumer(node.output(0));
    if (next == none || graph_.nodes()[next].input(0) != node.output(0)) return none;
    const auto bounds = clamp_bounds(graph_.nodes()[next], known_);
    if (!bounds || std::ranges::count(target_.fixed_outputs, node.proto->op_type(), &fixed_output::op_type) > 0)
      return none;
    // A clamp that encoding may not replace is better a unit of its own.
    const bool goes = bounds->min == 0 && !each.activations.fixed_zero_point() && !recipe_.keep_activations;
    return goes || !is_listed(*graph_.nodes()[next].proto) ? next : none;
  }

  /// A runtime folds a residual Add into the convolution before it, if that one's result comes unrounded and the other
  /// input as codes. Of two convolutions, the one on the shortcut reads the older value.
  void quantize_skip_input(placed_node& each) const {
    const auto& node = graph_.nodes()[each.node];
    if (!is_op(*node.proto, "Add")) return;
    const auto age = [&](int slot) -> std::optional<value_id> {
      const placed_node* before = placed_producer(node.input(slot));
      if (before == nullptr || !is_op(*graph_.nodes()[before->node].proto, "Conv") ||
          graph_.sole_consumer(node.input(slot)) != each.node)
        return std::nullopt;
      return graph_.nodes()[before->node].input(0);
    };
    const int skip = age(0) < age(1) ? 0 : 1;
    if (!age(1 - skip) || known_.find(node.input(skip)) != nullptr) return;
    each.form.when = role::product;
    each.form.inputs = {skip};
    each.form.reals = {1 - skip};
  }

  /// Gives the target's wider activations to a node whose own are too coarse, and to one that moves wide values.
  void widen_if_needed(placed_node& each) const {
    const auto& node = graph_.nodes()[each.node];
    const placed_node* before = placed_producer(node.input(0));
    const auto is_coarse = [&](value_id id) { return seen_.is_coarse(id, each.activations); };
    if (std::ranges::any_of(each.form.inputs, [&](int slot) { return is_coarse(node.input(slot)); }) ||
        std::ranges::any_of(each.form.outputs, [&](int slot) { return is_coarse(ranged_by(each, slot)); })) {
      each.activations = target_.wider_activations.value_or(each.activations);
    } else if (each.form.shares_parameters && before != nullptr) {
      each.activations = before->activations;
    }
  }

  [[nodiscard]] bool has_choices(const placed_node& each) const {
    const auto& node = graph_.nodes()[each.node];
    const auto is_chosen = [&](value_id id) {
      return id != none && (has_override(id) ||
                            (known_.parameter(id) != nullptr && override_for(recipe_, known_.origin(id)).matched));
    };
    return std::ranges::any_of(recipe_.node_overrides,
                               [&](const auto& choice) { return selects(choice.pattern, *node.proto); }) ||
           std::ranges::any_of(node.inputs, is_chosen) || std::ranges::any_of(node.outputs, is_chosen) ||
           is_chosen(ranged_by(each, 0));
  }

  /// True for a product that the target has no fast integer kernel for.
  [[nodiscard]] bool is_narrow(const placed_node& each) const {
    const workload& work = each.form.work;
    const bool few = work.terms > 0 && std::min(work.input_channels, work.output_channels) < target_.least_channels;
    if (work.kind != workload::kernel::matrix) {
      const std::int64_t multiple = std::max<std::int64_t>(target_.channel_multiple, 1);
      return few && work.input_channels % multiple != 0 && work.output_channels % multiple != 0;
    }
    const std::int64_t rows = target_.least_rows > 0 ? types_.length(graph_.nodes()[each.node].output(0), 2) : 0;
    return few || (rows > 0 && rows < target_.least_rows);
  }

  [[nodiscard]] bool has_override(value_id id) const { return override_for(recipe_, graph_.values()[id].name).matched; }

  /// Why `each` cannot have `id` as codes; empty if it can.
  [[nodiscard]] std::string_view flaw_of(value_id id, const placed_node& each) const {
    if (const auto flaw = seen_.objection(id); !flaw.empty()) return flaw;
    const proto::NodeProto& node = *graph_.nodes()[each.node].proto;
    if (is_demanded(recipe_, node)) return {};
    if (seen_.is_blank(id)) return "an activation was zero in every sample";
    const bool coarse = seen_.is_coarse(id, each.activations);
    return coarse ? "outliers would leave its activations too few codes" : "";
  }

  [[nodiscard]] std::string objection_to(const placed_node& each) const {
    const auto& node = graph_.nodes()[each.node];
    const static_form& form = each.form;
    if (form.when == role::on_request && !each.requested) return "it gains nothing from integers";
    if (form.when == role::follower && !each.requested && target_.placement != placement_style::regions)
      return "the target needs no pairs there";
    if (!is_demanded(recipe_, *node.proto) && is_narrow(each)) return "the target has no fast kernel for its shape";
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

  /// Other operators may be quantized only on a path from one convolution to a product: a convolution must encode its
  /// result anyway, so staying in integers from there saves conversions, and elsewhere it would add them.
  void keep_followers_on_paths() {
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
                        target_.placement == placement_style::units || would_become_gemm(each) ||
                        std::ranges::all_of(uses, [&](const graph::use& use) { return is_encoded_for(use); });
    each.float_output = !wanted || !flaw_of(result, each).empty();
    if (each.float_output) each.clamp = none;
  }

  /// ONNX Runtime turns a MatMul and an Add into a Gemm, which is then a float one unless the addend is an int32 bias.
  [[nodiscard]] bool would_become_gemm(const placed_node& each) const {
    const auto& node = graph_.nodes()[each.node];
    return recipe_.format == model_format::qdq && is_op(*node.proto, "MatMul") &&
           graph_.addend_of(node.output(0)).node != none && !following_bias(each) && types_.rank(node.output(0)) == 2;
  }

  const graph& graph_;
  const constants& known_;
  const recipe& recipe_;
  const target& target_;
  const evidence& seen_;
  std::vector<placed_node> nodes_;
  std::vector<std::size_t> entry_;
  const value_types& types_;
};

}  // namespace onnxq::detail
