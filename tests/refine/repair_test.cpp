// Checking a result against the float model, and repairing it.
#include <onnxq/onnxruntime.hpp>
#include <random>

#include "support/models.hpp"

using namespace onnxq;
using doctest::Contains;
using test::make_model;

namespace {

quantized_model on_samples(const proto::ModelProto& model, const recipe& chosen, const quantize_options& options = {}) {
  return quantize(load(model), chosen, ort_runner("cpu", 1), test::random_samples(model), options);
}

/// Makes the rows of a 32 x 32 weight add up to zero.
void cancel_offset(proto::ModelProto& model, const std::string& weight) {
  const std::vector<float> values = test::floats_of(test::initializer(model, weight));
  test::edit_weight(model, weight,
                    [&](std::size_t at, float value) { return at / 32 % 2 == 0 ? value : -values[at - 32]; });
}

/// Six layers and then `tail`. The third reads its input beside an offset that it cancels, which no statistics of one
/// tensor tell from a harmless one.
proto::ModelProto with_culprit(const std::string& outputs = "float[64, 32] y", const std::string& tail = "") {
  std::string nodes = "k = Constant<value_float = 60.0>() ";
  std::string weights;
  for (int at = 1; at <= 6; ++at) {
    const std::string before = at == 1 ? "x" : detail::join("t", at - 1);
    if (at == 3) nodes += "s = Add(t2, k) ";
    nodes += detail::join("[layer", at, "] h", at, " = MatMul(", at == 3 ? "s" : before, ", w", at, ") ");
    nodes += detail::join(at == 6 ? "y" : detail::join("t", at), " = Softsign(h", at, ") ");
    weights += detail::join(", float[32, 32] w", at);
  }
  auto model = make_model(detail::join("g (float[64, 32] x", weights, ") => (", outputs, ") {", nodes, tail, "}"));
  cancel_offset(model, "w3");
  return model;
}

std::vector<std::string> repaired(const quantized_model& result) {
  std::vector<std::string> names;
  for (const node_report& line : result.report) {
    if (line.reason == "the outputs need more precision here") names.push_back(line.name);
  }
  return names;
}

std::vector<std::string> checked_names(const quantized_model& result) {
  std::vector<std::string> names;
  names.reserve(result.check.sqnr.size());
  for (const auto& [name, sqnr] : result.check.sqnr) names.push_back(name);
  return names;
}

/// Text to speech in small: an encoder whose durations `stretch` its rows, and a decoder that has the culprit.
proto::ModelProto with_durations(const std::string& stretch = "z = Identity(long)") {
  auto model = make_model(R"(g (float[64, 32] x, float[32, 32] w1, float[32, 32] wd, float[32, 32] w2, float[32, 32] w3)
      => (float[?, 32] y) <float one = {1.0}, float zero = {0.0}, float k = {60.0}, float pace = {24.0}, float offset = {0.0},
                           int64 first = {0}, int64[1] columns = {1}> {
    [encoder] h = MatMul(x, w1)
    far = Add(x, offset)
    [predictor] p = MatMul(far, wd)
    a = Abs(p) m = ReduceMean<axes = [1], keepdims = 0>(a) durations = Mul(m, pace) whole = Ceil(durations)
    ends = CumSum(whole, first) starts = Sub(ends, whole) total = ReduceSum<keepdims = 0>(whole)
    r = Range(zero, total, one) times = Unsqueeze(r, columns)
    begun = GreaterOrEqual(times, starts) open = Less(times, ends) both = And(begun, open) path = Cast<to = 1>(both)
    long = MatMul(path, h) )" +
                          stretch + R"(
    [decoder] d = MatMul(z, w2)
    t = Softsign(d) s = Add(t, k)
    [culprit] y = MatMul(s, w3)
  })");
  cancel_offset(model, "wd");
  cancel_offset(model, "w3");
  return model;
}

using names = std::vector<std::string>;

}  // namespace

