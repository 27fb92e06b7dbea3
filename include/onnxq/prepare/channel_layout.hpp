// Where the output channels lie in the weight of each linear operator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "onnxq/model/proto.hpp"

namespace onnxq::detail {

struct channel_layout {
  /// The weight's shape, split further if its channels do not lie along one axis.
  shape view;
  /// `view` with every axis but the channels' set to 1.
  shape channels;

  /// `dims` with channels along one axis.
  static channel_layout along(const shape& dims, std::size_t axis) {
    channel_layout layout{dims, shape(dims.size(), 1)};
    layout.channels[axis] = dims[axis];
    return layout;
  }

  /// `dims` with every index along the other axes a channel of its own.
  static channel_layout across(const shape& dims, std::size_t axis) {
    channel_layout layout{dims, dims};
    layout.channels[axis] = 1;
    return layout;
  }
};

/// For input 1 of a Conv, ConvTranspose, Gemm or 2-D MatMul. Nothing for other nodes, or if `dims` does not fit.
inline std::optional<channel_layout> output_channels(const proto::NodeProto& node, const shape& dims) {
  if (dims.size() == 2 && (is_op(node, "MatMul") || is_op(node, "Gemm"))) {
    return channel_layout::along(dims, int_attribute(node, "transB", 0) != 0 ? 0 : 1);
  }
  if (dims.size() > 2 && is_op(node, "Conv")) return channel_layout::along(dims, 0);
  const std::int64_t groups = int_attribute(node, "group", 1);
  if (dims.size() <= 2 || !is_op(node, "ConvTranspose") || groups < 1 || dims[0] % groups != 0) return std::nullopt;
  // The weight is [inputs, outputs per group, kernel...], and each group has its own stretch of the inputs.
  channel_layout layout = channel_layout::along(dims, 1);
  if (groups == dims[0]) {
    layout.channels[0] = groups;
  } else if (groups > 1) {
    layout.view[0] /= groups;
    layout.view.insert(layout.view.begin(), groups);
    layout.channels.insert(layout.channels.begin(), groups);
  }
  return layout;
}

}  // namespace onnxq::detail
