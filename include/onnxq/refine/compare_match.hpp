// Which tensors of a quantized model stand for which of the float one.
//
// Tensors that only conversions set apart are one site. A site that has a name of the float model is that tensor.
// For the others, node names and neighbours give candidates, since the graph alone does not tell how many of the steps
// after a node were folded into it. The values then decide among them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "onnxq/refine/compare_codes.hpp"

namespace onnxq::detail {

/// Both graphs must be sorted.
class matching {
 public:
  matching(const graph& original, const graph& quantized)
      : original_(original),
        quantized_(quantized),
        fixed_(fixed_values(original)),
        fixed_quantized_(fixed_values(quantized)),
        site_(quantized.values().size()),
        candidates_(quantized.values().size()),
        named_(original.values().size()) {
    for (node_id id = 0; id < original.nodes().size(); ++id)
      nodes_by_name_[original.nodes()[id].proto->name()].push_back(id);
    match_names();
    for (const auto& node : quantized.nodes()) match_forward(node);
    for (node_id id = quantized.nodes().size(); id-- > 0;) match_backward(quantized.nodes()[id]);
  }

  /// The first tensor of the site of `id`, in the quantized model.
  [[nodiscard]] value_id site_of(value_id id) const { return site_[id]; }

  /// The tensors of the float model that a site may stand for.
  [[nodiscard]] const std::vector<value_id>& candidates(value_id site) const { return candidates_[site]; }

  /// The node of the float model that `id` would fold into: itself, unless it is an elementwise step after another.
  /// It looks no further back than a tensor that `stops` accepts.
  template <class Stops>
  [[nodiscard]] node_id head_of(node_id id, const Stops& stops) const {
    for (value_id before = step_input(id); before != none; before = step_input(id)) {
      if (original_.sole_consumer(before) != id || original_.values()[before].producer == none || stops(before)) break;
      id = original_.values()[before].producer;
    }
    return id;
  }

 private:
  static constexpr std::size_t most_candidates = 16;
  using values = std::vector<value_id>;

  /// A name that several subgraphs define is matched in their order.
  void match_names() {
    std::unordered_map<std::string_view, values> by_name;
    std::unordered_map<std::string_view, values> by_name_quantized;
    for (value_id id = 0; id < fixed_.size(); ++id) by_name[original_.values()[id].name].push_back(id);
    for (value_id id = 0; id < site_.size(); ++id) by_name_quantized[quantized_.values()[id].name].push_back(id);
    for (value_id id = 0; id < site_.size(); ++id) {
      const auto& value = quantized_.values()[id];
      const values& mine = by_name_quantized[value.name];
      const values& theirs = by_name[value.name];
      const value_id twin =
          mine.size() == theirs.size() ? theirs.begin()[std::ranges::find(mine, id) - mine.begin()] : none;
      site_[id] = converts(value.producer, twin) ? site_[quantized_.nodes()[value.producer].input(0)] : id;
      if (twin == none || fixed_[twin] || fixed_quantized_[id]) continue;
      candidates_[site_[id]].push_back(twin);
      named_[twin] = true;
    }
  }

  /// True if a node of the quantized model only changes how a value is held. `twin` has the name of its output.
  [[nodiscard]] bool converts(node_id id, value_id twin) const {
    if (id == none) return false;
    const auto& node = quantized_.nodes()[id];
    if (node.input(0) == none) return false;
    const node_id theirs = twin == none ? none : original_.values()[twin].producer;
    if (theirs != none && original_.nodes()[theirs].proto->op_type() == node.proto->op_type()) return false;
    return is_q(node) || is_dq(node) || (node.inputs.size() == 1 && is_among(node, {"Cast", "Identity", "Sum"}));
  }

  static values varying_inputs(const graph::node& node, const std::vector<bool>& fixed) {
    values found;
    for (const value_id id : node.inputs) {
      if (id != none && !fixed[id]) found.push_back(id);
    }
    return found;
  }

