// The cost model, and the rules of each target.
#include <random>
#include <set>

#include "support/models.hpp"

using namespace onnxq;
using test::count;
using test::make_model;
using test::producer;
using test::quantized;

namespace {

/// Only rounding, so that the structure is that of the plan. Pair-safe weights run right on any CPU.
recipe plain(const target& runtime) {
  recipe chosen = static_recipe(runtime);
  chosen.effort = effort::fast;
  chosen.weights = symmetric<int8>{};
  return chosen;
}

const node_report& line_for(const test::result& result, const std::string& name) {
  const auto line = std::ranges::find(result.report, name, &node_report::name);
  REQUIRE((line != result.report.end()));
  return *line;
}

const proto::NodeProto& named(const proto::ModelProto& model, const std::string& name) {
  const auto node = std::ranges::find(model.graph().node(), name, [](const auto& each) { return each.name(); });
  REQUIRE((node != model.graph().node().end()));
  return *node;
}

bool is_decoded(const proto::ModelProto& model, const std::string& value) {
  return std::ranges::any_of(model.graph().node(), [&](const auto& each) {
    return each.output(0) == value && each.op_type() == "DequantizeLinear";
  });
}

/// The QuantizeLinear that alone reads the output of `node`, or null.
const proto::NodeProto* encoder_of(const proto::ModelProto& model, const proto::NodeProto& node) {
  const auto reads = [&](const auto& each) { return std::ranges::count(each.input(), node.output(0)) > 0; };
  const auto reader = std::ranges::find_if(model.graph().node(), reads);
  const bool alone = std::ranges::count_if(model.graph().node(), reads) == 1;
  return alone && reader->op_type() == "QuantizeLinear" ? &*reader : nullptr;
}

/// The type of the codes of a QuantizeLinear or DequantizeLinear.
std::string_view codes_of(proto::ModelProto& model, const proto::NodeProto* node) {
  REQUIRE(node != nullptr);
  return name_of(detail::type_of(test::initializer(model, node->input(2))));
}

/// A thin layer on a large image, whose conversions cost more than integers save, and then two thick ones.
proto::ModelProto thin_then_thick() {
  return make_model(
      R"(g (float[1, 16, 96, 96] x, float[16, 16, 1, 1] w1, float[64, 16, 3, 3] w2, float[64, 64, 3, 3] w3)
                       => (float[1, 64, 21, 21] y) {
    [thin] a = Conv(x, w1)
    t = Tanh(a)
    m = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(t)
    [wide] b = Conv<strides = [2, 2]>(m, w2)
    r = Relu(b)
    [thick] y = Conv(r, w3)
  })");
}

proto::ModelProto residual_network() {
  return make_model(R"(g (float[2, 16, 8, 8] x, float[16, 16, 3, 3] w1, float[16, 16, 3, 3] w2, float[16, 16, 1, 1] w3,
                          float[16] wb, float[16, 32] w4) => (float[2, 32] y) {
    [first] a = Conv<pads = [1, 1, 1, 1]>(x, w1, wb)
    r = Relu(a)
    [second] b = Conv<pads = [1, 1, 1, 1]>(r, w2, wb)
    [shortcut] c = Conv(x, w3)
    [joining] s = Add(b, c)
    t = Relu(s)
    [pool] p = GlobalAveragePool(t)
    f = Flatten(p)
    [head] y = MatMul(f, w4)
  })");
}

proto::ModelProto encoder_layer() {
  return make_model(
      R"(g (int64[2, 8] i, float[40, 32] w0, float[32] wp, float[32] wb, float[32, 32] w1, float[32, 4] w2)
                       => (float[2, 8, 4] y) {
    e = Gather(w0, i)
    n = LayerNormalization(e, wp, wb)
    [product] h = MatMul(n, w1)
    b = Add(h, wb)
    g = Gelu(b)
    t = Transpose<perm = [0, 2, 1]>(n)
    s = MatMul(g, t)
    [gate] p = Sigmoid(s)
    v = MatMul(p, n)
    u = HardSwish(v)
    k = HardSigmoid(v)
    d = Sub(u, k)
    l = Constant<value_float = -0.5>()
    c = Clip(d, l)
    [squash] q = Tanh(c)
    y = MatMul(q, w2)
  })",
      21);
}

}  // namespace

