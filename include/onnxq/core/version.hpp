// The library's version, and the language's.
#pragma once

#ifndef __cpp_concepts
#error "onnxq needs C++20"
#endif

#include <string_view>

namespace onnxq {

inline constexpr std::string_view version = "0.1.0";

}  // namespace onnxq
