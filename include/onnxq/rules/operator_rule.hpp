// How a user tells the library of an operator.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "onnxq/model/proto.hpp"

namespace onnxq {

/// A row of one's own for the operator table. Inputs go by their position.
struct operator_rule {
  enum class kind : std::uint8_t {
    computes,  ///< One result, from the inputs `activations` and `weight`. Any other inputs stay as they are.
    moves,     ///< Its result holds only values of its first input, and it accepts 8-bit integers there.
    matmul,    ///< The same as a MatMul of its two inputs, so any form of one may replace it.
  };

  std::string op_type;
  std::string domain = {};
  kind does = kind::computes;
  /// If given, the rule is only for the nodes that this accepts. It may be called several times for each.
  std::function<bool(const proto::NodeProto&)> only_if = {};

  // The rest is for `computes`.
  std::vector<int> activations = {0};
  std::optional<int> weight = {};
  /// The weight's axis of output channels. A negative one counts from the end.
  std::int64_t axis = 0;
  /// The operator for the QOperator format, if there is one. It takes the node's attributes, and these inputs: codes,
  /// scale and zero point of each activation and of the weight; the result's scale and zero point; the other inputs.
  std::string fused_op_type = {};
  std::string fused_domain = {};
};

namespace detail {

inline bool is_op(const proto::NodeProto& node, std::string_view op_type, std::string_view domain) {
  return is_standard(domain) ? is_op(node, op_type) : node.op_type() == op_type && node.domain() == domain;
}

/// The last of `rules` that is for `node`, or null.
inline const operator_rule* find_rule(std::span<const operator_rule> rules, const proto::NodeProto& node) {
  const auto found = std::ranges::find_if(rules.rbegin(), rules.rend(), [&](const operator_rule& rule) {
    return is_op(node, rule.op_type, rule.domain) && (!rule.only_if || rule.only_if(node));
  });
  return found != rules.rend() ? &*found : nullptr;
}

/// The inputs that a rule names, with the weight last.
inline std::vector<int> operands_of(const operator_rule& rule) {
  std::vector<int> slots = rule.activations;
  if (rule.weight) slots.push_back(*rule.weight);
  return slots;
}

inline void check_rule(const operator_rule& rule) {
  if (rule.op_type.empty()) fail("a rule needs the name of its operator");
  std::vector<int> slots = operands_of(rule);
  if (rule.does != operator_rule::kind::computes && (slots != std::vector{0} || !rule.fused_op_type.empty()))
    fail("the rule for ", rule.op_type, " names inputs or a fused operator, which only the kind `computes` takes");
  std::ranges::sort(slots);
  if (slots.empty() || slots.front() < 0 || std::ranges::adjacent_find(slots) != slots.end())
    fail("the rule for ", rule.op_type, " must name at least one input, counting from 0, and none twice");
}

}  // namespace detail
}  // namespace onnxq
