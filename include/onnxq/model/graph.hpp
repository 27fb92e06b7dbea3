// An index of a model's graph and all its subgraphs. It adds no representation of its own: entries point into the
// proto.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "onnxq/model/foreign.hpp"
#include "onnxq/model/model.hpp"
#include "onnxq/model/name_table.hpp"

namespace onnxq::detail {

using scope_id = std::size_t;
using node_id = std::size_t;
using value_id = std::size_t;

/// In place of an id: an omitted input, no producer, no parent.
inline constexpr std::size_t none = std::numeric_limits<std::size_t>::max();

/// A scope's nodes have consecutive ids, and all come before those of its subgraphs. So in a sorted model, ids are in
/// an order in which a node follows the producers of its inputs.
class graph {
 public:
  /// An input slot of a node, at any depth. Being the output of a graph is a use with no node.
  struct use {
    node_id node;
    int slot;
    scope_id scope;
  };

  struct value {
    std::string_view name;
    scope_id scope;
    node_id producer = none;
    const proto::TensorProto* initializer = nullptr;
    bool is_input = false;
    std::vector<use> uses = {};
  };

  struct node {
    const proto::NodeProto* proto;
    scope_id scope;
    std::vector<value_id> inputs = {};
    std::vector<value_id> outputs = {};

    [[nodiscard]] value_id input(int slot) const { return at(inputs, slot); }
    [[nodiscard]] value_id output(int slot) const { return at(outputs, slot); }

   private:
    static value_id at(const std::vector<value_id>& ids, int slot) {
      return std::cmp_less(slot, ids.size()) ? ids[static_cast<std::size_t>(slot)] : none;
    }
  };

  struct scope {
    proto::GraphProto* proto;
    scope_id parent = none;
    node_id owner = none;  ///< The node whose attribute it is.
    int depth = 0;
    node_id first_node = 0;
    name_table names = {};
  };

  /// The levels of subgraphs that protobuf can parse. Inlining, or a program, could make more.
  static constexpr int max_depth = 33;

  /// Throws if a name is undefined, or defined twice in one scope.
  explicit graph(onnxq::model indexed) : model_(std::move(indexed)) {
    scopes_.push_back({model_.skeleton.mutable_graph()});
    for (scope_id id = 0; id < scopes_.size(); ++id) {
      define_values(id);
      link_uses(id);
    }
  }

  // Moving a ModelProto keeps its GraphProto where it is; copying would not.
  graph(graph&&) = default;
  graph& operator=(graph&&) = default;

  [[nodiscard]] const onnxq::model& model() const { return model_; }
  [[nodiscard]] const std::vector<scope>& scopes() const { return scopes_; }
  [[nodiscard]] const std::vector<node>& nodes() const { return nodes_; }
  [[nodiscard]] const std::vector<value>& values() const { return values_; }

  /// Gives up the model. `scope::proto` still points into it, for those who edit it.
  onnxq::model release() && { return std::move(model_); }

  /// The value that `name` means in scope `from`, or `none`.
  [[nodiscard]] value_id find(scope_id from, std::string_view name) const {
    for (; from != none; from = scopes_[from].parent) {
      if (const value_id* found = scopes_[from].names.find(name)) return *found;
    }
    return none;
  }

  /// True for the inputs that a Loop or Scan gives to its body.
  [[nodiscard]] bool is_fed_by_owner(value_id id) const {
    const value& input = values_[id];
    return input.is_input && input.scope != 0 && (input.initializer == nullptr || model_.skeleton.ir_version() >= 4);
  }

  /// True for the outputs of the main graph.
  [[nodiscard]] bool is_output(value_id id) const {
    return std::ranges::any_of(values_[id].uses, [](const use& each) { return each.node == none && each.scope == 0; });
  }

  /// The node that gives `id`, if it is one of these standard operators; otherwise null.
  [[nodiscard]] const node* made_by(value_id id, std::initializer_list<std::string_view> op_types) const {
    const node_id producer = id != none ? values_[id].producer : none;
    return producer != none && is_one_of(*nodes_[producer].proto, op_types) ? &nodes_[producer] : nullptr;
  }

