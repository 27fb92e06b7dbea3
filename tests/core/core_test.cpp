#include <onnxq/core/element_type.hpp>
#include <onnxq/core/pattern.hpp>

#include "support/numbers.hpp"

using namespace onnxq;

TEST_CASE("patterns match whole names") {
  CHECK(matches("/stem/*", "/stem/conv/Conv"));
  CHECK(matches("*layer.?/*MatMul", "/encoder/layer.3/a/MatMul/MatMul"));
  CHECK(matches("block[0]\\x", "block[0]\\x"));
  CHECK(matches("**", ""));
  CHECK_FALSE(matches("stem", "/stem/conv"));
  CHECK_FALSE(matches("*Conv", "ConvTranspose"));
  CHECK_FALSE(matches("?", ""));
  CHECK_FALSE(matches("*a*a*a*a*a*a*a*a*a*b", std::string(5000, 'a')));
}

TEST_CASE("sizes that overflow are refused") {
  CHECK(element_count(shape{}) == 1);
  CHECK(element_count(shape{3, 0, 5}) == 0);
  CHECK_FAILS(element_count(shape{2, -1}), "[2, -1]");
  CHECK_FAILS(element_count(shape{1LL << 32, 1LL << 32}), "too large");
  CHECK_FAILS(element_count(shape{0, 1LL << 40, 1LL << 40}), "too large");
  CHECK(byte_size(element_type::int4, 5) == 3);
  CHECK(byte_size(element_type::bfloat16, 5) == 10);
}

TEST_CASE("control characters and broken UTF-8 in names are spelled out") {
  CHECK(printable("a\x1b[2Jb\n") == "a\\x1b[2Jb\\x0a");
  CHECK(printable("\xc2\x9b") == "\\x9b");
  CHECK(printable("größe 模型") == "größe 模型");
  CHECK(printable("~\x7f\xc2\x9f\xc2\xa0") == "~\\x7f\\x9f\xc2\xa0");
  CHECK(printable("\xff\xc0\x80\xed\xa0\x80\xe6\xa8") == "\\xff\\xc0\\x80\\xed\\xa0\\x80\\xe6\\xa8");
}
