// Applies a recipe's patterns to nodes.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "onnxq/core/pattern.hpp"
#include "onnxq/plan/recipe.hpp"

namespace onnxq::detail {

inline bool selects(std::string_view pattern, const proto::NodeProto& node) {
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
  return wanted.included.empty() || any_selects(wanted.included, node) ? "" : "not included";
}

/// True if the recipe includes `node` by its very name, which overrules the defaults that would keep it float.
inline bool is_named(const recipe& wanted, const proto::NodeProto& node) {
  return std::ranges::any_of(wanted.included, [&](std::string_view pattern) {
    return pattern.starts_with("name:") ? pattern.substr(5) == label_of(node) : pattern == label_of(node);
  });
}

/// Throws if a pattern matches no node.
inline void check_patterns(const recipe& wanted, const graph& input) {
  for (const auto* patterns : {&wanted.included, &wanted.excluded}) {
    for (const std::string& pattern : *patterns) {
      if (std::ranges::none_of(input.nodes(), [&](const graph::node& node) { return selects(pattern, *node.proto); })) {
        fail("the pattern ", in_quotes(pattern), " matches no node's name or operator");
      }
    }
  }
}

}  // namespace onnxq::detail
