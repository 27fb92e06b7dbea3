#include <numeric>
#include <onnxq/onnxruntime.hpp>
#include <onnxq/refine/compare_page.hpp>

#include "support/models.hpp"

using namespace onnxq;
using doctest::Approx;
using doctest::Contains;
using test::make_model;

namespace {

comparison compared(const proto::ModelProto& original, const proto::ModelProto& other,
                    const compare_options& options = {.timed_runs = 0}) {
  return compare(load(original), load(other), ort_runner("cpu", 1), test::random_samples(original), options);
}

layer_error layer(const comparison& found, const std::string& tensor) {
  const auto match = std::ranges::find(found.layers, tensor, &layer_error::tensor);
  INFO(tensor);
  REQUIRE((match != found.layers.end()));
  return *match;
}

/// No node has a name, so only the structure tells what became of `r` and `s`.
proto::ModelProto convolutions() {
  return make_model(R"(g (float[1, 8, 12, 12] x, float[16, 8, 3, 3] w1, float[16] wp1, float[16] wb, float[16] wm,
                          float[16] wp2, float[16, 16, 1, 1] w2, float[8, 16, 1, 1] w3) => (float[1, 8, 10, 10] y) {
    c = Conv(x, w1)  b = BatchNormalization(c, wp1, wb, wm, wp2)  r = Relu(b)
    d = Conv(r, w2)  s = Relu(d)  y = Conv(s, w3)
  })");
}

/// x times -3, through codes from -128 to 127 times `scale` if that is given.
proto::ModelProto tripling(const std::string& scale = "") {
  const std::string rounding = scale.empty() ? "y = Neg(t)" : "s = Constant<value = float {" + scale + R"(}>()
    z = Constant<value = int8 {0}>()  q = QuantizeLinear(t, s, z)  d = DequantizeLinear(q, s, z)  y = Neg(d))";
  return make_model("g (float[512, 8] x) => (float[512, 8] y) { k = Constant<value = float {3}>() t = Mul(x, k) " +
                    rounding + "}");
}

}  // namespace

TEST_CASE("NaN is no agreement, in the outputs or in the samples") {
  auto model = make_model(
      "g (float[8, 32] x, float[32, 32] w, float[1] wb) => (float[8, 32] y) { p = MatMul(x, w) y = Add(p, wb) }");
  test::feeds inputs = test::random_feeds(model, 0);
  inputs["x"].values[3] = std::nan("");
  CHECK_FAILS(compare(load(model), load(model), ort_runner("cpu", 1), std::vector{test::as_sample(inputs)}),
              "holds NaN");
  test::edit_weight(model, "wb", [](std::size_t, float) { return std::nanf(""); });
  CHECK(compared(model, model).outputs.at(0).mismatch == "the float model gives no finite value");
  CHECK_FAILS(quantize(load(model), weight_only_recipe(), ort_runner("cpu", 1), test::random_samples(model)),
              "only NaN for 'y'");
}

TEST_CASE("both models draw the same random numbers") {
  const auto model = make_model("g (float[8, 8] x) => (float[8, 8] y) { r = RandomNormalLike(x) y = Add(x, r) }");
  CHECK(std::isinf(compared(model, model).outputs.at(0).error.sqnr()));
  const auto in_function = make_model(R"(<ir_version: 8, opset_import: ["": 17, "local": 1]>
    g (float[8, 8] x) => (float[8, 8] y) { y = local.noisy(x) }
    <domain: "local", opset_import: ["": 17]> noisy (a) => (b) { n = RandomNormalLike(a) b = Add(a, n) })");
  CHECK(std::isinf(compared(in_function, model).outputs.at(0).error.sqnr()));
}

