// What the model tests share, parsed once. Each test file still includes what it uses.
#include <doctest/doctest.h>

#include <onnxq/gptq.hpp>
#include <onnxq/json/recipe_file.hpp>
#include <onnxq/json/statistics_file.hpp>
#include <onnxq/onnxq.hpp>
#include <onnxq/onnxruntime.hpp>
#include <onnxq/samples.hpp>
