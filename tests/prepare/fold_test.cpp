#include "support/models.hpp"

using namespace onnxq;
using test::count;
using test::make_model;

namespace {

/// Checks that folding leaves `nodes` nodes and changes no result.
void check_folds_to(int nodes, const std::string& text) {
  CAPTURE(text);
  const auto model = make_model(text);
  const auto folded = test::prepared(model);
  CHECK(folded.graph().node_size() == nodes);
  CHECK(test::sqnr(model, folded) > 110);
}

/// Checks the operators and the opset of a model that is prepared for static quantization, and that no result changes.
void check_fuses_to(const std::string& operators, int opset, const proto::ModelProto& model, double least_db = 100) {
  const auto fused = detail::prepare_static(detail::normalize(load(model))).model().to_proto();
  std::string found;
  for (const auto& node : fused.graph().node()) found += (found.empty() ? "" : " ") + node.op_type();
  CHECK(found == operators);
  CHECK(detail::opset_of(fused) == opset);
  CHECK(test::sqnr(model, fused) > least_db);
}

void check_is_not_fused(const std::string& text, int opset) {
  CAPTURE(text);
  const auto model = make_model(text, opset);
  const auto result = detail::prepare_static(detail::normalize(load(model))).model().to_proto();
  CHECK(result.graph().node_size() == model.graph().node_size());
  CHECK(detail::opset_of(result) == opset);
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  REQUIRE(text.find(from) != std::string::npos);
  return text.replace(text.find(from), from.size(), to);
}

/// The model with float16 in place of float.
proto::ModelProto halved(proto::ModelProto model) {
  auto& body = *model.mutable_graph();
  for (auto* infos : {body.mutable_input(), body.mutable_output()}) {
    for (auto& info : *infos) info.mutable_type()->mutable_tensor_type()->set_elem_type(proto::TensorProto::FLOAT16);
  }
  for (auto& stored : *body.mutable_initializer()) {
    if (stored.data_type() != proto::TensorProto::FLOAT) continue;
    const auto bytes =
        detail::float_tensor(element_type::float16, detail::dims_of(stored), test::floats_of(stored)).read_all<char>();
    detail::clear_values(stored);
    stored.set_data_type(proto::TensorProto::FLOAT16);
    stored.set_raw_data(bytes.data(), bytes.size());
  }
  return model;
}

const std::string gelu_start = R"(g (float[40, 8] x) => (float[40, 8] y) <float half = {0.5}, float one = {1.0},
  float root = {1.4142135}, float[1] inverse = {0.70710678}, float three = {3.0}, float cubic = {0.044715},
  float slope = {0.7978846}> { )";
const std::string erf_gelu =
    gelu_start + "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half) }";

const std::string layer_norm = R"(g (float[3, 5, 8] x, float[8] ws, float[1, 1, 8] wb) => (float[3, 5, 8] y)
  <float two = {2.0}, float epsilon = {0.125}> {
  m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes = [2]>(p) e = Add(v, epsilon)
  r = Sqrt(e) n = Div(d, r) s = Mul(n, ws) y = Add(wb, s) })";

const std::string norm_inputs = "float[12] ws, float[12] wo, float[12] wm, float[12] wpv";
const std::string norm = " n = BatchNormalization<epsilon = 0.1>(h, ws, wo, wm, wpv) ";

}  // namespace

TEST_CASE("BatchNormalization and constant arithmetic fold into a Conv") {
  check_folds_to(1,
                 "g (float[2, 8, 6, 6] x, float[12, 4, 3, 3] w, float[12] wb, float[1] wp, float[12, 1, 1] wa, "
                 "float[1, 12, 1, 1] wpd, " +
                     norm_inputs + ") => (float[2, 12, 4, 4] y) { h = Conv<group = 2>(x, w, wb)" + norm +
                     "m = Mul(wp, n) a = Add(m, wa) s = Sub(wa, a) t = Sub(s, wp) y = Div(t, wpd) }");
}

