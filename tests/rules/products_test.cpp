#include <cstdlib>

#include "support/models.hpp"
#include "support/recipes.hpp"

using namespace onnxq;
using test::checked;
using test::count;
using test::make_model;
using test::optimized;

TEST_CASE("a MatMul and its bias fuse into one integer kernel") {
  for (const std::string add : {"Add(h, wb)", "Add(wb, h)"}) {
    const auto model = checked(make_model(
        "g (float[b, n, 64] x, float[64, 96] w, float[96] wb) => (float[b, n, 96] y) { h = MatMul(x, w) y = " + add +
        "}"));
    REQUIRE(optimized(model).graph().node_size() == 1);
    CHECK(optimized(model).graph().node(0).op_type() == "DynamicQuantizeMatMul");
  }
}

TEST_CASE("MatMul is right for every rank, side and recipe") {
  const std::vector<std::array<std::string, 4>> cases{
      {"[5, 63] x", "[63, 40] w", "x, w", "[5, 40]"},
      {"[63] x", "[63, 40] w", "x, w", "[40]"},
      {"[4, 16, 33] x", "[4, 33, 48] w", "x, w", "[4, 16, 48]"},
      {"[16, 33] x", "[2, 3, 33, 20] w", "x, w", "[2, 3, 16, 20]"},
      {"[33] x", "[12, 33, 12] w", "x, w", "[12, 12]"},
      {"[2, 63, 40] x", "[40, 63] w", "w, x", "[2, 40, 40]"},
      {"[3, 63, 40] x", "[3, 20, 63] w", "w, x", "[3, 20, 40]"},
      {"[63] x", "[40, 63] w", "w, x", "[40]"},
      {"[40, 300] x", "[300, 1] w", "x, w", "[40, 40]"},
  };
  test::for_each_recipe([&](const recipe& chosen) {
    for (const auto& [x, w, operands, y] : cases) {
      const std::string inputs =
          detail::join("float", x, ", float", w, ", float", y.ends_with("40]") ? "[40]" : "[1]", " wb");
      CAPTURE(inputs);
      checked(make_model(
                  detail::join("g (", inputs, ") => (float", y, " y) { h = MatMul(", operands, ") y = Add(h, wb) }")),
              chosen, 28);
    }
  });
}

TEST_CASE("Gemm is right for every transpose, factor and bias") {
  const std::array<std::string, 6> biases{
      "", "float[40] wc", "float wc", "float[24, 1] wc", "float[24, 40] wc", "float[40] c"};
  for (unsigned bits = 0; bits < 8 * biases.size(); ++bits) {
    const bool trans_a = (bits & 1U) != 0;
    const bool trans_b = (bits & 2U) != 0;
    const std::string a = (bits & 4U) != 0 ? "w" : "x";
    const std::string b = (bits & 4U) != 0 ? "x" : "w";
    const std::string& bias = biases[bits / 8];
    const std::string text =
        detail::join("g (float", trans_a ? "[51, 24] " : "[24, 51] ", a, ", float", trans_b ? "[40, 51] " : "[51, 40] ",
                     b, bias.empty() ? "" : ", " + bias,
                     ") => (float[24, 40] y) { y = Gemm<alpha = 0.5, beta = 3.0, transA = ", trans_a ? 1 : 0,
                     ", transB = ", trans_b ? 1 : 0, ">(", a, ", ", b,
                     bias.empty() ? "" : "," + bias.substr(bias.rfind(' ')), ") }");
    CAPTURE(text);
    const auto model = make_model(text);
    const auto result = test::quantized(model).model;
    CHECK(test::sqnr(model, result) > 32);
    CHECK(count(result, "MatMulInteger") == 1);
  }
}