TEST_CASE("a result that meets the floor is checked once and left alone") {
  const auto model = test::perceptron();
  const quantized_model result = on_samples(model, static_recipe());
  CHECK(result.check.samples == 4);
  CHECK(result.check.runs == 1);
  CHECK(result.check.sqnr.at("y") == doctest::Approx(test::sqnr(model, result.to_proto())).epsilon(0.03));
  CHECK((result.to_proto().SerializeAsString() == test::quantized(model, static_recipe()).model.SerializeAsString()));
}

TEST_CASE("each mode finds the layer at fault, and moves no other") {
  const auto model = with_culprit();
  for (recipe chosen :
       {static_recipe(), static_recipe<qoperator>(), dynamic_recipe(), static_recipe(targets::tensorrt)}) {
    const quantized_model result = on_samples(model, chosen);
    CHECK(repaired(result) == names{"layer3"});
    CHECK(result.check.runs <= 7);
    CHECK(test::sqnr(model, result.to_proto()) > default_min_sqnr);
    CHECK((result.to_bytes() == on_samples(model, chosen, {.threads = 1}).to_bytes()));

    chosen.effort = effort::fast;
    const quantized_model unchecked = on_samples(model, chosen);
    CHECK(unchecked.check.samples == 0);
    CHECK(test::sqnr(model, unchecked.to_proto()) < 15);
    chosen.min_sqnr = 22;
    CHECK(repaired(on_samples(model, chosen)) == names{"layer3"});
  }
}

TEST_CASE("a target with wider activations gets those before floats") {
  const auto model = with_culprit();
  const quantized_model result = on_samples(model, static_recipe(targets::qnn));
  CHECK_FALSE(repaired(result).empty());
  CHECK(std::ranges::count(result.report, outcome::integer, &node_report::result) >= 6);
  CHECK(test::sqnr(model, result.to_proto()) > default_min_sqnr);
}

TEST_CASE("a higher floor moves more layers, and one that cannot be met is an error") {
  const auto model = with_culprit();
  recipe chosen = static_recipe();
  chosen.min_sqnr = 40;
  const quantized_model result = on_samples(model, chosen);
  CHECK(repaired(result).size() > 2);
  CHECK(result.check.sqnr.at("y") >= 40);
  chosen.min_sqnr = 80;
  CHECK_THROWS_WITH_AS(on_samples(model, chosen), Contains("'y' must keep 80.0 dB"), error);
  CHECK_THROWS_WITH_AS(quantize(load(model), chosen, test::calibrated(model, chosen)), Contains("needs samples"),
                       error);
  chosen.min_sqnr = std::numeric_limits<double>::quiet_NaN();
  CHECK_THROWS_WITH_AS(on_samples(model, chosen), Contains("floor"), error);

  recipe insisting = static_recipe();
  insisting.nodes("layer3").include();
  insisting.nodes("layer*").include();
  CHECK_THROWS_WITH_AS(on_samples(model, insisting), Contains("that the recipe insists on"), error);
}

TEST_CASE("small values count beside large ones, in another output or the same") {
  const std::string large = "n = Constant<value_float = 1000.0>() big = Mul(t1, n) ";
  const quantized_model apart = on_samples(with_culprit("float[64, 32] big, float[64, 32] y", large), static_recipe());
  CHECK(checked_names(apart) == names{"big", "y"});
  CHECK(repaired(apart) == names{"layer3"});
  const quantized_model joined = on_samples(
      with_culprit("float[64, 64] z", large + "c = Concat<axis = 1>(big, y) z = Identity(c)"), static_recipe());
  CHECK(checked_names(joined) == names{"big", "y", "z"});
  CHECK(repaired(joined) == names{"layer3"});
}

