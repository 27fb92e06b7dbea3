#include "support/recipes.hpp"

using namespace onnxq;
using test::count;
using test::make_model;

namespace {

/// `nodes`, from "x" to "y", beside a MatMul that asks for opset 11.
proto::ModelProto old_model(int opset, const std::string& nodes, const std::string& type = "float") {
  return make_model(detail::join("<ir_version: 4, opset_import: [\"\": ", opset, "]> g (", type,
                                 "[1, 2, 7, 9] x, float[4, 64] a, float[64, 64] w) => (", type,
                                 "[?, ?, ?, ?] y, float[4, 64] z) { z = MatMul(a, w) ", nodes, "}"));
}

std::string resize(const std::string& mode, const std::string& scales) {
  return "s = Constant<value = float[4] {1, 1, " + scales + "}>() y = Resize<mode = \"" + mode + "\">(x, s)";
}

}  // namespace

TEST_CASE("conversion to opset 11 changes no result") {
  const std::vector<std::tuple<int, std::string, std::string>> cases{
      {9, "y = Clip<min = -0.5, max = 0.7>(x)", "float"},
      {9, "y = Clip<max = 0.75>(x)", "float16"},
      {10, "y = Pad<pads = [0, 0, 1, 2, 0, 0, 3, 0], value = 2.5>(x)", "float"},
      {7, "y = Pad<pads = [0, 0, 1, 2, 0, 0, 3, 0], mode = \"reflect\">(x)", "float"},
      {9, "y = Slice<starts = [1, -4], ends = [100, -1], axes = [2, 3]>(x)", "float"},
      {8, "y = Slice<starts = [0, 1], ends = [1, 2]>(x)", "float"},
      {9, "y, i = TopK<k = 3>(x)", "float"},
      {9, "v, i = TopK<k = 3>(x) n = Neg(v) y = Scatter<axis = 3>(x, i, n)", "float"},
      {7, "y, mask = Dropout<ratio = 0.3>(x)", "float"},
      {7, "c = Constant<value = float[2] {1, 2}>() y = BatchNormalization<spatial = 1>(x, c, c, c, c)", "float"},
      {7, "y = Upsample<scales = [1.0, 1.0, 2.5, 3.0]>(x)", "float"},
      {9, "s = Constant<value = float[4] {1, 1, 2, 3}>() y = Upsample<mode = \"linear\">(x, s)", "float"},
      {10, resize("linear", "0.6, 2.5"), "float"},
      {10, resize("nearest", "1.7, 2.5"), "float"},
      {10, resize("nearest", "0.6, 0.7"), "float"},
  };
  for (const auto& [opset, nodes, type] : cases) {
    const std::string text = nodes;
    CAPTURE(text);
    const auto model = old_model(opset, nodes, type);
    const auto result = test::checked(model);
    CHECK(detail::opset_of(result) == 11);
    CHECK(result.ir_version() == 6);
    const test::feeds inputs = test::random_feeds(model, 0);
    CHECK(test::sqnr({test::run(model, inputs)[0]}, {test::run(result, inputs)[0]}) > 120);
  }
}

