// Replaces a spelled-out Gelu by that operator, which needs opset 20:
//
//   x / 2 * (1 + erf(x / sqrt(2)))     or     x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))
//
// Exporters order and group the arithmetic in many ways. So it is multiplied out, and the coefficients are compared.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <numbers>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "onnxq/prepare/fusion.hpp"

namespace onnxq::detail {

/// Multiplies out the nodes that compute a value from x, from the result t of one function, and from scalars.
class expansion {
 public:
  /// The coefficient of each x^i * t^j.
  using polynomial = std::map<std::pair<int, int>, double>;

  expansion(const graph& input, const constants& known, value_id x, value_id t)
      : graph_(input), known_(known), x_(x), t_(t) {}

  /// Whether `value` equals `wanted`, as nearly as the type of the scalars allows.
  bool equals(value_id value, const polynomial& wanted) {
    const auto found = expand(value);
    const double tolerance = type_ == element_type::float16 ? 2e-3 : 1e-5;
    return found && (type_ == element_type::float32 || type_ == element_type::float16) &&
           std::ranges::equal(*found, wanted, [&](const auto& a, const auto& b) {
             return a.first == b.first && std::abs(a.second - b.second) <= tolerance * b.second;
           });
  }

  /// The nodes that it went through, and the highest rank among their scalars.
  [[nodiscard]] const std::set<node_id>& nodes() const { return nodes_; }
  [[nodiscard]] std::size_t rank() const { return rank_; }

 private:
  static polynomial times(const polynomial& left, const polynomial& right) {
    polynomial product;
    for (const auto& [a, p] : left) {
      for (const auto& [b, q] : right) product[{a.first + b.first, a.second + b.second}] += p * q;
    }
    return product;
  }

  std::optional<polynomial> expand(value_id value) {
    if (value == none) return std::nullopt;
    if (value == x_ || value == t_) return polynomial{{value == x_ ? std::pair(1, 0) : std::pair(0, 1), 1}};
    if (const auto scalar = scalar_of(known_.find(value))) {
      rank_ = std::max(rank_, known_.find(value)->rank());
      return polynomial{{{0, 0}, *scalar}};
    }
    const node_id id = graph_.values()[value].producer;
    if (id == none || ++steps_ > most_steps) return std::nullopt;
    nodes_.insert(id);
    const auto& node = graph_.nodes()[id];
    auto left = expand(node.input(0));
    const auto right = left ? expand(node.input(1)) : std::nullopt;
    if (!left || !right) return std::nullopt;
    const auto scalar = scalar_of(known_.find(node.input(1)));
    if (is_op(*node.proto, "Pow")) return scalar == 3 ? std::optional(times(*left, times(*left, *left))) : std::nullopt;
    if (scalar || known_.find(node.input(0)) != nullptr) type_ = known_.find(node.input(scalar ? 1 : 0))->type;
    if (is_op(*node.proto, "Mul")) return times(*left, *right);
    if (is_op(*node.proto, "Div") && scalar) return times(*left, {{{0, 0}, 1 / *scalar}});
    if (!is_op(*node.proto, "Add")) return std::nullopt;
    for (const auto& [powers, coefficient] : *right) (*left)[powers] += coefficient;
    return left;
  }

  /// More than any Gelu takes, and few enough that the powers stay small.
  static constexpr int most_steps = 14;

  const graph& graph_;
  const constants& known_;
  value_id x_;
  value_id t_;
  std::set<node_id> nodes_;
  std::size_t rank_ = 0;
  element_type type_ = element_type::undefined;
  int steps_ = 0;
};

/// Fuses the Gelu around the Erf or Tanh node `id`, if there is one.
inline void fuse_gelu(node_id id, const graph& input, const constants& known, const value_types& types,
                      const node_filter& allowed, builder& edit) {
  const auto& function = input.nodes()[id];
  const bool approximate = is_op(*function.proto, "Tanh");
  const double slope = std::sqrt(2 / std::numbers::pi);
  const auto argument = approximate ? expansion::polynomial{{{1, 0}, slope}, {{3, 0}, slope * 0.044715}}
                                    : expansion::polynomial{{{1, 0}, 1 / std::numbers::sqrt2}};
  // x is a few nodes before the function, along any path, and the result is a few nodes after it.
  value_id x = function.input(0);
  for (int before = 0; before < 7 && x != none && input.values()[x].producer != none; ++before) {
    const auto& step = input.nodes()[input.values()[x].producer];
    x = step.input(known.find(step.input(0)) != nullptr ? 1 : 0);
    node_id last = sole_successor(input, id);
    for (int after = 0; after < 3 && last != none; ++after, last = sole_successor(input, last)) {
      expansion terms(input, known, x, function.output(0));
      if (!terms.equals(function.input(0), argument) ||
          !terms.equals(input.nodes()[last].output(0), {{{1, 0}, 0.5}, {{1, 1}, 0.5}}) ||
          !has_rank(input, known, types, x, terms.rank()))
        continue;
      std::set<node_id> members = terms.nodes();
      members.insert(id);
      proto::NodeProto* fused = replace_nodes(input, members, allowed, edit, "Gelu", x);
      if (fused != nullptr && approximate) set_attribute(*fused, "approximate", std::string_view("tanh"));
      return;
    }
  }
}

inline void fuse_gelus(const graph& input, const constants& known, const node_filter& allowed, builder& edit) {
  const value_types types(input);
  for (node_id id = 0; id < input.nodes().size(); ++id) {
    const proto::NodeProto& node = *input.nodes()[id].proto;
    if (is_op(node, "Erf") || is_op(node, "Tanh")) fuse_gelu(id, input, known, types, allowed, edit);
  }
}

}  // namespace onnxq::detail