TEST_CASE("the scores that pick rows are compared too, once they are pinned") {
  const auto picking = [](const std::string& reduction, const std::string& type, const std::string& code) {
    return make_model(detail::join("g (float[64, 32] x, float[32, 32] w1, float[32, 32] w2) => (float[?, 32] y) <",
                                   type, " level = {0}> { h = MatMul(x, w1) m = ", reduction,
                                   "<axes = [1], keepdims = 0>(h) scores = Cast<to = ", code,
                                   ">(m) b = Greater(scores, level) z = Compress<axis = 0>(x, b) y = MatMul(z, w2) }"));
  };
  const auto model = picking("ReduceMean", "float", "1");
  const comparison found = compared(model, picking("ReduceMax", "float", "1"));
  REQUIRE(found.outputs.size() == 2);
  CHECK(found.outputs[1].name == "scores");
  CHECK(found.outputs[1].pinned);
  CHECK(found.outputs[1].error.sqnr() < 0);

  const comparison unpinned = compared(model, picking("ReduceMax", "double", "11"));
  CHECK(unpinned.outputs.at(0).mismatch == Contains("its shape is"));
  CHECK(unpinned.notes.back() == Contains("cannot be made equal"));
}

TEST_CASE("a model compared with itself is exact") {
  std::size_t done = 0;
  const auto note = [&](std::size_t now, std::size_t total) { done = 100 * now / total; };
  const comparison found = compared(convolutions(), convolutions(), {.timed_runs = 3, .progress = note});
  CHECK(done == 100);
  CHECK(found.float_model.bytes == load(convolutions()).to_bytes().size());
  CHECK(found.speedup() > 0);
  CHECK(found.outputs.at(0).error.noise == 0);
  CHECK(found.outputs.at(0).cosine == 1);
  CHECK(found.layers.size() == 6);
  CHECK(found.worst.empty());
  CHECK(found.count(node_kind::integer) + found.count(node_kind::conversion) == 0);
  CHECK(found.count(node_kind::floating) >= 3);
}

TEST_CASE("layers are found through folded steps, dropped activations and fresh names") {
  const auto original = convolutions();
  for (const recipe& chosen : {static_recipe<qdq>(), static_recipe<qoperator>()}) {
    auto other = test::quantized(original, chosen).model;
    std::map<std::string, std::string> names{{"x", "x"}, {"y", "y"}, {"", ""}};
    for (const auto& stored : other.graph().initializer()) names[stored.name()] = stored.name();
    for (auto& node : *other.mutable_graph()->mutable_node()) {
      for (auto* list : {node.mutable_input(), node.mutable_output()}) {
        for (std::string& name : *list) name = names.try_emplace(name, detail::join("t", names.size())).first->second;
      }
    }
    const comparison found = compared(original, other);
    for (const char* name : {"x", "r", "s"}) {
      CHECK(layer(found, name).encoded);
      CHECK(layer(found, name).error.sqnr() > 25);
      CHECK(layer(found, name).error.sqnr() < 60);
    }
    CHECK(layer(found, "r").op_type == "Conv");
    CHECK(layer(found, "r").clip.value_or(value_range{}).min == 0);
    CHECK(layer(found, "s").incoming.noise == layer(found, "r").error.noise);
    CHECK(layer(found, "y").error.sqnr() == Approx(found.outputs.at(0).error.sqnr()).epsilon(0.01));
    CHECK(found.notes.empty());
    CHECK(std::ranges::count(found.executed, "QLinearConv", &executed_node::op_type) >= 2);
    CHECK(found.count(node_kind::conversion) >= 2);
    REQUIRE(found.bytes.size() >= 3);
    CHECK(found.bytes[0].float_bytes == 4 * ((16 * 8 * 9) + (4 * 16)));
    CHECK(found.bytes[0].quantized_bytes >= 16 * 8 * 9);
    CHECK(found.bytes[0].quantized_bytes < 16 * 8 * 12);
  }
}

