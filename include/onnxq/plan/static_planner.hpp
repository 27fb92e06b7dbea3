// The static part of a plan: placement, then activations, then weights and biases.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/plan/solve_activations.hpp"
#include "onnxq/plan/solve_weights.hpp"
#include "onnxq/plan/validate.hpp"

namespace onnxq::detail {

class static_planner {
 public:
  static_planner(const graph& input, const constants& known, const value_types& types, const rule_options& options,
                 const recipe& wanted, const statistics* gathered, const std::vector<bool>& held_back,
                 const plan_mode& mode)
      : graph_(input),
        known_(known),
        recipe_(wanted),
        trial_(mode.trial),
        forms_(static_forms(input, known, types, options)),
        seen_(input, known, wanted, gathered, forms_, mode.despite_outliers),
        placed_(input, known, types, wanted, seen_, forms_, held_back) {}

  [[nodiscard]] const std::vector<placed_node>& considered() const { return placed_.nodes(); }

  /// Adds the static nodes and their encodings to `result`. Throws if a choice of the recipe cannot apply.
  void add_nodes(plan& result) const {
    activation_solver solver(graph_, known_, recipe_, seen_, placed_, result.encodings);
    std::vector<std::string_view> quantized;
    for (const placed_node& each : placed_.nodes()) {
      if (!each.objection.empty()) continue;
      const auto& node = graph_.nodes()[each.node];
      planned_node planned{each.node, {.type = each.type}};
      const static_node& solved = planned.calibrated.emplace(solver.solve(each));
      add_weights(planned, each);
      planned.saving = each.saving;
      with_context([&] { return describe(*node.proto); }, [&] { check_node(planned, solved, result); });
      for (const weight_input& weight : planned.how.weights)
        quantized.push_back(known_.origin(node.input(weight.slot)));
      result.nodes.push_back(std::move(planned));
    }
    for (const encoding& each : result.encodings) quantized.push_back(each.name);
    for (const tensor_override& choice : recipe_.tensor_overrides) {
      if (!trial_ &&
          std::ranges::none_of(quantized, [&](std::string_view name) { return matches(choice.pattern, name); })) {
        fail("the pattern ", in_quotes(choice.pattern), " matches no tensor that gets static parameters",
             did_you_mean(choice.pattern, quantized));
      }
    }
  }

  /// Runs once `result.weights` says which uses share a copy.
  void solve_weights(plan& result, std::size_t threads) const {
    std::vector<std::vector<weight_reader>> readers(result.weights.size());
    auto next = result.nodes.begin();
    for (const placed_node& each : placed_.nodes()) {
      if (!each.objection.empty()) continue;
      next = std::ranges::find(next, result.nodes.end(), each.node, &planned_node::node);
      for (std::size_t at = 0; next->calibrated && at < next->uses.size(); ++at) {
        weight_reader reader{&*next->calibrated};
        if (const auto& weight = each.form.weight; at == 0 && weight)
          describe_use(reader, each, weight->slot, result, result.weights[next->uses[at].weight]);
        readers[next->uses[at].weight].push_back(std::move(reader));
      }
    }
    parallel_for(readers.size(), threads, [&](std::size_t index, std::size_t) {
      if (!readers[index].empty()) weight_solver(result.weights[index], readers[index], recipe_).solve();
    });
  }

  /// The activations that this plan reads the statistics of or, with `any_recipe`, that some plan might.
  [[nodiscard]] std::vector<value_id> watched(bool any_recipe) const {
    std::vector<value_id> ids;
    const auto add_inputs = [&](node_id id, const static_form& form) {
      for (const int slot : form.inputs) ids.push_back(graph_.nodes()[id].input(slot));
    };
    for (node_id id = 0; id < forms_.size(); ++id) {
      const std::optional<static_form>& form = forms_[id];
      const auto& node = graph_.nodes()[id];
      if (form && (any_recipe || form->joins)) add_inputs(id, *form);
      if (any_recipe && form)
        std::ranges::transform(form->outputs, std::back_inserter(ids), [&](int slot) { return node.output(slot); });
      if (any_recipe && clamp_bounds(node, known_)) ids.push_back(node.output(0));
    }
    for (const placed_node& each : placed_.nodes()) {
      if (!each.objection.empty()) continue;
      add_inputs(each.node, each.form);
      // The costs need the size of a float output too, unless the weight and the input tell it.
      if (each.float_output && each.form.work.kind == workload::kernel::matrix) continue;
      for (const int slot : each.form.outputs) ids.push_back(placed_.ranged_by(each, slot));
    }
    std::erase_if(ids, [&](value_id id) { return known_.parameter(id) != nullptr; });
    std::ranges::sort(ids);
    ids.erase(std::ranges::unique(ids).begin(), ids.end());
    return ids;
  }

