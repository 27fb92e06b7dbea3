// Makes a plan from a prepared graph and a recipe.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/plan/block_weights.hpp"
#include "onnxq/plan/static_planner.hpp"

namespace onnxq::detail {

/// Every node with weights is a candidate for dynamic quantization. In static quantization, the nodes that get
/// calibrated activations leave that list, and the rest store their weights in 8 bits. In a weight-only plan,
/// the candidates that have a form for it store their weights in blocks.
class planner {
 public:
  /// Without statistics, a static plan only shows what calibration must watch.
  planner(const graph& input, const recipe& wanted, const statistics* gathered, plan_mode mode = {})
      : graph_(input),
        recipe_(wanted),
        known_(input),
        types_(input),
        mode_(std::move(mode)),
        options_{.signed_activations = wanted.activations.type() == element_type::int8,
                 .activation_products = wanted.activation_products,
                 .integer_conv = wanted.integer_conv,
                 .nnapi_sigmoid = wanted.nnapi_sigmoid,
                 .longest_sum = longest_sum(wanted.weights),
                 .user_rules = wanted.rules},
        result_{wanted.format, wanted.activations.type(), wanted.dedicated_pairs, wanted.float_weights,
                wanted.target.names_nodes} {
    if (wanted.target.static_graphs_only) check_graph_is_static();
    std::vector<candidate> candidates = find_candidates();
    apply_safeguards(candidates, graph_, known_, wanted.target.placement == placement_style::units);
    if (wanted.format == model_format::integer_ops && (gathered == nullptr || gathered->tensors.empty()))
      spare_gated_inputs(candidates, graph_, known_);
    if (wanted.is_static() && mode_.opset_obstacle.empty()) place_static_nodes(candidates, gathered);
    if (wanted.is_weight_only()) place_block_nodes(candidates);
    for (candidate& each : candidates) add_candidate(each);
    if (!mode_.trial) check_choices();
    std::ranges::sort(result_.nodes, {}, &planned_node::node);
  }

  [[nodiscard]] std::vector<value_id> watched(bool any_recipe) const {
    return static_ ? static_->watched(any_recipe) : std::vector<value_id>();
  }

  /// What is decided so far: all but the weights.
  [[nodiscard]] const plan& outline() const { return result_; }

  plan finish(std::size_t threads) && {
    weight_planner(graph_, known_).assign(result_);
    if (static_) static_->solve_weights(result_, threads);
    for (auto& [node, line] : lines_) result_.report.push_back(std::move(line));
    return std::move(result_);
  }

 private:
  void check_graph_is_static() const {
    const std::string refusal = join("the target ", recipe_.target.name, " cannot run ");
    if (graph_.scopes().size() > 1)
      fail(refusal, describe(*graph_.nodes()[graph_.scopes()[1].owner].proto), ", which has a subgraph");
    for (const auto& input : graph_.scopes().front().proto->input()) {
      const auto& type = input.type().tensor_type();
      if (!type.has_shape() ||
          std::ranges::any_of(type.shape().dim(), [](const auto& dim) { return dim.dim_value() <= 0; }))
        fail(refusal, "open shapes; give the input ", in_quotes(input.name()), " fixed dimensions");
    }
  }

  [[nodiscard]] const tensor& values_of(node_id node, const weight_input& weight) const {
    return *known_.parameter(graph_.nodes()[node].input(weight.slot));
  }

  /// Every node that a rule speaks of, with a reason already given to those that cannot or may not be quantized.
  [[nodiscard]] std::vector<candidate> find_candidates() const {
    std::vector<candidate> candidates;
    for (node_id id = 0; id < graph_.nodes().size(); ++id) {
      const auto& node = graph_.nodes()[id];
      const auto lower = rule_for(*node.proto, recipe_.rules).dynamic;
      if (lower == nullptr || node.input(0) == none || known_.find(node.output(0)) != nullptr) continue;
      if (std::ranges::count(node.outputs, none) == std::ssize(node.outputs))
        fail(describe(*node.proto), " has no output");
      auto how = with_context([&] { return describe(*node.proto); },
                              [&] { return lower({graph_, node, known_, types_, options_}); });
      if (!how) continue;
      recipe_.is_weight_only() ? restrict_to_blocks(*how) : restrict(*how);
      if (!recipe_.is_weight_only() && how->applies() && settings_for(recipe_, *node.proto).float_math) {
        how->integer.reset();
        how->reason = float_math_reason;
      }
      candidate found{id, std::move(*how), 0, is_demanded(recipe_, *node.proto)};
      for (const weight_input& weight : found.how.weights) found.elements += values_of(id, weight).size();
      found.kept_because = reason_to_pass_over(recipe_, *node.proto);
      if (found.kept_because.empty() && !found.how.applies()) found.kept_because = found.how.reason;
      if (found.kept_because.empty() && recipe_.is_weight_only()) found.kept_because = found.how.reason;
      candidates.push_back(std::move(found));
    }
    return candidates;
  }

  /// Takes away an integer form that the opset or the format does not allow. A static model encodes no activation at
  /// run time, and in QDQ it has no fused operator.
  void restrict(lowering& how) const {
    const bool encodes = how.integer && !how.integer->activations.empty();
    const bool fits_static = how.integer && !encodes && how.integer->is_static &&
                             (how.integer->domain.empty() || recipe_.format == model_format::qoperator);
    if (recipe_.is_static() ? fits_static || !how.applies() : !encodes || mode_.opset_obstacle.empty()) return;
    how.integer.reset();
    how.reason = mode_.opset_obstacle.empty() ? "it has no static integer form" : mode_.opset_obstacle;
  }

