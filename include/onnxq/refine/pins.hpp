// Gives some readers in a quantized model the float model's values, so that what follows them can be compared.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/model/builder.hpp"

namespace onnxq::detail {

/// How a value of the main graph is replaced. The model still computes its own, which is checked.
struct pin {
  element_type type;
  /// The labels of the main graph's nodes that get the replacement, their subgraphs included. Empty for all.
  std::set<std::string> readers = {};

  [[nodiscard]] bool covers(const graph& input, const graph::use& use) const {
    return use.node != none &&
           (readers.empty() || readers.contains(label_of(*input.nodes()[input.outermost(use.node)].proto)));
  }
};

using pin_set = std::map<std::string, pin>;

/// A model with a float32 input for each pinned value that it has.
struct pinned_model {
  graph indexed;
  /// The name of that input, by the value's.
  std::map<std::string, std::string> inputs;

  pinned_model(model source, const pin_set& pins) : indexed(std::move(source)) {
    builder edit(indexed);
    for (const auto& [name, how] : pins) {
      const value_id id = indexed.find(0, name);
      if (id == none) continue;
      const std::string typed = edit.fresh(name, "pinned");
      inputs[name] = edit.fresh(name, "given");
      edit.add_input(inputs[name]);
      set_attribute(edit.add({0}, "Cast", {inputs[name]}, typed), "to", static_cast<std::int64_t>(how.type));
      for (const graph::use& use : indexed.values()[id].uses) {
        if (how.covers(indexed, use)) edit.redirect(use, typed);
      }
    }
    if (!edit.empty()) indexed = graph(std::move(edit).apply());
  }
};

/// The labels of the nodes whose errors can reach one of the values `names`, pins being in place.
inline std::set<std::string> nodes_before(const graph& input, const std::set<std::string>& names, const pin_set& pins) {
  std::vector<bool> reaches(input.nodes().size());
  const auto shows = [&](value_id id) {
    if (id == none) return false;
    const std::string name(input.values()[id].name);
    const auto pinned = pins.find(name);
    return names.contains(name) || std::ranges::any_of(input.values()[id].uses, [&](const graph::use& use) {
             return use.node != none && reaches[input.outermost(use.node)] &&
                    !reads_only_shape(*input.nodes()[use.node].proto) &&
                    (pinned == pins.end() || !pinned->second.covers(input, use));
           });
  };
  for (node_id id = reaches.size(); id-- > 0;)
    reaches[id] = input.nodes()[id].scope == 0 && std::ranges::any_of(input.nodes()[id].outputs, shows);
  std::set<std::string> labels;
  for (node_id id = 0; id < reaches.size(); ++id) {
    if (reaches[input.outermost(id)]) labels.insert(label_of(*input.nodes()[id].proto));
  }
  return labels;
}

/// Drops the nodes that neither the outputs nor the value `name` need, as those before a pinned value may be.
inline graph cut_down_to(graph input, const std::string& name) {
  builder edit(input);
  const auto is_idle = [&](value_id id) {
    return id == none || (input.values()[id].uses.empty() && input.values()[id].name != name);
  };
  for (node_id id = 0; id < input.nodes().size(); ++id) {
    const graph::node& node = input.nodes()[id];
    if (node.scope != 0) break;
    if (std::ranges::all_of(node.outputs, is_idle)) edit.remove(id);
    // The builder drops whatever loses its last reader.
    if (std::ranges::count(node.proto->input(), name) > 0) edit.add({0, id}, "Size", {name}, edit.fresh(name, "kept"));
  }
  return graph(std::move(edit).apply());
}

}  // namespace onnxq::detail
