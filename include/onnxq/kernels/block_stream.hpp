// Streams a matrix into blocks of codes, in the layouts that the operators of weight-only models read.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <numbers>
#include <optional>
#include <span>
#include <vector>

#include "onnxq/kernels/quantize.hpp"

namespace onnxq::detail {

/// For a weight of N outputs that each sum K inputs, in B blocks. The first code of a byte is in its low bits, except
/// in `flat`.
enum class block_layout : std::uint8_t {
  rows,     ///< Codes [N, K], scales and zero points [N, B]. Rows are padded: to whole blocks, and to whole bytes.
  columns,  ///< Codes [K, N], scales and zero points [B, N], packed as ONNX packs any tensor.
  flat,     ///< The [N, K] codes as one run, whose blocks cross the ends of rows. The first of a byte is its high half.
};

struct block_matrix {
  std::size_t outputs;
  std::size_t inputs;
  /// It is read as [inputs, outputs]. A `flat` one whose blocks cross rows must not be.
  bool by_input;
  /// The search counts each input's errors by this, if it is given. Blocks that cross rows ignore it.
  std::span<const float> powers = {};
};

/// The outputs from `first` on, each a column of tables whose rows are `stride` long, and their inputs from `top` on.
struct block_strip {
  const block_rule* rule;
  std::size_t first, count, stride, top, inputs;
  std::uint8_t* codes;
  std::uint32_t* scales;
  std::uint8_t* zero_points;
  /// The weights, if the strip is to be revised.
  float* values;

  [[nodiscard]] std::span<float> values_of(std::size_t input) const { return {values + (input * stride), stride}; }

  /// Gives one input the codes nearest to `stride` other weights, and replaces those by what the codes stand for.
  void round(std::size_t input, float* weights) const {
    const std::size_t at = input / rule->format.size * stride;
    dispatch([&](auto kernels) {
      kernels.round_row(weights, stride, *rule, codes + (input * stride), scales + at, zero_points + at);
    });
  }
};

/// Sees a strip with all its inputs after it is encoded, and may change its codes. Several threads call it at once.
using strip_reviser = std::function<void(const block_strip&)>;

/// Each thread encodes one strip at a time, and then writes it.
class block_stream {
 public:
  block_stream(const float_reader& read, const block_matrix& matrix, const block_rule& rule, block_layout layout,
               const quantized_sinks& sinks)
      : read_(read),
        matrix_(matrix),
        rule_(rule),
        layout_(layout),
        sinks_(sinks),
        size_(matrix.outputs * matrix.inputs),
        block_(rule.format.size),
        bits_(bits_of(rule.format.type)) {
    if (layout == block_layout::flat && matrix.inputs % block_ != 0)
      matrix_ = {divide_up(size_, block_), block_, false};
    blocks_ = divide_up(matrix_.inputs, block_);
    if (!matrix_.powers.empty()) weigh_inputs();
  }

  /// `strip_codes` bounds a strip, and so the memory of a thread. It does not change the result.
  void run(std::size_t threads, std::optional<std::size_t> strip_codes = {}, const strip_reviser& revise = {}) const {
    const std::size_t height =
        revise ? blocks_ * block_ : std::min(blocks_ * block_, std::max(most_inputs(strip_codes), 4 * block_));
    // Each row of a strip that is read by input takes a call to the system, so those of tall weights get more room.
    const std::size_t row = is_tall_and_narrow() ? wide_strip : wide_strip / 2;
    const std::size_t usual = std::clamp<std::size_t>(matrix_.by_input ? row * height : 0, 4U << 20U, 16U << 20U);
    const std::size_t widest = std::max(strip_codes.value_or(usual) / height, group);
    const std::size_t limit = std::min(widest, std::max(wide_strip, 2 * default_tile / height));
    const std::size_t width = padded(divide_up(matrix_.outputs, divide_up(matrix_.outputs, limit)));
    const std::size_t down = divide_up(matrix_.inputs, height);
    const element_type element = facts_of(rule_.format.type).element;
    code_writer codes(sinks_.codes, element, size_);
    code_writer zero_points(sinks_.zero_points, element, blocks_ * matrix_.outputs);
    std::vector<workspace> spaces(threads);
    parallel_for(divide_up(matrix_.outputs, width) * down, threads, [&](std::size_t index, std::size_t worker) {
      workspace& space = spaces[worker];
      const std::size_t first = index / down * width;
      const std::size_t top = index % down * height;
      const std::size_t count = std::min(width, matrix_.outputs - first);
      const std::size_t stride = padded(count);
      const strip part{&rule_,
                       first,
                       count,
                       stride,
                       top,
                       std::min(height, matrix_.inputs - top),
                       space.codes.reserve(height * stride),
                       space.scales.reserve(height / block_ * stride),
                       space.zero_points.reserve(height / block_ * stride),
                       revise ? space.kept.reserve(height * stride) : nullptr};
      matrix_.by_input ? encode_by_input(part, space) : encode_by_output(part, space);
      if (revise) revise(part);
      layout_ == block_layout::columns ? write_columns(part, codes, zero_points, space) : write_rows(part, space);
    });
  }

