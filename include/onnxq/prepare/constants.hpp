// Which values of a sorted graph are constant, and what they are. This is an analysis: the graph is not changed, so
// a chain of constant nodes stays as it is unless its result gets quantized or folded.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "onnxq/model/inventory.hpp"
#include "onnxq/prepare/evaluate.hpp"

namespace onnxq::detail {

class constants {
 public:
  explicit constants(const graph& indexed) : graph_(indexed), facts_(indexed.values().size()) {
    for (value_id id = 0; id < facts_.size(); ++id) {
      const auto& value = indexed.values()[id];
      if (value.initializer == nullptr || indexed.is_fed_by_owner(id)) continue;
      record(id, indexed.model().payloads.values_of(*value.initializer));
      facts_[id].listed = value.is_input && indexed.model().skeleton.ir_version() >= 4;
      facts_[id].overridable = facts_[id].listed && !is_matrix(dims_of(*value.initializer));
      facts_[id].quantized = is_code(type_of(*value.initializer));
    }
    for (const auto& node : indexed.nodes()) {
      if (is_op(*node.proto, "Constant")) {
        read_constant(node);
      } else if (const auto function = evaluate::function_for(*node.proto)) {
        evaluate_node(node, function);
      }
      trace_quantized(node);
    }
  }

  /// The value of `id`, or null. An initializer that is also a graph input is a default which callers may override;
  /// it counts only if it has the shape of a weight.
  [[nodiscard]] const tensor* find(value_id id) const {
    return id == none || facts_[id].overridable ? nullptr : parameter(id);
  }

  /// For inputs that are learned parameters by their place, such as a bias: any initializer counts.
  [[nodiscard]] const tensor* parameter(value_id id) const {
    if (id == none) return nullptr;
    const std::optional<tensor>& values = facts_[id].values;
    return values ? &*values : nullptr;
  }

  /// A bias or the like of the node whose weight is `weight`. An exporter that lists that weight as an input lists
  /// every parameter; otherwise a listed one is meant to be overridden, and is no constant.
  [[nodiscard]] const tensor* beside(value_id weight, value_id id) const {
    return is_listed(weight) ? parameter(id) : find(id);
  }

  /// True if a runtime may fold `id` to a constant, whether or not its value is known here.
  [[nodiscard]] bool is_fixed(value_id id) const {
    if (id == none || find(id) != nullptr) return id != none;
    if (fixed_.empty()) fixed_ = fixed_values(graph_);
    return fixed_[id];
  }

  /// True if a constant is made from a graph input's default.
  [[nodiscard]] bool is_listed(value_id id) const { return facts_[id].listed; }

  /// True if `id` is dequantized, or made from stored codes.
  [[nodiscard]] bool is_quantized(value_id id) const { return id != none && facts_[id].quantized; }

  /// True if a constant, or a large one that it is made from, has other readers too.
  [[nodiscard]] bool is_shared(value_id id) const { return facts_[id].shared; }

  /// The name of the stored tensor that a constant is made from, or of the first of them.
  [[nodiscard]] std::string_view origin(value_id id) const {
    const std::string_view name = graph_.values()[facts_[id].origin].name;
    const auto replaced = graph_.model().ancestors.find(name);
    return replaced != graph_.model().ancestors.end() ? replaced->second : name;
  }

 private:
  /// The most lazy operations behind one constant. It bounds the cost and the recursion of a read.
  static constexpr std::size_t max_operations = 1024;
  /// How many times larger than the model's files a constant may be. Joining a weight with itself has no other bound.
  static constexpr std::size_t max_growth = 64;

  struct facts {
    std::optional<tensor> values;
    value_id origin = none;
    std::size_t operations = 0;
    bool listed = false;
    bool overridable = false;
    bool quantized = false;
    bool shared = false;
  };

  static bool is_matrix(const shape& dims) { return std::ranges::count(dims, 1) + 2 <= std::ssize(dims); }
  static bool is_code(element_type type) { return bits_of(type) > 0 && bits_of(type) <= 8; }

