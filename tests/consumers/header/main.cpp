// Uses every part of the library: app MODEL SAMPLES OUT
#define ONNXQ_WITH_GPTQ
#define ONNXQ_WITH_HTML
#define ONNXQ_WITH_JSON
#define ONNXQ_WITH_ONNXRUNTIME
#define ONNXQ_WITH_SAMPLES
#define ONNXQ_WITH_TENSORRT_TABLES
#include "quantizer.h"

int check_beside_highway();

int main(int, char** argv) {
  const onnxq::model source = onnxq::load(argv[1]);
  const onnxq::sample_set samples = onnxq::read_samples(source, argv[2]);
  const onnxq::statistics gathered = onnxq::calibrate(source, onnxq::static_recipe(), onnxq::ort_runner(), samples);
  onnxq::quantize(source, onnxq::static_recipe(), gathered).save(argv[3]);
  return check_beside_highway();
}

// Names alone, which cost no time to compile.
using onnxq::gptq, onnxq::save_html, onnxq::save_recipe, onnxq::save_statistics, onnxq::save_tensorrt_tables;
