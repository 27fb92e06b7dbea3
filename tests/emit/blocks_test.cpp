// Weight-only quantization, from the recipe to ONNX Runtime.
#include <limits>
#include <regex>

#include "support/models.hpp"

using namespace onnxq;
using test::count;
using test::make_model;

namespace {

/// Calls `check` with each format and type, and the signal-to-noise ratio that one layer must reach in it.
template <class Check>
void for_each_type(const Check& check) {
  using enum block_type;
  const std::vector<std::pair<block_type, double>> types{{int2, 7},   {uint2, 7},          {int4, 19},
                                                         {uint4, 19}, {int8, 39},          {uint8, 39},
                                                         {nf4, 19},   {float8_e4m3fn, 30}, {fp4, 17}};
  for (recipe chosen : {weight_only_recipe<qoperator>(), weight_only_recipe<qdq>()}) {
    for (const auto& entry : types) {
      chosen.blocks.type = entry.first;
      if (!detail::objection_to(chosen.format, entry.first).empty()) continue;
      INFO(std::string(name_of(entry.first)), " in QDQ: ", chosen.format == model_format::block_qdq);
      check(chosen, entry.second);
    }
  }
}

/// Checks that no node stays float, and that the result is near the float model.
proto::ModelProto check_close(const proto::ModelProto& model, const recipe& chosen, double least_db) {
  const auto [made, lines] = test::quantized(model, chosen);
  for (const node_report& line : lines) CHECK(line.blocks.has_value());
  CHECK(test::sqnr(model, made) > least_db);
  return made;
}

std::string product_of(int inputs, int outputs) {
  return detail::join("g (float[2, 9, ", inputs, "] x, float[", inputs, ", ", outputs, "] w) => (float[2, 9, ", outputs,
                      "] y) { y = MatMul(x, w) }");
}

std::string tied_table(int width) {
  return detail::join("g (int64[3, 5] ids, float[3, ", width, "] x, float[200, ", width, "] w) => (float[3, 5, ", width,
                      R"(] rows, float[3, 200] y) {
    [embed] rows = Gather(w, ids)
    t = Transpose(w)
    [head] y = MatMul(x, t)
  })");
}

const std::string gemm = R"(g (float[80, 12] x, float[45, 80] w, float[45] wb) => (float[12, 45] y) {
  y = Gemm<transA = 1, transB = 1, alpha = 0.5, beta = 2.0>(x, w, wb)
})";

std::string in_type(const std::string& text, const std::string& type) {
  return std::regex_replace(text, std::regex("float"), type);
}

}  // namespace

TEST_CASE("products run in blocks of every type, whether or not the blocks fit them") {
  for_each_type([](const recipe& chosen, double least_db) {
    for (const std::string& text : {product_of(128, 48), product_of(77, 35), gemm}) {
      CAPTURE(text);
      check_close(make_model(text), chosen, least_db);
    }
  });
}

TEST_CASE("every block size runs, and a larger one loses more") {
  const proto::ModelProto model = make_model(product_of(600, 64));
  for (recipe chosen : {weight_only_recipe(), weight_only_recipe<qdq, int4>(), weight_only_recipe<qoperator, nf4>()}) {
    double before = 30;
    for (chosen.blocks.size = least_block; chosen.blocks.size <= largest_block; chosen.blocks.size *= 2) {
      const double now = test::sqnr(model, test::quantized(model, chosen).model);
      CHECK(now > 18);
      CHECK(now < std::exchange(before, now) + 0.2);
    }
  }
  CHECK(test::quantized(make_model(product_of(20, 64)), weight_only_recipe(256))
            .report.at(0)
            .blocks.value_or(block_format{})
            .size == 32);
}

TEST_CASE("the search beats rounding to nearest") {
  const proto::ModelProto model = make_model(product_of(128, 128));
  for_each_type([&](recipe chosen, double) {
    const double searched = test::sqnr(model, test::quantized(model, chosen).model);
    chosen.effort = effort::fast;
    CHECK(searched > test::sqnr(model, test::quantized(model, chosen).model) + 0.1);
  });
}