  /// Empty tensors and packed ones are of no use to any pass, and leaving them out spares every lazy operation a check.
  void record(value_id id, std::optional<tensor> values) {
    if (id == none || !values || values->size() == 0 || bits_of(values->type) < 8) return;
    if (values->bytes() / max_growth > graph_.model().source_bytes) return;
    facts_[id].values = std::move(values);
    facts_[id].origin = id;
    facts_[id].shared = graph_.values()[id].uses.size() > 1;
  }

  void read_constant(const graph::node& node) {
    const value_id id = node.output(0);
    for (const auto& attribute : node.proto->attribute()) {
      const std::string& name = attribute.name();
      if (name == "value") record(id, graph_.model().payloads.values_of(attribute.t()));
      if (name == "value_int") record(id, tensor::of(element_type::int64, {}, shape{attribute.i()}));
      if (name == "value_ints") record(id, tensor::of_ints(ints_attribute(*node.proto, name)));
      if (name == "value_float") record(id, float_tensor(element_type::float32, {}, {attribute.f()}));
      if (name == "value_floats") {
        record(id, float_tensor(element_type::float32, {attribute.floats_size()},
                                {attribute.floats().begin(), attribute.floats().end()}));
      }
      if (name == "value" && id != none) facts_[id].quantized = is_code(type_of(attribute.t()));
    }
  }

  void evaluate_node(const graph::node& node, evaluate::function function) {
    if (!std::ranges::all_of(node.inputs, [&](value_id id) { return id == none || find(id) != nullptr; })) return;
    constant_call call{*node.proto, {}};
    facts made{.values = {}, .operations = function == evaluate::identity ? 0U : 1U};
    for (const value_id id : node.inputs) {
      call.inputs.push_back(find(id));
      if (id == none) continue;
      made.operations += facts_[id].operations;
      if (call.inputs.back()->is_small()) continue;
      made.shared = made.shared || facts_[id].shared;
      made.listed = made.listed || facts_[id].listed;
      if (made.origin == none) made.origin = facts_[id].origin;
    }
    if (made.operations > max_operations) return;

    // Equal chains give the very same tensors, so that two branches which each rearrange one weight still share it.
    const auto [entry, is_new] = results_.try_emplace(key_of(call));
    try {
      if (is_new) entry->second = function(call);
    } catch (const error&) {
      return;
    }
    for (std::size_t slot = 0; slot < std::min(entry->second.size(), node.outputs.size()); ++slot) {
      const value_id id = node.outputs[slot];
      record(id, entry->second[slot]);
      if (parameter(id) == nullptr) continue;
      facts_[id].operations = made.operations;
      facts_[id].listed = made.listed;
      facts_[id].shared = facts_[id].shared || made.shared;
      if (made.origin != none) facts_[id].origin = made.origin;
    }
  }

  static std::string key_of(const constant_call& call) {
    std::string key = join(call.node.op_type(), " ", call.node.output_size());
    const auto add = [&](std::string_view part) { key += join(" ", part.size(), ":", part); };
    for (const auto& attribute : call.node.attribute()) add(attribute.SerializeAsString());
    for (const tensor* input : call.inputs) {
      add(input != nullptr ? join(name_of(input->type), to_string(input->dims)) : "");
      if (input == nullptr) continue;
      if (input->is_small()) {
        const auto bytes = input->read_all<char>();
        add({bytes.data(), bytes.size()});
      } else {
        add(join(input->flipped ? "-" : "+", reinterpret_cast<std::uintptr_t>(input->data.get())));
      }
    }
    return key;
  }

  void trace_quantized(const graph::node& node) {
    const bool passes_on =
        is_quantized(node.input(0)) && evaluate::function_for(*node.proto) != nullptr && !is_op(*node.proto, "Add");
    if (!passes_on && node.proto->op_type() != "DequantizeLinear") return;
    for (const value_id id : node.outputs) {
      if (id != none) facts_[id].quantized = true;
    }
  }

  const graph& graph_;
  std::vector<facts> facts_;
  mutable std::vector<bool> fixed_;
  std::unordered_map<std::string, evaluate::results> results_;
};

}  // namespace onnxq::detail
