// The command's jobs as a program of one's own does them, and the bare inference that bounds calibration:
//
//   library dynamic|static|weights MODEL OUT RECIPE [SAMPLES|STATS.json]
//   library calibrate MODEL OUT SAMPLES
//   library compare MODEL OUT QUANTIZED SAMPLES
//   library infer MODEL OUT SAMPLES
#include <fstream>
#include <iostream>
#include <onnxq/gptq.hpp>
#include <onnxq/json/recipe_file.hpp>
#include <onnxq/json/statistics_file.hpp>
#include <onnxq/onnxq.hpp>
#include <onnxq/onnxruntime.hpp>
#include <onnxq/refine/compare_page.hpp>
#include <onnxq/samples.hpp>
#include <string>
#include <vector>

namespace {

/// ONNX Runtime with its defaults, on the file as it is. Returns the number of outputs that it gave.
std::size_t infer(const std::string& file, const onnxq::sample_set& samples) {
  Ort::Env environment(ORT_LOGGING_LEVEL_FATAL);
  environment.DisableTelemetryEvents();
  Ort::Session session(environment, file.c_str(), Ort::SessionOptions());
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  std::size_t outputs = 0;
  for (std::size_t index = 0; index < samples.count; ++index) {
    onnxq::sample inputs = samples.get(index);
    Ort::IoBinding binding(session);
    for (auto& [name, values] : inputs) {
      binding.BindInput(name.c_str(), Ort::Value::CreateTensor(memory, values.bytes.data(), values.bytes.size(),
                                                               values.dims.data(), values.dims.size(),
                                                               static_cast<ONNXTensorElementDataType>(values.type)));
    }
    for (const std::string& name : session.GetOutputNames()) binding.BindOutput(name.c_str(), memory);
    session.Run(Ort::RunOptions(), binding);
    outputs += binding.GetOutputValues().size();
  }
  return outputs;
}

onnxq::quantized_model quantize(onnxq::model source, const onnxq::recipe& wanted, const std::string& data) {
  if (data.empty()) return onnxq::quantize(std::move(source), wanted);
  if (data.ends_with(".json")) return onnxq::quantize(std::move(source), wanted, onnxq::load_statistics(data));
  return onnxq::quantize(source, wanted, onnxq::ort_runner{}, onnxq::read_samples(source, data),
                         {.rounding = onnxq::gptq});
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  const std::string& job = words.at(1);
  onnxq::model source = onnxq::load(words.at(2));
  const std::string& output = words.at(3);
  const auto samples = [&] { return onnxq::read_samples(source, words.back()); };
  if (job == "infer") {
    std::ofstream(output) << infer(words.at(2), samples());
  } else if (job == "calibrate") {
    save_statistics(onnxq::calibrate(source, onnxq::static_recipe(), onnxq::ort_runner{}, samples()), output);
  } else if (job == "compare") {
    save_html(onnxq::compare(source, onnxq::load(words.at(4)), onnxq::ort_runner{}, samples()), output);
  } else {
    quantize(std::move(source), onnxq::load_recipe(words.at(4)), argc > 5 ? words.back() : "").save(output);
  }
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
