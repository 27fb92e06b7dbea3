// A result, and what it is held to.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "onnxq/calibrate/sample.hpp"
#include "onnxq/core/format.hpp"
#include "onnxq/model/model.hpp"
#include "onnxq/plan/report.hpp"

namespace onnxq {

/// What quantizing costs on the sample with that index, from the outputs of the float and the quantized model. It
/// should be 0 if they are equal: say, 1 for a label that is lost and -1 for one that is gained.
using metric = std::function<double(std::size_t index, const sample& expected, const sample& actual)>;

/// How close a result is to the float model on the samples.
struct check_report {
  /// 0 if there was no check.
  std::size_t samples = 0;
  /// The signal-to-noise ratio, in dB, of each output, or of the values that stand for one.
  std::map<std::string, double> sqnr = {};
  /// The mean of the caller's own metric.
  std::optional<double> loss = {};
  /// The models that were run, the result included.
  std::size_t runs = 0;
  /// Those among the values, such as durations, after which the result went on with the float model's.
  std::vector<std::string> pinned = {};
};

struct quantized_model : model {
  onnxq::report report;
  check_report check = {};
};

namespace detail {

struct standard {
  /// The least signal-to-noise ratio of values of the main graph.
  std::map<std::string, double> min_sqnr = {};
  /// The most loss that passes. It differs from 1 only with a metric of the caller's.
  double limit = 1;

  /// The value that is furthest below its ratio; null if none was measured.
  [[nodiscard]] const std::string* worst(const check_report& found) const {
    const std::string* name = nullptr;
    for (const auto& [each, least] : min_sqnr) {
      if (found.sqnr.contains(each) && (name == nullptr || shortfall(each, found) > shortfall(*name, found)))
        name = &each;
    }
    return name;
  }

  /// The caller's, or else the noise of the worst value over the most that it may have.
  [[nodiscard]] double loss(const check_report& found) const {
    const std::string* name = worst(found);
    return found.loss.value_or(name != nullptr ? std::pow(10, shortfall(*name, found) / 10) : 0);
  }

  [[nodiscard]] bool passes(const check_report& found) const { return loss(found) <= limit; }

  /// For a result that does not pass.
  [[nodiscard]] std::string complaint(const check_report& found) const {
    if (found.loss) return join("the metric may lose ", text::brief(limit), ", and loses ", text::brief(*found.loss));
    const std::string& name = *worst(found);
    return join(in_quotes(name), " must keep ", text::decibels(min_sqnr.at(name)),
                " of signal to noise (--min-sqnr sets that), and has ", text::decibels(found.sqnr.at(name)));
  }

 private:
  [[nodiscard]] double shortfall(const std::string& name, const check_report& found) const {
    return min_sqnr.at(name) - found.sqnr.at(name);
  }
};

}  // namespace detail
}  // namespace onnxq
