// Knows the files that people give by mistake, by their first bytes, so that a refusal can say what to do.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "onnxq/core/error.hpp"

namespace onnxq::detail {

/// Ends the message for a file that is cut short or damaged.
inline constexpr std::string_view get_it_again = "; download or export it again";

/// The first bytes of a file or a source of `size` bytes: enough for the functions below.
std::string head_of(const auto& bytes, std::size_t size) {
  std::string head(std::min<std::size_t>(size, 64), '\0');
  bytes.read(0, std::as_writable_bytes(std::span(head)));
  return head;
}

/// A clone that was made without Git LFS has a few lines of text in place of each large file.
inline void refuse_lfs_pointer(std::string_view head) {
  if (head.starts_with("version https://git-lfs."))
    fail("it is a Git LFS pointer, not the file itself; run `git lfs pull`, or download the file");
}

/// Throws if `head` begins a file of another format. Ask only once parsing has failed: a producer's name, such as
/// ORTModule, can lie where a signature would.
inline void refuse_foreign_model(std::string_view head) {
  using namespace std::string_view_literals;
  struct format {
    std::size_t offset;
    std::string_view signature, what, advice;
  };
  constexpr std::string_view convert = "export the model to ONNX first";
  constexpr std::string_view unpack = "unpack it first";
  constexpr std::string_view download = "download the file itself, not the page about it";
  constexpr auto formats = std::to_array<format>({
      {4, "\0\0\0\0{"sv, "a safetensors file", convert},
      {0, "PK\3\4", "a zip archive, such as a PyTorch or Keras file", "export the model to ONNX, or unpack it, first"},
      {0, "\x80\2", "a pickle, such as a PyTorch file", convert},
      {0, "\x80\3", "a pickle, such as a PyTorch file", convert},
      {0, "\x80\4", "a pickle, such as a PyTorch file", convert},
      {0, "\x80\5", "a pickle, such as a PyTorch file", convert},
      {4, "ORTM", "in ONNX Runtime's .ort format", "quantize the .onnx file that it was made from, and convert that"},
      {0, "GGUF", "a GGUF file", "export the original model to ONNX first"},
      {4, "TFL3", "a TensorFlow Lite model", convert},
      {0, "\x89HDF", "an HDF5 file, such as a Keras model", convert},
      {0, "\x1F\x8B", "compressed with gzip", unpack},
      {0,
       "\xFD"
       "7zXZ",
       "compressed with xz", unpack},
      {0, "\x28\xB5\x2F\xFD", "compressed with Zstandard", unpack},
      {0, "<!doctype", "a web page", download},
      {0, "<!DOCTYPE", "a web page", download},
      {0, "<html", "a web page", download},
      {0, "{", "JSON", "name the binary .onnx file"},
  });
  refuse_lfs_pointer(head);
  for (const auto& [offset, signature, what, advice] : formats) {
    if (head.size() > offset && head.substr(offset).starts_with(signature))
      fail("it is ", what, ", not an ONNX model; ", advice);
  }
}

}  // namespace onnxq::detail
