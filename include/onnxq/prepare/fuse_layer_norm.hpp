// Replaces a spelled-out layer normalization over the last axes by that operator, which needs opset 17:
//
//   d = x - mean(x)      y = d / sqrt(mean(d^2) + epsilon) * scale + bias
//
// The scale and the bias may be missing, and d may be computed twice.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "onnxq/prepare/fusion.hpp"

namespace onnxq::detail {

/// One attempt at a match, which starts from a Sqrt.
class layer_norm_match {
 public:
  layer_norm_match(const graph& input, const constants& known, const value_types& types)
      : graph_(input), known_(known), types_(types) {}

  void fuse(node_id root, const node_filter& allowed, builder& edit) {
    members_ = {root};
    if (!match_variance(graph_.nodes()[root].input(0)) || !match_quotient(root)) return;
    dims_.resize(axes_);
    for (std::size_t at = 0; at < axes_; ++at) dims_[at] = types_.length(x_, axes_ - at);
    const value_id scale = match_parameter("Mul");
    if (std::ranges::any_of(dims_, [](auto length) { return length <= 0; })) return;
    if (scale == none && element_count(dims_) > most_ones) return;
    const value_id bias = match_parameter("Add");

    proto::NodeProto* fused = replace_nodes(graph_, members_, allowed, edit, "LayerNormalization", x_);
    if (fused == nullptr) return;
    set_attribute(*fused, "axis", -std::ssize(dims_));
    set_attribute(*fused, "epsilon", epsilon_);
    // Runtimes want both in just the shape of the normalized axes.
    const auto in_shape = [&](value_id id) {
      const tensor& values = *known_.find(id);
      return values.dims == dims_ ? std::string(graph_.values()[id].name)
                                  : edit.constant(edit.fresh(known_.origin(id), "reshaped"), reshaped(values, dims_));
    };
    fused->add_input(scale != none
                         ? in_shape(scale)
                         : edit.constant(edit.fresh(fused->output(0), "scale"),
                                         float_tensor(type_, dims_, std::vector(element_count(dims_), 1.0F))));
    if (bias != none) fused->add_input(in_shape(bias));
  }

 private:
  /// The operator needs a scale, and one that is made up should not add much to the file.
  static constexpr std::size_t most_ones = std::size_t{1} << 16U;

  /// The producer of `value`, which joins the match if it is an `op_type`; otherwise null.
  const graph::node* take(value_id value, std::string_view op_type) {
    const graph::node* node = graph_.made_by(value, {op_type});
    if (node != nullptr) members_.insert(graph_.values()[value].producer);
    return node;
  }

  [[nodiscard]] bool adds_no_axes(const tensor& operand) const {
    return operand.rank() <= axes_ || has_rank(graph_, known_, types_, x_, operand.rank());
  }

  /// How many axes a ReduceMean averages and keeps, if they are the last ones; otherwise 0.
  [[nodiscard]] std::size_t last_axes(const graph::node& mean) const {
    const tensor* given = known_.find(mean.input(1));
    shape axes = given != nullptr ? given->ints() : ints_attribute(*mean.proto, "axes");
    for (auto& axis : axes) {
      if (axis >= 0) axis -= static_cast<std::int64_t>(types_.rank(x_).value_or(0));
    }
    std::ranges::sort(axes);
    for (std::size_t at = 0; at < axes.size(); ++at) {
      if (axes[at] != static_cast<std::int64_t>(at) - std::ssize(axes)) return 0;
    }
    return int_attribute(*mean.proto, "keepdims", 1) != 0 ? axes.size() : 0;
  }

  /// x - mean(x), with the x and the axes of any earlier call.
  bool match_deviation(value_id value) {
    const graph::node* difference = take(value, "Sub");
    const graph::node* mean = difference != nullptr ? take(difference->input(1), "ReduceMean") : nullptr;
    if (mean == nullptr || mean->input(0) == none || mean->input(0) != difference->input(0)) return false;
    if (x_ != none) return mean->input(0) == x_ && last_axes(*mean) == axes_;
    x_ = mean->input(0);
    axes_ = last_axes(*mean);
    return axes_ > 0;
  }

  bool match_square(value_id value) {
    if (const graph::node* power = take(value, "Pow")) {
      const tensor* exponent = known_.find(power->input(1));
      return scalar_of(exponent) == 2 && match_deviation(power->input(0)) && adds_no_axes(*exponent);
    }
    const graph::node* product = take(value, "Mul");
    return product != nullptr && match_deviation(product->input(0)) && match_deviation(product->input(1));
  }

  /// mean(d^2) + epsilon
  bool match_variance(value_id value) {
    const graph::node* sum = take(value, "Add");
    if (sum == nullptr) return false;
    const int slot = known_.find(sum->input(0)) != nullptr ? 0 : 1;
    const tensor* epsilon = known_.find(sum->input(slot));
    const graph::node* mean = take(sum->input(1 - slot), "ReduceMean");
    if (epsilon == nullptr || epsilon->size() != 1 || mean == nullptr) return false;
    type_ = epsilon->type;
    if (type_ != element_type::float32 && type_ != element_type::float16) return false;
    epsilon_ = epsilon->floats().front();
    return match_square(mean->input(0)) && last_axes(*mean) == axes_ && adds_no_axes(*epsilon);
  }

  /// d / root, or d * (1 / root)
  bool match_quotient(node_id root) {
    node_id divisor = root;
    node_id id = sole_successor(graph_, root);
    const bool inverted = id != none && is_op(*graph_.nodes()[id].proto, "Reciprocal");
    if (inverted) id = sole_successor(graph_, divisor = id);
    if (id == none || !is_op(*graph_.nodes()[id].proto, inverted ? "Mul" : "Div")) return false;
    members_.insert({divisor, id});
    const auto& node = graph_.nodes()[id];
    return match_deviation(node.input(inverted && node.input(0) == graph_.nodes()[divisor].output(0) ? 1 : 0));
  }

  /// The constant of a next node `op_type` that has one value for each normalized position, or `none`. It tells the
  /// lengths that inference did not find.
  value_id match_parameter(std::string_view op_type) {
    const node_id id = sole_successor(graph_, *members_.rbegin());
    if (id == none || !is_op(*graph_.nodes()[id].proto, op_type)) return none;
    const auto& node = graph_.nodes()[id];
    const value_id operand = node.input(known_.find(node.input(0)) != nullptr ? 0 : 1);
    const tensor* values = known_.find(operand);
    if (values == nullptr || values->type != type_ || values->rank() < axes_ || !adds_no_axes(*values)) return none;
    const shape last(values->dims.end() - std::ssize(dims_), values->dims.end());
    const auto agrees = [](auto given, auto length) { return length > 0 ? given == length : given > 1; };
    if (element_count(last) != values->size() || !std::ranges::equal(last, dims_, agrees)) return none;
    dims_ = last;
    members_.insert(id);
    return operand;
  }

  const graph& graph_;
  const constants& known_;
  const value_types& types_;
  std::set<node_id> members_;
  value_id x_ = none;
  std::size_t axes_ = 0;
  shape dims_;  ///< Of the normalized axes; 0 where unknown.
  element_type type_ = element_type::undefined;
  float epsilon_ = 0;
};

inline void fuse_layer_norms(const graph& input, const constants& known, const node_filter& allowed, builder& edit) {
  const value_types types(input);
  for (node_id id = 0; id < input.nodes().size(); ++id) {
    if (is_op(*input.nodes()[id].proto, "Sqrt")) layer_norm_match(input, known, types).fuse(id, allowed, edit);
  }
}

}  // namespace onnxq::detail
