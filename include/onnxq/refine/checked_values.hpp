// Which values of a model a check compares with those of the float model.
//
// Mostly its outputs. But labels, indices and the boxes that survive a threshold jump at the least noise, so the
// scores that they are chosen by stand for them. And an output that joins several values may hide small ones beside
// large ones, so each of those counts by itself too.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "onnxq/plan/recipe.hpp"
#include "onnxq/refine/channel_spaces.hpp"
#include "onnxq/rules/table.hpp"

namespace onnxq::detail {

class checked_values {
 public:
  explicit checked_values(const graph& input) : graph_(input), facts_(input.values().size()) {
    const node_id count = input.scopes().size() > 1 ? input.scopes()[1].first_node : input.nodes().size();
    const constants known(input);
    std::vector<bool> has_weights(count);
    for (node_id id = 0; id < count; ++id) has_weights[id] = may_be_quantized(input.nodes()[id], known);
    for (node_id id = count; id-- > 0;) trace_backward(input.nodes()[id], has_weights[id]);
    for (node_id id = 0; id < count; ++id) trace_forward(input.nodes()[id], has_weights[id]);
    for (const auto& output : input.scopes().front().proto->output()) {
      const value_id id = input.find(0, output.name());
      if (!facts_[id].decided) pending_.push_back(id);
    }
    while (!pending_.empty()) {
      const value_id id = pending_.back();
      pending_.pop_back();
      const auto [entry, is_new] = names_.try_emplace(std::string(input.values()[id].name));
      if (is_new) entry->second = look_before(id);
    }
  }

  /// The most noise that each may have, as a share of its power. All are in the main graph.
  [[nodiscard]] std::map<std::string, double> limits(std::optional<double> min_sqnr) const {
    std::map<std::string, double> result;
    for (const auto& [name, is_probability] : names_) {
      const double floor = min_sqnr.value_or(is_probability ? default_probability_sqnr : default_min_sqnr);
      result[name] = std::pow(10, -floor / 10);
    }
    return result;
  }

 private:
  struct facts {
    /// Quantizing may change it.
    bool affected = false;
    /// A node with weights comes after it.
    bool inner = false;
    bool decided = false;
  };

  static bool may_be_quantized(const graph::node& node, const constants& known) {
    const auto is_weight = [&](value_id id) { return known.parameter(id) != nullptr; };
    return std::ranges::any_of(node.proto->attribute(), &proto::AttributeProto::has_g) ||
           (rule_for(*node.proto).dynamic != nullptr && std::ranges::any_of(node.inputs, is_weight) &&
            (!is_op(*node.proto, "Gather") ||
             (is_weight(node.input(0)) && !known.parameter(node.input(0))->is_small())));
  }

  static bool decides(const proto::NodeProto& node) {
    return node.domain() == "ai.onnx.ml" ||
           (is_op(node, "Cast") && !is_quantizable(static_cast<element_type>(int_attribute(node, "to", 0)))) ||
           is_one_of(node, {"ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "NonZero", "Hardmax", "Greater", "Less",
                            "GreaterOrEqual", "LessOrEqual", "Equal", "Round", "Floor", "Ceil", "Sign", "Multinomial"});
  }

  [[nodiscard]] bool any(const std::vector<value_id>& ids, bool facts::* fact) const {
    return std::ranges::any_of(ids, [&](value_id id) { return id != none && facts_[id].*fact; });
  }

  void trace_backward(const graph::node& node, bool has_weights) {
    for (const value_id id : node.outputs) {
      const auto is_captured = [](const graph::use& use) { return use.scope != 0; };
      if (id != none && std::ranges::any_of(graph_.values()[id].uses, is_captured)) facts_[id].inner = true;
    }
    for (const value_id id : node.inputs) {
      if (id != none && (has_weights || any(node.outputs, &facts::inner))) facts_[id].inner = true;
    }
  }

  void trace_forward(const graph::node& node, bool has_weights) {
    const bool reads_noise = any(node.inputs, &facts::affected) && !is_one_of(*node.proto, {"Shape", "Size"});
    const bool decided =
        any(node.inputs, &facts::decided) || (reads_noise && decides(*node.proto) && !any(node.outputs, &facts::inner));
    for (const value_id id : node.outputs) {
      if (id != none) facts_[id] = {has_weights || reads_noise, facts_[id].inner, decided};
    }
    for (const value_id id : node.inputs) {
      if (decided && reads_noise && id != none && facts_[id].affected && !facts_[id].decided) pending_.push_back(id);
    }
  }

  /// Adds the parts of a value that a Concat gives. Returns true if the value holds probabilities.
  bool look_before(value_id id) {
    while (id != none && graph_.values()[id].producer != none) {
      const auto& node = graph_.nodes()[graph_.values()[id].producer];
      for (const value_id part : node.inputs) {
        if (is_op(*node.proto, "Concat") && part != none && facts_[part].affected) pending_.push_back(part);
      }
      if (!is_one_of(*node.proto, {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}))
        return is_one_of(*node.proto, {"Softmax", "Sigmoid", "Concat"});  // the parts of the last have floors too
      id = node.input(0);
    }
    return false;
  }

  const graph& graph_;
  std::vector<facts> facts_;
  std::vector<value_id> pending_;
  std::map<std::string, bool> names_;
};

}  // namespace onnxq::detail
