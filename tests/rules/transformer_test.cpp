#include "support/models.hpp"
#include "support/recipes.hpp"

using namespace onnxq;
using test::checked;
using test::count;
using test::make_model;

namespace {

proto::ModelProto contrib_model(const std::string& graph) {
  return make_model(R"(<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>)" + graph);
}

}  // namespace

TEST_CASE("Gather reads codes and decodes only the rows that it picks") {
  const std::vector<std::string> graphs{
      "g (int64[b, n] i, float[100, 48] w) => (float[b, n, 48] y) { y = Gather(w, i) }",
      "g (int32 i, float16[100, 48] w) => (float16[48] y) { y = Gather(w, i) }",
      "g (int64[5] i, float[6, 40, 7] w) => (float[6, 5, 7] y) { n = Neg(i) y = Gather<axis = 1>(w, n) }",
      "g (int64[2, 3] i, float[48, 40] w) => (float[48, 2, 3] y) { y = Gather<axis = -1>(w, i) }",
      "g (int64[5] i, float[48, 100] w) => (float[5, 48] y) { t = Transpose(w) y = Gather(t, i) }",
  };
  test::for_each_recipe([&](const recipe& chosen) {
    for (const std::string& text : graphs) {
      CAPTURE(text);
      const auto executed = test::optimized(checked(make_model(text), chosen, 35));
      CHECK(test::count_weights(executed, chosen.weights.type()) == 1);
    }
  });
}

TEST_CASE("Attention becomes QAttention, with a mask and a past") {
  const auto model = contrib_model(R"(
    g (float[2, 8, 32] x, float[32, 96] w, float[96] wb, float[2, 2, 4, 3, 8] past) => (float[2, 8, 32] y, float[2, 2, 4, 11, 8] present) {
      mask = Constant<value = int32[2] {11, 6}>()
      y, present = com.microsoft.Attention<num_heads = 4, unidirectional = 1, scale = 0.5, qkv_hidden_sizes = [32, 32, 32]>(x, w, wb, mask, past)
    })");
  test::for_each_recipe([&](const recipe& chosen) {
    CHECK(count(checked(model, chosen, 28), "QAttention") ==
          (chosen.activations.type() == element_type::uint8 ? 1 : 0));
  });
}

TEST_CASE("Attention with what QAttention lacks stores 8 bits") {
  for (const std::string call :
       {"qkv_hidden_sizes = [24, 24, 48]>(x, w, wb)", R"(scale = 1.0>(x, w, wb, "", "", extra))"}) {
    const auto model = contrib_model(
        "g (float[2, 8, 32] x, float[32, 96] w, float[96] wb, float[2, 4, 8, 8] extra) => (float[2, 8, ?] y) {"
        "y = com.microsoft.Attention<num_heads = 4, " +
        call + "}");
    CHECK(count(checked(model), "Attention") == 1);
  }
}

TEST_CASE("EmbedLayerNormalization") {
  const auto model = [](const std::string& outputs, const std::string& arguments) {
    return contrib_model(
        R"(g (int32[2, 6] ids, int32[2, 6] other, float[50, 64] ww, float[16, 64] wq, float[8, 64] ws, float[64] wpg, float[64] wb)
      => (float[2, 6, 64] y) {)" +
        outputs + " = com.microsoft.EmbedLayerNormalization<epsilon = 0.01>(" + arguments + ") }");
  };
  test::for_each_recipe([&](const recipe& chosen) {
    const auto fused = [&](const proto::ModelProto& source) {
      return count(checked(source, chosen), "QEmbedLayerNormalization") == 1;
    };
    CHECK(fused(model("y, m", "ids, other, ww, wq, ws, wpg, wb, ids")));
    CHECK_FALSE(fused(model("y, m", R"(ids, other, ww, wq, ws, wpg, wb, "", other)")));
    CHECK_FALSE(fused(model("y, m, sum", "ids, other, ww, wq, ws, wpg, wb")));
    auto no_segments = model("y, m", R"(ids, "", ww, wq, "", wpg, wb)");
    no_segments.mutable_graph()->mutable_initializer()->DeleteSubrange(2, 1);
    CHECK(fused(no_segments));
  });
}
