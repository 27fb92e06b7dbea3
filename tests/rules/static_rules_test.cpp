#include "support/models.hpp"
#include "support/recipes.hpp"

using namespace onnxq;
using test::count;
using test::make_model;
using test::quantized;

namespace {

std::size_t integer_products(const proto::ModelProto& model) {
  const auto executed = test::optimized(model);
  return count(executed, "QLinearMatMul") + count(executed, "MatMulIntegerToFloat") + count(executed, "QGemm") +
         count(executed, "QLinearConv");
}

}  // namespace

TEST_CASE("static products are right, and run as integers, in every layout") {
  const std::vector<std::string> graphs{
      "(float[8, 63] x, float[63, 40] w) => (float[8, 40] y) { y = MatMul(x, w) }",
      "(float[8, 63] x, float[63, 40] w, float[40] wb) => (float[8, 40] y) { h = MatMul(x, w) y = Add(wb, h) }",
      "(float[2, 8, 63] x, float[63, 40] w, float[40] wb) => (float[2, 8, 40] y) { h = MatMul(x, w) y = Add(h, wb) }",
      "(float[b, n, 63] x, float[40, 63] w, float[40] wb) => (float[b, n, 40] y) { t = Transpose(w) h = MatMul(x, t) y "
      "= Add(h, wb) }",
      "(float[8, 40] x, float[40, 40] w) => (float[8, 40] y) { h = MatMul(x, w) y = Add(h, x) }",
      "(float[63] x, float[63, 40] w) => (float[40] y) { y = MatMul(x, w) }",
      "(float[4, 8, 33] x, float[4, 33, 20] w) => (float[4, 8, 20] y) { y = MatMul(x, w) }",
      "(float[2, 63, 8] x, float[40, 63] w) => (float[2, 40, 8] y) { y = MatMul(w, x) }",
      "(float[51, 8] x, float[40, 51] w, float[1, 40] wb) => (float[8, 40] y) { y = Gemm<transA = 1, transB = 1, alpha "
      "= 0.5, beta = 3.0>(x, w, wb) }",
      "(float[8, 51] x, float[51, 40] w, float wb) => (float[8, 40] y) { y = Gemm(x, w, wb) }",
      "(float[8, 51] x, float[51, 40] w, float[8, 1] wb) => (float[8, 40] y) { y = Gemm<beta = 2.0>(x, w, wb) }",
      "(float[8, 51] x, float[51, 40] w, float[8, 40] c) => (float[8, 40] y) { y = Gemm<alpha = 2.0, beta = 0.5>(x, w, "
      "c) }",
      "(float[51, 8] x, float[51, 40] w, float[8] wb) => (float[40, 8] y) { y = Gemm<transA = 1, alpha = 2.0>(w, x, "
      "wb) }",
      "(float16[8, 51] x, float16[51, 40] w, float16[40] wb) => (float16[8, 40] y) { y = Gemm(x, w, wb) }",
      "(float[2, 9, 8, 8] x, float[12, 9, 3, 3] w, float[12] wb) => (float[2, 12, 6, 6] y) { y = Conv(x, w, wb) }",
      "(float[1, 14, 20] x, float[30, 7, 5] w) => (float[1, 30, 10] y) { y = Conv<group = 2, strides = [2], pads = [2, "
      "2]>(x, w) }",
      "(float16[1, 8, 4, 4, 4] x, float16[8, 8, 3, 3, 3] w, float16[8] wb) => (float16[1, 8, 2, 2, 2] y) { y = Conv(x, "
      "w, wb) }",
      "(float[1, 32, 6, 6] x, float[32, 1, 3, 3] w, float[32] wb) => (float[1, 32, 4, 4] y) { y = Conv<group = 32>(x, "
      "w, wb) }",
  };
  for (const std::string& text : graphs) {
    CAPTURE(text);
    const auto model = make_model("g " + text);
    const statistics gathered = test::calibrated(model, static_recipe());
    test::for_each_static_recipe([&](const recipe& chosen, double least_db) {
      const test::result result = quantized(model, chosen, gathered);
      CHECK((result.report.at(0).result == outcome::integer));
      CHECK(test::sqnr(model, result.model) > least_db);
    });
    test::for_each_format([&](const recipe& chosen) { CHECK(integer_products(test::checked(model, chosen)) == 1); });
  }
}

