#include "support/models.hpp"
#include "support/recipes.hpp"

using namespace onnxq;
using test::checked;
using test::count;
using test::make_model;

TEST_CASE("LSTM in each direction, with and without its optional inputs and outputs") {
  const std::vector<std::string> graphs{
      R"(g (float[6, 3, 31] x, float[1, 64, 31] w, float[1, 64, 16] wr) => (float[6, 1, 3, 16] y) {
        y = LSTM<hidden_size = 16>(x, w, wr) })",
      R"(g (float[6, 3, 32] x, float[1, 64, 32] w, float[1, 64, 16] wr, float[1, 3, 16] c0) => (float[1, 3, 16] c) {
        "", "", c = LSTM<hidden_size = 16, direction = "reverse", clip = 0.8, input_forget = 1>(x, w, wr, "", "", "", c0) })",
      R"(g (float[8, 3, 32] x, float[2, 64, 32] w, float[2, 64, 16] wr, float[2, 128] wb, int32[3] n, float[2, 3, 16] h0,
            float[2, 3, 16] c0, float[2, 48] wq) => (float[8, 2, 3, 16] y, float[2, 3, 16] h, float[2, 3, 16] c) {
        y, h, c = LSTM<hidden_size = 16, direction = "bidirectional">(x, w, wr, wb, n, h0, c0, wq) })",
      R"(g (float16[6, 3, 32] x, float16[1, 64, 32] w, float16[1, 64, 16] wr, float16[1, 128] wb) => (float16[1, 3, 16] h) {
        "", h = LSTM<hidden_size = 16, activations = ["HardSigmoid", "Tanh", "Tanh"]>(x, w, wr, wb) })",
  };
  test::for_each_recipe([&](const recipe& chosen) {
    for (const std::string& text : graphs) {
      CAPTURE(text);
      CHECK(count(checked(make_model(text), chosen, 28), "DynamicQuantizeLSTM") == 1);
    }
  });
}

TEST_CASE("LSTM with the batch first") {
  const std::string signature =
      R"(g (float[3, 6, 32] x, float[2, 64, 32] w, float[2, 64, 16] wr, float[3, 2, 16] h0, float[3, 2, 16] c0)
    => (float[3, 6, 2, 16] y, float[3, 2, 16] h, float[3, 2, 16] c))";
  const auto batch_first = make_model(signature + R"({
    y, h, c = LSTM<hidden_size = 16, direction = "bidirectional", layout = 1>(x, w, wr, "", "", h0, c0) })");
  // ONNX Runtime cannot run that layout, so the reference spells out its definition.
  const auto spelled_out = make_model(signature + R"({
    xt = Transpose<perm = [1, 0, 2]>(x)
    h0t = Transpose<perm = [1, 0, 2]>(h0)
    c0t = Transpose<perm = [1, 0, 2]>(c0)
    yt, ht, ct = LSTM<hidden_size = 16, direction = "bidirectional">(xt, w, wr, "", "", h0t, c0t)
    y = Transpose<perm = [2, 0, 1, 3]>(yt)
    h = Transpose<perm = [1, 0, 2]>(ht)
    c = Transpose<perm = [1, 0, 2]>(ct) })");
  CHECK(test::sqnr(spelled_out, test::quantized(batch_first).model) > 30);
}

TEST_CASE("GRU and RNN store 8 bits and compute in float") {
  test::for_each_recipe([](const recipe& chosen) {
    for (const auto& [op, rows] : {std::pair{"GRU", 48}, {"RNN", 16}}) {
      const auto model = make_model(detail::join("g (float[6, 3, 32] x, float[2, ", rows, ", 32] w, float[2, ", rows,
                                                 ", 16] wr) => (float[6, 2, 3, 16] y) { y = ", op,
                                                 R"(<hidden_size = 16, direction = "bidirectional">(x, w, wr) })"));
      CHECK(test::optimized(checked(model, chosen, 35)).graph().node_size() == 1);
    }
  });
}
