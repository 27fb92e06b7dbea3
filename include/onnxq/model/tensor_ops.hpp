// Lazy operations on tensors. None reads a value; each throws if its arguments do not fit.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "onnxq/kernels/grouping.hpp"
#include "onnxq/model/tensor.hpp"

namespace onnxq::detail {

/// Each row of the result is a row of every part, one after the other.
class concat_source final : public source {
 public:
  struct part {
    source_ptr data;
    std::size_t width;  // bytes per row
  };

  explicit concat_source(std::vector<part> parts) : parts_(std::move(parts)) {
    for (const part& each : parts_) width_ += each.width;
  }

  /// What a flat range needs of one part is a flat range of that part, so each is read once.
  void read(std::size_t offset, std::span<std::byte> out) const override {
    buffer<std::byte> scratch;
    std::size_t left = 0;
    for (const auto& [data, width] : parts_) {
      const auto within = [&, span = width](std::size_t at) {
        return (at / width_ * span) + std::clamp(at % width_, left, left + span) - left;
      };
      const auto place = [&, span = width](std::size_t at) {
        return &out[(at / span * width_) + left + (at % span) - offset];
      };
      const std::size_t first = within(offset);
      const std::size_t last = within(offset + out.size());
      if (first < last && first / width == (last - 1) / width) {
        data->read(first, {place(first), last - first});
      } else if (first < last) {
        std::byte* bytes = scratch.reserve(last - first);
        data->read(first, {bytes, last - first});
        for (std::size_t at = first, count = 0; at < last; at += count) {
          count = std::min(width - (at % width), last - at);
          std::memcpy(place(at), bytes + (at - first), count);
        }
      }
      left += width;
    }
  }

 private:
  std::vector<part> parts_;
  std::size_t width_ = 0;
};

/// A float tensor in another float type, times a factor for each group if there are any.
/// Reading it as floats skips the rounding to that type.
class recoded_source final : public source {
 public:
  recoded_source(const tensor& base, element_type type, const grouping& groups = {}, std::vector<float> factors = {})
      : base_(base.data), from_(base.type), to_(type), groups_(groups), factors_(std::move(factors)) {}

  void read(std::size_t offset, std::span<std::byte> out) const override {
    switch (to_) {
      case element_type::float16: return write(offset, out, float16::from);
      case element_type::bfloat16: return write(offset, out, bfloat16::from);
      case element_type::float64: return write(offset, out, [](float value) { return double{value}; });
      default: return write(offset, out, [](float value) { return value; });
    }
  }

  [[nodiscard]] const source* identity() const override { return factors_.empty() ? base_->identity() : this; }

  void read_floats(element_type /*type*/, std::size_t first, std::span<float> out) const override {
    base_->read_floats(from_, first, out);
    if (factors_.empty()) return;
    const bool by_column = groups_.inner > 1 && groups_.spread == 1;
    const std::size_t run = groups_.inner == 1 ? groups_.length : groups_.spread;  // values in a row with one factor
    const std::size_t period = by_column ? groups_.inner : run;
    dispatch([&](auto kernels) {
      for (std::size_t at = 0, count = 0; at < out.size(); at += count) {
        count = std::min(period - ((first + at) % period), out.size() - at);
        const float* factor = &factors_[groups_.group_of(first + at)];
        by_column ? kernels.multiply(&out[at], count, factor) : kernels.multiply(&out[at], count, *factor);
      }
    });
  }

 private:
  template <class Convert>
  void write(std::size_t offset, std::span<std::byte> out, const Convert& convert) const {
    constexpr std::size_t size = sizeof(convert(0.0F));
    std::vector<float> values(out.size() / size);
    read_floats(to_, offset / size, values);
    for (std::size_t at = 0; at < values.size(); ++at) {
      const auto value = convert(values[at]);
      std::memcpy(&out[at * size], &value, size);
    }
  }