TEST_CASE("noise that lies in a few rows is repaired, though its mean passes") {
  // One row in 64 is far from zero, where the second layer's weights err. They cancel that offset if they are exact.
  auto model =
      make_model(R"(g (float[64, 32] x, float[32, 32] w1, float[32, 32] w2, float[64, 1] wo) => (float[64, 32] y) {
    [first] h = MatMul(x, w1)
    s = Add(h, wo)
    [second] y = MatMul(s, w2)
  })");
  test::edit_weight(model, "wo", [](std::size_t at, float) { return at == 0 ? 30.0F : 0.0F; });
  const std::vector<float> values = test::floats_of(test::initializer(model, "w2"));
  test::edit_weight(model, "w2",
                    [&](std::size_t at, float value) { return value - values[(at + 32) % values.size()]; });
  recipe chosen = static_recipe(asymmetric<uint16>{}, symmetric<int8>{.reduced_range = true});
  CHECK(on_samples(model, chosen).check.sqnr.at("y") >= 30);
  chosen.min_sqnr = default_min_sqnr;
  const quantized_model lenient = on_samples(model, chosen);
  CHECK(lenient.check.runs == 1);
  CHECK(lenient.check.sqnr.at("y") < 28);
}

TEST_CASE("the more uneven the rows, the higher a repair aims") {
  const detail::checked_values values{
      .kinds = {{"y", detail::checked_values::kind::plain}}, .pins = {}, .float_nodes = {}};
  const auto goal = [&](double rows) {
    return values.goals({.summary = {.sqnr = {{"y", 21}}}, .row_sqnr = {{"y", rows}}}).min_sqnr.at("y");
  };
  CHECK(goal(16) == default_min_sqnr);
  CHECK(goal(13) == 25);
  CHECK(goal(6) == 30);
}

TEST_CASE("scores stand for the choices that are made by them") {
  for (const auto& [output, tail] : std::vector<std::pair<std::string, std::string>>{
           {"int64[64, 1] z", "z = ArgMax<axis = 1>(y)"},
           {"float[?] z",
            "o = Constant<value_float = 0.1>() b = Greater(y, o) s1 = Constant<value_ints = [-1]>() "
            "m = Reshape(b, s1) z = Compress(y, m)"}}) {
    const quantized_model result = on_samples(with_culprit(output, tail), static_recipe());
    CHECK(checked_names(result) == names{"y"});
    CHECK(repaired(result) == names{"layer3"});
  }
}

TEST_CASE("neither a mask, a subgraph nor a target that quantizes every node hides the scores") {
  const std::string above = "o = Constant<value_float = 0.1>() ";
  const auto masked = with_culprit("float[64, 32] z", above +
                                                          "m = Constant<value_float = -1e4>() b = Greater(x, o) "
                                                          "z = Where(b, y, m)");
  CHECK(repaired(on_samples(masked, static_recipe())) == names{"layer3"});
  const auto branching = with_culprit("int64[64, 1] z", R"(c = Constant<value = bool {1}>()
    z = If(c) <then_branch = a () => (int64[64, 1] p) { p = ArgMax<axis = 1>(y) },
               else_branch = b () => (int64[64, 1] q) { q = ArgMin<axis = 1>(y) }>)");
  CHECK(checked_names(on_samples(branching, static_recipe())) == names{"y"});
  CHECK(checked_names(on_samples(with_culprit("int64[64, 1] z", "z = ArgMax<axis = 1>(y)"),
                                 static_recipe(targets::qnn))) == names{"y"});
}

TEST_CASE("a repair moves layers by their exact names, those in float math too, and nodes before the first") {
  auto model = with_culprit();
  for (auto& node : *model.mutable_graph()->mutable_node()) {
    if (node.name() == "layer3") node.set_name("layer*");
  }
  CHECK(repaired(on_samples(model, static_recipe())) == names{"layer*"});
  recipe stored = static_recipe();
  stored.nodes("MatMul").float_math();
  stored.min_sqnr = 45;
  CHECK(on_samples(model, stored).check.sqnr.at("y") >= 45);

  const auto offset = make_model(R"(g (float[64, 32] x, float[32, 32] w) => (float[64, 32] y) {
    k = Constant<value_float = 50.0>()
    a = Add(x, k)
    b = Sub(a, k)
    y = MatMul(b, w)
  })");
  CHECK(test::sqnr(offset, on_samples(offset, static_recipe(targets::qnn)).to_proto()) > default_min_sqnr);
}

