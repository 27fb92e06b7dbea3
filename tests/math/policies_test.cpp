#include <limits>

#include "support/numbers.hpp"

using namespace onnxq;

TEST_CASE("symmetric and asymmetric scales follow their formulas") {
  CHECK(symmetric<int8>{}({-254, 100}) == quant_params{2, 0});
  CHECK(symmetric<int8>{.reduced_range = true}({-1, 128}) == quant_params{2, 0});
  CHECK(symmetric<uint8>{}({-255, 1}) == quant_params{2, 128});
  CHECK(symmetric<int4>{}({-15, 1}) == quant_params{2, 0});
  CHECK(symmetric<int16>{}({0, 32767}) == quant_params{1, 0});
  CHECK(asymmetric<uint8>{}({-110, 400}) == quant_params{2, 55});
  CHECK(asymmetric<int8>{}({-110, 400}) == quant_params{2, -73});
  CHECK(asymmetric<uint8>{.reduced_range = true}({-54, 200}) == quant_params{2, 27});
  CHECK(asymmetric<uint4>{}({10, 30}) == quant_params{2, 0});
  CHECK(asymmetric<uint16>{}({-65535, -5}) == quant_params{1, 65535});
  CHECK(float8<float8_e4m3fn>{}({-896, 3}) == quant_params{2, 0});
}

TEST_CASE("a minimum range widens a narrow one only") {
  CHECK(asymmetric<uint8>{.minimum_range = 255}({0, 1e-6F}) == quant_params{1, 0});
  CHECK(asymmetric<uint8>{.minimum_range = 255}({0, 510}) == quant_params{2, 0});
  CHECK(symmetric<int8>{.minimum_range = 254}({0, 0}) == quant_params{2, 0});
}

TEST_CASE_TEMPLATE("extreme ranges give usable parameters", Q, INTEGER_TYPES) {
  constexpr float largest = std::numeric_limits<float>::max();
  for (const value_range range : {value_range{}, {0, 0}, {-1e-44F, 1e-44F}, {-largest, largest, largest * 2.0F}}) {
    for (const quant_params params : {symmetric<Q>{}(range), asymmetric<Q>{}(range)}) {
      CHECK(std::isnormal(params.scale));
      CHECK(reference::decode<Q>(reference::encode<Q>(0, params), params) == 0);
    }
  }
  CHECK_FAILS(symmetric<Q>{}({0, std::numeric_limits<float>::infinity()}), "infinity");
  CHECK_FAILS(asymmetric<Q>{}(range_of(std::vector{1.0F, std::nanf("")})), "NaN");
}

TEST_CASE_TEMPLATE("no pair of int8 codes sums past 128", P, symmetric<int8>, asymmetric<int8>) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::vector<float> weights = test::gaussian(1024, seed);
    for (float& weight : weights) weight = std::tanh(3 * weight) + (0.1F * static_cast<float>(seed % 8));
    grouping rows = grouping::per_channel({16, 64}, 0);
    rows.paired = true;
    const auto worst_sum = [&](const P& rule) {
      const auto codes = quantize_values(weights, rows, rule).codes;
      int worst = 0;
      for (std::size_t at = 0; at < codes.size(); at += 2) worst = std::max(worst, std::abs(codes[at] + codes[at + 1]));
      return worst;
    };
    CHECK(worst_sum(P{}) <= 128);
    CHECK(worst_sum(P{.reduced_range = true}) <= 128);
    CHECK(worst_sum(P{.pair_safe = false}) > 128);
  }
}

TEST_CASE("the pair-safe scale costs nothing when large weights stand alone") {
  CHECK(symmetric<int8>{}({.min = -127, .max = 5, .pair_sum = 126}).scale == 1);
  CHECK(symmetric<int8>{}({.min = -127, .max = 5, .pair_sum = 254}).scale == 2);
}