  /// Leaves a reason only if the node cannot have blocks. A lookup keeps its integer form for the safeguards to see.
  void restrict_to_blocks(lowering& how) const {
    if (!how.applies()) return;
    if (!how.blocks.is_lookup) how.integer.reset();
    how.reason = how.blocks.objection;
    if (how.reason.empty() && least_block_opset(recipe_.format, how.blocks) > 0) how.reason = mode_.opset_obstacle;
  }

  void place_block_nodes(std::vector<candidate>& candidates) {
    block_planner(graph_, known_, recipe_, mode_.blocks).assign(candidates, result_);
    for (const planned_node& each : result_.nodes) {
      if (!each.blocks) continue;
      const planned_blocks& weight = result_.block_weights[each.blocks->weight];
      const bool direct = each.blocks->integer_math || each.how.blocks.is_lookup;
      note(each.node, direct ? outcome::integer : outcome::stored, weight.reason, each.how);
      lines_[each.node].blocks = weight.rule.format;
    }
  }

  void place_static_nodes(std::vector<candidate>& candidates, const statistics* gathered) {
    std::vector<bool> held_back(graph_.nodes().size());
    for (const candidate& each : candidates) {
      held_back[each.node] =
          (!each.kept_because.empty() && !each.how.weights.empty()) || each.how.reason == float_math_reason;
    }
    const static_planner& calibrated =
        static_.emplace(graph_, known_, types_, options_, recipe_, gathered, held_back, mode_);
    calibrated.add_nodes(result_);
    for (const planned_node& each : result_.nodes) note(each.node, outcome::integer, "", each.how);
    for (const placed_node& each : calibrated.considered()) {
      if (each.objection.empty() || (each.form.when != static_form::role::product && !each.requested)) continue;
      const auto found = std::ranges::lower_bound(candidates, each.node, {}, &candidate::node);
      if (found != candidates.end() && found->node == each.node && found->how.applies()) {
        found->how.reason = each.objection;
      } else {
        note(each.node, outcome::kept, each.objection, {});
      }
    }
  }

  void add_candidate(candidate& each) {
    if (lines_.contains(each.node)) return;
    const proto::NodeProto& node = *graph_.nodes()[each.node].proto;
    if (each.kept_because.empty() && !recipe_.target.stores_weights && (recipe_.is_static() || !each.how.integer))
      each.kept_because = each.how.integer ? "the target takes no 8-bit tables" : each.how.reason;
    if (!each.kept_because.empty()) {
      note(each.node, outcome::kept, each.kept_because, each.how);
      if (reason_to_pass_over(recipe_, node).empty()) check_numbers(each);
      return;
    }
    note(each.node, each.how.integer ? outcome::integer : outcome::stored, each.how.reason, each.how);
    const node_settings chosen = settings_for(recipe_, node);
    if (!recipe_.is_static())
      with_context([&] { return describe(node); },
                   [&] { check_types(recipe_.format, result_.activations, chosen.weights.type()); });
    const std::vector uses(each.how.weights.size(), weight_use{scheme_for_storage(chosen.weights),
                                                               chosen.weight_granularity == granularity::per_tensor});
    result_.nodes.push_back({each.node, std::move(each.how), uses});
  }

  void note(node_id id, outcome result, const std::string& reason, const lowering& how) {
    const proto::NodeProto& node = *graph_.nodes()[id].proto;
    node_report& line = lines_[id] = {label_of(node), node.op_type(), result, reason};
    for (const weight_input& weight : how.weights) line.weight_bytes += values_of(id, weight).bytes();
  }

  /// Throws if a pattern that asks for something led to nothing.
  void check_choices() const {
    std::vector<std::string> patterns = recipe_.included;
    patterns.insert(patterns.end(), recipe_.forced.begin(), recipe_.forced.end());
    const std::size_t requests = patterns.size();  // dropping a Relu or Clip serves these, but gives it no types
    for (const node_override& choice : recipe_.node_overrides) {
      if (!choice.float_math) patterns.push_back(choice.pattern);  // any float node serves that
    }
    for (std::size_t at = 0; at < patterns.size(); ++at) {
      const std::string& pattern = patterns[at];
      std::string why = join("they have no ", recipe_.is_static() ? "static form that pays" : "dynamic form");
      if (recipe_.is_weight_only()) why = "they have no weight-only form";
      const auto is_served = [&](const auto& entry) {
        const proto::NodeProto& node = *graph_.nodes()[entry.first].proto;
        if (!selects(pattern, node)) return false;
        why = join(describe(node), " stays as it is (", entry.second.reason, ")");
        return entry.second.result != outcome::kept;
      };
      const auto drops_one = [&](const planned_node& each) {
        return at < requests && each.calibrated && each.calibrated->dropped != none &&
               selects(pattern, *graph_.nodes()[each.calibrated->dropped].proto);
      };
      if (std::ranges::none_of(lines_, is_served) && std::ranges::none_of(result_.nodes, drops_one)) {
        fail("no node that ", in_quotes(pattern), " matches can be quantized: ", why);
      }
    }
  }

  /// Weights that get quantized are checked as they stream. A NaN in one that stays float is as much a fault.
  void check_numbers(const candidate& kept) const {
    for (const weight_input& weight : kept.how.weights) {
      on_weight("", known_.origin(graph_.nodes()[kept.node].input(weight.slot)), [&] {
        values_of(kept.node, weight).as_stored().for_each_tile([](std::size_t, std::span<const float> values) {
          if (range_of(values).has_nan()) throw non_finite_error(values);
        });
      });
    }
  }

  const graph& graph_;
  const recipe& recipe_;
  constants known_;
  value_types types_;
  plan_mode mode_;
  rule_options options_;
  plan result_;
  std::map<node_id, node_report> lines_;
  std::optional<static_planner> static_;
};

}  // namespace onnxq::detail