  /// The input of a float node that a tool may fold into a neighbour or drop; otherwise `none`.
  [[nodiscard]] value_id step_input(node_id id) const {
    const auto& node = original_.nodes()[id];
    if (!is_among(node, {"BatchNormalization", "Relu", "Clip", "Add", "Sub", "Mul", "Div", "Identity", "Dropout"}))
      return none;
    const values inputs = varying_inputs(node, fixed_);
    return inputs.size() == 1 ? inputs.front() : none;
  }

  /// `id` and the results of the steps that follow it.
  [[nodiscard]] values with_later_steps(value_id id) const {
    values chain;
    while (id != none && chain.size() < most_candidates) {
      chain.push_back(id);
      const node_id reader = original_.sole_consumer(id);
      id = reader != none && step_input(reader) == id ? original_.nodes()[reader].output(0) : none;
    }
    return chain;
  }

  /// `id` and the inputs of the steps that lead to it.
  [[nodiscard]] values with_earlier_steps(value_id id) const {
    values chain;
    while (id != none && chain.size() < most_candidates) {
      chain.push_back(id);
      const node_id producer = original_.values()[id].producer;
      id = producer != none ? step_input(producer) : none;
    }
    return chain;
  }

  static bool is_form_of(const graph::node& quantized, const graph::node& original) {
    std::string_view op_type = quantized.proto->op_type();
    if (op_type.starts_with("QLinear")) op_type.remove_prefix(std::string_view("QLinear").size());
    if (op_type == "QGemm" || op_type == "Gemm") return is_among(original, {"Gemm", "MatMul"});
    return op_type == original.proto->op_type();
  }

  /// The float nodes of that kind with the longest name that the name of `node` begins with.
  [[nodiscard]] std::vector<node_id> namesakes(const graph::node& node) const {
    for (std::string_view name = node.proto->name(); !name.empty(); name.remove_suffix(1)) {
      const auto found = nodes_by_name_.find(name);
      if (found == nodes_by_name_.end()) continue;
      std::vector<node_id> nodes = found->second;
      std::erase_if(nodes, [&](node_id id) { return !is_form_of(node, original_.nodes()[id]); });
      return nodes;
    }
    return {};
  }

  /// The float nodes of that kind which read what `node` does.
  [[nodiscard]] std::vector<node_id> readers_like(const graph::node& node) const {
    std::vector<node_id> found;
    bool first = true;
    for (const value_id input : varying_inputs(node, fixed_quantized_)) {
      std::vector<node_id> readers;
      for (const value_id candidate : candidates_[site_[input]]) {
        for (const value_id read : with_later_steps(candidate)) {
          for (const auto& use : original_.values()[read].uses) {
            if (use.node != none && is_form_of(node, original_.nodes()[use.node]) &&
                (first || std::ranges::count(found, use.node) > 0))
              readers.push_back(use.node);
          }
        }
      }
      if (candidates_[site_[input]].empty()) continue;
      found = readers;
      first = false;
    }
    return found;
  }

  /// The results of the arithmetic after `start`, where a fused activation or normalization was spelled out.
  [[nodiscard]] values arithmetic_after(values start) const {
    const std::size_t given = start.size();
    for (std::size_t at = 0; at < start.size() && start.size() < given + most_candidates; ++at) {
      for (const auto& use : original_.values()[start[at]].uses) {
        if (use.node == none) continue;
        const auto& node = original_.nodes()[use.node];
        if (node.output(0) != none && std::ranges::count(start, node.output(0)) == 0 &&
            is_among(node, {"Add", "Sub", "Mul", "Div", "Clip", "Relu", "Erf", "Tanh", "Pow", "Sqrt", "ReduceMean",
                            "HardSigmoid", "HardSwish"}))
          start.push_back(node.output(0));
      }
    }
    return start;
  }

  void offer(value_id site, const values& offered) {
    values& list = candidates_[site];
    for (const value_id id : offered) {
      if (!named_[id] && !fixed_[id] && list.size() < most_candidates && std::ranges::count(list, id) == 0)
        list.push_back(id);
    }
  }

  [[nodiscard]] bool is_open(value_id id) const {
    return id != none && site_[id] == id && !fixed_quantized_[id] && candidates_[id].empty();
  }

