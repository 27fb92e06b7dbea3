// Tensor shapes and axes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "onnxq/core/error.hpp"

namespace onnxq {

using shape = std::vector<std::int64_t>;

/// The most elements in one tensor: far above any real one, and low enough that no size in bits overflows.
inline constexpr std::size_t max_elements = std::size_t{1} << 48U;

/// The most axes that a stored tensor or an array may have.
inline constexpr int max_rank = 64;

/// A shape as "[2, 3]".
inline std::string to_string(std::span<const std::int64_t> dims) { return "[" + detail::listed(dims) + "]"; }

/// The product of `dims`. Throws if one is negative or the product exceeds `max_elements`.
inline std::size_t element_count(std::span<const std::int64_t> dims) {
  std::size_t count = 1;
  bool empty = false;
  for (const auto dim : dims) {
    if (dim < 0 || static_cast<std::size_t>(dim) > max_elements / count) {
      detail::fail("shape ", to_string(dims), " is negative or too large");
    }
    empty = empty || dim == 0;
    if (dim != 0) count *= static_cast<std::size_t>(dim);
  }
  return empty ? 0 : count;
}

namespace detail {

inline void check_rank(std::int64_t rank) {
  if (rank > max_rank) fail("its rank of ", rank, " is above the limit of ", max_rank);
}

/// The product of dims[first, last).
inline std::size_t extent(const shape& dims, std::size_t first, std::size_t last) {
  return element_count(std::span(dims).subspan(first, last - first));
}

/// An ONNX axis, which counts from the end when negative, as an index.
inline std::size_t axis_index(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) fail("axis ", axis, " is out of range for rank ", rank);
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

constexpr std::size_t divide_up(std::size_t count, std::size_t step) { return (count + step - 1) / step; }

}  // namespace detail
}  // namespace onnxq
