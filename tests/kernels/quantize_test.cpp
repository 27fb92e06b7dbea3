#include <limits>
#include <numeric>
#include <onnxq/kernels/block_stream.hpp>

#include "support/numbers.hpp"

using namespace onnxq;

namespace {

/// Quantizes one value at a time, with nothing of the tiler.
template <class P>
void check_against_reference(const std::vector<float>& values, const grouping& groups, const P& rule,
                             const quantized_values<typename P::type>& result) {
  using Q = typename P::type;
  std::vector<value_range> ranges(groups.groups());
  for (std::size_t at = 0; at < values.size(); ++at) {
    const bool second = groups.paired && at / groups.inner % groups.length % groups.block % 2 == 1;
    ranges[groups.group_of(at)].merge(
        {values[at], values[at], second ? std::fabs(values[at - groups.inner] + values[at]) : 0});
  }
  std::vector<quant_params> params(ranges.size());
  for (std::size_t group = 0; group < ranges.size(); ++group) {
    params[group] = rule(ranges[group]);
    if (params[group] != quant_params{result.scales[group], test::code_at<Q>(result.zero_points, group)})
      FAIL("group ", group);
  }
  code_range limits = Q::codes;
  if constexpr (integer_type<Q>) limits = rule.codes();
  bool same = true;
  for (std::size_t at = 0; at < values.size(); ++at) {
    same = same &&
           test::code_at<Q>(result.codes, at) == reference::encode<Q>(values[at], params[groups.group_of(at)], limits);
  }
  REQUIRE(same);
}

grouping random_grouping(std::mt19937& random) {
  constexpr std::array<std::int64_t, 8> sizes{1, 1, 2, 3, 5, 16, 37, 70};
  shape dims(1 + (random() % 3));
  for (auto& dim : dims) dim = sizes[random() % sizes.size()];
  if (element_count(dims) > 20000) dims.front() = 3;
  const auto axis = static_cast<std::int64_t>(random() % dims.size());
  const std::array choices{grouping::per_tensor(dims), grouping::per_channel(dims, axis),
                           grouping::per_channel(dims, axis), grouping::per_block(dims, axis, 1 + (random() % 34))};
  grouping groups = choices[random() % choices.size()];
  groups.paired = random() % 2 == 0;
  return groups;
}

}  // namespace

TEST_CASE("groups are numbered as ONNX lays out scales") {
  const shape dims{2, 5, 3};
  const std::size_t index = (((1 * 5) + 4) * 3) + 2;
  CHECK(grouping::per_tensor(dims).groups() == 1);
  CHECK(grouping::per_channel(dims, 0).group_of(index) == 1);
  CHECK(grouping::per_channel(dims, 1).group_of(index) == 4);
  CHECK(grouping::per_channel(dims, -1).group_of(index) == 2);
  CHECK(grouping::per_block(dims, 1, 2).groups() == 2 * 3 * 3);
  CHECK(grouping::per_block(dims, 1, 2).group_of(index) == (((1 * 3) + 2) * 3) + 2);
  CHECK(grouping::broadcast(dims, {2, 1, 3}).group_of(index) == 5);
  CHECK_FAILS(grouping::per_channel(dims, 3), "axis 3");
  CHECK_FAILS(grouping::broadcast(dims, {2, 2, 3}), "[2, 2, 3]");
  CHECK_FAILS(grouping::per_block(dims, 0, 0), "blocks of 0");
}

TEST_CASE_TEMPLATE("any grouping, tile size and thread count gives the reference's result", P, symmetric<int8>,
                   asymmetric<uint8>, symmetric<int4>, asymmetric<uint4>, asymmetric<int16>, symmetric<uint16>,
                   symmetric<int32>, float8<float8_e4m3fn>, float8<float8_e5m2fnuz>) {
  using Q = typename P::type;
  test::on_every_target([] {
    std::mt19937 random(4);
    for (unsigned round = 0; round < 60; ++round) {
      CAPTURE(round);
      const grouping groups = random_grouping(random);
      const std::vector<float> values = test::gaussian(groups.size(), round);
      const auto whole = quantize_values(values, groups, P{});
      check_against_reference(values, groups, P{}, whole);

      // Small tiles make these tensors take the paths of huge ones.
      quantized_values<Q> tiled{std::vector<typename Q::storage>(whole.codes.size(), 0x55),
                                std::vector<float>(whole.scales.size()),
                                std::vector<typename Q::storage>(whole.zero_points.size(), 0x55)};
      const auto read = [&](std::size_t first, std::size_t, float*) { return &values[first]; };
      const detail::quantized_sinks sinks{detail::memory_sink(tiled.codes.data()),
                                          detail::memory_sink(tiled.scales.data()),
                                          detail::memory_sink(tiled.zero_points.data())};
      detail::quantize_stream(read, groups, P{}, sinks, 1 + (round % 3), {}, std::size_t{24} << (random() % 6));
      REQUIRE(tiled.codes == whole.codes);
      REQUIRE(tiled.scales == whole.scales);
      REQUIRE(tiled.zero_points == whole.zero_points);
    }
  });
}

