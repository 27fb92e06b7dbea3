// Chooses the parameters of activations.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/plan/placement.hpp"

namespace onnxq::detail {

/// A value that only moves through nodes has the range of its root, the value that it was before the first of them.
/// There is one encoding for each root and scheme, so the two ends of an edge differ only if their schemes do.
class activation_solver {
 public:
  activation_solver(const graph& input, const constants& known, const recipe& wanted, const evidence& seen,
                    const placement& placed, std::vector<encoding>& encodings)
      : graph_(input),
        known_(known),
        recipe_(wanted),
        seen_(seen),
        placed_(placed),
        encodings_(encodings),
        roots_(input.values().size()) {
    for (value_id id = 0; id < roots_.size(); ++id) roots_[id].value = id;
    for (const placed_node& each : placed.nodes()) {
      if (!each.objection.empty() || each.float_output) continue;
      const auto& node = input.nodes()[each.node];
      const value_id from = roots_[node.input(each.form.inputs.front())].value;
      if (each.form.fill) roots_[from].fills.merge({*each.form.fill, *each.form.fill});
      if (each.form.unit_output) roots_[placed.ranged_by(each, 0)].unit = &each.form;
      if (!each.form.outputs.empty()) roots_[placed.ranged_by(each, 0)].op_type = node.proto->op_type();
      for (const int slot : each.form.outputs) {
        if (each.form.shares_parameters) roots_[node.output(slot)].value = from;
      }
    }
  }

  /// All of a node's static plan but its bias.
  static_node solve(const placed_node& each) {
    const auto& node = graph_.nodes()[each.node];
    const scheme& usual = each.activations;
    static_node result{each.form};
    for (const int slot : each.form.inputs) {
      result.inputs.push_back(known_.find(node.input(slot)) != nullptr ? none : encoding_of(node.input(slot), usual));
      if (placed_.needs_shield_before(node.input(slot))) result.shielded_inputs.push_back(slot);
    }
    for (const int slot : each.form.outputs) {
      std::size_t chosen = none;
      if (!each.float_output)
        chosen =
            each.form.shares_parameters ? result.inputs.front() : encoding_of(placed_.ranged_by(each, slot), usual);
      result.outputs.push_back({node.output(slot), chosen});
    }
    if (each.clamp != none && !recipe_.keep_activations &&
        !any_selects(recipe_.excluded, *graph_.nodes()[each.clamp].proto) &&
        saturates_alike(graph_.nodes()[each.clamp], encodings_[result.outputs.front().encoding])) {
      result.dropped = each.clamp;
      result.outputs.front().value = placed_.ranged_by(each, 0);
    }
    for (static_node::result& output : result.outputs) output.shielded = placed_.needs_shield(output.value);
    return result;
  }

 private:
  struct root {
    value_id value = none;
    /// The values that it gets padded with.
    value_range fills;
    /// The form that gives it, if that says that it lies in 0..1.
    const static_form* unit = nullptr;
    /// The quantized operator that gives it.
    std::string_view op_type;
  };

  std::size_t encoding_of(value_id id, const scheme& usual) {
    const value_id from = roots_[id].value;
    const scheme format = override_for(recipe_, graph_.values()[id].name).format.value_or(usual);
    const auto [entry, is_new] = index_.try_emplace({from, format.identity()}, encodings_.size());
    if (is_new) encodings_.push_back({std::string(graph_.values()[from].name), format, params_of(from, format)});
    return entry->second;
  }

  [[nodiscard]] quant_params params_of(value_id id, const scheme& format) const {
    const std::string_view name = graph_.values()[id].name;
    const tensor_settings given = override_for(recipe_, name);
    given.check(name, format, 1);
    const target& runtime = recipe_.target;
    for (const fixed_output& fixed : runtime.fixed_outputs) {
      if (fixed.op_type != roots_[id].op_type || fixed.type != format.type()) continue;
      if (given.is_fixed())
        fail("the target ", runtime.name, " cannot run ", in_quotes(name), " with a range or scale of its own");
      return fixed.params;
    }
    if (!given.params.empty()) return given.params.front();
    if (!given.ranges.empty()) return format(given.ranges.front());
    const std::size_t levels = std::size_t{1} << bits_of(format.type());
    if (const static_form* unit = roots_[id].unit) {
      const bool wraps = unit->wraps_at_one && format.type() == element_type::int8 && !format.fixed_zero_point();
      return format({0, wraps ? 1 : 1 - (1 / static_cast<float>(levels))});
    }
    if (!seen_.has_statistics(id)) return {};  // this plan only tells calibration what to watch
    value_range range = seen_.range(id, format);
    range.merge(roots_[id].fills);
    if (runtime.minimum_range > 0) range.max = static_cast<float>(widened(range, runtime.minimum_range).high);
    return format(range);
  }

  /// True if encoding gives the same codes with and without the clamp.
  [[nodiscard]] bool saturates_alike(const graph::node& clamp, const encoding& chosen) const {
    const auto bounds = clamp_bounds(clamp, known_);
    const auto codes = chosen.format.integer_codes();
    if (!bounds || !codes) return false;
    const auto code_of = [&](float value) {
      return std::nearbyint(value / chosen.params.scale) + static_cast<float>(chosen.params.zero_point);
    };
    return code_of(bounds->min) <= static_cast<float>(codes->lowest) &&
           code_of(bounds->max) >= static_cast<float>(codes->highest);
  }

  const graph& graph_;
  const constants& known_;
  const recipe& recipe_;
  const evidence& seen_;
  const placement& placed_;
  std::vector<encoding>& encodings_;
  std::vector<root> roots_;
  std::map<std::pair<value_id, const void*>, std::size_t> index_;
};

}  // namespace onnxq::detail