TEST_CASE("a model that draws random numbers is compared on the same draws") {
  const quantized_model result = on_samples(
      with_culprit("float[64, 32] z", "r = RandomNormalLike<scale = 0.1>(y) z = Add(y, r)"), static_recipe());
  CHECK(repaired(result) == names{"layer3"});
  CHECK(test::producer(result.to_proto(), "r").attribute_size() == 1);
}

TEST_CASE("two random nodes draw different numbers in calibration, and a Dropout for inference draws none") {
  const auto model = make_model(R"(g (float[64, 32] x, float[32, 32] w) => (float[64, 32] y) {
    a = RandomNormalLike(x) b = RandomNormalLike(x) d = Sub(a, b) y = MatMul(d, w) })");
  CHECK(test::calibrated(model, static_recipe()).tensors.at("d").extremes().max > 3);

  const auto dropping = [](const std::string& training) {
    return detail::draws(detail::graph(load(
        make_model("g (float[4] x, bool asked) => (float[4] y) <bool no = {0}, bool yes = {1}> { y = Dropout(x, , " +
                   training + ") }"))));
  };
  CHECK_FALSE(dropping("no"));
  CHECK(dropping("yes"));
  CHECK(dropping("asked"));
}

TEST_CASE("the check reads each of its samples once, and in their order") {
  const auto model = with_culprit();
  const std::vector<sample> some = test::random_samples(model);
  std::vector<std::size_t> asked;
  const sample_set many{100, [&](std::size_t index) { return some[asked.emplace_back(index) % some.size()]; }};
  CHECK(quantize(load(model), static_recipe(), ort_runner("cpu", 1), many).check.runs > 2);
  REQUIRE(asked.size() <= 100 + 1 + 64);  // calibration takes the first twice
  CHECK(std::ranges::is_sorted(std::span(asked).last(64)));
  CHECK(asked.back() > 95);
}

TEST_CASE("a node that joins checked values is quantized if the recipe demands it, or a metric judges") {
  const auto model = with_culprit("float[64, 64] z", "[joint] z = Concat<axis = 1>(y, y)");
  const auto outcome_with = [&](const recipe& chosen, const quantize_options& options) {
    const report lines = on_samples(model, chosen, options).report;
    const auto line = std::ranges::find(lines, "joint", &node_report::name);
    return line != lines.end() ? line->result : outcome::kept;
  };
  recipe chosen = static_recipe(targets::qnn);
  CHECK(outcome_with(chosen, {}) == outcome::kept);
  CHECK(outcome_with(chosen, {.metric = [](auto&&...) { return 0.0; }}) == outcome::integer);
  chosen.forced.emplace_back("joint");
  chosen.min_sqnr = 1;
  CHECK(outcome_with(chosen, {}) == outcome::integer);
}

TEST_CASE("durations are checked and then pinned, so that a change of length is no noise") {
  const auto model = with_durations();
  for (const recipe& chosen : {static_recipe(), static_recipe<qoperator>(), dynamic_recipe()}) {
    const quantized_model result = on_samples(model, chosen);
    CHECK(checked_names(result) == names{"durations", "y"});
    CHECK(result.check.pinned == names{"durations"});
    CHECK(repaired(result) == names{"culprit"});
    CHECK(result.check.sqnr.at("y") > default_min_sqnr);

    // The result decides its own lengths, which are near the float model's, and not the same.
    bool differs = false;
    for (unsigned seed = 0; seed < 8; ++seed) {
      const test::feeds inputs = test::random_feeds(model, seed);
      const std::int64_t wanted = test::run(model, inputs)[0].dims[0];
      const std::int64_t given = test::run(result.to_proto(), inputs)[0].dims[0];
      CHECK(std::abs(given - wanted) < wanted / 20);
      differs = differs || given != wanted;
    }
    CHECK(differs);
  }
  CHECK(on_samples(model, weight_only_recipe()).check.pinned == names{"durations"});
}

