// The sums that a comparison streams, for an output and for a layer.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "onnxq/calibrate/sample.hpp"
#include "onnxq/model/tensor.hpp"
#include "onnxq/refine/comparison.hpp"

namespace onnxq::detail {

class output_sums {
 public:
  static constexpr std::string_view other_shape = "its shape is ";

  explicit output_sums(std::string name, std::string mismatch = {}) : found_{std::move(name), std::move(mismatch)} {}

  void add(const sample& expected_outputs, const sample& actual_outputs) {
    if (!found_.mismatch.empty()) return;
    const auto expected = expected_outputs.find(found_.name);
    const auto actual = actual_outputs.find(found_.name);
    if (expected == expected_outputs.end() || actual == actual_outputs.end()) {
      found_.mismatch = "not a tensor of numbers";
    } else {
      add(expected->second, actual->second);
    }
  }

  [[nodiscard]] output_error result() const {
    if (!found_.mismatch.empty()) return {found_.name, found_.mismatch};
    if (!found_.agreement && elements_ > 0 && !any_finite_)
      return {found_.name, "the float model gives no finite value"};
    output_error result = found_;
    const double norms = std::sqrt(result.error.signal) * std::sqrt(actual_power_);
    if (result.error.noise != 0)
      result.cosine = norms > 0 && std::isfinite(norms) ? std::clamp(product_ / norms, -1.0, 1.0) : 0;
    if (result.agreement && elements_ > 0)
      result.agreement = static_cast<double>(equal_) / static_cast<double>(elements_);
    return result;
  }

 private:
  void add(const array& expected, const array& actual) {
    const bool floats = is_float(expected.type) && is_float(actual.type);
    if (expected.dims != actual.dims) {
      found_.mismatch = join(other_shape, to_string(actual.dims), ", not ", to_string(expected.dims));
    } else if (floats) {
      const tensor theirs{actual.type, actual.dims, in_memory(std::span(actual.bytes))};
      std::vector<float> tile;
      tensor{expected.type, expected.dims, in_memory(std::span(expected.bytes))}.for_each_tile(
          [&](std::size_t first, std::span<const float> values) {
            tile.resize(values.size());
            theirs.data->read_floats(theirs.type, first, tile);
            add_floats(values, tile);
          });
    } else if (expected.type != actual.type) {
      found_.mismatch = join("its type is ", name_of(actual.type), ", not ", name_of(expected.type));
    } else {
      const std::size_t width = byte_size(expected.type, 1);
      for (std::size_t at = 0; at < expected.bytes.size(); at += width, ++elements_) {
        equal_ +=
            std::ranges::equal(std::span(expected.bytes).subspan(at, width), std::span(actual.bytes).subspan(at, width))
                ? 1
                : 0;
      }
      found_.agreement = 1;
    }
  }

  void add_floats(std::span<const float> expected, std::span<const float> actual) {
    found_.error.add(expected, actual);
    elements_ += expected.size();
    for (std::size_t at = 0; at < expected.size(); ++at) {
      if (!std::isfinite(expected[at])) continue;
      any_finite_ = true;
      const double error = std::abs(double{actual[at]} - expected[at]);
      found_.largest_error =
          std::isnan(error) ? std::numeric_limits<double>::infinity() : std::max(found_.largest_error, error);
      product_ += double{actual[at]} * expected[at];
      actual_power_ += double{actual[at]} * actual[at];
    }
  }

  output_error found_;
  double product_ = 0;
  double actual_power_ = 0;
  std::size_t equal_ = 0;
  std::size_t elements_ = 0;
  bool any_finite_ = false;
};

/// The values of a tensor at `first`, `first + step`, and so on.
struct kept_tensor {
  shape dims;
  std::size_t first = 0;
  std::size_t step = 1;
  std::vector<float> values = {};

  /// At most `limit` values. The step shares no factor with any axis, so it visits every index of each evenly.
  static kept_tensor of(std::span<const float> all, const shape& dims, std::size_t limit, std::size_t seed) {
    kept_tensor kept{dims, 0, std::max<std::size_t>(divide_up(all.size(), limit), 1)};
    while (kept.step > 1 && std::gcd(kept.step, all.size()) != 1) ++kept.step;
    kept.first = seed % kept.step;
    kept.values = kept.same_places(all);
    return kept;
  }

  [[nodiscard]] std::vector<float> same_places(std::span<const float> all) const {
    if (step == 1) return {all.begin(), all.end()};
    std::vector<float> taken(all.size() > first ? divide_up(all.size() - first, step) : 0);
    for (std::size_t at = 0; at < taken.size(); ++at) taken[at] = all[first + (at * step)];
    return taken;
  }
};

/// The error of a layer, as it is and after a gain for each channel.
///
/// With e expected and a actual, the gain g = sum(e a) / sum(a a) minimizes sum((e - g a)^2), which is in the float
/// model's units. Values at the ends of the clip range have no say in g, or clipping would pass for a change of scale.
class layer_sums {
 public:
  /// `axis` has the channels, and counts from the end if negative. Without one there are no gains.
  layer_sums(std::optional<std::int64_t> axis, std::optional<value_range> clip) : axis_(axis) {
    const float margin = clip ? (clip->max - clip->min) * 1e-6F : 0;  // for the rounding of the decoded ends
    if (clip) inside_ = {clip->min + margin, clip->max - margin};
  }

