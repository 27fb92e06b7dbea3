#include "support/models.hpp"
#include "support/recipes.hpp"

using namespace onnxq;
using test::checked;
using test::count;
using test::count_weights;
using test::make_model;

TEST_CASE("If, Loop and Scan bodies are quantized, with weights and activations from outside") {
  const std::vector<std::string> bodies{
      R"(h = MatMul(x, w)
         y = If(flag) <then_branch = a () => (float[4, 64] r) { r = MatMul(x, w) },
                       else_branch = b () => (float[4, 64] r) { m = MatMul(x, w) r = Add(m, h) }>)",
      R"(n = Constant<value = int64 {3}>()
         y = Loop(n, "", x) <body = a (int64 i, bool go, float[4, 64] s) => (bool more, float[4, 64] r) {
           more = Identity(go)
           m = MatMul(s, w)
           r = If(flag) <then_branch = b () => (float[4, 64] t) { t = MatMul(m, w) }, else_branch = c () => (float[4, 64] e) { e = Neg(m) }>
         }>)",
      R"(y = Scan(x) <num_scan_inputs = 1, body = a (float[64] row) => (float[64] r) { r = MatMul(row, w) }>)",
  };
  test::for_each_recipe([&](const recipe& chosen) {
    for (const std::string& body : bodies) {
      CAPTURE(body);
      const auto result = checked(
          make_model("g (float[4, 64] x, bool flag, float[64, 64] w) => (float[4, 64] y) {" + body + "}"), chosen, 22);
      CHECK(count(result, "MatMul") == 0);
      CHECK(count_weights(result, chosen.weights.type()) == 1);
    }
  });
}

TEST_CASE("branches that rearrange a weight alike share one copy") {
  const std::string branch = R"(() => (float[4, 64] r) {
    zero = Constant<value_ints = [0]>() half = Constant<value_ints = [32]>() all = Constant<value_ints = [64]>()
    top = Slice(w, zero, half) bottom = Slice(w, half, all) v = Concat<axis = 0>(bottom, top) r = MatMul(x, v) })";
  const auto result = checked(
      make_model("g (float[4, 64] x, bool flag, float[64, 64] w) => (float[4, 64] y) { y = If(flag) <then_branch = a " +
                 branch + ", else_branch = b " + branch + "> }"));
  CHECK(count_weights(result, element_type::int8) == 1);
  CHECK(count(result, "Constant") == 0);
}

TEST_CASE("weights of one name in two branches stay apart") {
  auto model = make_model(R"(g (float[4, 64] x, bool flag, float[64, 64] w1, float[64, 64] w2) => (float[4, 64] y) {
    y = If(flag) <then_branch = a () => (float[4, 64] r) { r = MatMul(x, v) }, else_branch = b () => (float[4, 64] r) { r = MatMul(x, v) }>
  })");
  for (int at = 0; at < 2; ++at) {
    (*model.mutable_graph()->mutable_node(0)->mutable_attribute(at)->mutable_g()->add_initializer() =
         model.graph().initializer(at))
        .set_name("v");
  }
  model.mutable_graph()->clear_initializer();
  const auto result = checked(model);
  CHECK(count_weights(result, element_type::int8) == 2);
  CHECK(result.graph().node(0).attribute(0).g().initializer().empty());
}

TEST_CASE("an activation is encoded once for all its readers") {
  const auto result =
      checked(make_model(R"(g (float[4, 64] x, float[64, 64] w1, float[64, 64] w2) => (float[4, 64] a, float[4, 64] b) {
    a = MatMul(x, w1)
    b = MatMul(x, w2)
  })"));
  CHECK(count(result, "DynamicQuantizeLinear") == 1);
  CHECK(count(test::optimized(result), "MatMulIntegerToFloat") == 2);
}

