// Chooses the codes of one planned weight by error compensation.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "onnxq/emit/stored_blocks.hpp"
#include "onnxq/math/reference.hpp"
#include "onnxq/refine/compensation.hpp"
#include "onnxq/refine/gptq_layers.hpp"

namespace onnxq::detail {

/// float32 values on the grids of their groups, held as a byte each. Encoding them gives those codes again.
class on_grid_source final : public source {
 public:
  /// `steps` count from the code `lowest`.
  on_grid_source(std::vector<std::uint8_t> steps, std::int32_t lowest, const grouping& groups,
                 std::vector<quant_params> params)
      : steps_(std::move(steps)), lowest_(lowest), groups_(groups), params_(std::move(params)) {}

  void read(std::size_t offset, std::span<std::byte> out) const override {
    for (std::size_t at = 0; at < out.size(); at += sizeof(float)) {
      const std::size_t index = (offset + at) / sizeof(float);
      const quant_params& params = params_[groups_.group_of(index)];
      const float value = reference::decode<int32>(lowest_ + steps_[index], params);
      std::memcpy(&out[at], &value, sizeof value);
    }
  }

 private:
  std::vector<std::uint8_t> steps_;
  std::int32_t lowest_;
  grouping groups_;
  std::vector<quant_params> params_;
};

class compensated_weight {
 public:
  /// `weight` must have its parameters.
  compensated_weight(const planned_weight& weight, const layer_weight& layout, std::size_t width)
      : weight_(weight),
        layout_(layout),
        limits_(weight.format.used_codes()),
        values_(layout.flipped ? weight.values.flip().row_major() : weight.values),
        width_(width),
        outputs_(values_.size() / width),
        steps_(values_.size()) {}

  /// The new values. `groups` has one entry for each group of a Conv; without one, its codes are the nearest.
  tensor round(std::span<const std::optional<compensation>> groups, std::size_t threads) && {
    const std::size_t each = outputs_ / groups.size();
    const std::size_t bands = divide_up(each, band_outputs);
    parallel_for(groups.size() * bands, threads, [&](std::size_t index, std::size_t) {
      const std::size_t start = index % bands * band_outputs;
      round_band(groups[index / bands], (index / bands * each) + start, std::min(band_outputs, each - start));
    });
    const grouping scales =
        weight_.per_tensor ? grouping::per_tensor(values_.dims) : grouping::per_channel(values_.dims, output_axis());
    const tensor result{
        element_type::float32, values_.dims,
        std::make_shared<const on_grid_source>(std::move(steps_), limits_.lowest, scales, weight_.params)};
    return layout_.flipped ? result.flip().row_major() : result;
  }

 private:
  static constexpr std::size_t band_outputs = 128;
  /// The most that the two codes of a pair may add up to; see `symmetric`.
  static constexpr std::int32_t pair_bound = 128;

  [[nodiscard]] std::uint8_t output_axis() const { return layout_.outputs_first ? 0 : 1; }

  /// The index in a matrix with `outputs` outputs that is laid out like the weight.
  [[nodiscard]] std::size_t index_of(std::size_t output, std::size_t input, std::size_t outputs) const {
    return layout_.outputs_first ? (output * width_) + input : (input * outputs) + output;
  }

  /// The codes start as the nearest ones, and each then changes once, only as far as keeps the bound with its partner's
  /// code of the moment. So a pair that nearest rounding keeps within the bound stays there.
  void round_band(const std::optional<compensation>& solver, std::size_t first, std::size_t count) {
    const std::vector<float> band =
        sliced(values_, output_axis(), static_cast<std::int64_t>(first), 1, static_cast<std::int64_t>(count)).floats();
    const auto params = [&](std::size_t output) { return weight_.params[weight_.per_tensor ? 0 : first + output]; };
    std::vector<std::int32_t> codes(band.size());  // by input, then by output
    for (std::size_t at = 0; at < codes.size(); ++at)
      codes[at] = reference::encode<int32>(band[index_of(at % count, at / count, count)], params(at % count), limits_);

    const auto read = [&](std::size_t input, std::span<float> values) {
      for (std::size_t output = 0; output < count; ++output) values[output] = band[index_of(output, input, count)];
    };
    const auto quantize = [&](std::size_t input, std::span<float> values) {
      const std::size_t partner = layout_.partners.empty() ? none : layout_.partners[input];
      for (std::size_t output = 0; output < count; ++output) {
        std::int32_t& code = codes[(input * count) + output];
        const code_range allowed = partner == none ? limits_ : beside(codes[(partner * count) + output], code);
        code = reference::encode<int32>(values[output], params(output), allowed);
        values[output] = reference::decode<int32>(code, params(output));
      }
    };
    if (solver) solver->round(count, read, quantize);
    for (std::size_t at = 0; at < codes.size(); ++at)
      steps_[index_of(first + (at % count), at / count, outputs_)] =
          static_cast<std::uint8_t>(codes[at] - limits_.lowest);
  }

  /// The codes that may replace `code`.
  [[nodiscard]] code_range beside(std::int32_t partner, std::int32_t code) const {
    if (std::abs(partner + code) > pair_bound) return limits_;
    return {std::max(limits_.lowest, -pair_bound - partner), std::min(limits_.highest, pair_bound - partner)};
  }

  const planned_weight& weight_;
  const layer_weight& layout_;
  code_range limits_;
  tensor values_;
  std::size_t width_, outputs_;
  std::vector<std::uint8_t> steps_;
};

/// The parts of a weight in blocks, with the scales and zero points of its search and compensated codes.
inline std::vector<source_ptr> compensated_blocks(const planned_blocks& weight, const compensation& solver,
                                                  std::size_t threads) {
  std::vector<std::vector<std::byte>> parts;
  std::vector<byte_sink> sinks;
  for (const tensor& part : weight.parts()) sinks.push_back(memory_sink(parts.emplace_back(part.bytes()).data()));
  block_job(weight, "").revise(weight_job::sinks_of(sinks), threads, [&](const block_strip& strip) {
    solver.round(
        strip.stride,
        [&](std::size_t input, std::span<float> values) { std::ranges::copy(strip.values_of(input), values.begin()); },
        [&](std::size_t input, std::span<float> values) { strip.round(input, values.data()); });
  });
  std::vector<source_ptr> result;
  result.reserve(parts.size());
  for (std::vector<std::byte>& part : parts) result.push_back(in_memory(std::move(part)));
  return result;
}

}  // namespace onnxq::detail
