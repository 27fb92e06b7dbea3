// The operators that exporters put between a stored weight and its use, as lazy operations on constants.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include <map>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "onnxq/model/proto.hpp"
#include "onnxq/model/tensor_ops.hpp"

namespace onnxq::detail {

/// A node and its constant inputs. An omitted input is null.
struct constant_call {
  const proto::NodeProto& node;
  std::vector<const tensor*> inputs;

  [[nodiscard]] bool has(std::size_t slot) const { return slot < inputs.size() && inputs[slot] != nullptr; }

  [[nodiscard]] const tensor& input(std::size_t slot) const {
    if (!has(slot)) fail("an input is missing");
    return *inputs[slot];
  }

  /// A list that older opsets give as an attribute and newer ones as an input.
  [[nodiscard]] shape list(std::size_t slot, std::string_view attribute) const {
    return has(slot) ? inputs[slot]->ints() : ints_attribute(node, attribute);
  }

  [[nodiscard]] std::size_t axis(std::int64_t otherwise) const {
    return axis_index(int_attribute(node, "axis", otherwise), input(0).rank());
  }
};

/// Each function gives a node's outputs, or throws if it cannot; the node then simply is no constant.
namespace evaluate {

using results = std::vector<tensor>;

inline results identity(const constant_call& call) { return {call.input(0)}; }

inline results transpose(const constant_call& call) {
  shape perm = ints_attribute(call.node, "perm");
  if (perm.empty()) {
    perm.resize(call.input(0).rank());
    std::iota(perm.rbegin(), perm.rend(), 0);
  }
  return {transposed(call.input(0), perm)};
}

/// Integers never become floats here: weights stored that way are quantized already.
inline results cast_to(const tensor& input, element_type type) {
  if (type == input.type || (is_float(input.type) && is_float(type))) return {converted(input, type)};
  const shape values = input.ints();
  if (type == element_type::int64) return {tensor::of(type, input.dims, values)};
  if (type != element_type::int32) fail("not a cast of indices");
  return {tensor::of(type, input.dims, std::vector<std::int32_t>(values.begin(), values.end()))};
}

inline results cast(const constant_call& call) {
  return cast_to(call.input(0), static_cast<element_type>(int_attribute(call.node, "to", 0)));
}

inline results cast_like(const constant_call& call) { return cast_to(call.input(0), call.input(1).type); }

inline results reshape(const constant_call& call) {
  const tensor& input = call.input(0);
  shape dims = call.list(1, "shape");
  for (std::size_t axis = 0; axis < std::min(dims.size(), input.rank()); ++axis) {
    if (dims[axis] == 0) dims[axis] = input.dims[axis];
  }
  if (const auto open = std::ranges::find(dims, -1); open != dims.end()) {
    *open = 1;
    *open = static_cast<std::int64_t>(input.size() / std::max<std::size_t>(element_count(dims), 1));
  }
  return {reshaped(input, dims)};
}

inline results flatten(const constant_call& call) {
  const tensor& input = call.input(0);
  const bool all = std::cmp_equal(int_attribute(call.node, "axis", 1), input.rank());
  const std::size_t rows = extent(input.dims, 0, all ? input.rank() : call.axis(1));
  return {reshaped(input, {static_cast<std::int64_t>(rows), static_cast<std::int64_t>(input.size() / rows)})};
}

inline std::vector<bool> axis_mask(const shape& axes, std::size_t rank) {
  std::vector<bool> mask(rank);
  for (const auto axis : axes) mask[axis_index(axis, rank)] = true;
  if (std::ranges::count(mask, true) != std::ssize(axes)) fail("an axis is repeated");
  return mask;
}

inline results squeeze(const constant_call& call) {
  const tensor& input = call.input(0);
  const shape axes = call.list(1, "axes");
  const std::vector<bool> listed = axis_mask(axes, input.rank());
  shape dims;
  for (std::size_t axis = 0; axis < input.rank(); ++axis) {
    if (axes.empty() ? input.dims[axis] != 1 : !listed[axis]) dims.push_back(input.dims[axis]);
  }
  return {reshaped(input, dims)};
}

inline results unsqueeze(const constant_call& call) {
  const tensor& input = call.input(0);
  const shape axes = call.list(1, "axes");
  shape dims;
  auto next = input.dims.begin();
  for (const bool added : axis_mask(axes, input.rank() + axes.size())) dims.push_back(added ? 1 : *next++);
  return {reshaped(input, dims)};
}

inline results slice(const constant_call& call) {
  tensor result = call.input(0);
  const shape starts = call.list(1, "starts");
  const shape ends = call.list(2, "ends");
  shape axes = call.list(3, "axes");
  const shape steps = call.has(4) ? call.input(4).ints() : shape(starts.size(), 1);
  if (axes.empty()) {
    axes.resize(starts.size());
    std::iota(axes.begin(), axes.end(), 0);
  }
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    fail("uneven lists");
  for (std::size_t at = 0; at < starts.size(); ++at) {
    const std::size_t axis = axis_index(axes[at], result.rank());
    const std::int64_t length = result.dims[axis];
    const std::int64_t step = std::clamp(steps[at], -length, length);
    if (step == 0) fail("a step is zero");
    const std::int64_t backward = step < 0 ? 1 : 0;
    const auto index = [&](std::int64_t given) { return given < 0 ? given + length : given; };
    const auto start = std::clamp<std::int64_t>(index(starts[at]), 0, length - backward);
    const auto end = std::clamp<std::int64_t>(index(ends[at]), -backward, length - backward);
    result = sliced(result, axis, start, step, (end - start + step + (2 * backward) - 1) / step);
  }
  return {result};
}

inline results split(const constant_call& call) {
  const tensor& input = call.input(0);
  const std::size_t axis = call.axis(0);
  const std::int64_t count = call.node.output_size();
  shape sizes = call.list(1, "split");
  if (sizes.empty() && count > 0) {
    sizes.assign(static_cast<std::size_t>(count), (input.dims[axis] + count - 1) / count);
    sizes.back() = input.dims[axis] - ((count - 1) * sizes.back());
  }
  results parts;
  for (std::int64_t start = 0; const auto size : sizes) {
    parts.push_back(sliced(input, axis, start, 1, size));
    start += size;
  }
  return parts;
}

inline results concat(const constant_call& call) {
  const std::size_t axis = call.axis(0);
  results parts;
  parts.reserve(call.inputs.size());
  for (std::size_t slot = 0; slot < call.inputs.size(); ++slot) parts.push_back(call.input(slot));
  return {concatenated(std::move(parts), axis)};
}

/// Only of one index, which is a slice.
inline results gather(const constant_call& call) {
  const tensor& input = call.input(0);
  const tensor& indices = call.input(1);
  if (indices.size() != 1) fail("not a single index");
  const std::size_t axis = call.axis(0);
  const auto index = axis_index(indices.ints().front(), static_cast<std::size_t>(input.dims[axis]));
  shape dims = input.dims;
  dims.insert(dims.erase(dims.begin() + static_cast<std::ptrdiff_t>(axis)), indices.dims.begin(), indices.dims.end());
  return {reshaped(sliced(input, axis, static_cast<std::int64_t>(index), 1, 1), dims)};
}

inline results shape_of(const constant_call& call) {
  const shape& dims = call.input(0).dims;
  const auto bound = [&, rank = std::ssize(dims)](std::string_view name, std::int64_t otherwise) {
    const std::int64_t given = int_attribute(call.node, name, otherwise);
    return dims.begin() + std::clamp<std::int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  return {tensor::of_ints({bound("start", 0), std::max(bound("start", 0), bound("end", std::ssize(dims)))})};
}

/// Only by one factor, or by one for each index along some axis.
inline results rescale(const tensor& input, const tensor& factor, bool divide) {
  if (!is_quantizable(input.type) || factor.type != input.type || factor.rank() > input.rank() ||
      std::ranges::count(factor.dims, 1) + 1 < std::ssize(factor.dims)) {
    fail("not a rescaling");
  }
  shape factor_dims = factor.dims;
  factor_dims.insert(factor_dims.begin(), input.rank() - factor.rank(), 1);
  std::vector<float> factors = factor.floats();
  if (divide) std::ranges::transform(factors, factors.begin(), [](float value) { return 1 / value; });
  return {scaled(input, factor_dims, std::move(factors))};
}

/// Arithmetic on short lists of integers, of which one may be a single value. It wraps, as runtimes do.
template <class Operation>
results on_indices(const constant_call& call, const Operation& operation) {
  const shape left = call.input(0).ints();
  const shape right = call.input(1).ints();
  if (call.input(0).rank() > 1 || call.input(1).rank() > 1 ||
      (left.size() != right.size() && left.size() != 1 && right.size() != 1)) {
    fail("not lists of one length");
  }
  shape values(std::max(left.size(), right.size()));
  for (std::size_t at = 0; at < values.size(); ++at) {
    values[at] = static_cast<std::int64_t>(operation(left[at % left.size()], right[at % right.size()]));
  }
  const shape dims = call.input(0).rank() + call.input(1).rank() > 0 ? shape{std::ssize(values)} : shape();
  return cast_to(tensor::of(element_type::int64, dims, values), call.input(0).type);
}

inline results add(const constant_call& call) {
  return on_indices(call, [](std::uint64_t a, std::uint64_t b) { return a + b; });
}
inline results sub(const constant_call& call) {
  return on_indices(call, [](std::uint64_t a, std::uint64_t b) { return a - b; });
}

inline results mul(const constant_call& call) {
  if (!is_float(call.input(0).type)) return on_indices(call, [](std::uint64_t a, std::uint64_t b) { return a * b; });
  const std::size_t larger = call.input(0).size() < call.input(1).size() ? 1 : 0;
  return rescale(call.input(larger), call.input(1 - larger), false);
}

inline results div(const constant_call& call) {
  if (is_float(call.input(0).type)) return rescale(call.input(0), call.input(1), true);
  return on_indices(call, [](std::int64_t left, std::int64_t right) {
    if (right <= 0) fail("not a positive divisor");
    return left / right;
  });
}

/// For weight normalization. This one reads the weight.
inline results reduce_l2(const constant_call& call) {
  const tensor& input = call.input(0);
  const shape axes = call.list(1, "axes");
  shape dims = input.dims;
  for (const auto axis : axes) dims[axis_index(axis, dims.size())] = 1;
  if (axes.empty() || int_attribute(call.node, "keepdims", 1) == 0 || element_count(dims) > default_tile)
    fail("not a norm");
  const std::vector<double> sums = input.sums_of_squares(grouping::broadcast(input.dims, dims));
  std::vector<float> norms(sums.size());
  std::ranges::transform(sums, norms.begin(), [](double sum) { return static_cast<float>(std::sqrt(sum)); });
  return {float_tensor(input.type, dims, std::move(norms))};
}

inline results size_of(const constant_call& call) {
  return {tensor::of(element_type::int64, {}, shape{static_cast<std::int64_t>(call.input(0).size())})};
}

using function = results (*)(const constant_call&);

/// Null if `node` is none of these operators.
inline function function_for(const proto::NodeProto& node) {
  static const std::map<std::string_view, function> table{
      {"Add", add},      {"Cast", cast},           {"CastLike", cast_like},  {"Concat", concat},
      {"Div", div},      {"Flatten", flatten},     {"Gather", gather},       {"Identity", identity},
      {"Mul", mul},      {"ReduceL2", reduce_l2},  {"Reshape", reshape},     {"Shape", shape_of},
      {"Size", size_of}, {"Slice", slice},         {"Split", split},         {"Squeeze", squeeze},
      {"Sub", sub},      {"Transpose", transpose}, {"Unsqueeze", unsqueeze},
  };
  const auto found = table.find(node.op_type());
  // Before opset 7, `broadcast` aligned operands in a way of its own.
  const bool known = found != table.end() && is_standard(node.domain()) && find_attribute(node, "broadcast") == nullptr;
  return known ? found->second : nullptr;
}

}  // namespace evaluate
}  // namespace onnxq::detail