TEST_CASE("tensors larger than a tile quantize on several threads") {
  const shape dims{3, 401, 333};
  const std::vector<float> values = test::gaussian(element_count(dims), 5);
  for (const grouping& groups :
       {grouping::per_tensor(dims), grouping::per_channel(dims, 2), grouping::per_block(dims, 2, 32)}) {
    check_against_reference(values, groups, asymmetric<uint4>{},
                            quantize_values(values, groups, asymmetric<uint4>{}, 4));
  }
}

TEST_CASE("16-bit sources give what their float32 values give") {
  std::vector<float> values = test::gaussian(2000, 6);
  std::vector<float16> halves;
  for (float& value : values) value = static_cast<float>(halves.emplace_back(float16::from(value)));
  const grouping groups = grouping::per_channel({40, 50}, 1);
  check_against_reference(values, groups, symmetric<int8>{}, quantize_values(halves, groups, symmetric<int8>{}));
}

TEST_CASE("a value that is not finite is found wherever it is") {
  test::on_every_target([] {
    for (const shape& dims : {shape{7, 3}, shape{9, 67}}) {
      for (std::size_t at = 0; at < element_count(dims); at += 2) {
        std::vector<float> values(element_count(dims), 1);
        values[at] = at % 4 == 0 ? std::nanf("") : -std::numeric_limits<float>::infinity();
        for (const std::int64_t axis : {0, 1}) {
          grouping groups = grouping::per_channel(dims, axis);
          groups.paired = at % 3 == 0;
          CHECK_FAILS(quantize_values(values, groups, symmetric<int8>{}), at % 4 == 0 ? "NaN" : "infinity");
        }
      }
    }
  });
}

namespace {

struct power_of_two {
  using type = int8;
  quant_params operator()(const value_range& range) const {
    return {std::exp2(std::ceil(std::log2(range.magnitude() / 127))), 0};
  }
};

}  // namespace

TEST_CASE("a user's policy needs only a type and a formula") {
  const auto result =
      quantize_values(std::vector{200.0F, -3.0F, 1.0F, 0.5F}, grouping::per_channel({2, 2}, 0), power_of_two{});
  CHECK(result.scales == std::vector{2.0F, 0x1p-6F});
  CHECK(result.codes == std::vector<std::int8_t>{100, -2, 64, 32});
}

TEST_CASE("a parallel loop rethrows the failure with the lowest index") {
  const auto body = [](std::size_t index, std::size_t) {
    if (index >= 10) detail::fail("at ", index, ".");
  };
  CHECK_FAILS(detail::parallel_for(1000, 4, body), "at 10.");
}

namespace {

struct stored_blocks {
  std::vector<std::uint8_t> codes;
  std::vector<float> scales;
  std::vector<std::uint8_t> zero_points;

