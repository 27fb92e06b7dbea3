#include <limits>

#include "support/models.hpp"
#include "support/recipes.hpp"

using namespace onnxq;
using test::checked;
using test::count;
using test::count_weights;
using test::make_model;
using test::quantized;

namespace {

std::string reasons(const proto::ModelProto& model, const recipe& chosen = dynamic_recipe()) {
  std::string text;
  for (const node_report& line : quantized(model, chosen).report) {
    text += detail::join(text.empty() ? "" : "; ", line.result == outcome::kept ? line.reason : name_of(line.result));
  }
  return text;
}

recipe choosing(std::vector<std::string> included, std::vector<std::string> excluded = {}) {
  return {.included = std::move(included), .excluded = std::move(excluded)};
}

}  // namespace

TEST_CASE("nodes are chosen by name or operator") {
  const auto model = test::perceptron();
  recipe chosen = dynamic_recipe();
  chosen.nodes("f*").keep_float();
  CHECK(reasons(model, chosen) == "excluded; integer");
  CHECK(test::sqnr(model, quantized(model, chosen).model) > 35);
  chosen = dynamic_recipe();
  chosen.nodes("first").include();
  CHECK(reasons(model, chosen) == "integer; not included");
  CHECK(reasons(model, choosing({"MatMul"}, {"name:second"})) == "integer; excluded");
  CHECK(reasons(model, choosing({}, {"op:Mat*"})) == "excluded; excluded");

  auto unnamed = model;
  for (auto& node : *unnamed.mutable_graph()->mutable_node()) node.clear_name();
  CHECK(reasons(unnamed, choosing({}, {"y"})) == "integer; excluded");
  checked(unnamed);
}

TEST_CASE("a choice that cannot apply is an error") {
  const auto model = test::perceptron();
  CHECK_FAILS(quantized(model, choosing({}, {"frist"})), "'frist' matches no node");
  CHECK_FAILS(quantized(model, choosing({"name:MatMul"})), "matches no node");
  CHECK_FAILS(quantized(model, choosing({"Relu"})), "no dynamic form");
  CHECK_FAILS(quantized(model, choosing({"first"}, {"*"})), "MatMul node 'first' stays as it is (excluded)");
  CHECK_FAILS(quantized(model, {.activations = symmetric<int8>{}, .weights = asymmetric<uint8>{}}),
              "do not go with uint8");
  CHECK_FAILS(quantized(model, {.weights = symmetric<int4>{}}), "do not go with int4");
}

TEST_CASE("an excluded node is not folded either") {
  const auto model = make_model(
      "g (float[4, 64] x, float[64, 64] w, float[64] wp) => (float[4, 64] y) { h = MatMul(x, w) y = Div(h, wp) }");
  CHECK(count(quantized(model, choosing({"MatMul"})).model, "Div") == 0);
  CHECK(count(quantized(model, choosing({}, {"Div"})).model, "Div") == 1);
  CHECK(quantized(model, choosing({}, {"MatMul"})).model.SerializeAsString().size() == model.ByteSizeLong());
}

TEST_CASE("tiny and sensitive weights stay float unless they are named") {
  const auto model = make_model(R"(
    g (float[1, 3, 9, 9] x, float[64, 3, 3, 3] w1, float[64, 1, 3, 3] w2, float[512, 64, 1, 1] w3, float[5, 5] w4) => (float[1, 512, 5, 5] y) {
      [stem] a = Conv(x, w1)
      b = Conv<group = 64>(a, w2)
      c = Conv(b, w3)
      y = MatMul(c, w4)
    })");
  const std::string sensitive = "its weight is small and sensitive";
  CHECK(reasons(model) == sensitive + "; " + sensitive + "; stored; its weight is tiny");
  CHECK(reasons(model, choosing({"Conv", "stem"})) == "stored; " + sensitive + "; stored; not included");
  CHECK(reasons(make_model(
            "g (float[1, 3, 9, 9] x, float[64, 3, 3, 3] w) => (float[1, 64, 7, 7] y) { y = Conv(x, w) }")) == "stored");
}

