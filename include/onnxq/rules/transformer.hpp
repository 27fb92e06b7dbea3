// Rules for embedding tables, and for ONNX Runtime's fused Attention and EmbedLayerNormalization.
#pragma once

#include <algorithm>
#include <optional>

#include "onnxq/rules/products.hpp"

namespace onnxq::detail::rules {

/// A Gather from a table, with a scale for each row.
inline std::optional<lowering> gather(const site& at) {
  constexpr std::size_t least_width = 16;
  const tensor* table = at.weight(0);
  if (table == nullptr || table->rank() < 2 || !at.has_input(1)) return std::nullopt;
  const std::size_t axis = axis_index(at.attribute("axis", 0), table->rank());
  const channel_layout layout = channel_layout::along(table->dims, axis);
  if (table->size() < least_width * element_count(layout.channels)) {
    return lowering{.reason = "its rows are too short to be embeddings"};
  }
  using enum argument::part;
  return lowering{.type = table->type,
                  .weights = {{.slot = 0, .layout = layout, .per_channel_shape = layout.channels}},
                  .integer = integer_form{.op_type = "Gather",
                                          .arguments = {{codes, 0}, {as_is, 1}},
                                          .output = integer_form::result::codes,
                                          .attributes = {"axis"},
                                          .is_static = true},
                  .blocks = {.objection = axis == 0 && table->rank() == 2 ? "" : "it picks no rows of a matrix",
                             .is_lookup = true}};
}

inline std::optional<lowering> attention(const site& at) {
  if (!at.has_rank(1, 2)) return at.without_weights({1});
  const shape& dims = at.weight(1)->dims;
  lowering result{
      .type = at.weight(1)->type,
      .weights = {
          {.slot = 1, .layout = channel_layout::along(dims, 1), .paired = true, .per_channel_shape = {dims[1]}}}};
  const shape sizes = ints_attribute(*at.node.proto, "qkv_hidden_sizes");
  const bool uneven = !sizes.empty() && std::ranges::count(sizes, sizes.front()) != std::ssize(sizes);
  if (uneven || !at.has_input(2) || at.has_input(5) || at.has_input(6) || at.attribute("do_rotary", 0) != 0 ||
      at.attribute("past_present_share_buffer", 0) != 0) {
    result.reason = "QAttention lacks a feature that it uses";
  } else if (at.options.signed_activations) {
    result.reason = "QAttention needs uint8 activations";
  } else if (dims[0] > at.options.longest_sum) {
    result.reason = too_long;
  } else {
    using enum argument::part;
    result.integer = {.domain = "com.microsoft",
                      .op_type = "QAttention",
                      .arguments = {{codes, 0},
                                    {codes, 1},
                                    {real, 2},
                                    {scale, 0},
                                    {scale, 1},
                                    {as_is, 3},
                                    {nonzero_point, 0},
                                    {nonzero_point, 1},
                                    {real, 4}},
                      .output = integer_form::result::real,
                      .attributes = {"mask_filter_value", "num_heads", "scale", "unidirectional"},
                      .activations = {0},
                      .real_outputs = 2};
  }
  return result;
}

/// The word, position and segment tables are inputs 2 to 4; gamma and beta are 5 and 6.
inline std::optional<lowering> embed_layer_norm(const site& at) {
  if (!at.has_rank(2, 2) || !at.has_rank(3, 2) || (at.has_input(4) && !at.has_rank(4, 2)))
    return at.without_weights({2, 3, 4});
  const bool expressible = !at.has_input(8) && at.has_output(1) && !at.has_output(2) &&
                           at.attribute("mask_index_type", 1) == 1 && at.has_rank(5, 1) && at.has_rank(6, 1) &&
                           !at.known.is_shared(at.node.input(2));
  lowering result{.type = at.weight(2)->type};
  for (int slot = 2; slot <= (expressible ? 6 : 4); ++slot) {
    if (!at.has_input(slot)) continue;
    result.weights.push_back({.slot = slot,
                              .layout = channel_layout::along(at.weight(slot)->dims, 0),
                              .demand = weight_demand::unsigned_per_tensor});
  }
  if (!expressible) {
    result.reason = "QEmbedLayerNormalization cannot express it, or share its table";
    return result;
  }
  using enum argument::part;
  integer_form& form = result.integer.emplace(integer_form{
      .domain = "com.microsoft",
      .op_type = "QEmbedLayerNormalization",
      .arguments = {{as_is, 0}, {as_is, 1}, {codes, 2}, {codes, 3}, {codes, 4}, {codes, 5}, {codes, 6}, {as_is, 7}},
      .output = integer_form::result::real,
      .attributes = {"epsilon"},
      .is_static = true});
  for (const argument::part kind : {scale, zero_point}) {
    for (int slot = 2; slot <= 6; ++slot) form.arguments.push_back({kind, slot});
  }
  return result;
}

}  // namespace onnxq::detail::rules
