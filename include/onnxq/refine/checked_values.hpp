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
#include "onnxq/prepare/value_types.hpp"
#include "onnxq/refine/check.hpp"
#include "onnxq/rules/table.hpp"

namespace onnxq::detail {

class checked_values {
 public:
  checked_values(const graph& input, const recipe& wanted)
      : graph_(input), types_(input), facts_(input.values().size()) {
    const std::vector<stage> stages = stages_of(input, wanted);
    for (std::size_t at = stages.size(); at-- > 0;) trace_backward(stages[at]);
    for (const stage& each : stages) trace_forward(each);
    for (const auto& output : input.scopes().front().proto->output()) {
      const value_id id = input.find(0, output.name());
      if (!facts_[id].decided) pending_.push_back(id);
    }
    while (!pending_.empty()) {
      const value_id id = pending_.back();
      pending_.pop_back();
      if (std::exchange(facts_[id].checked, true) || may_be_no_tensor(id)) continue;
      const kind found = look_before(id);
      kinds_[std::string(input.values()[id].name)] = found;
    }
  }

  /// The recipe with the nodes in float that decide by a checked value or join it, on a target that would quantize
  /// them. They gain no time, and their own rounding would go unseen.
  [[nodiscard]] recipe with_visible_values(recipe wanted) const {
    if (wanted.target.placement != placement_style::units) return wanted;
    for (const std::string& label : last_readers_) wanted.nodes("exact:" + label).keep_float();
    return wanted;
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

  /// A node of the main graph, with all that its subgraphs read and do.
  struct stage {
    const graph::node* node;
    std::vector<value_id> inputs = {};
    bool has_weights = false;
    bool decides = false;
  };

  static std::vector<stage> stages_of(const graph& input, const recipe& wanted) {
    const constants known(input);
    std::vector<stage> stages;
    std::vector<std::size_t> stage_of(input.nodes().size());
    for (node_id id = 0; id < stage_of.size(); ++id) {
      const auto& node = input.nodes()[id];
      stage_of[id] = node.scope == 0 ? id : stage_of[input.scopes()[node.scope].owner];
      if (node.scope == 0) stages.push_back({&node});
      stage& whole = stages[stage_of[id]];
      for (const value_id read : node.inputs) {
        if (read != none && input.values()[read].scope == 0) whole.inputs.push_back(read);
      }
      whole.has_weights = whole.has_weights || may_be_quantized(node, known, wanted);
      whole.decides = whole.decides || decides(*node.proto);
    }
    return stages;
  }

  static bool may_be_quantized(const graph::node& node, const constants& known, const recipe& wanted) {
    const auto is_weight = [&](value_id id) { return known.parameter(id) != nullptr; };
    return rule_for(*node.proto, wanted.rules).dynamic != nullptr && std::ranges::any_of(node.inputs, is_weight) &&
           (!is_op(*node.proto, "Gather") || (is_weight(node.input(0)) && !known.parameter(node.input(0))->is_small()));
  }

  /// A runner can watch tensors only.
  [[nodiscard]] bool may_be_no_tensor(value_id id) const {
    const node_id producer = graph_.values()[id].producer;
    return producer != none &&
           is_one_of(*graph_.nodes()[producer].proto,
                     {"SequenceConstruct", "SequenceErase", "SequenceInsert", "SequenceMap", "SplitToSequence",
                      "Optional", "If", "Loop", "Identity"}) &&
           types_.type(id) == element_type::undefined &&
           std::ranges::none_of(graph_.values()[id].uses, [](const graph::use& use) { return use.node == none; });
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

  void trace_backward(const stage& each) {
    for (const value_id id : each.inputs) {
      if (each.has_weights || any(each.node->outputs, &facts::inner)) facts_[id].inner = true;
    }
  }

  void trace_forward(const stage& each) {
    const graph::node& node = *each.node;
    const bool reads_noise = any(each.inputs, &facts::affected) && !is_one_of(*node.proto, {"Shape", "Size"});
    const bool is_last = !each.has_weights && !any(node.outputs, &facts::inner);
    const bool decided = is_last && (any(each.inputs, &facts::decided) || (reads_noise && each.decides));
    for (const value_id id : node.outputs) {
      if (id != none) facts_[id] = {each.has_weights || reads_noise, facts_[id].inner, decided};
    }
    for (const value_id id : each.inputs) {
      if (decided && reads_noise && facts_[id].affected && !facts_[id].decided) add(id, node);
    }
  }

  void add(value_id id, const graph::node& reader) {
    pending_.push_back(id);
    last_readers_.push_back(label_of(*reader.proto));
  }

  /// Adds the parts of a value that a Concat gives, unless they show in later layers, or the logits of probabilities.
  kind look_before(value_id id) {
    while (id != none && graph_.values()[id].producer != none) {
      const auto& node = graph_.nodes()[graph_.values()[id].producer];
      if (is_op(*node.proto, "Concat") && facts_[id].inner) break;
      for (const value_id part : node.inputs) {
        if (is_op(*node.proto, "Concat") && part != none && facts_[part].affected) add(part, node);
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
  value_types types_;
  std::vector<facts> facts_;
  std::vector<value_id> pending_;
  std::map<std::string, kind> kinds_;
  std::vector<std::string> last_readers_;
};

}  // namespace onnxq::detail
