#include <limits>

#include "support/models.hpp"
#include "support/recipes.hpp"

using namespace onnxq;
using test::checked;
using test::count;
using test::make_model;
using test::producer;
using test::quantized;

namespace {

/// `nodes` between two convolutions, from "a" to "b".
proto::ModelProto between_convs(const std::string& nodes, const std::string& more_outputs = "", int opset = 17) {
  return make_model(
      "g (float[1, 16, 8, 8] x, float[16, 16, 3, 3] w1, float[16, 16, 3, 3] w2, float[16] wb) => (float[1, 16, ?, ?] "
      "y" +
          more_outputs + ") { [first] a = Conv<pads = [1, 1, 1, 1]>(x, w1, wb) " + nodes +
          " [second] y = Conv(b, w2) }",
      opset);
}

std::string clip(const std::string& low, const std::string& high) {
  return "l = Constant<value_float = " + low + ">() h = Constant<value_float = " + high + ">() b = Clip(a, l, h)";
}

/// The scales of the DequantizeLinear that gives input `slot` of the node `node_name`, in a QDQ model.
std::vector<float> scales_into(proto::ModelProto model, const std::string& node_name, int slot) {
  const auto node =
      std::ranges::find_if(model.graph().node(), [&](const auto& each) { return each.name() == node_name; });
  REQUIRE((node != model.graph().node().end()));
  return test::floats_of(test::initializer(model, producer(model, node->input(slot)).input(1)));
}

std::string reason_for(const test::result& result, const std::string& name) {
  const auto line = std::ranges::find(result.report, name, &node_report::name);
  REQUIRE((line != result.report.end()));
  return line->reason;
}

}  // namespace

TEST_CASE("a residual network runs in integers from its first convolution to its last product") {
  const auto model =
      make_model(R"(g (float[2, 16, 8, 8] x, float[16, 16, 3, 3] w1, float[16, 16, 3, 3] w2, float[16] wb, float[16] wp,
                                      float[20, 16] w3) => (float[2, 20] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w1)
    n = BatchNormalization(a, wp, wb, wb, wp)
    r = Relu(n)
    b = Conv<pads = [1, 1, 1, 1]>(r, w2, wb)
    s = Add(b, x)
    t = Relu(s)
    m = MaxPool<kernel_shape = [2, 2]>(t)
    p = GlobalAveragePool(m)
    f = Flatten(p)
    l = Gemm<transB = 1>(f, w3)
    y = Tanh(l)
  })");
  test::for_each_format([&](const recipe& chosen) {
    const auto executed = test::optimized(checked(model, chosen, 25));
    CHECK(count(executed, "QuantizeLinear") == 1);
    CHECK(count(executed, "DequantizeLinear") + count(executed, "Relu") == 0);
    CHECK(count(executed, "QLinearAdd") == 1);
  });
}

TEST_CASE("a Relu or Clip goes only where saturation does the same") {
  test::for_each_format([](recipe chosen) {
    const auto remains = [&](const proto::ModelProto& model) {
      const auto result = checked(model, chosen, 27);
      return count(result, "Relu") + count(result, "Clip") == 1;
    };
    CHECK_FALSE(remains(between_convs("b = Relu(a)")));
    CHECK_FALSE(remains(between_convs(clip("0.0", "1.5"))));
    CHECK_FALSE(remains(between_convs(clip("-1.0", "100.0"))));
    CHECK(remains(between_convs(clip("0.5", "2.0"))));
    CHECK(remains(between_convs("b = Relu(a)", ", float[1, 16, 8, 8] a")));
    CHECK(remains(between_convs("r = Relu(a) b = Add(r, a)")));
    chosen.activations = symmetric<int8>{};
    CHECK(remains(between_convs("b = Relu(a)")));
    chosen.activations = asymmetric<uint8>{};
    chosen.keep_activations = true;
    CHECK(remains(between_convs("b = Relu(a)")));
  });
}