TEST_CASE("conversion reaches into subgraphs") {
  test::checked(old_model(9, R"(flag = Constant<value = bool {1}>()
    y = If(flag) <then_branch = a () => (float[1, 2, 7, 9] t) { t = Clip<min = 0.0>(x) },
                  else_branch = b () => (float[1, 2, 7, 9] e) { e = Clip<max = 0.0>(x) }>)"));
}

TEST_CASE("a model that cannot be converted keeps its opset and still shrinks") {
  const auto model = old_model(10, resize("nearest", "0.6, 2.5"));
  CHECK(detail::opset_of(test::checked(model)) == 10);
  const node_report line = test::quantized(model).report.at(0);
  CHECK((line.result == outcome::stored));
  CHECK(line.reason == doctest::Contains("Resize node 'y'"));
}

TEST_CASE("opset and IR rise only as far as needed") {
  const auto conv = test::checked(make_model(R"(<ir_version: 4, opset_import: ["": 9]>
    g (float[1, 16, 5, 5] x, float[16, 16, 3, 3] w) => (float[1, 16, 3, 3] y) { y = Conv(x, w) })"));
  CHECK(detail::opset_of(conv) == 9);
  CHECK(conv.ir_version() == 4);
  for (const int opset : {11, 13, 18}) CHECK(detail::opset_of(test::checked(test::perceptron(opset))) == opset);
}

TEST_CASE("opsets before 7 are converted") {
  const std::string start = "g (float[4, 64] x, float[64, 64] w, float[64] wb) => (float[4, 64] y) { h = MatMul(x, w) ";
  const auto result = test::quantized(make_model(start + "y = Add<broadcast = 1>(h, wb) }", 6)).model;
  CHECK(test::sqnr(make_model(start + "y = Add(h, wb) }"), result) > 30);
  CHECK(count(result, "MatMulInteger") == 1);
}

TEST_CASE("of two imports of the standard opset, the last counts") {
  test::checked(make_model(R"(<ir_version: 8, opset_import: ["": 9, "": 13]>
    g (float[2, 4, 64] x, float[64, 64] w) => (float[2, 4, 64] y) { h = MatMul(x, w) y = Softmax<axis = 1>(h) })"));
}

TEST_CASE("conversion to opset 21 changes no result") {
  const std::vector<std::pair<int, std::string>> cases{
      {9, "y = Softmax(x)"},
      {11, "y = LogSoftmax<axis = 2>(x)"},
      {12, "y = Hardmax<axis = -3>(x)"},
      {11, "y = Softmax<axis = 3>(x)"},
      {9, "u = Unsqueeze<axes = [0]>(x) y = Squeeze<axes = [1]>(u)"},
      {11, "s = ReduceSum<axes = [2]>(x) m = ReduceMean<axes = [-1]>(s) all = ReduceMax(x) y = Add(m, all)"},
      {11, "l, y = Split<axis = 3, split = [4, 5]>(x)"},
      {13, "l, y, r = Split<axis = 3>(x)"},
      {7, "y, mask = Dropout<ratio = 0.3>(x)"},
      {9, "s = Constant<value = float[4] {1, 1, 2, 3}>() y = Upsample(x, s)"},
      {11, "e = Constant<value = float[0] {}>() n = Constant<value = int64[4] {1, 2, 9, 4}>() y = Resize(x, e, e, n)"},
      {11,
       "r = Constant<value = float[1, 4] {1, 1, 5, 6}>() b = Constant<value = int64[1] {0}>() y = "
       "RoiAlign<output_height = 2, output_width = 2>(x, r, b)"},
      {16, "g = Transpose<perm = [0, 2, 3, 1]>(x) y = GridSample<mode = \"bicubic\">(x, g)"},
      {17, "c = Transpose<perm = [0, 2, 3, 1]>(x) y = DFT(c)"},
  };
  for (const auto& each : cases) {
    CAPTURE(each.second);
    const auto model = old_model(each.first, each.second);
    const auto result = test::checked(model, static_recipe(asymmetric<uint16>{}, symmetric<int8>{}));
    CHECK(detail::opset_of(result) == 21);
    CHECK(result.ir_version() == 10);
    const test::feeds inputs = test::random_feeds(model, 0);
    CHECK(test::sqnr({test::run(model, inputs)[0]}, {test::run(result, inputs)[0]}) > 110);
  }
}

TEST_CASE("a cubic Resize that shrinks still runs in a later opset, and between integer convolutions") {
  // As vision transformers fit their positions to the image. The Gelu raises a static model to opset 20.
  const auto positions =
      make_model(R"(g (float[n, 4, 4, d] x, float[64, 32] wt, float[32, 32] w) => (float[?, ?, ?, ?] y)
      <int64[3] grid = {1, 8, 8}, int64[2] small = {4, 4}, int64[1] zero = {0}, int64[1] two = {2},
       float half = {0.5}, float one = {1.0}, float root = {1.4142135}> {
    e = Shape<start = 3>(x) q = Concat<axis = 0>(grid, e) p = Reshape(wt, q)
    t = Transpose<perm = [0, 3, 1, 2]>(p) c = Cast<to = 1>(t)
    f = Shape(c) lead = Slice(f, zero, two) sizes = Concat<axis = 0>(lead, small)
    r = Resize<mode = "cubic">(c, , , sizes)
    b = Cast<to = 1>(r) u = Transpose<perm = [0, 2, 3, 1]>(b) a = Add(x, u) h = MatMul(a, w)
    i = Div(h, root) j = Erf(i) k = Add(j, one) m = Mul(h, k) y = Mul(m, half)
  })",
                 18);
  const test::feeds inputs =
      test::random_feeds(make_model("g (float[2, 4, 4, 32] x) => (float[2, 4, 4, 32] y) { y = Neg(x) }"), 0);
  for (const recipe& chosen :
       {static_recipe(), static_recipe(asymmetric<uint16>{}, symmetric<int8>{}), weight_only_recipe<qdq>()}) {
    const std::vector samples{test::as_sample(inputs)};
    const auto result = chosen.is_static()
                            ? test::quantized(positions, chosen, test::calibrated(positions, chosen, samples))
                            : test::quantized(positions, chosen);
    CHECK(detail::opset_of(result.model) >= 20);
    CHECK(count(result.model, "Flatten") == 1);
    CHECK(test::sqnr(positions, result.model, inputs) > (chosen.is_static() ? 25 : 15));
  }

  const auto between = make_model(R"(g (float[1, 32, 16, 16] x, float[32, 32, 3, 3] w1, float[32, 32, 3, 3] w2)
      => (float[1, 32, 5, 5] y) <float[4] s = {1, 1, 0.5, 0.5}> {
    a = Conv(x, w1) r = Resize<mode = "cubic">(a, , s) y = Conv(r, w2)
  })");
  test::for_each_format([&](const recipe& chosen) {
    CHECK(count(test::optimized(test::checked(between, chosen, 25)), "QLinearConv") == 2);
  });
}

TEST_CASE("a Resize that cannot have its channels last runs between integer convolutions") {
  const std::vector<std::string> cases{
      R"(Resize<axes = [2, 3], keep_aspect_ratio_policy = "not_larger", mode = "linear">(a, , , sizes))",
      R"(Resize<axes = [2, 3], coordinate_transformation_mode = "tf_crop_and_resize">(a, region, , sizes))",
      R"(Resize<axes = [2, 3]>(a, region, twice))",
      R"(Resize<mode = "linear">(half, , sideways))",
      R"(Resize<axes = [1, 2], mode = "linear">(half, , twice))",
      R"(Resize<mode = "linear">(half, , , all))",
  };
  for (const std::string& text : cases) {
    CAPTURE(text);
    const bool widens = text.find("half") != std::string::npos;
    const auto model = make_model(
        detail::join("g (float[1, 32, 12, 12] x, float[", widens ? 16 : 32, R"(, 32, 3, 3] w1, float[32, 32, 3, 3] w2)
          => (float[1, 32, ?, ?] y) <int64[2] sizes = {16, 20}, int64[4] all = {1, 32, 20, 10}, float[2] twice = {2, 2},
                                     float[4] region = {0, 0, 1, 1}, float[4] sideways = {1, 2, 2, 1}> { )",
                     widens ? "half" : "a", " = Conv(x, w1) r = ", text, " y = Conv(r, w2) }"),
        18);
    test::for_each_format([&](recipe chosen) {
      chosen.nodes("Conv").quantize();
      CHECK(count(test::optimized(test::checked(model, chosen, 25)), "QLinearConv") == 2);
    });
  }
}

TEST_CASE("nodes that ONNX Runtime runs differently in a later opset keep the model from it") {
  const auto pool = [](const std::string& kernel) {
    return "y = AveragePool<kernel_shape = " + kernel + ", strides = [2, 2], ceil_mode = 1, count_include_pad = 1>(x)";
  };
  const recipe late = weight_only_recipe<qdq>();
  const auto reason = [&](const proto::ModelProto& model) { return test::quantized(model, late).report.at(0).reason; };
  CHECK(reason(old_model(11, pool("[2, 3]"))) == doctest::Contains("AveragePool node 'y'"));
  CHECK(reason(old_model(10, "d, m = Dropout(x) y = Cast<to = 1>(m)")) == doctest::Contains("Dropout node 'd'"));
  CHECK_FAILS(test::quantized(old_model(11, pool("[2, 3]")), static_recipe(asymmetric<uint16>{}, symmetric<int8>{})),
              "cannot be converted to opset 21: AveragePool");
  CHECK(detail::opset_of(test::checked(old_model(11, pool("[3, 3]")), late, 18)) == 21);
}

TEST_CASE("a Gemm of an old opset loses its bias only in a newer one") {
  for (const int opset : {7, 10}) {
    test::for_each_format([&](const recipe& chosen) {
      test::checked(
          make_model("g (float[64, 32] x, float[64, 32] c, float[32, 32] w) => (float[64, 32] y) { y = Gemm(x, w, c) }",
                     opset),
          chosen, 27);
    });
  }
}

TEST_CASE("a converted Softmax takes an empty input") {
  const auto model = make_model(R"(g (float[1, t, 3, 32] x, float[32, 32] w) => (float[1, t, 3, 32] y) {
    h = MatMul(x, w) y = Softmax<axis = 2>(h) })",
                                11);
  const auto result = test::checked(model, static_recipe(), 25);
  CHECK(detail::opset_of(result) == 14);
  CHECK(test::run(result, {{"x", {element_type::float32, {1, 0, 3, 32}, {}}}})[0].dims == shape{1, 0, 3, 32});
}
