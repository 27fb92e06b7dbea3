#include "support/models.hpp"

using namespace onnxq;
using test::checked;
using test::count;
using test::make_model;

TEST_CASE("weights are found behind chains of constant nodes") {
  const std::vector<std::pair<std::string, std::string>> chains{
      {"float[64, 48] w", "v = Identity(w)"},
      {"float[48, 64] w", "v = Transpose(w)"},
      {"float16[48, 64] w", "c = Cast<to = 1>(w) v = Transpose(c)"},
      {"double[64, 48] w", "v = Cast<to = 1>(w)"},
      {"float[6, 64, 8] w",
       "t = Transpose<perm = [1, 2, 0]>(w) s = Constant<value_ints = [0, -1]>() v = Reshape(t, s)"},
      {"float[8, 8, 48] w", "v = Flatten<axis = 2>(w)"},
      {"float[64, 1, 48] w", "a = Constant<value_ints = [0]>() u = Unsqueeze(w, a) v = Squeeze(u)"},
      {"float[3, 64, 48] w", "i = Constant<value_int = -2>() v = Gather(w, i)"},
      {"float[130, 50] w",
       R"(s = Constant<value_ints = [-3, 2]>() e = Constant<value_ints = [-1000, 9223372036854775807]>()
          a = Constant<value = int32[2] {0, -1}>() a64 = Cast<to = 7>(a) p = Constant<value_ints = [-2, 1]>() v = Slice(w, s, e, a64, p))"},
      {"float[64, 144] w", "q, k, z = Split<axis = 1>(w) v = Identity(k)"},
      {"float[64, 40] w, float[8, 64] wb", "t = Transpose(wb) v = Concat<axis = -1>(w, t)"},
      {"float[40, 64] w, float[8, 64] wb", "s = Transpose(w) t = Transpose(wb) v = Concat<axis = 1>(s, t)"},
      {"float[48, 64] w, float[48] wp",
       "t = Transpose(w) m = Mul(wp, t) f = Constant<value_float = 3.0>() v = Div(m, f)"},
      {"float[48, 64] w, float[48, 1] wp", "n = ReduceL2<axes = [1]>(w) d = Div(w, n) m = Mul(d, wp) v = Transpose(m)"},
      {"float[192, 48] w",
       R"(z = Constant<value_ints = [0]>() two = Constant<value_ints = [2]>() three = Constant<value_int = 3>()
          h = Shape(w) n = Gather(h, z) u = Add(n, two) s = Div(u, three) e = Mul(s, two) v = Slice(w, s, e))"},
      {"float[128, 24] w", "s = Constant<value_ints = [64, 48]>() r = Reshape(w, s) h = Shape(r) v = Reshape(w, h)"},
  };
  for (const auto& chain : chains) {
    CAPTURE(chain.second);
    const auto model = checked(make_model("g (float[16, 64] x, " + chain.first + ") => (float[16, 48] y) {" +
                                          chain.second + " y = MatMul(x, v) }"));
    CHECK(model.graph().node_size() == 5);
    CHECK(count(test::optimized(model), "DynamicQuantizeMatMul") == 1);
  }
}

TEST_CASE("weights in Constant nodes are found") {
  auto model = test::perceptron();
  for (const auto& tensor : model.graph().initializer()) {
    auto& node = *model.mutable_graph()->add_node() =
        make_model("g () => (float c) { c = Constant<value = float {0}>() }").graph().node(0);
    node.set_output(0, tensor.name());
    *node.mutable_attribute(0)->mutable_t() = tensor;
  }
  model.mutable_graph()->clear_initializer();
  CHECK(count(checked(model), "Constant") == 0);
}

TEST_CASE("initializers that are listed as inputs") {
  const std::string graph = R"(g (float[16, 64] x, float[64, 64] w, float[1] wp) => (float[16, 64] y) {
    h = MatMul(x, w)
    y = Mul(h, wp)
  })";
  auto model = make_model(graph, 13);
  const auto listed = make_model("g (float[64, 64] a, float[1] b) => () {}").graph().input();
  (*model.mutable_graph()->add_input() = listed[0]).set_name("w");
  (*model.mutable_graph()->add_input() = listed[1]).set_name("wp");
  SUBCASE("are all constants before IR 4") {
    model.set_ir_version(3);
    const auto result = checked(model);
    CHECK(result.ir_version() == 4);
    CHECK(result.graph().input_size() == 1);
  }
  SUBCASE("stay open to the caller from IR 4 on, unless they are weights") {
    const auto result = checked(model);
    CHECK(result.graph().input_size() == 2);
    test::feeds inputs = test::random_feeds(model, 0);
    inputs["wp"] = {element_type::float32, {1}, {-5}};
    CHECK(test::sqnr(model, result, inputs) > 30);
  }
}

TEST_CASE("reading the shape or type of a weight does not keep it in float") {
  checked(make_model(R"(g (int64[5] ids, float[100, 64] w) => (float[5, 64] y, int64[1] n, int64 s, float[5] c) {
    y = Gather(w, ids)
    n = Shape<start = -1>(w)
    s = Size(w)
    c = CastLike(ids, w)
  })"));
}

