// What calibration learns of each tensor, gathered in one pass and in fixed memory.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/calibrate/channels.hpp"
#include "onnxq/calibrate/histogram.hpp"
#include "onnxq/calibrate/methods.hpp"
#include "onnxq/core/error.hpp"
#include "onnxq/kernels/dispatch.hpp"

namespace onnxq {
namespace detail {

/// The extremes, sum and sum of squares of some values.
struct moments {
  value_range range;
  double sum = 0;
  double squares = 0;

  void merge(const moments& other) {
    range.merge(other.range);
    sum += other.sum;
    squares += other.squares;
  }

  friend bool operator==(const moments&, const moments&) = default;
};

/// All that is known of a tensor, as a file stores it. The numbers are of its finite values.
struct tensor_record {
  moments values{};
  std::uint64_t count = 0;
  /// The samples that had a value, and the sums of their extremes.
  std::uint64_t samples = 0;
  double sum_of_minima = 0;
  double sum_of_maxima = 0;
  bool nan = false;
  bool infinity = false;
  /// Whether the range was given. The other numbers are then zero, and there are no bins.
  bool given = false;
  std::optional<histogram> bins{};
  /// If there are any, they cover all the values.
  std::optional<channel_record> channels{};

  friend bool operator==(const tensor_record&, const tensor_record&) = default;
};

}  // namespace detail

/// The values of one tensor over all samples. Extremes and histogram depend on neither the order of the samples nor
/// on how they were split and merged; the means do only in their last bits. Use it from one thread at a time.
class tensor_statistics {
 public:
  /// A histogram takes 32 KiB, and every method but min/max needs it.
  explicit tensor_statistics(bool with_histogram = false) {
    if (with_histogram) record_.bins.emplace();
  }

  explicit tensor_statistics(detail::tensor_record record) : record_(std::move(record)) {}

  /// A range from elsewhere, which no method clips. Throws unless both ends are finite and in order.
  static tensor_statistics of_range(float min, float max) {
    if (!std::isfinite(min) || !std::isfinite(max) || min > max) {
      detail::fail("a range needs finite ends with the least first");
    }
    return tensor_statistics(detail::tensor_record{.values = {.range = {min + 0.0F, max + 0.0F}}, .given = true});
  }

  /// Adds values to the current sample. NaN and infinity are noted and otherwise left out.
  void observe(std::span<const float> values) {
    if (record_.given) detail::fail("a range that was given cannot observe values");
    if (!values.empty()) record_.channels.reset();
    constexpr std::size_t block = std::size_t{1} << 16U;
    std::vector<float> scratch;
    std::size_t counted = 0;  // finite values wait for the histogram, which can share many among threads
    for (std::size_t at = 0; at < values.size(); at += block) {
      const std::span<const float> part = values.subspan(at, std::min(block, values.size() - at));
      if (const detail::moments found = measure(part); std::isfinite(found.squares)) {
        add(part.size(), found);
        continue;
      }
      const std::span<const float> finite = keep_finite(part, scratch);
      if (!finite.empty()) add(finite.size(), measure(finite));
      add_to_bins(values.subspan(counted, at - counted));
      add_to_bins(finite);
      counted = at + part.size();
    }
    add_to_bins(values.subspan(counted));
  }

  /// The same, and for each channel too. `trailing` axes follow that of the channels. Their numbers go for good if
  /// their count changes or a value is not finite.
  void observe(std::span<const float> values, const shape& dims, std::size_t trailing) {
    if (values.empty()) return;
    const std::size_t axis = dims.size() - std::min(trailing + 1, dims.size());
    const std::size_t count = dims.size() > trailing ? static_cast<std::size_t>(dims[axis]) : 0;
    std::optional<detail::channel_record> channels = std::exchange(record_.channels, std::nullopt);
    if (record_.count == 0 && count > 0) channels.emplace(count, trailing);
    observe(values);
    if (!channels || !channels->fits(count, trailing) || record_.nan || record_.infinity) return;
    channels->add(values, detail::extent(dims, axis + 1, dims.size()));
    record_.channels = std::move(channels);
  }

  /// Makes the next values belong to a new sample. Only the moving average depends on it.
  void end_sample() { current_.reset(); }

  /// Adds the samples of `other`, and ends the current one. The histogram goes if either side has values without one.
  /// If either is a given range, so is the result, and it covers both.
  void merge(const tensor_statistics& other) {
    end_sample();
    detail::tensor_record& to = record_;
    const detail::tensor_record& from = other.record_;
    if (to.bins && from.bins) {
      to.bins->merge(*from.bins);
    } else if (!other.empty() || (empty() && from.bins)) {
      to.bins = empty() ? from.bins : std::nullopt;
    }
    if (to.channels && from.channels && to.channels->fits(from.channels->size(), from.channels->trailing)) {
      to.channels->merge(*from.channels);
    } else if (!other.empty()) {
      to.channels = empty() ? from.channels : std::nullopt;
    }
    to.values.merge(from.values);
    to.count += from.count;
    to.samples += from.samples;
    to.sum_of_minima += from.sum_of_minima;
    to.sum_of_maxima += from.sum_of_maxima;
    to.nan = to.nan || from.nan;
    to.infinity = to.infinity || from.infinity;
    if (to.nan || to.infinity) to.channels.reset();
    if (to.given || from.given) to = {.values = {extremes()}, .nan = to.nan, .infinity = to.infinity, .given = true};
  }

  /// True if there is neither a finite value nor a given range.
  [[nodiscard]] bool empty() const { return record_.count == 0 && !record_.given; }
  [[nodiscard]] bool has_nan() const { return record_.nan; }
  [[nodiscard]] bool has_infinity() const { return record_.infinity; }
  [[nodiscard]] bool is_given() const { return record_.given; }