TEST_CASE("a bias has the scale of its own use, and never overflows") {
  auto model = make_model(
      R"(g (float[1, 16, 5, 5] x, float[16, 16, 3, 3] w, float[16] wb) => (float[1, 16, 3, 3] y, float[1, 16, 3, 3] z) {
    [first] y = Conv(x, w, wb)
    t = Tanh(x)
    [second] z = Conv(t, w, wb)
  })");
  test::edit_weight(model, "w", [](std::size_t at, float value) {
    return value * std::array{0.0F, 1e-9F, 1e-30F, 0.02F}[at / 144 % 4];
  });
  test::edit_weight(model, "wb", [](std::size_t, float value) { return value * 10; });
  test::for_each_format(
      [&](const recipe& chosen) { CHECK(test::count_weights(checked(model, chosen, 35), element_type::int8) == 1); });
  const auto result = checked(model, static_recipe(asymmetric<uint16>{}, symmetric<int16>{}), 70);
  for (const std::string name : {"first", "second"}) {
    std::vector<float> expected = scales_into(result, name, 1);
    for (float& scale : expected) scale *= scales_into(result, name, 0).front();
    CHECK(scales_into(result, name, 2) == expected);
  }
  recipe fixed = static_recipe();
  fixed.tensors("w").params({{1e-12F, 0}});
  CHECK_FAILS(quantized(model, fixed), "does not fit int32");

  auto broken =
      make_model("g (float[8, 64] x, float[64, 64] w, float[64] wb) => (float[8, 64] y) { y = Gemm(x, w, wb) }");
  statistics gathered = test::calibrated(broken, static_recipe());
  gathered.model.clear();
  test::edit_weight(broken, "wb", [](std::size_t at, float value) { return at == 3 ? std::nanf("") : value; });
  CHECK_FAILS(quantized(broken, static_recipe(), gathered), "the bias 'wb' of the weight 'w' holds NaN");
}

TEST_CASE("a branch of zeros and samples that are empty do no harm") {
  auto model = between_convs("z = Conv<pads = [1, 1, 1, 1]>(x, w2) b = Add(a, z)");
  test::edit_weight(model, "w1", [](std::size_t, float) { return 0.0F; });
  test::for_each_format([&](const recipe& chosen) { checked(model, chosen, 27); });

  const auto open = make_model("g (float[n, 64] x, float[64, 64] w) => (float[n, 64] y) { y = MatMul(x, w) }");
  std::vector<sample> samples = test::random_samples(open);
  samples.push_back({{"x", {element_type::float32, {0, 64}}}});
  CHECK(test::sqnr(open, quantized(open, static_recipe(), test::calibrated(open, static_recipe(), samples)).model) >
        30);
}

TEST_CASE("masks, values that are not finite and uneven joins stay float, even when all is asked for") {
  test::for_each_format([](recipe chosen) {
    chosen.nodes("*").quantize();
    // No sample masks anything, so only the structure tells.
    const auto attention =
        make_model(R"(g (float[8, 64] x, float[8] mask, float[64, 8] w1, float[8, 64] w2) => (float[8, 64] y) {
      s = MatMul(x, w1)
      [masking] m = Add(s, mask)
      p = Softmax(m)
      y = MatMul(p, w2)
    })");
    test::feeds inputs = test::random_feeds(attention, 0);
    inputs["mask"].values.assign(8, 0);
    const auto masked = quantized(attention, chosen, test::calibrated(attention, chosen, {test::as_sample(inputs)}));
    CHECK(reason_for(masked, "masking") == "it carries an attention mask");
    inputs["mask"].values.back() = std::numeric_limits<float>::lowest();
    CHECK(test::sqnr(attention, masked.model, inputs) > 20);

    const auto infinite = between_convs("r = Relu(a) l = Log(r) [doubling] d = Add(l, l) b = Exp(d)");
    CHECK(reason_for(quantized(infinite, chosen), "doubling") == "its values are not finite");

    const auto joined = make_model(R"(g (float[8, 32] x, float[64, 16] w) => (float[8, 16] y) <float k = {640.0}> {
      big = Mul(x, k)
      [joining] j = Concat<axis = 1>(big, x)
      [reading] y = MatMul(j, w)
    })");
    const auto result = quantized(joined, chosen);
    CHECK(reason_for(result, "joining") == "it joins values of very different sizes");
    CHECK(reason_for(result, "reading") == "it joins values of very different sizes");
  });
}

TEST_CASE("by default, nodes after the last product and around MatMuls stay float") {
  const auto model = make_model(
      R"(g (float[1, 16, 8, 8] x, float[16, 16, 1, 1] w1, float[64, 64] w2) => (float[1, 16, 8, 8] y, float[16, 64] z) {
    a = Conv(x, w1)
    y = Sigmoid(a)
    f = Flatten<axis = 2>(x)
    h = MatMul(f, w2)
    s = Sigmoid(h)
    g = Mul(h, s)
    z = MatMul(g, w2)
  })");
  const auto result = checked(model, static_recipe<qoperator>(), 27);
  CHECK(count(result, "Sigmoid") == 2);
  CHECK(count(result, "MatMulIntegerToFloat") == 2);
}

