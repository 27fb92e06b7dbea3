// The noise of a value, row by row.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "onnxq/calibrate/sample.hpp"
#include "onnxq/plan/safeguards.hpp"
#include "onnxq/refine/difference.hpp"

namespace onnxq::detail {

inline std::vector<float> floats_of(const array& values) {
  return tensor{values.type, values.dims, in_memory(std::span(values.bytes))}.floats();
}

inline bool holds_a_number(const array& values) {
  return std::ranges::any_of(floats_of(values), [](float value) { return !std::isnan(value); });
}

/// How the noise of a value is spread over its rows, such as the tokens of a sentence.
struct row_noise {
  double rows = 0;
  double squares = 0;

  /// Returns the difference of all rows. Short ones are taken together.
  difference add(const array& expected, const array& actual) {
    constexpr std::int64_t shortest = 16;
    std::vector<float> wanted = floats_of(expected);
    const std::vector<float> given = floats_of(actual);
    difference all;
    if (expected.dims != actual.dims) {
      all.add(wanted, expected.dims, given, actual.dims);
      return all;
    }
    // A mask that both have is no signal: it would drown the noise of the values that count.
    for (std::size_t at = 0; at < wanted.size(); ++at) {
      if (wanted[at] <= -mask_magnitude && std::abs(given[at] - wanted[at]) < -wanted[at] / 100)
        wanted[at] = -std::numeric_limits<float>::infinity();
    }
    const bool has_rows = !expected.dims.empty() && expected.dims.back() >= shortest;
    const std::size_t length = has_rows ? static_cast<std::size_t>(expected.dims.back()) : wanted.size();
    for (std::size_t at = 0; at < wanted.size(); at += length) {
      difference row;
      row.add(std::span(wanted).subspan(at, length), std::span(given).subspan(at, length));
      all.merge(row);
      squares += row.noise * row.noise;
      ++rows;
    }
    return all;
  }

  /// The ratio of the rows that the noise is in: each counts by its noise, against the mean signal of `all`.
  [[nodiscard]] double sqnr(const difference& all) const {
    return difference{all.signal / rows, squares > 0 ? squares / all.noise : 0}.sqnr();
  }
};

}  // namespace onnxq::detail