TEST_CASE("a comparison measures an output of another length with the durations pinned") {
  const auto model = with_durations();
  const comparison found = compare(load(model), on_samples(model, dynamic_recipe()), ort_runner("cpu", 1),
                                   test::random_samples(model, 8), {.timed_runs = 0});
  CHECK(found.outputs.at(0).mismatch.empty());
  CHECK(found.outputs.at(0).error.sqnr() > default_min_sqnr);
  CHECK(found.notes.back() == Contains("the float model's 'durations' in both"));
}

TEST_CASE("a pin does not hide the errors before it") {
  auto model = with_durations();
  test::initializer(model, "offset").set_float_data(0, 1000);
  CHECK(repaired(on_samples(model, dynamic_recipe())) == names{"predictor", "culprit"});
}

TEST_CASE("a latent that is drawn at the predicted length is pinned too, if it is the only one") {
  const std::string draw = "n = RandomNormalLike(long) e = Mul(n, one) ";
  for (const recipe& chosen : {static_recipe(), static_recipe<qoperator>(), dynamic_recipe()}) {
    const quantized_model result = on_samples(with_durations(draw + "z = Add(long, e)"), chosen);
    CHECK(result.check.pinned == names{"durations", "z"});
    CHECK(result.check.sqnr.at("z") >= 30);
    CHECK((result.to_bytes() == on_samples(with_durations(draw + "z = Add(long, e)"), chosen).to_bytes()));
    CHECK(repaired(result) == names{"culprit"});
  }
  const auto twice = with_durations(draw + "u = Add(long, e) z = Add(u, n)");
  CHECK(on_samples(twice, dynamic_recipe()).check.pinned == names{"durations"});
}

TEST_CASE("scores that pick the rows for later layers are pinned, and those that only pick within rows are not") {
  const auto pinned = [](const std::string& picking) {
    const auto model = make_model(R"(g (float[64, 32] x, float[32, 32] w1, float[32, 32] w2) => (float[?, 32] y)
        <float level = {0.0}, int64[1] most = {40}, int64[1] flat = {-1}, int64[1] rows = {0}, bool yes = {1}> {
      h = MatMul(x, w1) scores = ReduceMean<axes = [1], keepdims = 0>(h) )" +
                                  picking + " y = MatMul(z, w2) }");
    const quantized_model result = on_samples(model, dynamic_recipe());
    CHECK(repaired(result).empty());
    return result.check.pinned;
  };
  const std::string above = "b = Greater(scores, level) n = NonZero(b) ";
  CHECK(pinned("v, i = TopK(scores, most) z = Gather(h, i)") == names{"scores"});
  CHECK(pinned(above + "i = Reshape(n, flat) z = Gather(h, i)") == names{"scores"});
  CHECK(pinned("i = If(yes) <then_branch = a () => (int64[?] p) { " + above +
               "p = Reshape(n, flat) }, else_branch = c () => (int64[?] q) { q = Identity(rows) }> z = Gather(h, i)") ==
        names{"scores"});
  CHECK(pinned(above + "i = Reshape(n, flat) k = CastLike(i, level) t = ReduceSum<keepdims = 0>(k) go = Less(level, t) "
                       "z = Loop(most, go, h) <body = b (int64 at, bool on, float[?, 32] now) => (bool off, float[?, "
                       "32] next) { off = Not(on) next = Concat<axis = 0>(now, now) }>") == names{"scores"});
  CHECK(pinned("b = Greater(h, level) z = Where(b, h, level)").empty());
  CHECK(
      pinned("b = Less(h, level) n = NonZero(b) i = Transpose(n) u = GatherND(h, i) v = Neg(u) z = ScatterND(h, i, v)")
          .empty());
}

