#include <onnxq/onnxruntime.hpp>

#include "support/models.hpp"
#include "support/recipes.hpp"

using namespace onnxq;
using test::calibrated;
using test::count;
using test::make_model;
using test::quantized;

namespace {

/// Shows the input of a model as every probe, and counts its sessions.
struct echo_runner : runner {
  struct echo : session {
    std::size_t probes = 0;

    sample run(const sample& inputs, const observer& observe) override {
      const auto& bytes = inputs.begin()->second.bytes;
      std::vector<float> values(bytes.size() / sizeof(float));
      std::memcpy(values.data(), bytes.data(), bytes.size());
      for (std::size_t probe = 0; probe < probes; ++probe) observe(probe, values, inputs.begin()->second.dims);
      return {};
    }
  };

  [[nodiscard]] std::unique_ptr<session> open(const model&, std::span<const probe> probes) const override {
    ++opened;
    auto made = std::make_unique<echo>();
    made->probes = probes.size();
    return made;
  }

  mutable int opened = 0;
};

}  // namespace

TEST_CASE("calibration sees the values that the model computes") {
  const auto model = make_model("g (float16[n, 4] x) => (float16[n, 4] y) { d = Add(x, x) y = Relu(d) }");
  const auto of = [](const std::vector<double>& values) {
    return test::as_sample({{"x", {element_type::float16, {std::ssize(values) / 4, 4}, values}}});
  };
  const statistics gathered =
      calibrated(model, static_recipe(), {of({1, -2, 0, 0}), of({}), of({0, 0, 0, 0, 3, 0, 0, -1})});
  CHECK(gathered.samples == 3);
  CHECK(gathered.tensors.at("d").extremes() == value_range{-4, 6});
  CHECK(gathered.tensors.at("y").extremes() == value_range{0, 6});
  CHECK(gathered.tensors.at("x").count() == 12);
  CHECK(gathered.tensors.at("x").range({.moving_average = true}) == value_range{-1.5F, 2});
}

TEST_CASE("If, Loop and Scan bodies are calibrated") {
  const std::vector<std::string> bodies{
      R"(y = If(flag) <then_branch = a () => (float[4, 64] r) { m = Tanh(x) r = MatMul(m, w) },
                       else_branch = b () => (float[4, 64] r) { m = Exp(x) r = MatMul(m, w) }>)",
      R"(n = Constant<value = int64 {3}>()
         y = Loop(n, "", x) <body = a (int64 i, bool go, float[4, 64] s) => (bool more, float[4, 64] r) { more = Identity(go) r = MatMul(s, w) }>)",
      R"(y = Scan(x) <num_scan_inputs = 1, body = a (float[64] row) => (float[64] r) { r = MatMul(row, w) }>)",
      R"(h = MatMul(x, w)
         y = If(flag) <then_branch = a () => (float[4, 64] r) { r = MatMul(h, w) }, else_branch = b () => (float[4, 64] r) { r = MatMul(h, w) }>)",
  };
  test::for_each_format([&](const recipe& chosen) {
    for (const std::string& body : bodies) {
      CAPTURE(body);
      const auto model =
          make_model("g (float[4, 64] x, bool flag, float[64, 64] w) => (float[4, 64] y) {" + body + "}");
      CHECK(count(test::optimized(test::checked(model, chosen, 28)), "MatMul") == 0);
    }
  });
}

TEST_CASE("a branch that no sample reached stores 8-bit weights, and the report says so") {
  const auto model =
      make_model(R"(g (float[4, 64] x, bool flag, float[64, 64] w1, float[64, 64] w2) => (float[4, 64] y) {
    y = If(flag) <then_branch = a () => (float[4, 64] t) { m = Tanh(x) t = MatMul(m, w1) },
                  else_branch = b () => (float[4, 64] e) { m = Tanh(x) e = MatMul(m, w2) }>
  })");
  const test::result result =
      quantized(model, static_recipe(), calibrated(model, static_recipe(), test::random_samples(model, 1)));
  CHECK((result.report.at(0).result == outcome::stored));
  CHECK(result.report.at(0).reason == "no sample reached it");
  CHECK((result.report.at(1).result == outcome::integer));
  CHECK(test::count_weights(result.model, element_type::int8) == 2);
  CHECK(test::sqnr(model, result.model) > 30);
}

TEST_CASE("statistics for any recipe give what those for one recipe give, whole or merged") {
  const auto model = make_model(
      R"(g (float[1, 16, 8, 8] x, float[16, 16, 1, 1] w, float[16] wb, float[16] wp) => (float[1, 32, 8, 8] y) {
    a = Conv(x, w)
    n = BatchNormalization(a, wp, wb, wb, wp)
    r = Relu(n)
    s = Add(r, x)
    c = Conv(s, w)
    y = Concat<axis = 1>(c, r)
  })");
  const std::vector<sample> samples = test::random_samples(model);
  statistics merged = calibrated(model, static_recipe(), {samples[3]});
  merged.merge(calibrated(model, static_recipe(), {samples.begin(), samples.end() - 1}));
  for (const auto method : {calibration_method::min_max, calibration_method::percentile, calibration_method::entropy,
                            calibration_method::mse}) {
    test::for_each_format([&](recipe chosen) {
      chosen.calibration.method = method;
      const auto alone = quantized(model, chosen).model;
      CHECK(test::sqnr(model, alone) > 22);
      CHECK(test::sqnr(alone, quantized(model, chosen, merged).model) > 45);
      chosen.nodes("a").keep_float();
      chosen.nodes("Concat").quantize();
      CHECK(test::sqnr(model, quantized(model, chosen, merged).model) > 22);
    });
  }
}

