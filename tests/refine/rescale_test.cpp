// Evening out channels, narrowing ranges and correcting biases.
#include <onnxq/json/statistics_file.hpp>
#include <random>

#include "support/models.hpp"
#include "support/recipes.hpp"

using namespace onnxq;
using test::count;
using test::make_model;
using test::quantized;

namespace {

/// Rescales every closed space by random factors, checks that the outputs stay, and returns how many there were.
std::size_t rescale_all(const proto::ModelProto& model) {
  const detail::graph input(load(model));
  std::vector<detail::rescaling> all;
  for (detail::channel_space& space : detail::closed_spaces(input, detail::constants(input))) {
    std::vector<float> factors = test::gaussian(space.channels, static_cast<unsigned>(all.size()));
    for (float& factor : factors) factor = std::exp(factor);
    all.push_back({std::move(space), std::move(factors)});
  }
  CHECK(test::sqnr(model, detail::rescaled(input, {}, static_recipe(), all).indexed.model().to_proto()) > 90);
  return all.size();
}

proto::ModelProto convs_around(const std::string& nodes, const std::string& more = "") {
  return make_model("g (float[2, 8, 6, 6] x, float[8, 8, 3, 3] w1, float[8] wb, float[8, 8, 1, 1] w2" + more +
                    ") => (float[2, 8, ?, ?] y) { a = Conv<pads = [1, 1, 1, 1]>(x, w1, wb) " + nodes +
                    " y = Conv(b, w2) }");
}

/// Makes every eighth of `channels` channels of "w1", which has `inner` values in a row for each, 30 times as loud, and
/// the weights of "w2" that read them as much quieter.
proto::ModelProto with_outliers(proto::ModelProto model, std::size_t inner, std::size_t next_inner) {
  test::edit_weight(model, "w1", [&](std::size_t at, float value) { return at / inner % 8 == 0 ? 30 * value : value; });
  test::edit_weight(model, "w2",
                    [&](std::size_t at, float value) { return at / next_inner % 8 == 0 ? value / 30 : value; });
  return model;
}

recipe without(bool recipe::* pass, recipe chosen = static_recipe()) {
  chosen.*pass = false;
  chosen.nodes("name:second").include();  // however coarse its input is
  chosen.nodes("*").include();
  return chosen;
}

proto::ModelProto gated_perceptron() {
  return with_outliers(make_model(R"(g (float[64, 32] x, float[32, 64] w1, float[64, 32] w2) => (float[64, 32] y) {
    h = MatMul(x, w1)
    r = Abs(h)
    [second] y = MatMul(r, w2)
  })"),
                       1, 32);
}

}  // namespace

TEST_CASE("factors pass through the nodes that commute with them") {
  for (const std::string nodes :
       {"b = Identity(a)", "b = Relu(a)", "b = LeakyRelu(a)", "b = PRelu(a, wc)", "b = Mul(wc, a)", "b = Div(a, wc)",
        "b = Add(wc, a)", "b = Sub(wc, a)", "k = Constant<value_float = 2.0>() b = Add(a, k)",
        "r = Relu(a) b = Sub(a, r)", "b = MaxPool<kernel_shape = [2, 2]>(a)",
        "b = AveragePool<kernel_shape = [2, 2]>(a)", "b = ReduceMean<axes = [-1, 2]>(a)",
        "s = Sigmoid(x) b = Mul(s, a)", "s = Shape(a) z = ConstantOfShape(s) c = Cos(z) b = Mul(a, c)"}) {
    CAPTURE(nodes);
    CHECK(rescale_all(convs_around(nodes, ", float[8, 1, 1] wc")) == 1);
  }
}