 private:
  /// The kernel takes outputs in multiples of this.
  static constexpr std::size_t group = 16;

  struct workspace {
    buffer<float> values, tile, kept;
    buffer<std::uint8_t> codes, zero_points, bytes;
    buffer<std::uint32_t> scales;
  };

  using strip = block_strip;

  static constexpr std::size_t wide_strip = 2048;
  static constexpr std::size_t low_strip = 4096;

  /// Such a weight would make two strips. Cut across instead, its rows are read whole and many at once.
  [[nodiscard]] bool is_tall_and_narrow() const {
    return matrix_.by_input && matrix_.inputs > low_strip && matrix_.outputs > wide_strip / 2 &&
           matrix_.outputs <= wide_strip;
  }

  /// Longer outputs are cut, at multiples of four blocks, where the zero points of every type fill whole bytes.
  [[nodiscard]] std::size_t most_inputs(std::optional<std::size_t> strip_codes) const {
    if (!strip_codes && is_tall_and_narrow()) return low_strip;
    return std::bit_floor(strip_codes.value_or(std::size_t{1} << 19U) / group);
  }

  [[nodiscard]] std::size_t blocks_in(const strip& part) const { return divide_up(part.inputs, block_); }

  /// Powers of two, as the kernel needs. None is far below the greatest of its block, which would then set the scale
  /// alone.
  void weigh_inputs() {
    importance_.resize(blocks_ * block_);
    for (std::size_t first = 0; first < matrix_.inputs; first += block_) {
      const auto powers = matrix_.powers.subspan(first, std::min(block_, matrix_.inputs - first));
      const float greatest = std::ranges::max(powers);
      for (std::size_t at = 0; at < powers.size(); ++at)
        importance_[first + at] =
            std::ldexp(1.0F, std::ilogb(std::max(powers[at] / greatest, 0x1p-6F) * std::numbers::sqrt2_v<float>));
    }
  }

  static std::size_t padded(std::size_t outputs) { return divide_up(outputs, group) * group; }

  /// Fills `room` values at `to`: `count` from `first` on, and then zeros, which change no block's parameters.
  void read(std::size_t first, std::size_t count, float* to, std::size_t room) const {
    const float* from = count > 0 ? read_(first, count, to) : to;
    if (from != to) std::copy_n(from, count, to);
    std::fill(to + count, to + room, 0.0F);
  }

  void encode(const float* tile, std::size_t columns, std::size_t block, std::size_t left, const strip& part) const {
    const std::size_t at = (block * part.stride) + left;
    std::uint8_t* codes = part.codes + (block * block_ * part.stride) + left;
    const float* importance = importance_.empty() ? nullptr : &importance_[part.top + (block * block_)];
    for (std::size_t row = 0; part.values != nullptr && row < block_; ++row)
      std::copy_n(tile + (row * columns), columns, &part.values_of((block * block_) + row)[left]);
    const bool finite = dispatch([&](auto kernels) {
      return kernels.encode_blocks(tile, columns, rule_, importance, codes, part.stride, part.scales + at,
                                   part.zero_points + at);
    });
    if (!finite) throw non_finite_error(std::span(tile, block_ * columns));
    const auto saturates = [](std::uint32_t bits) { return (bits & 0x7FFFU) == float16::format.largest; };
    if (rule_.half_scales && std::any_of(part.scales + at, part.scales + at + columns, saturates))
      throw non_finite_error("is too large for float16 scales");
  }

