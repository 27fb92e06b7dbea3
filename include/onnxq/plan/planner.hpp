// Makes a plan from a prepared graph and a recipe.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/model/load.hpp"
#include "onnxq/plan/safeguards.hpp"
#include "onnxq/plan/selection.hpp"
#include "onnxq/plan/weights.hpp"
#include "onnxq/rules/table.hpp"

namespace onnxq::detail {

class planner {
 public:
  /// `opset_obstacle`, if not empty, says why the model cannot have nodes that quantize activations.
  planner(const graph& input, const recipe& wanted, std::string opset_obstacle = {})
      : graph_(input), recipe_(wanted), known_(input), obstacle_(std::move(opset_obstacle)) {}

  [[nodiscard]] plan make() const {
    plan result{.activations = recipe_.activations};
    std::vector<candidate> candidates = find_candidates();
    apply_safeguards(candidates, graph_, known_);
    check_inclusions(candidates);
    for (candidate& each : candidates) {
      result.report.push_back(report_on(each));
      if (each.kept_because.empty()) {
        result.nodes.push_back({each.node, std::move(each.how)});
      } else if (reason_to_pass_over(recipe_, *graph_.nodes()[each.node].proto).empty()) {
        check_numbers(each);
      }
    }
    weight_planner(graph_, known_, recipe_).assign(result);
    return result;
  }

 private:
  [[nodiscard]] const tensor& values_of(node_id node, const weight_input& weight) const {
    return *known_.parameter(graph_.nodes()[node].input(weight.slot));
  }

  /// Every node that a rule speaks of, with a reason already given to those that cannot or may not be quantized.
  [[nodiscard]] std::vector<candidate> find_candidates() const {
    const value_types types(graph_);
    const rule_options options{.signed_activations = recipe_.activations == element_type::int8,
                               .activation_products = recipe_.activation_products,
                               .integer_conv = recipe_.integer_conv,
                               .longest_sum = longest_sum(recipe_.weights)};
    std::vector<candidate> candidates;
    for (node_id id = 0; id < graph_.nodes().size(); ++id) {
      const auto& node = graph_.nodes()[id];
      const rule lower = rule_for(*node.proto);
      if (lower == nullptr || node.input(0) == none || known_.find(node.output(0)) != nullptr) continue;
      if (std::ranges::count(node.outputs, none) == std::ssize(node.outputs))
        fail(describe(*node.proto), " has no output");
      auto how = with_context([&] { return describe(*node.proto); },
                              [&] { return lower({graph_, node, known_, types, options}); });
      if (!how) continue;
      if (!obstacle_.empty() && how->integer && !how->integer->activations.empty()) {
        how->integer.reset();
        how->reason = obstacle_;
      }
      candidate found{id, std::move(*how), 0, is_named(recipe_, *node.proto)};
      for (const weight_input& weight : found.how.weights) found.elements += values_of(id, weight).size();
      found.kept_because = reason_to_pass_over(recipe_, *node.proto);
      if (found.kept_because.empty() && !found.how.applies()) found.kept_because = found.how.reason;
      candidates.push_back(std::move(found));
    }
    return candidates;
  }

  /// Throws if a pattern to include led to nothing.
  void check_inclusions(const std::vector<candidate>& candidates) const {
    for (const std::string& pattern : recipe_.included) {
      std::string why = "onnxq has no dynamic form of those operators";
      const auto is_served = [&](const candidate& each) {
        const proto::NodeProto& node = *graph_.nodes()[each.node].proto;
        if (!selects(pattern, node)) return false;
        why = join(describe(node), " stays as it is (", each.kept_because, ")");
        return each.kept_because.empty();
      };
      if (std::ranges::none_of(candidates, is_served))
        fail("no node that ", in_quotes(pattern), " matches can be quantized: ", why);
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

  [[nodiscard]] node_report report_on(const candidate& each) const {
    const proto::NodeProto& node = *graph_.nodes()[each.node].proto;
    node_report line{label_of(node), node.op_type(), outcome::kept, each.kept_because,
                     byte_size(each.how.type, each.elements)};
    if (each.kept_because.empty()) {
      line.result = each.how.integer ? outcome::integer : outcome::stored;
      line.reason = each.how.reason;
    }
    return line;
  }

  const graph& graph_;
  const recipe& recipe_;
  constants known_;
  std::string obstacle_;
};

}  // namespace onnxq::detail
