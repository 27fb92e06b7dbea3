// Rules for LSTM, GRU and RNN. Their weights W and R are inputs 1 and 2, shaped [directions, gates x hidden, inputs].
#pragma once

#include <algorithm>
#include <optional>

#include "onnxq/rules/products.hpp"

namespace onnxq::detail::rules {

inline std::optional<lowering> recurrent(const site& at) {
  if (!at.has_rank(1, 3) || !at.has_rank(2, 3)) return at.without_weights({1, 2});
  lowering result{.type = at.weight(1)->type, .reason = "it has no integer operator"};
  for (const int slot : {1, 2}) {
    const shape& dims = at.weight(slot)->dims;
    result.weights.push_back({.slot = slot,
                              .layout = channel_layout::across(dims, 2),
                              .demand = weight_demand::one_zero_point,
                              .flipped = true,
                              .paired = true,
                              .per_channel_shape = {dims[0], dims[1]},
                              .per_tensor_shape = {dims[0]}});
  }
  return result;
}

/// DynamicQuantizeLSTM quantizes its activations itself, to uint8, and knows only the sequence-first layout.
inline std::optional<lowering> lstm(const site& at) {
  auto result = recurrent(at);
  if (!result || !result->applies()) return result;
  if (std::max(at.weight(1)->dims[2], at.weight(2)->dims[2]) > at.options.longest_sum) {
    result->reason = too_long;
    return result;
  }
  using enum argument::part;
  result->reason.clear();
  integer_form& form =
      result->integer.emplace(integer_form{.domain = "com.microsoft",
                                           .op_type = "DynamicQuantizeLSTM",
                                           .arguments = {{real, 0},
                                                         {codes, 1},
                                                         {codes, 2},
                                                         {real, 3},
                                                         {as_is, 4},
                                                         {real, 5},
                                                         {real, 6},
                                                         {real, 7},
                                                         {scale, 1},
                                                         {zero_point, 1},
                                                         {scale, 2},
                                                         {zero_point, 2}},
                                           .output = integer_form::result::real,
                                           .attributes = {"activation_alpha", "activation_beta", "activations", "clip",
                                                          "direction", "hidden_size", "input_forget"},
                                           .real_outputs = 3});
  if (at.attribute("layout", 0) != 0) {
    const shape swap{1, 0, 2};
    form.input_perms = {swap, {}, {}, {}, {}, swap, swap};
    form.output_perms = {{2, 0, 1, 3}, swap, swap};
  }
  return result;
}

}  // namespace onnxq::detail::rules