TEST_CASE("a chain that doubles at every step is not followed for ever") {
  std::string chain =
      "v0 = Identity(w) a = Constant<value_ints = [0]>() b = Constant<value_ints = [128]>() p = Constant<value_ints = "
      "[2]>()";
  for (int at = 0; at < 60; ++at) {
    chain += detail::join(" c", at, " = Concat<axis = 0>(v", at, ", v", at, ") v", at + 1, " = Slice(c", at,
                          ", a, b, a, p)");
  }
  const auto result = test::quantized(
      make_model("g (float[4, 64] x, float[64, 64] w) => (float[4, 64] y) {" + chain + " y = MatMul(x, v60) }"));
  CHECK((result.report.at(0).result == outcome::kept));
}

TEST_CASE("nodes are sorted, in subgraphs too") {
  const auto sorted = make_model(R"(g (float[16, 64] x, bool flag, float[64, 64] w) => (float[16, 64] y) {
    h = Tanh(x)
    y = If(flag) <then_branch = a () => (float[16, 64] t) { m = MatMul(h, w) t = Relu(m) },
                  else_branch = b () => (float[16, 64] e) { e = Neg(h) }>
  })");
  auto shuffled = sorted;
  shuffled.mutable_graph()->mutable_node(1)->mutable_attribute(0)->mutable_g()->mutable_node()->SwapElements(0, 1);
  shuffled.mutable_graph()->mutable_node()->SwapElements(0, 1);
  CHECK(test::sqnr(sorted, test::quantized(shuffled).model) > 30);
}

TEST_CASE("a broken graph is refused with the name at fault") {
  const auto attempt = [](const std::string& body) {
    test::quantized(make_model("g (float[4] x) => (float[4] y) {" + body + "}"));
  };
  CHECK_FAILS(attempt("[one] a = Add(x, y) y = Relu(a)"), "cycle, at or before Add node 'one'");
  CHECK_FAILS(attempt("y = Add(x, ghost)"), "reads 'ghost'");
  CHECK_FAILS(attempt("y = Relu(x) y = Neg(x)"), "'y' is defined twice");
  CHECK_FAILS(attempt("z = Relu(x)"), "the output 'y'");
}

TEST_CASE("local functions are inlined, nested ones too") {
  const auto result = checked(make_model(R"(
    <ir_version: 8, opset_import: ["": 17, "local": 1]>
    g (float[16, 64] x, float[64, 128] w1, float[128, 64] w2) => (float[16, 64] y) {
      h = local.Layer(x, w1)
      y = local.Layer(h, w2)
    }
    <domain: "local", opset_import: ["": 17, "local": 1]>
    Layer (a, b) => (r) { p = local.Product(a, b) r = Tanh(p) }
    <domain: "local", opset_import: ["": 17]>
    Product (a, b) => (r) { r = MatMul(a, b) })"));
  CHECK(result.functions().empty());
  CHECK(count(result, "MatMulInteger") == 2);
}

TEST_CASE("a function's default attributes and its own opsets are honoured") {
  for (const int opset : {16, 17, 18}) {
    const auto result = checked(make_model(detail::join(R"(
      <ir_version: 9, opset_import: ["": 17, "local": 1]>
      g (float[16, 64] x, float[64, 64] w) => (float[16, 64] y) { y = local.Layer(x, w) }
      <domain: "local", opset_import: ["": )",
                                                        opset, R"(, "com.microsoft": 1]>
      Layer <flip: int = 1> (a, b) => (r) { p = Gemm<transB: int = @flip>(a, b) r = com.microsoft.Gelu(p) })")));
    CHECK(result.functions().empty());
  }
}

TEST_CASE("a default input that meets a weight is the activation") {
  auto model = make_model(R"(g (float[4, 64] wh, float[32, 64] w, float[4] wb) => (float[32, 4] y) {
    y = Gemm<transB = 1, beta = 2.0>(w, wh, wb)
  })");
  *model.mutable_graph()->mutable_input() = make_model("g (float[4, 64] a, float[4] b) => () {}").graph().input();
  model.mutable_graph()->mutable_input(0)->set_name("wh");
  model.mutable_graph()->mutable_input(1)->set_name("wb");
  const auto result = test::quantized(model).model;
  CHECK(count(result, "MatMulInteger") == 1);
  const test::feeds inputs{{"wh", {element_type::float32, {4, 64}, std::vector(256, 0.5)}},
                           {"wb", {element_type::float32, {4}, {1, 2, 3, 4}}}};
  CHECK(test::sqnr(model, result, inputs) > 30);
}

TEST_CASE("the types that need no inference are those that it gives") {
  const detail::graph indexed(load(make_model(R"(g (float16[2, 8] x, bool c, float[8, 8] w) => (float[2, 8] y) {
    s = Shape(x) n = Size(x) z = ConstantOfShape<value = int32[1] {1}>(s) k = Constant<value = double {1}>()
    r = Relu(x) f = Cast<to = 1>(r) p = MatMul(f, w) i = ArgMax(p) e = Equal(i, i) o = ConstantOfShape(s)
    b = If<then_branch = t () => (float16[2, 8] u) { u = Neg(r) },
           else_branch = l () => (float16[2, 8] v) { v = Abs(r) }>(c)
    y = Add(p, o) })")));
  const detail::value_types inferred(indexed);
  REQUIRE(inferred.rank(indexed.find(0, "p")) == 2);
  for (detail::value_id id = 0; id < indexed.values().size(); ++id) {
    CAPTURE(indexed.values()[id].name);
    CHECK(inferred.type(id) != element_type::undefined);
    CHECK(detail::value_types(indexed).type(id) == inferred.type(id));
  }
}
