// The operator table: a user's rows, and the page that is made from it.
#include <cstdlib>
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

/// A node to show a rule, whose inputs are those of `page_cells`.
struct usual_node {
  std::string inputs;
  std::string remark = {};
};

std::vector<usual_node> usual_nodes(const detail::table_row& row) {
  if (row.dynamic == nullptr) return {{"x, w1"}};
  const std::map<std::string_view, std::vector<usual_node>> with_weights{
      {"MatMul", {{"x, w2"}, {"x, x", " of two activations"}}},
      {"Gemm", {{"x, w2"}, {"x, x", " of two activations"}}},
      {"Conv", {{"x, w3"}}},
      {"ConvTranspose", {{"x, w3"}}},
      {"Gather", {{"w2, x", " from a table"}, {"x, x", " from an activation"}}},
      {"LSTM", {{"x, w3, w3"}}},
      {"GRU", {{"x, w3, w3"}}},
      {"RNN", {{"x, w3, w3"}}},
      {"Attention", {{"x, w2, w1"}}},
      {"EmbedLayerNormalization", {{R"(x, "", w2, wb, "", w1, w1)"}}}};
  REQUIRE_MESSAGE(with_weights.contains(row.op_type), "add a usual node for ", row.op_type);
  return with_weights.at(row.op_type);
}

/// The cells for QDQ and QOperator. Where a node gets no calibrated activations, its lowering decides.
std::string static_cells(const std::optional<detail::static_form>& form, const detail::lowering& how) {
  using enum detail::static_form::role;
  std::string qdq_cell = how.weights.empty() ? "" : "Stored";
  std::string fused_cell = qdq_cell;
  if (how.integer && how.integer->is_static) fused_cell = how.integer->op_type;
  if (how.integer && how.integer->is_static && how.integer->domain.empty()) qdq_cell = fused_cell;
  if (!form || form->when == unit) return qdq_cell + " | " + fused_cell;

  if (form->when == on_request) {
    qdq_cell = how.weights.empty() ? "On request" : "Stored; on request";
  } else {
    qdq_cell = form->when == product ? "By default" : "On a path";
  }
  if (form->runs_on_codes) fused_cell = "Itself, on codes";
  if (form->fused) fused_cell = form->fused->op_type;
  if (form->fused_to_float && form->fused_to_float->op_type != fused_cell)
    fused_cell += " or " + form->fused_to_float->op_type;
  return qdq_cell + " | " + fused_cell;
}

/// What the rules of `row` say of a node, as the cells after its name.
std::string page_cells(const detail::table_row& row, const usual_node& node) {
  using namespace detail;
  const std::string outputs = row.op_type == "EmbedLayerNormalization" ? "y, mask" : "y";
  const graph whole(load(make_model(join("g (float[64, 64] x, float[1] w1, float[64, 64] w2, float[64, 64] wb, ",
                                         "float[1, 64, 64] w3) => (float[64, 64] y) {", outputs, " = ", row.op_type,
                                         "(", node.inputs, ") }"))));
  const graph::node& shown = whole.nodes().front();
  const constants known(whole);
  const value_types types(whole);
  const auto lower = [&](bool asked) {
    const rule_options options{
        .activation_products = asked, .integer_conv = asked, .longest_sum = longest_uncentred_sum};
    return (row.dynamic != nullptr ? row.dynamic({whole, shown, known, types, options}) : std::nullopt)
        .value_or(lowering{});
  };
  const lowering how = lower(false);
  std::string cells = how.weights.empty() ? "" : "Stored";
  if (how.integer) {
    cells = how.integer->op_type;
  } else if (const auto asked = lower(true).integer) {
    cells += (cells.empty() ? "" : "; ") + asked->op_type + " on request";
  }
  const auto form = row.calibrated != nullptr ? row.calibrated({whole, shown, known, types, {}}) : std::nullopt;
  cells += " | " + static_cells(form, how) + " | ";
  if (how.blocks.objection.empty()) cells += how.blocks.is_lookup ? "Lookup in blocks" : "Product in blocks";
  cells += " |";
  for (const auto& [name, runtime] : target_names) {
    if (form && std::ranges::count(runtime->operators, row.op_type) > 0) cells += join(" `", name, "`");
  }
  return cells;
}

/// Operators with the same cells share a line.
std::string page_table() {
  std::vector<std::pair<std::string, std::string>> lines;
  for (const detail::table_row& row : detail::operator_table) {
    for (const usual_node& node : usual_nodes(row)) {
      const std::string name = detail::join(row.domain, row.domain.empty() ? "" : ".", row.op_type, node.remark);
      const std::string cells = page_cells(row, node);
      const auto same = std::ranges::find(lines, cells, &std::pair<std::string, std::string>::second);
      if (same == lines.end()) {
        lines.emplace_back(name, cells);
      } else {
        same->first += ", " + name;
      }
    }
  }
  std::string table =
      "| Operator | Dynamic | Static QDQ | Static QOperator | Weight-only | Listed by |\n|---|---|---|---|---|---|\n";
  for (const auto& [names, cells] : lines) table += detail::join("| ", names, " | ", cells, " |\n");
  return table;
}

}  // namespace

TEST_CASE("docs/operators.md has the operator table") {
  const auto path = std::filesystem::path(SOURCE_ROOT) / "docs/operators.md";
  std::string page = test::read_file(path);
  const std::size_t first = page.find("| Operator | Dynamic |");
  REQUIRE(first != std::string::npos);
  page.replace(first, page.find("\n\n", first) + 1 - first, page_table());
  if (std::getenv("ONNXQ_REGENERATE") != nullptr) test::write_file(path, page);  // NOLINT(concurrency-mt-unsafe)
  CHECK_MESSAGE(test::read_file(path) == page, "it is stale; run ONNXQ_REGENERATE=1 ./dev test models");
}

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
