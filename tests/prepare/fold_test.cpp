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
