// The generated header, in two source files of one program. This one includes it after Highway.
#include <doctest/doctest.h>
#include <hwy/highway.h>

#include <onnxq/onnxq.hpp>
#include <vector>

#include "headers/user_kernel.hpp"

TEST_CASE("the single header quantizes a model") {
  const onnxq::model source = onnxq::load(SOURCE_ROOT "/examples/digits/digits.onnx");
  CHECK(onnxq::quantize(source, onnxq::dynamic_recipe()).to_bytes().size() < source.source_bytes / 3);
}

TEST_CASE("the single header and a user's Highway code each keep their own dispatch") {
  const std::vector<float> values(100, -3);
  CHECK(onnxq::range_of(values).magnitude() == 3);
  CHECK(magnitude_beside_user_kernel(values) == 3);
  CHECK(hwy::HWY_NAMESPACE::Lanes(hwy::HWY_NAMESPACE::ScalableTag<float>()) == HWY_LANES(float));
  const std::int64_t users = hwy::SupportedTargets() & user_compiled_targets();
  CHECK(user_kernel_target() == (users & -users));
}
