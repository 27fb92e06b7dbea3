// Quantizes a model statically with the defaults: calibrate MODEL SAMPLES OUT
#include <iostream>
#include <onnxq/onnxq.hpp>
#include <onnxq/onnxruntime.hpp>
#include <onnxq/samples.hpp>

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "usage: calibrate MODEL SAMPLES OUT\n";
    return 2;
  }
  const auto model = onnxq::load(argv[1]);
  const auto recipe = onnxq::static_recipe<onnxq::qdq>();
  onnxq::quantize(model, recipe, onnxq::ort_runner{}, onnxq::read_samples(model, argv[2])).save(argv[3]);
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
