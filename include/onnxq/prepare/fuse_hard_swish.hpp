// Replaces x * HardSigmoid(x) by HardSwish(x), of opset 14. OpenVINO and QNN have a kernel for that, and ONNX Runtime
// then decodes a quantized x once and not twice.
#pragma once

#include <cmath>

#include "onnxq/prepare/fusion.hpp"

namespace onnxq::detail {

inline void fuse_hard_swishes(const graph& input, const constants& /*known*/, const node_filter& allowed,
                              builder& edit) {
  for (node_id id = 0; id < input.nodes().size(); ++id) {
    const auto& gate = input.nodes()[id];
    if (!is_op(*gate.proto, "HardSigmoid") || std::abs((float_attribute(*gate.proto, "alpha", 0.2F) * 6) - 1) > 1e-5F ||
        float_attribute(*gate.proto, "beta", 0.5F) != 0.5F)
      continue;
    const node_id next = sole_successor(input, id);
    if (next == none || !is_op(*input.nodes()[next].proto, "Mul")) continue;
    const auto& product = input.nodes()[next];
    if (product.input(product.input(0) == gate.output(0) ? 1 : 0) == gate.input(0))
      replace_nodes(input, {id, next}, allowed, edit, "HardSwish", gate.input(0));
  }
}

}  // namespace onnxq::detail