TEST_CASE("every other operator is right when it is asked for") {
  struct example {
    std::string op_type, nodes, fused;
  };
  const std::vector<example> examples{
      {"Add", "y = Add(x, z)", "QLinearAdd"},
      {"Add", "y = Add(wc, x)", "QLinearAdd"},
      {"Mul", "y = Mul(x, z)", "QLinearMul"},
      {"LeakyRelu", "y = LeakyRelu<alpha = 0.3>(x)", "QLinearLeakyRelu"},
      {"Sigmoid", "y = Sigmoid(x)", "QLinearSigmoid"},
      {"Softmax", "y = Softmax<axis = 1>(x)", "QLinearSoftmax"},
      {"AveragePool", "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>(x)",
       "QLinearAveragePool"},
      {"GlobalAveragePool", "y = GlobalAveragePool(x)", "QLinearGlobalAveragePool"},
      {"Concat", "y = Concat<axis = 1>(x, z, x)", "QLinearConcat"},
      {"Where", "c = Less(x, z) y = Where(c, x, z)", "QLinearWhere"},
      {"MaxPool", "y = MaxPool<kernel_shape = [2, 2]>(x)", "MaxPool"},
      {"Transpose", "y = Transpose(x)", "Transpose"},
      {"Reshape", "s = Constant<value_ints = [2, 1, -1, 3]>() y = Reshape(x, s)", "Reshape"},
      {"Squeeze", "a = Constant<value_ints = [0]>() u = Unsqueeze(x, a) y = Squeeze(u, a)", "Squeeze"},
      {"Flatten", "f = Flatten(x) a = Constant<value_ints = [0, 1]>() y = Unsqueeze(f, a)", "Flatten"},
      {"Slice", "a = Constant<value_ints = [1]>() b = Constant<value_ints = [3]>() y = Slice(x, a, b, b)", "Slice"},
      {"Split", "l, y = Split<axis = 1>(x)", "Split"},
      {"Gather", "i = Constant<value_ints = [3, 0]>() y = Gather<axis = 2>(x, i)", "Gather"},
      {"GatherElements", "i = ArgMax<axis = 2>(z) y = GatherElements<axis = 2>(x, i)", "GatherElements"},
      {"Expand", "s = Constant<value_ints = [2, 1, 1, 1]>() y = Expand(x, s)", "Expand"},
      {"Tile", "s = Constant<value_ints = [1, 1, 2, 1]>() y = Tile(x, s)", "Tile"},
      {"Resize", R"(s = Constant<value_floats = [1.0, 1.0, 2.0, 1.5]>() y = Resize<mode = "linear">(x, "", s))",
       "Resize"},
      {"Pad", "p = Constant<value_ints = [0, 0, 1, 1, 0, 0, 1, 1]>() y = Pad(x, p)", "Pad"},
      {"Pad",
       "p = Constant<value_ints = [0, 0, 1, 1, 0, 0, 1, 1]>() v = Constant<value_float = 9.0>() y = Pad(x, p, v)",
       "Pad"},
      {"Pad", R"(p = Constant<value_ints = [0, 0, 1, 1, 0, 0, 1, 1]>() y = Pad<mode = "reflect">(x, p))", "Pad"},
      {"TopK", "k = Constant<value_ints = [2]>() y, i = TopK(x, k)", ""},
      {"CumSum", "a = Constant<value_int = 3>() y = CumSum(x, a)", ""},
      {"ConvTranspose", "y = ConvTranspose(x, wk, wb)", ""},
      {"ConvTranspose", "b = Concat<axis = 0>(wb, wb) y = ConvTranspose<group = 2>(x, wk, b)", ""},
      {"InstanceNormalization", "y = InstanceNormalization(x, wp, wb)", ""},
      {"LayerNormalization", "t = Transpose<perm = [0, 2, 3, 1]>(x) y = LayerNormalization(t, wp, wb)", ""},
      {"BatchNormalization", "y = BatchNormalization(x, wp, wb, wb, wp)", ""},
  };
  for (const example& each : examples) {
    CAPTURE(each.nodes);
    const auto model = make_model(
        "g (float[1, 4, 6, 6] x, float[1, 4, 6, 6] z, float[4, 1, 1] wc, float[4] wp, float[4] wb, float[4, 4, 3, 3] "
        "wk)"
        " => (float[?, ?, ?, ?] y) {" +
        each.nodes + "}");
    const statistics gathered = test::calibrated(model, static_recipe());
    test::for_each_static_recipe([&](recipe chosen, double least_db) {
      chosen.nodes(each.op_type).quantize();
      if (chosen.format == model_format::qoperator && each.fused.empty() && each.op_type != "ConvTranspose") {
        CHECK_FAILS(quantized(model, chosen, gathered), "it has no integer operator");
        return;
      }
      const auto result = quantized(model, chosen, gathered).model;
      CHECK(test::sqnr(model, result) > least_db);
      if (chosen.format == model_format::qoperator && each.fused.empty()) return;
      CHECK(count(result, chosen.format == model_format::qdq ? each.op_type : each.fused) == 1);
      CHECK(count(result, "QuantizeLinear") >= 1);
    });
  }
}

