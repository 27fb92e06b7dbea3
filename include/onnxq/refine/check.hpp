// Runs quantized models on samples, and measures how far they are from the float model.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/refine/checked_samples.hpp"
#include "onnxq/refine/gather.hpp"
#include "onnxq/refine/pins.hpp"
#include "onnxq/refine/row_noise.hpp"
#include "onnxq/refine/seeds.hpp"
#include "onnxq/refine/standard.hpp"

namespace onnxq::detail {

/// Drops the outputs that continue an empty input, as a decoder's keys and values do, unless all do. Their errors count
/// as far as they reach the others.
inline void drop_caches(const sample& inputs, sample& outputs) {
  const auto is_cache = [&](const auto& output) {
    return std::ranges::any_of(inputs, [&](const auto& input) {
      const auto continues = [](std::int64_t before, std::int64_t after) { return before == 0 || before == after; };
      return input.second.bytes.empty() && input.second.dims.size() > 2 &&
             std::ranges::equal(input.second.dims, output.second.dims, continues);
    });
  };
  if (!std::ranges::all_of(outputs, is_cache)) std::erase_if(outputs, is_cache);
}

struct measurement {
  check_report summary;
  /// For each value, what each sample adds.
  std::map<std::string, std::vector<difference>> by_sample = {};
  /// For each value that has rows, `row_noise::sqnr`.
  std::map<std::string, double> row_sqnr = {};
};

/// A quick way to the loss of a model.
struct estimator {
  std::function<double(const model&)> loss;
  /// The loss comes from a few of the samples, or may.
  bool is_erratic = true;
};

class checker {
 public:
  /// Compares the values that `floors` names or, if there is one, asks `own`. `poll` is called before each inference.
  /// The values in `pins` must be among those.
  checker(model reference, const standard& floors, pin_set pins, metric own, const runner& engine,
          const sample_set& samples, std::function<void()> poll)
      : floors_(floors),
        own_(std::move(own)),
        engine_(engine),
        poll_(std::move(poll)),
        samples_(samples, own_ != nullptr, poll_) {
    const opened original = open(std::move(reference));
    sample nothing;
    std::map<std::string, bool> has_number;
    while (all_.size() < samples_.size() && (own_ || expected_.bytes() < checked_samples::most_bytes)) {
      all_.push_back(all_.size());
      sample values = run(original, all_.back(), nothing);
      std::erase_if(pins, [&](const auto& each) { return !values.contains(each.first); });
      for (const auto& [name, each] : values) {
        if (!own_ && !each.bytes.empty() && !has_number[name]) has_number[name] = holds_a_number(each);
      }
      expected_.add(std::move(values));
    }
    for (const auto& [name, has] : has_number) {
      if (!has) fail("the float model gives only NaN for ", in_quotes(name), "; look at its weights and the samples");
    }
    pins_ = std::move(pins);
  }

  /// Runs `candidate` on all the samples that are checked.
  measurement measure(const model& candidate) { return measure(candidate, all_); }

  /// Judges by the value that is worst in `known`, on the samples with most of its noise. One tells enough if all have
  /// the same, and the more it varies the more are needed. A model that draws must take the first samples.
  estimator estimator_for(const standard& wanted, const measurement& known) {
    const std::string* name = wanted.worst(known.summary);
    const std::vector<difference> parts = name != nullptr ? known.by_sample.at(*name) : std::vector<difference>();
    const auto count = static_cast<double>(parts.size());
    const double loss = wanted.loss(known.summary);
    const double mean = total(parts).noise / std::max(count, 1.0);
    estimator whole{[this, &wanted](const model& candidate) { return wanted.loss(measure(candidate).summary); }};
    if (parts.size() != all_.size() || !std::isnormal(mean) || !std::isfinite(loss)) return whole;

    double variance = 0;
    for (const difference& part : parts) variance += std::pow((part.noise / mean) - 1, 2) / count;
    const auto needed = static_cast<std::size_t>(std::clamp((10 * std::sqrt(variance)) - 1, 1.0, 16.0));
    std::vector<std::size_t> noisiest = all_;
    if (!draws_) std::ranges::stable_sort(noisiest, std::greater{}, [&](std::size_t at) { return parts[at].noise; });
    noisiest.resize(std::min(all_.size(), needed));
    double noise = 0;
    for (const std::size_t at : noisiest) noise += parts[at].noise;
    if (!(noise > 0)) return whole;
    return {[this, noisiest, name, gain = loss / noise](const model& candidate) {
              return total(measure(candidate, noisiest, name).by_sample[*name]).noise * gain;
            },
            needed > 8};
  }

