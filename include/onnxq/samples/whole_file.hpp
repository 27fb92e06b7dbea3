// Reads a file that holds at most one sample.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

#include "onnxq/model/file.hpp"
#include "onnxq/model/foreign.hpp"
#include "onnxq/samples/stored_array.hpp"

namespace onnxq::detail {

inline std::string read_whole(const std::filesystem::path& path) {
  const input_file file(path);
  if (file.size() == 0) fail("it is empty", get_it_again);
  if (file.size() >= max_sample_bytes) fail("it has ", file.size(), " bytes, and the limit is 2 GiB");
  refuse_lfs_pointer(head_of(file, file.size()));
  std::string bytes(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

}  // namespace onnxq::detail