TEST_CASE("the cut is the cheapest of all splits") {
  using detail::min_cut;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 200; ++round) {
    constexpr std::size_t vertices = 9;
    min_cut cut;
    for (std::size_t at = 2; at < vertices; ++at) cut.add_vertex();
    std::vector<std::array<std::size_t, 3>> edges(25);
    for (auto& [from, to, price] : edges) {
      from = random() % vertices;
      to = (from + 1 + (random() % (vertices - 1))) % vertices;
      price = from == min_cut::sink ? 0 : random() % 20;
      cut.charge(from, to, static_cast<std::int64_t>(price));
    }
    const auto price_of = [&](std::size_t side) {
      std::size_t sum = 0;
      for (const auto& [from, to, price] : edges) sum += price * ((side >> from) & ~(side >> to) & 1U);
      return sum;
    };
    const auto gain = static_cast<std::size_t>(cut.solve());
    std::size_t found = 0;
    for (std::size_t at = 0; at < vertices; ++at) found |= cut.is_with_source(at) ? 1U << at : 0;
    std::size_t least = price_of(1);
    for (std::size_t side = 1; side < 1U << vertices; side += 4) least = std::min(least, price_of(side));
    CHECK(price_of(found) == least);
    CHECK(gain == price_of((1U << vertices) - 3) - least);
  }
}

TEST_CASE("a chain of 50,000 is cut where its gains end") {
  using detail::min_cut;
  constexpr std::size_t half = 25'000;
  min_cut cut;
  for (std::size_t at = 0; at < 2 * half; ++at) {
    const std::size_t added = cut.add_vertex();
    at < half ? cut.charge(min_cut::source, added, 10) : cut.charge(added, min_cut::sink, 10);
    if (at == 0) continue;
    cut.charge(added - 1, added, 1000);
    cut.charge(added, added - 1, 1000);
  }
  CHECK(cut.solve() == (10 * half) - 1000);
  CHECK(cut.is_with_source(half + 1));
  CHECK_FALSE(cut.is_with_source(half + 2));
}

TEST_CASE("a layer that does not pay for its borders computes in float") {
  const auto model = thin_then_thick();
  recipe chosen = plain(targets::cpu);
  const test::result result = quantized(model, chosen);
  CHECK((line_for(result, "thin").result == outcome::stored));
  CHECK(line_for(result, "thin").reason == "integers would gain it too little time");
  CHECK(test::sqnr(model, result.model) > 25);
  CHECK(count(test::optimized(result.model), "QLinearConv") == 2);
  CHECK(count(result.model, "Sum") == 1);  // the MaxPool stays on floats

  const auto thin_is_integer = [&](const statistics& gathered) {
    return line_for(quantized(model, chosen, gathered), "thin").result == outcome::integer;
  };
  statistics gathered = test::calibrated(model, chosen);
  SUBCASE("unless it is asked for") { chosen.nodes("thin").quantize(); }
  SUBCASE("or has choices of its own") { chosen.tensors("w1").use(per_tensor); }
  SUBCASE("or the target converts for free") {
    chosen.target.costs.quantize = chosen.target.costs.dequantize = chosen.target.costs.transpose = 0;
  }
  SUBCASE("or its sizes are unknown") {
    for (auto& [name, tensor] : gathered.tensors)
      tensor = tensor_statistics::of_range(tensor.extremes().min, tensor.extremes().max);
  }
  CHECK(thin_is_integer(gathered));
}

