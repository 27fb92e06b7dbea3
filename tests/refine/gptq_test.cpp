#include <array>
#include <numeric>
#include <onnxq/gptq.hpp>
#include <onnxq/onnxruntime.hpp>

#include "support/models.hpp"

using namespace onnxq;
using test::make_model;

namespace {

/// Inputs whose neighbouring values are alike, as in real data. With independent ones nearest rounding is the best.
test::feeds smooth_feeds(const proto::ModelProto& model, unsigned seed) {
  test::feeds inputs = test::random_feeds(model, seed);
  for (auto& [name, given] : inputs) {
    if (!is_quantizable(given.type)) continue;
    for (std::size_t at = 1; at < given.values.size(); ++at)
      given.values[at] = (0.98 * given.values[at - 1]) + (0.2 * given.values[at]);
  }
  return inputs;
}

struct settings {
  bool compensates = true;
  unsigned samples = 16;
  std::size_t threads = 1;
  std::size_t budget = detail::gptq_budget;
  progress_callback progress = {};
};

proto::ModelProto rounded(const proto::ModelProto& source, const recipe& wanted, const settings& how = {}) {
  std::vector<sample> samples;
  samples.reserve(how.samples);
  for (unsigned seed = 0; seed < how.samples; ++seed) samples.push_back(test::as_sample(smooth_feeds(source, seed)));
  const statistics gathered = wanted.is_static() ? test::calibrated(source, wanted, samples, false) : statistics();
  detail::graph prepared = detail::prepare(detail::normalize(load(source)), wanted);
  detail::plan chosen = detail::planner(prepared, wanted, wanted.is_static() ? &gathered : nullptr).finish(1);
  const sample_set given{samples.size(), [&](std::size_t index) { return samples[index]; }};
  if (how.compensates)
    detail::gptq_within(how.budget, prepared, chosen, ort_runner("cpu", 1), given, how.threads, how.progress);
  return detail::emit(std::move(prepared), chosen).to_proto();
}

/// In dB over nearest rounding, on an input that is not among the samples.
double gain(const proto::ModelProto& source, const recipe& wanted, settings how = {}) {
  const test::feeds held_out = smooth_feeds(source, 1000);
  const double compensated = test::sqnr(source, rounded(source, wanted, how), held_out);
  how.compensates = false;
  return compensated - test::sqnr(source, rounded(source, wanted, how), held_out);
}

/// Recipes in which nearly all the error comes from the weights.
recipe stored_weights() {
  recipe wanted = dynamic_recipe();
  wanted.nodes("*").float_math();
  return wanted;
}
recipe four_bits(granularity scales = per_channel) {
  return static_recipe(asymmetric<uint16>{}, asymmetric<uint4>{}, scales);
}

/// The codes of the one large int8 tensor.
std::vector<int> codes_of(const proto::ModelProto& model) {
  const auto& all = model.graph().initializer();
  const auto found = std::ranges::find_if(
      all, [](const auto& each) { return detail::type_of(each) == element_type::int8 && each.dims_size() > 1; });
  REQUIRE(found != all.end());
  std::vector<int> codes;
  for (const char code : found->raw_data()) codes.push_back(static_cast<std::int8_t>(code));
  return codes;
}

int largest_pair(const std::vector<int>& codes, const shape& dims, const shape& perm) {
  const auto order = detail::transposed(detail::tensor::of(element_type::int32, dims, codes), perm).read_all<int>();
  int largest = 0;
  for (std::size_t at = 0; at < order.size(); at += 2) largest = std::max(largest, std::abs(order[at] + order[at + 1]));
  return largest;
}

const std::string matmul = "g (float[2, 24, 70] x, float[70, 40] w) => (float[2, 24, 40] y) { y = MatMul(x, w) }";

}  // namespace

TEST_CASE("compensation works on a grid that changes along the inputs, and leaves independent inputs alone") {
  constexpr std::size_t width = 200;
  const std::vector<float> weights = test::gaussian(width, 1);
  const auto nearest = [](std::size_t input, float value) {
    const float step = input / 32 % 2 == 0 ? 0.5F : 0.25F;
    return std::nearbyint(value / step) * step;
  };
  const auto codes_for = [&](float common) {
    detail::gram_matrix gram(width);
    for (std::size_t at = 0; at < 2 * width; ++at) {
      const std::span<float> vector = gram.append(2);
      std::ranges::fill(vector, common);
      vector[at % width] += 1;
    }
    std::vector<float> result(width);
    const auto solver = detail::compensation::of(std::move(gram));
    REQUIRE(solver.has_value());
    solver->round(
        1, [&](std::size_t input, std::span<float> values) { values[0] = weights[input]; },
        [&](std::size_t input, std::span<float> values) { result[input] = values[0] = nearest(input, values[0]); });
    return result;
  };
  const std::vector<float> alone = codes_for(0);
  for (std::size_t at = 0; at < width; ++at) CHECK(alone[at] == nearest(at, weights[at]));
  // Inputs that are nearly equal see only the sum of the errors, and all but the last of those is made up for.
  const auto sum = [](const std::vector<float>& values) { return std::accumulate(values.begin(), values.end(), 0.0); };
  CHECK(std::abs(sum(codes_for(1)) - sum(weights)) < 0.26);
  CHECK(std::abs(sum(alone) - sum(weights)) > 0.26);
}