  void match_forward(const graph::node& node) {
    if (std::ranges::none_of(node.outputs, [&](value_id id) { return is_open(id); })) return;
    std::vector<node_id> nodes = namesakes(node);
    // Where names are numbered, one may begin with another by chance, so neighbours count too.
    if (nodes.size() != 1 || original_.nodes()[nodes.front()].proto->name() != node.proto->name()) {
      for (const node_id id : readers_like(node)) nodes.push_back(id);
    }
    for (int slot = 0; slot < node.proto->output_size(); ++slot) {
      if (!is_open(node.output(slot))) continue;
      for (const node_id id : nodes) {
        values chain = with_later_steps(original_.nodes()[id].output(slot));
        chain.erase(std::ranges::find_if(chain, [&](value_id each) { return named_[each]; }), chain.end());
        offer(node.output(slot), chain);
      }
    }
    if (is_open(node.output(0)) && node.input(0) != none &&
        is_among(node, {"HardSigmoid", "HardSwish", "Gelu", "FastGelu", "LayerNormalization"})) {
      values after = arithmetic_after(candidates_[site_[node.input(0)]]);
      after.erase(after.begin(), after.begin() + std::ssize(candidates_[site_[node.input(0)]]));
      offer(node.output(0), after);
    }
  }

  /// The inputs of a node stand for those of the float node that it is a form of.
  void match_backward(const graph::node& node) {
    if (node.output(0) == none || site_[node.output(0)] != node.output(0)) return;
    std::vector<node_id> nodes;
    for (const value_id candidate : candidates_[node.output(0)]) {
      for (const value_id made : with_earlier_steps(candidate)) {
        const node_id id = original_.values()[made].producer;
        if (id != none && is_form_of(node, original_.nodes()[id])) nodes.push_back(id);
      }
    }
    const values inputs = varying_inputs(node, fixed_quantized_);
    for (std::size_t at = 0; at < inputs.size(); ++at) {
      const value_id site = site_[inputs[at]];
      if (!is_open(site)) continue;
      for (const node_id id : nodes) {
        const values theirs = varying_inputs(original_.nodes()[id], fixed_);
        if (theirs.size() != inputs.size()) continue;
        if (is_open(site) && rescales(site, theirs[at])) candidates_[site].push_back(theirs[at]);
        if (!named_[theirs[at]] && gives_same_kind(site, theirs[at])) offer(site, with_earlier_steps(theirs[at]));
      }
    }
  }

  /// True if `site` is a constant times what stands for `theirs`, as after SmoothQuant.
  [[nodiscard]] bool rescales(value_id site, value_id theirs) const {
    const node_id producer = quantized_.values()[site].producer;
    if (producer == none || !is_among(quantized_.nodes()[producer], {"Mul"})) return false;
    const values inputs = varying_inputs(quantized_.nodes()[producer], fixed_quantized_);
    return inputs.size() == 1 && std::ranges::count(candidates_[site_[inputs.front()]], theirs) > 0;
  }

  /// False for the parts of an integer product, such as its int32 sums and the product of its scales.
  [[nodiscard]] bool gives_same_kind(value_id site, value_id theirs) const {
    const node_id producer = quantized_.values()[site].producer;
    if (producer == none) return false;
    const auto& uses = quantized_.values()[site].uses;
    if (std::ranges::any_of(uses,
                            [&](const auto& use) { return use.node != none && is_q(quantized_.nodes()[use.node]); }))
      return true;
    return std::ranges::any_of(with_earlier_steps(theirs), [&](value_id id) {
      const node_id made = original_.values()[id].producer;
      return made != none && is_form_of(quantized_.nodes()[producer], original_.nodes()[made]);
    });
  }

  const graph& original_;
  const graph& quantized_;
  std::vector<bool> fixed_, fixed_quantized_;
  values site_;
  std::vector<values> candidates_;
  /// For each float tensor, whether some site has its name.
  std::vector<bool> named_;
  std::unordered_map<std::string_view, std::vector<node_id>> nodes_by_name_;
};

}  // namespace onnxq::detail
