// What a rule says of a node: which inputs are weights, and how the node is spelled with integers. It is plain data,
// so the planner and the emitters know nothing of any one operator.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "onnxq/prepare/channel_layout.hpp"

namespace onnxq::detail {

/// The most products of two 8-bit differences that int32 holds.
inline constexpr std::int64_t longest_uncentred_sum = 32768;
inline constexpr std::string_view too_long = "its sums could overflow int32";

/// What an integer kernel demands of a weight's parameters.
enum class weight_demand : std::uint8_t {
  any,
  one_zero_point,       ///< Channels may differ in scale only.
  one_unsigned_point,   ///< The same, and the codes are uint8.
  unsigned_per_tensor,  ///< One scale and one zero point, uint8.
};

struct weight_input {
  int slot;
  channel_layout layout;
  /// The inputs that each output sums over, if a small number makes the weight sensitive; otherwise 0.
  std::int64_t input_channels = 0;

  // The rest applies to the integer form only.
  weight_demand demand = weight_demand::any;
  /// The kernel wants the last two axes swapped.
  bool flipped = false;
  /// The kernel multiplies by uint8 activations and may add neighbouring products in 16 bits.
  bool paired = false;
  /// The shapes that the kernel wants of parameters for each channel, and of one for the whole weight.
  shape per_channel_shape = {};
  shape per_tensor_shape = {};
};

/// One input of the integer operator, made from input `slot` of the float one.
struct argument {
  enum class part : std::uint8_t {
    as_is,
    real,  ///< As float32.
    codes,
    scale,
    zero_point,
    nonzero_point,  ///< The zero point, omitted if it is 0 and a scalar if it does not vary.
  };
  part kind;
  int slot;
};

struct integer_form {
  /// What the operator's output is, and so what must follow it.
  enum class result : std::uint8_t {
    real,     ///< float32
    product,  ///< int32, in units of the product of the operands' scales
    codes,    ///< Rows of the weight, still encoded. Running the operator on the scales picks theirs.
  };

  std::string domain = {};
  std::string op_type;
  std::vector<argument> arguments;
  result output;
  /// The float node's attributes that the operator takes over.
  std::vector<std::string> attributes = {};
  /// The inputs to quantize at run time.
  std::vector<int> activations = {};
  /// Transposes by slot, before and after the operator. An empty or missing one does nothing.
  std::vector<shape> input_perms = {};
  std::vector<shape> output_perms = {};
  /// The outputs of a `real` result that are floats; the others are left as they are.
  int real_outputs = 1;

  /// A product is multiplied by `gain`, and then gets the input `bias` times `bias_gain`, reshaped if a shape is given.
  float gain = 1;
  int bias = -1;
  float bias_gain = 1;
  shape bias_shape = {};

  /// Apply the two scales one after the other, a form that runtimes do not fuse.
  bool scales_apart = false;
  /// It encodes no activation, not even inside the operator, so a static model may have it.
  bool is_static = false;
};

/// The node in a weight-only model: a product with a matrix in blocks, or a lookup of its rows.
struct block_form {
  /// Why the node has no such form; empty if it has.
  std::string_view objection = "it has no weight-only form";
  bool is_lookup = false;
  /// The node reads its weight as [inputs, outputs].
  bool inputs_first = false;
  /// As in `integer_form`.
  shape input_perm = {};
  float gain = 1;
  int bias = -1;
  float bias_gain = 1;
};

struct lowering {
  /// The float type of the node's inputs and outputs.
  element_type type = element_type::undefined;
  std::vector<weight_input> weights = {};
  /// Without it, the weights are stored in 8 bits and the node computes in float.
  std::optional<integer_form> integer = {};
  /// Why there is no integer form or, if there are no weights either, why the node stays float.
  std::string reason = {};
  block_form blocks = {};

  [[nodiscard]] bool applies() const { return integer || !weights.empty(); }
};

}  // namespace onnxq::detail
