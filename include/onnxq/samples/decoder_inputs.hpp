// The inputs of a decoder that follow from its token ids on its first step: empty caches, masks and positions.
//
// ONNX does not say what an input is for, and a mask has the type and shape of positions. So they are told by the words
// that exporters use for them, and only in a model that has a cache.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "onnxq/samples/convert.hpp"
#include "onnxq/samples/inputs.hpp"

namespace onnxq::detail {

enum class decoder_role : std::uint8_t { other, tokens, cache, cache_switch, mask, positions };

inline decoder_role role_in_decoder(const declared_input& input) {
  const auto says = [name = lower_case(input.name)](std::string_view word) {
    return name.find(word) != std::string::npos;
  };
  const std::size_t rank = input.dims.size();
  const bool is_index = input.type == element_type::int64 || input.type == element_type::int32;
  if (!input.required || !input.has_rank) return decoder_role::other;
  if (says("mask")) return rank == 1 || rank == 2 ? decoder_role::mask : decoder_role::other;
  if (is_index && says("pos")) return rank > 0 ? decoder_role::positions : decoder_role::other;
  if (!says("past") && !says("cache"))
    return is_index && (rank == 1 || rank == 2) ? decoder_role::tokens : decoder_role::other;
  if (input.type == element_type::boolean && rank <= 1) return decoder_role::cache_switch;
  // Its length is open, and so may its batch be, which comes first.
  const auto open = std::ranges::count(input.dims, open_dim);
  const bool can_be_empty = open == 2 || (open == 1 && input.dims.front() != open_dim);
  return is_quantizable(input.type) && rank >= 3 && can_be_empty ? decoder_role::cache : decoder_role::other;
}

/// The inputs that need no array, if `is_given` tells which have one. None unless the model has caches and all of
/// them are missing, since a full cache moves the positions.
template <class IsGiven>
std::vector<const declared_input*> derived_inputs(const declared_inputs& inputs, const IsGiven& is_given) {
  std::vector<const declared_input*> derived;
  bool has_cache = false;
  bool has_tokens = false;
  for (const declared_input& input : inputs) {
    const decoder_role role = role_in_decoder(input);
    if (role == decoder_role::cache && is_given(input)) return {};
    has_cache = has_cache || role == decoder_role::cache;
    has_tokens = has_tokens || role == decoder_role::tokens;
    if (role > decoder_role::tokens && !is_given(input)) derived.push_back(&input);
  }
  return has_cache && has_tokens ? derived : std::vector<const declared_input*>();
}

/// The size that the sample gives an axis of this name, as an encoder's states do for their mask; otherwise `usual`.
inline std::int64_t size_of_axis(const std::string& name, const declared_inputs& inputs, const sample& given,
                                 std::int64_t usual) {
  for (const declared_input& input : inputs) {
    const auto axis = std::ranges::find(input.axis_names, name);
    const auto values = given.find(input.name);
    if (!name.empty() && axis != input.axis_names.end() && values != given.end() &&
        role_in_decoder(input) != decoder_role::cache)
      return values->second.dims.at(static_cast<std::size_t>(axis - input.axis_names.begin()));
  }
  return usual;
}

/// `given` has every required input that `derived_inputs` does not list.
inline array derived_array(const declared_input& input, const declared_inputs& inputs, const sample& given) {
  const shape& tokens = given.at(std::ranges::find(inputs, decoder_role::tokens, role_in_decoder)->name).dims;
  const decoder_role role = role_in_decoder(input);
  shape dims = input.dims;
  bool is_length = role != decoder_role::cache_switch;
  for (std::size_t axis = dims.size(); axis-- > 0;) {
    const bool is_open = dims[axis] == open_dim;
    if (is_open && !is_length) dims[axis] = role != decoder_role::cache_switch && tokens.size() > 1 ? tokens[0] : 1;
    if (is_open && is_length)
      dims[axis] = role == decoder_role::cache ? 0 : size_of_axis(input.axis_names[axis], inputs, given, tokens.back());
    is_length = is_length && !is_open && role == decoder_role::cache;
  }
  if (element_count(dims) > std::max<std::size_t>(4 * element_count(tokens), std::size_t{1} << 24U))
    fail(input.text(), ", is too large to derive from token ids; give it an array");
  shape values(element_count(dims), role == decoder_role::mask ? 1 : 0);
  for (std::size_t at = 0; role == decoder_role::positions && at < values.size(); ++at)
    values[at] = static_cast<std::int64_t>(at) % dims.back();
  return converted(array::of(element_type::int64, dims, values), input.type);
}

}  // namespace onnxq::detail
