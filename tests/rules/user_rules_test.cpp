#include <onnxq/json/recipe_file.hpp>
#include <onnxq/onnxruntime.hpp>

#include "support/models.hpp"
#include "support/recipes.hpp"

using namespace onnxq;
using test::count;
using test::make_model;
using test::quantized;

namespace {

recipe with_rule(recipe chosen, operator_rule rule) {
  chosen.rules.push_back(std::move(rule));
  return chosen;
}

/// Only the first of its two Einsum nodes is a MatMul.
proto::ModelProto einsum_model() {
  return make_model(R"(g (float[2, 8, 64] x, float[64, 64] w1, float[64, 64] w2) => (float[2, 8, 64] y) {
    [plain] h = Einsum<equation = "bti,io->bto">(x, w1)
    [flipped] y = Einsum<equation = "bti,oi->bto">(h, w2) })");
}

operator_rule einsum_rule() {
  return {.op_type = "Einsum", .does = operator_rule::kind::matmul, .only_if = [](const proto::NodeProto& node) {
            return node.attribute(0).s() == "bti,io->bto";
          }};
}

}  // namespace

TEST_CASE("a user's product runs in integers in every mode") {
  const auto model = einsum_model();
  const std::vector<std::tuple<recipe, std::string, double>> modes{
      {dynamic_recipe(), "DynamicQuantizeMatMul", 30},
      {static_recipe<qdq>(), "MatMulIntegerToFloat", 30},
      {static_recipe<qoperator>(), "MatMulIntegerToFloat", 30},
      {weight_only_recipe(), "MatMulNBits", 18}};
  for (const auto& mode : modes) {
    const auto& [usual, kernel, least_db] = mode;
    CAPTURE(std::get<1>(mode));
    CHECK(quantized(model, usual).report.empty());
    const recipe chosen = with_rule(usual, einsum_rule());
    const auto result = quantized(model, chosen).model;
    CHECK(test::sqnr(model, result) > least_db);
    CHECK(count(result, "Einsum") == 1);
    CHECK(count(test::optimized(result), kernel) == 1);

    const auto on_samples = quantize(load(model), chosen, ort_runner{}, test::random_samples(model));
    CHECK(on_samples.check.sqnr.at("y") == doctest::Approx(test::sqnr(model, on_samples.to_proto())).epsilon(0.1));
  }
}

TEST_CASE("a user's operator stores its weight, and gets pairs on request") {
  // The weight comes first, and another float input needs a cast where the node computes in float32.
  for (const std::string type : {"float", "float16"}) {
    CAPTURE(type);
    const auto model =
        make_model(detail::join("g (", type, "[8, 64] x, ", type, "[64, 32] w, ", type, "[32] wg) => (", type,
                                R"([8, 32] y) { y = Einsum<equation = "io,bi,o->bo">(w, x, wg) })"));
    const operator_rule rule{.op_type = "Einsum", .activations = {1}, .weight = 0, .axis = -1};
    for (const recipe& usual : {dynamic_recipe(), static_recipe<qdq>(), static_recipe<qoperator>()}) {
      CHECK((quantized(model, with_rule(usual, rule)).report.at(0).result == outcome::stored));
      CHECK(count(test::checked(model, with_rule(usual, rule)), "QuantizeLinear") == 0);
    }
    CHECK(quantized(model, with_rule(weight_only_recipe(), rule)).report.at(0).reason == "it has no weight-only form");
    recipe chosen = with_rule(static_recipe(), rule);
    chosen.nodes("Einsum").quantize();
    const auto result = test::checked(model, chosen);
    CHECK(count(result, "QuantizeLinear") == 2);
    CHECK(count(result, "DequantizeLinear") == 3);
  }
}

TEST_CASE("a user's operator that moves values stays on codes between convolutions") {
  const auto model = make_model(R"(g (float[2, 16, 8, 8] x, float[16, 16, 3, 3] w) => (float[2, 16, 4, 4] y)
    <int64[2] n = {16, 9}> { a = Conv(x, w)  b = ReverseSequence<batch_axis = 0, time_axis = 1>(a, n)  y = Conv(b, w) })");
  const operator_rule rule{.op_type = "ReverseSequence", .does = operator_rule::kind::moves};
  CHECK(count(test::checked(model, static_recipe<qoperator>(), 25), "QuantizeLinear") == 2);
  CHECK(count(test::checked(model, with_rule(static_recipe<qoperator>(), rule), 25), "QuantizeLinear") == 1);
  test::checked(model, with_rule(static_recipe<qdq>(), rule), 25);
}

TEST_CASE("a user's fused operator gets its operands and attributes") {
  const auto sum = make_model("g (float[8, 64] x, float[8, 64] z) => (float[8, 64] y) { y = Sum(x, z) }");
  recipe chosen = with_rule(
      static_recipe<qoperator>(),
      {.op_type = "Sum", .activations = {0, 1}, .fused_op_type = "QLinearAdd", .fused_domain = "com.microsoft"});
  chosen.nodes("*").quantize();
  CHECK(count(test::checked(sum, chosen), "QLinearAdd") == 1);

  // It also replaces a row of the table.
  const auto conv = make_model(R"(g (float[1, 16, 8, 8] x, float[12, 16, 3, 3] w) => (float[1, 12, 3, 3] y) {
    y = Conv<strides = [2, 2]>(x, w) })");
  chosen.rules = {{.op_type = "Conv", .weight = 1, .fused_op_type = "QLinearConv"}};
  chosen.effort = effort::fast;  // or the Conv would gain a bias
  CHECK(count(test::checked(conv, chosen), "QLinearConv") == 1);
  chosen.rules.push_back({.op_type = "Conv", .weight = 1});
  CHECK(count(test::checked(conv, chosen), "QLinearConv") == 0);
}

TEST_CASE("a user's rule is for one domain") {
  const auto model = make_model(R"(<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
    g (float[1, 16, 8, 8] x, float[12, 16, 3, 3] w) => (float[1, 12, 3, 3] y) {
    y = com.microsoft.FusedConv<strides = [2, 2], activation = "Relu">(x, w) })");
  test::checked(model, with_rule(dynamic_recipe(), {.op_type = "FusedConv", .domain = "com.microsoft", .weight = 1}));
  CHECK(quantized(model, with_rule(dynamic_recipe(), {.op_type = "FusedConv", .weight = 1})).report.empty());
}

TEST_CASE("a rule that cannot apply is an error") {
  const auto model = einsum_model();
  const auto with = [&](const operator_rule& rule) { return quantized(model, with_rule(dynamic_recipe(), rule)); };
  CHECK_FAILS(with({}), "needs the name of its operator");
  CHECK_FAILS(with({.op_type = "Einsum", .weight = 0}), "none twice");
  CHECK_FAILS(with({.op_type = "Einsum", .activations = {-1}}), "counting from 0");
  CHECK_FAILS(with({.op_type = "Einsum", .does = operator_rule::kind::moves, .weight = 1}), "only the kind");
  CHECK_FAILS(with({.op_type = "Einsum", .weight = 1, .axis = 2}), "axis 2 is out of range");
  CHECK_FAILS(quantized(test::perceptron(),
                        with_rule(dynamic_recipe(), {.op_type = "Relu", .does = operator_rule::kind::matmul})),
              "has two inputs and one output");
  const test::scratch_folder folder;
  CHECK_FAILS(save_recipe(with_rule(dynamic_recipe(), einsum_rule()), folder / "recipe.json"), "cannot be saved");
}
