// Which values of a model a check compares with those of the float model.
//
// Mostly its outputs. But labels, indices and the boxes that survive a threshold jump at the least noise, so the
// scores that they are chosen by stand for them. And an output that joins several values may hide small ones beside
// large ones, so each of those counts by itself too.
//
// Such a jump may also come before further layers, and change how many rows they give, as durations and proposed boxes
// do. The scores are then checked, and pinned: the choice is made from the float model's, so the rows still match.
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
#include "onnxq/refine/channel_spaces.hpp"
#include "onnxq/refine/check.hpp"
#include "onnxq/rules/table.hpp"

namespace onnxq::detail {

class checked_values {
 public:
  checked_values(const graph& input, const recipe& wanted)
      : graph_(input), types_(input), facts_(input.values().size()) {
    const constants known(input);
    const std::vector<stage> stages = stages_of(input, known, wanted);
    for (std::size_t at = stages.size(); at-- > 0;) trace_backward(stages[at]);
    for (const stage& each : stages) trace_forward(each);
    for (const auto& output : input.scopes().front().proto->output()) {
      const value_id id = input.find(0, output.name());
      if (!facts_[id].decided) pending_.push_back(id);
    }
    for (const value_id id : pending_) facts_[id].rows_count = true;
    for (std::size_t at = stages.size(); at-- > 0;) trace_rows(stages[at]);
    // Noise that is added at many places would cut the check into pieces, whose errors add up unseen.
    if (!pins_.empty() && latents_.size() == 1) pin_latent(latents_.front(), known);
    while (!pending_.empty()) {
      const value_id id = pending_.back();
      pending_.pop_back();
      if (std::exchange(facts_[id].checked, true) || may_be_no_tensor(id)) continue;
      const kind found = look_before(id);
      kinds_[std::string(input.values()[id].name)] = id == latent_ ? kind::latent : found;
    }
  }

  [[nodiscard]] const pin_set& pins() const { return pins_; }

  /// The recipe with the nodes in float that decide by a checked value or join it, on a target that would quantize
  /// them. They gain no time, and their own rounding would go unseen. A pinned latent is float on any target.
  [[nodiscard]] recipe with_visible_values(recipe wanted) const {
    if (latent_ != none && wanted.is_static())
      wanted.nodes("exact:" + label_of(*graph_.nodes()[graph_.values()[latent_].producer].proto)).keep_float();
    if (wanted.target.placement != placement_style::units) return wanted;
    for (const std::string& label : last_readers_) wanted.nodes("exact:" + label).keep_float();
    return wanted;
  }

  /// What every value must keep: `min_sqnr`, or the defaults.
  [[nodiscard]] standard floors(std::optional<double> min_sqnr) const {
    standard result;
    for (const auto& [name, held] : kinds_) {
      const double usual = default_min_sqnr + static_cast<double>(held);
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
        least = std::max(least, uneven_sqnr);
    }
    return result;
  }

 private:
  static constexpr double least_row_sqnr = 15;
  static constexpr double uneven_sqnr = 30;

  /// With what each adds to the floor. Nearly all the noise of probabilities is in a few close calls, and tells little;
  /// their logits tell more. A latent's power is largely that of its draw, and later layers may magnify its error.
  enum class kind : std::int8_t { probabilities = -5, plain = 0, logits = 5, latent = 10 };

  struct facts {
    /// Quantizing may change it.
    bool affected = false;
    /// A node with weights comes after it.
    bool inner = false;
    bool decided = false;
    bool checked = false;
    /// Its noise is gradual: no decision lies between it and some weight.
    bool smooth = false;
    /// It is random numbers, times anything.
    bool drawn = false;
    /// The number and order of its rows show in a checked value.
    bool rows_count = false;
    /// Its elements decide the rows of such a value.
    bool sets_rows = false;
  };

  /// A node of the main graph, with all that its subgraphs read and do.
  struct stage {
    const graph::node* node;
    std::vector<value_id> inputs = {};
    bool has_weights = false;
    bool decides = false;
    /// A subgraph of it makes a list of rows.
    bool lists_within = false;
  };

