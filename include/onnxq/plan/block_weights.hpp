// Decides the blocks of each weight in a weight-only plan. All uses of a weight along one axis share one copy.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "onnxq/plan/safeguards.hpp"
#include "onnxq/plan/selection.hpp"

namespace onnxq::detail {

/// The recipe's blocks, then those with more bits or a larger size. Integer math rounds activations by the same blocks,
/// so the size stops at 128.
inline std::vector<block_format> formats_within_reach(const block_format& own) {
  std::vector<block_format> formats;
  for (std::size_t bits = bits_of(own.type); bits <= 8; bits *= 2) {
    const block_type type = formats.empty() ? own.type : integer_blocks(bits, bits < 8 && has_zero_points(own.type));
    for (std::size_t size = own.size; size <= std::max<std::size_t>(own.size, 128); size *= 2)
      formats.push_back({type, size});
  }
  return formats;
}

class block_planner {
 public:
  block_planner(const graph& input, const constants& known, const recipe& wanted, const allotment& allotted)
      : graph_(input), known_(known), recipe_(wanted), allotted_(allotted) {}

  /// Adds the candidates that are not kept to `result`.
  void assign(std::span<candidate> candidates, plan& result) && {
    std::map<std::tuple<const source*, shape, bool>, std::size_t> index;
    std::vector<std::vector<const candidate*>> tied;
    for (candidate& each : candidates) {
      if (!each.how.weights.empty() && !looks_up(&each)) last_products_[graph_.nodes()[each.node].scope] = each.node;
      if (!each.kept_because.empty()) continue;
      const tensor values = matrix_of(each);
      if (recipe_.target.whole_blocks_only && static_cast<std::size_t>(values.dims.back()) % least_block != 0) {
        each.kept_because = needs_whole_blocks;
        continue;
      }
      const auto [entry, is_new] =
          index.try_emplace({values.data->identity(), values.dims, values.flipped}, tied.size());
      if (is_new) tied.emplace_back();
      tied[entry->second].push_back(&each);
    }
    for (const auto& uses : tied) {
      const std::size_t at = result.block_weights.size();
      const auto allotted = at < allotted_.size() ? std::optional(allotted_[at]) : std::nullopt;
      const block_type type = result.block_weights.emplace_back(copy_for(uses, allotted)).rule.format.type;
      for (const candidate* each : uses)
        result.nodes.push_back({.node = each->node, .how = each->how, .blocks = use_of(*each, type, at)});
      if (!recipe_.has_budget() || allotted) continue;
      std::vector<planned_blocks>& choices = result.block_choices.emplace_back();
      for (const block_format& format : formats_within_reach(recipe_.blocks)) choices.push_back(copy_for(uses, format));
    }
  }

 private:
  static constexpr std::string_view needs_whole_blocks = "the target takes only whole blocks";

  static bool looks_up(const candidate* each) { return each->how.blocks.is_lookup; }

  /// A table that a product reads too, or the last product of a scope if it widens to the size of a vocabulary.
  [[nodiscard]] bool is_output_layer(std::span<const candidate* const> uses) const {
    constexpr std::int64_t least_vocabulary = 4096;
    if (std::ranges::any_of(uses, looks_up)) return !std::ranges::all_of(uses, looks_up);
    const shape dims = matrix_of(*uses.front()).dims;
    return dims[0] >= least_vocabulary && dims[0] > dims[1] && std::ranges::any_of(uses, [&](const candidate* each) {
             return last_products_.at(graph_.nodes()[each->node].scope) == each->node;
           });
  }

  [[nodiscard]] value_id weight_of(const candidate& each) const {
    return graph_.nodes()[each.node].input(each.how.weights.front().slot);
  }

  [[nodiscard]] tensor matrix_of(const candidate& each) const {
    const tensor& values = *known_.parameter(weight_of(each));
    return each.how.blocks.inputs_first ? values.flip() : values;
  }

  [[nodiscard]] node_settings settings_of(const candidate& each) const {
    return settings_for(recipe_, *graph_.nodes()[each.node].proto);
  }

  [[nodiscard]] block_use use_of(const candidate& each, block_type type, std::size_t weight) const {
    const graph::node& node = graph_.nodes()[each.node];
    const bool fast = has_fast_kernels(type);
    if (recipe_.format == model_format::block_ops) return {weight, fast && !settings_of(each).float_math};
    if (!fast || !recipe_.target.shields) return {weight};
    if (looks_up(&each)) return {.weight = weight, .shields_output = true};
    const node_id next = graph_.sole_consumer(node.output(0));
    const bool added = each.how.blocks.bias >= 0 || (next != none && is_op(*graph_.nodes()[next].proto, "Add"));
    return {.weight = weight, .shields_weight = node.scope != 0, .shields_output = node.scope == 0 && added};
  }

