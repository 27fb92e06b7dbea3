// The way through the stages: prepare, plan, emit.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "onnxq/emit/emit.hpp"
#include "onnxq/plan/planner.hpp"
#include "onnxq/prepare/prepare.hpp"

namespace onnxq {

struct quantized_model : model {
  onnxq::report report;
};

namespace detail {

inline quantized_model quantize_dynamically(model source, const recipe& wanted) {
  graph prepared = normalize(std::move(source));
  check_patterns(wanted, prepared);
  prepared = fold(std::move(prepared), [&](const proto::NodeProto& node) {
    // A node that folds into an included one need not be included itself.
    return rule_for(node) != nullptr ? reason_to_pass_over(wanted, node).empty() : !any_selects(wanted.excluded, node);
  });

  plan chosen = planner(prepared, wanted).make();
  if (const std::int64_t opset = least_opset<integer_ops>(chosen); opset > opset_of(prepared.model().skeleton)) {
    std::string obstacle;
    try {
      prepared = raise_to_opset_11(prepared);
    } catch (const error& cause) {
      obstacle = join("the model cannot be converted to opset ", opset, ": ", cause.what());
    }
    chosen = planner(prepared, wanted, obstacle).make();
  }
  model result = emit<integer_ops>(std::move(prepared), chosen);
  if (opset_of(result.skeleton) == 0 && !chosen.nodes.empty()) set_opset(result.skeleton, oldest_opset);
  return {std::move(result), std::move(chosen.report)};
}

}  // namespace detail

/// Decides and rewrites the graph, which is quick. The weights are quantized as the result is saved.
inline quantized_model quantize(model source, const recipe& wanted) {
  validate(wanted);
  std::string origin = source.origin;
  return detail::with_context([&] { return origin; },
                              [&] { return detail::quantize_dynamically(std::move(source), wanted); });
}

}  // namespace onnxq
