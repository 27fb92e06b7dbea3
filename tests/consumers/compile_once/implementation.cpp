#define ONNXQ_IMPLEMENTATION
#include <onnxq/onnxq.hpp>