  void encode_by_input(const strip& part, workspace& space) const {
    float* tile = space.tile.reserve(block_ * part.stride);
    // Whole rows follow each other, so those of many blocks are read at once.
    const std::size_t at_once =
        part.count == matrix_.outputs ? std::min(divide_up(default_tile / 4, block_ * part.count), blocks_in(part)) : 0;
    const std::size_t band = at_once * block_ * part.count;
    float* values = space.values.reserve(band);
    for (std::size_t block = 0; block < blocks_in(part); ++block) {
      const std::size_t start = ((part.top + (block * block_)) * matrix_.outputs) + part.first;
      if (band > 0 && block % at_once == 0) read(start, std::min(band, size_ - start), values, band);
      const float* whole_rows = band > 0 ? values + (block % at_once * block_ * part.count) : nullptr;
      const bool in_place = band > 0 && part.count == part.stride;
      for (std::size_t row = 0; !in_place && row < block_; ++row) {
        float* to = tile + (row * part.stride);
        const std::size_t first = start + (row * matrix_.outputs);
        if (band == 0) read(first, first < size_ ? part.count : 0, to, part.stride);
        if (band > 0) std::fill(std::copy_n(whole_rows + (row * part.count), part.count, to), to + part.stride, 0.0F);
      }
      encode(in_place ? whole_rows : tile, part.stride, block, 0, part);
    }
  }

  /// Calls `visit(in_part, in_whole, count)` for each run of a part of a table: `rows` of `length` from `start` on,
  /// in rows that are `pitch` long. Whole rows follow each other, and make one run.
  template <class Visit>
  static void for_each_run(std::size_t start, std::size_t rows, std::size_t length, std::size_t pitch,
                           const Visit& visit) {
    if (length == pitch) return visit(0, start, rows * length);
    for (std::size_t row = 0; row < rows; ++row) visit(row * length, start + (row * pitch), length);
  }

  void encode_by_output(const strip& part, workspace& space) const {
    const std::size_t inputs = part.inputs;
    const std::size_t at_once = std::min(padded(divide_up(default_tile / 4, inputs)), part.stride);
    float* values = space.values.reserve(at_once * inputs);
    float* tile = space.tile.reserve(block_ * group);
    for (std::size_t left = 0; left < part.count; left += group) {
      if (left % at_once == 0) {
        const std::size_t rows = std::min(at_once, part.count - left);
        for_each_run(((part.first + left) * matrix_.inputs) + part.top, rows, inputs, matrix_.inputs,
                     [&](std::size_t at, std::size_t first, std::size_t count) {
                       read(first, std::min(count, size_ - first), values + at, count);
                     });
        std::fill(values + (rows * inputs), values + (padded(rows) * inputs), 0.0F);
      }
      for (std::size_t block = 0; block < blocks_in(part); ++block) {
        const float* from = values + (left % at_once * inputs) + (block * block_);
        const std::size_t length = std::min(block_, inputs - (block * block_));
        dispatch([&](auto kernels) { kernels.transpose(from, group, length, inputs, tile); });
        std::fill(tile + (length * group), tile + (block_ * group), 0.0F);
        encode(tile, group, block, left, part);
      }
    }
  }

