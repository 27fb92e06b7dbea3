// Which elements of a tensor share a scale.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "onnxq/core/error.hpp"
#include "onnxq/core/shape.hpp"

namespace onnxq {

/// Sees a tensor as [outer, length, inner]. Element (o, l, i) belongs to group (o, l / block, i / spread), and
/// scales are stored in that order. Every granularity of ONNX is a case of this.
struct grouping {
  std::size_t outer = 1;
  std::size_t length = 1;
  std::size_t inner = 1;
  std::size_t block = 1;
  std::size_t spread = 1;
  /// Whether `length` is the reduction axis of an integer product, so that ranges include `pair_sum`.
  bool paired = false;

  /// One scale for each element of `scale_dims`, which is `dims` with the shared axes set to 1, as in broadcasting.
  /// The shared axes may form at most two stretches, the second of which ends the shape.
  static grouping broadcast(const shape& dims, const shape& scale_dims) {
    std::array<std::size_t, 4> sizes{1, 1, 1, 1};  // own, shared, own, shared
    std::size_t part = 0;
    bool fits = dims.size() == scale_dims.size() && element_count(dims) > 0;
    for (std::size_t axis = 0; fits && axis < dims.size(); ++axis) {
      const bool shared = scale_dims[axis] == 1;
      if (dims[axis] != 1 && shared != (part % 2 == 1)) ++part;
      fits = part < sizes.size() && (shared || scale_dims[axis] == dims[axis]);
      if (fits) sizes[part] *= static_cast<std::size_t>(dims[axis]);
    }
    if (!fits)
      detail::fail("a tensor of shape ", to_string(dims), " cannot have scales of shape ", to_string(scale_dims));
    return {.outer = sizes[0], .length = sizes[1], .inner = sizes[2] * sizes[3], .block = sizes[1], .spread = sizes[3]};
  }

  static grouping per_tensor(const shape& dims) { return broadcast(dims, shape(dims.size(), 1)); }

  static grouping per_channel(const shape& dims, std::int64_t axis) {
    const std::size_t at = detail::axis_index(axis, dims.size());
    shape scale_dims(dims.size(), 1);
    scale_dims[at] = dims[at];
    return broadcast(dims, scale_dims);
  }

  /// Blocks of `size` along `axis`; the last may be shorter.
  static grouping per_block(const shape& dims, std::int64_t axis, std::size_t size) {
    const std::size_t at = detail::axis_index(axis, dims.size());
    if (size == 0 || element_count(dims) == 0) detail::fail("no blocks of ", size, " in shape ", to_string(dims));
    const auto length = static_cast<std::size_t>(dims[at]);
    return {.outer = detail::extent(dims, 0, at),
            .length = length,
            .inner = detail::extent(dims, at + 1, dims.size()),
            .block = std::min(size, length)};
  }

  [[nodiscard]] std::size_t size() const { return outer * length * inner; }
  [[nodiscard]] std::size_t blocks() const { return detail::divide_up(length, block); }
  [[nodiscard]] std::size_t groups() const { return outer * blocks() * (inner / spread); }

  /// The group of the element at a flat index.
  [[nodiscard]] std::size_t group_of(std::size_t index) const {
    const std::size_t row = index / inner;
    return ((((row / length) * blocks()) + (row % length / block)) * (inner / spread)) + (index % inner / spread);
  }
};

}  // namespace onnxq
