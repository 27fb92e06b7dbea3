// Takes the mean error of rounded weights out of the biases: b -= (round(W) - W) E[x].
//
// That error is the same at every position, so unlike the noise of activations no pooling averages it away.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/emit/weight_job.hpp"
#include "onnxq/model/builder.hpp"
#include "onnxq/prepare/affine.hpp"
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
      format.encode(band, rows, columns, !by_row, &scales[by_row ? first : 0], &zero_points[by_row ? first : 0],
                    encoded);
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

/// A bias, and the input that it is read from.
struct placed_bias {
  node_id node;
  int slot;
  std::vector<float> values;
};

/// The bias of a product: zeros if a Conv or Gemm has none, and nothing if no Add gives a MatMul one.
inline std::optional<placed_bias> bias_of(const graph& input, const constants& known, node_id id, std::size_t outputs) {
  const auto& node = input.nodes()[id];
  if (float_attribute(*node.proto, "alpha", 1) != 1 || float_attribute(*node.proto, "beta", 1) != 1)
    return std::nullopt;
  placed_bias bias{id, 2, std::vector<float>(outputs)};
  if (is_op(*node.proto, "MatMul")) {
    const graph::use place = input.addend_of(node.output(0));
    if (place.node == none) return std::nullopt;
    bias.node = place.node;
    bias.slot = place.slot;
  }
  const value_id given = input.nodes()[bias.node].input(bias.slot);
  if (given == none) return bias;
  const auto values = channel_axis{outputs, 0, bias.node == id ? 2U : 1U}.spread(known.beside(node.input(1), given));
  if (!values) return std::nullopt;
  bias.values.assign(values->begin(), values->end());
  return bias;
}

inline std::optional<placed_bias> corrected_bias(const graph& input, const constants& known, const observations& seen,
                                                 const plan& chosen, const planned_node& planned) {
  const auto& node = input.nodes()[planned.node];
  const auto exact = weight_matrix::of(node, known);
  if (!exact || planned.uses.size() != 1) return std::nullopt;
  planned_weight weight = chosen.weights[planned.uses.front().weight];
  const channel_record* channels = seen.channels(node, *exact);
  auto bias = bias_of(input, known, planned.node, exact->outputs);
  if (channels == nullptr || !bias || !weight.format.integer_codes()) return std::nullopt;

  on_weight("", weight.name, [&] { weight.params = params_of(weight, 1); });
  const bool flipped = is_byte(weight.format.type()) && known.find(node.input(1))->flipped;
  const auto rounded = weight_matrix::of(*node.proto, flipped ? weight.values.flip() : weight.values);
  if (!rounded) return std::nullopt;
  const std::vector<double> wanted = mean_outputs(*exact, *channels, nullptr);
  const std::vector<double> given = mean_outputs(*rounded, *channels, &weight);
  for (std::size_t at = 0; at < given.size(); ++at)
    bias->values[at] = static_cast<float>(bias->values[at] + (wanted[at] - given[at]));
  return bias;
}

/// The float graph with the biases that suit the weights of `chosen`.
inline graph with_corrected_biases(graph input, const statistics& gathered, const plan& chosen, std::size_t threads) {
  const constants known(input);
  const observations seen(input, gathered);
  std::vector<std::optional<placed_bias>> biases(chosen.nodes.size());
  parallel_for(biases.size(), threads, [&](std::size_t index, std::size_t) {
    biases[index] = corrected_bias(input, known, seen, chosen, chosen.nodes[index]);
  });
  builder edit(input);
  for (std::size_t at = 0; at < biases.size(); ++at) {
    std::optional<placed_bias>& bias = biases[at];
    if (!bias) continue;
    const value_id weight = input.nodes()[chosen.nodes[at].node].input(1);
    const auto& holder = input.nodes()[bias->node];
    const value_id old = holder.input(bias->slot);
    const shape dims{std::ssize(bias->values)};
    const std::string name = edit.constant(
        old != none ? edit.fresh(known.origin(old), "corrected") : edit.fresh(known.origin(weight), "bias"),
        float_tensor(known.find(weight)->type, dims, std::move(bias->values)));
    if (old != none) edit.derive(name, known.origin(old));
    set_input(edit.add(edit.remove(bias->node), *holder.proto), bias->slot, name);
  }
  return graph(std::move(edit).apply());
}

}  // namespace onnxq::detail
