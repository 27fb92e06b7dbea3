#include <limits>

#include "support/numbers.hpp"

using namespace onnxq;

namespace {

/// Every code gives itself back, and the point halfway to the next goes to the even one.
void check_rounding(const float_format& format) {
  for (std::uint32_t code = 0; code < format.largest; ++code) {
    const float low = format.value_of(code);
    const float high = format.value_of(code + 1);
    const float middle = low + ((high - low) / 2);
    REQUIRE(low < high);
    REQUIRE(format.code_of(low, format.largest) == code);
    REQUIRE(format.code_of(-high, format.largest) == ((code + 1) | format.sign()));
    REQUIRE(format.code_of(middle, format.largest) == code + (code % 2));
    REQUIRE(format.code_of(std::nextafter(middle, low), format.largest) == code);
    REQUIRE(format.code_of(std::nextafter(middle, high), format.largest) == code + 1);
  }
}

template <class Q>
void check_limits(float largest, float least) {
  CHECK(Q::format.value_of(Q::format.largest) == largest);
  CHECK(Q::format.value_of(1) == least);
}

}  // namespace

TEST_CASE("the float8 formats have the limits of ONNX's specification") {
  check_limits<float8_e4m3fn>(448, 0x1p-9F);
  check_limits<float8_e4m3fnuz>(240, 0x1p-10F);
  check_limits<float8_e5m2>(57344, 0x1p-16F);
  check_limits<float8_e5m2fnuz>(57344, 0x1p-17F);
  CHECK(std::isnan(float8_e4m3fn::format.value_of(0xFF)));
  CHECK(std::isnan(float8_e4m3fnuz::format.value_of(0x80)));
  CHECK(float8_e5m2::format.value_of(0xFC) == -std::numeric_limits<float>::infinity());
  CHECK(std::isnan(float8_e5m2::format.value_of(0x7D)));
  CHECK(reference::encode<float8_e4m3fn>(-0.0F, {}) == 0x80);
  CHECK(reference::encode<float8_e5m2fnuz>(-1e-20F, {}) == 0);
}

TEST_CASE_TEMPLATE("float8 rounds to nearest even and saturates", Q, FLOAT8_TYPES) {
  check_rounding(Q::format);
  CHECK(reference::encode<Q>(1e30F, {}) == Q::format.largest);
  CHECK(reference::encode<Q>(-std::numeric_limits<float>::infinity(), {}) == (Q::format.largest | 0x80U));
  CHECK(std::isnan(reference::decode<Q>(reference::encode<Q>(std::nanf(""), {}), {})));
}

TEST_CASE("float16 and bfloat16 round to nearest even and overflow to infinity") {
  check_rounding(float16::format);
  check_rounding(bfloat16::format);
  CHECK(float16::from(1).bits == 0x3C00);
  CHECK(float16::from(65519).bits == 0x7BFF);
  CHECK(float16::from(65520).bits == 0x7C00);
  CHECK(bfloat16::from(-2).bits == 0xC000);
}