TEST_CASE("the patches of a Conv times its weight are its output") {
  for (const char* conv : {
           "[2, 4, 9] x, float[6, 4, 3] w) => (float[?, ?, ?] y) { y = Conv<dilations = [2], pads = [3, 1]>",
           "[2, 4, 7, 8] x, float[6, 2, 3, 2] w) => (float[?, ?, ?, ?] y) { y = Conv<group = 2, strides = [2, 3], "
           "pads = [0, 1, 2, 0]>",
           "[1, 3, 6, 7] x, float[6, 1, 3, 2] w) => (float[?, ?, ?, ?] y) { y = Conv<group = 3, strides = [2, 1], "
           "auto_pad = \"SAME_UPPER\">",
           "[1, 3, 6, 7] x, float[6, 3, 3, 2] w) => (float[?, ?, ?, ?] y) { y = Conv<strides = [2, 1], "
           "auto_pad = \"SAME_LOWER\">",
           "[2, 2, 4, 5, 6] x, float[6, 2, 2, 3, 2] w) => (float[?, ?, ?, ?, ?] y) { y = Conv<auto_pad = \"VALID\", "
           "dilations = [2, 1, 3]>",
       }) {
    CAPTURE(conv);
    auto model = make_model(detail::join("g (float", conv, "(x, w) }"));
    const test::feeds inputs = test::random_feeds(model, 0);
    const std::vector<float> x(inputs.at("x").values.begin(), inputs.at("x").values.end());
    const std::vector<float> w = test::floats_of(test::initializer(model, "w"));
    const test::numbers y = test::run(model, inputs).front();
    const auto form =
        detail::patch_form::of_conv(model.graph().node(0), detail::dims_of(test::initializer(model, "w")));
    detail::patches seen(form, x, inputs.at("x").dims);
    REQUIRE(seen.positions() * 6 == y.values.size());
    const std::size_t plane = detail::extent(y.dims, 2, y.dims.size());
    std::vector<float> patch(form.width());
    double worst = 0;
    for (std::size_t at = 0; at < y.values.size(); ++at) {
      const std::size_t output = at / plane % 6;
      seen.seek((at / plane / 6 * plane) + (at % plane));
      seen.copy(output / (6 / form.groups), patch);
      const double sum = std::inner_product(patch.begin(), patch.end(), &w[output * patch.size()], 0.0);
      worst = std::max(worst, std::abs(sum - y.values[at]));
    }
    CHECK(worst < 1e-4);
    CHECK(detail::patches(form, x, {std::ssize(x)}).positions() == 0);
  }
}

TEST_CASE("compensation lowers the error on other inputs, in every layout") {
  for (const std::string& text : std::vector<std::string>{
           matmul,
           "g (float[24, 70] x, float[140, 70] w) => (float[24, 140] y) { y = Gemm<transB = 1>(x, w) }",
           "g (float[24, 70] x, float[40, 70] w) => (float[24, 40] y) { t = Transpose(w) y = MatMul(x, t) }",
           "g (float[24, 70] x, float[70, 40] w) => (float[24, 40] y) { t = Transpose(x) y = Gemm<transA = 1>(t, w) }",
           "g (float[24, 70] x, float[40, 70] w) => (float[40, 24] y) { t = Transpose(x) y = MatMul(w, t) }",
           "g (float[24, 70] x, float[24, 70] z, float[70, 40] w) => (float[24, 40] y) { a = MatMul(x, w) "
           "b = MatMul(z, w) y = Add(a, b) }",
           "g (float[1, 16, 6, 40] x, float[16, 8, 2, 5] w) => (float[1, 16, 5, 36] y) { y = Conv<group = 2>(x, w) }",
           "g (float[1, 8, 200] x, float[16, 7, 8] w) => (float[1, 16, 194] y) { t = Transpose<perm = [0, 2, 1]>(w) "
           "y = Conv(x, t) }",
       }) {
    CAPTURE(text);
    const auto model = make_model(text, 21);
    CHECK(gain(model, stored_weights()) > 4);
    if (text.find("MatMul(w") == std::string::npos) CHECK(gain(model, four_bits()) > 4);
  }
  const auto model = make_model(matmul, 21);
  CHECK(gain(model, four_bits(per_tensor)) > 4);
  CHECK(gain(model, dynamic_recipe()) > 0.5);
  CHECK(gain(model, static_recipe<qoperator>()) > 0.2);
}