TEST_CASE("a transposed weight is stored transposed, whatever its size") {
  test::for_each_recipe([](const recipe& chosen) {
    auto model = make_model("g (float[3, 50] x, float[37, 50] w) => (float[3, 37] y) { y = Gemm<transB = 1>(x, w) }");
    *model.mutable_graph()->add_value_info() = make_model("g (float[37, 50] v) => () {}").graph().input(0);
    model.mutable_graph()->mutable_value_info(0)->set_name("w");
    CHECK(count(checked(model, chosen, 28), "Transpose") == 0);
  });
  const auto large = make_model(
      "g (float[3, 2049] x, float[2, 2101, 2049] w) => (float[2, 3, 2101] y) { t = Transpose<perm = [0, 2, 1]>(w) y = "
      "MatMul(x, t) }");
  const quantized_model result = quantize(load(large), dynamic_recipe(asymmetric<uint8>{}, asymmetric<uint8>{}));
  CHECK(test::sqnr(large, result.to_proto()) > 35);
  CHECK((result.to_bytes(1) == result.to_bytes(3)));
}

TEST_CASE("products of two activations are quantized on request only") {
  const auto model = make_model(R"(<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
    g (float[16, 64] x, int32[4, 4] n, float[64, 64] w) => (float[16, 16] y, int32[4, 4] m) {
      u = com.microsoft.Gelu(x)
      q = MatMul(u, w)
      k = Tanh(q)
      y = Gemm<transB = 1, alpha = 0.125>(q, k)
      m = MatMul(n, n)
    })");
  CHECK(count(checked(model), "MatMulInteger") == 1);
  test::for_each_recipe([&](recipe chosen) {
    chosen.activation_products = true;
    CHECK(count(checked(model, chosen, 28), "MatMulInteger") == 2);
  });
}

TEST_CASE("an activation of all zeros gives zeros") {
  const auto model = test::perceptron();
  test::feeds zeros = test::random_feeds(model, 0);
  std::ranges::fill(zeros["x"].values, 0);
  test::for_each_recipe(
      [&](const recipe& chosen) { CHECK(std::isinf(test::sqnr(model, test::quantized(model, chosen).model, zeros))); });
}

TEST_CASE("a sum that could overflow int32 stays in float") {
  auto model = make_model("g (float[1, 140000] x, float[140000, 2] w) => (float[1, 2] y) { y = MatMul(x, w) }");
  test::edit_weight(model, "w", [](std::size_t, float) { return 1.0F; });
  test::feeds ones = test::random_feeds(model, 0);
  std::ranges::fill(ones["x"].values, 1);
  CHECK(test::sqnr(model, test::quantized(model).model, ones) > 40);
}

TEST_CASE("16-bit float models keep their types") {
  const std::string text = R"(g (T[16, 64] x, T[64, 64] w1, T[32, 64] w2, T[32] wb) => (T[16, 32] y) {
    h = MatMul(x, w1)
    y = Gemm<transB = 1>(h, w2, wb)
  })";
  const auto in_type = [&](const std::string& type) {
    std::string typed = text;
    for (std::size_t at = 0; (at = typed.find("T[", at)) != std::string::npos;) typed.replace(at, 1, type);
    return make_model(typed);
  };
  checked(in_type("float16"));
  // ONNX Runtime has no bfloat16 MatMul, so the float32 model of the same weights is the reference.
  test::feeds inputs = test::random_feeds(in_type("float"), 0);
  const auto expected = test::run(in_type("float"), inputs);
  inputs["x"].type = element_type::bfloat16;
  auto actual = test::run(test::quantized(in_type("bfloat16")).model, inputs);
  CHECK((std::exchange(actual[0].type, element_type::float32) == element_type::bfloat16));
  CHECK(test::sqnr(expected, actual) > 30);
  CHECK(test::quantized(in_type("double")).report.at(0).reason == "its weight is float64");
}

