// What a model asks of a sample.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "onnxq/core/text.hpp"
#include "onnxq/model/proto.hpp"

namespace onnxq::detail {

inline constexpr std::int64_t open_dim = -1;

struct declared_input {
  std::string name;
  element_type type = element_type::undefined;
  bool required = true;
  /// Without a rank, any shape fits.
  bool has_rank = false;
  /// Sizes, or `open_dim`.
  shape dims = {};
  /// The name of each open axis that has one, and otherwise an empty string.
  std::vector<std::string> axis_names = {};

  /// As "input 'x', float32[batch, 3, ?]".
  [[nodiscard]] std::string text() const {
    const std::string axes = listed(std::views::iota(std::size_t{0}, dims.size()), [&](std::size_t axis) {
      return dims[axis] != open_dim ? join(dims[axis]) : printable(axis_names[axis].empty() ? "?" : axis_names[axis]);
    });
    return join("input ", in_quotes(name), ", ", name_of(type), "[", has_rank ? axes : "...", "]");
  }
};

using declared_inputs = std::vector<declared_input>;

inline bool dims_fit(std::span<const std::int64_t> declared, std::span<const std::int64_t> found) {
  return std::ranges::equal(declared, found, [](auto want, auto have) { return want == open_dim || want == have; });
}

inline const declared_input* find_input(const declared_inputs& inputs, std::string_view name) {
  const auto found = std::ranges::find(inputs, name, &declared_input::name);
  return found == inputs.end() ? nullptr : &*found;
}

inline std::vector<const declared_input*> required_inputs(const declared_inputs& inputs) {
  std::vector<const declared_input*> required;
  for (const auto& input : inputs) {
    if (input.required) required.push_back(&input);
  }
  return required;
}

/// The inputs that a file can feed. Throws if the graph needs any other, such as a sequence.
inline declared_inputs inputs_of(const proto::GraphProto& graph) {
  std::set<std::string_view> defaults;
  for (const auto& tensor : graph.initializer()) defaults.insert(tensor.name());
  for (const auto& sparse : graph.sparse_initializer()) defaults.insert(sparse.values().name());

  declared_inputs inputs;
  for (const auto& value : graph.input()) {
    const bool optional = value.type().has_optional_type();
    const auto& tensor = (optional ? value.type().optional_type().elem_type() : value.type()).tensor_type();
    declared_input input{value.name(), static_cast<element_type>(tensor.elem_type()),
                         !optional && !defaults.contains(value.name()), tensor.has_shape()};
    if (bits_of(input.type) == 0) {
      if (!input.required) continue;
      fail("the input ", in_quotes(input.name), " is not a tensor of numbers, so no file can feed it");
    }
    for (const auto& dim : tensor.shape().dim()) {
      input.dims.push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value() : open_dim);
      input.axis_names.push_back(dim.dim_param());
    }
    inputs.push_back(std::move(input));
  }
  if (inputs.empty()) fail("the model has no input to feed");
  return inputs;
}

}  // namespace onnxq::detail