TEST_CASE("they fold into a ConvTranspose with any number of groups") {
  for (const int groups : {1, 2, 6}) {
    check_folds_to(1,
                   detail::join("g (float[2, 6, 5] x, float[6, ", 12 / groups, ", 3] w, ", norm_inputs,
                                ") => (float[2, 12, 7] n) { h = ConvTranspose<group = ", groups, ">(x, w)", norm, "}"));
  }
}

TEST_CASE("they fold into Gemm and MatMul, with alpha and beta") {
  const std::string gemm = "g (float[5, 30] x, float[12, 30] w, float[1, 12] wb, " + norm_inputs +
                           ") => (float[5, 12] n) { h = Gemm<transB = 1, alpha = 0.5, beta = -2.0>(x, w, wb)" + norm +
                           "}";
  check_folds_to(1, gemm);
  CHECK(test::prepared(make_model(gemm)).graph().node(0).attribute_size() == 1);
  check_folds_to(2, "g (float[5, 30] x, float[30, 12] w, " + norm_inputs + ") => (float[5, 12] n) { h = MatMul(x, w)" +
                        norm + "}");
  check_folds_to(1,
                 "g (float[2, 5, 30] x, float[12, 30] w, float[12] wp) => (float[2, 5, 12] y) { t = Transpose(w) h = "
                 "MatMul(x, t) y = Mul(h, wp) }");
}

TEST_CASE("what is not one constant for each channel does not fold") {
  const std::string conv = "g (float[1, 4, 12, 12] x, float[12, 4, 1, 1] w, ";
  check_folds_to(2, conv + "float[12] wa) => (float[1, 12, 12, 12] y) { h = Conv(x, w) y = Mul(h, wa) }");
  check_folds_to(2, conv + "float[1, 1, 1, 1, 1] wa) => (float[1, 1, 12, 12, 12] y) { h = Conv(x, w) y = Add(h, wa) }");
  CHECK(count(test::prepared(make_model(conv + "float[1] wa) => (float y) { h = Conv(x, w) y = Div(wa, h) }")),
              "Div") == 1);
  check_folds_to(2, "g (float[2, 12, 30] x, float[30, 12] w, " + norm_inputs +
                        ") => (float[2, 12, 12] n) { h = MatMul(x, w)" + norm + "}");
  check_folds_to(2,
                 "g (float[5, 30] x, float[30, 12] w, float[5, 1] wb, float[1] wp) => (float[5, 12] y) { h = "
                 "Gemm<alpha = 3.0, beta = 2.0>(x, w, wb) y = Mul(h, wp) }");
}

TEST_CASE("a result that something else reads is kept") {
  const std::string start =
      "g (float[5, 30] x, bool flag, float[30, 12] w, float[12] wp) => (float[5, 12] y, float[5, 12] ";
  check_folds_to(2, start + "h) { h = MatMul(x, w) y = Mul(h, wp) }");
  check_folds_to(3, start + R"(z) { h = MatMul(x, w) y = Mul(h, wp)
    z = If(flag) <then_branch = a () => (float[5, 12] t) { t = Neg(h) }, else_branch = b () => (float[5, 12] e) { e = Neg(y) }> })");
}

TEST_CASE("a tied weight is not rescaled") {
  check_folds_to(3, R"(g (float[5, 32] x, float[32, 32] w, float[32] wp) => (float[5, 32] y) {
    h = Gemm<alpha = 2.0>(x, w)
    m = Mul(h, wp)
    y = MatMul(m, w)
  })");
}

TEST_CASE("float16 weights take in only what their range holds") {
  auto model = make_model(
      "g (float16[5, 30] x, float16[30, 12] w, float16[1] wp) => (float16[5, 12] y) { h = MatMul(x, w) y = Mul(h, wp) "
      "}");
  CHECK(count(test::prepared(model), "Mul") == 0);
  CHECK(test::sqnr(model, test::prepared(model)) > 60);
  test::edit_weight(model, "wp", [](std::size_t, float) { return 1e-4F; });
  CHECK(count(test::prepared(model), "Mul") == 1);
}

