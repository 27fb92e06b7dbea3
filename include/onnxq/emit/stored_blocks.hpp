// The initializers of a weight in blocks, and the job that fills them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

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
    with_stream(weight_job::sinks_of(outputs), [&](const block_stream& stream) { stream.run(threads); });
  }

  /// The same in narrow strips, each of which `reviser` sees.
  void revise(const quantized_sinks& sinks, std::size_t threads, const strip_reviser& reviser) const {
    with_stream(sinks, [&](const block_stream& stream) { stream.run(threads, 128 * weight_.inputs(), reviser); });
  }

 private:
  template <class Run>
  void with_stream(const quantized_sinks& sinks, const Run& run) const {
    const tensor& values = weight_.values;
    const block_matrix matrix{values.size() / weight_.inputs(), weight_.inputs(),
                              values.flipped && !weight_.crosses_rows(), weight_.powers};
    const float_reader read = (matrix.by_input ? values.as_stored() : values).reader();
    on_weight(origin_, weight_.name, [&] { run(block_stream(read, matrix, weight_.rule, weight_.layout, sinks)); });
  }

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
        blocks(static_cast<std::int64_t>(weight.blocks_in_row())),
        bits(static_cast<std::int64_t>(bits_of(weight.rule.format.type))) {
    const auto producer = std::make_shared<const block_job>(weight, origin + ": ");
    const std::vector<tensor> stored = weight.parts();
    const auto store = [&](std::string_view role, weight_job::output part) {
      const tensor& form = stored[part];
      if (!weight.encoded.empty())
        return edit.constant(views.fresh(role), {form.type, form.dims, weight.encoded[part]});
      return edit.constant(views.fresh(role), form.type, form.dims, job_output{producer, part});
    };
    parts.codes = store("codes", weight_job::codes);
    parts.scale = views.cast(store("scale", weight_job::scales), stored[weight_job::scales].type, weight.math);
    if (stored.size() > weight_job::zero_points) parts.zero_point = store("zero_point", weight_job::zero_points);
  }
};

}  // namespace onnxq::detail