  /// The finest of the formats that the recipe gives the uses one by one, or else the budget's, or else the
  /// recipe's general one. That has 8 bits for the output layer, whose errors no later layer averages out, and for a
  /// table that is small.
  [[nodiscard]] block_format format_for(std::span<const candidate* const> uses, std::optional<block_format> allotted,
                                        std::string& reason) const {
    std::vector<block_format> own;
    for (const candidate* each : uses) {
      if (const auto given = settings_of(*each).blocks) own.push_back(*given);
    }
    if (own.empty() && allotted) own.push_back(*allotted);
    const auto fineness = [](const block_format& each) {
      return std::pair(bits_of(each.type), largest_block - each.size);
    };
    block_format chosen = own.empty() ? recipe_.blocks : std::ranges::max(own, {}, fineness);
    const bool is_table = std::ranges::any_of(uses, looks_up);
    const bool last = is_output_layer(uses);
    const bool cheap = is_table && !uses.front()->is_lookup();  // as `decode_small_tables` found
    if ((last || cheap) && bits_of(chosen.type) < 8 && own.empty() &&
        std::ranges::none_of(uses, &candidate::demanded)) {
      reason = last ? "the output layer needs 8 bits" : "a small table costs little in 8 bits";
      chosen.type = block_type::int8;
    } else if (is_table && type_for_tables(chosen.type) != chosen.type) {
      reason = join("a table cannot be ", name_of(chosen.type));
      chosen.type = type_for_tables(chosen.type);
    }
    return chosen;
  }

  /// Why ONNX Runtime would silently misread the zero points of its operators; empty if it would not. Its integer
  /// kernels pass over those of an outer scope, and up to 1.24 its lookup does not skip the padding of their rows.
  [[nodiscard]] std::string_view objection_to_zero_points(std::span<const candidate* const> uses,
                                                          const planned_blocks& copy) const {
    const block_type type = copy.rule.format.type;
    if (recipe_.format != model_format::block_ops || !has_zero_points(type) || !has_fast_kernels(type)) return "";
    for (const candidate* each : uses) {
      if (looks_up(each) && copy.blocks_in_row() * bits_of(type) % 8 != 0)
        return "a table with an odd number of blocks can have no zero points";
      if (!looks_up(each) && graph_.nodes()[each->node].scope != 0 && !settings_of(*each).float_math)
        return "integer math in a subgraph can have no zero points";
    }
    return "";
  }

  /// MatMulNBits gives wrong results if its scales are no initializer, as behind a Cast that is not folded. So float16
  /// scales make its input and output float16.
  [[nodiscard]] bool computes_in_half(std::span<const candidate* const> uses, block_type type) const {
    const bool half_model =
        std::ranges::all_of(uses, [](const candidate* each) { return each->how.type == element_type::float16; });
    if (recipe_.format == model_format::block_qdq) return half_model;
    return has_fast_kernels(type) && (half_model || recipe_.float16_scales);
  }

  [[nodiscard]] planned_blocks copy_for(std::span<const candidate* const> uses,
                                        std::optional<block_format> allotted) const {
    planned_blocks copy{.name = std::string(known_.origin(weight_of(*uses.front()))),
                        .values = matrix_of(*uses.front())};
    block_format& format = copy.rule.format = format_for(uses, allotted, copy.reason);
    const std::size_t inputs = copy.inputs();
    const bool whole = recipe_.target.whole_blocks_only;
    if (const std::size_t most = whole ? std::gcd(inputs, largest_block) : std::bit_ceil(inputs); most < format.size) {
      format.size = most;
      if (copy.reason.empty()) copy.reason = whole ? needs_whole_blocks : "a larger block would be mostly padding";
    }
    if (const auto objection = objection_to_zero_points(uses, copy); !objection.empty()) {
      format.type = integer_blocks(bits_of(format.type), false);
      copy.reason = objection;
    }
    const bool half = computes_in_half(uses, format.type);
    copy.math = half ? element_type::float16 : element_type::float32;
    copy.layout = layout_for(recipe_.format, format.type);
    copy.rule.search = recipe_.effort != effort::fast;
    copy.rule.half_scales = half || recipe_.float16_scales;
    copy.rule.offset_codes = copy.layout == block_layout::rows;
    return copy;
  }

  const graph& graph_;
  const constants& known_;
  const recipe& recipe_;
  const allotment& allotted_;
  std::map<scope_id, node_id> last_products_;
};

}  // namespace onnxq::detail