TEST_CASE("a node's saving follows its work") {
  const auto model = thin_then_thick();
  const recipe chosen = plain(targets::cpu);
  const statistics gathered = test::calibrated(model, chosen);
  const detail::graph prepared = detail::prepare(detail::normalize(load(model)), chosen);
  const detail::planner planning(prepared, chosen, &gathered);
  std::map<std::string, double> savings;
  for (const auto& each : planning.outline().nodes) savings[prepared.nodes()[each.node].proto->name()] = each.saving;
  CHECK(savings.at("thin") == 0);
  CHECK(savings.at("wide") > 10'000);
  CHECK(savings.at("thick") > 2 * savings.at("wide"));
}

TEST_CASE("one calibration serves every target, and each result is right") {
  for (const auto& model : {residual_network(), encoder_layer(), thin_then_thick()}) {
    const statistics gathered = test::calibrated(model, static_recipe());
    for (const target& runtime :
         {targets::cpu, targets::x86_vnni, targets::arm, targets::openvino, targets::tensorrt, targets::qnn}) {
      CAPTURE(runtime.name);
      const recipe chosen = static_recipe(runtime);
      CHECK((quantized(model, chosen, gathered).model.SerializeAsString() ==
             quantized(model, chosen).model.SerializeAsString()));
      const auto result = quantized(model, plain(runtime), gathered).model;
      CHECK(test::sqnr(model, result) > 18);
      CHECK(count(result, "QuantizeLinear") > 0);
      CHECK(result.opset_import_size() == model.opset_import_size());
      if (!runtime.shields) CHECK(count(result, "Sum") == 0);
    }
  }
}

TEST_CASE("CPUs that do not saturate get the full range, and Arm signed activations") {
  const value_range paired{-127, 127, 254};
  CHECK(static_recipe(targets::cpu).weights(paired).scale == 2);
  CHECK(dynamic_recipe(targets::x86_vnni).weights(paired).scale == 1);
  CHECK(static_recipe<qoperator>(targets::arm).weights(paired).scale == 1);
  CHECK((dynamic_recipe(targets::arm).activations.type() == element_type::uint8));
  auto result = quantized(residual_network(), static_recipe(targets::arm)).model;
  CHECK(codes_of(result, encoder_of(result, named(result, "joining"))) == "int8");
}

TEST_CASE("TensorRT and OpenVINO get pairs on the inputs of products and on the skip input") {
  for (const target& runtime : {targets::tensorrt, targets::openvino}) {
    CAPTURE(runtime.name);
    auto result = quantized(residual_network(), plain(runtime)).model;
    for (const std::string name : {"first", "second", "shortcut", "head"}) {
      CHECK(is_decoded(result, named(result, name).input(0)));
      CHECK(is_decoded(result, named(result, name).input(1)));
    }
    CHECK(named(result, "first").input(2) == "wb");
    CHECK(named(result, "joining").input(0) == named(result, "second").output(0));
    CHECK(is_decoded(result, named(result, "joining").input(1)));
    const auto corrected = quantized(residual_network(), static_recipe(runtime)).model;
    CHECK_FALSE(is_decoded(corrected, named(corrected, "first").input(2)));
    CHECK(count(result, "Relu") == 2);
    CHECK(count(result, "QuantizeLinear") == 4);
    for (const auto& node : result.graph().node()) {
      if (!runtime.symmetric_only || node.op_type() != "DequantizeLinear") continue;
      CHECK(codes_of(result, &node) == "int8");
      CHECK(test::initializer(result, node.input(2)).raw_data().find_first_not_of('\0') == std::string::npos);
    }
  }
}

TEST_CASE("a gate becomes HardSwish only if it has that very formula") {
  const auto gated = [](const std::string& gate, const target& runtime) {
    const auto model = make_model(
        "g (float[1, 16, 8, 8] x, float[16, 16, 1, 1] w) => (float[1, 16, 8, 8] y) { a = Conv(x, w) g = HardSigmoid" +
            gate + " y = Mul(g, a) }",
        13);
    return count(test::checked(model, plain(runtime), 27), "HardSwish");
  };
  for (const target& runtime : {targets::cpu, targets::openvino, targets::qnn}) {
    CHECK(gated("<alpha = 0.16666667>(a)", runtime) == 1);
    CHECK(gated("<alpha = 0.16666667>(x)", runtime) == 0);
    CHECK(gated("(a)", runtime) == 0);
  }
}

TEST_CASE("TensorRT leaves narrow products, and the weights of float nodes, as they are") {
  const auto model =
      make_model(R"(g (float[1, 12, 8, 8] x, float[10, 12, 3, 3] w1, float[8, 10, 3, 3] w2, float[8, 16, 2, 2] w3,
                                      float[400, 32] w4) => (float[1, 32] y) {
    [narrow] a = Conv(x, w1)
    [eightfold] b = Conv(a, w2)
    [upward] c = ConvTranspose(b, w3)
    f = Flatten(c)
    [vector] y = MatMul(f, w4)
  })");
  const test::result result = quantized(model, plain(targets::tensorrt));
  for (const std::string name : {"narrow", "vector"}) {
    CHECK((line_for(result, name).result == outcome::kept));
    CHECK(line_for(result, name).reason == "the target has no fast kernel for its shape");
  }
  for (const std::string name : {"eightfold", "upward"}) CHECK((line_for(result, name).result == outcome::integer));
  CHECK(count(result.model, "Cast") + count(quantized(encoder_layer(), plain(targets::tensorrt)).model, "Cast") == 0);
  CHECK(test::sqnr(model, result.model) > 28);
}