TEST_CASE("new names never collide with the model's") {
  checked(make_model(
      R"(g (float[4, 64] x, bool flag, float[64, 64] w) => (float[4, 64] y_codes, float[4, 64] w_codes_2) <int64[7] y_scaled> {
    w_codes = Relu(x)
    y = MatMul(w_codes, w)
    y_codes = Neg(y)
    w_codes_2 = If(flag) <then_branch = a () => (float[4, 64] w_scale) { w_scale = Neg(y) }, else_branch = b () => (float[4, 64] y_integer) { y_integer = Abs(y) }>
  })"));
}

TEST_CASE("what is not touched survives") {
  auto model = make_model(R"(
    <ir_version: 9, opset_import: ["": 19, "vendor": 3], producer_name: "maker", doc_string: "about", metadata_props: ["labels": "a,b"]>
    g (float[batch, 64] x, float[64, 64] w, float[20, 20] wunused, float[64, 64] wout) => (float[batch, 64] y, float[64, 64] wout) {
      u = vendor.Mystery<level = 2>(x)
      [product] h = MatMul(u, w)
      y = MatMul(h, wout)
    })");
  model.mutable_graph()->mutable_node(1)->set_doc_string("kept");
  auto result = test::quantized(model).model;
  CHECK(result.graph().node(0).SerializeAsString() == model.graph().node(0).SerializeAsString());
  CHECK(result.graph().node(2).name() == "product");
  CHECK(result.graph().node(2).doc_string() == "kept");
  CHECK(count_weights(result, element_type::float32) == 2);
  for (auto* each : {&model, &result}) {
    each->mutable_graph()->clear_node();
    each->mutable_graph()->clear_initializer();
  }
  CHECK(result.SerializeAsString() == model.SerializeAsString());
}

TEST_CASE("the bytes depend on neither the CPU nor the threads, and a result can be quantized again") {
  const model source =
      load(make_model(R"(g (float[2, 700] x, float[700, 900] w1, float[333, 900] w2) => (float[2, 333] y) {
    [first] h = MatMul(x, w1)
    y = Gemm<transB = 1, alpha = 0.3>(h, w2)
  })"));
  const quantized_model result = quantize(source, dynamic_recipe());
  const auto expected = result.to_bytes(1);
  test::on_every_target([&] { CHECK((result.to_bytes(3) == expected)); });

  const auto in_two_steps = quantize(quantize(source, {.included = {"first"}}), dynamic_recipe()).to_proto();
  CHECK(std::isinf(test::sqnr(result.to_proto(), in_two_steps)));
}

TEST_CASE("seeded random graphs stay valid and close to float") {
  const std::array<std::string, 9> steps{"MatMul(@, w#)",
                                         "MatMul(w#, @)",
                                         "Gemm<transB = 1, alpha = 0.7>(@, w#, wb)",
                                         "Gemm<transA = 1>(@, w#)",
                                         "Mul(@, wp)",
                                         "Sub(wb, @)",
                                         "Tanh(@)",
                                         "Add(@, x)",
                                         "BatchNormalization(@, wp, wb, wb, wp)"};
  unsigned seed = 0;
  test::for_each_recipe([&](const recipe& chosen) {
    for (int round = 0; round < 8; ++round) {
      std::mt19937 random(++seed);
      std::string body = "t = Transpose(w0) w3 = Identity(t) v0 = MatMul(x, w0)";
      for (int at = 0; at < 6; ++at) {
        std::string step = steps[random() % steps.size()];
        if (const auto weight = step.find('#'); weight != std::string::npos)
          step.replace(weight, 1, std::to_string(random() % 4));
        body += detail::join(" v", at + 1, " = ", step.replace(step.find('@'), 1, "v" + std::to_string(at)));
      }
      CAPTURE(body);
      const auto model = make_model(
          "g (float[40, 40] x, float[40, 40] w0, float[40, 40] w1, float[40, 40] w2, float[40] wb, float[40] wp) => "
          "(float[40, 40] v6, float[40, 40] v" +
          std::to_string(random() % 6) + ") {" + body + "}");
      const auto result = test::quantized(model, chosen).model;
      CHECK(test::sqnr(model, result) > 22);
      CHECK(count(result, "MatMul") + count(result, "Gemm") == 0);
    }
  });
}
