// The generated header, in two source files of one program. This one has it after Highway, with all its parts.
#include <doctest/doctest.h>
#include <hwy/highway.h>

#define ONNXQ_WITH_GPTQ
#define ONNXQ_WITH_JSON
#define ONNXQ_WITH_ONNXRUNTIME
#define ONNXQ_WITH_SAMPLES
#define ONNXQ_WITH_TENSORRT_TABLES
#include <onnxq/onnxq.hpp>
#include <vector>

#include "headers/user_kernel.hpp"

TEST_CASE("the single header quantizes a model") {
  const onnxq::model source = onnxq::load(SOURCE_ROOT "/examples/digits/digits.onnx");
  const onnxq::sample_set samples = onnxq::read_samples(source, SOURCE_ROOT "/examples/digits/calibration.npz");
  const onnxq::statistics gathered = onnxq::calibrate(source, onnxq::static_recipe(), onnxq::ort_runner(), samples);
  CHECK(gathered.samples == 100);
  CHECK(onnxq::quantize(source, onnxq::static_recipe(), gathered).to_bytes().size() < source.source_bytes / 3);
}

TEST_CASE("the single header and a user's Highway code each keep their own dispatch") {
  const std::vector<float> values(100, -3);
  CHECK(onnxq::range_of(values).magnitude() == 3);
  CHECK(magnitude_beside_user_kernel(values) == 3);
  CHECK(hwy::HWY_NAMESPACE::Lanes(hwy::HWY_NAMESPACE::ScalableTag<float>()) == HWY_LANES(float));
  const std::int64_t users = hwy::SupportedTargets() & user_compiled_targets();
  CHECK(user_kernel_target() == (users & -users));
}
