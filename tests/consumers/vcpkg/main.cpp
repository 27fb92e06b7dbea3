// Calibrates on one batch of floats in a TensorProto, checks, and saves: app MODEL BATCH OUT
#include <fstream>
#include <onnxq/onnxq.hpp>
#include <onnxq/onnxruntime.hpp>
#include <vector>

int main(int, char** argv) {
  const onnxq::model source = onnxq::load(argv[1]);
  std::ifstream file(argv[2], std::ios::binary);
  onnx::TensorProto batch;
  if (!batch.ParseFromIstream(&file)) return 1;
  const auto values =
      onnxq::array::of(onnxq::element_type::float32, {batch.dims().begin(), batch.dims().end()}, batch.raw_data());
  const std::vector<onnxq::sample> samples{{{source.skeleton.graph().input(0).name(), values}}};
  onnxq::quantize(source, onnxq::static_recipe(), onnxq::ort_runner{}, samples).save(argv[3]);
}