TEST_CASE("a dynamic model is compared in memory, inside its subgraphs too") {
  const auto original = make_model(R"(g (float[8, 64] x, bool c, float[64, 64] w1, float[64, 64] w2)
      => (float[8, 64] y) {
    y = If(c) <then_branch = a () => (float[8, 64] u) { p = MatMul(x, w1)  u = Tanh(p) },
               else_branch = b () => (float[8, 64] v) { p = MatMul(x, w2)  v = Relu(p) }>
  })");
  const quantized_model other = quantize(load(original), dynamic_recipe());
  const comparison found = compare(load(original), other, ort_runner("cpu", 1), test::random_samples(original));
  CHECK(found.quantized_model.bytes == other.to_bytes().size());
  CHECK(std::ranges::count(found.layers, "p", &layer_error::tensor) == 2);
  for (const layer_error& each : found.layers) CHECK((each.error.sqnr() > 20 && each.error.sqnr() < 60));
  CHECK(found.count(node_kind::integer) == 2);
  CHECK(layer(found, "y").added_noise() == 0);
}

TEST_CASE("the runtime's graph is read when a subgraph holds weights") {
  auto original = make_model(R"(g (float[8, 64] x, bool c, float[64, 64] w) => (float[8, 64] y) {
    y = If(c) <then_branch = a () => (float[8, 64] u) { u = MatMul(x, w) },
               else_branch = b () => (float[8, 64] v) { v = Relu(x) }>
  })");
  auto& body = *original.mutable_graph();
  body.mutable_node(0)->mutable_attribute(0)->mutable_g()->mutable_initializer()->Swap(body.mutable_initializer());
  const comparison found = compared(original, original);
  CHECK(found.notes.empty());
  CHECK(std::ranges::count(found.executed, "MatMul", &executed_node::op_type) == 1);
}

TEST_CASE("factors that moved between weights are no error") {
  const auto original = convolutions();
  auto other = original;
  const auto factor = [](std::size_t channel) { return 0.25F + static_cast<float>(channel % 16); };
  test::edit_weight(other, "w2", [&](std::size_t at, float value) { return value * factor(at / 16); });
  test::edit_weight(other, "w3", [&](std::size_t at, float value) { return value / factor(at); });
  for (const std::size_t memory : {std::size_t{1} << 20U, std::size_t{6000}}) {
    const comparison found = compared(original, other, {.timed_runs = 0, .memory = memory});
    CHECK(layer(found, "s").thinned == (memory == 6000));
    CHECK(layer(found, "s").rescaled);
    CHECK(layer(found, "s").plain_error.sqnr() < 0);
    CHECK(layer(found, "s").error.sqnr() > 60);
    CHECK(!layer(found, "r").rescaled);
  }
}

TEST_CASE("the figures of rounding and of clipping are those of theory") {
  const comparison rounded = compared(tripling(), tripling("0.125"));
  CHECK(rounded.outputs.at(0).error.noise / (4 * 512 * 8) == Approx(0.125 * 0.125 / 12).scale(0).epsilon(0.05));
  CHECK(rounded.outputs.at(0).largest_error == Approx(0.0625).scale(0).epsilon(0.01));
  CHECK(rounded.outputs.at(0).cosine == Approx(1 - (rounded.outputs.at(0).error.share() / 2)).epsilon(1e-6));

  const comparison clipped = compared(tripling(), tripling("0.00390625"));
  const layer_error& worst = clipped.layers.at(clipped.worst.at(0));
  CHECK(worst.tensor == "t");
  CHECK(!worst.rescaled);
  CHECK((worst.clip == value_range{-0.5F, 127.0F / 256}));
  std::size_t outside = 0;
  for (const sample& each : test::random_samples(tripling())) {
    const array& inputs = each.at("x");
    for (const float value : detail::tensor::of(inputs.type, inputs.dims, inputs.bytes).floats())
      outside += value * 3 < -128.5F / 256 || value * 3 > 127.5F / 256 ? 1 : 0;
  }
  CHECK(worst.values.clipped == Approx(static_cast<double>(outside) / (4 * 512 * 8)));
  CHECK(std::accumulate(worst.values.counts.begin(), worst.values.counts.end(), std::uint64_t{0}) == 4 * 512 * 8);
  CHECK(to_html(clipped) == Contains("bar bad"));
}

