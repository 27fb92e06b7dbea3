// Applies a recipe's patterns to nodes and tensors.
#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "onnxq/core/pattern.hpp"
#include "onnxq/core/spelling.hpp"
#include "onnxq/model/graph.hpp"
#include "onnxq/plan/recipe.hpp"

namespace onnxq::detail {

inline bool selects(std::string_view pattern, const proto::NodeProto& node) {
  if (pattern.starts_with("exact:")) return pattern.substr(6) == label_of(node);
  if (pattern.starts_with("name:")) return matches(pattern.substr(5), label_of(node));
  if (pattern.starts_with("op:")) return matches(pattern.substr(3), node.op_type());
  return matches(pattern, label_of(node)) || matches(pattern, node.op_type());
}

inline bool any_selects(const std::vector<std::string>& patterns, const proto::NodeProto& node) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) { return selects(pattern, node); });
}

/// Why the recipe leaves `node` alone; empty if it does not.
inline std::string_view reason_to_pass_over(const recipe& wanted, const proto::NodeProto& node) {
  if (any_selects(wanted.excluded, node)) return "excluded";
  return wanted.included.empty() || any_selects(wanted.included, node) || any_selects(wanted.forced, node)
             ? ""
             : "not included";
}

/// True if the recipe forces `node` or includes it by its very name. That overrules the defaults that would keep it
/// float.
inline bool is_demanded(const recipe& wanted, const proto::NodeProto& node) {
  return any_selects(wanted.forced, node) || std::ranges::any_of(wanted.included, [&](std::string_view pattern) {
           if (pattern.starts_with("exact:")) return selects(pattern, node);
           return pattern.starts_with("name:") ? pattern.substr(5) == label_of(node) : pattern == label_of(node);
         });
}

/// A budget's format for each weight in blocks, in the order of the plan, which formats have no say in.
using allotment = std::vector<block_format>;

/// How a plan departs from what its recipe alone would give.
struct plan_mode {
  /// If not empty, why the model cannot have nodes that quantize activations.
  std::string opset_obstacle = {};
  /// Plan as if the channels of every activation were evened out already.
  bool despite_outliers = false;
  /// A repair has added to the recipe, so a choice that comes to nothing is no error.
  bool trial = false;
  allotment blocks = {};
};

struct node_settings {
  scheme activations;
  scheme weights;
  granularity weight_granularity;
  bool float_output = false;
  bool float_math = false;
  /// Only if an override gives them.
  std::optional<block_format> blocks = {};
};

inline node_settings settings_for(const recipe& wanted, const proto::NodeProto& node) {
  node_settings result{wanted.activations, wanted.weights, wanted.weight_granularity};
  for (const node_override& choice : wanted.node_overrides) {
    if (!selects(choice.pattern, node)) continue;
    result = {choice.activations.value_or(result.activations),
              choice.weights.value_or(result.weights),
              choice.weight_granularity.value_or(result.weight_granularity),
              result.float_output || choice.float_output,
              result.float_math || choice.float_math,
              choice.blocks ? choice.blocks : result.blocks};
  }
  return result;
}

/// All choices for one tensor.
struct tensor_settings : tensor_override {
  bool matched = false;

  [[nodiscard]] bool is_fixed() const { return !ranges.empty() || !params.empty(); }

  /// Throws unless they suit a tensor with `count` scales.
  void check(std::string_view name, const scheme& chosen, std::size_t count) const {
    for (const std::size_t given : {ranges.size(), params.size()}) {
      if (given > 1 && given != count)
        fail("the recipe gives ", in_quotes(name), " ", given, " ranges or scales, and it has ", count);
    }
    const code_range allowed = chosen.integer_codes().value_or(code_range{0, 0});
    for (const quant_params& each : params) {
      if (each.zero_point < allowed.lowest || each.zero_point > allowed.highest) {
        fail(in_quotes(name), " is ", name_of(chosen.type()), ", which cannot have the zero point ", each.zero_point);
      }
    }
  }
};

inline tensor_settings override_for(const recipe& wanted, std::string_view name) {
  tensor_settings result{{}};
  for (const tensor_override& choice : wanted.tensor_overrides) {
    if (!matches(choice.pattern, name)) continue;
    result.matched = true;
    if (choice.format) result.format = choice.format;
    if (choice.weight_granularity) result.weight_granularity = choice.weight_granularity;
    if (choice.ranges.empty() && choice.params.empty()) continue;
    result.ranges = choice.ranges;
    result.params = choice.params;
  }
  return result;
}

[[noreturn]] inline void fail_to_select(std::string_view pattern, const graph& input) {
  const bool by_name = !pattern.starts_with("op:");
  const bool by_operator = !pattern.starts_with("name:") && !pattern.starts_with("exact:");
  std::set<std::string_view> names;
  for (const graph::node& node : input.nodes()) {
    if (by_name) names.insert(label_of(*node.proto));
    if (by_operator) names.insert(node.proto->op_type());
  }
  const std::string hint = did_you_mean(pattern.substr(by_name && by_operator ? 0 : pattern.find(':') + 1), names);
  fail("the pattern ", in_quotes(pattern), " matches no node's name or operator",
       hint.empty() ? "; a dry run without it lists the names" : hint);
}

/// Throws if a pattern matches no node.
inline void check_patterns(const recipe& wanted, const graph& input) {
  std::vector<std::string> overridden(wanted.node_overrides.size());
  std::ranges::transform(wanted.node_overrides, overridden.begin(), &node_override::pattern);
  for (const auto* patterns : {&wanted.included, &wanted.excluded, &wanted.forced, &std::as_const(overridden)}) {
    for (const std::string& pattern : *patterns) {
      if (std::ranges::none_of(input.nodes(), [&](const graph::node& node) { return selects(pattern, *node.proto); }))
        fail_to_select(pattern, input);
    }
  }
}

}  // namespace onnxq::detail