TEST_CASE("it reaches float16 layers and those in a subgraph") {
  const auto half = make_model("g (float16[24, 70] x, float16[70, 40] w) => (float16[24, 40] y) { y = MatMul(x, w) }");
  CHECK(gain(half, stored_weights()) > 4);
  const auto branching = make_model(R"(g (float[24, 70] x, bool flag, float[70, 40] w1, float[70, 40] w2)
    => (float[24, 40] y) { y = If(flag) <then_branch = a () => (float[24, 40] t) { c = Neg(x) t = MatMul(c, w1) },
                                         else_branch = b () => (float[24, 40] e) { n = Neg(x) e = MatMul(n, w2) }> })");
  CHECK(gain(branching, stored_weights()) > 4);
  // The one sample takes the other branch, so this weight keeps its nearest codes.
  const test::feeds unseen = smooth_feeds(branching, 1);
  CHECK(test::run(rounded(branching, stored_weights(), {.samples = 1}), unseen).front().values ==
        test::run(rounded(branching, stored_weights(), {.compensates = false}), unseen).front().values);
}

TEST_CASE("far fewer rows than inputs still gain on other inputs") {
  const auto model = make_model("g (float[12, 300] x, float[300, 40] w) => (float[12, 40] y) { y = MatMul(x, w) }");
  CHECK(gain(model, stored_weights(), {.samples = 2}) > 2);
}

TEST_CASE("the codes keep their limits and the pair bound") {
  // Each output's first pair sets its scale to 1. Most other weights round to 64, and compensation wants many a 65.
  const auto crowded = [](const std::string& text, const std::function<std::size_t(std::size_t)>& place) {
    auto model = make_model(text);
    test::edit_weight(model, "w", [&](std::size_t at, float) {
      return place(at) % 10 >= 8 ? 20.4F : std::array{127.0F, 0.0F, 64.4F}[std::min<std::size_t>(place(at), 2)];
    });
    return model;
  };
  const auto product = crowded(matmul, [](std::size_t at) { return at / 40; });
  const auto conv = crowded("g (float[1, 8, 90] x, float[40, 8, 3] w) => (float[1, 40, 88] y) { y = Conv(x, w) }",
                            [](std::size_t at) { return (at % 3 * 8) + (at / 3 % 8); });
  const auto check = [](const proto::ModelProto& model, const recipe& wanted, const shape& dims, const shape& perm) {
    const std::vector<int> codes = codes_of(rounded(model, wanted));
    CHECK(codes != codes_of(rounded(model, wanted, {.compensates = false})));
    CHECK(largest_pair(codes, dims, perm) == 128);
  };
  const symmetric<int8> full{.pair_safe = false};
  check(product, dynamic_recipe(asymmetric<uint8>{}, full), {70, 40}, {1, 0});
  check(product, static_recipe(asymmetric<uint8>{}, full), {70, 40}, {1, 0});
  check(conv, static_recipe(asymmetric<uint8>{}, full), {40, 8, 3}, {0, 2, 1});

  const recipe reduced = dynamic_recipe(asymmetric<uint8>{}, symmetric<int8>{.reduced_range = true});
  CHECK(std::ranges::max(codes_of(rounded(make_model(matmul), reduced))) == 64);
  CHECK(gain(make_model(matmul), reduced) > 1);
}

TEST_CASE("compensation serves blocks, in every layout") {
  const auto model = make_model("g (float[48, 96] x, float[96, 150] w) => (float[48, 150] y) { y = MatMul(x, w) }", 21);
  recipe half_scales = weight_only_recipe<qoperator, int4>(64);
  half_scales.float16_scales = true;
  for (const recipe& wanted : {weight_only_recipe(), half_scales, weight_only_recipe<qoperator, uint2>(),
                               weight_only_recipe<qdq, int4>(), weight_only_recipe<qoperator, nf4>()}) {
    CAPTURE(std::string(name_of(wanted.blocks.type)));
    CHECK(gain(model, wanted) > 4);
    CHECK(rounded(model, wanted).SerializeAsString() == rounded(model, wanted, {.threads = 3}).SerializeAsString());
  }
}

