// The int8 calibration tables that ONNX Runtime's TensorRT provider reads. Needs flatbuffers.
#pragma once

#include <flatbuffers/flatbuffers.h>

#include <array>
#include <bit>
#include <charconv>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "onnxq/calibrate/statistics.hpp"
#include "onnxq/core/error.hpp"
#include "onnxq/model/output.hpp"

namespace onnxq {

/// The files that `save_tensorrt_tables` writes.
inline constexpr std::string_view tensorrt_flatbuffers_name = "calibration.flatbuffers";
inline constexpr std::string_view tensorrt_cache_name = "calibration.cache";

namespace detail {

struct tensorrt_range {
  std::string tensor;
  float magnitude;
};

/// TensorRT's int8 is symmetric, with the codes -127..127. Tensors without a finite range are left out.
inline std::vector<tensorrt_range> tensorrt_ranges(const statistics& stats, calibration options) {
  validate(options);
  options.symmetric = true;
  std::vector<tensorrt_range> ranges;
  for (const auto& [name, tensor] : stats.tensors) {
    if (tensor.empty() || tensor.has_nan() || tensor.has_infinity()) continue;
    const float magnitude = with_context([&key = name] { return "tensor " + in_quotes(key); },
                                         [&options, &seen = tensor] { return seen.range(options, 255).magnitude(); });
    // The provider cannot read a subnormal from either table, nor a zero from the text. Any scale serves for those.
    ranges.push_back({name, is_degenerate(magnitude / 127.0) ? 127 : magnitude});
  }
  if (ranges.empty()) fail("the statistics have no tensor with a finite range");
  return ranges;
}

/// table KeyValue { key: string (key); value: string; }  table TrtTable { dict: [KeyValue]; }
inline flatbuffers::DetachedBuffer tensorrt_flatbuffer(const std::vector<tensorrt_range>& ranges) {
  constexpr flatbuffers::voffset_t first_field = 4;
  constexpr flatbuffers::voffset_t second_field = 6;
  using table = flatbuffers::Offset<flatbuffers::Table>;
  flatbuffers::FlatBufferBuilder builder;
  std::vector<table> entries;
  for (const auto& [name, magnitude] : ranges) {
    std::array<char, 32> digits{};
    std::to_chars(digits.data(), &digits.back(), magnitude);
    const auto key = builder.CreateString(name);
    const auto value = builder.CreateString(digits.data());
    const auto start = builder.StartTable();
    builder.AddOffset(first_field, key);
    builder.AddOffset(second_field, value);
    entries.emplace_back(builder.EndTable(start));
  }
  const auto dict = builder.CreateVector(entries);
  const auto start = builder.StartTable();
  builder.AddOffset(first_field, dict);
  builder.Finish(table(builder.EndTable(start)));
  return builder.Release();
}

/// A line of TensorRT's own format: the name, and the bits of the scale as 8 hexadecimal digits.
inline std::string tensorrt_line(const tensorrt_range& range) {
  return join(range.tensor, ": ", hex(std::bit_cast<std::uint32_t>(range.magnitude / 127)), "\n");
}

}  // namespace detail

/// Writes calibration.flatbuffers and calibration.cache, which is TensorRT's native text, into `folder`, and creates
/// that if need be. Returns the tensors that only the first has: the provider ends a name in the text at its first
/// colon or line break.
inline std::vector<std::string> save_tensorrt_tables(const statistics& stats, const calibration& options,
                                                     const std::filesystem::path& folder) {
  const auto ranges = detail::tensorrt_ranges(stats, options);
  const auto buffer = detail::tensorrt_flatbuffer(ranges);
  std::string text = "TRT-8600-EntropyCalibration2\n";  // the provider looks only for "TRT-"
  std::vector<std::string> not_in_text;
  for (const auto& range : ranges) {
    if (range.tensor.find_first_of(":\n") == std::string::npos) {
      text += detail::tensorrt_line(range);
    } else {
      not_in_text.push_back(range.tensor);
    }
  }

  std::error_code problem;
  if (!folder.empty()) std::filesystem::create_directories(folder, problem);
  if (problem) detail::fail_to("create", folder, problem);
  detail::output_set outputs;
  outputs.add(folder / tensorrt_flatbuffers_name, std::as_bytes(std::span(buffer.data(), buffer.size())));
  outputs.add(folder / tensorrt_cache_name, std::as_bytes(std::span(text)));
  outputs.commit();
  return not_in_text;
}

}  // namespace onnxq
