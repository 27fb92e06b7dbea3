// Quantizes a model with the defaults: quantize MODEL OUT
#include <iostream>
#include <onnxq/onnxq.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: quantize MODEL OUT\n";
    return 2;
  }
  onnxq::quantize(onnxq::load(argv[1]), onnxq::dynamic_recipe()).save(argv[2]);
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
