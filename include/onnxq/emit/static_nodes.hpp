// Writes the nodes of a plan that have calibrated activations, as QDQ or as QOperator.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "onnxq/emit/stored_weight.hpp"

namespace onnxq::detail {

/// These nodes compute on codes, or in float32. In a 16-bit model, casts stand where they meet the others.
template <class Format>
class static_writer {
 public:
  static_writer(const graph& input, const plan& chosen, builder& edit, std::vector<stored_weight>& weights)
      : graph_(input), plan_(chosen), edit_(edit), weights_(weights) {
    for (const planned_node& planned : chosen.nodes) {
      if (!planned.calibrated) continue;
      const static_node& solved = *planned.calibrated;
      for (std::size_t at = 0; at < solved.inputs.size(); ++at)
        wanted_[{planned.node, solved.form.inputs[at]}] = solved.inputs[at];
    }
  }

  void write(const planned_node& planned, const static_node& solved) {
    const auto& node = graph_.nodes()[planned.node];
    site context{planned, solved, node, site_writer(edit_, edit_.remove(planned.node), node.proto->output(0))};
    if (solved.dropped != none) edit_.remove(solved.dropped);
    proto::NodeProto& added = context.at.add(spell(context));
    for (std::size_t at = 0; at < solved.outputs.size(); ++at)
      finish(context, added, solved.form.outputs[at], solved.outputs[at]);
    if (solved.bias && solved.bias->node != planned.node) write_following_bias(planned, *solved.bias);
  }

 private:
  static constexpr bool is_qdq = std::same_as<Format, qdq>;

  struct site {
    const planned_node& planned;
    const static_node& solved;
    const graph::node& node;
    site_writer at;
  };

  /// A value that a static node gives.
  struct product {
    std::size_t encoding;
    std::string codes;
    std::string unrounded;  // in QDQ
  };

  /// The scale and zero point of an encoding.
  quantized_names parameters(std::size_t index) {
    quantized_names& names = parameters_[index];
    if (names.scale.empty()) {
      const encoding& chosen = plan_.encodings[index];
      const site_writer at(edit_, {.scope = 0}, chosen.name);
      names.scale = at.scalar("scale", chosen.params.scale);
      names.zero_point = visit<Format>(
          chosen.format.type(), [&](auto emitter) { return emitter.code(at, "zero_point", chosen.params.zero_point); });
    }
    return names;
  }

  std::string encode(site& context, const std::string& real, std::size_t index) {
    return visit<Format>(plan_.encodings[index].format.type(), [&](auto emitter) {
      return emitter.quantize(context.at, emitter.shield(context.at, real), parameters(index), {});
    });
  }

  std::string decode(site& context, const std::string& codes, std::size_t index) {
    quantized_names parts = parameters(index);
    parts.codes = codes;
    return visit<Format>(plan_.encodings[index].format.type(), [&](auto emitter) {
      return emitter.shield(context.at, emitter.dequantize(context.at, parts, {}));
    });
  }

  std::string as_float32(site& context, int slot) {
    return context.at.cast(context.node.proto->input(slot), context.planned.how.type, element_type::float32);
  }

  /// The codes of an activation. Where its producer's encoding differs, that is decoded and encoded again.
  std::string codes_of(site& context, int slot, std::size_t index) {
    const auto made = products_.find(context.node.input(slot));
    const bool matches = made != products_.end() && made->second.encoding == index;
    const auto real = [&] {
      const std::string values = as_float32(context, slot);
      return std::ranges::count(context.solved.shielded_inputs, slot) > 0 ? context.at.shield(values) : values;
    };
    if (plan_.dedicated_pairs) return encode(context, matches ? made->second.unrounded : real(), index);
    if (matches) return made->second.codes;
    std::string& name = encoded_[{context.node.scope, context.node.input(slot), index}];
    if (name.empty()) name = encode(context, real(), index);
    return name;
  }

  /// The names of input `slot` as codes, whether it is an activation or a weight; empty names if it is neither.
  quantized_names operand(site& context, int slot, bool with_codes = true) {
    const auto& weights = context.planned.how.weights;
    if (const auto found = std::ranges::find(weights, slot, &weight_input::slot); found != weights.end()) {
      const weight_use& use = context.planned.uses[static_cast<std::size_t>(found - weights.begin())];
      stored_weight& weight = weights_[use.weight];
      const shape dims = weight.per_tensor() ? shape() : found->per_channel_shape;
      return {with_codes ? weight.codes(use) : "", weight.scale(dims), weight.zero_point(dims)};
    }
    const std::size_t index =
        slot == output_slot ? context.solved.outputs.front().encoding : wanted_.at({context.planned.node, slot});
    quantized_names parts = parameters(index);
    if (slot != output_slot && with_codes) parts.codes = codes_of(context, slot, index);
    return parts;
  }

  std::string decoded_weight(site& context, std::size_t at) {
    const int slot = context.planned.how.weights[at].slot;
    const stored_weight& weight = weights_[context.planned.uses[at].weight];
    const auto axis = weight.per_tensor() ? std::nullopt : context.solved.form.axis;
    quantized_names parts = operand(context, slot, !plan_.float_weights);
    return visit<Format>(weight.type(), [&](auto emitter) {
      if (plan_.float_weights)
        parts.codes = emitter.quantize(context.at, emitter.shield(context.at, as_float32(context, slot)), parts, axis);
      const std::string values = emitter.dequantize(context.at, parts, axis);
      return at == 0 && context.solved.form.weight ? values : emitter.shield(context.at, values);
    });
  }