  static std::vector<stage> stages_of(const graph& input, const constants& known, const recipe& wanted) {
    std::vector<stage> stages;
    for (node_id id = 0; id < input.nodes().size(); ++id) {
      const auto& node = input.nodes()[id];
      if (node.scope == 0) stages.push_back({&node});
      stage& whole = stages[outermost(input, id)];
      for (const value_id read : node.inputs) {
        if (read != none && input.values()[read].scope == 0) whole.inputs.push_back(read);
      }
      whole.has_weights = whole.has_weights || may_be_quantized(node, known, wanted);
      whole.decides = whole.decides || decides(*node.proto);
      if (node.scope != 0 && is_one_of(*node.proto, {"Compress", "NonMaxSuppression", "NonZero", "TopK", "Unique"}))
        whole.lists_within = true;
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
    const bool reads_noise = any(each.inputs, &facts::affected) && !reads_only_shape(*node.proto);
    const bool is_last = !each.has_weights && !any(node.outputs, &facts::inner);
    const bool decided = is_last && (any(each.inputs, &facts::decided) || (reads_noise && each.decides));
    for (const value_id id : node.outputs) {
      if (id != none) facts_[id] = {each.has_weights || reads_noise, facts_[id].inner, decided};
    }
    trace_noise(each);
    for (const value_id id : each.inputs) {
      if (decided && reads_noise && facts_[id].affected && !facts_[id].decided) add(id, node);
    }
  }

  void trace_noise(const stage& each) {
    const proto::NodeProto& op = *each.node->proto;
    const bool reads_smooth = any(each.inputs, &facts::smooth) && !reads_only_shape(op);
    const bool reads_draw = any(each.inputs, &facts::drawn);
    for (const value_id id : each.node->outputs) {
      if (id == none) continue;
      facts& made = facts_[id];
      made.smooth = each.has_weights || (reads_smooth && (!each.decides || is_sorted(*each.node, id)));
      made.drawn = draws_floats(op) || (reads_draw && (is_op(op, "Mul") || only_moves(op)));
      if (reads_draw && made.smooth && made.inner && is_op(op, "Add")) latents_.push_back(id);
    }
  }

  static bool is_sorted(const graph::node& node, value_id id) {
    return is_op(*node.proto, "TopK") && id == node.output(0);
  }

  static bool only_moves(const proto::NodeProto& node) {
    return is_one_of(node, {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"});
  }

  /// True if the elements of that input, and not just its shape, decide the number or the order of the output's rows.
  static bool sets_rows(const proto::NodeProto& node, std::size_t slot) {
    if (is_one_of(node, {"ConstantOfShape", "NonMaxSuppression", "NonZero", "Range", "Unique"})) return true;
    if (is_one_of(node, {"If", "Loop"})) return slot == 0;
    return slot > 0 && is_one_of(node, {"Compress", "Expand", "OneHot", "Pad", "Reshape", "Resize", "Slice", "Split",
                                        "SplitToSequence", "Tile", "TopK"});
  }

  /// Goes back from the rows of checked values to the last smooth values that decide them, and pins those.
  void trace_rows(const stage& each) {
    const graph::node& node = *each.node;
    const proto::NodeProto& op = *node.proto;
    const bool ranks = is_op(op, "TopK") && any({node.output(1)}, &facts::rows_count);
    const bool hides = each.lists_within && !each.has_weights;
    const bool rows_count = any(node.outputs, &facts::rows_count);
    const bool passes_on = any(node.outputs, &facts::sets_rows);
    for (std::size_t slot = 0; slot < each.inputs.size(); ++slot) {
      const value_id id = each.inputs[slot];
      facts& read = facts_[id];
      const bool is_scattered = slot > 0 && is_one_of(op, {"Scatter", "ScatterElements", "ScatterND"});
      read.rows_count = read.rows_count || passes_on || (rows_count && !is_scattered);
      if (reads_only_shape(op) || !(passes_on || ranks || (rows_count && (hides || sets_rows(op, slot))))) continue;
      if (!read.smooth) {
        read.sets_rows = true;
      } else if (pin* made = pinned(id)) {
        made->readers.insert(label_of(op));
        add(id, node);
      }
    }
  }

  /// Random numbers that are added to a result, as in a variational model, make one of many good latents. Decoders tell
  /// the nearest of those apart, as by the phase of a sound, so the layers before and after are judged apart.
  void pin_latent(value_id id, const constants& known) {
    const auto may_rescale = [&](const channel_space& space) { return space.values.contains(id); };
    pin* made = std::ranges::none_of(closed_spaces(graph_, known), may_rescale) ? pinned(id) : nullptr;
    if (made == nullptr) return;
    made->readers.clear();
    pending_.push_back(latent_ = id);
  }

  /// Null if the value is no float tensor.
  pin* pinned(value_id id) {
    if (may_be_no_tensor(id) || !is_quantizable(types_.float_type(id))) return nullptr;
    return &pins_.try_emplace(std::string(graph_.values()[id].name), pin{types_.float_type(id)}).first->second;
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
      if (!only_moves(*node.proto)) break;
    }
    return kind::plain;
  }

  const graph& graph_;
  value_types types_;
  std::vector<facts> facts_;
  std::vector<value_id> pending_;
  std::map<std::string, kind> kinds_;
  std::vector<std::string> last_readers_;
  pin_set pins_;
  /// The sums of a smooth value and a draw that weights follow, and the one that is pinned.
  std::vector<value_id> latents_;
  value_id latent_ = none;
};

}  // namespace onnxq::detail
