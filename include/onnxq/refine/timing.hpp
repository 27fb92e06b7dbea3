// Times models against each other on this machine.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <span>
#include <vector>

#include "onnxq/calibrate/runner.hpp"

namespace onnxq::detail {

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.empty() ? 0 : (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

inline double seconds_of(runner::session& session, const sample& inputs) {
  const observer ignore = [](std::size_t, std::span<const float>, const shape&) {};
  const auto start = std::chrono::steady_clock::now();
  session.run(inputs, ignore);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The median time of `second` over that of `first`. They take turns, for at least 9 rounds and half a second.
template <class Poll>
double time_ratio(runner::session& first, runner::session& second, const sample& inputs, const Poll& poll) {
  seconds_of(first, inputs);
  seconds_of(second, inputs);
  std::vector<double> ratios;
  for (double spent = 0; ratios.size() < 9 || (spent < 0.5 && ratios.size() < 1000);) {
    poll();
    const double before = seconds_of(first, inputs);
    const double after = seconds_of(second, inputs);
    ratios.push_back(after / before);
    spent += before + after;
  }
  return median(ratios);
}

}  // namespace onnxq::detail