TEST_CASE("QNN gets every node as a named unit of one type, in 8 bits, 16 bits or both") {
  recipe chosen = plain(targets::qnn);
  const scheme wide = chosen.target.wider_activations.value_or(chosen.activations);
  SUBCASE("8 bits") {}
  SUBCASE("16 bits") { chosen.activations = wide; }
  SUBCASE("both") {
    for (const std::string pattern : {"MatMul", "Add"}) chosen.nodes(pattern).activations(wide);
  }
  for (const auto& model : {encoder_layer(), residual_network()}) {
    auto result = quantized(model, chosen).model;
    CHECK(test::sqnr(model, result) > 18);
    std::set<std::string> names;
    for (const auto& node : result.graph().node()) {
      CAPTURE(node.op_type());
      CHECK((!node.name().empty() && names.insert(node.name()).second));
      if (node.op_type().ends_with("uantizeLinear") || node.op_type() == "Constant") continue;
      REQUIRE(is_decoded(result, node.input(0)));
      CHECK(codes_of(result, &producer(result, node.input(0))) == codes_of(result, encoder_of(result, node)));
      if (node.name() != "product" && node.op_type() != "LayerNormalization") continue;
      const proto::NodeProto& weight = producer(result, node.input(1));
      CHECK(codes_of(result, &weight) == "int8");
      CHECK(test::initializer(result, weight.input(1)).dims_size() == 0);
    }
  }
}

TEST_CASE("QNN's fixed outputs, least range and answer to outliers") {
  recipe chosen = plain(targets::qnn);
  const auto scale_after = [](proto::ModelProto model, const std::string& name) {
    return test::floats_of(test::initializer(model, encoder_of(model, named(model, name))->input(1))).front();
  };
  const auto model =
      make_model("g (float[4000, 64] x, float[64, 64] w) => (float[4000, 64] y) { [product] y = MatMul(x, w) }");
  test::feeds inputs = test::random_feeds(model, 0);
  inputs["x"].values[5] = 300;
  auto result = quantized(model, chosen, test::calibrated(model, chosen, {test::as_sample(inputs)})).model;
  CHECK(codes_of(result, encoder_of(result, named(result, "product"))) == "uint16");

  statistics faint;
  for (const std::string name : {"x", "y"}) faint.set_range(name, 0, 1e-7F);
  CHECK(scale_after(quantized(model, chosen, faint).model, "product") * 255e4 == doctest::Approx(1));

  chosen.activations = asymmetric<uint16>{};
  result = quantized(encoder_layer(), chosen).model;
  CHECK(scale_after(result, "gate") == 1.0F / 65536);
  CHECK(scale_after(result, "squash") == 1.0F / 32768);
  CHECK(test::sqnr(encoder_layer(), result) > 25);
  chosen.tensors("p").range(0, 2);
  CHECK_FAILS(quantized(encoder_layer(), chosen), "the target qnn cannot run 'p' with a range");
}

TEST_CASE("a choice that the target cannot run is an error that names both") {
  CHECK_FAILS(validate(dynamic_recipe(targets::tensorrt)), "the target tensorrt cannot run dynamic quantization");
  CHECK_FAILS(validate(static_recipe<qoperator>(targets::openvino)), "openvino cannot run the QOperator format");
  recipe chosen = static_recipe(targets::tensorrt);
  chosen.activations = asymmetric<int8>{};
  CHECK_FAILS(validate(chosen), "tensorrt cannot run asymmetric activations");
  chosen = static_recipe(targets::tensorrt);
  chosen.tensors("x").params({{1, 3}});
  CHECK_FAILS(validate(chosen), "tensorrt cannot run the zero points given for 'x'");
  chosen = static_recipe(targets::openvino);
  chosen.tensors("x").use(asymmetric<uint16>{});
  CHECK_FAILS(quantized(residual_network(), chosen), "openvino cannot run uint16 activations");
  chosen.nodes("head").weights(symmetric<int4>{});
  CHECK_FAILS(validate(chosen), "openvino cannot run int4 weights");

  const auto open = make_model("g (float[n, 64] x, float[64, 64] w) => (float[n, 64] y) { y = MatMul(x, w) }");
  CHECK_FAILS(quantized(open, static_recipe(targets::qnn)), "qnn cannot run open shapes; give the input 'x'");
  const auto branching = make_model(R"(g (float[4] x, bool c) => (float[4] y) {
    [choice] y = If(c) <then_branch = p () => (float[4] u) { u = Neg(x) }, else_branch = q () => (float[4] v) { v = Abs(x) }>
  })");
  CHECK_FAILS(quantized(branching, static_recipe(targets::qnn)), "qnn cannot run If node 'choice'");
}
