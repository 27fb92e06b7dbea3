// Collects edits to a graph and applies them at once, so the index stays true while a pass reads it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "onnxq/model/graph.hpp"
#include "onnxq/model/names.hpp"

namespace onnxq::detail {

/// Which nodes a pass may change.
using node_filter = std::function<bool(const proto::NodeProto&)>;

/// Where new nodes go, in the order of adding: just before `node`, or at the start of `scope` if that is `none`.
struct place {
  scope_id scope;
  node_id node = none;
};

/// Before IR 4 every initializer had to be an input too, and was a constant all the same. From IR 4 on, that would
/// make it a default which callers may override, and runtimes would stop optimizing it; so those inputs go.
inline void raise_ir_version(proto::ModelProto& edited, std::int64_t version) {
  const auto unlist = [](proto::GraphProto& body) {
    std::unordered_set<std::string_view> stored;
    for (const auto& tensor : body.initializer()) stored.insert(tensor.name());
    erase_where(*body.mutable_input(), [&](const auto& input) { return stored.contains(input.name()); });
  };
  if (edited.ir_version() < 4) {
    unlist(*edited.mutable_graph());
    for_each_node(*edited.mutable_graph()->mutable_node(), [&](proto::NodeProto& node) {
      for (auto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) unlist(*attribute.mutable_g());
      }
    });
  }
  edited.set_ir_version(std::max(edited.ir_version(), version));
}

class builder {
 public:
  explicit builder(graph& edited) : graph_(edited), names_(edited), removed_(edited.nodes().size()) {}

  [[nodiscard]] bool empty() const { return !changed_; }

  [[nodiscard]] bool is_removed(node_id id) const { return removed_[id]; }

  std::string fresh(std::string_view stem, std::string_view role) { return names_.fresh(stem, role); }

  /// Removes a node and returns its place. Constants that only removed nodes read go with them.
  place remove(node_id id) {
    removed_[id] = true;
    changed_ = true;
    return {graph_.nodes()[id].scope, id};
  }

  /// The reference stays valid until `apply`.
  proto::NodeProto& add(place where, proto::NodeProto node) {
    changed_ = true;
    proto::NodeProto& stored =
        *added_[{where.scope, where.node}].emplace_back(std::make_unique<proto::NodeProto>(std::move(node)));
    if (!is_standard(stored.domain())) domains_.insert(stored.domain());
    return stored;
  }

  /// Adds a standard operator with one output.
  proto::NodeProto& add(place where, std::string_view op_type, std::initializer_list<std::string_view> inputs,
                        std::string output) {
    proto::NodeProto node;
    node.set_op_type(std::string(op_type));
    for (const auto input : inputs) node.add_input(std::string(input));
    node.add_output(std::move(output));
    return add(where, std::move(node));
  }

  /// Adds an initializer and returns its name. It goes in the main graph, whichever scope reads it: ONNX Runtime
  /// cannot load an If with a constant condition whose branch holds a large one.
  std::string constant(std::string name, element_type type, const shape& dims, payload values) {
    changed_ = true;
    proto::TensorProto header;
    header.set_name(name);
    header.set_data_type(static_cast<std::int32_t>(type));
    header.mutable_dims()->Add(dims.begin(), dims.end());
    constants_.push_back({std::move(header), std::move(values)});
    return name;
  }

  std::string constant(std::string name, const tensor& values) {
    return constant(std::move(name), values.type, values.dims, values);
  }

  /// Adds a float32 input to the main graph. Without `dims` it takes any shape.
  void add_input(const std::string& name, const shape& dims = {}) {
    changed_ = true;
    inputs_.emplace_back().set_name(name);
    auto& type = *inputs_.back().mutable_type()->mutable_tensor_type();
    type.set_elem_type(proto::TensorProto::FLOAT);
    for (const std::int64_t length : dims) type.mutable_shape()->add_dim()->set_dim_value(length);
  }

  /// Has a node that stays read `name` at one of its inputs. What it read before stays too.
  void redirect(const graph::use& use, std::string name) {
    changed_ = true;
    redirected_.emplace_back(use, std::move(name));
  }

  /// Notes that a new weight stands for an old one, whose name users know.
  void derive(const std::string& name, std::string_view ancestor) { ancestors_.emplace(name, ancestor); }

