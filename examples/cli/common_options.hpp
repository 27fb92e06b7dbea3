// What several commands share.
#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <iterator>
#include <onnxq/onnxq.hpp>
#include <onnxq/samples.hpp>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "output.hpp"

namespace cli {

/// True if both names lead to one file, or will once it is written.
inline bool is_same_file(const std::filesystem::path& one, const std::filesystem::path& other) {
  namespace fs = std::filesystem;
  std::error_code absent;
  if (fs::exists(one, absent) || fs::exists(other, absent)) return fs::equivalent(one, other, absent);
  return one.filename() == other.filename() &&
         fs::equivalent(one.parent_path() / ".", other.parent_path() / ".", absent);
}

/// Throws if writing one of `outputs` would replace a file of `models`, one of `others`, or one of the samples at
/// `data`. Empty names are passed over.
inline void check_not_inputs(const std::vector<std::filesystem::path>& outputs,
                             const std::vector<const onnxq::model*>& models, std::vector<std::filesystem::path> others,
                             const std::filesystem::path& data = {}) {
  if (!data.empty()) std::ranges::move(onnxq::sample_paths(data), std::back_inserter(others));
  for (const std::filesystem::path& output : outputs) {
    if (output.empty()) continue;
    for (const onnxq::model* each : models) each->check_not_an_input(output);
    for (const std::filesystem::path& other : others) {
      if (!other.empty() && is_same_file(output, other)) {
        throw onnxq::error("writing " + in_quotes(output.string()) +
                           " would destroy another file of this run; choose another name");
      }
    }
  }
}

/// The same, and that the first of `outputs` can be written, so that a typing error costs no work.
inline void check_outputs(const std::vector<std::filesystem::path>& outputs,
                          const std::vector<const onnxq::model*>& models, std::vector<std::filesystem::path> others,
                          const std::filesystem::path& data) {
  check_not_inputs(outputs, models, std::move(others), data);
  if (!outputs.front().empty()) onnxq::check_writable(outputs.front());
}

/// An unset shell variable gives an empty path, which would otherwise count as no option.
inline void refuse_empty_paths(CLI::App& app) {
  for (CLI::Option* option : app.get_options()) {
    if (option->get_type_name() == "FILE" || option->get_type_name() == "PATH")
      option->check([](const std::string& path) { return path.empty() ? "the path is empty" : ""; });
  }
  for (CLI::App* inner : app.get_subcommands({})) refuse_empty_paths(*inner);
}

inline void add_threads(CLI::App& command, std::size_t& threads) {
  command.add_option("--threads", threads, "0 uses every core")->check(CLI::Range(0, 1024))->capture_default_str();
}

}  // namespace cli
