// Finds the values of a model that a check compares with those of the float model.
//
// Mostly its outputs. But labels, indices and the boxes that survive a threshold jump at the least noise, so the
// scores that they are chosen by stand for them. And an output that joins several values may hide small ones beside
// large ones, so each of those counts by itself too.
//
// Such a jump may also come before further layers, and change how many rows they give, as durations and proposed boxes
// do. The scores are then checked, and pinned: the choice is made from the float model's, so the rows still match.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/plan/selection.hpp"
#include "onnxq/prepare/value_types.hpp"
#include "onnxq/refine/channel_spaces.hpp"
#include "onnxq/refine/checked_values.hpp"
#include "onnxq/rules/table.hpp"

namespace onnxq::detail {

class value_tracer {
 public:
  value_tracer(const graph& input, const recipe& wanted)
      : graph_(input), recipe_(wanted), types_(input), facts_(input.values().size()) {}

  checked_values run() && {
    const constants known(graph_);
    const std::vector<stage> stages = stages_of(graph_, known, recipe_);
    for (std::size_t at = stages.size(); at-- > 0;) trace_backward(stages[at]);
    for (const stage& each : stages) trace_forward(each);
    for (const auto& output : graph_.scopes().front().proto->output()) {
      const value_id id = graph_.find(0, output.name());
      if (!facts_[id].decided) pending_.push_back(id);
    }
    for (const value_id id : pending_) facts_[id].rows_count = true;
    for (std::size_t at = stages.size(); at-- > 0;) trace_rows(stages[at]);
    // Noise that is added at many places would cut the check into pieces, whose errors add up unseen.
    if (!result_.pins.empty() && latents_.size() == 1) pin_latent(latents_.front(), known);
    while (!pending_.empty()) {
      const value_id id = pending_.back();
      pending_.pop_back();
      if (std::exchange(facts_[id].checked, true) || may_be_no_tensor(id)) continue;
      const kind found = look_before(id);
      result_.kinds[std::string(graph_.values()[id].name)] = id == latent_ ? kind::latent : found;
    }
    return std::move(result_);
  }

 private:
  using kind = checked_values::kind;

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
    /// Its own by their slots, and then what its subgraphs read.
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
      stage& whole = stages[input.outermost(id)];
      for (const value_id read : node.inputs) {
        if (node.scope == 0 || (read != none && input.values()[read].scope == 0)) whole.inputs.push_back(read);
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
    return !graph_.is_output(id) && types_.may_be_no_tensor(id);
  }

  static bool decides(const proto::NodeProto& node) {
    return node.domain() == "ai.onnx.ml" ||
           (is_op(node, "Cast") && !is_quantizable(static_cast<element_type>(int_attribute(node, "to", 0)))) ||
           is_one_of(node, {"ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "NonZero", "Hardmax", "Greater", "Less",
                            "GreaterOrEqual", "LessOrEqual", "Equal", "Round", "Floor", "Ceil", "Sign", "Bernoulli",
                            "Multinomial"});
  }

  [[nodiscard]] bool any(const std::vector<value_id>& ids, bool facts::* fact) const {
    return std::ranges::any_of(ids, [&](value_id id) { return id != none && facts_[id].*fact; });
  }

  void trace_backward(const stage& each) {
    for (const value_id id : each.inputs) {
      if (id != none && (each.has_weights || any(each.node->outputs, &facts::inner))) facts_[id].inner = true;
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
      if (id != none && decided && reads_noise && facts_[id].affected && !facts_[id].decided) add(id, node);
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
    if (is_op(node, "If")) return slot == 0;
    if (is_op(node, "Loop")) return slot <= 1;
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
      if (id == none) continue;
      facts& read = facts_[id];
      const bool is_scattered = slot > 0 && is_one_of(op, {"Scatter", "ScatterElements", "ScatterND"});
      read.rows_count = read.rows_count || passes_on || (rows_count && !is_scattered);
      if (reads_only_shape(op) || !(passes_on || ranks || (rows_count && (hides || sets_rows(op, slot))))) continue;
      if (!read.smooth || is_whole_number(id)) {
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
    if (recipe_.is_static()) keep_float(graph_.nodes()[graph_.values()[id].producer]);
  }

  [[nodiscard]] bool is_whole_number(value_id id) const {
    const element_type type = types_.type(id);
    return type != element_type::undefined && type != element_type::float64 && !is_quantizable(type);
  }

  /// Null if the value is no float tensor.
  pin* pinned(value_id id) {
    if (may_be_no_tensor(id) || !is_quantizable(types_.float_type(id))) return nullptr;
    return &result_.pins.try_emplace(std::string(graph_.values()[id].name), pin{types_.float_type(id)}).first->second;
  }

  void add(value_id id, const graph::node& reader) {
    pending_.push_back(id);
    // A target that quantizes such readers gains no time by it, and their own rounding would go unseen.
    if (recipe_.target.placement == placement_style::units) keep_float(reader);
  }

  void keep_float(const graph::node& node) {
    if (!is_demanded(recipe_, *node.proto)) result_.float_nodes.push_back(label_of(*node.proto));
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
        result_.kinds.try_emplace(std::string(graph_.values()[id].name), kind::logits);
        return kind::probabilities;
      }
      if (!only_moves(*node.proto)) break;
    }
    return kind::plain;
  }

  const graph& graph_;
  const recipe& recipe_;
  value_types types_;
  std::vector<facts> facts_;
  std::vector<value_id> pending_;
  checked_values result_;
  /// The sums of a smooth value and a draw that weights follow, and the one that is pinned.
  std::vector<value_id> latents_;
  value_id latent_ = none;
};

}  // namespace onnxq::detail
