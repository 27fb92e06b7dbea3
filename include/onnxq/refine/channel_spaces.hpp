// Finds the activations whose channels can be rescaled at no cost.
//
// A positive factor for each channel passes through Relu, pooling, sums and the like. If all the values that such
// nodes link come from nodes with weights and go to nodes with weights, the first can divide and the second multiply.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "onnxq/prepare/affine.hpp"
#include "onnxq/refine/weight_matrix.hpp"

namespace onnxq::detail {

/// Values that share their channels.
struct channel_space {
  std::size_t channels = 0;
  /// Each with the number of axes after its channels.
  std::map<value_id, std::size_t> values = {};
  /// The nodes whose constants make its values, or add to them.
  std::vector<node_id> sources = {};
  /// The products that read them.
  std::vector<node_id> sinks = {};
};

/// Rescaling one use of a tied weight would make two weights of it, and 16-bit floats have no range to spare.
inline bool can_rescale(const graph::node& product, const constants& known) {
  return known.find(product.input(1))->type == element_type::float32 && !known.is_shared(product.input(1));
}

class space_finder {
 public:
  space_finder(const graph& input, const constants& known)
      : graph_(input), known_(known), facts_(input.values().size()) {
    for (node_id id = 0; id < input.nodes().size(); ++id) visit(id);
  }

  /// The spaces from which no factor would escape.
  [[nodiscard]] std::vector<channel_space> closed() {
    std::map<value_id, channel_space> spaces;
    std::set<value_id> open;
    for (value_id id = 0; id < facts_.size(); ++id) {
      if (facts_[id].leader == none) continue;
      channel_space& space = spaces[leader_of(id)];
      space.channels = facts_[id].channels;
      space.values[id] = facts_[id].trailing;
      if (facts_[id].from_constants) space.sources.push_back(graph_.values()[id].producer);
      space.sinks.insert(space.sinks.end(), facts_[id].sinks.begin(), facts_[id].sinks.end());
      if (facts_[id].served != graph_.values()[id].uses.size()) open.insert(leader_of(id));
    }
    std::vector<channel_space> result;
    for (auto& [leader, space] : spaces) {
      if (!open.contains(leader) && !space.sinks.empty() && space.channels > 1) result.push_back(std::move(space));
    }
    return result;
  }

 private:
  struct facts {
    /// Towards the first value of its space; `none` if it is in none.
    value_id leader = none;
    std::size_t channels = 0;
    std::size_t trailing = 0;
    bool from_constants = false;
    /// Its channels are where `trailing` says only if a product reads that many.
    bool reshaped = false;
    /// Its uses that carry or take a factor.
    std::size_t served = 0;
    std::vector<node_id> sinks = {};
  };

  value_id leader_of(value_id id) {
    while (facts_[id].leader != id) id = facts_[id].leader = facts_[facts_[id].leader].leader;
    return id;
  }

  /// True if `id` is absent, or a float32 constant with one value or one for each channel.
  static bool is_offset(const tensor* values, value_id id, const channel_axis& axis) {
    return id == none || (values != nullptr && values->type == element_type::float32 && axis.spread(values));
  }

  void start(const graph::node& node, std::size_t channels, std::size_t trailing) {
    facts_[node.output(0)] = {node.output(0), channels, trailing, true};
  }

  void visit(node_id id) {
    const auto& node = graph_.nodes()[id];
    if (node.input(0) == none || node.output(0) == none || known_.find(node.output(0)) != nullptr) return;
    if (is_one_of(*node.proto, {"Shape", "Size"})) {
      ++facts_[node.input(0)].served;
    } else if (const auto matrix = weight_matrix::of(node, known_)) {
      if (can_rescale(node, known_)) visit_product(id, *matrix);
    } else if (std::ranges::count(node.outputs, none) + 1 == std::ssize(node.outputs) && !visit_gain(node)) {
      visit_carrier(node);
    }
  }

  void visit_product(node_id id, const weight_matrix& matrix) {
    const auto& node = graph_.nodes()[id];
    if (facts& read = facts_[node.input(0)]; read.channels == matrix.inputs && read.trailing == matrix.trailing) {
      ++read.served;
      read.sinks.push_back(id);
    }
    if (is_offset(known_.beside(node.input(1), node.input(2)), node.input(2), {matrix.outputs, 0, 2}))
      start(node, matrix.outputs, matrix.trailing);
  }