 private:
  /// The weight comes first. Other constant inputs are stored as the node's activations are encoded.
  void add_weights(planned_node& planned, const placed_node& placed) const {
    const static_form& form = placed.form;
    const auto& node = graph_.nodes()[planned.node];
    const node_settings usual = settings_for(recipe_, *node.proto);
    if (form.weight) {
      const tensor_settings given = override_for(recipe_, known_.origin(node.input(form.weight->slot)));
      const bool whole = !form.axis ||
                         std::ranges::count(recipe_.target.per_tensor_operators, node.proto->op_type()) > 0 ||
                         given.weight_granularity.value_or(usual.weight_granularity) == granularity::per_tensor;
      const weight_use& use = planned.uses.emplace_back(given.format.value_or(usual.weights), whole);
      given.check(known_.origin(node.input(form.weight->slot)), use.format,
                  whole ? 1 : element_count(form.weight->layout.channels));
      weight_input& weight = planned.how.weights.emplace_back(*form.weight);
      // Only 8-bit kernels exist to make demands.
      if (whole || !is_byte(use.format.type()) || !is_byte(placed.activations.type()))
        weight.demand = weight_demand::any;
      const auto differs = [&](const quant_params& each) { return each.zero_point != given.params.front().zero_point; };
      if (weight.demand != weight_demand::any && std::ranges::any_of(given.params, differs)) {
        fail(describe(*node.proto), " needs one zero point for all channels of its weight");
      }
    }
    for (const int slot : form.inputs) {
      const tensor* constant = known_.find(node.input(slot));
      if (constant == nullptr) continue;
      planned.how.weights.push_back({.slot = slot, .layout = {constant->dims, shape(constant->rank(), 1)}});
      planned.uses.push_back(
          {override_for(recipe_, known_.origin(node.input(slot))).format.value_or(placed.activations), true});
    }
  }

  void check_node(const planned_node& planned, const static_node& solved, const plan& result) const {
    const target& runtime = recipe_.target;
    if (solved.form.weight) check_scheme(runtime, runtime.weight_types, "weights", planned.uses.front().format);
    std::vector<element_type> types;
    const auto add = [&](const scheme& format) {
      check_scheme(runtime, runtime.activation_types, "activations", format);
      types.push_back(format.type());
    };
    for (const std::size_t index : solved.inputs) {
      if (index != none) add(result.encodings[index].format);
    }
    const std::size_t inputs = types.size();
    for (const auto& output : solved.outputs) {
      if (output.encoding != none) add(result.encodings[output.encoding].format);
    }
    for (std::size_t at = solved.form.weight ? 1 : 0; at < planned.uses.size(); ++at) add(planned.uses[at].format);
    for (std::size_t at = 0; at < types.size(); ++at) {
      if (at < inputs && solved.form.weight) check_types(recipe_.format, types[at], planned.uses.front().format.type());
      if (const auto objection = objection_to(recipe_.format, types[at], types[at]); !objection.empty())
        fail("it cannot take or give ", name_of(types[at]), ": ", objection);
      if (recipe_.format == model_format::qoperator && types[at] != types.front())
        fail("a QOperator's inputs and outputs must have one type");
    }
  }

  void describe_use(weight_reader& reader, const placed_node& each, int slot, const plan& result,
                    const planned_weight& weight) const {
    const auto& node = graph_.nodes()[each.node];
    const tensor& values = *known_.parameter(node.input(slot));
    if (!each.form.pair_order.empty()) reader.paired = transposed(values, each.form.pair_order);
    const std::size_t input = reader.node->inputs.front();
    if (recipe_.float_bias || recipe_.target.float_bias || !weight.format.integer_codes() || input == none) return;
    reader.input_scale = result.encodings[input].params.scale;

    float_bias bias{each.node, each.form.bias, {}, {}};
    const bool may_follow = each.float_output && recipe_.format == model_format::qdq;
    if (const auto place = may_follow ? placed_.following_bias(each) : std::nullopt) {
      bias.node = place->node;
      bias.slot = place->slot;
    }
    if (bias.slot < 0) return;
    const value_id read = graph_.nodes()[bias.node].input(bias.slot);
    const tensor& stored = *known_.parameter(read);
    bias.name = known_.origin(read);
    bias.values = stored.floats();
    bias.dims = stored.dims;
    if (each.form.axis) {
      const auto channels = static_cast<std::size_t>(values.dims[static_cast<std::size_t>(*each.form.axis)]);
      if (bias.values.size() == 1) bias.values.resize(channels, bias.values.front());
      if (bias.values.size() != channels && !weight.per_tensor) return;  // groups of a ConvTranspose share its scales
      bias.dims = {std::ssize(bias.values)};
    }
    reader.bias = std::move(bias);
  }

  const graph& graph_;
  const constants& known_;
  const recipe& recipe_;
  bool trial_;
  std::vector<std::optional<static_form>> forms_;
  evidence seen_;
  placement placed_;
};

}  // namespace onnxq::detail
