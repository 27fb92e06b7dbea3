// Quantizes with a policy of one's own, for hardware that rescales by shifting: custom_policy MODEL OUT
#include <algorithm>
#include <cmath>
#include <iostream>
#include <onnxq/onnxq.hpp>

/// Scales that are powers of two. `pair_sum` keeps them safe on x86 without VNNI.
struct power_of_two {
  using type = onnxq::int8;
  static std::int32_t zero_point() { return 0; }
  onnxq::quant_params operator()(const onnxq::value_range& range) const {
    const float least_scale = std::max({range.magnitude(), range.pair_sum, 1e-30F}) / 127;
    return {std::exp2(std::ceil(std::log2(least_scale))), zero_point()};
  }
};

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: custom_policy MODEL OUT\n";
    return 2;
  }
  const auto recipe = onnxq::dynamic_recipe(onnxq::asymmetric<onnxq::uint8>{}, power_of_two{});
  onnxq::quantize(onnxq::load(argv[1]), recipe).save(argv[2]);
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
