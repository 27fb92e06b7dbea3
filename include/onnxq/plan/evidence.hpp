// What the statistics say of each value of a graph, and which values 8 bits would destroy.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "onnxq/calibrate/identity.hpp"
#include "onnxq/calibrate/statistics.hpp"
#include "onnxq/plan/safeguards.hpp"
#include "onnxq/plan/selection.hpp"

namespace onnxq::detail {

class evidence {
 public:
  /// Without statistics, which is how calibration finds what to watch, only the graph's structure counts.
  evidence(const graph& input, const constants& known, const recipe& wanted, const statistics* gathered,
           std::span<const std::optional<static_form>> forms, bool despite_outliers)
      : graph_(input),
        known_(known),
        recipe_(wanted),
        calibrated_(gathered != nullptr),
        despite_outliers_(despite_outliers),
        found_(input.values().size()),
        flaws_(input.values().size()),
        feeds_softmax_(values_feeding(input, {"Softmax"})) {
    if (gathered != nullptr) look_up(*gathered);
    for (node_id id = 0; id < forms.size(); ++id) trace(input.nodes()[id], forms[id]);
  }

  [[nodiscard]] bool has_statistics(value_id id) const { return found_[id] != nullptr; }

  /// The mean number of elements that a sample gave `id`; 0 if that is not known.
  [[nodiscard]] double size(value_id id) const {
    if (id == none || found_[id] == nullptr || found_[id]->record().samples == 0) return 0;
    return static_cast<double>(found_[id]->count()) / static_cast<double>(found_[id]->record().samples);
  }

  /// Why `id` must stay float; empty if it need not. A range or parameters from the recipe settle the matter.
  [[nodiscard]] std::string_view objection(value_id id) const {
    if (known_.find(id) == nullptr && override_for(recipe_, graph_.values()[id].name).is_fixed()) return {};
    if (!flaws_[id].empty()) return flaws_[id];
    const std::optional<value_range> range = extremes(id);
    if (found_[id] != nullptr && (found_[id]->has_nan() || found_[id]->has_infinity()))
      return "its values are not finite";
    if (!range && !calibrated_) return {};
    if (!range) return graph_.values()[id].scope == 0 ? "it has no statistics" : "no sample reached it";
    if (range->has_nan() || range->magnitude() > 1e15F) return "its values are not finite";
    return feeds_softmax_[id] && range->min < -mask_magnitude ? masked : "";
  }

  /// True if rounding `id` in `format` would add noise of over 0.3% of its power (25 dB), as when a few outliers set
  /// the range; or of 1% if a pass has reshaped it, and so given it its range. The noise of a step s is s^2 / 12.
  [[nodiscard]] bool is_coarse(value_id id, const scheme& format) const {
    const tensor_statistics* gathered = found_[id];
    if (gathered == nullptr || gathered->root_mean_square() == 0 || !format.integer_codes()) return false;
    if (despite_outliers_ || override_for(recipe_, graph_.values()[id].name).matched) return false;
    const double step = format(range(id, format)).scale;
    return step * step / 12 > (gathered->is_given() ? 0.01 : 0.003) * std::pow(gathered->root_mean_square(), 2);
  }

  /// True if all that the samples gave `id` was zero, which says nothing of its range.
  [[nodiscard]] bool is_blank(value_id id) const {
    return found_[id] != nullptr && found_[id]->count() > 0 && found_[id]->extremes().magnitude() == 0 &&
           !override_for(recipe_, graph_.values()[id].name).is_fixed();
  }

  /// True if padding `id` with `fill` would cost it over two bits.
  [[nodiscard]] bool is_dwarfed(value_id id, float fill) const {
    const auto range = extremes(id);
    return std::abs(fill) > (range ? 4 * range->magnitude() : std::numeric_limits<float>::max());
  }

