// A node as a rule sees it.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "onnxq/prepare/constants.hpp"
#include "onnxq/prepare/value_types.hpp"
#include "onnxq/rules/lowering.hpp"
#include "onnxq/rules/operator_rule.hpp"

namespace onnxq::detail {

struct rule_options {
  bool signed_activations = false;
  bool activation_products = false;
  bool integer_conv = false;
  bool nnapi_sigmoid = false;
  /// The most terms in a sum of products that cannot overflow int32.
  std::int64_t longest_sum = 0;
  std::span<const operator_rule> user_rules = {};
};

struct site {
  const graph& whole;
  const graph::node& node;
  const constants& known;
  const value_types& types;
  const rule_options& options;

  [[nodiscard]] bool has_input(int slot) const { return node.input(slot) != none; }
  [[nodiscard]] bool has_output(int slot) const { return node.output(slot) != none; }
  [[nodiscard]] bool has_attribute(std::string_view name) const { return find_attribute(*node.proto, name) != nullptr; }
  [[nodiscard]] std::int64_t attribute(std::string_view name, std::int64_t otherwise) const {
    return int_attribute(*node.proto, name, otherwise);
  }

  [[nodiscard]] std::string_view text(std::string_view name) const { return text_attribute(*node.proto, name); }

  /// The input as a constant of a type that can be quantized, or null.
  [[nodiscard]] const tensor* weight(int slot) const {
    const tensor* values = known.parameter(node.input(slot));
    return values != nullptr && is_quantizable(values->type) ? values : nullptr;
  }

  [[nodiscard]] bool has_rank(int slot, std::size_t rank) const {
    return weight(slot) != nullptr && weight(slot)->rank() == rank;
  }

  /// The most axes of a constant that the next node adds to this one's result, if that is all that reads it.
  [[nodiscard]] std::optional<std::size_t> added_rank() const {
    const value_id added = whole.read_at(whole.addend_of(node.output(0)));
    if (!known.is_fixed(added)) return std::nullopt;
    return known.find(added) != nullptr ? known.find(added)->rank() : types.rank(added).value_or(max_elements);
  }

  /// The verdict on a node whose inputs `slots` are not all weights that fit it.
  [[nodiscard]] lowering without_weights(std::initializer_list<int> slots) const {
    for (const int slot : slots) {
      const tensor* values = known.parameter(node.input(slot));
      if (known.is_quantized(node.input(slot))) return {.reason = "already quantized"};
      if (values != nullptr && !is_quantizable(values->type))
        return {.reason = join("its weight is ", name_of(values->type))};
      if (values == nullptr && has_input(slot)) return {.reason = "its weight is not constant"};
    }
    return {.reason = "its weight has no usable shape"};
  }
};

}  // namespace onnxq::detail
