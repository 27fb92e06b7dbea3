// The operator table.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "onnxq/rules/products.hpp"
#include "onnxq/rules/recurrent.hpp"
#include "onnxq/rules/static_rules.hpp"
#include "onnxq/rules/transformer.hpp"
#include "onnxq/rules/user_rules.hpp"

namespace onnxq::detail {

struct table_row {
  std::string_view op_type;
  /// Its weights, and its form with activations that are measured at run time. Null if it has no weights.
  std::optional<lowering> (*dynamic)(const site&);
  /// Its form with calibrated activations. Null if it has none.
  std::optional<static_form> (*calibrated)(const site&);
  std::string_view domain = {};
};

inline constexpr auto operator_table = std::to_array<table_row>({
    {"MatMul", rules::matmul, static_rules::product},
    {"Gemm", rules::matmul, static_rules::product},
    {"Conv", rules::conv, static_rules::conv},
    {"ConvTranspose", rules::conv, static_rules::conv},
    {"Gather", rules::gather, static_rules::gather},
    {"LSTM", rules::lstm, nullptr},
    {"GRU", rules::recurrent, nullptr},
    {"RNN", rules::recurrent, nullptr},
    {"Attention", rules::attention, nullptr, "com.microsoft"},
    {"EmbedLayerNormalization", rules::embed_layer_norm, nullptr, "com.microsoft"},
    {"Add", nullptr, static_rules::binary},
    {"Mul", nullptr, static_rules::binary},
    {"LeakyRelu", nullptr, static_rules::unary},
    {"Sigmoid", nullptr, static_rules::sigmoid},
    {"Softmax", nullptr, static_rules::softmax},
    {"AveragePool", nullptr, static_rules::average_pool},
    {"GlobalAveragePool", nullptr, static_rules::unary},
    {"Concat", nullptr, static_rules::concat},
    {"Where", nullptr, static_rules::where},
    {"Expand", nullptr, static_rules::mover},
    {"Flatten", nullptr, static_rules::mover},
    {"GatherElements", nullptr, static_rules::mover},
    {"MaxPool", nullptr, static_rules::mover},
    {"Reshape", nullptr, static_rules::mover},
    {"Slice", nullptr, static_rules::mover},
    {"Split", nullptr, static_rules::mover},
    {"Squeeze", nullptr, static_rules::mover},
    {"Tile", nullptr, static_rules::mover},
    {"Transpose", nullptr, static_rules::mover},
    {"Unsqueeze", nullptr, static_rules::mover},
    {"Resize", nullptr, static_rules::resize},
    {"Pad", nullptr, static_rules::pad},
    {"ArgMax", nullptr, static_rules::selector},
    {"TopK", nullptr, static_rules::selector},
    {"BatchNormalization", nullptr, static_rules::norm},
    {"InstanceNormalization", nullptr, static_rules::norm},
    {"LayerNormalization", nullptr, static_rules::norm},
    {"CumSum", nullptr, static_rules::cumulative},
    {"Clip", nullptr, static_rules::clip},
    {"Div", nullptr, static_rules::quotient},
    {"Max", nullptr, static_rules::variadic_unit},
    {"Min", nullptr, static_rules::variadic_unit},
    {"PRelu", nullptr, static_rules::variadic_unit},
    {"Sub", nullptr, static_rules::variadic_unit},
    {"Abs", nullptr, static_rules::unit},
    {"Cos", nullptr, static_rules::unit},
    {"DepthToSpace", nullptr, static_rules::unit},
    {"Elu", nullptr, static_rules::unit},
    {"Exp", nullptr, static_rules::unit},
    {"Gelu", nullptr, static_rules::unit},
    {"GlobalMaxPool", nullptr, static_rules::unit},
    {"HardSigmoid", nullptr, static_rules::unit},
    {"HardSwish", nullptr, static_rules::unit},
    {"LogSoftmax", nullptr, static_rules::unit},
    {"LpNormalization", nullptr, static_rules::unit},
    {"Neg", nullptr, static_rules::unit},
    {"ReduceMax", nullptr, static_rules::unit},
    {"ReduceMean", nullptr, static_rules::unit},
    {"ReduceMin", nullptr, static_rules::unit},
    {"ReduceSum", nullptr, static_rules::unit},
    {"Relu", nullptr, static_rules::unit},
    {"Sin", nullptr, static_rules::unit},
    {"SpaceToDepth", nullptr, static_rules::unit},
    {"Sqrt", nullptr, static_rules::unit},
    {"Tanh", nullptr, static_rules::unit},
});

/// A user's rule wins over the table. A row of nulls if neither has one for the node.
inline table_row rule_for(const proto::NodeProto& node, std::span<const operator_rule> of_user) {
  if (const operator_rule* rule = find_rule(of_user, node)) {
    if (rule->does == operator_rule::kind::matmul) return {rule->op_type, user_rules::matmul, user_rules::product};
    if (rule->does == operator_rule::kind::moves) return {rule->op_type, nullptr, static_rules::mover};
    return {rule->op_type, rule->weight ? user_rules::stored : nullptr, user_rules::computation};
  }
  for (const table_row& row : operator_table) {
    if (is_op(node, row.op_type, row.domain)) return row;
  }
  return {};
}

}  // namespace onnxq::detail