  /// The node of the main graph that `id` is, or is in a subgraph of.
  [[nodiscard]] node_id outermost(node_id id) const {
    while (nodes_[id].scope != 0) id = scopes_[nodes_[id].scope].owner;
    return id;
  }

  /// The node that alone reads `id`, once and in its own scope; otherwise `none`.
  [[nodiscard]] node_id sole_consumer(value_id id) const {
    const value& read = values_[id];
    return read.uses.size() == 1 && read.uses.front().scope == read.scope ? read.uses.front().node : none;
  }

  /// The other input of the Add that alone reads `id`, as a bias is given to a MatMul. Its node is `none` if there is
  /// no such Add.
  [[nodiscard]] use addend_of(value_id id) const {
    const node_id next = id != none ? sole_consumer(id) : none;
    if (next == none || !is_op(*nodes_[next].proto, "Add")) return {none, 0, none};
    return {next, nodes_[next].input(0) == id ? 1 : 0, nodes_[next].scope};
  }

  /// The value that a node reads at `place`, or `none`.
  [[nodiscard]] value_id read_at(const use& place) const {
    return place.node != none ? nodes_[place.node].input(place.slot) : none;
  }

 private:
  value_id define(scope_id in, const std::string& name) {
    if (!scopes_[in].names.insert(name, values_.size()).second)
      fail("tensor ", in_quotes(name), " is defined twice", get_it_again);
    values_.push_back({name, in});
    return values_.size() - 1;
  }

  void define_values(scope_id id) {
    proto::GraphProto& body = *scopes_[id].proto;
    const int depth = scopes_[id].depth;
    if (depth > max_depth) fail("its subgraphs nest deeper than the limit of ", max_depth);
    scopes_[id].first_node = nodes_.size();
    scopes_[id].names.reserve(static_cast<std::size_t>(body.node_size()) +
                              static_cast<std::size_t>(body.initializer_size()));
    for (const auto& tensor : body.initializer()) values_[define(id, tensor.name())].initializer = &tensor;
    for (const auto& sparse : body.sparse_initializer()) define(id, sparse.values().name());
    for (const auto& input : body.input()) {
      const value_id* known = scopes_[id].names.find(input.name());
      values_[known != nullptr ? *known : define(id, input.name())].is_input = true;
    }
    for (auto& each : *body.mutable_node()) {
      node indexed{&each, id};
      for (const auto& name : each.output()) {
        indexed.outputs.push_back(name.empty() ? none : define(id, name));
        if (!name.empty()) values_.back().producer = nodes_.size();
      }
      for (auto& attribute : *each.mutable_attribute()) {
        if (attribute.has_g()) scopes_.push_back({attribute.mutable_g(), id, nodes_.size(), depth + 1});
        for (auto& inner : *attribute.mutable_graphs()) scopes_.push_back({&inner, id, nodes_.size(), depth + 1});
      }
      nodes_.push_back(std::move(indexed));
    }
  }

  void link_uses(scope_id id) {
    for (node_id at = scopes_[id].first_node; at < nodes_.size(); ++at) {
      node& reader = nodes_[at];
      reader.inputs.reserve(static_cast<std::size_t>(reader.proto->input_size()));
      for (const auto& name : reader.proto->input()) {
        const value_id read = name.empty() ? none : find(id, name);
        if (read == none && !name.empty())
          fail(describe(*reader.proto), " reads ", in_quotes(name), ", which is not defined", get_it_again);
        if (read != none) values_[read].uses.push_back({at, static_cast<int>(reader.inputs.size()), id});
        reader.inputs.push_back(read);
      }
    }
    for (const auto& output : scopes_[id].proto->output()) {
      const value_id read = find(id, output.name());
      if (read == none) fail("the output ", in_quotes(output.name()), " is not defined", get_it_again);
      values_[read].uses.push_back({none, 0, id});
    }
  }

  onnxq::model model_;
  std::vector<scope> scopes_;
  std::vector<node> nodes_;
  std::vector<value> values_;
};

}  // namespace onnxq::detail