  /// True for a bias so large that it can only be a mask. Fitting it into int32 would erase the weights.
  [[nodiscard]] bool is_masking_bias(value_id id) const {
    return known_.parameter(id) != nullptr && range_of(known_.parameter(id)->floats()).magnitude() > mask_magnitude;
  }

  /// The range that the recipe's method gives a value with statistics. A search takes up to a millisecond, so it is
  /// done once.
  [[nodiscard]] value_range range(value_id id, const scheme& format) const {
    const std::size_t levels = std::size_t{1} << bits_of(format.type());
    if (const auto known = ranges_.find({id, levels}); known != ranges_.end()) return known->second;
    value_range result = with_context([&] { return "tensor " + in_quotes(graph_.values()[id].name); },
                                      [&] { return found_[id]->range(recipe_.calibration, levels); });
    result.root_mean_square = static_cast<float>(found_[id]->root_mean_square());
    return ranges_[{id, levels}] = result;
  }

 private:
  static constexpr std::string_view masked = "it carries an attention mask";

  void look_up(const statistics& gathered) {
    const std::vector<std::string> keys = statistics_keys(graph_);
    bool any = gathered.tensors.empty();
    for (value_id id = 0; id < keys.size(); ++id) {
      const auto entry = gathered.tensors.find(keys[id]);
      if (entry == gathered.tensors.end()) continue;
      any = true;
      found_[id] = &entry->second;
    }
    if (!any)
      fail("the statistics name none of its tensors; their first is ", in_quotes(gathered.tensors.begin()->first));
  }

  [[nodiscard]] std::optional<value_range> extremes(value_id id) const {
    const tensor* constant = known_.find(id);
    if (constant == nullptr)
      return found_[id] != nullptr && !found_[id]->empty() ? std::optional(found_[id]->extremes()) : std::nullopt;
    return is_quantizable(constant->type) ? std::optional(constant->extremes()) : std::nullopt;
  }

  /// Whether some input would be left with fewer than 16 codes beside the largest.
  [[nodiscard]] bool is_uneven(const graph::node& node, const static_form& form) const {
    value_range sizes;
    for (const int slot : form.inputs) {
      const auto range = node.input(slot) != none ? extremes(node.input(slot)) : std::nullopt;
      if (range && range->magnitude() > 0) sizes.merge({range->magnitude(), range->magnitude()});
    }
    return sizes.max > sizes.min * (is_byte(recipe_.activations.type()) ? 16.0F : 4096.0F);
  }

  /// Scores with a mask are found by their place, since the samples may happen to mask nothing.
  void trace(const graph::node& node, const std::optional<static_form>& form) {
    const value_id output = node.output(0);
    if (output == none || known_.find(output) != nullptr) return;
    const auto is_bias = [&](value_id id) { return known_.find(id) != nullptr && known_.find(id)->rank() <= 1; };
    const auto is_masked = [&](value_id id) { return id != none && flaws_[id] == masked; };
    std::string_view flaw;
    if (feeds_softmax_[output] && (is_op(*node.proto, "Where") || std::ranges::any_of(node.inputs, is_masked) ||
                                   (is_op(*node.proto, "Add") && std::ranges::none_of(node.inputs, is_bias)))) {
      flaw = masked;
    } else if (form && form->joins && is_uneven(node, *form)) {
      flaw = "it joins values of very different sizes";
    } else if (form && form->shares_parameters && node.input(0) != none) {
      flaw = flaws_[node.input(0)];
    }
    for (const value_id each : node.outputs) {
      if (each != none) flaws_[each] = flaw;
    }
  }

  const graph& graph_;
  const constants& known_;
  const recipe& recipe_;
  bool calibrated_;
  bool despite_outliers_;
  std::vector<const tensor_statistics*> found_;
  std::vector<std::string_view> flaws_;
  std::vector<bool> feeds_softmax_;
  mutable std::map<std::pair<value_id, std::size_t>, value_range> ranges_;
};

}  // namespace onnxq::detail