  static std::string decoded_bias(site_writer& at, const planned_bias& bias) {
    const auto axis = bias.scales.dims.empty() ? std::nullopt : std::optional<std::int64_t>(0);
    return emitter<qdq, int32>::dequantize(
        at, {at.constant("bias", bias.codes), at.constant("bias_scale", bias.scales), ""}, axis);
  }

  /// The float node between its DequantizeLinear nodes.
  proto::NodeProto spell(site& context)
    requires is_qdq
  {
    const static_form& form = context.solved.form;
    proto::NodeProto node = *context.node.proto;
    if (!form.float_op_type.empty()) node = with_operator(std::move(node), form.float_op_type);
    for (std::size_t at = 0; at < form.inputs.size(); ++at) {
      const std::size_t index = context.solved.inputs[at];
      if (index == none) continue;
      const std::string codes = codes_of(context, form.inputs[at], index);
      std::string& name = decoded_[{context.node.scope, codes}];
      if (name.empty()) name = decode(context, codes, index);
      node.set_input(form.inputs[at], name);
    }
    for (std::size_t at = 0; at < context.planned.uses.size(); ++at)
      node.set_input(context.planned.how.weights[at].slot, decoded_weight(context, at));
    std::vector<int> reals = form.reals;
    if (form.fill) reals.push_back(2);
    if (form.bias >= 0 && context.solved.bias) {
      node.set_input(form.bias, decoded_bias(context.at, *context.solved.bias));
    } else if (form.bias >= 0) {
      reals.push_back(form.bias);
    }
    for (const int slot : reals) {
      if (context.node.input(slot) != none) node.set_input(slot, as_float32(context, slot));
    }
    return node;
  }

  /// The fused operator, or the node itself on codes.
  proto::NodeProto spell(site& context)
    requires(!is_qdq)
  {
    const static_form& form = context.solved.form;
    proto::NodeProto node = *context.node.proto;
    const bool to_float = !context.solved.outputs.empty() && context.solved.outputs.front().encoding == none;
    const std::optional<fused_operator>& fused = to_float ? form.fused_to_float : form.fused;
    if (!fused) {
      node.set_input(0, operand(context, 0).codes);
      if (form.fill) set_input(node, 2, fill_code(context, *form.fill));
      return node;
    }
    retarget(node, fused->domain, fused->op_type, fused->attributes);
    if (fused->takes_opset) set_attribute(node, "opset", opset_of(graph_.model().skeleton));
    for (int slot = 0; const argument& each : fused->arguments) {
      if (const std::string name = argument_for(context, each); !name.empty()) set_input(node, slot, name);
      ++slot;
    }
    return node;
  }

  std::string argument_for(site& context, const argument& wanted) {
    using enum argument::part;
    if (wanted.slot != output_slot && context.node.input(wanted.slot) == none) return {};
    if (wanted.kind == as_is) return context.node.proto->input(wanted.slot);
    if (context.solved.bias && wanted.slot == context.solved.bias->slot)
      return context.at.constant("bias", context.solved.bias->codes);
    const quantized_names parts = operand(context, wanted.slot, wanted.kind == codes);
    if (wanted.kind == codes) return parts.codes;
    return wanted.kind == scale ? parts.scale : parts.zero_point;
  }

  std::string fill_code(site& context, float fill) const {
    const encoding& chosen = plan_.encodings[context.solved.inputs.front()];
    return visit<Format>(chosen.format.type(), [&](auto emitter) {
      return emitter.code(context.at, "fill", emitter.encode(fill, chosen.params));
    });
  }

  /// Encodes an output, and gives it its old name and type for whoever does not take those codes.
  void finish(site& context, proto::NodeProto& added, int slot, const static_node::result& output) {
    const std::string name(graph_.values()[output.value].name);
    const element_type type = context.planned.how.type;
    if (output.encoding == none && type == element_type::float32) return;
    std::string result = edit_.fresh(name, is_qdq || output.encoding == none ? "unrounded" : "codes");
    added.set_output(slot, result);
    if (output.encoding != none) {
      const bool is_read_as_float = std::ranges::any_of(graph_.values()[output.value].uses, [&](const graph::use& use) {
        const auto entry = wanted_.find({use.node, use.slot});
        return entry == wanted_.end() || entry->second != output.encoding;
      });
      product& made = products_[output.value] = {output.encoding, result, result};
      if (is_qdq && (is_read_as_float || !plan_.dedicated_pairs)) made.codes = encode(context, result, output.encoding);
      if (!is_read_as_float) return;
      result = decode(context, made.codes, output.encoding);
      if (output.shielded) result = context.at.shield(result);
    }
    context.at.cast(result, element_type::float32, type);
    context.at.last().set_output(0, name);
  }

  void write_following_bias(const planned_node& planned, const planned_bias& bias) {
    proto::NodeProto add = *graph_.nodes()[bias.node].proto;
    site_writer at(edit_, edit_.remove(bias.node), add.output(0));
    add.set_input(bias.slot, at.cast(decoded_bias(at, bias), element_type::float32, planned.how.type));
    at.add(std::move(add));
  }

  const graph& graph_;
  const plan& plan_;
  builder& edit_;
  std::vector<stored_weight>& weights_;
  /// The encoding that each input slot of a static node takes.
  std::map<std::pair<node_id, int>, std::size_t> wanted_;
  std::map<value_id, product> products_;
  std::map<std::size_t, quantized_names> parameters_;
  std::map<std::tuple<scope_id, value_id, std::size_t>, std::string> encoded_;
  std::map<std::pair<scope_id, std::string>, std::string> decoded_;
};

}  // namespace onnxq::detail
