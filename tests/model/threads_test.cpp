// Library calls on several threads at once. It is built with ThreadSanitizer, and stands alone to build quickly.

// With this macro, protobuf's headers add a member to each message, which libraries built without the sanitizer lack.
#include <absl/base/config.h>
#undef ABSL_HAVE_THREAD_SANITIZER

#include <doctest/doctest.h>
#include <onnx/defs/parser.h>

#include <cmath>
#include <future>
#include <onnxq/onnxq.hpp>
#include <onnxq/onnxruntime.hpp>

using namespace onnxq;

namespace {

std::vector<float> waves(std::size_t count) {
  std::vector<float> values(count);
  for (std::size_t at = 0; at < count; ++at) values[at] = std::sin(static_cast<float>(at)) / 8;
  return values;
}

/// Its weight is large enough to be shared among threads, and its opset so old that every job uses ONNX's schemas.
proto::ModelProto old_layer() {
  proto::ModelProto whole;
  const auto status = proto::OnnxParser::Parse(whole, R"(<ir_version: 3, opset_import: ["": 6]>
    g (float[2, 512] x) => (float[2, 512] y) { t = Transpose(w) h = MatMul(x, t) y = Relu(h) })");
  REQUIRE(status.IsOK());
  auto& weight = *whole.mutable_graph()->add_initializer();
  weight.set_name("w");
  weight.set_data_type(proto::TensorProto::FLOAT);
  for (int axis = 0; axis < 2; ++axis) weight.add_dims(512);
  const std::vector<float> values = waves(std::size_t{512} * 512);
  weight.set_raw_data(values.data(), values.size() * sizeof(float));
  whole.set_ir_version(4);
  return whole;
}

}  // namespace

TEST_CASE("jobs on several threads give the bytes that they give alone") {
  const detail::temporary_folder folder;
  load(old_layer()).save(folder.path() / "in.onnx");
  const std::vector<sample> samples{{{"x", array::of(element_type::float32, {2, 512}, waves(1024))}}};
  const auto job = [&](int number) {
    const model source = load(folder.path() / "in.onnx");
    const quantized_model result =
        number % 3 == 0   ? quantize(source, dynamic_recipe())
        : number % 3 == 1 ? quantize(source, weight_only_recipe())  // NOLINT(*-nested-*)
                          : quantize(source, static_recipe(), ort_runner("cpu", 1), samples, {.threads = 2});
    const auto path = folder.path() / detail::join(number, ".onnx");
    std::size_t written = 0;  // not atomic: calls come one at a time
    const auto note = [&](std::size_t done, std::size_t) { written = done; };
    const saved_files saved = result.save(path, {.external_data = true, .threads = 2, .progress = note});
    CHECK(written > saved.bytes / 2);
    CHECK(saved.bytes < source.source_bytes / 3);
    return load(path).to_bytes(2);
  };
  // The threads come first, so that they are the ones to initialize what is static.
  std::array<std::future<std::vector<std::byte>>, 6> together;
  for (int number = 0; number < 6; ++number) together.at(number) = std::async(std::launch::async, job, number);
  for (auto& each : together) each.wait();
  const std::array alone{job(0), job(1), job(2)};
  for (int number = 0; number < 6; ++number) CHECK((together.at(number).get() == alone.at(number % 3)));
}