TEST_CASE("ONNX Runtime multiplies blocks in integers, unless float math is asked for") {
  const proto::ModelProto model = make_model(product_of(128, 48));
  recipe chosen = weight_only_recipe<qoperator, int8>();
  const test::result fast = test::quantized(model, chosen);
  chosen.nodes("*").float_math();
  const test::result exact = test::quantized(model, chosen);
  CHECK((fast.report.at(0).result == outcome::integer));
  CHECK((exact.report.at(0).result == outcome::stored));
  CHECK(detail::int_attribute(test::producer(fast.model, "y"), "accuracy_level", 0) == 4);
  CHECK(test::sqnr(model, exact.model) > test::sqnr(model, fast.model) + 1);
}

TEST_CASE("ONNX Runtime fuses blocked QDQ, even before an Add") {
  const proto::ModelProto model = make_model(
      R"(g (float[8, 64] x, float[64, 64] w1, float[32, 64] w2, float[64] wa, float[32] wb) => (float[8, 32] y) {
    p = MatMul(x, w1)
    h = Add(p, wa)
    y = Gemm<transB = 1>(h, w2, wb)
  })");
  CHECK(count(test::optimized(check_close(model, weight_only_recipe<qdq>(), 17)), "MatMulNBits") == 2);
}

TEST_CASE("OpenVINO gets whole blocks, and no shields") {
  recipe chosen = weight_only_recipe<qdq>(64);
  chosen.aim_at(targets::openvino);
  const test::result made = test::quantized(make_model(gemm), chosen);
  CHECK((made.report.at(0).blocks == block_format{block_type::uint4, 16}));
  CHECK(count(made.model, "Sum") == 0);
  CHECK(test::sqnr(make_model(gemm), made.model) > 19);
  CHECK((test::quantized(make_model(product_of(77, 35)), chosen).report.at(0).result == outcome::kept));
}

TEST_CASE("half floats serve as sources and as scales") {
  const proto::ModelProto model = make_model(gemm);
  test::feeds inputs = test::random_feeds(model, 0);
  const auto expected = test::run(model, inputs);
  inputs["x"].type = element_type::bfloat16;
  for_each_type([&](recipe chosen, double least_db) {
    check_close(make_model(in_type(gemm, "float16")), chosen, least_db);
    // ONNX Runtime has no bfloat16 Gemm, so the float32 model of the same weights is the reference.
    auto actual = test::run(test::quantized(make_model(in_type(gemm, "bfloat16")), chosen).model, inputs);
    CHECK((std::exchange(actual[0].type, element_type::float32) == element_type::bfloat16));
    CHECK(test::sqnr(expected, actual) > least_db);

    const std::size_t full = test::quantized(model, chosen).model.ByteSizeLong();
    chosen.float16_scales = true;
    CHECK(check_close(model, chosen, least_db).ByteSizeLong() < full);
  });
}

TEST_CASE("a tied table is stored once") {
  for_each_type([](recipe chosen, double least_db) {
    chosen.nodes("embed").quantize();
    for (const std::string& text : {tied_table(64), tied_table(75), in_type(tied_table(96), "float16")}) {
      CAPTURE(text);
      const proto::ModelProto made = check_close(make_model(text), chosen, least_db);
      const auto holds_codes = [](const auto& each) { return bits_of(each.type) <= 8 && each.bytes > 3000; };
      CHECK(std::ranges::count_if(inspect(load(made)).tensors, holds_codes) == 1);
      CHECK(made.ByteSizeLong() < make_model(text).ByteSizeLong() * 2 / 3);
    }
  });
}