TEST_CASE("statistics belong to their model, however it is stored") {
  const auto model = test::perceptron();
  const statistics gathered = calibrated(model, static_recipe(), {}, false);
  const test::scratch_folder folder;
  load(model).save(folder / "moved.onnx", {.external_data = true});
  CHECK(quantize(load(folder / "moved.onnx"), static_recipe(), gathered).report.size() == 2);

  auto retrained = model;
  test::edit_weight(retrained, "w2", [](std::size_t, float value) { return value * 1.001F; });
  CHECK_FAILS(quantized(retrained, static_recipe(), gathered), "of another model");
  recipe percentile = static_recipe();
  percentile.calibration.method = calibration_method::percentile;
  CHECK_FAILS(quantized(model, percentile, gathered), "no histogram");

  // Stored files hold these numbers, so they may never change.
  CHECK(detail::fingerprint(load(SOURCE_ROOT "/examples/digits/digits.onnx")) == "8413866906397501073");
}

TEST_CASE("ranges of one's own, and a runner of one's own, need no ONNX Runtime") {
  const auto model = test::perceptron();
  statistics given;
  given.set_range("x", -4, 4);
  CHECK(quantized(model, static_recipe(), given).report.at(1).reason == "it has no statistics");
  given.set_range("r", 0, 5);
  CHECK(test::sqnr(model, quantized(model, static_recipe(), given).model) > 30);
  statistics foreign;
  foreign.set_range("input_ids", 0, 1);
  CHECK_FAILS(quantized(model, static_recipe(), foreign), "name none of its tensors");

  const echo_runner echo;
  const statistics gathered =
      calibrate(load(model), static_recipe(), echo, test::random_samples(model), {.for_any_recipe = false});
  CHECK(gathered.tensors.size() == 2);
  CHECK(gathered.tensors.at("r").count() == 4096);
}

TEST_CASE("a recipe that cannot apply is refused before any sample runs") {
  const model source =
      load(make_model("g (float[1, 16, 4] x, float[16, 16, 3] w) => (float[1, 16, 2] y) { y = Conv(x, w) }"));
  const std::vector<sample> samples = test::random_samples(source.to_proto());
  const echo_runner echo;
  const auto refuses = [&](recipe chosen, const std::function<void(recipe&)>& change, const char* cause) {
    change(chosen);
    CHECK_FAILS(calibrate(source, chosen, echo, samples), cause);
  };
  refuses(
      static_recipe<qoperator>(), [](recipe& r) { r.activations = asymmetric<uint16>{}; },
      "QOperator format takes only");
  refuses(static_recipe<qoperator>(), [](recipe& r) { r.float_bias = true; }, "need the QDQ format");
  refuses(static_recipe<qoperator>(), [](recipe& r) { r.nodes("Conv").float_output(); }, "cannot have a float output");
  refuses(static_recipe<qoperator>(), [](recipe& r) { r.tensors("y").use(symmetric<int8>{}); }, "must have one type");
  refuses(
      static_recipe(), [](recipe& r) { r.nodes("Conv").weights(float8<float8_e4m3fn>{}); },
      "float8 must be on both sides");
  refuses(static_recipe(), [](recipe& r) { r.tensors("x").params({{1, 300}}); }, "zero point 300");
  refuses(static_recipe(), [](recipe& r) { r.tensors("w").params({{1, 0}, {1, 0}}); }, "it has 16");
  std::vector<quant_params> uneven(16);
  uneven[3].zero_point = 1;
  refuses(static_recipe(), [&](recipe& r) { r.tensors("w").params(uneven); }, "one zero point");
  refuses(static_recipe(), [](recipe& r) { r.tensors("logits").range(0, 1); }, "'logits' matches no tensor");
  refuses(static_recipe(), [](recipe& r) { r.nodes("Gemm").weights(per_tensor); }, "'Gemm' matches no node");
  refuses(static_recipe(), [](recipe& r) { r.calibration.percentile = 0.99; }, "percentile");
  CHECK(echo.opened == 0);
}

TEST_CASE("a bad sample is named") {
  const auto model = test::perceptron();
  test::feeds inputs = test::random_feeds(model, 0);
  const sample good = test::as_sample(inputs);
  inputs["x"].values[9] = std::nan("");
  CHECK_FAILS(calibrated(model, static_recipe(), {good, test::as_sample(inputs)}), "sample 1: the input 'x' holds NaN");
  CHECK_FAILS(calibrated(model, static_recipe(), {{{"x", {element_type::float32, {0, 3}}}}}),
              "sample 0: ONNX Runtime cannot run it");
  CHECK_FAILS(calibrate(load(model), static_recipe(), echo_runner(), std::vector<sample>()), "at least one sample");
}

TEST_CASE("tensors are observed in the order in which they are computed") {
  const auto source = test::make_model(R"(g (float[2, 8] x) => (float[2, 8] y) {
    a = Tanh(x) b = Sin(a) c = Cos(b) y = Exp(c) })");
  const std::vector<probe> probes{{"x"}, {"a"}, {"b"}, {"c"}, {"y"}};
  std::vector<std::size_t> order;
  ort_runner{}
      .open(load(source), probes)
      ->run(test::random_samples(source).front(),
            [&](std::size_t index, std::span<const float>, const shape&) { order.push_back(index); });
  CHECK(order == std::vector<std::size_t>{0, 1, 2, 3, 4});
}