  /// Takes the model out of the graph and returns it edited.
  model apply() && {
    check_no_subgraphs();
    const std::vector<bool> dead = sweep();
    const auto& scopes = graph_.scopes();
    model edited = std::move(graph_).release();
    for (const auto& [use, name] : redirected_) {
      const graph::scope& scope = scopes[use.scope];
      scope.proto->mutable_node(static_cast<int>(use.node - scope.first_node))->set_input(use.slot, name);
    }
    for (scope_id id = scopes.size(); id-- > 0;) {
      proto::GraphProto& body = *scopes[id].proto;
      const auto is_gone = [&](const auto& item) {
        const value_id* found = scopes[id].names.find(item.name());
        return found != nullptr && dead[*found];
      };
      erase_where(*body.mutable_value_info(), is_gone);
      erase_where(*body.mutable_input(), is_gone);
      erase_where(*body.mutable_initializer(), is_gone);  // last, since the index's names point into these
      rebuild_nodes(id, scopes[id]);
    }
    for (auto& [header, values] : constants_) {
      auto& stored = *scopes.front().proto->add_initializer() = std::move(header);
      const auto* known = std::get_if<tensor>(&values);
      known != nullptr ? edited.payloads.store(stored, *known) : edited.payloads.attach(stored, std::move(values));
    }
    edited.ancestors.merge(ancestors_);
    if (!constants_.empty()) raise_ir_version(edited.skeleton, 4);
    scopes.front().proto->mutable_input()->Add(inputs_.begin(), inputs_.end());
    for (const auto& domain : domains_) import_domain(edited.skeleton, domain);
    return edited;
  }

 private:
  struct new_constant {
    proto::TensorProto header;
    payload values;
  };

  /// The copy of a subgraph would miss the edits in it. No pass replaces an operator that takes one.
  void check_no_subgraphs() const {
    const auto is_graph = [](const proto::AttributeProto& each) { return each.has_g() || !each.graphs().empty(); };
    for (const auto& [where, nodes] : added_) {
      for (const auto& node : nodes) {
        if (std::ranges::any_of(node->attribute(), is_graph))
          fail(describe(*node), " has a subgraph, which its operator does not take", get_it_again);
      }
    }
  }

  /// How often the new nodes read each old value or, with `outputs`, write it.
  [[nodiscard]] std::vector<std::size_t> new_mentions(bool outputs) const {
    std::vector<std::size_t> counts(graph_.values().size());
    for (const auto& [where, nodes] : added_) {
      for (const auto& node : nodes) {
        for (const auto& name : outputs ? node->output() : node->input()) {
          if (const value_id id = graph_.find(where.first, name); id != none) ++counts[id];
        }
      }
    }
    return counts;
  }

  /// Removes the nodes that the edits leave without a reader, and returns which values no longer exist.
  std::vector<bool> sweep() {
    const auto& values = graph_.values();
    const std::vector<std::size_t> writers = new_mentions(true);
    std::vector<std::size_t> readers = new_mentions(false);
    for (value_id id = 0; id < values.size(); ++id) readers[id] += values[id].uses.size();
    std::vector<bool> dead(values.size());
    const auto unread = [&](value_id id) { return id == none || readers[id] == 0; };
    for (node_id id = removed_.size(); id-- > 0;) {  // backward, so that a whole chain goes in one pass
      if (!removed_[id]) continue;
      for (const value_id output : graph_.nodes()[id].outputs) {
        if (output != none) dead[output] = unread(output) && writers[output] == 0;
      }
      for (const value_id input : graph_.nodes()[id].inputs) {
        if (input == none || --readers[input] > 0) continue;
        const auto& value = values[input];
        dead[input] = value.initializer != nullptr && !graph_.is_fed_by_owner(input);
        if (value.producer != none && std::ranges::all_of(graph_.nodes()[value.producer].outputs, unread)) {
          removed_[value.producer] = true;
        }
      }
    }
    return dead;
  }

  /// Only pointers move.
  void rebuild_nodes(scope_id id, const graph::scope& scope) {
    auto& nodes = *scope.proto->mutable_node();
    const int count = nodes.size();
    std::vector<proto::NodeProto*> order;
    std::vector<proto::NodeProto*> gone;
    const auto insert = [&](node_id before) {
      const auto found = added_.find({id, before});
      if (found == added_.end()) return;
      for (auto& node : found->second) nodes.AddAllocated(order.emplace_back(node.release()));
    };
    insert(none);
    for (int at = 0; at < count; ++at) {
      const node_id old = scope.first_node + static_cast<node_id>(at);
      insert(old);
      (removed_[old] ? gone : order).push_back(nodes.Mutable(at));
    }
    auto next = nodes.pointer_begin();
    for (proto::NodeProto* node : order) *next++ = node;
    for (proto::NodeProto* node : gone) *next++ = node;
    nodes.DeleteSubrange(static_cast<int>(order.size()), static_cast<int>(gone.size()));
  }

  graph& graph_;
  name_allocator names_;
  std::vector<bool> removed_;
  std::map<std::pair<scope_id, node_id>, std::vector<std::unique_ptr<proto::NodeProto>>> added_;
  std::deque<new_constant> constants_;
  std::vector<proto::ValueInfoProto> inputs_;
  std::vector<std::pair<graph::use, std::string>> redirected_;
  std::set<std::string> domains_;
  std::map<std::string, std::string, std::less<>> ancestors_;
  bool changed_ = false;
};

}  // namespace onnxq::detail