TEST_CASE("filter banks, masks and narrow tables stay float") {
  CHECK(reasons(make_model(R"(g (float[9, 64] x, float[64, 40] wp, float[1] wpe, float[40, 40] w) => (float[9, 40] y) {
    m = MatMul(x, wp)
    c = Max(m, wpe)
    l = Log(c)
    y = MatMul(l, w)
  })")) == "it feeds a magnitude or a logarithm; integer");
  CHECK(reasons(make_model("g (int64[3] i, float[500, 4] w) => (float[3, 4] y) { y = Gather(w, i) }")) ==
        "its rows are too short to be embeddings");
  auto mask = make_model("g (int64[3] i, float[32, 32] w) => (float[3, 32] y) { y = Gather(w, i) }");
  test::edit_weight(
      mask, "w", [](std::size_t at, float) { return at % 32 > at / 32 ? -std::numeric_limits<float>::infinity() : 0; });
  CHECK(reasons(mask) == "its table is a mask");
}

TEST_CASE("without samples, a product of two projections is not rounded") {
  const auto after = [](const std::string& nodes) {
    return make_model(
        "g (float[9, 64] x, float[64, 64] w1, float[64, 64] w2, float[64, 128] w3, float[64, 64] w) => "
        "(float[9, 64] y) { " +
        nodes + " h = Mul(s, b) [last] y = MatMul(h, w) }");
  };
  const std::string spared = "a gated input has outliers, and no samples show how large";
  const auto last_reason = [](const proto::ModelProto& model, const recipe& chosen = dynamic_recipe()) {
    return test::quantized(model, chosen).report.back().reason;
  };
  const auto swiglu = after("a = MatMul(x, w1) g = Sigmoid(a) s = Mul(a, g) b = MatMul(x, w2)");
  CHECK(last_reason(swiglu) == spared);
  CHECK(last_reason(after("p = MatMul(x, w3) a, b = Split<axis = 1>(p) s = Relu(a)")) == spared);
  CHECK(last_reason(after("b = MatMul(x, w1) s = Sigmoid(b)")).empty());
  CHECK(last_reason(after("b = MatMul(x, w1) s = Sigmoid(x)")).empty());
  recipe forced = dynamic_recipe();
  forced.nodes("last").quantize();
  CHECK(last_reason(swiglu, forced).empty());
  CHECK(test::sqnr(swiglu, test::quantized(swiglu).model) > 30);
}

TEST_CASE("a table that is a small part of the model is decoded at load") {
  const auto model = make_model(R"(g (int64[3] i, float[8, 32] w1, float[999, 32] w2) => (float[3, 32] y) {
    a = Gather(w1, i)
    b = Gather(w2, i)
    y = Add(a, b)
  })");
  CHECK(reasons(model) == "stored; integer");
  CHECK(count(test::optimized(checked(model)), "Cast") == 1);
}

TEST_CASE("a weight that is not finite is named, whether or not it would be quantized") {
  for (const int size : {4, 64}) {
    auto model = make_model(detail::join("g (float[4, 4] x, float[", size, ", 4] w) => (float[4, ", size,
                                         "] y) { t = Transpose(w) y = MatMul(x, t) }"));
    test::edit_weight(model, "w", [](std::size_t at, float value) { return at == 13 ? std::nanf("") : value; });
    CHECK_FAILS(quantized(model), size == 4 ? "holds NaN" : "the weight 'w' holds NaN");
    CHECK(reasons(model, choosing({}, {"MatMul"})) == "excluded");
  }
}

TEST_CASE("a tied embedding is stored once") {
  for (const std::string head : {"t = Transpose(w) y = MatMul(h, t)", "y = Gemm<transB = 1, alpha = 0.3>(h, w)"}) {
    const auto model = make_model(
        "g (int64[32] i, float[256, 64] w) => (float[32, 256] y) { e = Gather(w, i) h = Tanh(e) " + head + "}");
    test::for_each_recipe(
        [&](const recipe& chosen) { CHECK(count_weights(checked(model, chosen, 28), chosen.weights.type()) == 1); });
    CHECK(count(test::optimized(checked(model)), "DynamicQuantizeMatMul") == 1);
    CHECK(reasons(model, choosing({"Gather", "e"})) == "integer; not included");
    CHECK(reasons(model, choosing({}, {"y"})) == "a float node shares its weight; excluded");
  }
}

