// Writes the nodes of a plan that have no calibrated activations.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "onnxq/emit/stored_weight.hpp"
#include "onnxq/plan/plan.hpp"

namespace onnxq::detail {

/// What the nodes of a plan share: stored weights, and activations that are already encoded in some scope.
struct shared_parts {
  element_type activation_type;
  std::vector<stored_weight> weights = {};
  std::map<std::tuple<scope_id, value_id, shape>, quantized_names> activations = {};
};

/// Replaces one node by its integer form.
class integer_node {
 public:
  integer_node(const planned_node& planned, const integer_form& form, const graph& input, builder& edit,
               shared_parts& shared)
      : planned_(planned),
        form_(form),
        node_(input.nodes()[planned.node]),
        shared_(shared),
        at_(edit, edit.remove(planned.node), std::string(stem_of(*node_.proto))) {}

  void write() {
    proto::NodeProto node = *node_.proto;
    retarget(node, form_.domain, form_.op_type, form_.attributes);
    for (int slot = 0; const argument& each : form_.arguments) {
      if (const std::string name = input_for(each); !name.empty()) set_input(node, slot, name);
      ++slot;
    }
    proto::NodeProto& added = at_.add(std::move(node));
    if (form_.output == integer_form::result::real) return restore_outputs(added);
    added.set_output(0, at_.fresh("integer"));
    finish(form_.output == integer_form::result::product ? rescale_product(added.output(0)) : decode_rows(added), 0);
  }

 private:
  static std::string_view stem_of(const proto::NodeProto& node) {
    return node.output(0).empty() ? label_of(node) : node.output(0);
  }

  static shape perm_at(const std::vector<shape>& perms, int slot) {
    return std::cmp_less(slot, perms.size()) ? perms[static_cast<std::size_t>(slot)] : shape();
  }

  /// An input of the float node, transposed if need be, as float32.
  std::string real_input(int slot) {
    return at_.cast(at_.transpose(node_.proto->input(slot), perm_at(form_.input_perms, slot)), planned_.how.type,
                    element_type::float32);
  }

  const quantized_names& activation(int slot) {
    quantized_names& parts = shared_.activations[{node_.scope, node_.input(slot), perm_at(form_.input_perms, slot)}];
    if (parts.codes.empty()) {
      parts = visit<integer_ops>(shared_.activation_type,
                                 [&](auto emitter) { return emitter.activation(at_, real_input(slot)); });
    }
    return parts;
  }

  std::string input_for(const argument& wanted) {
    using enum argument::part;
    if (node_.input(wanted.slot) == none) return {};
    if (wanted.kind == as_is) return node_.proto->input(wanted.slot);
    if (wanted.kind == real) return real_input(wanted.slot);
    const auto found = std::ranges::find(planned_.how.weights, wanted.slot, &weight_input::slot);
    if (found == planned_.how.weights.end()) {
      const quantized_names& parts = activation(wanted.slot);
      if (wanted.kind == codes) return parts.codes;
      return wanted.kind == scale ? parts.scale : parts.zero_point;
    }
    const weight_use& use = planned_.uses[static_cast<std::size_t>(found - planned_.how.weights.begin())];
    stored_weight& weight = shared_.weights[use.weight];
    const shape& dims = weight.per_tensor() ? found->per_tensor_shape : found->per_channel_shape;
    if (wanted.kind == codes) return weight.codes(use);
    if (wanted.kind == scale) return weight.scale(dims);
    return wanted.kind == zero_point ? weight.zero_point(dims) : weight.nonzero_point(dims);
  }

  /// Cast, Mul by the product of the scales, Add: the order that ONNX Runtime fuses into the integer operator.
  std::string rescale_product(const std::string& product) {
    const std::string left = input_for({argument::part::scale, 0});
    const std::string right = input_for({argument::part::scale, 1});
    std::string result = at_.cast(product, element_type::int32, element_type::float32);
    if (form_.scales_apart) {
      result = at_.op("Mul", {at_.op("Mul", {result, right}, "half_scaled"), left}, "scaled");
    } else {
      result = at_.op("Mul", {result, at_.op("Mul", {left, right}, "scales")}, "scaled");
    }
    result = at_.multiply(result, form_.gain);
    if (form_.bias < 0) return result;
    std::string bias = at_.multiply(real_input(form_.bias), form_.bias_gain);
    if (!form_.bias_shape.empty()) bias = at_.reshape(bias, form_.bias_shape);
    return at_.op("Add", {result, bias}, "biased");
  }

  std::string decode_rows(const proto::NodeProto& lookup) {
    const stored_weight& weight = shared_.weights[planned_.uses.front().weight];
    const auto of_rows = [&](argument::part kind, bool varies, std::string_view role) {
      std::string name = input_for({kind, planned_.how.weights.front().slot});
      if (!varies) return name;
      proto::NodeProto& again = at_.add(lookup);
      again.clear_name();
      again.set_input(0, name);
      again.set_output(0, at_.fresh(role));
      return again.output(0);
    };
    const quantized_names parts{lookup.output(0), of_rows(argument::part::scale, !weight.per_tensor(), "scale"),
                                of_rows(argument::part::nonzero_point, weight.zero_point_varies(), "zero_point")};
    return visit<integer_ops>(weight.type(), [&](auto emitter) { return emitter.decoded(at_, parts); });
  }

  void restore_outputs(proto::NodeProto& added) {
    for (int slot = 0; slot < form_.real_outputs; ++slot) {
      const bool differs = planned_.how.type != element_type::float32 || !perm_at(form_.output_perms, slot).empty();
      if (node_.output(slot) == none || !differs) continue;
      added.set_output(slot, at_.fresh("real"));
      finish(added.output(slot), slot);
    }
  }

  /// Turns a float32 result into output `slot` of the float node.
  void finish(const std::string& result, int slot) {
    at_.cast(at_.transpose(result, perm_at(form_.output_perms, slot)), element_type::float32, planned_.how.type);
    at_.last().set_output(0, node_.proto->output(slot));
  }

  const planned_node& planned_;
  const integer_form& form_;
  const graph::node& node_;
  shared_parts& shared_;
  site_writer at_;
};

/// Keeps a float node, and gives it decoded weights.
inline void write_with_stored_weights(const planned_node& planned, const graph& input, builder& edit,
                                      shared_parts& shared) {
  proto::NodeProto& node = edit.add(edit.remove(planned.node), *input.nodes()[planned.node].proto);
  for (std::size_t at = 0; at < planned.uses.size(); ++at) {
    const weight_use& use = planned.uses[at];
    const weight_input& weight = planned.how.weights[at];
    node.set_input(weight.slot, shared.weights[use.weight].decoded(use, weight.layout, planned.how.type));
  }
}

}  // namespace onnxq::detail
