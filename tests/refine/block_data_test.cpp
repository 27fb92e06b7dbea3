// Weight-only quantization with samples, and within a budget.
#include <onnxq/gptq.hpp>
#include <onnxq/onnxruntime.hpp>
#include <regex>

#include "support/models.hpp"

using namespace onnxq;
using test::make_model;

namespace {

/// Of every 16 channels of "x", one is 12 times as loud as the others.
test::feeds loud_feeds(const proto::ModelProto& model, unsigned seed) {
  test::feeds inputs = test::random_feeds(model, seed);
  std::vector<double>& values = inputs.at("x").values;
  for (std::size_t at = 3; at < values.size(); at += 16) values[at] *= 12;
  return inputs;
}

quantized_model on_loud_samples(const proto::ModelProto& model, const recipe& chosen) {
  std::vector<sample> samples;
  samples.reserve(4);
  for (unsigned seed = 0; seed < 4; ++seed) samples.push_back(test::as_sample(loud_feeds(model, seed)));
  return quantize(load(model), chosen, ort_runner("cpu", 1), samples, {.rounding = gptq});
}

/// In dB over the result without samples, on another input.
double gain_from_samples(const proto::ModelProto& model, const recipe& chosen, const quantized_model& made) {
  const test::feeds held_out = loud_feeds(model, 99);
  return test::sqnr(model, made.to_proto(), held_out) -
         test::sqnr(model, test::quantized(model, chosen).model, held_out);
}

const std::string lone_product = "g (float[40, 128] x, float[128, 96] w) => (float[40, 96] y) { y = MatMul(x, w) }";

/// Three like products, of which the output hears the second ten times as loud. Only samples can tell.
proto::ModelProto with_loud_branch() {
  return make_model(R"(g (float[40, 128] x, float[128, 128] w1, float[128, 128] w2, float[128, 128] w3)
    => (float[40, 128] y) {
    [first] a = MatMul(x, w1)
    [second] b = MatMul(x, w2)
    [third] c = Gemm<transB = 1>(x, w3)
    ten = Constant<value_float = 10.0>()
    loud = Mul(b, ten)
    y = Sum(a, loud, c)
  })");
}

std::vector<std::size_t> bits_of_each(const report& lines) {
  std::vector<std::size_t> bits;
  for (const node_report& line : lines) bits.push_back(line.blocks ? bits_of(line.blocks->type) : 32);
  return bits;
}

}  // namespace

TEST_CASE("samples weight the search, and rescale the inputs, in every format") {
  const proto::ModelProto model = make_model(lone_product, 21);
  for (recipe chosen : {weight_only_recipe(), weight_only_recipe<qoperator, int4>(), weight_only_recipe<qdq>(),
                        weight_only_recipe<qoperator, nf4>()}) {
    CAPTURE(std::string(name_of(chosen.blocks.type)));
    const quantized_model scaled = on_loud_samples(model, chosen);
    chosen.smooth = false;
    const quantized_model weighted = on_loud_samples(model, chosen);
    const bool pays = chosen.blocks.type != block_type::nf4;  // whose levels thin out where larger weights would go
    CHECK(scaled.report.at(0).smoothed == pays);
    CHECK(!weighted.report.at(0).smoothed);
    CHECK(gain_from_samples(model, chosen, weighted) > 1.5);
    CHECK(gain_from_samples(model, chosen, scaled) >= gain_from_samples(model, chosen, weighted) + (pays ? 0.5 : 0));
    CHECK(scaled.check.sqnr.at("y") > 22);
  }
}

TEST_CASE("the factors for blocks go into a norm's gain, or into a Mul of the model's type") {
  const auto normed = make_model(R"(g (float[40, 128] x, float[128] wp, float[128, 96] w1, float[128, 96] w2)
    => (float[40, 96] y) { n = RMSNormalization(x, wp) a = MatMul(n, w1) b = MatMul(n, w2) y = Add(a, b) })",
                                 23);
  const quantized_model folded = on_loud_samples(normed, weight_only_recipe());
  CHECK(folded.report.at(0).equalized);
  CHECK(test::count(folded.to_proto(), "Mul") == 0);
  CHECK(gain_from_samples(normed, weight_only_recipe(), folded) > 3);

  const auto half = make_model(std::regex_replace(lone_product, std::regex("float"), "float16"));
  const quantized_model multiplied = on_loud_samples(half, weight_only_recipe());
  CHECK(multiplied.report.at(0).smoothed);
  CHECK(gain_from_samples(half, weight_only_recipe(), multiplied) > 3);
}

