// What each runtime accepts and what it does quickly, as plain data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "onnxq/kernels/scheme.hpp"
#include "onnxq/rules/formats.hpp"

namespace onnxq {

/// Times in nanoseconds. The defaults are those of ONNX Runtime on one x86 core with VNNI.
struct cost_model {
  /// A kernel takes `multiply_add` for each one that it does, `output` for each element that it gives, and `weight`
  /// for each element of its weight, which is what counts when there are few rows.
  struct pace {
    double multiply_add = 0, output = 0, weight = 0;
    friend bool operator==(const pace&, const pace&) = default;
  };
  struct kernel {
    pace real, integer;
    friend bool operator==(const kernel&, const kernel&) = default;
  };

  kernel dense_conv{{0.0076, 0, 0.035}, {0.0019, 0.06, 0.007}};
  kernel depthwise_conv{{0.0125, 0.02, 0.035}, {0.016, 0.06, 0.007}};
  kernel matmul{{0.0077, 0, 0.035}, {0.002, 0.2, 0.007}};
  kernel elementwise{{0, 0.146}, {0, 0.158}};

  /// For each element at a border. Integer convolutions have a layout of their own, so theirs take a transpose too.
  double quantize = 0.05, dequantize = 0.09, transpose = 0.1;
  /// For each node that a border adds.
  double node = 320;

  /// Rounding must buy at least this share of the mean time of the model's float products.
  double least_gain = 0.02;
  /// If leaving nodes float would gain the whole model no more than this, integers win the tie.
  double negligible = 10'000;

  friend bool operator==(const cost_model&, const cost_model&) = default;
};

/// Where the pairs of a static model go.
enum class placement_style : std::uint8_t {
  regions,  ///< Around products and the nodes between them, where the costs say that it pays.
  inputs,   ///< On the inputs of products, and on the skip input of a residual Add. The runtime does the rest.
  units,    ///< On all inputs and outputs of every operator in `target::operators`, however small.
};

/// The parameters that an operator's output must have in one type.
struct fixed_output {
  std::string op_type;
  element_type type;
  quant_params params;

  friend bool operator==(const fixed_output&, const fixed_output&) = default;
};

/// A runtime. Copy one of `targets` and change it to describe another.
struct target {
  /// For messages and recipe files.
  std::string name;

  /// The defaults. Dynamic quantization takes only the weights from here.
  scheme activations = asymmetric<uint8>{};
  scheme weights = symmetric<int8>{};
  /// For nodes that lose too much with the default activations, if the runtime still runs them as integers then.
  std::optional<scheme> wider_activations = {};

  /// What it can run; an empty list allows all. Only the two QDQ formats are free of com.microsoft operators.
  std::vector<model_format> formats = {};
  std::vector<element_type> activation_types = {};
  std::vector<element_type> weight_types = {};
  /// Every zero point must be 0.
  bool symmetric_only = false;
  /// Models with open input dimensions or with subgraphs are refused.
  bool static_graphs_only = false;
  /// Weight-only: the last block of an output may not be shorter than the others.
  bool whole_blocks_only = false;

  placement_style placement = placement_style::regions;
  cost_model costs = {};
  /// The operators that it quantizes wherever they stand, beside the products with a weight.
  std::vector<std::string> operators = {};
  /// The operators whose weight has one scale, whatever the recipe's granularity.
  std::vector<std::string> per_tensor_operators = {};
  std::vector<fixed_output> fixed_outputs = {};
  /// A product stays float with fewer input or output channels than this, unless it is a convolution and one of the
  /// two is a multiple of `channel_multiple`.
  std::int64_t least_channels = 0;
  std::int64_t channel_multiple = 1;
  /// A matrix product stays float if its shapes say that it has fewer rows than this.
  std::int64_t least_rows = 0;
  /// The least width of an activation's range.
  float minimum_range = 0;