TEST_CASE("a tied table has 8 bits unless the recipe says otherwise, and a large one of its own does not") {
  const auto type_of_first = [](const std::string& text, const recipe& chosen) {
    return std::string(name_of(
        test::quantized(make_model(text), chosen).report.at(0).blocks.value_or(block_format{block_type::fp4}).type));
  };
  recipe chosen = weight_only_recipe();
  const std::string alone = "g (int32[4] ids, float[99, 64] w) => (float[4, 64] y) { y = Gather(w, ids) }";
  CHECK(type_of_first(tied_table(64), chosen) == "int8");
  CHECK(type_of_first(alone, chosen) == "uint4");
  check_close(make_model(alone, 9), chosen, 19);
  chosen.nodes("head").weights({block_type::int4, 16});
  CHECK(type_of_first(tied_table(64), chosen) == "int4");
}

TEST_CASE("one index may pick a row of one block") {
  const auto model = make_model("g (int64 id, float[200, 32] w) => (float[32] y) { y = Gather(w, id) }");
  CHECK(test::count(check_close(model, weight_only_recipe<qdq>(), 17), "DequantizeLinear") == 1);
}

TEST_CASE("a lookup may feed a product") {
  const auto model = make_model(R"(g (int64[3, 5] ids, float[200, 64] w1, float[64, 48] w2) => (float[3, 5, 48] y) {
    rows = Gather(w1, ids) y = MatMul(rows, w2) })");
  for_each_type([&](const recipe& chosen, double least_db) { check_close(model, chosen, least_db - 3); });
}

TEST_CASE("a copy of a table is tied to it again, unless one value differs") {
  for (const std::string head : {"MatMul(x, w2)", "Gemm<transB = 1>(x, w2)"}) {
    const bool by_input = head.starts_with("MatMul");
    auto model = make_model(
        detail::join("g (int64[5] ids, float[3, 64] x, float[200, 64] w1, float[", by_input ? "64, 200" : "200, 64",
                     "] w2) => (float[5, 64] rows, float[3, 200] y)", "{ rows = Gather(w1, ids) y = ", head, " }"));
    const std::vector<float> table = test::floats_of(test::initializer(model, "w1"));
    test::edit_weight(model, "w2",
                      [&](std::size_t at, float) { return table[by_input ? (at % 200 * 64) + (at / 200) : at]; });
    CHECK(check_close(model, weight_only_recipe(), 39).ByteSizeLong() < 200 * 64 * 5 / 4);
    test::edit_weight(model, "w2", [](std::size_t at, float value) { return at == 7000 ? value + 0.01F : value; });
    CHECK(test::quantized(model, weight_only_recipe()).report.at(1).reason.empty());
  }
}

TEST_CASE("the layer that scores a vocabulary has 8 bits, unless it is demanded") {
  const auto model = make_model(R"(g (float[2, 16] x, float[16, 4096] w1, float[4096, 16] w2, float[16, 4096] w3)
    => (float[2, 4096] y) { a = MatMul(x, w1) b = MatMul(a, w2) [head] y = MatMul(b, w3) })");
  recipe chosen = weight_only_recipe(16);
  const report lines = test::quantized(model, chosen).report;
  CHECK(lines.at(0).reason.empty());
  CHECK((lines.at(2).blocks == block_format{block_type::int8, 16}));
  chosen.nodes("head").quantize();
  CHECK((test::quantized(model, chosen).report.at(2).blocks == block_format{block_type::uint4, 16}));
}

TEST_CASE("branches read one copy of a weight in blocks") {
  const proto::ModelProto model = make_model(R"(g (bool c, float[8, 64] x, float[64, 64] w) => (float[8, 64] y) {
    y = If(c) <then_branch = a () => (float[8, 64] p) { p = MatMul(x, w) },
               else_branch = b () => (float[8, 64] q) { r = Relu(x) q = Gemm(r, w) }>
  })");
  for_each_type([&](recipe chosen, double least_db) {
    CHECK(check_close(model, chosen, least_db).graph().initializer_size() <= 3);  // codes, scales and zero points
    chosen.float16_scales = true;
    check_close(model, chosen, least_db);
  });
}

