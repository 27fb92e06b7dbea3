// Which values of a model a check compares with those of the float model.
//
// Mostly its outputs. But labels, indices and the boxes that survive a threshold jump at the least noise, so the
// scores that they are chosen by stand for them. And an output that joins several values may hide small ones beside
// large ones, so each of those counts by itself too.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/plan/recipe.hpp"
#include "onnxq/refine/channel_spaces.hpp"
#include "onnxq/refine/check.hpp"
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
      if (std::exchange(facts_[id].checked, true)) continue;
      const kind found = look_before(id);
      kinds_[std::string(input.values()[id].name)] = found;
    }
  }

  /// What every value must keep: `min_sqnr`, or the defaults.
  [[nodiscard]] standard floors(std::optional<double> min_sqnr) const {
    standard result;
    for (const auto& [name, held] : kinds_) {
      // Nearly all the noise of probabilities is in a few close calls, and tells little. Their logits tell more.
      const double usual = default_min_sqnr + (held == kind::logits ? 5 : 0) - (held == kind::probabilities ? 5 : 0);
      if (!min_sqnr || held != kind::logits) result.min_sqnr[name] = min_sqnr.value_or(usual);
    }
    return result;
  }

  /// What a repair aims at under the default floors, given the first result.
  [[nodiscard]] standard goals(const measurement& first) const {
    standard result = floors(std::nullopt);
    const bool fails = !result.passes(first.summary);
    for (auto& [name, least] : result.min_sqnr) {
      // A repair fits the samples, so it needs a margin for other inputs.
      if (fails) least += 3;
      // A few rows that are far off change decisions, however good the mean is.
      const auto rows = first.row_sqnr.find(name);
      if (kinds_.at(name) != kind::probabilities && rows != first.row_sqnr.end() && rows->second < least_row_sqnr)
        least = uneven_sqnr;
    }
    return result;
  }

 private:
  static constexpr double least_row_sqnr = 15;
  static constexpr double uneven_sqnr = 30;

  enum class kind : std::uint8_t { plain, probabilities, logits };

  struct facts {
    /// Quantizing may change it.
    bool affected = false;
    /// A node with weights comes after it.
    bool inner = false;
    bool decided = false;
    bool checked = false;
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

  /// Adds the parts of a value that a Concat gives, or the logits of probabilities.
  kind look_before(value_id id) {
    while (id != none && graph_.values()[id].producer != none) {
      const auto& node = graph_.nodes()[graph_.values()[id].producer];
      for (const value_id part : node.inputs) {
        if (is_op(*node.proto, "Concat") && part != none && facts_[part].affected) pending_.push_back(part);
      }
      id = node.input(0);
      if (is_op(*node.proto, "Concat")) return kind::probabilities;  // it may hold some, and its parts are checked
      if (id != none && is_one_of(*node.proto, {"Softmax", "Sigmoid"})) {
        kinds_.try_emplace(std::string(graph_.values()[id].name), kind::logits);
        return kind::probabilities;
      }
      if (!is_one_of(*node.proto, {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}))
        break;
    }
    return kind::plain;
  }

  const graph& graph_;
  std::vector<facts> facts_;
  std::vector<value_id> pending_;
  std::map<std::string, kind> kinds_;
};

}  // namespace onnxq::detail