TEST_CASE("with samples, weights that no factor suits still run") {
  for (const std::string text :
       {"g (float16[9, 64] x, float16[64, 35] w) => (float16[9, 35] y) { y = MatMul(x, w) }",
        "g (float[80, 16] x, float[45, 80] w) => (float[16, 45] y) { y = Gemm<transA = 1, transB = 1>(x, w) }",
        "g (float[9, 77] x, float[77, 35] w) => (float[9, 35] y) { y = MatMul(x, w) }",
        R"(g (int64[3, 5] ids, float[30, 64] x, float[200, 64] w) => (float[3, 5, 64] rows, float[30, 200] y) {
          rows = Gather(w, ids) t = Transpose(w) y = MatMul(x, t) })",
        R"(g (bool c, float[32, 64] x, float[64, 64] w) => (float[32, 64] y) {
          y = If(c) <then_branch = a () => (float[32, 64] p) { p = MatMul(x, w) },
                     else_branch = b () => (float[32, 64] q) { r = Relu(x) q = Gemm(r, w) }> })"}) {
    for (recipe chosen : {weight_only_recipe(), weight_only_recipe<qoperator, nf4>(), weight_only_recipe<qdq>()}) {
      CAPTURE(text);
      chosen.effort = effort::max;
      chosen.bits_per_weight = 7;
      const proto::ModelProto model = make_model(text);
      CHECK(test::sqnr(model, on_loud_samples(model, chosen).to_proto(), loud_feeds(model, 99)) > 18);
    }
  }
}

TEST_CASE("below the floor, the weights at fault get 8 bits") {
  recipe chosen = weight_only_recipe();
  CHECK(bits_of_each(on_loud_samples(with_loud_branch(), chosen).report) == std::vector<std::size_t>{4, 4, 4});
  chosen.min_sqnr = 33;
  const quantized_model made = on_loud_samples(with_loud_branch(), chosen);
  CHECK(bits_of_each(made.report) == std::vector<std::size_t>{4, 8, 4});
  CHECK(made.check.sqnr.at("y") >= 33);
  chosen.bits_per_weight = 5;
  CHECK_FAILS(on_loud_samples(with_loud_branch(), chosen), "within the budget");
}

TEST_CASE("a decoder is judged by its scores, and not by its cache") {
  const auto model = make_model(R"(g (float[1, 8, 64] x, float[1, n, 64] past, float[64, 64] w1, float[64, 90] w2)
    => (float[1, m, 90] y, float[1, m, 64] present) {
    k = MatMul(x, w1) present = Concat<axis = 1>(past, k) y = MatMul(present, w2) })");
  test::feeds inputs = test::random_feeds(model, 0);
  const auto checked = [&] {
    return quantize(load(model), weight_only_recipe(), ort_runner("cpu", 1), std::vector{test::as_sample(inputs)})
        .check;
  };
  CHECK(checked().sqnr.contains("present"));
  inputs["past"] = {element_type::float32, {1, 0, 64}, {}};
  CHECK(checked().sqnr.size() == 1);
  CHECK(checked().sqnr.contains("y"));
}

TEST_CASE("a budget goes to the weights that the outputs are most sensitive to") {
  recipe chosen = weight_only_recipe();
  chosen.bits_per_weight = 6;
  for (const effort level : {effort::fast, effort::normal}) {
    chosen.effort = level;
    CHECK(bits_of_each(on_loud_samples(with_loud_branch(), chosen).report) == std::vector<std::size_t>{4, 8, 4});
  }
  chosen.nodes("third").weights({block_type::int8, 128});
  CHECK(bits_of_each(on_loud_samples(with_loud_branch(), chosen).report) == std::vector<std::size_t>{4, 4, 8});
}

TEST_CASE("a budget weighs each weight on the same random draws") {
  const auto model = make_model(R"(g (float[40, 128] x, float[128, 128] w1, float[128, 128] w2, float[128, 128] w3)
    => (float[40, 128] y) <float ten = {10.0}> {
    a = MatMul(x, w1) loud = Mul(a, ten) b = MatMul(x, w2) c = MatMul(x, w3)
    r = RandomNormalLike<scale = 10.0>(x) y = Sum(loud, b, c, r)
  })");
  recipe chosen = weight_only_recipe();
  chosen.bits_per_weight = 6;
  CHECK(bits_of_each(on_loud_samples(model, chosen).report) == std::vector<std::size_t>{8, 4, 4});
}

