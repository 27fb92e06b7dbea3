// The initializers of a weight in blocks, and the job that fills them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "onnxq/emit/emitter.hpp"
#include "onnxq/emit/weight_job.hpp"

namespace onnxq::detail {

/// Its outputs are those of `weight_job`.
class block_job final : public job {
 public:
  /// Errors begin with `origin`.
  block_job(planned_blocks weight, std::string origin) : weight_(std::move(weight)), origin_(std::move(origin)) {}

  [[nodiscard]] std::size_t work() const override { return weight_.values.bytes(); }

  void run(std::span<const byte_sink> outputs, std::size_t threads) const override {
    const tensor& values = weight_.values;
    const auto inputs = static_cast<std::size_t>(values.dims.back());
    const bool crosses_rows = weight_.layout == block_layout::flat && inputs % weight_.rule.format.size != 0;
    const block_matrix matrix{values.size() / inputs, inputs, values.flipped && !crosses_rows};
    const float_reader read = (matrix.by_input ? values.as_stored() : values).reader();
    const quantized_sinks sinks = weight_job::sinks_of(outputs);
    on_weight(origin_, weight_.name,
              [&] { block_stream(read, matrix, weight_.rule, weight_.layout, sinks).run(threads); });
  }

 private:
  planned_blocks weight_;
  std::string origin_;
};

/// Views are nodes on constants in the main graph, which runtimes fold as they load.
struct stored_blocks {
  const planned_blocks* planned;
  site_writer views;
  std::int64_t outputs, inputs, block, blocks, bits;
  /// The scales have the type of the math.
  quantized_names parts = {};
  /// The parts with a row for each output, once a lookup has needed them.
  std::optional<quantized_names> table = {};

  stored_blocks(const planned_blocks& weight, builder& edit, const std::string& origin)
      : planned(&weight),
        views(edit, {.scope = 0}, weight.name),
        outputs(weight.values.dims.front()),
        inputs(weight.values.dims.back()),
        block(static_cast<std::int64_t>(weight.rule.format.size)),
        blocks((inputs + block - 1) / block),
        bits(static_cast<std::int64_t>(bits_of(weight.rule.format.type))) {
    const auto producer = std::make_shared<const block_job>(weight, origin + ": ");
    const auto store = [&](std::string_view role, element_type type, const shape& dims, weight_job::output part) {
      return edit.constant(views.fresh(role), type, dims, job_output{producer, part});
    };
    const auto [codes, scales, zero_points] = shapes();
    const element_type code_type =
        weight.layout == block_layout::columns ? facts_of(weight.rule.format.type).element : element_type::uint8;
    const element_type scale_type = weight.rule.half_scales ? element_type::float16 : element_type::float32;
    parts.codes = store("codes", code_type, codes, weight_job::codes);
    parts.scale = views.cast(store("scale", scale_type, scales, weight_job::scales), scale_type, weight.math);
    if (has_zero_points(weight.rule.format.type))
      parts.zero_point = store("zero_point", code_type, zero_points, weight_job::zero_points);
  }

 private:
  /// Of the codes, the scales and the zero points.
  [[nodiscard]] std::array<shape, 3> shapes() const {
    if (planned->layout == block_layout::columns)
      return {shape{inputs, outputs}, shape{blocks, outputs}, shape{blocks, outputs}};
    if (planned->layout == block_layout::flat)
      return {shape{((outputs * inputs) + 1) / 2}, shape{((outputs * inputs) + block - 1) / block}, shape()};
    return {shape{outputs, blocks, block * bits / 8}, shape{outputs, blocks},
            shape{outputs, ((blocks * bits) + 7) / 8}};
  }
};

}  // namespace onnxq::detail
