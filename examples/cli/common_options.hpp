// What several commands share.
#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <onnxq/onnxq.hpp>
#include <string>
#include <vector>

namespace cli {

/// Throws if writing one of `outputs` would replace the model, one of `inputs`, a sample in a folder among them, or
/// another output. Empty names are passed over.
inline void check_outputs(const std::vector<std::string>& outputs, const onnxq::model& source,
                          std::vector<std::string> inputs) {
  namespace fs = std::filesystem;
  for (const std::string& output : outputs) {
    if (output.empty()) continue;
    source.check_not_an_input(output);
    const fs::path written = fs::weakly_canonical(fs::absolute(output));
    const bool may_be_sample =
        fs::exists(written) && !onnxq::matches("*.onnx*", output) && written.extension() != ".json";
    for (const std::string& input : inputs) {
      const fs::path read = input.empty() ? fs::path() : fs::weakly_canonical(fs::absolute(input));
      if (written == read ||
          (may_be_sample && !input.empty() && std::ranges::mismatch(read, written).in1 == read.end())) {
        throw onnxq::error("writing '" + onnxq::printable(output) +
                           "' would destroy another file of this run; choose another name");
      }
    }
    inputs.push_back(output);
  }
}

inline void add_threads(CLI::App& command, std::size_t& threads) {
  command.add_option("--threads", threads, "0 uses every core")->check(CLI::Range(0, 1024))->capture_default_str();
}

}  // namespace cli
