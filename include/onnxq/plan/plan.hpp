// Every choice that a quantization makes. Emitters read this and decide nothing.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "onnxq/kernels/grouping.hpp"
#include "onnxq/kernels/scheme.hpp"
#include "onnxq/model/graph.hpp"
#include "onnxq/plan/report.hpp"
#include "onnxq/rules/block_formats.hpp"
#include "onnxq/rules/static_form.hpp"

namespace onnxq::detail {

/// One stored copy of a weight, for all the uses that can share it.
struct planned_weight {
  /// The name of the float tensor, for new names and for messages.
  std::string name;
  /// Never flipped: it is read in the order in which it is stored.
  tensor values;
  scheme format;
  /// The groups to measure. Per channel there is one entry; per tensor, one for each way in which kernels pair codes.
  std::vector<grouping> groupings = {};
  bool per_tensor = false;
  /// The codes are written with their last two axes swapped.
  bool flipped = false;

  /// Its parameters, if biases depend on them. Otherwise they are found as it is written.
  std::vector<quant_params> params = {};
};

struct weight_use {
  scheme format;
  bool per_tensor;
  /// An index into `plan::weights`.
  std::size_t weight = none;
  /// This use reads `planned_weight::values` with the last two axes swapped.
  bool flipped = false;
  /// The shape that the float node reads.
  shape dims = {};
};

/// The calibrated parameters of an activation, and of those that share them.
struct encoding {
  std::string name;
  scheme format;
  quant_params params;
};

struct planned_bias {
  /// The input that it replaces, of the node itself or of the Add after it.
  node_id node;
  int slot;
  tensor codes;
  /// One, or one for each channel.
  tensor scales;
};

/// The static part of a node's plan. Encodings are indices into `plan::encodings`.
struct static_node {
  struct result {
    /// The node's output or, if a Relu or Clip is dropped, the output of that.
    value_id value;
    /// `none` for a float output.
    std::size_t encoding;
    /// The runtime must not see its float readers as part of the quantized region.
    bool shielded = false;
  };

  static_form form;
  /// One for each of `form.inputs`; `none` for a constant, which is among the node's weights.
  std::vector<std::size_t> inputs = {};
  /// One for each of `form.outputs`.
  std::vector<result> outputs = {};
  /// The input slots whose float producers the runtime must not see as part of the quantized region.
  std::vector<int> shielded_inputs = {};
  node_id dropped = none;
  std::optional<planned_bias> bias = {};
};

/// One stored copy of a weight in blocks.
struct planned_blocks {
  std::string name;
  /// As [outputs, inputs].
  tensor values;
  block_rule rule = {};
  block_layout layout = block_layout::rows;
  /// The float type that its nodes compute in.
  element_type math = element_type::float32;
  /// Why its format is not the recipe's.
  std::string reason = {};
  /// The power of each input, if samples tell.
  std::vector<float> powers = {};
  /// Its parts, if they are made already. Otherwise they are made as it is written.
  std::vector<source_ptr> encoded = {};

  [[nodiscard]] std::size_t inputs() const { return static_cast<std::size_t>(values.dims.back()); }
  /// Of one output; the last may be short.
  [[nodiscard]] std::size_t blocks_in_row() const { return divide_up(inputs(), rule.format.size); }
  /// Under 8 bits. With 8, the noise is too little to be worth rescaling or compensating.
  [[nodiscard]] bool is_coarse() const { return bits_of(rule.format.type) < 8; }
  [[nodiscard]] bool crosses_rows() const { return layout == block_layout::flat && inputs() % rule.format.size != 0; }

  /// The types and shapes of its codes, its scales and, if it has them, its zero points.
  [[nodiscard]] std::vector<tensor> parts() const {
    const std::int64_t outputs = values.dims.front();
    const std::int64_t length = values.dims.back();
    const auto block = static_cast<std::int64_t>(rule.format.size);
    const auto bits = static_cast<std::int64_t>(bits_of(rule.format.type));
    const auto blocks = static_cast<std::int64_t>(blocks_in_row());
    std::array<shape, 3> dims{
        {{outputs, blocks, block * bits / 8}, {outputs, blocks}, {outputs, ((blocks * bits) + 7) / 8}}};
    if (layout == block_layout::columns) dims = {{{length, outputs}, {blocks, outputs}, {blocks, outputs}}};
    if (layout == block_layout::flat)
      dims = {shape{((outputs * length) + 1) / 2}, shape{((outputs * length) + block - 1) / block}, shape()};
    const element_type code =
        layout == block_layout::columns ? facts_of(rule.format.type).element : element_type::uint8;
    std::vector<tensor> result{{code, dims[0], nullptr},
                               {rule.half_scales ? element_type::float16 : element_type::float32, dims[1], nullptr}};
    if (has_zero_points(rule.format.type)) result.push_back({code, dims[2], nullptr});
    return result;
  }

  [[nodiscard]] std::size_t bytes() const {
    std::size_t sum = 0;
    for (const tensor& part : parts()) sum += part.bytes();
    return sum;
  }
};

struct block_use {
  /// An index into `plan::block_weights`.
  std::size_t weight;
  /// The runtime may round the other input to 8 bits, block by block.
  bool integer_math = false;
  /// In a subgraph, ONNX Runtime would try to fuse the DequantizeLinear with the product, and fail to load the model.
  bool shields_weight = false;
  /// It would join the product and the Add after it in a Gemm, and then decode the whole weight at each inference. It
  /// would take a lookup for a product's quantized input, and fail on its zero points.
  bool shields_output = false;
};

struct planned_node {
  node_id node;
  lowering how;
  /// One for each of `how.weights`.
  std::vector<weight_use> uses = {};
  std::optional<static_node> calibrated = {};
  /// The nanoseconds that a sample is expected to lose if this node alone is float: at least 1, or 0 if not known.
  double saving = 0;
  /// In a weight-only plan, in place of `uses`.
  std::optional<block_use> blocks = {};
};

struct plan {
  model_format format;
  /// The type of the activations that are encoded at run time.
  element_type activations;
  bool dedicated_pairs = false;
  bool float_weights = false;
  bool names_nodes = false;
  std::vector<encoding> encodings = {};
  std::vector<planned_weight> weights = {};
  std::vector<planned_blocks> block_weights = {};
  /// Under a budget that is not spent yet, what each of those may become. The first is for the recipe's own blocks.
  std::vector<std::vector<planned_blocks>> block_choices = {};
  /// In the order of the graph.
  std::vector<planned_node> nodes = {};
  onnxq::report report = {};
};

}  // namespace onnxq::detail
