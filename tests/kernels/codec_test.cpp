#include <limits>
#include <numeric>

#include "support/numbers.hpp"

using namespace onnxq;

namespace {

using test::infinity;

/// Values that are hard to encode, in steps: ties, their neighbours, the limits of every type, and non-numbers.
std::vector<float> hard_values() {
  std::vector<float> values{0, infinity, std::nanf(""), 1e-42F, 3e38F, 0x1p24F, 0x1p31F, 0x1p32F, 32767.5F, 65535.5F};
  for (int half = 0; half < 600; ++half) values.push_back(static_cast<float>(half) / 2);
  for (const float_format& format :
       {float8_e4m3fn::format, float8_e4m3fnuz::format, float8_e5m2::format, float8_e5m2fnuz::format}) {
    for (std::uint32_t code = 0; code <= format.largest; ++code) {
      values.push_back(format.value_of(code));
      if (code > 0) values.push_back((format.value_of(code - 1) + format.value_of(code)) / 2);
    }
  }
  std::vector<float> all = test::gaussian(999, 1, 100);
  for (const float value : values) {
    for (const float near : {value, std::nextafter(value, 0.0F), std::nextafter(value, infinity)})
      all.insert(all.end(), {near, -near});
  }
  return all;
}

template <class Q>
std::vector<quant_params> some_params() {
  if constexpr (integer_type<Q> && Q::bits < 32) {
    return {{1, 0}, {0.25F, 3}, {0.3F, Q::codes.highest}, {7e-3F, Q::codes.lowest}};
  } else {
    return {{1, 0}, {0.25F, 0}, {0.3F, 0}};
  }
}

template <class Q>
void check_encoding(std::span<const float> values, quant_params params, code_range limits = Q::codes) {
  // One guard element on each side, which also makes the codes unaligned.
  constexpr typename Q::storage guard = 0x55;
  std::vector<typename Q::storage> padded(storage_size<Q>(values.size()) + 2, guard);
  const auto codes = std::span(padded).subspan(1, padded.size() - 2);
  encode<Q>(values, params, codes, limits);
  REQUIRE((padded.front() == guard && padded.back() == guard));
  std::vector<float> decoded(values.size());
  std::vector<float> expected(values.size());
  decode<Q>(codes, params, decoded);
  for (std::size_t at = 0; at < values.size(); ++at) {
    const auto code = reference::encode<Q>(values[at], params, limits);
    if (test::code_at<Q>(codes, at) != code)
      FAIL(values[at], " became ", +test::code_at<Q>(codes, at), ", not ", +code);
    expected[at] = reference::decode<Q>(code, params);
  }
  REQUIRE(test::same_floats(decoded, expected));
}

}  // namespace

TEST_CASE("the reference rounds ties to even, saturates, and sends NaN to the zero point") {
  CHECK(reference::encode<int8>(2.5F, {}) == 2);
  CHECK(reference::encode<int8>(-3.5F, {}) == -4);
  CHECK(reference::encode<uint8>(2.5F, {1, 1}) == 3);
  CHECK(reference::encode<int4>(-infinity, {}) == -8);
  CHECK(reference::encode<int32>(3e9F, {}) == std::numeric_limits<std::int32_t>::max());
  CHECK(reference::encode<uint16>(std::nanf(""), {1, 77}) == 77);
}

TEST_CASE_TEMPLATE("encode and decode equal the reference", Q, INTEGER_TYPES, int32, FLOAT8_TYPES) {
  const std::vector<float> values = hard_values();
  test::on_every_target([&] {
    for (const quant_params params : some_params<Q>()) check_encoding<Q>(values, params);
    if constexpr (integer_type<Q>) check_encoding<Q>(values, {}, symmetric<Q>{.reduced_range = true}.codes());
    for (std::size_t count = 0; count < 140; ++count)
      check_encoding<Q>(std::span(values).subspan(990 + (count % 7), count), {0.5F, 0});
  });
}

TEST_CASE_TEMPLATE("every float8 code decodes as the reference does", Q, FLOAT8_TYPES) {
  std::vector<std::uint8_t> codes(256);
  std::iota(codes.begin(), codes.end(), 0);
  std::vector<float> expected(256);
  std::ranges::transform(codes, expected.begin(), [](std::uint8_t code) { return reference::decode<Q>(code, {3, 0}); });
  test::on_every_target([&] {
    std::vector<float> decoded(256);
    decode<Q>(codes, {3, 0}, decoded);
    CHECK(test::same_floats(decoded, expected));
  });
}

TEST_CASE_TEMPLATE("every 16-bit float is read as the reference reads it", Half, float16, bfloat16) {
  std::vector<Half> halves;
  std::vector<float> expected;
  for (unsigned bits = 0; bits < 65536 + 3; ++bits) {
    halves.push_back({static_cast<std::uint16_t>(bits)});
    expected.push_back(static_cast<float>(halves.back()));
  }
  test::on_every_target([&] {
    std::vector<float> widened(halves.size());
    detail::as_floats(halves.data(), halves.size(), widened.data());
    CHECK(test::same_floats(widened, expected));
    std::vector<std::int16_t> from_half(halves.size());
    std::vector<std::int16_t> from_float(halves.size());
    encode<int16>(halves, {0.37F, 5}, from_half);
    encode<int16>(expected, {0.37F, 5}, from_float);
    CHECK(from_half == from_float);
  });
}

TEST_CASE("range_of finds the extremes, and a NaN wherever it is") {
  const std::vector<float> values = test::gaussian(5000, 2);
  test::on_every_target([&] {
    CHECK(range_of(std::vector<float>()) == value_range{});
    for (const std::size_t count : {1, 2, 3, 15, 16, 17, 33, 100, 4999}) {
      std::vector<float> some(values.begin() + 1, values.begin() + 1 + static_cast<std::ptrdiff_t>(count));
      CHECK(range_of(some) == value_range{std::ranges::min(some), std::ranges::max(some)});
      for (const std::size_t at : {std::size_t{0}, count / 2, count - 1}) {
        const float saved = std::exchange(some[at], -infinity);
        CHECK(range_of(some).min == -infinity);
        some[at] = std::nanf("");
        CHECK(range_of(some).has_nan());
        some[at] = saved;
      }
    }
  });
}

TEST_CASE("bytes transpose at any size") {
  test::on_every_target([] {
    for (const auto& [rows, columns] : {std::pair<std::size_t, std::size_t>{1, 40}, {16, 16}, {37, 19}, {15, 64}}) {
      const std::size_t stride = columns + 3;
      std::vector<std::uint8_t> bytes(rows * stride);
      std::ranges::generate(bytes, [random = std::mt19937(3)]() mutable { return random() % 256; });
      std::vector<std::uint8_t> turned(rows * columns);
      const auto size = std::pair(rows, columns);
      detail::dispatch(
          [&](auto kernels) { kernels.transpose(bytes.data(), size.first, size.second, stride, turned.data()); });
      for (std::size_t at = 0; at < turned.size(); ++at)
        REQUIRE(turned[at] == bytes[(at % rows * stride) + (at / rows)]);
    }
  });
}

TEST_CASE("arguments that do not fit are refused") {
  const std::vector<float> values(5);
  std::vector<std::uint8_t> codes(5);
  CHECK_FAILS(encode<uint4>(values, {}, codes), "5 values take 3");
  CHECK_FAILS(encode<uint8>(values, {1, 256}, codes), "zero point 256");
  CHECK_FAILS(encode<float8_e5m2>(values, {1, 1}, codes), "zero point 1");
}
