// What `compare` finds, as plain data.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "onnxq/math/policies.hpp"
#include "onnxq/refine/difference.hpp"

namespace onnxq {

struct compared_model {
  /// What the page calls it. Callers may set it, for example to a file name.
  std::string name;
  /// What saving it would write.
  std::size_t bytes = 0;
  /// The median time of a run; 0 if none was timed.
  double seconds = 0;
};

struct output_error {
  std::string name;
  /// Why there are no figures, such as that the shapes differ. Empty if there are.
  std::string mismatch = {};
  /// These three are of float outputs, over all samples.
  difference error = {};
  double largest_error = 0;
  double cosine = 1;
  /// In their place for other types: the share of the elements that are equal.
  std::optional<double> agreement = {};
  /// It is no output, but decides the length of one, which is compared with the float model's value in its place.
  bool pinned = false;
};

/// Counts in bins of one width.
struct value_histogram {
  double low = 0;
  double width = 0;
  std::vector<std::uint64_t> counts = {};
  /// The share of the values more than half a step outside the layer's clip range.
  double clipped = 0;
};

/// A tensor of the float model, beside its counterpart.
struct layer_error {
  /// The tensor, its node and that node's operator, in the float model. Where steps were folded into a node, it is
  /// that node. A graph input has the last two empty.
  std::string tensor, node, op_type;
  /// The tensor that was read in the quantized model.
  std::string counterpart;
  /// What remains after a gain for each channel if `rescaled`, and otherwise `plain_error`.
  difference error = {};
  difference plain_error = {};
  /// The counterpart's channels carry other factors, as after equalization.
  bool rescaled = false;
  /// The counterpart is held as codes.
  bool encoded = false;
  /// Only an even selection of its values was compared, to stay within the memory allowed.
  bool thinned = false;
  /// The error of the worst among the nearest layers that it is computed from.
  difference incoming = {};
  /// What the codes can hold, if they are integers with one scale.
  std::optional<value_range> clip = {};
  /// The distance between two of those codes.
  float step = 0;
  /// For the worst layers: the float model's values, in the units of the counterpart and of `clip`.
  value_histogram values = {};

  /// The noise that arises here, as a share of the signal.
  [[nodiscard]] double added_noise() const {
    return error.share() > incoming.share() ? error.share() - incoming.share() : 0;
  }
};

/// The constants of a node of the float model and of the steps that fold into it, and of what became of them.
struct layer_bytes {
  std::string node, op_type;
  std::size_t float_bytes = 0;
  std::size_t quantized_bytes = 0;

  [[nodiscard]] std::size_t larger() const { return std::max(float_bytes, quantized_bytes); }
};

enum class node_kind : std::uint8_t {
  integer,     ///< Computes on codes, or moves them.
  conversion,  ///< Between codes and floats.
  floating,
  shapes,  ///< Computes on shapes.
};

inline constexpr std::array node_kinds{node_kind::integer, node_kind::conversion, node_kind::floating,
                                       node_kind::shapes};

constexpr std::string_view name_of(node_kind kind) {
  if (kind == node_kind::integer) return "integer";
  if (kind == node_kind::conversion) return "conversion";
  return kind == node_kind::floating ? "float" : "shapes";
}

struct executed_node {
  std::string name, op_type;
  node_kind kind;
};

struct comparison {
  compared_model float_model{"float model"};
  compared_model quantized_model{"quantized model"};
  std::size_t samples = 0;
  std::size_t timed_runs = 0;
  std::vector<output_error> outputs;
  /// In the order of the float graph, with subgraphs after the graph that holds them.
  std::vector<layer_error> layers;
  /// The indices of the layers that add the most noise, worst first.
  std::vector<std::size_t> worst;
  /// In the same order. An entry with no operator, if there is one, comes last and has all other constants.
  std::vector<layer_bytes> bytes;
  /// The nodes that the runtime executes for the quantized model, subgraphs included; empty if it cannot tell.
  std::vector<executed_node> executed;
  /// What a reader of the figures should know.
  std::vector<std::string> notes;

  /// How many times as fast the quantized model is; 0 if nothing was timed.
  [[nodiscard]] double speedup() const {
    return quantized_model.seconds > 0 ? float_model.seconds / quantized_model.seconds : 0;
  }

  [[nodiscard]] std::size_t count(node_kind kind) const {
    return static_cast<std::size_t>(std::ranges::count(executed, kind, &executed_node::kind));
  }

  /// The operators executed of a kind with their counts, commonest first.
  [[nodiscard]] std::vector<std::pair<std::string, std::size_t>> operators(node_kind kind) const {
    std::map<std::string, std::size_t> counts;
    for (const executed_node& node : executed) {
      if (node.kind == kind) ++counts[node.op_type];
    }
    std::vector<std::pair<std::string, std::size_t>> sorted(counts.begin(), counts.end());
    std::ranges::stable_sort(sorted, [](const auto& a, const auto& b) { return a.second > b.second; });
    return sorted;
  }
};

}  // namespace onnxq
