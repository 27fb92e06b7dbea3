// A constant tensor whose values are read on demand.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "onnxq/core/element_type.hpp"
#include "onnxq/kernels/grouping.hpp"
#include "onnxq/model/strided_source.hpp"
#include "onnxq/model/window_source.hpp"

namespace onnxq::detail {

/// Tensors under this many bytes stay inside the protobuf, where shape inference can read them. The rest stream.
inline constexpr std::size_t inline_limit = 1024;

template <class T>
std::vector<T> swap_last_two(std::vector<T> items) {
  std::swap(items[items.size() - 2], items.back());
  return items;
}

struct tensor {
  element_type type = element_type::undefined;
  shape dims;
  source_ptr data;
  /// If set, `data` holds the tensor with its last two axes swapped. This commonest transpose is kept as a flag so
  /// that a weight can be quantized in the order of its file, and known as one weight when it is used both ways.
  bool flipped = false;

  template <class T>
  static tensor of(element_type type, shape dims, std::vector<T> values) {
    return {type, std::move(dims), in_memory(std::move(values))};
  }

  static tensor of_ints(shape values) {
    const auto count = static_cast<std::int64_t>(values.size());
    return of(element_type::int64, {count}, std::move(values));
  }

  [[nodiscard]] std::size_t rank() const { return dims.size(); }
  [[nodiscard]] std::size_t size() const { return element_count(dims); }
  [[nodiscard]] std::size_t bytes() const { return byte_size(type, size()); }
  [[nodiscard]] bool is_small() const { return bytes() < inline_limit; }

  /// The transpose of the last two axes.
  [[nodiscard]] tensor flip() const { return {type, swap_last_two(dims), data, !flipped}; }

  /// The tensor as `data` holds it.
  [[nodiscard]] tensor as_stored() const { return flipped ? flip() : *this; }

  /// The same tensor, not flipped.
  [[nodiscard]] tensor row_major() const {
    if (!flipped) return *this;
    const shape strides = swap_last_two(strides_of(swap_last_two(dims)));
    return strided(0, dims, strides);
  }

  /// The view of `data` that `strided_source` defines.
  [[nodiscard]] tensor strided(std::int64_t start, const shape& new_dims, const shape& strides) const {
    const auto view = std::make_shared<const strided_source>(data, byte_size(type, 1), start, new_dims, strides);
    tensor result{type, new_dims, view};
    if (view->transposes() && result.size() > default_tile)
      result.data = std::make_shared<const window_source>(view, result.bytes());
    return result;
  }

  /// Streams a float tensor as float32.
  [[nodiscard]] float_reader reader() const {
    return [self = row_major()](std::size_t first, std::size_t count, float* scratch) {
      self.data->read_floats(self.type, first, {scratch, count});
      return scratch;
    };
  }

  /// Calls `visit(first, values)` for consecutive tiles of a float tensor.
  template <class Visit>
  void for_each_tile(const Visit& visit) const {
    const float_reader read = reader();
    std::vector<float> tile;
    for (std::size_t first = 0; first < size(); first += default_tile) {
      tile.resize(std::min(default_tile, size() - first));
      read(first, tile.size(), tile.data());
      visit(first, std::span<const float>(tile));
    }
  }

  /// The extremes of a float tensor. A tile that holds NaN is passed over.
  [[nodiscard]] value_range extremes() const {
    value_range range;
    as_stored().for_each_tile([&](std::size_t, std::span<const float> values) { range.merge(range_of(values)); });
    return range;
  }

  /// For each group of a float tensor, the sum of the squares of its values.
  [[nodiscard]] std::vector<double> sums_of_squares(const grouping& groups) const {
    std::vector<double> sums(groups.groups());
    for_each_tile([&](std::size_t first, std::span<const float> values) {
      for (const double value : values) sums[groups.group_of(first++)] += value * value;
    });
    return sums;
  }

  /// All of it in memory, as stored. For parameters, never for weights.
  template <class T>
  [[nodiscard]] std::vector<T> read_all() const {
    std::vector<T> values(bytes() / sizeof(T));
    row_major().data->read(0, std::as_writable_bytes(std::span(values)));
    return values;
  }

  [[nodiscard]] std::vector<float> floats() const {
    std::vector<float> values(size());
    reader()(0, values.size(), values.data());
    return values;
  }

  /// The values of a short int32 or int64 tensor: indices, axes or a shape.
  [[nodiscard]] shape ints() const {
    if (!is_small() || (type != element_type::int32 && type != element_type::int64))
      fail("not a short list of integers");
    if (type == element_type::int64) return read_all<std::int64_t>();
    const auto values = read_all<std::int32_t>();
    return {values.begin(), values.end()};
  }
};

}  // namespace onnxq::detail