TEST_CASE("products share a weight along one axis, and have a copy for each axis") {
  const proto::ModelProto model =
      make_model(R"(g (float[8, 64] x, float[64, 64] w) => (float[8, 64] a, float[8, 64] b, float[8, 64] c) {
    a = MatMul(x, w)
    b = Gemm(x, w)
    c = Gemm<transB = 1>(x, w)
  })");
  for_each_type([&](const recipe& chosen, double least_db) {
    const int parts = has_zero_points(chosen.blocks.type) ? 3 : 2;
    CHECK(check_close(model, chosen, least_db).graph().initializer_size() == 2 * parts);
  });
}

TEST_CASE("a node that cannot have blocks says why") {
  const auto reason = [](const std::string& text) {
    const test::result made = test::quantized(make_model(text), weight_only_recipe());
    CHECK((made.report.at(0).result == outcome::kept));
    return made.report.at(0).reason;
  };
  CHECK(reason(product_of(8, 64)) == "its inputs fill no block");
  CHECK(reason("g (float[64, 3] x, float[32, 64] w) => (float[32, 3] y) { y = MatMul(w, x) }") ==
        "its weight is on the left");
  CHECK(reason("g (float[3, 64] x, float[2, 64, 32] w) => (float[2, 3, 32] y) { y = MatMul(x, w) }") ==
        "its weight is a stack of matrices");
  CHECK(reason("g (float[1, 32, 9] x, float[32, 32, 3] w) => (float[1, 32, 7] y) { y = Conv(x, w) }") ==
        "it has no weight-only form");

  recipe chosen = weight_only_recipe();
  chosen.nodes("head").keep_float();
  CHECK(test::quantized(make_model(tied_table(64)), chosen).report.at(0).reason == "a float node shares its weight");
  const proto::ModelProto once = test::quantized(test::perceptron(), weight_only_recipe<qdq>()).model;
  CHECK(test::quantized(once, weight_only_recipe()).report.at(0).reason == "already quantized");
}

TEST_CASE("weight-only choices that cannot apply are errors") {
  proto::ModelProto model = test::perceptron();
  const auto with = [&](const std::function<void(recipe&)>& change) {
    recipe chosen = weight_only_recipe();
    change(chosen);
    return test::quantized(model, chosen);
  };
  CHECK_FAILS(with([](recipe& r) { r.blocks.size = 48; }), "not 48");
  CHECK_FAILS(with([](recipe& r) { r.blocks.type = block_type::float8_e4m3fn; }), "needs the QDQ format");
  CHECK_FAILS(with([](recipe& r) { r.weights = symmetric<int4>{}; }), "takes blocks");
  CHECK_FAILS(with([](recipe& r) { r.activation_products = true; }), "leaves activations");
  CHECK_FAILS(with([](recipe& r) { r.effort = effort::max; }), "needs samples");
  CHECK_FAILS(with([](recipe& r) { r.aim_at(targets::qnn); }), "qnn has no weight-only form");
  CHECK_FAILS(with([](recipe& r) { r.aim_at(targets::openvino); }), "cannot run the QOperator format");
  CHECK_FAILS(with([](recipe& r) { r.nodes("Relu").include(); }), "no weight-only form");
  CHECK_FAILS(with([](recipe& r) { (r = dynamic_recipe()).float16_scales = true; }), "need weight-only");

  test::edit_weight(model, "w2", [](std::size_t, float value) { return value * 1e8F; });
  CHECK_FAILS(with([](recipe& r) { r.float16_scales = true; }), "'w2' is too large for float16 scales");
  test::edit_weight(model, "w2",
                    [](std::size_t at, float) { return at == 77 ? std::numeric_limits<float>::quiet_NaN() : 1; });
  CHECK_FAILS(with([](recipe&) {}), "'w2' holds NaN");
}