TEST_CASE("nodes and tensors take their own types, ranges and parameters") {
  const auto model = between_convs("t = Transpose<perm = [0, 1, 3, 2]>(a) b = Relu(t)");
  const statistics gathered = test::calibrated(model, static_recipe());
  recipe chosen = static_recipe();
  const auto result = [&] { return quantized(model, chosen, gathered).model; };
  const double usual = test::sqnr(model, result());
  SUBCASE("mixed precision by node") {
    chosen.nodes("second").activations(asymmetric<uint16>{}).weights(symmetric<int16>{});
    CHECK(test::count_weights(result(), element_type::int16) == 1);
    CHECK(test::sqnr(model, result()) > usual + 1);
  }
  SUBCASE("by tensor, with a requantized edge") {
    chosen.nodes("Transpose").quantize().activations(symmetric<int16>{});
    chosen.tensors("y").use(asymmetric<uint16>{});
    auto mixed = result();
    CHECK((detail::type_of(test::initializer(mixed, producer(mixed, "y").input(2))) == element_type::uint16));
    CHECK(count(mixed, "QuantizeLinear") == 6);
    CHECK(test::sqnr(model, mixed) > usual);
  }
  SUBCASE("ranges and parameters") {
    std::vector<value_range> channels(16, {-1, 127});
    channels[3] = {-254, 0};
    chosen.tensors("x").range(-55, 200);
    chosen.tensors("b").params({{0.125F, 7}});
    chosen.tensors("w1").ranges(channels);
    chosen.tensors("w2").use(per_tensor);
    CHECK(scales_into(result(), "first", 0) == std::vector{1.0F});
    CHECK(scales_into(result(), "first", 1).at(2) == 1);
    CHECK(scales_into(result(), "first", 1).at(3) == 2);
    CHECK(scales_into(result(), "second", 0) == std::vector{0.125F});
    CHECK(scales_into(result(), "second", 1).size() == 1);
    chosen.tensors("w1").params({{1, 0}, {1, 0}});
    CHECK_FAILS(result(), "gives 'w1' 2 ranges or scales, and it has 16");
  }
  SUBCASE("a float output") {
    chosen.nodes("second").float_output();
    CHECK(producer(result(), "y").op_type() == "Conv");
  }
}

TEST_CASE("a folded weight keeps the name that users know") {
  const auto model =
      make_model("g (float[8, 64] x, float[64, 64] w) => (float[8, 64] y) { [product] y = Gemm<alpha = 2.0>(x, w) }");
  recipe chosen = static_recipe();
  chosen.tensors("w").use(per_tensor);
  CHECK(scales_into(checked(model, chosen), "product", 1).size() == 1);
}

TEST_CASE("the options of the QDQ form") {
  const auto model = between_convs("s = Sigmoid(a) b = Mul(a, s)");
  recipe chosen = static_recipe();
  const std::size_t pairs = count(checked(model, chosen, 25), "QuantizeLinear");
  chosen.dedicated_pairs = true;
  CHECK(count(checked(model, chosen, 25), "QuantizeLinear") == pairs + 1);
  chosen.dedicated_pairs = chosen.correct_bias = false;
  chosen.float_weights = chosen.float_bias = chosen.nnapi_sigmoid = true;
  auto result = quantized(model, chosen).model;
  CHECK(count(result, "QuantizeLinear") == pairs + 2);
  CHECK(test::count_weights(result, element_type::float32) == 2);
  CHECK(test::floats_of(test::initializer(result, "wb")).size() == 16);
  CHECK(test::floats_of(test::initializer(result, "s_scale")) == std::vector{1.0F / 256});
}

TEST_CASE("float8 can take its scale from the deviation, a large mean included") {
  const auto model = test::perceptron();
  test::feeds inputs = test::random_feeds(model, 0);
  for (double& value : inputs["x"].values) value += 30;
  const recipe chosen = static_recipe(float8_deviation<float8_e4m3fn>{}, float8_deviation<float8_e4m3fn>{});
  auto result = quantized(model, chosen, test::calibrated(model, chosen, {test::as_sample(inputs)})).model;
  CHECK(test::sqnr(model, result, inputs) > 20);
  CHECK(test::floats_of(test::initializer(result, "x_scale")).front() == doctest::Approx(0.3).epsilon(0.01));
}