TEST_CASE("a spelled-out HardSigmoid or HardSwish is fused") {
  const std::string start =
      "g (float[40, 8] x) => (float[40, 8] y) <float three = {3.0}, float zero = {0.0}, float six = {6.0}, float sixth "
      "= {0.16666667}> {"
      "k = Mul(x, three) a = Add(three, k) c = Clip(a, zero, six) ";
  check_folds_to(2, start + "y = Div(c, six) }");
  check_folds_to(3, start + "m = Mul(k, c) y = Div(m, six) }");
  check_folds_to(3, start + "m = Mul(c, k) y = Mul(sixth, m) }");
  check_folds_to(3, start + "h = Mul(c, sixth) y = Mul(h, k) }");
  check_folds_to(5, start + "b = Add(x, three) d = Clip(b, zero, six) m = Mul(c, d) y = Div(m, six) }");
  check_folds_to(4, start + "y = Div(c, three) }");
  check_folds_to(5, start + "d = Div(c, six) y = Add(d, a) }");
  check_folds_to(5, start + "m = Mul(c, c) y = Div(m, six) }");

  const auto with_input = [](const std::string& type) {
    return test::prepared(make_model(
        "g (" + type + R"( x) => (float[1] y) <float[1] three = {3.0}, float zero = {0.0}, float six = {6.0}> {
      a = Add(x, three) c = Clip(a, zero, six) y = Div(c, six) })"));
  };
  CHECK(count(with_input("float[1]"), "HardSigmoid") == 1);
  CHECK(count(with_input("float"), "HardSigmoid") == 0);
}

TEST_CASE("scalar steps between an activation function and a Conv fold into it") {
  const auto graph = [](const std::string& first, const std::string& conv) {
    return "g (float[1, 8, 6, 6] x, float[12, 4, 3, 3] w, float[12] wb, float[1] wp, float wa) => (float[1, 12, ?, ?] "
           "y) { r = " +
           first + "(x) m = Mul(wp, r) a = Add(m, wa) d = Div(a, wp) s = Sub(wp, d) y = " + conv + " }";
  };
  check_folds_to(2, graph("Relu", "Conv<group = 2>(s, w, wb)"));
  check_folds_to(2, graph("HardSwish", "Conv<group = 2>(s, w)"));
  check_folds_to(3, graph("Relu", "Conv<group = 2, pads = [0, 0, 1, 0]>(s, w, wb)"));
  check_folds_to(3, graph("Relu", "Conv<group = 2, auto_pad = \"SAME_UPPER\">(s, w, wb)"));
  check_folds_to(6, graph("Identity", "Conv<group = 2>(s, w, wb)"));
}

TEST_CASE("a spelled-out Gelu is fused in any order of its operands") {
  for (const char* body : {
           "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half) }",
           "h = Mul(half, x) d = Mul(inverse, x) e = Erf(d) a = Add(one, e) y = Mul(h, a) }",
           "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(a, half) y = Mul(x, m) }",
           "d = Div(x, root) e = Erf(d) m = Mul(e, half) a = Add(m, half) y = Mul(a, x) }",
           "p = Pow(x, three) c = Mul(p, cubic) s = Add(x, c) u = Mul(s, slope) t = Tanh(u) a = Add(t, one) "
           "h = Mul(x, half) y = Mul(h, a) }",
           "q = Mul(x, x) p = Mul(x, q) c = Mul(cubic, p) s = Add(c, x) u = Mul(slope, s) t = Tanh(u) a = Add(one, t) "
           "m = Mul(x, a) y = Mul(half, m) }",
           "k = Mul(x, slope) c = Mul(x, cubic) q = Mul(c, x) s = Add(q, one) u = Mul(k, s) t = Tanh(u) "
           "a = Add(t, one) h = Mul(x, half) y = Mul(h, a) }",
       }) {
    CAPTURE(body);
    check_fuses_to("Gelu", 20, make_model(gelu_start + body, 13));
    check_fuses_to("Gelu", 20, halved(make_model(gelu_start + body, 13)), 55);
  }
  check_fuses_to("Gelu", 21, make_model(erf_gelu, 21));
  CHECK(count(test::prepared(make_model(erf_gelu)), "Erf") == 1);
}