  void add(const kept_tensor& expected, std::span<const float> all, const shape& dims) {
    if (dims != expected.dims) {
      misshapen_ = true;
      return;
    }
    const std::vector<float> actual = expected.same_places(all);
    plain_.add(expected.values, actual);
    seen_ = seen_ || !actual.empty();
    thinned_ = thinned_ || expected.step > 1;
    if (actual.empty()) return;
    const auto [count, inner] = channels_of(dims);
    if (channels_.empty()) channels_.resize(count);
    if (count != channels_.size()) {  // an axis whose length varies has no channels
      axis_.reset();
      channels_.clear();
    }
    if (!channels_.empty()) add_channels(expected, actual, inner);
  }

  /// False if no values met, or some of different shapes.
  [[nodiscard]] bool is_valid() const { return seen_ && !misshapen_; }

  /// Sets the errors of `layer`. Gains count only if they halve the noise, so a tensor that has none is left as it is.
  void report(layer_error& layer) const {
    difference fitted{plain_.signal, 0};
    for (const channel& each : channels_) fitted.noise += each.fit().noise;
    layer.rescaled = !channels_.empty() && std::isfinite(plain_.noise) && fitted.noise < plain_.noise / 2;
    layer.plain_error = plain_;
    layer.error = layer.rescaled ? fitted : plain_;
    layer.thinned = thinned_;
  }

  /// Values of the float model in the units of the counterpart.
  [[nodiscard]] std::vector<float> in_actual_units(std::span<const float> values, const shape& dims) const {
    std::vector<float> result(values.begin(), values.end());
    const auto [count, inner] = channels_of(dims);
    if (count == 0 || count != channels_.size()) return result;
    std::vector<float> factors(count);
    std::ranges::transform(channels_, factors.begin(),
                           [](const channel& each) { return static_cast<float>(1 / each.fit().gain); });
    for (std::size_t at = 0; at < result.size(); ++at) result[at] *= factors[at / inner % count];
    return result;
  }

 private:
  struct channel {
    /// Over all values, and over those inside the clip range.
    double ee = 0, ea = 0, aa = 0;
    double inside_ea = 0, inside_aa = 0, inside = 0;

    struct fitted {
      double gain, noise;
    };

    /// A gain fitted to n values takes 1/n of their noise with it, which is given back.
    [[nodiscard]] fitted fit() const {
      const auto noise = [&](double gain) { return std::max(ee - (2 * gain * ea) + (gain * gain * aa), 0.0); };
      if (inside < 2 || inside_ea == 0) return {1, noise(1)};
      const double gain = inside_ea / inside_aa;
      const double left = noise(gain) * inside / (inside - 1);
      return left < noise(1) ? fitted{gain, left} : fitted{1, noise(1)};
    }
  };

  static constexpr std::size_t most_channels = std::size_t{1} << 15U;

  /// The number of channels, 0 if there are none, and of the values in a row that belong to one.
  [[nodiscard]] std::pair<std::size_t, std::size_t> channels_of(const shape& dims) const {
    if (!axis_ || dims.size() < 2 || *axis_ >= std::ssize(dims)) return {0, 1};
    const std::size_t axis = axis_index(*axis_, dims.size());
    const auto count = static_cast<std::size_t>(dims[axis]);
    return {count <= most_channels ? count : 0, extent(dims, axis + 1, dims.size())};
  }

  void add_channels(const kept_tensor& expected, std::span<const float> actual, std::size_t inner) {
    // The kept values are cut into stretches in which a value's place in a row of `width` tells its channel: all of
    // them if the channels are the last axis, and else each run of one channel.
    const std::size_t count = channels_.size();
    std::vector<double> sums;
    for (std::size_t at = 0, length = 0; at < actual.size(); at += length) {
      const std::size_t place = expected.first + (at * expected.step);
      length =
          inner == 1 ? actual.size() : std::min(divide_up(inner - (place % inner), expected.step), actual.size() - at);
      const std::size_t width = std::min(inner == 1 ? count : 8, length);
      sums.assign(6 * width, 0);
      dispatch([&](auto kernels) {
        kernels.measure_pairs(&expected.values[at], &actual[at], length, width, inside_, sums.data());
      });
      const std::size_t step = inner == 1 ? expected.step % count : 0;
      for (std::size_t column = 0, index = place / inner % count; column < width; ++column) {
        const auto sum = [&](std::size_t row) { return sums[(row * width) + column]; };
        channel& to = channels_[index];
        to = {to.ee + sum(0),        to.ea + sum(1),        to.aa + sum(2),
              to.inside_ea + sum(3), to.inside_aa + sum(4), to.inside + sum(5)};
        index = index + step < count ? index + step : index + step - count;
      }
    }
  }

  std::optional<std::int64_t> axis_;
  value_range inside_{-std::numeric_limits<float>::infinity(), std::numeric_limits<float>::infinity()};
  difference plain_;
  std::vector<channel> channels_;
  bool seen_ = false;
  bool misshapen_ = false;
  bool thinned_ = false;
};

}  // namespace onnxq::detail
