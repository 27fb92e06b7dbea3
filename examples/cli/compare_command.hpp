// `onnxq compare`.
#pragma once

#include <CLI/CLI.hpp>

namespace cli {

class compare_command {
 public:
  explicit compare_command(CLI::App& /*app*/) {}
};

}  // namespace cli
