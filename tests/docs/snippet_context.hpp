// The names that the manual's C++ snippets may use without declaring them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <onnxq/onnxq.hpp>
#include <vector>

extern onnxq::model model, quantized;
extern onnxq::recipe recipe;
extern onnxq::sample_set samples;
extern std::vector<float> values;
extern std::int64_t rows, columns;
extern std::vector<int> labels;
int is_right(const onnxq::sample& outputs, int label);