TEST_CASE("convolutions store 8 bits and run as the float ones did") {
  const std::vector<std::string> graphs{
      "g (float[2, 24, 8, 8] x, float[32, 24, 3, 3] w, float[32] wb) => (float[2, 32, 6, 6] y) { y = Conv(x, w, wb) }",
      "g (float[1, 14, 20] x, float[30, 7, 5] w) => (float[1, 30, 10] y) { y = Conv<group = 2, strides = [2], pads = "
      "[2, 2]>(x, w) }",
      "g (float16[1, 8, 4, 4, 4] x, float16[8, 8, 3, 3, 3] w, float16[8] wb) => (float16[1, 8, 2, 2, 2] y) { y = "
      "Conv(x, w, wb) }",
      "g (float[1, 16, 5, 5] x, float[3, 3, 16, 24] w) => (float[1, 24, 3, 3] y) { t = Transpose<perm = [3, 2, 0, "
      "1]>(w) y = Conv(x, t) }",
      "g (float[1, 24, 4, 4] x, float[24, 10, 3, 3] w) => (float[1, 10, 6, 6] y) { y = ConvTranspose(x, w) }",
      "g (float[1, 24, 4, 4] x, float[24, 10, 3, 3] w) => (float[1, 30, 6, 6] y) { y = ConvTranspose<group = 3>(x, w) "
      "}",
      "g (float[1, 64, 4, 4] x, float[64, 1, 3, 3] w) => (float[1, 64, 6, 6] y) { y = ConvTranspose<group = 64>(x, w) "
      "}",
  };
  for (const std::string& text : graphs) {
    CAPTURE(text);
    const auto model = make_model(text);
    const auto executed = optimized(checked(model, dynamic_recipe(), 40));
    CHECK(count(executed, "Mul") + count(executed, "ConvInteger") == 0);
    test::for_each_recipe([&](recipe chosen) {
      chosen.integer_conv = chosen.activations.type() == element_type::uint8;
      const bool integer = chosen.integer_conv && count(model, "Conv") == 1;
      CHECK(count(checked(model, chosen, 28), "ConvInteger") == (integer ? 1 : 0));
    });
  }
}

TEST_CASE("each channel keeps its precision beside far larger, tiny or zero ones") {
  for (const std::string op : {"Conv", "ConvTranspose"}) {
    auto model =
        make_model("g (float[1, 16, 5] x, float[16, 16, 3] w) => (float[1, 16, ?] y) { y = " + op + "(x, w) }");
    const auto gain = [](std::size_t channel) {
      return channel == 0 ? 0 : std::pow(10.0F, 4 - static_cast<float>(channel));
    };
    test::edit_weight(model, "w",
                      [&](std::size_t at, float value) { return value * gain(op == "Conv" ? at / 48 : at / 3 % 16); });
    const test::feeds inputs = test::random_feeds(model, 0);
    auto expected = test::run(model, inputs);
    auto actual = test::run(checked(model), inputs);
    for (std::vector<double>* values : {&expected[0].values, &actual[0].values}) {
      const std::size_t width = values->size() / 16;
      for (std::size_t at = width; at < values->size(); ++at) (*values)[at] /= gain(at / width);
    }
    CHECK(test::sqnr(expected, actual) > 38);
  }
}