  friend bool operator==(const stored_blocks&, const stored_blocks&) = default;
};

stored_blocks in_blocks(const std::vector<float>& values, const detail::block_matrix& matrix,
                        const detail::block_rule& rule, detail::block_layout layout, std::size_t threads = 1,
                        std::size_t strip_codes = 1U << 20U) {
  const std::size_t blocks = matrix.outputs * detail::divide_up(matrix.inputs, rule.format.size);
  stored_blocks result{std::vector<std::uint8_t>(blocks * rule.format.size), std::vector<float>(blocks),
                       std::vector<std::uint8_t>(blocks)};
  const detail::float_reader read = [&](std::size_t first, std::size_t, float*) { return &values[first]; };
  const detail::quantized_sinks sinks{
      detail::memory_sink(result.codes.data()), detail::memory_sink(result.scales.data()),
      has_zero_points(rule.format.type) ? detail::memory_sink(result.zero_points.data()) : nullptr};
  detail::block_stream(read, matrix, rule, layout, sinks).run(threads, strip_codes);
  return result;
}

constexpr std::size_t block_inputs = 75;
constexpr std::size_t block_outputs = 37;

/// As [inputs, outputs]. The first outputs are zero, denormal, huge, positive, and have an outlier.
std::vector<float> awkward_matrix() {
  std::vector<float> values = test::gaussian(block_inputs * block_outputs, 5);
  for (std::size_t at = 0; at < values.size(); at += block_outputs) {
    values[at] *= 0;
    values[at + 1] *= 1e-41F;
    values[at + 2] *= 1e37F;
    values[at + 3] += 10;
  }
  values[4] = 300;
  return values;
}

/// Checks that each code is the reference's for its block's parameters. Returns the squared error of each output.
template <class Q>
std::vector<double> block_errors(bool search) {
  const std::vector<float> values = awkward_matrix();
  const stored_blocks stored =
      in_blocks(values, {block_outputs, block_inputs, true}, {{block_type_of<Q>.value_or(block_type{}), 32}, search},
                detail::block_layout::columns);
  const auto code_at = [](const std::vector<std::uint8_t>& bytes, std::size_t at) {
    return test::code_at<Q>({reinterpret_cast<const typename Q::storage*>(bytes.data()), bytes.size()}, at);
  };
  const grouping groups = grouping::per_block({block_inputs, block_outputs}, 0, 32);
  std::vector<double> errors(block_outputs);
  for (std::size_t at = 0; at < values.size(); ++at) {
    const quant_params params{stored.scales[groups.group_of(at)], code_at(stored.zero_points, groups.group_of(at))};
    if (!(params.scale > 0) || code_at(stored.codes, at) != reference::encode<Q>(values[at], params)) FAIL("at ", at);
    errors[at % block_outputs] +=
        std::pow(double{reference::decode<Q>(code_at(stored.codes, at), params)} - values[at], 2);
  }
  return errors;
}

}  // namespace

TEST_CASE_TEMPLATE("blocks hold the reference's codes, and the search loses nowhere", Q, int4, uint4, int8, uint8,
                   float8_e4m3fn) {
  test::on_every_target([] {
    const std::vector<double> nearest = block_errors<Q>(false);
    const std::vector<double> searched = block_errors<Q>(true);
    for (std::size_t output = 0; output < block_outputs; ++output) CHECK(searched[output] <= nearest[output] * 1.01);
    CHECK(std::accumulate(searched.begin() + 5, searched.end(), 0.0) <
          0.92 * std::accumulate(nearest.begin() + 5, nearest.end(), 0.0));
  });
}

TEST_CASE("blocks depend on no target, thread count, strip or order of the source") {
  const std::vector<float> by_input = awkward_matrix();
  std::vector<float> by_output(by_input.size());
  for (std::size_t at = 0; at < by_input.size(); ++at)
    by_output[(at % block_outputs * block_inputs) + (at / block_outputs)] = by_input[at];
  std::vector<float> powers = test::gaussian(block_inputs, 6);
  for (float& power : powers) power = std::exp(3 * power);
  using enum detail::block_layout;
  for (const auto& entry : {std::pair{block_type::uint2, rows},
                            {block_type::int4, rows},
                            {block_type::uint8, rows},
                            {block_type::uint4, columns},
                            {block_type::float8_e4m3fn, columns},
                            {block_type::nf4, flat},
                            {block_type::fp4, flat}}) {
    const detail::block_layout layout = entry.second;
    const detail::block_rule rule{{entry.first, 16}, true, false, layout == rows};
    const stored_blocks expected = in_blocks(by_output, {block_outputs, block_inputs, false}, rule, layout);
    const stored_blocks weighted = in_blocks(by_output, {block_outputs, block_inputs, false, powers}, rule, layout);
    CHECK((weighted == expected) == (layout == flat));  // whose blocks cross the rows here
    test::on_every_target([&] {
      CHECK((in_blocks(by_output, {block_outputs, block_inputs, false}, rule, layout, 3, 1) == expected));
      CHECK((in_blocks(by_output, {block_outputs, block_inputs, false, powers}, rule, layout, 3, 1) == weighted));
      if (layout != flat)
        CHECK((in_blocks(by_input, {block_outputs, block_inputs, true}, rule, layout, 2, 1) == expected));
    });
  }
}

TEST_CASE("blocks of a tall weight, whose rows are read in bands, are those of its transpose") {
  constexpr std::size_t inputs = 10007;
  for (const std::size_t outputs : {7, 16}) {
    const std::vector<float> by_input = test::gaussian(inputs * outputs, 7);
    std::vector<float> by_output(by_input.size());
    for (std::size_t at = 0; at < by_input.size(); ++at)
      by_output[(at % outputs * inputs) + (at / outputs)] = by_input[at];
    test::on_every_target([&] {
      CHECK((in_blocks(by_input, {outputs, inputs, true}, {}, detail::block_layout::rows) ==
             in_blocks(by_output, {outputs, inputs, false}, {}, detail::block_layout::rows)));
    });
  }
}
