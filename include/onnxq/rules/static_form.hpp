// What a rule says of a node for static quantization. Both formats read it: QDQ puts pairs where it says, and
// QOperator spells the fused operator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "onnxq/rules/lowering.hpp"

namespace onnxq::detail {

/// In `argument::slot`, the parameters of the output.
inline constexpr int output_slot = -1;

struct fused_operator {
  std::string domain;
  std::string op_type;
  std::vector<argument> arguments;
  /// The float node's attributes that it takes over.
  std::vector<std::string> attributes = {};
  /// It needs the attribute "opset", to know the float operator's version.
  bool takes_opset = false;
};

/// What the time of a node depends on, beside the size of its activations.
struct workload {
  enum class kernel : std::uint8_t { elementwise, dense, depthwise, matrix };

  kernel kind = kernel::elementwise;
  /// The slot of an activation that it reads.
  int slot = 0;
  /// For a product with a weight: the multiply-adds for each output, the weight's channels, and all its elements.
  std::int64_t terms = 0;
  std::int64_t input_channels = 0;
  std::int64_t output_channels = 0;
  std::size_t weights = 0;
};

struct static_form {
  /// When the defaults quantize it.
  enum class role : std::uint8_t {
    product,     ///< Wherever it pays: this is where the time goes.
    follower,    ///< Between convolutions, where it saves a conversion to float and back.
    on_request,  ///< Never, as it gains nothing or loses much.
    unit,        ///< Not even on request: the form is only for targets that list the operator.
  };

  role when;
  /// The slots that are encoded like activations, even if a constant is there.
  std::vector<int> inputs = {0};
  std::vector<int> outputs = {0};
  /// The outputs take the parameters of the first input. Without a fused operator, the node itself runs on codes.
  bool shares_parameters = false;
  /// For QDQ: if not empty, the standard operator to write in the node's place, since runtimes fuse that one.
  std::string float_op_type = {};
  /// For QOperator. With neither this nor `runs_on_codes`, the node exists in QDQ only.
  std::optional<fused_operator> fused = {};
  bool runs_on_codes = false;
  /// The operator that gives the result as float32, if there is one.
  std::optional<fused_operator> fused_to_float = {};

  std::optional<weight_input> weight = {};
  /// The weight's channel axis; without one, it has one scale.
  std::optional<std::int64_t> axis = {};
  /// If not empty, the kernel pairs codes in the order that this transpose of the weight gives.
  shape pair_order = {};
  /// The slot of a constant bias, to be stored as int32.
  int bias = -1;
  /// A constant that the next node adds is its bias.
  bool bias_follows = false;
  /// Other inputs of the node's float type.
  std::vector<int> reals = {};

  /// The output lies in 0..1, and gets a step of 1/256.
  bool unit_output = false;
  /// Its int8 kernel wraps where it should saturate, so with a zero point the step is 1/255.
  bool wraps_at_one = false;
  /// The inputs land side by side in the output.
  bool joins = false;
  /// The value that the node pads with, which is input 2.
  std::optional<float> fill = {};

  workload work = {};
};

}  // namespace onnxq::detail
