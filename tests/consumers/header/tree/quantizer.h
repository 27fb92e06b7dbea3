// The tree, behind the name and the macros of the single header.
#include <onnxq/onnxq.hpp>

#ifdef ONNXQ_WITH_ONNXRUNTIME
#include <onnxq/gptq.hpp>
#include <onnxq/json/recipe_file.hpp>
#include <onnxq/json/statistics_file.hpp>
#include <onnxq/json/tensorrt_tables.hpp>
#include <onnxq/onnxruntime.hpp>
#include <onnxq/refine/compare_page.hpp>
#include <onnxq/samples.hpp>
#endif
