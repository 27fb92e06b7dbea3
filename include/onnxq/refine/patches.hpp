// The vectors that a Conv, Gemm or MatMul multiplies by its weight, as they lie in its other input.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/model/proto.hpp"

namespace onnxq::detail {

/// How a node reads an activation. A matrix product is a convolution with one tap, along the axes after the summed one.
struct patch_form {
  /// Of one group.
  std::size_t channels;
  std::size_t groups = 1;
  /// For a matrix product, whether it sums over the last axis and not the one before.
  bool sums_last = false;
  /// A Conv's attributes; all but the kernel may be empty.
  shape kernel = {}, strides = {}, dilations = {}, pads = {};
  std::string auto_pad = {};

  static patch_form of_conv(const proto::NodeProto& conv, const shape& weight_dims) {
    return {.channels = static_cast<std::size_t>(weight_dims[1]),
            .groups = static_cast<std::size_t>(std::max<std::int64_t>(int_attribute(conv, "group", 1), 1)),
            .kernel = {weight_dims.begin() + 2, weight_dims.end()},
            .strides = ints_attribute(conv, "strides"),
            .dilations = ints_attribute(conv, "dilations"),
            .pads = ints_attribute(conv, "pads"),
            .auto_pad = std::string(text_attribute(conv, "auto_pad"))};
  }

  /// The length of a vector.
  [[nodiscard]] std::size_t width() const { return channels * element_count(kernel); }

  friend bool operator==(const patch_form&, const patch_form&) = default;
};

/// The vectors of one activation: one for each group at each position of the output.
class patches {
 public:
  /// If the shape or the attributes do not fit the node, which its runtime will report, there are no positions.
  patches(const patch_form& form, std::span<const float> values, const shape& dims) : form_(form), values_(values) {
    const bool is_conv = !form.kernel.empty();
    if (values.empty() || dims.empty() || (is_conv && dims.size() != form.kernel.size() + 2)) return;
    const std::size_t summed = is_conv ? 1 : dims.size() - std::min<std::size_t>(form.sums_last ? 1 : 2, dims.size());
    if (std::cmp_not_equal(dims[summed], form.channels * form.groups)) return;
    plane_ = extent(dims, summed + 1, dims.size());
    shape lengths{static_cast<std::int64_t>(extent(dims, 0, summed))};
    for (std::size_t at = summed + 1; at < dims.size(); ++at)
      lengths.push_back(axes_.emplace_back(axis_of(at - summed - 1, dims[at])).outputs);
    positions_ = element_count(lengths);
  }

  [[nodiscard]] std::size_t positions() const { return positions_; }

  /// Chooses the position that `copy` reads.
  void seek(std::size_t position) {
    taps_.assign(element_count(form_.kernel), 0);
    std::int64_t step = 1;
    std::size_t period = 1;
    for (std::size_t at = axes_.size(); at-- > 0;) {
      const axis& each = axes_[at];
      const auto outputs = static_cast<std::size_t>(each.outputs);
      const std::int64_t start = (static_cast<std::int64_t>(position % outputs) * each.stride) - each.before;
      for (std::size_t tap = 0; tap < taps_.size(); ++tap) {
        const std::int64_t index = start + (static_cast<std::int64_t>(tap / period) % each.taps * each.dilation);
        taps_[tap] = taps_[tap] < 0 || index < 0 || index >= each.length ? -1 : taps_[tap] + (index * step);
      }
      position /= outputs;
      step *= each.length;
      period *= static_cast<std::size_t>(each.taps);
    }
    item_ = position;
  }

  /// Writes a group's vector, in the order of the weight: channels, then taps.
  void copy(std::size_t group, std::span<float> out) const {
    const float* plane = &values_[((item_ * form_.groups) + group) * form_.channels * plane_];
    float* next = out.data();
    for (std::size_t channel = 0; channel < form_.channels; ++channel, plane += plane_) {
      for (const std::int64_t tap : taps_) *next++ = tap < 0 ? 0 : plane[tap];
    }
  }

 private:
  struct axis {
    std::int64_t length, taps, stride, dilation, before;
    std::int64_t outputs = 0;
  };

  [[nodiscard]] axis axis_of(std::size_t at, std::int64_t length) const {
    const auto entry = [](const shape& list, std::size_t index, std::int64_t otherwise) {
      return index < list.size() ? list[index] : otherwise;
    };
    axis result{length, entry(form_.kernel, at, 1), entry(form_.strides, at, 1), entry(form_.dilations, at, 1),
                entry(form_.pads, at, 0)};
    const std::int64_t after = entry(form_.pads, form_.kernel.size() + at, 0);
    const auto [least, most] = std::minmax({result.stride - 1, result.dilation - 1, result.before, after});
    if (least < 0 || most > std::int64_t{1} << 30U) return result;
    const std::int64_t reach = ((result.taps - 1) * result.dilation) + 1;
    if (form_.auto_pad.starts_with("SAME")) {
      result.outputs = (length + result.stride - 1) / result.stride;
      const auto padding = std::max<std::int64_t>(((result.outputs - 1) * result.stride) + reach - length, 0);
      result.before = (form_.auto_pad == "SAME_LOWER" ? padding + 1 : padding) / 2;
    } else if (const std::int64_t slack = result.before + length + after - reach; slack >= 0) {
      result.outputs = (slack / result.stride) + 1;
    }
    return result;
  }

  const patch_form& form_;
  std::span<const float> values_;
  std::vector<axis> axes_;
  std::size_t plane_ = 1;
  std::size_t positions_ = 0;
  std::size_t item_ = 0;
  /// Where each tap lies in a channel's plane; -1 in the padding.
  shape taps_;
};

}  // namespace onnxq::detail
