// The weight of a Conv, Gemm or MatMul as a map from input channels to output channels.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "onnxq/calibrate/channels.hpp"
#include "onnxq/model/tensor_ops.hpp"
#include "onnxq/prepare/constants.hpp"

namespace onnxq::detail {

/// An output sums over the `taps` positions of each input channel of its group. Those are its terms.
struct weight_matrix {
  /// As the node reads it.
  tensor values;
  bool outputs_first;
  std::size_t inputs, outputs;
  std::size_t groups = 1;
  std::size_t taps = 1;
  /// The axes after the channels, in the node's input and output.
  std::size_t trailing = 0;

  /// For a product of an activation, which is input 0, and the weight `values`.
  static std::optional<weight_matrix> of(const proto::NodeProto& node, const tensor& values) {
    if (!is_quantizable(values.type)) return std::nullopt;
    const auto length = [&](std::size_t axis) { return static_cast<std::size_t>(values.dims[axis]); };
    if (values.rank() == 2 && (is_op(node, "MatMul") || is_op(node, "Gemm")) && int_attribute(node, "transA", 0) == 0) {
      const bool first = int_attribute(node, "transB", 0) != 0;
      return weight_matrix{values, first, length(first ? 1 : 0), length(first ? 0 : 1)};
    }
    const std::int64_t groups = int_attribute(node, "group", 1);
    if (values.rank() < 3 || !is_op(node, "Conv") || groups < 1 || values.dims[0] % groups != 0) return std::nullopt;
    const auto count = static_cast<std::size_t>(groups);
    return weight_matrix{values.row_major(), true,  length(1) * count,
                         length(0),          count, extent(values.dims, 2, values.rank()),
                         values.rank() - 2};
  }

  static std::optional<weight_matrix> of(const graph::node& node, const constants& known) {
    const tensor* values = known.find(node.input(1));
    const bool usual =
        values != nullptr && node.input(0) != none && node.output(0) != none && known.find(node.input(0)) == nullptr;
    return usual ? of(*node.proto, *values) : std::nullopt;
  }

  [[nodiscard]] std::size_t terms() const { return inputs / groups * taps; }
  [[nodiscard]] std::size_t group_of(std::size_t output) const { return output / (outputs / groups); }

  /// One number for each input channel, repeated for each of its taps.
  [[nodiscard]] std::vector<float> by_term(std::span<const float> by_input) const {
    std::vector<float> result(inputs * taps);
    for (std::size_t at = 0; at < result.size(); ++at) result[at] = by_input[at / taps];
    return result;
  }

  [[nodiscard]] weight_matrix times_inputs(std::span<const float> factors) const {
    if (values.rank() == 2) return times(values.dims, along(!outputs_first), {factors.begin(), factors.end()});
    return times(dims_of({groups, outputs / groups, terms()}), dims_of({groups, 1, terms()}), by_term(factors));
  }

  [[nodiscard]] weight_matrix times_outputs(std::vector<float> factors) const {
    return times(flat_dims(), along(outputs_first), std::move(factors));
  }

  /// In the order of the file, each row is an output. Otherwise each is an input, and there are no groups or taps.
  [[nodiscard]] bool rows_are_outputs() const { return outputs_first != values.flipped; }
  [[nodiscard]] std::size_t columns() const { return rows_are_outputs() ? terms() : outputs; }

  /// Calls `visit(first_row, rows, values)` for bands of whole rows in the order of the file. No band spans two groups.
  template <class Visit>
  void for_each_band(const Visit& visit) const {
    const float_reader read = values.as_stored().reader();
    const std::size_t all = values.size() / columns();
    const std::size_t each = all / groups;
    buffer<float> scratch;
    for (std::size_t first = 0, rows = 0; first < all; first += rows) {
      rows = std::min(std::max<std::size_t>(default_tile / columns(), 1), each - (first % each));
      visit(first, rows, read(first * columns(), rows * columns(), scratch.reserve(rows * columns())));
    }
  }

  /// The extremes and sums of the weights of each term of each group.
  [[nodiscard]] channel_record measure_terms() const {
    channel_record result(inputs * taps, 0);
    for_each_band([&](std::size_t first, std::size_t rows, const float* band) {
      rows_are_outputs() ? result.add_part(band, rows, group_of(first) * terms(), terms(), 1)
                         : result.add_part(band, 1, first, rows, outputs);
    });
    return result;
  }

  /// The range of each output's weights.
  [[nodiscard]] std::vector<value_range> measure_outputs() const {
    std::vector<value_range> ranges(outputs);
    const tensor stored = reshaped(values, flat_dims()).as_stored();
    measure_stream(stored.reader(), grouping::per_channel(stored.dims, rows_are_outputs() ? 0 : 1), 1,
                   [&](std::size_t output, const value_range& range) { ranges[output] = range; });
    return ranges;
  }

 private:
  static shape dims_of(std::initializer_list<std::size_t> lengths) { return {lengths.begin(), lengths.end()}; }

  [[nodiscard]] shape flat_dims() const { return values.rank() == 2 ? values.dims : dims_of({outputs, terms()}); }
  [[nodiscard]] shape along(bool rows) const { return rows ? shape{flat_dims()[0], 1} : shape{1, flat_dims()[1]}; }

  [[nodiscard]] weight_matrix times(const shape& view, const shape& factor_dims, std::vector<float> factors) const {
    weight_matrix result = *this;
    result.values = reshaped(scaled(reshaped(values, view), factor_dims, std::move(factors)), values.dims);
    return result;
  }
};

}  // namespace onnxq::detail