  source_ptr base_;
  element_type from_, to_;
  grouping groups_;
  std::vector<float> factors_;
};

/// Where `axis` of a tensor lies after `flip()`.
inline std::size_t flipped_axis(std::size_t axis, std::size_t rank) {
  return axis + 2 < rank ? axis : (2 * rank) - 3 - axis;
}

inline tensor reshaped(const tensor& input, shape dims) {
  if (element_count(dims) != input.size()) fail("cannot reshape ", to_string(input.dims), " to ", to_string(dims));
  const bool keeps_matrix =
      input.flipped && dims.size() >= 2 && std::equal(dims.end() - 2, dims.end(), input.dims.end() - 2);
  tensor result = keeps_matrix ? input : input.row_major();
  result.dims = std::move(dims);
  return result;
}

inline tensor transposed(const tensor& input, const shape& perm) {
  shape identity(input.rank());
  std::iota(identity.begin(), identity.end(), 0);
  if (!std::ranges::is_permutation(perm, identity))
    fail(to_string(perm), " is no permutation of ", input.rank(), " axes");
  if (perm == identity) return input;
  if (perm == swap_last_two(identity)) return input.flip();
  const shape steps = input.flipped ? swap_last_two(strides_of(input.flip().dims)) : strides_of(input.dims);
  shape dims;
  shape strides;
  for (const auto axis : perm) {
    dims.push_back(input.dims[static_cast<std::size_t>(axis)]);
    strides.push_back(steps[static_cast<std::size_t>(axis)]);
  }
  return input.strided(0, dims, strides);
}

/// The indices start, start + step, ... along `axis`, `count` of them.
inline tensor sliced(const tensor& input, std::size_t axis, std::int64_t start, std::int64_t step, std::int64_t count) {
  if (input.flipped) return sliced(input.flip(), flipped_axis(axis, input.rank()), start, step, count).flip();
  if (count == 1) step = 1;
  const std::int64_t length = input.dims[axis];
  if (count < 1 || count > length || start < 0 || start >= length || start + ((count - 1) * step) < 0 ||
      start + ((count - 1) * step) >= length) {
    fail("a slice leaves shape ", to_string(input.dims));
  }
  if (count == length && step == 1) return input;
  shape dims = input.dims;
  shape strides = strides_of(dims);
  const std::int64_t offset = start * strides[axis];
  dims[axis] = count;
  strides[axis] *= step;
  return input.strided(offset, dims, strides);
}

inline tensor concatenated(std::vector<tensor> inputs, std::size_t axis) {
  tensor result{inputs.front().type, inputs.front().dims, nullptr};
  if (std::ranges::all_of(inputs,
                          [&](const tensor& input) { return input.flipped && input.rank() == result.rank(); })) {
    for (tensor& input : inputs) input = input.flip();
    return concatenated(std::move(inputs), flipped_axis(axis, result.rank())).flip();
  }
  std::vector<concat_source::part> parts;
  std::size_t length = 0;
  for (const tensor& input : inputs) {
    if (input.rank() == result.rank()) result.dims[axis] = input.dims[axis];
    if (input.type != result.type || input.dims != result.dims) fail("the parts of a Concat do not fit");
    parts.push_back({input.row_major().data, byte_size(input.type, extent(input.dims, axis, input.rank()))});
    length = std::min(length + static_cast<std::size_t>(input.dims[axis]), max_elements + 1);
  }
  result.dims[axis] = static_cast<std::int64_t>(length);
  element_count(result.dims);
  result.data = std::make_shared<const concat_source>(std::move(parts));
  return result;
}

/// From one float type to another.
inline tensor converted(const tensor& input, element_type type) {
  if (type == input.type) return input;
  return {type, input.dims, std::make_shared<const recoded_source>(input, type), input.flipped};
}

/// A float tensor times `factors`, whose shape `factor_dims` is as `grouping::broadcast` takes it.
inline tensor scaled(const tensor& input, const shape& factor_dims, std::vector<float> factors) {
  if (input.flipped && (factor_dims.back() == 1 || factor_dims[input.rank() - 2] == 1)) {
    return scaled(input.flip(), swap_last_two(factor_dims), std::move(factors)).flip();
  }
  const grouping groups = grouping::broadcast(input.dims, factor_dims);
  return {input.type, input.dims,
          std::make_shared<const recoded_source>(input.row_major(), input.type, groups, std::move(factors))};
}

/// Floats as a tensor of any float type.
inline tensor float_tensor(element_type type, shape dims, std::vector<float> values) {
  return converted(tensor::of(element_type::float32, std::move(dims), std::move(values)), type);
}

}  // namespace onnxq::detail