TEST_CASE("a static model stores tied tables once, and other weights in 8 bits") {
  const auto model = make_model(
      R"(g (int64[8, 2] i, float[256, 64] w, float[1, 256, 64] w1, float[1, 256, 64] w2) => (float[8, 1, 2, 256] y) {
    e = Gather(w, i)
    h = LSTM<hidden_size = 64>(e, w1, w2)
    t = Transpose(w)
    y = MatMul(h, t)
  })");
  test::for_each_format([&](const recipe& chosen) {
    const auto result = checked(model, chosen, 28);
    CHECK(test::count_weights(result, element_type::int8) == 3);
    CHECK(count(result, "LSTM") == 1);
  });
}

TEST_CASE("an activation whose range a few outliers set stays float, unless the method clips them") {
  const auto model =
      make_model("g (float[4000, 64] x, float[64, 64] w) => (float[4000, 64] y) { [product] y = MatMul(x, w) }");
  test::feeds inputs = test::random_feeds(model, 0);
  inputs["x"].values[5] = 300;
  const statistics gathered = test::calibrated(model, static_recipe(), {test::as_sample(inputs)});
  const test::result result = quantized(model, {.format = model_format::qdq, .smooth = false}, gathered);
  CHECK(reason_for(result, "product") == doctest::Contains("outliers"));
  CHECK(test::sqnr(model, result.model) > 40);
  recipe clipping = static_recipe();
  clipping.calibration.method = calibration_method::percentile;
  for (const recipe& chosen :
       {clipping, static_recipe(asymmetric<uint16>{}), recipe{.format = model_format::qdq, .forced = {"product"}}}) {
    CHECK(reason_for(quantized(model, chosen, gathered), "product").empty());
  }
}

TEST_CASE("nodes that the runtime's integer rewrites get wrong stay right between convolutions") {
  const std::vector<std::string> cases{
      "b = AveragePool<kernel_shape = [2, 2], dilations = [1, 1]>(a)",
      "b = AveragePool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, count_include_pad = 1>(a)",
      R"(s = Constant<value_floats = [2.0, 1.5]>() b = Resize<axes = [3, 2]>(a, "", s))",
      R"(s = Constant<value_ints = [5, 11]>() b = Resize<axes = [2, 3], mode = "linear">(a, "", "", s))",
      R"(p = Constant<value_ints = [1, 2, 0, 3]>() n = Constant<value_ints = [-1, 2]>() b = Pad(a, p, "", n))",
      "p = Constant<value_ints = [0, 0, 1, 1, 0, 0, 1, 1]>() v = Constant<value_float = -1000.0>() q = Pad(a, p, v) b "
      "= MaxPool<kernel_shape = [3, 3]>(q)",
      "k = Constant<value_float = 0.02>() m = Mul(a, k) s = Constant<value_ints = [1, 4, 256]>() r = Reshape(m, s) f = "
      "Softmax(r) h = Shape(x) b = Reshape(f, h)",
      R"(t = Transpose<perm = [0, 1, 3, 2]>(a) m = ReduceMax<keepdims = 0>(x) z = Constant<value_float = 0.0>() flag = Less(z, m)
         b = If(flag) <then_branch = p () => (float[1, 16, 8, 8] u) { u = Neg(t) }, else_branch = q () => (float[1, 16, 8, 8] v) { v = Abs(t) }>)",
  };
  test::for_each_format([&](const recipe& chosen) {
    for (const std::string& nodes : cases) {
      CAPTURE(nodes);
      checked(between_convs(nodes, "", 19), chosen, 27);
    }
  });
}

TEST_CASE("a mask in a bias leaves the weights whole") {
  for (const std::string product : {"s = Gemm(x, w, wb)", "h = MatMul(x, w) s = Add(h, wb)"}) {
    auto model = make_model("g (float[8, 64] x, float[64, 32] w, float[32] wb) => (float[8, 32] y) {" + product +
                            " y = Softmax(s) }");
    test::edit_weight(model, "wb", [](std::size_t at, float value) {
      return std::array{value, -1e9F, -std::numeric_limits<float>::infinity()}[at % 3];
    });
    checked(model, static_recipe(asymmetric<uint8>{}, symmetric<int8>{}, per_tensor));
  }
}

TEST_CASE("an input that was zero in every sample gets no scale") {
  const auto model = test::perceptron();
  test::feeds zeros = test::random_feeds(model, 0);
  std::ranges::fill(zeros["x"].values, 0);
  const test::result result =
      quantized(model, static_recipe(), test::calibrated(model, static_recipe(), {test::as_sample(zeros)}));
  CHECK(reason_for(result, "first") == "an activation was zero in every sample");
  CHECK(test::sqnr(model, result.model) > 35);
}
