// An array in a file, read a few rows of its first axis at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "onnxq/core/element_type.hpp"

namespace onnxq::detail {

/// The most bytes that one input of one sample may have, as stored or as the model takes it.
inline constexpr std::size_t max_sample_bytes = std::size_t{1} << 31U;

/// Fills `out` from a position. Going backwards may be slow.
using byte_reader = std::function<void(std::size_t offset, std::span<std::byte> out)>;

struct array_format {
  element_type type = element_type::undefined;
  shape dims = {};
  bool big_endian = false;
  bool column_major = false;
};

class stored_array {
 public:
  stored_array(array_format format, byte_reader read) : format_(std::move(format)), read_(std::move(read)) {}

  [[nodiscard]] element_type type() const { return format_.type; }
  [[nodiscard]] const shape& dims() const { return format_.dims; }

  /// Part `index` of `parts` equal parts along the first axis, row-major and little-endian.
  std::vector<std::byte> read_part(std::size_t index, std::size_t parts) {
    std::vector<std::byte> bytes(byte_size(type(), element_count(dims()) / parts));
    if (bytes.empty()) return bytes;
    if (format_.column_major && dims().size() > 1) {
      const std::size_t rows = extent(dims(), 0, 1) / parts;
      gather(index * rows, rows, bytes);
    } else {
      read_(index * bytes.size(), bytes);
    }
    if (format_.big_endian) {
      for (std::size_t at = 0; at < bytes.size(); at += width()) std::ranges::reverse(std::span(&bytes[at], width()));
    }
    return bytes;
  }

 private:
  static constexpr std::size_t window_bytes = std::size_t{32} << 20U;
  static constexpr std::size_t block_bytes = std::size_t{1} << 16U;

  [[nodiscard]] std::size_t width() const { return byte_size(type(), 1); }

  /// In column-major order each row is spread over the whole file, so one pass fetches a window of many rows.
  void load_window(std::size_t first, std::size_t rows) {
    const std::size_t height = extent(dims(), 0, 1);
    const std::size_t columns = extent(dims(), 1, dims().size());
    const std::size_t count = std::min(std::max(rows, window_bytes / (columns * width())), height - first);
    const std::size_t stride = height * width();
    const std::size_t run = count * width();
    const std::size_t step = std::max<std::size_t>(block_bytes / stride, 1);
    window_rows_ = 0;
    window_.resize(columns * run);
    std::vector<std::byte> block;
    for (std::size_t column = 0; column < columns; column += step) {
      const std::size_t taken = std::min(step, columns - column);
      block.resize(((taken - 1) * stride) + run);
      read_((column * stride) + (first * width()), block);
      for (std::size_t at = 0; at < taken; ++at) std::copy_n(&block[at * stride], run, &window_[(column + at) * run]);
    }
    window_first_ = first;
    window_rows_ = count;
  }

  void gather(std::size_t first, std::size_t rows, std::span<std::byte> out) {
    if (first < window_first_ || first + rows > window_first_ + window_rows_) load_window(first, rows);
    std::vector<std::size_t> sizes(dims().begin(), dims().end());
    sizes[0] = rows;
    std::vector<std::size_t> strides{1, window_rows_};
    while (strides.size() < sizes.size()) strides.push_back(strides.back() * sizes[strides.size() - 1]);

    std::vector<std::size_t> position(sizes.size());
    const std::size_t size = width();
    std::size_t from = first - window_first_;
    for (std::size_t to = 0; to < out.size(); to += size) {
      std::copy_n(&window_[from * size], size, &out[to]);
      for (std::size_t axis = sizes.size(); axis-- > 0;) {
        from += strides[axis];
        if (++position[axis] < sizes[axis]) break;
        from -= strides[axis] * std::exchange(position[axis], 0);
      }
    }
  }

  array_format format_;
  byte_reader read_;
  std::vector<std::byte> window_;
  std::size_t window_first_ = 0;
  std::size_t window_rows_ = 0;
};

}  // namespace onnxq::detail