TEST_CASE("only the codes change, whatever the threads and the memory") {
  const auto model = make_model(R"(g (float[40, 400] x, float[400, 150] w1, float[400, 150] w2, float[150, 20] w3)
    => (float[40, 20] y) { a = MatMul(x, w1) b = MatMul(x, w2) s = Add(a, b) y = MatMul(s, w3) })");
  std::vector<std::size_t> left;
  const progress_callback note = [&](std::size_t done, std::size_t total) { left.push_back(total - done); };
  const auto usual = rounded(model, dynamic_recipe(), {.samples = 2, .progress = note});
  CHECK(left == std::vector<std::size_t>{3, 2, 1, 0});  // two samples, and two Gram matrices for the three weights
  const settings tight{.samples = 2, .threads = 3, .budget = detail::gram_matrix::bytes(400), .progress = note};
  CHECK(rounded(model, dynamic_recipe(), tight).SerializeAsString() == usual.SerializeAsString());
  CHECK(left.size() == 4 + 6);

  auto nearest = rounded(model, dynamic_recipe(), {.compensates = false});
  for (const auto& stored : usual.graph().initializer()) {
    const bool is_codes = detail::type_of(stored) == element_type::int8 && stored.dims_size() == 2;
    CHECK((stored.raw_data() != test::initializer(nearest, stored.name()).raw_data()) == is_codes);
  }
}

TEST_CASE("weights that it cannot serve keep their nearest codes") {
  const auto check_same = [](const std::string& text, const recipe& wanted) {
    CAPTURE(text);
    const auto model = make_model(text, 21);
    CHECK(rounded(model, wanted, {.samples = 2}).SerializeAsString() ==
          rounded(model, wanted, {.compensates = false, .samples = 2}).SerializeAsString());
  };
  check_same("g (float[2, 9, 70] x, float[2, 70, 40] w) => (float[2, 9, 40] y) { y = MatMul(x, w) }", dynamic_recipe());
  check_same("g (float[9, 70] x, float[70, 40] w) => (float[9, 70] y) { h = MatMul(x, w) y = Gemm<transB = 1>(h, w) }",
             dynamic_recipe(asymmetric<uint8>{}, symmetric<int8>{}, per_tensor));
  check_same("g (float[9, 70] x, float[70, 40] w) => (float[9, 40] y) { l = Log(x) y = MatMul(l, w) }",
             dynamic_recipe());
  check_same("g (float[1, 16385] x, float[16385, 2] w) => (float[1, 2] y) { y = MatMul(x, w) }", dynamic_recipe());
  check_same(matmul, static_recipe(asymmetric<uint16>{}, symmetric<int16>{}));
  check_same(matmul, static_recipe(float8<float8_e4m3fn>{}, float8<float8_e4m3fn>{}));
}

TEST_CASE("it names what is wrong with its samples") {
  const recipe wanted = dynamic_recipe();
  const detail::graph prepared = detail::prepare(detail::normalize(load(make_model(matmul))), wanted);
  detail::plan chosen = detail::planner(prepared, wanted, nullptr).finish(1);
  CHECK_THROWS_WITH_AS(gptq(prepared, chosen, ort_runner(), {}, 1, {}), doctest::Contains("at least one sample"),
                       error);
  CHECK_THROWS_WITH_AS(gptq(prepared, chosen, ort_runner(), {1, [](std::size_t) { return sample(); }}, 1, {}),
                       doctest::Contains("sample 0: ONNX Runtime cannot run it"), error);
}

TEST_CASE("the most effort keeps its codes when the biases are corrected") {
  // The inputs are alike, so errors can cancel. Correcting the first bias removes a node.
  const auto model = test::make_model(R"(g (float[256, 1] x, float[1, 64] wp, float[64, 32] w) => (float[256, 32] y) {
    b = Constant<value_floats = [0.5]>()
    s = Mul(x, wp)
    h = Tanh(s)
    y = Gemm(h, w, b)
  })");
  recipe chosen = static_recipe(asymmetric<uint16>{}, symmetric<int4>{});
  chosen.min_sqnr = 0;
  const auto decibels = [&] {
    return quantize(load(model), chosen, ort_runner("cpu", 1), test::random_samples(model), {.rounding = gptq})
        .check.sqnr.at("y");
  };
  const double nearest = decibels();
  chosen.effort = effort::max;
  CHECK(decibels() > nearest + 6);
}