// tests/cross.sh runs this on an emulated CPU without VNNI, where the control must fail.
TEST_CASE("large weights and activations do not saturate") {
  const std::string contrib = R"(<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>)";
  const std::vector<std::string> graphs{
      "g (float[16, 127] x, float[127, 96] w) => (float[16, 96] y) { y = MatMul(x, w) }",
      "g (float[16, 127] x, float[96, 127] w) => (float[16, 96] y) { y = Gemm<transB = 1>(x, w) }",
      "g (float[3, 16, 33] x, float[3, 33, 48] w) => (float[3, 16, 48] y) { y = MatMul(x, w) }",
      "g (float[33, 16] x, float[48, 33] w) => (float[48, 16] y) { y = MatMul(w, x) }",
      "g (float[1, 14, 6, 6] x, float[16, 7, 3, 3] w) => (float[1, 16, 4, 4] y) { y = Conv<group = 2>(x, w) }",
      "g (float[1, 16, 6, 6] x, float[32, 16, 3, 3] w) => (float[1, 32, 4, 4] y) { y = Conv(x, w) }",
      "g (float[1, 4, 9, 9] x, float[16, 1, 5, 5] w) => (float[1, 16, 5, 5] y) { y = Conv<group = 4>(x, w) }",
      R"(g (float[2, 4, 33] x, float[1, 64, 33] w, float[1, 64, 16] wr) => (float[2, 1, 4, 16] y) { y = LSTM<hidden_size = 16>(x, w, wr) })",
      contrib +
          "g (float[1, 8, 32] x, float[32, 96] w, float[96] wb) => (float[1, 8, 32] y) { y = "
          "com.microsoft.Attention<num_heads = 2>(x, w, wb) }",
  };
  for (const std::string& text : graphs) {
    CAPTURE(text);
    auto model = make_model(text);
    test::edit_weight(model, "w",
                      [](std::size_t, float value) { return (value > -0.15F ? 0.03F : -0.03F) + (value / 100); });
    test::feeds inputs = test::random_feeds(model, 0);
    for (double& value : inputs["x"].values) value = 1 - std::fmod(std::fabs(value), 0.4);
    for (recipe chosen : {dynamic_recipe(), dynamic_recipe(asymmetric<uint8>{}, symmetric<int8>{}, per_tensor),
                          dynamic_recipe(asymmetric<uint8>{}, asymmetric<int8>{})}) {
      chosen.integer_conv = true;
      CHECK(test::sqnr(model, test::quantized(model, chosen).model, inputs) > 33);
    }
    const statistics gathered = test::calibrated(model, static_recipe(), {test::as_sample(inputs)});
    for (const recipe& chosen : {static_recipe(), static_recipe<qoperator>(),
                                 static_recipe(asymmetric<int8>{}, symmetric<int8>{}, per_tensor)}) {
      CHECK(test::sqnr(model, test::quantized(model, chosen, gathered).model, inputs) > 33);
    }
    if (text.find("Conv") != std::string::npos &&
        std::getenv("ONNXQ_CPU_SATURATES") != nullptr) {  // NOLINT(concurrency-mt-unsafe)
      const recipe control = static_recipe(asymmetric<uint8>{}, symmetric<int8>{.pair_safe = false});
      CHECK(test::sqnr(model, test::quantized(model, control, gathered).model, inputs) < 20);
    }
    const bool uses_int8 = text.find("Conv") == std::string::npos && text.find("(w, x)") == std::string::npos;
    if (uses_int8 && std::getenv("ONNXQ_CPU_SATURATES") != nullptr) {  // NOLINT(concurrency-mt-unsafe)
      const recipe control = dynamic_recipe(asymmetric<uint8>{}, symmetric<int8>{.pair_safe = false});
      CHECK(test::sqnr(model, test::quantized(model, control).model, inputs) < 20);
    }
  }
}

TEST_CASE("a bias that widens the product still does") {
  checked(
      make_model("g (float[4, 64] x, float[64, 32] w, float[1, 1, 32] wb) => (float[1, 4, 32] y) { h = MatMul(x, w) y "
                 "= Add(h, wb) }"));
  checked(make_model("g (float[2, 4, 64] x, float[64, 1] z, float[8] wb) => (float[2, 4, 8] y) { h = MatMul(x, z) y = "
                     "Add(h, wb) }"),
          {.activation_products = true});
  const auto long_sum = make_model("g (float[2, 40000] x, float[40000, 2] z) => (float[2, 2] y) { y = MatMul(x, z) }");
  CHECK(count(checked(long_sum, {.activation_products = true}), "MatMulInteger") == 0);
}

TEST_CASE("a bias that only the runtime folds still adds its axes") {
  test::checked(test::make_model(R"(g (float[4, 32] x, float[32, 16] w, float[16] wb) => (float[1, 4, 16] y)
    <int64[3] dims = {1, 1, 16}> { h = MatMul(x, w) b = Expand(wb, dims) y = Add(h, b) })"));
}
