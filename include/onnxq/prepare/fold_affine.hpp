// Folds into the weight and bias of a Conv, ConvTranspose, Gemm or MatMul: Gemm's alpha and beta, and the
// BatchNormalization, Mul, Div, Add and Sub nodes that follow it with one constant for each channel.
#pragma once

#include <cstddef>

#include <optional>
#include <string>
#include <vector>

#include "onnxq/model/builder.hpp"
#include "onnxq/prepare/affine.hpp"
#include "onnxq/prepare/channel_layout.hpp"
#include "onnxq/prepare/value_types.hpp"

namespace onnxq::detail {

class affine_folder {
 public:
  affine_folder(const graph& input, const constants& known, const node_filter& allowed, builder& edit)
      : graph_(input), known_(known), types_(input), allowed_(allowed), edit_(edit) {}

  void fold(node_id id) const {
    const auto& node = graph_.nodes()[id];
    const tensor* weight = known_.find(node.input(1));
    if (weight == nullptr || !is_quantizable(weight->type) || node.output(0) == none) return;
    if (known_.find(node.input(0)) != nullptr) return;  // then that may be the weight
    const auto layout = output_channels(*node.proto, weight->dims);
    if (!layout || element_count(layout->channels) > most_channels || !allowed_(*node.proto)) return;
    const bool is_matmul = is_op(*node.proto, "MatMul");
    if (is_matmul && !has_steps_to_fold(node.output(0))) return;
    const channel_axis axis{element_count(layout->channels), weight->rank() - 2, is_matmul ? 1 : weight->rank()};
    // Rescaling one use of a tied weight would make two weights of it.
    const auto acceptable = [&](const affine& map) {
      return map.fits(weight->type) &&
             (!map.has_gain() || (!known_.is_shared(node.input(1)) && stays_finite(*weight, map)));
    };

    // A bias that is not one constant for each channel stays as it is, and then nothing after the node can fold.
    affine map = affine::identity(axis.count);
    map.gain.assign(axis.count, float_attribute(*node.proto, "alpha", 1));
    const tensor* stored_bias = known_.beside(node.input(1), node.input(2));
    const auto bias =
        node.input(2) == none ? std::optional(map.offset) : channel_axis{axis.count, 0, 2}.spread(stored_bias);
    const float beta = float_attribute(*node.proto, "beta", 1);
    for (std::size_t at = 0; bias && at < axis.count; ++at) map.offset[at] = beta * (*bias)[at];
    if (!acceptable(map)) return;

    std::vector<node_id> steps;
    value_id last = node.output(0);
    while (bias) {
      const auto step = step_after(last, node, axis);
      if (!step || !acceptable(map.then(*step))) break;
      map = map.then(*step);
      steps.push_back(graph_.sole_consumer(last));
      last = graph_.nodes()[steps.back()].output(0);
    }
    if (steps.empty() && !map.has_gain() && (beta == 1 || !bias)) return;
    if (is_matmul && steps.size() == 1 && is_plain_bias(steps.front(), node.output(0))) return;
    for (const node_id step : steps) edit_.remove(step);
    rewrite(id, *layout, map, bias.has_value(), std::string(graph_.values()[last].name));
  }

 private:
  /// Folding holds a few numbers for each channel in memory.
  static constexpr std::size_t most_channels = std::size_t{1} << 19U;

  [[nodiscard]] std::optional<affine> step_after(value_id value, const graph::node& head,
                                                 const channel_axis& axis) const {
    const node_id id = graph_.sole_consumer(value);
    if (id == none) return std::nullopt;
    const auto& node = graph_.nodes()[id];
    const int slot = graph_.values()[value].uses.front().slot;
    if (node.output(0) == none || !allowed_(*node.proto)) return std::nullopt;
    if (!is_op(*node.proto, "BatchNormalization")) return arithmetic_step(node, slot, known_, axis);
    // It normalizes axis 1, which is a MatMul's channel axis only in a matrix.
    if (slot != 0 || (is_op(*head.proto, "MatMul") && types_.rank(value) != 2)) return std::nullopt;
    return batch_norm_step(node, head.input(1), known_, axis);
  }

  /// False if nothing that could fold follows a MatMul, or only its bias. That is told without reading a value.
  [[nodiscard]] bool has_steps_to_fold(value_id product) const {
    const auto step_of = [&](value_id value) {
      const node_id id = value != none ? graph_.sole_consumer(value) : none;
      const bool may_fold =
          id != none && is_one_of(*graph_.nodes()[id].proto, {"Add", "Sub", "Mul", "Div", "BatchNormalization"});
      return may_fold ? id : none;
    };
    const node_id first = step_of(product);
    return first != none && (!is_plain_bias(first, product) || step_of(graph_.nodes()[first].output(0)) != none);
  }

  static bool stays_finite(const tensor& weight, const affine& map) {
    if (weight.type != element_type::float16) return true;
    const value_range range = weight.extremes();
    return std::ranges::all_of(map.gain, [&](double gain) { return std::abs(gain) * range.magnitude() < 0x1p15; });
  }

  /// The form in which runtimes fuse a bias into a MatMul, and which `rewrite` would only write again.
  [[nodiscard]] bool is_plain_bias(node_id step, value_id product) const {
    return is_op(*graph_.nodes()[step].proto, "Add") && graph_.nodes()[step].input(0) == product;
  }

  void rewrite(node_id id, const channel_layout& layout, const affine& map, bool sets_bias,
               const std::string& output) const {
    const auto& node = graph_.nodes()[id];
    const tensor& weight = *known_.find(node.input(1));
    const std::string_view stem = known_.origin(node.input(1));
    const place where = edit_.remove(id);
    proto::NodeProto& folded = edit_.add(where, *node.proto);
    folded.set_output(0, output);
    remove_attribute(folded, "alpha");
    if (map.has_gain()) {
      const tensor rescaled =
          scaled(reshaped(weight, layout.view), layout.channels, {map.gain.begin(), map.gain.end()});
      folded.set_input(1, edit_.constant(edit_.fresh(stem, "folded"), reshaped(rescaled, weight.dims)));
      edit_.derive(folded.input(1), stem);
    }
    if (!sets_bias) return;
    remove_attribute(folded, "beta");
    if (!map.has_offset() && node.input(2) == none) return;
    const tensor offsets = float_tensor(weight.type, {std::ssize(map.offset)}, {map.offset.begin(), map.offset.end()});
    const std::string bias = edit_.constant(edit_.fresh(stem, "bias"), offsets);
    if (is_op(folded, "MatMul")) {
      folded.set_output(0, edit_.fresh(output, "product"));
      edit_.add(where, "Add", {folded.output(0), bias}, output);
    } else {
      set_input(folded, 2, bias);
    }
  }

  const graph& graph_;
  const constants& known_;
  value_types types_;
  const node_filter& allowed_;
  builder& edit_;
};

inline void fold_affine(const graph& input, const constants& known, const node_filter& allowed, builder& edit) {
  const affine_folder folder(input, known, allowed, edit);
  for (node_id id = 0; id < input.nodes().size(); ++id) folder.fold(id);
}

}  // namespace onnxq::detail