TEST_CASE("no factor is moved where it would escape") {
  for (const std::string nodes :
       {"b = Tanh(a)", "b = Add(a, x)", "b = Mul(a, a)", "b = Div(wc, a)", "s = Sigmoid(a) b = Mul(a, s)",
        "b = Add(a, wr)", "b = Mul(a, wr)", "b = Transpose<perm = [0, 1, 3, 2]>(a)",
        "m = ReduceMean<axes = [1, 2]>(a) b = Add(a, m)", "b = Conv(a, w2)"}) {
    CAPTURE(nodes);
    CHECK(rescale_all(convs_around(nodes, ", float[8, 1, 1] wc, float[6] wr")) == 0);
  }
  CHECK(rescale_all(make_model(R"(g (float[4, 8] x, float[8, 8] w1, float[8, 8] w2) => (float[4, 8] h, float[4, 8] y) {
    h = MatMul(x, w1)
    y = MatMul(h, w2)
  })")) == 0);
}

TEST_CASE("factors go into grouped, transposed and normalizing weights, and through a pooled head") {
  CHECK(rescale_all(make_model(R"(g (float[2, 8, 5] x, float[12, 4, 3] w1, float[24, 1, 3] w2, float[24] wb2,
                                     float[6, 8, 1] w3, float[10, 6] w4, float wb4, float[10] wp, float[10] wb5,
                                     float[7, 10] w5, float[7] wb6, float[7] wp2, float[7, 3] w6) => (float[2, 3] y) {
    a = Conv<group = 2, pads = [1, 1]>(x, w1)
    b = Conv<group = 12>(a, w2, wb2)
    c = Conv<group = 3>(b, w3)
    p = GlobalAveragePool(c)
    f = Flatten(p)
    d = Gemm<transB = 1, alpha = 0.5>(f, w4, wb4)
    n = LayerNormalization(d, wp, wb5)
    t = Transpose(w5)
    e = MatMul(n, t)
    h = Add(wb6, e)
    s = Tanh(h)
    m = Mul(s, wp2)
    y = MatMul(m, w6)
  })")) == 5);
}

TEST_CASE("random networks compute the same after rescaling") {
  const std::vector<std::string> kinds{"Conv(@, W)", "Conv(@, W)", "Conv(@, W)", "Relu(@)",    "Add(@, #)",
                                       "Sub(@, #)",  "Mul(@, #)",  "Tanh(@)",    "Add(wc, @)", "Sum(@, wc, #)"};
  std::size_t spaces = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::minstd_rand random(seed + 1);
    std::string weights;
    std::string nodes = "v0 = Identity(x)\n";
    for (std::size_t at = 1; at <= 8; ++at) {
      nodes += detail::join("v", at, " = ");
      weights += detail::join(", float[4, 4, 1] w", at);
      for (const char letter : kinds[at == 8 ? 0 : random() % kinds.size()]) {
        const std::map<char, std::string> parts{
            {'@', detail::join("v", at - 1)},
            {'#', detail::join("v", at - 1 - (random() % std::min<std::size_t>(at, 3)))},
            {'W', detail::join("w", at)}};
        nodes += parts.contains(letter) ? parts.at(letter) : std::string(1, letter);
      }
      nodes += "\n";
    }
    CAPTURE(nodes);
    spaces += rescale_all(make_model(
        detail::join("g (float[2, 4, 4] x, float[4, 1] wc", weights, ") => (float[2, 4, 4] v8) {", nodes, "}")));
  }
  CHECK(spaces > 20);
}

TEST_CASE("equalization takes the noise of loud channels away, and adds no node") {
  const auto model =
      with_outliers(make_model(R"(g (float[2, 16, 8, 8] x, float[32, 16, 3, 3] w1, float[16, 32, 3, 3] w2)
                                                 => (float[2, 16, 4, 4] y) {
    a = Conv(x, w1)
    r = Relu(a)
    [second] y = Conv(r, w2)
  })"),
                    std::size_t{16} * 9, 9);
  test::for_each_format([&](const recipe& chosen) {
    const test::result result = quantized(model, chosen);
    CHECK(result.report.back().equalized);
    CHECK(result.report.back().result == outcome::integer);
    CHECK(count(result.model, "Mul") == 0);
    CHECK(test::sqnr(model, result.model) >
          test::sqnr(model, quantized(model, without(&recipe::equalize, chosen)).model) + 9);
  });
}

TEST_CASE("a Mul evens out what weights cannot, but only where that gains") {
  const auto model = gated_perceptron();
  const test::result result = quantized(model, static_recipe());
  CHECK_FALSE(result.report.front().smoothed);
  CHECK(result.report.back().smoothed);
  CHECK(count(result.model, "Mul") == 1);
  CHECK(count(test::optimized(result.model), "MatMulIntegerToFloat") == 2);
  CHECK(test::sqnr(model, result.model) > test::sqnr(model, quantized(model, without(&recipe::smooth)).model) + 9);

  recipe fast = static_recipe();
  fast.effort = effort::fast;
  CHECK(count(quantized(model, fast).model, "Mul") == 0);
  recipe given = static_recipe();
  given.tensors("r").range(0, 100);
  CHECK_FALSE(quantized(model, given).report.back().smoothed);
  recipe floating = static_recipe();
  floating.nodes("second").float_math();
  CHECK_FALSE(quantized(model, floating).report.back().smoothed);
}

TEST_CASE("the statistics of channels merge, survive a file, and serve as those of a run do") {
  const auto model = gated_perceptron();
  const std::vector<sample> samples = test::random_samples(model);
  statistics merged = test::calibrated(model, static_recipe(), {samples[0]});
  merged.merge(test::calibrated(model, static_recipe(), {samples.begin() + 1, samples.end()}));
  const statistics whole = test::calibrated(model, static_recipe(), samples);
  const detail::channel_record* seen = whole.tensors.at("r").channels(64, 0);
  REQUIRE(seen != nullptr);
  CHECK(seen->count == 4 * 64);
  CHECK(std::ranges::max(seen->max) == whole.tensors.at("r").extremes().max);
  CHECK(seen->max == merged.tensors.at("r").channels(64, 0)->max);
  CHECK(seen->squares[5] == doctest::Approx(merged.tensors.at("r").channels(64, 0)->squares[5]));

  const test::scratch_folder folder;
  save_statistics(whole, folder / "stats.json");
  CHECK((load_statistics(folder / "stats.json") == whole));
  CHECK((quantized(model, static_recipe(), whole).model.SerializeAsString() ==
         quantized(model, static_recipe()).model.SerializeAsString()));
  std::string text = test::read_file(folder / "stats.json");
  test::write_file(folder / "stats.json", text.insert(text.find("\"sum\":[") + 7, "1,"));
  CHECK_THROWS_WITH_AS(load_statistics(folder / "stats.json"), doctest::Contains("the channels do not match"), error);
}

TEST_CASE("no codes are spent where the readers give one result") {
  for (const std::string nodes : {"y = HardSwish(a)", "s = HardSigmoid<alpha = 0.25>(a) y = Mul(s, a)",
                                  "s = Sigmoid(a) y = Mul(a, s)", "y = Gelu(a)"}) {
    CAPTURE(nodes);
    auto model = make_model(
        "<ir_version: 9, opset_import: [\"\": 20]> g (float[2, 16, 8, 8] x, float[16, 16, 3, 3] w1, "
        "float[16] wb) => (float[2, 16, 6, 6] y) { [second] a = Conv(x, w1, wb) " +
        nodes + "}");
    test::edit_weight(model, "wb", [](std::size_t at, float value) { return at == 0 ? -150 : value; });
    recipe fast = without(&recipe::smooth);
    fast.effort = effort::fast;
    CHECK(test::sqnr(model, quantized(model, static_recipe()).model) >
          test::sqnr(model, quantized(model, fast).model) + 9);
  }
}

TEST_CASE("biases take the mean error of the weights") {
  // Inputs near 1 give every output the sum of its weights' errors.
  const std::string head =
      "g (float[8, 64, 4] x, float[64, 64] w, float[64, 32, 3] wk, float[64] wb) => (float[?, ?] y) {"
      "k = Constant<value_float = 0.1>() s = Mul(x, k) e = Exp(s) f = Flatten<axis = 2>(e) "
      "z = Constant<value_ints = [32, 64]>() m = Reshape(f, z) ";
  for (const std::string nodes :
       {"y = Gemm<transB = 1>(m, w)", "y = Gemm(m, w, wb)", "p = MatMul(m, w) y = Add(wb, p)",
        "t = Transpose(w) p = MatMul(m, t) y = Add(p, wb)", "c = Conv<group = 2>(e, wk) y = Flatten(c)"}) {
    const auto model = make_model(head + nodes + "}");
    std::vector<recipe> recipes{static_recipe(), static_recipe<qoperator>(), static_recipe(), static_recipe(),
                                static_recipe(asymmetric<uint8>{}, asymmetric<uint8>{}, per_tensor)};
    recipes[2].float_bias = true;
    recipes[3].nodes("*").float_math();
    for (std::size_t at = 0; at < recipes.size(); ++at) {
      INFO(nodes, ", recipe ", at);
      recipe chosen = recipes[at];
      chosen.weights = at == 4 ? scheme(asymmetric<uint8>{true}) : scheme(symmetric<int8>{true});
      const double corrected = test::sqnr(model, quantized(model, chosen).model);
      chosen.correct_bias = false;
      CHECK(corrected > test::sqnr(model, quantized(model, chosen).model) + 5);
    }
  }
}

TEST_CASE("a normalization of a constant keeps that constant") {
  rescale_all(make_model(R"(g (float[4, 8] x, float[4, 8] wq, float[8] wp, float[8, 8] w) => (float[4, 8] y) {
    n = LayerNormalization(wq, wp)
    h = MatMul(n, w)
    y = Add(h, x)
  })"));
}

TEST_CASE("a float convolution between integer ones stays float in the runtime, and takes factors") {
  auto model =
      make_model(R"(g (float[1, 32, 8, 8] x, float[32, 32, 3, 3] w1, float[32, 1, 3, 3] w2, float[32, 32, 1, 1] w3)
                            => (float[1, 32, 4, 4] y) {
    a = Conv(x, w1)
    b = Conv<group = 32>(a, w2)
    r = Relu(b)
    y = Conv(r, w3)
  })");
  model = with_outliers(model, std::size_t{32} * 9, 9);
  const proto::ModelProto made = quantized(model, static_recipe()).model;
  CHECK(count(test::optimized(made), "QLinearConv") == 2);
  CHECK(test::sqnr(model, made) > 27);
  recipe smoothing = static_recipe();
  smoothing.equalize = false;
  CHECK(count(test::optimized(quantized(model, smoothing).model), "QLinearConv") <= 2);
}

TEST_CASE("a channel that was mostly silent keeps room for what the loudest sample showed") {
  // Three channels of 400 values: a steady one, one with a rare peak, and one with a rare small value.
  tensor_statistics seen;
  for (std::size_t index = 0; index < 400; ++index) {
    seen.observe(std::vector<float>{1, index == 0 ? 20.0F : 0, index == 1 ? 0.5F : 0}, {1, 3}, 0);
    seen.end_sample();
  }
  const std::vector<value_range> ranges = detail::likely_ranges(seen.record(), *seen.channels(3, 0));
  CHECK(ranges[0].max < 1.1F);
  CHECK(ranges[1].max == 20);
  CHECK(ranges[2].max == 20);
}