  /// Writes a part of the table of scales, as `for_each_run` takes it. `scale_at(row, column)` gives their bits.
  template <class ScaleAt>
  void write_scales(std::size_t start, std::size_t rows, std::size_t length, std::size_t pitch, workspace& space,
                    const ScaleAt& scale_at) const {
    const std::size_t size = rule_.half_scales ? 2 : 4;
    std::uint8_t* bytes = space.bytes.reserve((rows * length * size) + 2);
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t at = 0; at < length; ++at)
        std::memcpy(bytes + (((row * length) + at) * size), scale_at(row, at), 4);
    }
    for_each_run(start, rows, length, pitch, [&](std::size_t at, std::size_t first, std::size_t count) {
      sinks_.scales(first * size, std::as_bytes(std::span(bytes + (at * size), count * size)));
    });
  }

  void write_columns(const strip& part, code_writer& codes, code_writer& zero_points, workspace& space) const {
    const auto start_of = [&](std::size_t row) { return (row * matrix_.outputs) + part.first; };
    const auto write = [&](code_writer& to, std::uint8_t* table, std::size_t top, std::size_t rows) {
      auto* bytes = reinterpret_cast<std::byte*>(table);
      for (std::size_t row = 1; part.count < part.stride && row < rows; ++row)
        std::memmove(bytes + (row * part.count), bytes + (row * part.stride), part.count);
      for_each_run(start_of(top), rows, part.count, matrix_.outputs,
                   [&](std::size_t at, std::size_t first, std::size_t count) { to.write(first, count, bytes + at); });
    };
    write(codes, part.codes, part.top, part.inputs);
    if (sinks_.zero_points) write(zero_points, part.zero_points, part.top / block_, blocks_in(part));
    write_scales(start_of(part.top / block_), blocks_in(part), part.count, matrix_.outputs, space,
                 [&](std::size_t block, std::size_t output) { return part.scales + (block * part.stride) + output; });
  }

  /// Packs codes in place, and writes them as those from the index `first` on.
  void write_packed(const byte_sink& sink, std::size_t first, std::uint8_t* codes, std::size_t count) const {
    const std::size_t size = divide_up(count * bits_, 8);
    if (bits_ == 4) pack_nibbles(codes, count, codes);
    for (std::size_t at = 0; bits_ == 2 && at < size; ++at) {
      const std::uint8_t* four = codes + (4 * at);
      codes[at] = static_cast<std::uint8_t>(four[0] | (four[1] << 2) | (four[2] << 4) | (four[3] << 6));
    }
    for (std::size_t at = 0; layout_ == block_layout::flat && at < size; ++at) codes[at] = std::rotl(codes[at], 4);
    sink(first * bits_ / 8, std::as_bytes(std::span(codes, size)));
  }

  void write_rows(const strip& part, workspace& space) const {
    const std::size_t blocks = blocks_in(part);
    const std::size_t length = blocks * block_;
    const std::size_t pitch = blocks_ * block_;
    const std::size_t total = layout_ == block_layout::flat ? size_ : matrix_.outputs * pitch;
    const std::size_t step = std::max<std::size_t>(2 * default_tile / length / 64, 1) * 64;
    for (std::size_t left = 0; left < part.count; left += step) {
      const std::size_t columns = std::min(step, part.count - left);
      std::uint8_t* turned = space.bytes.reserve(padded(columns) * length);
      dispatch(
          [&](auto kernels) { kernels.transpose(part.codes + left, length, padded(columns), part.stride, turned); });
      for_each_run(((part.first + left) * pitch) + part.top, columns, length, pitch,
                   [&](std::size_t at, std::size_t first, std::size_t count) {
                     write_packed(sinks_.codes, first, turned + at, std::min(count, total - first));
                   });
    }
    write_scales((part.first * blocks_) + (part.top / block_), part.count, blocks, blocks_, space,
                 [&](std::size_t output, std::size_t block) { return part.scales + (block * part.stride) + output; });
    if (!sinks_.zero_points) return;
    const auto in_whole_bytes = [&](std::size_t count) { return divide_up(count * bits_, 8) * 8 / bits_; };
    const std::size_t row = in_whole_bytes(blocks);
    std::uint8_t* points = space.bytes.reserve(part.count * row);
    for (std::size_t output = 0; output < part.count; ++output) {
      for (std::size_t at = 0; at < row; ++at)
        points[(output * row) + at] = at < blocks ? part.zero_points[(at * part.stride) + output] : 0;
    }
    for_each_run((part.first * in_whole_bytes(blocks_)) + (part.top / block_), part.count, row, in_whole_bytes(blocks_),
                 [&](std::size_t at, std::size_t first, std::size_t count) {
                   write_packed(sinks_.zero_points, first, points + at, count);
                 });
  }

  const float_reader& read_;
  block_matrix matrix_;
  block_rule rule_;
  block_layout layout_;
  const quantized_sinks& sinks_;
  std::size_t size_, block_, bits_, blocks_ = 0;
  std::vector<float> importance_;
};

}  // namespace onnxq::detail