TEST_CASE("a Softmax is right where its result is 1") {
  const auto peaked = make_model(
      "g (float[40, 3] x) => (float[40, 3] y) { k = Constant<value_float = 9.0>() a = Mul(x, k) y = Softmax(a) }");
  test::for_each_static_recipe([&](recipe chosen, double least_db) {
    chosen.nodes("*").quantize();
    CHECK(test::sqnr(peaked, quantized(peaked, chosen).model) > least_db - 3);
  });
  for (const std::string axis : {"1", "-2"}) {
    const auto single =
        make_model("g (float[4, 1, 8] x) => (float[4, 1, 8] y) { a = Add(x, x) s = Softmax<axis = " + axis +
                   ">(a) y = Add(s, x) }");
    test::for_each_format([&](recipe chosen) {
      chosen.nodes("*").quantize();
      CHECK(count(test::optimized(test::checked(single, chosen)), "QLinearSoftmax") == 0);
    });
  }
}

TEST_CASE("a product of two activations stays float if its sums could overflow") {
  // Only one of the inputs tells the length.
  for (const std::string inputs : {"float[2, 70000] x, float[n, 2] z", "float[2, n] x, float[70000, 2] z"}) {
    const auto model = make_model("g (" + inputs + ") => (float[2, 2] y) { y = MatMul(x, z) }");
    const std::vector<double> ones(140000, 1);
    const test::feeds largest{{"x", {element_type::float32, {2, 70000}, ones}},
                              {"z", {element_type::float32, {70000, 2}, ones}}};
    const statistics gathered = test::calibrated(model, static_recipe(), {test::as_sample(largest)});
    for (recipe chosen : {dynamic_recipe(), static_recipe<qdq>(), static_recipe<qoperator>()}) {
      chosen.activation_products = true;
      const test::result result = chosen.is_static() ? quantized(model, chosen, gathered) : quantized(model, chosen);
      CHECK(test::sqnr(model, result.model, largest) > 40);
    }
  }
}

TEST_CASE("ArgMax reads codes on request") {
  const auto model = make_model("g (float[50, 3] x) => (int64[50, 1] y) { y = ArgMax<axis = 1>(x) }");
  test::for_each_format([&](recipe chosen) {
    chosen.nodes("ArgMax").quantize();
    const auto result = quantized(model, chosen).model;
    CHECK(test::producer(result, test::producer(result, "y").input(0)).op_type() ==
          (chosen.format == model_format::qdq ? "DequantizeLinear" : "QuantizeLinear"));
    CHECK(test::sqnr(model, result) > 10);
  });
}

TEST_CASE("seeded random networks stay valid and close to float in every static recipe") {
  const std::array<std::string, 14> steps{"Conv<pads = [1, 1, 1, 1]>(@, wk, wb)",
                                          "Conv(@, w1)",
                                          "Conv(@, w1, wb)",
                                          "Relu(@)",
                                          "Clip(@, low, high)",
                                          "Add(@, $)",
                                          "Add(@, wc)",
                                          "LeakyRelu(@)",
                                          "MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(@)",
                                          "Transpose<perm = [0, 1, 3, 2]>(@)",
                                          "MatMul(@, wm)",
                                          "BatchNormalization(@, wp, wb, wb, wp)",
                                          "Tanh(@)",
                                          "AveragePool<kernel_shape = [2, 2], pads = [0, 0, 1, 1]>(@)"};
  unsigned seed = 0;
  test::for_each_static_recipe([&](recipe chosen, double least_db) {
    for (int round = 0; round < 8; ++round) {
      std::mt19937 random(++seed);
      std::string body = "v0 = Conv(x, w1)";
      for (unsigned at = 0; at < 6; ++at) {
        std::string step = steps[random() % steps.size()];
        if (const auto other = step.find('$'); other != std::string::npos)
          step.replace(other, 1, "v" + std::to_string(random() % (at + 1)));
        body += detail::join(" v", at + 1, " = ", step.replace(step.find('@'), 1, "v" + std::to_string(at)));
      }
      CAPTURE(body);
      CAPTURE(round);
      const auto model =
          make_model(detail::join("g (float[1, 16, 16, 16] x, float[16, 16, 3, 3] wk, float[16, 16, 1, 1] w1, "
                                  "float[16] wb, float[16] wp, float[16, 1, 1] wc, float[16, 16] wm)"
                                  " => (float[1, 16, 16, 16] v6, float[1, 16, 16, 16] v",
                                  random() % 6, ") <float low = {-1.0}, float high = {6.0}> {", body, "}"));
      chosen.forced.assign(round % 2, "*");
      CHECK(test::sqnr(model, quantized(model, chosen).model) > least_db - 8);
    }
  });
}