  /// Gives the loss of a model with further inputs, on as few samples as give a steady one. It refers to `candidate`.
  std::function<double(sample)> feeder_for(const model& candidate) {
    constexpr std::size_t enough_bytes = std::size_t{1} << 14U;
    std::vector<std::size_t> places = all_;
    const std::size_t steady = divide_up(enough_bytes * all_.size(), std::max<std::size_t>(expected_.bytes(), 1));
    if (!own_ && !draws_) places.resize(std::min({all_.size(), steady, std::size_t{8}}));
    // Only a new session repeats the draws.
    return [this, places, &candidate, tried = draws_ ? opened() : open(candidate)](sample fed) {
      return floors_.loss(measure(tried.session ? tried : open(candidate), places, std::move(fed)).summary);
    };
  }

  [[nodiscard]] std::size_t runs() const { return runs_; }
  [[nodiscard]] const pin_set& pins() const { return pins_; }

 private:
  struct opened {
    std::shared_ptr<runner::session> session;
    std::vector<probe> probes;
    /// `pinned_model::inputs`
    std::map<std::string, std::string> pinned;
  };

  static difference total(const std::vector<difference>& parts) {
    difference sum;
    for (const difference& part : parts) sum.merge(part);
    return sum;
  }

  measurement measure(const model& candidate, const std::vector<std::size_t>& places,
                      const std::string* only = nullptr) {
    return measure(with_context([] { return "the check of the quantized model, which --effort fast skips"; },
                                [&] { return open(candidate, only); }),
                   places);
  }

  measurement measure(const opened& tried, const std::vector<std::size_t>& places, sample fed = {}) {
    measurement found{{.samples = places.size(), .runs = ++runs_}};
    for (const auto& [name, input] : tried.pinned) found.summary.pinned.push_back(name);
    std::map<std::string, row_noise> rows;
    double loss = 0;
    for (const std::size_t at : places) {
      const sample expected = expected_.get(at);
      for (const auto& [name, input] : tried.pinned)
        fed[input] = array::of(element_type::float32, expected.at(name).dims, floats_of(expected.at(name)));
      const sample actual = run(tried, at, fed);
      if (actual.empty() && !expected.empty())
        fail(in_quotes(expected.begin()->first), " cannot be checked while its reader is quantized; exclude that node");
      if (own_) loss += own_(samples_.index(at), expected, actual);
      for (const auto& [name, values] : expected) {
        if (!own_ && actual.contains(name)) found.by_sample[name].push_back(rows[name].add(values, actual.at(name)));
      }
    }
    for (const auto& [name, parts] : found.by_sample) {
      found.summary.sqnr[name] = total(parts).sqnr();
      // A model that predicts lengths and gives one row, such as a sound, gives no scores to decide by.
      if (pins_.empty() || rows[name].rows > static_cast<double>(parts.size()))
        found.row_sqnr[name] = rows[name].sqnr(total(parts));
    }
    if (own_) found.summary.loss = loss / static_cast<double>(places.size());
    return found;
  }

  /// With `only`, other values may be missing from its runs.
  opened open(model source, const std::string* only = nullptr) {
    fix_seeds(source);
    auto [indexed, pinned] = pinned_model(std::move(source), pins_);
    draws_ = draws(indexed);
    if (only != nullptr && !pinned.empty()) indexed = cut_down_to(std::move(indexed), *only);
    std::vector<probe> probes;
    for (const auto& [name, least] : floors_.min_sqnr) {
      const value_id id = indexed.find(0, name);
      if (id != none && !indexed.is_output(id)) probes.push_back({name});
    }
    poll_();
    return {engine_.open(indexed.model(), probes), probes, std::move(pinned)};
  }

  /// The values to compare, for a place among the checked samples. `fed` is lent to the sample, and not copied.
  sample run(const opened& tried, std::size_t at, sample& fed) const {
    poll_();
    sample seen;
    const observer keep = [&](std::size_t probe, std::span<const float> values, const shape& dims) {
      seen[tried.probes.at(probe).tensor] = array::of(element_type::float32, dims, values);
    };
    sample inputs = samples_.get(at);
    sample outputs = with_context([&] { return samples_.name(at); },
                                  [&] {
                                    check_sample(inputs);
                                    for (auto& [name, values] : fed) inputs[name] = std::move(values);
                                    return tried.session->run(inputs, keep);
                                  });
    for (auto& [name, values] : fed) values = std::move(inputs.extract(name).mapped());
    if (!own_) drop_caches(inputs, outputs);
    for (auto& [name, values] : outputs) {
      const bool is_real = is_quantizable(values.type) || values.type == element_type::float64;
      if (own_ || (is_real && floors_.min_sqnr.contains(name))) seen[name] = std::move(values);
    }
    return seen;
  }

  const standard& floors_;
  pin_set pins_;
  metric own_;
  const runner& engine_;
  std::function<void()> poll_;
  checked_samples samples_;
  spool expected_;
  std::vector<std::size_t> all_;
  /// The model draws random numbers, so a sample's outputs depend on the samples before it.
  bool draws_ = false;
  std::size_t runs_ = 0;
};

}  // namespace onnxq::detail
