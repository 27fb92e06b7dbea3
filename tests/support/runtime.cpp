// The part of models.hpp that needs ONNX Runtime.
#include <onnx/checker.h>

#include <limits>
#include <onnxq/onnxruntime.hpp>

#include "support/models.hpp"

namespace test {

using namespace onnxq;

namespace {

Ort::Env& environment() {
  static Ort::Env shared = [] {
    Ort::Env made(ORT_LOGGING_LEVEL_FATAL);
    made.DisableTelemetryEvents();
    return made;
  }();
  return shared;
}

Ort::SessionOptions options(bool optimize) {
  Ort::SessionOptions made;
  made.SetIntraOpNumThreads(1);
  made.SetGraphOptimizationLevel(optimize ? ORT_ENABLE_ALL : ORT_DISABLE_ALL);
  return made;
}

/// Calls `visit` with the values of `value` as a span of their C++ type.
template <class Visit>
void visit_values(Ort::Value& value, const Visit& visit) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  const auto as = [&]<class T>(T) { visit(std::span(value.GetTensorMutableData<T>(), info.GetElementCount())); };
  const auto type = static_cast<element_type>(info.GetElementType());
  if (type == element_type::boolean) return as(bool{});
  switch (type) {
    case element_type::float32: return as(float{});
    case element_type::float64: return as(double{});
    case element_type::float16: return as(float16{});
    case element_type::bfloat16: return as(bfloat16{});
    case element_type::int32: return as(std::int32_t{});
    case element_type::int64: return as(std::int64_t{});
    default: FAIL("no conversion for ", std::string(name_of(type)));
  }
}

Ort::Value to_value(const numbers& given) {
  auto value = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), given.dims.data(), given.dims.size(),
                                        static_cast<ONNXTensorElementDataType>(given.type));
  visit_values(value, [&]<class T>(std::span<T> out) {
    std::ranges::transform(given.values, out.begin(), [](double number) {
      if constexpr (std::is_class_v<T>) {
        return T::from(static_cast<float>(number));
      } else {
        return static_cast<T>(number);
      }
    });
  });
  return value;
}

std::vector<numbers> run(Ort::Session session, const feeds& inputs) {
  Ort::IoBinding binding(session);
  std::vector<Ort::Value> values;
  for (const auto& [name, given] : inputs) binding.BindInput(name.c_str(), values.emplace_back(to_value(given)));
  for (const auto& name : session.GetOutputNames())
    binding.BindOutput(name.c_str(), Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault));
  session.Run(Ort::RunOptions(), binding);
  std::vector<numbers> outputs;
  for (Ort::Value& value : binding.GetOutputValues()) {
    const auto info = value.GetTensorTypeAndShapeInfo();
    numbers& output = outputs.emplace_back(static_cast<element_type>(info.GetElementType()), info.GetShape());
    visit_values(value, [&](auto numbers) {
      for (const auto number : numbers) output.values.push_back(static_cast<float>(number));
    });
  }
  return outputs;
}

Ort::Session open(const proto::ModelProto& model, const Ort::SessionOptions& chosen) {
  const std::string bytes = model.SerializeAsString();
  return {environment(), bytes.data(), bytes.size(), chosen};
}

}  // namespace

feeds random_feeds(const proto::ModelProto& model, unsigned seed) {
  feeds made;
  for (const auto& input : model.graph().input()) {
    if (std::ranges::any_of(model.graph().initializer(),
                            [&](const auto& stored) { return stored.name() == input.name(); }))
      continue;
    numbers& given = made[input.name()];
    given.type = static_cast<element_type>(input.type().tensor_type().elem_type());
    for (const auto& dim : input.type().tensor_type().shape().dim())
      given.dims.push_back(dim.has_dim_value() ? dim.dim_value() : 2 + seed);
    for (const float value : gaussian(element_count(given.dims), (seed * 16) + static_cast<unsigned>(made.size()))) {
      const bool integral = given.type == element_type::int32 || given.type == element_type::int64;
      given.values.push_back(integral ? std::fmod(std::floor(std::fabs(value) * 100), 8) : value);
      if (given.type == element_type::boolean) given.values.back() = seed % 2;
    }
  }
  return made;
}

std::vector<numbers> run(const proto::ModelProto& model, const feeds& inputs, bool optimize) {
  return run(open(model, options(optimize)), inputs);
}

sample as_sample(const feeds& inputs) {
  sample made;
  for (const auto& [name, given] : inputs) {
    const Ort::Value value = to_value(given);
    const std::span bytes(static_cast<const std::byte*>(value.GetTensorRawData()),
                          byte_size(given.type, given.values.size()));
    made[name] = onnxq::array::of(given.type, given.dims, bytes);
  }
  return made;
}

std::vector<sample> random_samples(const proto::ModelProto& model, unsigned count) {
  std::vector<sample> samples(count);
  for (unsigned seed = 0; seed < count; ++seed) samples[seed] = as_sample(random_feeds(model, seed));
  return samples;
}

statistics calibrated(const proto::ModelProto& model, const recipe& recipe, std::vector<sample> samples,
                      bool for_any_recipe) {
  if (samples.empty()) samples = random_samples(model);
  return calibrate(load(model), recipe, ort_runner("cpu", 1), samples, {.for_any_recipe = for_any_recipe});
}

std::vector<numbers> run_file(const std::filesystem::path& path, const feeds& inputs) {
  return run(Ort::Session(environment(), path.c_str(), options(true)), inputs);
}

proto::ModelProto optimized(const proto::ModelProto& model) {
  const scratch_folder folder;
  Ort::SessionOptions saving = options(true);
  saving.SetOptimizedModelFilePath((folder / "optimized.onnx").c_str());
  open(model, saving);
  return load(folder / "optimized.onnx").to_proto();
}

double sqnr(const std::vector<numbers>& expected, const std::vector<numbers>& actual) {
  REQUIRE(expected.size() == actual.size());
  double lowest = std::numeric_limits<double>::infinity();
  for (std::size_t output = 0; output < expected.size(); ++output) {
    REQUIRE((expected[output].type == actual[output].type));
    REQUIRE(to_string(expected[output].dims) == to_string(actual[output].dims));
    double signal = 0;
    double noise = 0;
    for (std::size_t at = 0; at < expected[output].values.size(); ++at) {
      signal += std::pow(expected[output].values[at], 2);
      noise += std::pow(expected[output].values[at] - actual[output].values[at], 2);
    }
    REQUIRE(std::isfinite(noise));
    if (noise > 0) lowest = std::min(lowest, 10 * std::log10(signal / noise));
  }
  return lowest;
}

double sqnr(const proto::ModelProto& expected, const proto::ModelProto& actual, const feeds& inputs) {
  proto::checker::check_model(actual, /*full_check=*/true);
  double lowest = std::numeric_limits<double>::infinity();
  for (unsigned seed = 0; seed < (inputs.empty() ? 2U : 1U); ++seed) {
    const feeds sample = inputs.empty() ? random_feeds(expected, seed) : inputs;
    const std::vector<numbers> reference = run(expected, sample, false);
    for (const bool optimize : {true, false}) lowest = std::min(lowest, sqnr(reference, run(actual, sample, optimize)));
  }
  return lowest;
}

}  // namespace test
