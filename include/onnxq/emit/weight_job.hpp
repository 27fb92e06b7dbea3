// Streams one planned weight into its codes, scales and zero points.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/kernels/quantize.hpp"
#include "onnxq/model/payload.hpp"
#include "onnxq/plan/weights.hpp"

namespace onnxq::detail {

/// The parameters that a weight is written with: those of the plan, or else those for its ranges.
inline std::vector<quant_params> params_of(const planned_weight& weight, std::size_t threads) {
  if (!weight.params.empty()) return weight.params;
  std::vector<value_range> ranges(weight.per_tensor ? 1 : weight.groupings.front().groups());
  for (const grouping& groups : weight.groupings) {
    measure_stream(weight.values.reader(), groups, threads,
                   [&](std::size_t group, const value_range& range) { ranges[group % ranges.size()].merge(range); });
  }
  std::vector<quant_params> params(ranges.size());
  std::ranges::transform(ranges, params.begin(), weight.format);
  return params;
}

class weight_job final : public job {
 public:
  enum output : std::uint8_t { codes, scales, zero_points };

  /// Errors begin with `origin`.
  weight_job(planned_weight weight, std::string origin) : weight_(std::move(weight)), origin_(std::move(origin)) {}

  [[nodiscard]] std::size_t work() const override { return weight_.values.bytes(); }

  static quantized_sinks sinks_of(std::span<const byte_sink> outputs) {
    const auto output = [&](std::size_t index) { return index < outputs.size() ? outputs[index] : nullptr; };
    return {output(codes), output(scales), output(zero_points)};
  }

  void run(std::span<const byte_sink> outputs, std::size_t threads) const override {
    const quantized_sinks sinks = sinks_of(outputs);
    on_weight(origin_, weight_.name, [&] {
      const auto params = weight_.per_tensor ? std::optional(solve_whole(sinks, threads)) : std::nullopt;
      if (weight_.flipped) return write_flipped(params, sinks, threads);
      encode(weight_.values.reader(), weight_.groupings.front(), params, 0, sinks, threads);
    });
  }

 private:
  /// The codes that one thread gathers before it writes them transposed. More make for fewer and longer writes.
  static constexpr std::size_t band_bytes = std::size_t{4} << 20U;

  [[nodiscard]] quant_params solve_whole(const quantized_sinks& sinks, std::size_t threads) const {
    const quant_params params = params_of(weight_, threads).front();
    if (!weight_.params.empty()) return params;
    sinks.scales(0, std::as_bytes(std::span(&params.scale, 1)));
    if (sinks.zero_points)
      sinks.zero_points(0, std::as_bytes(std::span(&params.zero_point, 1)).first(weight_.format.code_size()));
    return params;
  }

  /// Encodes with `params` for all, or else the groups from `first_group` on.
  void encode(const float_reader& read, const grouping& groups, const std::optional<quant_params>& params,
              std::size_t first_group, const quantized_sinks& sinks, std::size_t threads) const {
    if (params) return encode_stream(read, groups.size(), weight_.format, *params, sinks.codes, threads);
    quantize_stream(read, groups, weight_.format, sinks, threads,
                    std::span(weight_.params).subspan(std::min(first_group, weight_.params.size())));
  }

  static byte_sink shifted(const byte_sink& sink, std::size_t by) {
    if (!sink) return nullptr;
    return [&sink, by](std::size_t offset, std::span<const std::byte> bytes) { sink(by + offset, bytes); };
  }

  /// Quantizes a band of rows in the order of the file, and transposes its codes, a quarter of the bytes.
  void write_flipped(const std::optional<quant_params>& params, const quantized_sinks& sinks,
                     std::size_t threads) const {
    const tensor& values = weight_.values;
    const auto width = static_cast<std::size_t>(values.dims.back());
    const auto height = static_cast<std::size_t>(values.dims[values.rank() - 2]);
    const std::size_t bands = divide_up(height * width, band_bytes);
    const std::size_t band_height = divide_up(height, bands);
    const float_reader read = values.reader();
    std::vector<buffer<std::uint8_t>> straight(threads);
    std::vector<buffer<std::uint8_t>> turned(threads);
    parallel_for(values.size() / (height * width) * bands, threads, [&](std::size_t index, std::size_t worker) {
      const std::size_t top = index % bands * band_height;
      if (top >= height) return;
      const std::size_t rows = std::min(band_height, height - top);
      const std::size_t first_row = (index / bands * height) + top;
      std::uint8_t* band = straight[worker].reserve(rows * width);
      const auto read_band = [&](std::size_t first, std::size_t count, float* scratch) {
        return read((first_row * width) + first, count, scratch);
      };
      encode(
          read_band, {.outer = rows, .length = width, .block = width, .paired = weight_.groupings.front().paired},
          params, first_row,
          {memory_sink(band), shifted(sinks.scales, first_row * sizeof(float)), shifted(sinks.zero_points, first_row)},
          1);
      write_band(band, rows, width, height, shifted(sinks.codes, (index / bands * height * width) + top),
                 turned[worker]);
    });
  }

  /// Writes each column of a band as part of a row of `height` codes.
  static void write_band(const std::uint8_t* band, std::size_t rows, std::size_t width, std::size_t height,
                         const byte_sink& sink, buffer<std::uint8_t>& scratch) {
    const std::size_t step = std::max<std::size_t>(default_tile / rows / 64, 1) * 64;
    for (std::size_t left = 0; left < width; left += step) {
      const std::size_t columns = std::min(step, width - left);
      std::uint8_t* turned = scratch.reserve(columns * rows);
      dispatch([&](auto kernels) { kernels.transpose(band + left, rows, columns, width, turned); });
      const auto bytes = std::as_bytes(std::span(turned, columns * rows));
      const std::size_t piece = rows == height ? bytes.size() : rows;
      for (std::size_t at = 0; at < bytes.size(); at += piece)
        sink((left + (at / rows)) * height, bytes.subspan(at, piece));
    }
  }

  planned_weight weight_;
  std::string origin_;
};

}  // namespace onnxq::detail