TEST_CASE("a weight used along both axes is stored once, unless one scale would hurt") {
  auto model = make_model(R"(g (float[16, 65] x, float[65, 129] w) => (float[16, 65] y) {
    h = MatMul(x, w)
    y = Gemm<transB = 1>(h, w)
  })");
  auto result = checked(model);
  CHECK(count_weights(result, element_type::int8) == 1);
  const std::string codes = test::initializer(result, "w_codes").raw_data();
  for (std::size_t at = 0; at < codes.size(); ++at) {
    const auto sum_with = [&](std::size_t back) {
      return std::abs(static_cast<std::int8_t>(codes[at]) + static_cast<std::int8_t>(codes[at - back]));
    };
    REQUIRE((at % 129 % 2 == 0 || sum_with(1) <= 128));
    REQUIRE((at / 129 % 2 == 0 || sum_with(129) <= 128));
  }
  test::edit_weight(model, "w", [](std::size_t at, float value) { return at % 129 == 0 ? value * 30 : value; });
  CHECK(count_weights(checked(model, dynamic_recipe(), 25), element_type::int8) == 2);
}

TEST_CASE("quantized parts are left as they are") {
  auto model = make_model(
      R"(g (float[16, 64] x, float[64, 64] w, float[64, 64] w2) => (float[16, 64] y) <float s = {0.01}, int8 z = {0}> {
    q = QuantizeLinear(w, s, z)
    d = DequantizeLinear(q, s, z)
    t = Transpose(d)
    h = MatMul(x, t)
    y = MatMul(h, w2)
  })");
  CHECK(reasons(model, {.activation_products = true}) == "already quantized; integer");
  CHECK(test::sqnr(model, quantized(model).model) > 30);
}

TEST_CASE("the trained example keeps its accuracy, and quantizing it again changes nothing") {
  const std::filesystem::path folder = SOURCE_ROOT "/examples/digits";
  const auto result = quantized(load(folder / "digits.onnx").to_proto()).model;
  CHECK(result.ByteSizeLong() < std::filesystem::file_size(folder / "digits.onnx") * 3 / 10);
  CHECK((quantized(result).model.SerializeAsString() == result.SerializeAsString()));

  proto::TensorProto images;
  proto::TensorProto labels;
  REQUIRE(images.ParseFromString(test::read_file(folder / "held_out_images.pb")));
  REQUIRE(labels.ParseFromString(test::read_file(folder / "held_out_labels.pb")));
  const std::vector<float> pixels = test::floats_of(images);
  const auto logits =
      test::run(result,
                {{"image", {element_type::float32, detail::dims_of(images), {pixels.begin(), pixels.end()}}}})[0]
          .values;
  const auto truth = detail::tensor{element_type::int64, detail::dims_of(labels), detail::in_memory(labels.raw_data())}
                         .read_all<std::int64_t>();
  int right = 0;
  for (std::size_t at = 0; at < truth.size(); ++at) {
    const auto row = std::span(logits).subspan(at * 10, 10);
    right += std::ranges::max_element(row) - row.begin() == truth[at] ? 1 : 0;
  }
  CHECK(right >= 196);  // the float model gets 197 of 200
}

TEST_CASE("a table that feeds a Softmax is a mask wherever its large values are") {
  auto model = make_model(
      "g (int64[3] i, float[3, 256] x, float[256, 256] w) => (float[3, 256] y) { m = Gather(w, i) s = Add(x, m) y = "
      "Softmax(s) }");
  CHECK(reasons(model) == "integer");
  test::edit_weight(model, "w", [](std::size_t at, float value) { return at == 60000 ? -1e4F : value; });
  CHECK(reasons(model) == "its table is a mask");
}

TEST_CASE("a first layer on inputs in very different units stays float") {
  auto model = test::perceptron();
  test::edit_weight(model, "w1", [](std::size_t at, float value) { return at < 128 ? value / 1000 : value; });
  CHECK(reasons(model) == "its inputs seem to have very different units; integer");
}

TEST_CASE("a tied weight is stored once behind a Cast too") {
  const auto result = checked(make_model(R"(g (int64[32] i, float16[256, 64] w) => (float[32, 256] y) {
    e = Gather(w, i)
    h = Cast<to = 1>(e)
    c = Cast<to = 1>(w)
    y = Gemm<transB = 1>(h, c)
  })"));
  CHECK(count_weights(result, element_type::int8) == 1);
}