  /// A layer or RMS normalization over the last axis, or a Mul by a vector, as at the end of one that is spelled out.
  bool visit_gain(const graph::node& node) {
    const bool is_norm =
        is_one_of(*node.proto, {"LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"}) &&
        int_attribute(*node.proto, "axis", -1) == -1;
    if (!is_norm && !is_op(*node.proto, "Mul")) return false;
    const int slot = !is_norm && known_.find(node.input(0)) != nullptr ? 0 : 1;
    const tensor* gain = known_.find(node.input(1 - slot)) == nullptr ? known_.find(node.input(slot)) : nullptr;
    if (gain == nullptr || gain->type != element_type::float32 || gain->rank() != 1 || gain->size() == 1) return false;
    if (is_offset(known_.find(node.input(2)), node.input(2), {gain->size(), 0, 1})) start(node, gain->size(), 0);
    return true;
  }

  /// The input whose factor a product of two takes on. Either would do, but a gate, such as x * Sigmoid(x), has none.
  [[nodiscard]] int gated_slot(const graph::node& node) const {
    const value_id first = node.input(0);
    const bool second_serves = node.input(1) != none && facts_[node.input(1)].leader != none;
    return second_serves && (facts_[first].leader == none || graph_.made_by(first, {"Mul"}) != nullptr) ? 1 : 0;
  }

  [[nodiscard]] bool averages_positions(const graph::node& node, std::size_t trailing) const {
    if (!is_op(*node.proto, "ReduceMean")) return false;
    const tensor* given = known_.find(node.input(1));
    shape axes = given != nullptr && given->is_small() ? given->ints() : ints_attribute(*node.proto, "axes");
    for (std::int64_t& axis : axes) axis += axis < 0 ? static_cast<std::int64_t>(trailing) + 2 : 0;
    shape positions(trailing);
    std::iota(positions.begin(), positions.end(), 2);
    return std::ranges::is_permutation(axes, positions);
  }

  void visit_carrier(const graph::node& node) {
    const proto::NodeProto& op = *node.proto;
    const bool sums = is_one_of(op, {"Add", "Sub", "Sum"});
    const int slot = sums || is_op(op, "Mul") ? gated_slot(node) : 0;
    const facts& read = facts_[node.input(slot)];
    if (read.leader == none || read.reshaped) return;
    facts made{node.output(0), read.channels, read.trailing};
    std::vector<value_id> carried{node.input(slot)};
    if (sums) {
      if (!join_terms(node, slot, made, carried)) return;
    } else if (read.trailing > 0 && averages_positions(node, read.trailing)) {
      if (int_attribute(op, "keepdims", 1) == 0) made.trailing = 0;
    } else if (read.trailing > 0 && is_one_of(op, {"Flatten", "Reshape", "Squeeze"}) &&
               graph_.made_by(node.input(0), {"GlobalAveragePool", "GlobalMaxPool", "ReduceMean"}) != nullptr) {
      made.trailing = 0;
      made.reshaped = true;
    } else if (!is_one_of(op, {"Relu", "LeakyRelu", "PRelu", "Identity", "Mul", "Div"}) &&
               (read.trailing == 0 ||
                !is_one_of(op, {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"}))) {
      return;
    }
    facts_[node.output(0)] = made;
    for (const value_id id : carried) {
      ++facts_[id].served;
      const value_id first = leader_of(id);
      const value_id second = leader_of(node.output(0));
      facts_[std::max(first, second)].leader = std::min(first, second);
    }
  }

  /// True if every other term of a sum has the same channels, or is a constant that can be divided.
  bool join_terms(const graph::node& node, int slot, facts& made, std::vector<value_id>& carried) const {
    const channel_axis axis{made.channels, made.trailing, made.trailing == 0 ? 1 : made.trailing + 2};
    for (int other = 0; std::cmp_less(other, node.inputs.size()); ++other) {
      const value_id id = node.input(other);
      if (other == slot || id == none) continue;
      const facts& term = facts_[id];
      if (term.leader != none && !term.reshaped && term.channels == made.channels && term.trailing == made.trailing) {
        carried.push_back(id);
      } else if (is_offset(known_.find(id), id, axis)) {
        made.from_constants = true;
      } else {
        return false;
      }
    }
    return true;
  }

  const graph& graph_;
  const constants& known_;
  std::vector<facts> facts_;
};

inline std::vector<channel_space> closed_spaces(const graph& input, const constants& known) {
  return space_finder(input, known).closed();
}

}  // namespace onnxq::detail
