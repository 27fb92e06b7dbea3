// Takes the mean error of rounded weights out of the biases: b -= (round(W) - W) E[x].
//
// That error is the same at every position, so unlike the noise of activations no pooling averages it away.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "onnxq/plan/solve_weights.hpp"
#include "onnxq/refine/observations.hpp"

namespace onnxq::detail {

/// The outputs that a product without a bias gives for the mean of its input. With `rounding`, it uses the codes that
/// this weight gets, and the result is still in the units of the values.
inline std::vector<double> mean_outputs(const weight_matrix& matrix, const channel_record& seen,
                                        const planned_weight* rounding) {
  std::vector<float> means(seen.size());
  for (std::size_t at = 0; at < means.size(); ++at) means[at] = static_cast<float>(seen.mean(at));
  means = matrix.by_term(means);
  std::vector<float> scales(matrix.outputs, 1);
  std::vector<std::int32_t> zero_points(matrix.outputs);
  for (std::size_t at = 0; rounding != nullptr && at < matrix.outputs; ++at) {
    scales[at] = rounding->params[at % rounding->params.size()].scale;
    zero_points[at] = rounding->params[at % rounding->params.size()].zero_point;
  }

  std::vector<double> sums(matrix.outputs);
  const std::size_t columns = matrix.columns();
  const bool by_row = matrix.rows_are_outputs();
  buffer<std::byte> codes;
  buffer<float> steps;
  matrix.for_each_band([&](std::size_t first, std::size_t rows, const float* band) {
    if (rounding != nullptr) {
      const scheme& format = rounding->format;
      std::byte* encoded = codes.reserve(rows * columns * format.code_size());
      format.encode(band, rows, columns, !by_row, &scales[by_row ? first : 0], &zero_points[by_row ? first : 0], encoded);
      format.widen(encoded, rows * columns, steps.reserve(rows * columns));
      band = steps.reserve(rows * columns);
    }
    dispatch([&](auto kernels) {
      for (std::size_t row = first; row < first + rows; ++row, band += columns) {
        if (by_row) sums[row] = kernels.dot(band, &means[matrix.group_of(row) * columns], columns);
        if (!by_row) kernels.add_multiple(band, columns, means[row], sums.data());
      }
    });
  });
  std::vector<double> totals(matrix.groups);
  for (std::size_t at = 0; at < means.size(); ++at) totals[at / matrix.terms()] += means[at];
  for (std::size_t at = 0; at < sums.size(); ++at)
    sums[at] = (sums[at] - (zero_points[at] * totals[matrix.group_of(at)])) * scales[at];
  return sums;
}

/// The bias of a product as it is now: zeros if a Conv or Gemm has none, and nothing if a MatMul has none.
inline std::optional<float_bias> bias_of(const graph& input, const constants& known, const plan& chosen,
                                         const planned_node& planned, std::size_t outputs) {
  const auto& node = input.nodes()[planned.node];
  float_bias bias{planned.node, 2, {static_cast<std::int64_t>(outputs)}, {0}};
  if (is_op(*node.proto, "MatMul")) {
    bias.node = input.sole_consumer(node.output(0));
    const auto is_planned = std::ranges::binary_search(chosen.nodes, bias.node, {}, &planned_node::node);
    if (bias.node == none || is_planned || !is_op(*input.nodes()[bias.node].proto, "Add")) return std::nullopt;
    bias.slot = input.nodes()[bias.node].input(0) == node.output(0) ? 1 : 0;
  }
  if (const value_id id = input.nodes()[bias.node].input(bias.slot); id != none) {
    const tensor* stored = bias.node == planned.node ? known.parameter(id) : known.find(id);
    if (stored == nullptr || (bias.node != planned.node && stored->dims != bias.dims)) return std::nullopt;
    bias.values = stored->floats();
  }
  bias.values.resize(outputs, float{bias.values.front()});
  return bias;
}

inline void correct_biases(const graph& input, const statistics& gathered, const recipe& wanted, plan& chosen,
                           std::size_t threads) {
  const constants known(input);
  const observations seen(input, gathered);
  parallel_for(chosen.nodes.size(), threads, [&](std::size_t index, std::size_t) {
    planned_node& planned = chosen.nodes[index];
    const auto& node = input.nodes()[planned.node];
    const auto exact = weight_matrix::of(node, known);
    if (!planned.calibrated || !planned.calibrated->form.weight || !exact) return;
    static_node& solved = *planned.calibrated;
    const planned_weight& weight = chosen.weights[planned.uses.front().weight];
    const channel_record* channels = seen.channels(node, *exact);
    const tensor stored = planned.uses.front().flipped ? weight.values.flip() : weight.values;
    const auto rounded = weight_matrix::of(*node.proto, stored);
    auto bias = bias_of(input, known, chosen, planned, exact->outputs);
    if (channels == nullptr || !rounded || !bias || !weight.format.integer_codes()) return;

    const std::vector<double> wanted_means = mean_outputs(*exact, *channels, nullptr);
    const std::vector<double> means = mean_outputs(*rounded, *channels, &weight);
    for (std::size_t at = 0; at < means.size(); ++at)
      bias->values[at] = static_cast<float>(bias->values[at] + (wanted_means[at] - means[at]));
    const bool is_own = bias->node == planned.node;
    if (is_own) solved.form.bias = bias->slot;
    if (solved.bias || (is_own && !wanted.float_bias)) {
      solved.bias = encode_bias(*bias, chosen.encodings[solved.inputs.front()].params.scale, weight);
    } else {
      solved.bias = {bias->node, bias->slot, tensor::of(element_type::float32, bias->dims, bias->values), {}};
    }
  });
}

}  // namespace onnxq::detail