TEST_CASE("without samples, a budget goes to the weights that round worst") {
  proto::ModelProto model = with_loud_branch();
  test::edit_weight(model, "w3", [](std::size_t at, float value) { return at % 23 == 0 ? 6 * value : value; });
  recipe chosen = weight_only_recipe();
  chosen.bits_per_weight = 6;
  CHECK(bits_of_each(test::quantized(model, chosen).report) == std::vector<std::size_t>{4, 4, 8});
}

TEST_CASE("a budget tells nodes of one name apart") {
  proto::ModelProto model = make_model(R"(g (bool c, float[8, 128] x, float[128, 128] w1, float[128, 128] w2)
    => (float[8, 128] y) {
    y = If(c) <then_branch = a () => (float[8, 128] p) { p = MatMul(x, w1) },
               else_branch = b () => (float[8, 128] p) { p = MatMul(x, w2) }> })");
  test::edit_weight(model, "w2", [](std::size_t at, float value) { return at % 23 == 0 ? 6 * value : value; });
  recipe chosen = weight_only_recipe();
  chosen.bits_per_weight = 6.5;
  const auto made = test::quantized(model, chosen);
  CHECK(made.report.at(0).name == made.report.at(1).name);
  CHECK(bits_of_each(made.report) == std::vector<std::size_t>{4, 8});
  CHECK(test::sqnr(model, made.model) > 18);
}

TEST_CASE("only samples let a budget take the output layer below 8 bits, and 8 bits need no Mul") {
  const auto model =
      make_model(R"(g (int64[3] ids, float[30, 64] x, float[200, 64] w) => (float[3, 64] r, float[30, 200] y) {
    r = Gather(w, ids) t = Transpose(w) y = MatMul(x, t) })");
  recipe chosen = weight_only_recipe();
  chosen.bits_per_weight = 6;
  CHECK_FAILS(test::quantized(model, chosen), "with --data, the output layer");
  CHECK(bits_of_each(on_loud_samples(model, chosen).report) == std::vector<std::size_t>{4, 4});
  chosen.bits_per_weight = 10;
  CHECK(!on_loud_samples(make_model(lone_product), chosen).report.at(0).smoothed);
}

TEST_CASE("a result fits its size however it is saved, and more room loses no more") {
  const proto::ModelProto model = with_loud_branch();
  const test::scratch_folder folder;
  recipe chosen = weight_only_recipe<qoperator, uint2>();
  double before = 0;
  for (const std::size_t size : {20000, 32000, 44000, 70000}) {
    chosen.max_size = size;
    const quantized_model made = quantize(load(model), chosen);
    CHECK(made.save(folder / "one.onnx").bytes <= size);
    CHECK(made.save(folder / "two.onnx", {.external_data = true}).bytes <= size);
    CHECK(made.to_bytes().size() > size * 3 / 4);
    const double now = test::sqnr(model, made.to_proto());
    CHECK(now > std::exchange(before, now) - 0.5);
  }
  CHECK(before > 39);
}

TEST_CASE("a budget that cannot be met says what can") {
  const auto with = [](const std::function<void(recipe&)>& change) {
    recipe chosen = weight_only_recipe();
    change(chosen);
    return test::quantized(with_loud_branch(), chosen);
  };
  CHECK_FAILS(with([](recipe& r) { r.bits_per_weight = 4; }), "the least with uint4 blocks is 4.313");
  CHECK(bits_of_each(with([](recipe& r) { r.bits_per_weight = 4.313; }).report) == std::vector<std::size_t>{4, 4, 4});
  CHECK_FAILS(with([](recipe& r) { r.max_size = 1000; }), "may be 1000 bytes");
  CHECK_FAILS(with([](recipe& r) { r.bits_per_weight = -1; }), "above 0");
  CHECK_FAILS(with([](recipe& r) { r.bits_per_weight = r.max_size = 5; }), "not both");
  CHECK_FAILS(with([](recipe& r) { (r = dynamic_recipe()).max_size = 5; }), "need weight-only");
}