TEST_CASE("a caller's metric takes the place of the floor") {
  const auto model = with_culprit();
  std::set<std::size_t> asked;
  const metric signs_lost = [&](std::size_t index, const sample& expected, const sample& actual) {
    asked.insert(index);
    const auto& [wanted, given] = std::tie(expected.at("y").bytes, actual.at("y").bytes);
    double lost = 0;
    for (std::size_t at = 3; at < wanted.size(); at += 4) lost += (wanted[at] ^ given[at]) >= std::byte{128} ? 1 : 0;
    return lost / (64 * 32);
  };
  const quantized_model strict = on_samples(model, static_recipe(), {.metric = signs_lost, .max_loss = 0.02});
  CHECK(repaired(strict) == names{"layer3"});
  CHECK(strict.check.loss.value_or(1) <= 0.02);
  CHECK(asked == std::set<std::size_t>{0, 1, 2, 3});
  CHECK(repaired(on_samples(model, static_recipe(), {.metric = signs_lost, .max_loss = 0.5})).empty());
  CHECK_THROWS_WITH_AS(on_samples(model, static_recipe(), {.metric = [](auto&&...) { return 1.0; }}),
                       Contains("the metric may lose 0.01, and loses 1"), error);
}

TEST_CASE("throwing from the progress callback cancels a check") {
  const auto cancel = [](std::string_view stage, std::size_t, std::size_t) {
    if (stage == "checking") throw std::range_error("cancelled");
  };
  CHECK_THROWS_AS(on_samples(with_culprit(), static_recipe(), {.progress = cancel}), std::range_error);
}

TEST_CASE("timing moves the layers that run faster in float") {
  // In this runtime one kind of layer takes long in integers, and the other in float.
  struct slow_session : runner::session {
    std::unique_ptr<runner::session> inner;
    int delay = 0;
    sample run(const sample& inputs, const observer& observe) override {
      std::this_thread::sleep_for(std::chrono::milliseconds(delay));
      return inner->run(inputs, observe);
    }
  };
  struct slow_runner : runner {
    [[nodiscard]] std::unique_ptr<session> open(const model& source, std::span<const probe> probes) const override {
      auto made = std::make_unique<slow_session>();
      made->inner = ort_runner("cpu", 1).open(source, probes);
      for (const auto& node : source.skeleton.graph().node()) {
        if (node.name() == "first" && node.op_type() == "MatMulInteger") made->delay += 30;
        if (node.name() == "second" && node.op_type() == "MatMul") made->delay += 30;
      }
      return made;
    }
  };
  const auto model = test::perceptron();
  const report lines =
      quantize(load(model), dynamic_recipe(), slow_runner(), test::random_samples(model, 1), {.time_layers = true})
          .report;
  CHECK(lines.at(0).reason == "it was timed faster in float");
  CHECK(lines.at(1).result == outcome::integer);
}

TEST_CASE("the search meets the limit in few runs, at near the least cost") {
  for (unsigned seed = 1; seed <= 30; ++seed) {
    CAPTURE(seed);
    constexpr std::size_t count = 200;
    std::minstd_rand random(seed);
    std::vector<double> losses(count, 0.5 / count);
    const std::size_t culprits = 1 + (seed % 3);
    for (std::size_t at = 0; at < culprits; ++at) losses[(random() % 60) + (60 * at)] = 2;
    std::size_t runs = 0;
    const auto run = [&](const detail::step_counts& steps) {
      ++runs;
      double loss = 0;
      for (std::size_t at = 0; at < count; ++at) loss += losses[at] * std::array{1.0, 0.02, 0.0}.at(steps[at]);
      return loss;
    };
    const detail::step_counts none(count);
    const std::vector layers(count, detail::searched_layer{{1, 1}});
    const auto found = detail::layer_search(layers, {1, run, run}).meet_limit(run(none));
    const detail::step_counts steps = found.value_or(none);
    CHECK(runs <= 36);
    CHECK(run(steps) <= 1);
    CHECK(std::reduce(steps.begin(), steps.end()) <= 2 * culprits);
  }
}
