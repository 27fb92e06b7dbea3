// The values that a check compares with those of the float model, and what each must keep.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "onnxq/plan/recipe.hpp"
#include "onnxq/refine/check.hpp"

namespace onnxq::detail {

struct checked_values {
  /// With what each adds to the floor. Nearly all the noise of probabilities is in a few close calls, and tells little;
  /// their logits tell more. A latent's power is largely that of its draw, and later layers may magnify its error.
  enum class kind : std::int8_t { probabilities = -5, plain = 0, logits = 5, latent = 10 };

  static constexpr double least_row_sqnr = 15;
  static constexpr double uneven_sqnr = 30;

  std::map<std::string, kind> kinds;
  pin_set pins;
  /// The labels of the nodes that would hide a checked value if they were quantized.
  std::vector<std::string> float_nodes;

  [[nodiscard]] recipe with_visible_values(recipe wanted) const {
    for (const std::string& label : float_nodes) wanted.nodes("exact:" + label).keep_float();
    return wanted;
  }

  /// What every value must keep: `min_sqnr`, or the defaults.
  [[nodiscard]] standard floors(std::optional<double> min_sqnr) const {
    standard result;
    for (const auto& [name, held] : kinds) {
      const double usual = default_min_sqnr + static_cast<double>(held);
      if (!min_sqnr || held != kind::logits) result.min_sqnr[name] = min_sqnr.value_or(usual);
    }
    return result;
  }

  /// What a repair aims at under the default floors, given the first result.
  [[nodiscard]] standard goals(const measurement& first) const {
    standard result = floors(std::nullopt);
    const bool fails = !result.passes(first.summary);
    for (auto& [name, least] : result.min_sqnr) {
      // A repair fits the samples, so it needs a margin for other inputs.
      if (fails) least += 3;
      // A few rows that are far off change decisions, however good the mean is.
      const auto rows = first.row_sqnr.find(name);
      if (kinds.at(name) == kind::probabilities || rows == first.row_sqnr.end() || !(rows->second < least_row_sqnr))
        continue;
      const double reached = std::max(first.summary.sqnr.at(name), least);
      least = std::max(least, std::min(reached + (2 * (least_row_sqnr - rows->second)), uneven_sqnr));
    }
    return result;
  }
};

}  // namespace onnxq::detail