TEST_CASE("what only resembles a Gelu stays, in its opset") {
  check_is_not_fused(replaced(erf_gelu, "1.4142135", "1.414"), 13);
  check_is_not_fused(replaced(erf_gelu, "Erf", "Tanh"), 13);
  check_is_not_fused(replaced(erf_gelu, "Mul(x, a)", "Mul(d, a)"), 13);
  check_is_not_fused(replaced(erf_gelu, "Div(x, root)", "Div(root, x)"), 13);
  check_is_not_fused(replaced(erf_gelu, "8] y", "8] y, float[40, 8] d"), 13);
  check_is_not_fused(replaced(replaced(erf_gelu, "float one", "float[1, 1, 1] one"), "[40, 8] y", "[1, 40, 8] y"), 13);
}

TEST_CASE("a spelled-out layer normalization is fused") {
  const auto check = [](const std::string& text, const std::string& rest = "") {
    CAPTURE(text);
    check_fuses_to("LayerNormalization" + rest, 17, make_model(text, 11));
  };
  check(layer_norm);
  check(replaced(layer_norm, "Pow(d, two)", "Mul(d, d)"));
  check(replaced(layer_norm, "n = Div(d, r)", "again = Sub(x, m) n = Div(again, r)"));
  check(replaced(layer_norm, "n = Div(d, r)", "i = Reciprocal(r) n = Mul(i, d)"));
  check(replaced(layer_norm, "s = Mul(n, ws) y = Add(wb, s)", "y = Mul(ws, n)"));
  check(replaced(layer_norm, "s = Mul(n, ws) y = Add(wb, s)", "y = Add(n, wb)"));
  check(replaced(layer_norm, "[8] ws", "[5, 8] ws"), " Mul Add");
  check(replaced(layer_norm, "8] y", "8] y, float[3, 5, 8] s"), " Add");
  check(replaced(replaced(replaced(layer_norm, "[-1]", "[-1, 1]"), "[2]", "[1, 2]"), "[8] ws", "[5, 8] ws"), " Add");
  check_fuses_to("LayerNormalization", 17, halved(make_model(layer_norm, 13)), 55);
  const auto by_input = replaced(replaced(layer_norm, "<axes = [-1]>(x)", "(x, last)"), "<axes = [2]>(p)", "(p, last)");
  check_fuses_to("LayerNormalization", 18, make_model(replaced(by_input, "<", "<int64[1] last = {-1}, "), 18));
}

TEST_CASE("what only resembles a layer normalization stays, in its opset") {
  check_is_not_fused(replaced(layer_norm, "[2]", "[1]"), 13);
  check_is_not_fused(replaced(replaced(layer_norm, "[2]", "[1]"), "[-1]", "[1]"), 13);
  check_is_not_fused(replaced(layer_norm, "[2]", "[2], keepdims = 0"), 13);
  check_is_not_fused(replaced(layer_norm, "2.0", "4.0"), 13);
  check_is_not_fused(replaced(layer_norm, "Div(d, r)", "Div(x, r)"), 13);
  check_is_not_fused(replaced(layer_norm, "Div(d, r)", "Div(r, d)"), 13);
  check_is_not_fused(replaced(layer_norm, "8] y", "8] y, float[3, 5, 1] m"), 13);
}

TEST_CASE("fusion works within a subgraph, and not across its border") {
  const auto branching = [](const std::string& outside, const std::string& inside) {
    return replaced(gelu_start, " x)", " x, bool flag)") + outside +
           "y = If(flag) <then_branch = b1 () => (float[40, 8] t) { " + inside +
           "e = Erf(d) a = Add(e, one) m = Mul(x, a) t = Mul(m, half) }, "
           "else_branch = b2 () => (float[40, 8] n) { n = Neg(x) }> }";
  };
  check_fuses_to("If", 20, make_model(branching("", "d = Div(x, root) "), 13));
  check_is_not_fused(branching("d = Div(x, root) ", ""), 13);
}

TEST_CASE("a model that cannot be raised is not fused") {
  const auto resized = replaced(replaced(erf_gelu, "Mul(m, half)", "Mul(m, half) z = Resize(y, scales)"), "x) => (",
                                "x, float[2] scales) => (float[?, ?] z, ");
  check_is_not_fused(resized, 10);
}