TEST_CASE("outputs that cannot be compared are said to be so") {
  const auto original = make_model(R"(g (float[4, 6] x)
      => (float[] a, float[] b, int64[2] c, float[] d, seq(float[]) e) {
    a = Relu(x)  b = Neg(x)  c = Shape(x)  d = Abs(x)  e = SequenceConstruct(x) })");
  const auto other = make_model(R"(g (float[4, 6] x)
      => (float[m, n] a, int64[2] c, bool[4, 6] d, seq(float[4, 6]) e, float[4, 6] f) {
    a = Transpose(x)  k = Constant<value = int64[2] {1, 0}>()  s = Shape(x)  c = Add(s, k)  d = IsNaN(x)
    e = SequenceConstruct(x)  f = Neg(x) })");
  const comparison found = compared(original, other);
  REQUIRE(found.outputs.size() == 6);
  CHECK(found.outputs[0].mismatch == "its shape is [6, 4], not [4, 6]");
  CHECK(found.outputs[1].mismatch == "missing from the quantized model");
  CHECK(found.outputs[2].agreement == 0.5);
  CHECK(found.outputs[3].mismatch == "its type is bool, not float32");
  CHECK(found.outputs[4].mismatch == "not a tensor of numbers");
  CHECK(found.outputs[5].mismatch == "missing from the float model");
}

TEST_CASE("models whose inputs differ are refused") {
  const auto taking = [](const std::string& inputs) {
    return make_model("g (" + inputs + ") => (float[] y) { y = Neg(x) }");
  };
  CHECK_THROWS_WITH(compared(taking("float[2] x, float z"), taking("float[2] x")),
                    Contains("'z' is an input of the float model only"));
  CHECK_THROWS_WITH(compared(taking("float[2] x"), taking("float[2] x, float z")),
                    Contains("of the quantized model only"));
  CHECK_THROWS_WITH(compared(taking("float[n, 2] x"), taking("float[n, 3] x")),
                    Contains("float32[?, 2] in the float model and float32[?, 3]"));
  CHECK_THROWS_WITH(compare(load(tripling()), load(tripling()), ort_runner(), sample_set{}),
                    Contains("at least one sample"));
}

TEST_CASE("names stay text in the page") {
  const std::string name = "<script>\"'&\x1b[2J\xff\xed\xa0\x80\xc2\x9b\xc3\xa9";
  auto original = tripling();
  auto other = tripling("0.125");
  for (auto* each : {&original, &other}) {
    for (auto& node : *each->mutable_graph()->mutable_node()) {
      node.set_name(name + node.output(0));
      for (auto* list : {node.mutable_input(), node.mutable_output()})
        std::ranges::replace(*list, std::string("t"), name);
    }
  }
  comparison found = compared(original, other);
  CHECK(layer(found, name).encoded);
  found.float_model.name = found.quantized_model.name = found.outputs.at(0).name = name;
  found.layers.at(0).op_type = found.bytes.at(0).op_type = found.executed.at(0).op_type = name;
  found.notes.push_back(name);
  const std::string page = to_html(found);
  CHECK(page == Contains("&#60;script&#62;&#34;&#39;&#38;\\x1b[2J\\xff\\xed\\xa0\\x80\\x9b\xc3\xa9"));
  for (const char* raw : {"<script", "\x1b", "\xff", "\xed", "\x9b", "http:", "https:", "\"nan", "\"inf"})
    CHECK(page.find(raw) == std::string::npos);
}

TEST_CASE("factors of either sign that fold into a weight are no error of its layer") {
  const auto model =
      test::make_model(R"(g (float[64, 32] x, float[32, 32] w, float[32] wb, float[32] ws) => (float[64, 32] y) {
    [product] h = MatMul(x, w) b = Add(wb, h) y = Mul(b, ws) })");
  const comparison found = compare(load(model), load(test::quantized(model, static_recipe()).model),
                                   ort_runner("cpu", 1), test::random_samples(model), {.timed_runs = 0});
  REQUIRE(found.layers.size() > 1);
  for (const layer_error& each : found.layers) CHECK(each.error.sqnr() > 25);
}