  bool float_bias = false;
  /// Nodes that compute in float get 8-bit weights, behind a Cast and a Mul. Otherwise they are left as they are.
  bool stores_weights = true;
  /// A Sum of one input may stand where ONNX Runtime's CPU provider would rewrite a pair for the worse.
  bool shields = true;
  /// Every node gets a name of its own.
  bool names_nodes = false;

  friend bool operator==(const target&, const target&) = default;
};

namespace targets {

/// ONNX Runtime on any x86 or Arm CPU.
inline const target cpu{.name = "cpu"};

/// ONNX Runtime on x86 with VNNI, whose sums do not saturate.
inline const target x86_vnni{.name = "x86-vnni", .weights = symmetric<int8>{.pair_safe = false}};

/// ONNX Runtime on 64-bit Arm, whose dot product instructions take two signed operands.
inline const target arm{
    .name = "arm", .activations = asymmetric<int8>{}, .weights = symmetric<int8>{.pair_safe = false}};

/// OpenVINO on a CPU. Its kernels saturate as ONNX Runtime's do, so the weights are pair-safe.
inline const target openvino{.name = "openvino",
                             .formats = {model_format::qdq, model_format::block_qdq},
                             .activation_types = {element_type::uint8, element_type::int8},
                             .weight_types = {element_type::int8},
                             .whole_blocks_only = true,
                             .placement = placement_style::inputs,
                             .operators = {"ConvTranspose"},
                             .float_bias = true,
                             .shields = false};

/// TensorRT's explicit quantization.
inline const target tensorrt{.name = "tensorrt",
                             .activations = symmetric<int8>{},
                             .weights = symmetric<int8>{.pair_safe = false},
                             .formats = {model_format::qdq},
                             .activation_types = {element_type::int8},
                             .weight_types = {element_type::int8},
                             .symmetric_only = true,
                             .placement = placement_style::inputs,
                             .operators = {"ConvTranspose"},
                             .least_channels = 16,
                             .channel_multiple = 8,
                             .least_rows = 2,
                             .float_bias = true,
                             .stores_weights = false,
                             .shields = false};

/// Qualcomm's HTP, through ONNX Runtime's QNN provider.
inline const target qnn{.name = "qnn",
                        .weights = symmetric<int8>{.pair_safe = false, .minimum_range = 1e-4F},
                        .wider_activations = asymmetric<uint16>{},
                        .formats = {model_format::qdq},
                        .activation_types = {element_type::uint8, element_type::uint16},
                        .weight_types = {element_type::int8, element_type::uint8, element_type::int16,
                                         element_type::uint16, element_type::int4},
                        .static_graphs_only = true,
                        .placement = placement_style::units,
                        // clang-format off
    .operators = {"Abs", "Add", "ArgMax", "AveragePool", "BatchNormalization", "Clip", "Concat", "ConvTranspose", "Cos",
                  "DepthToSpace", "Div", "Elu", "Exp", "Expand", "Flatten", "Gather", "GatherElements", "Gelu", "Gemm",
                  "GlobalAveragePool", "GlobalMaxPool", "HardSigmoid", "HardSwish", "InstanceNormalization",
                  "LayerNormalization", "LeakyRelu", "LogSoftmax", "LpNormalization", "MatMul", "Max", "MaxPool", "Min",
                  "Mul", "Neg", "PRelu", "Pad", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "Relu", "Reshape",
                  "Resize", "Sigmoid", "Sin", "Slice", "Softmax", "SpaceToDepth", "Split", "Sqrt", "Squeeze", "Sub",
                  "Tanh", "Tile", "TopK", "Transpose", "Unsqueeze", "Where"},
                        // clang-format on
                        .per_tensor_operators = {"MatMul"},
                        .fixed_outputs = {{"Sigmoid", element_type::uint16, {0x1p-16F, 0}},
                                          {"Tanh", element_type::uint16, {0x1p-15F, 32768}}},
                        .minimum_range = 1e-4F,
                        .shields = false,
                        .names_nodes = true};

}  // namespace targets
}  // namespace onnxq