  /// The number of finite values. It and the two means are 0 for a given range.
  [[nodiscard]] std::uint64_t count() const { return record_.count; }
  [[nodiscard]] double mean() const { return per_value(record_.values.sum); }
  [[nodiscard]] double root_mean_square() const { return std::sqrt(per_value(record_.values.squares)); }
  [[nodiscard]] value_range extremes() const { return record_.values.range; }

  /// The range to quantize with `levels` codes: within the extremes, and then centred if `options.symmetric`. It is
  /// the range of no values if `empty()`. Throws if the method needs a histogram that was not gathered.
  [[nodiscard]] value_range range(const calibration& options, std::size_t levels = 256) const {
    validate(options);
    if (levels < 2) detail::fail("a range needs at least 2 codes, not ", levels);
    if (empty()) return {};
    value_range result = extremes();
    if (!record_.given) {
      const auto [low, high] = bounds(options, levels);
      const auto inside = [&](double bound) {
        return static_cast<float>(std::clamp<double>(bound, result.min, result.max)) + 0.0F;
      };
      result = {inside(low), inside(high)};
    }
    return options.symmetric ? value_range{0 - result.magnitude(), result.magnitude() + 0.0F} : result;
  }

  /// The numbers of each channel, if they were gathered along that axis; otherwise null.
  [[nodiscard]] const detail::channel_record* channels(std::size_t count, std::size_t trailing) const {
    return record_.channels && record_.channels->fits(count, trailing) ? &*record_.channels : nullptr;
  }

  [[nodiscard]] const detail::tensor_record& record() const { return record_; }

  friend bool operator==(const tensor_statistics& a, const tensor_statistics& b) { return a.record_ == b.record_; }

 private:
  /// The record counts the current sample as if it had ended, so this keeps the sums from before it.
  struct open_sample {
    value_range range;
    double earlier_minima, earlier_maxima;
  };

  static detail::moments measure(std::span<const float> values) {
    detail::moments found;
    const value_range range = detail::dispatch(
        [&](auto kernels) { return kernels.measure_moments(values.data(), values.size(), found.sum, found.squares); });
    found.range = {range.min + 0.0F, range.max + 0.0F};  // targets disagree on the order of -0 and 0
    return found;
  }

  std::span<const float> keep_finite(std::span<const float> values, std::vector<float>& scratch) {
    scratch.resize(values.size());
    std::size_t kept = 0;
    std::size_t nans = 0;
    for (const float value : values) {
      scratch[kept] = value;
      kept += std::isfinite(value) ? 1 : 0;
      nans += std::isnan(value) ? 1 : 0;
    }
    record_.nan = record_.nan || nans > 0;
    record_.infinity = record_.infinity || kept + nans < values.size();
    return {scratch.data(), kept};
  }

  void add_to_bins(std::span<const float> values) {
    if (record_.bins && !values.empty()) record_.bins->add(values, extremes().magnitude());
  }

  void add(std::size_t count, const detail::moments& found) {
    record_.values.merge(found);
    record_.count += count;
    if (!current_) {
      current_ = open_sample{{}, record_.sum_of_minima, record_.sum_of_maxima};
      ++record_.samples;
    }
    current_->range.merge(found.range);
    record_.sum_of_minima = current_->earlier_minima + current_->range.min;
    record_.sum_of_maxima = current_->earlier_maxima + current_->range.max;
  }

  [[nodiscard]] double per_value(double sum) const {
    return record_.count == 0 ? 0 : sum / static_cast<double>(record_.count);
  }

  [[nodiscard]] detail::interval bounds(const calibration& options, std::size_t levels) const {
    if (options.moving_average) {
      const auto samples = static_cast<double>(record_.samples);
      return {record_.sum_of_minima / samples, record_.sum_of_maxima / samples};
    }
    if (!options.needs_histogram()) return {extremes().min, extremes().max};
    if (!record_.bins) detail::fail("the statistics have no histogram, which every method but min/max needs");
    const detail::histogram& bins = *record_.bins;
    if (options.method == calibration_method::percentile) return detail::percentile_bounds(bins, options.percentile);
    const auto search = options.method == calibration_method::entropy ? detail::entropy_bounds : detail::mse_bounds;
    return search(bins, extremes(), levels, options.symmetric);
  }

  detail::tensor_record record_;
  std::optional<open_sample> current_;
};

/// The statistics of a model's tensors, by name.
struct statistics {
  /// The fingerprint of the model, or empty if the statistics are not tied to one.
  std::string model;
  std::size_t samples = 0;
  std::map<std::string, tensor_statistics> tensors;

  /// Gives `tensor` this range, in place of whatever was known of it.
  void set_range(const std::string& tensor, float min, float max) {
    detail::with_context([&] { return "tensor " + detail::in_quotes(tensor); },
                         [&] { tensors.insert_or_assign(tensor, tensor_statistics::of_range(min, max)); });
  }

  /// Adds the samples of `other`. Throws, and changes nothing, if the two are tied to different models.
  void merge(const statistics& other) {
    if (!model.empty() && !other.model.empty() && model != other.model) {
      detail::fail("cannot merge the statistics of different models, ", detail::in_quotes(model), " and ",
                   detail::in_quotes(other.model));
    }
    if (model.empty()) model = other.model;
    samples += other.samples;
    for (const auto& [name, tensor] : other.tensors) tensors[name].merge(tensor);
  }

  friend bool operator==(const statistics&, const statistics&) = default;
};

}  // namespace onnxq
