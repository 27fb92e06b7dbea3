// What became of each node that might have been quantized, and why.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "onnxq/math/block_types.hpp"

namespace onnxq {

enum class outcome : std::uint8_t {
  integer,  ///< It reads quantized weights or activations directly.
  stored,   ///< Its weights are stored in 8 bits or in blocks, and it computes in float.
  kept,     ///< It is left as it was.
};

constexpr std::string_view name_of(outcome result) {
  if (result == outcome::kept) return "kept";
  return result == outcome::integer ? "integer" : "stored";
}

struct node_report {
  std::string name;
  std::string op_type;
  outcome result = outcome::kept;
  /// Why the result is not `integer`, or its blocks not those asked for.
  std::string reason = {};
  /// The size of its weights in the input.
  std::size_t weight_bytes = 0;
  /// The channels of its input were evened out, by the weights before it or by a new Mul.
  bool equalized = false;
  bool smoothed = false;
  /// Weight-only: how its weight is stored.
  std::optional<block_format> blocks = {};
};

using report = std::vector<node_report>;

}  // namespace onnxq
