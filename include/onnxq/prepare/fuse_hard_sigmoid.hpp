// Replaces Clip(x + 3, 0, 6) / 6 by HardSigmoid(x), also with a factor in between, as in a spelled-out HardSwish.
// That halves the passes over the tensor, and needs no newer opset.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "onnxq/model/builder.hpp"
#include "onnxq/prepare/affine.hpp"
#include "onnxq/prepare/clamp.hpp"
#include "onnxq/prepare/value_types.hpp"

namespace onnxq::detail {

class hard_sigmoid_fuser {
 public:
  hard_sigmoid_fuser(const graph& input, const constants& known, const node_filter& allowed, builder& edit)
      : graph_(input), known_(known), allowed_(allowed), edit_(edit) {}

  void fuse(node_id clip) const {
    const auto& node = graph_.nodes()[clip];
    if (!is_op(*node.proto, "Clip") || clamp_bounds(node, known_) != value_range{0, 6} || !allowed_(*node.proto))
      return;
    const auto shift = scalar_step_before(graph_, known_, node.input(0));
    if (!shift || shift->gain != 1 || shift->offset != 3 || !allowed_(*graph_.nodes()[shift->node].proto)) return;

    node_id product = none;
    node_id last = next_after(clip);
    if (last != none && !divides_by_six(last) && is_op(*graph_.nodes()[last].proto, "Mul"))
      last = next_after(product = last);
    if (last == none || !divides_by_six(last)) return;
    if ((has_axes(shift->node) || has_axes(last)) && types_.rank(shift->input) == 0)
      return;  // the result would lose one

    const std::string& output = graph_.nodes()[last].proto->output(0);
    edit_.remove(clip);
    const place where = edit_.remove(last);
    proto::NodeProto& gate = edit_.add(where, "HardSigmoid", {graph_.values()[shift->input].name}, output);
    gate.set_name(node.proto->name());
    set_attribute(gate, "alpha", 1.0F / 6);
    if (product == none) return;
    gate.set_output(0, edit_.fresh(output, "gate"));
    edit_.remove(product);
    proto::NodeProto& gated = edit_.add(where, *graph_.nodes()[product].proto);
    gated.set_input(graph_.nodes()[product].input(0) == node.output(0) ? 0 : 1, gate.output(0));
    gated.set_output(0, output);
  }

 private:
  [[nodiscard]] node_id next_after(node_id id) const {
    const value_id output = graph_.nodes()[id].output(0);
    const node_id next = output != none ? graph_.sole_consumer(output) : none;
    return next != none && !edit_.is_removed(next) && allowed_(*graph_.nodes()[next].proto) ? next : none;
  }

  [[nodiscard]] bool has_axes(node_id step) const {
    const auto is_vector = [&](value_id id) { return known_.find(id) != nullptr && known_.find(id)->rank() > 0; };
    return std::ranges::any_of(graph_.nodes()[step].inputs, is_vector);
  }

  [[nodiscard]] bool divides_by_six(node_id id) const {
    const auto step = scalar_step_of(graph_, known_, id);
    return step && step->offset == 0 && std::abs((step->gain * 6) - 1) < 1e-6;
  }

  const graph& graph_;
  const constants& known_;
  value_types types_{graph_};
  const node_filter& allowed_;
  builder& edit_;
};

inline void fuse_hard_sigmoids(const graph& input, const constants& known, const node_filter& allowed, builder& edit) {
  const hard_sigmoid_fuser fuser(input, known, allowed, edit);
  for (node_id id = 0; id < input.nodes().size(); ++id) fuser.fuse(id);
}

}  // namespace onnxq::detail
