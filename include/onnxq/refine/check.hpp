// Runs quantized models on samples, and measures how far they are from the float model.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <iomanip>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/refine/difference.hpp"
#include "onnxq/refine/draft.hpp"
#include "onnxq/refine/gather.hpp"
#include "onnxq/refine/spool.hpp"

namespace onnxq {

/// What quantizing costs on the sample with that index, from the outputs of the float and the quantized model. It
/// should be 0 if they are equal: say, 1 for a label that is lost and -1 for one that is gained.
using metric = std::function<double(std::size_t index, const sample& expected, const sample& actual)>;

namespace detail {

/// The numbers below `count`, in an order of which every beginning is spread over them all.
inline std::size_t spread_index(std::size_t at, std::size_t count) {
  auto step = static_cast<std::size_t>(0.618034 * static_cast<double>(count));
  while (std::gcd(step, count) != 1) ++step;
  return at * step % count;
}

/// What a result must meet.
struct criterion {
  /// For values of the main graph, the most noise as a share of their power.
  std::map<std::string, double> limits;
  /// If there is one, it alone counts.
  metric own = {};
  double max_loss = 0;
};

class checker {
 public:
  /// `poll` is called before each inference.
  checker(const model& reference, criterion wanted, const runner& engine, const sample_set& samples,
          std::function<void()> poll)
      : wanted_(std::move(wanted)), engine_(engine), samples_(samples), poll_(std::move(poll)) {
    if (wanted_.own) wanted_.limits.clear();
    const auto run = open(reference);
    while (expected_.size() < samples.count &&
           (wanted_.own || (expected_.size() < most_samples && expected_.bytes() < most_bytes))) {
      all_.push_back(expected_.size());
      expected_.add(run(all_.back()));
    }
  }

  /// The most loss that passes.
  [[nodiscard]] double limit() const { return wanted_.own ? wanted_.max_loss : 1; }

  /// The caller's, or else the noise of the worst value over its limit.
  [[nodiscard]] double loss_of(const check_report& found) const {
    return found.loss.value_or(found.sqnr.empty() ? 0 : excess(worst_of(found), found));
  }

  [[nodiscard]] bool passes(const check_report& found) const { return loss_of(found) <= limit(); }

  /// The loss and its limit, for a message.
  [[nodiscard]] std::string describe(const check_report& found) const {
    std::ostringstream text;
    text << std::setprecision(3);
    if (found.loss) {
      text << "the metric may lose " << limit() << ", and loses " << *found.loss;
    } else {
      const std::string& name = worst_of(found);
      text << in_quotes(name) << " must keep " << -10 * std::log10(wanted_.limits.at(name))
           << " dB of signal to noise (--min-sqnr), and has " << found.sqnr.at(name);
    }
    return text.str();
  }

  /// Runs `candidate` on all the samples that are checked.
  check_report measure(const model& candidate) {
    const trial found = compare(candidate, all_);
    check_report result{.samples = all_.size(), .loss = found.loss, .runs = runs_};
    for (const auto& [name, by_sample] : found.values) result.sqnr[name] = total(by_sample).sqnr();
    if (!wanted_.own && !draws_ && !result.sqnr.empty()) focus_on(worst_of(result), found, loss_of(result));
    return result;
  }

  /// The loss of `candidate`, judged by the samples that had the most noise in the last `measure`.
  double estimate(const model& candidate) {
    if (!focus_) return loss_of(measure(candidate));
    const trial found = compare(candidate, focus_->samples);
    return found.values.contains(focus_->name) ? total(found.values.at(focus_->name)).noise * focus_->gain : 0;
  }

  /// True if the last loss came from a few of the samples, or may have.
  [[nodiscard]] bool is_erratic() const { return !focus_ || focus_->samples.size() > 8; }

  [[nodiscard]] std::size_t runs() const { return runs_; }

 private:
  struct trial {
    std::map<std::string, std::vector<difference>> values;
    std::optional<double> loss;
  };

  struct focus {
    std::string name;
    std::vector<std::size_t> samples;
    /// From their noise to the loss.
    double gain;
  };

  static difference total(const std::vector<difference>& parts) {
    difference sum;
    for (const difference& part : parts) sum = {sum.signal + part.signal, sum.noise + part.noise};
    return sum;
  }

  [[nodiscard]] double excess(const std::string& name, const check_report& found) const {
    return std::pow(10, -found.sqnr.at(name) / 10) / wanted_.limits.at(name);
  }

  [[nodiscard]] const std::string& worst_of(const check_report& found) const {
    return std::ranges::max_element(found.sqnr, {}, [&](const auto& entry) { return excess(entry.first, found); })
        ->first;
  }

  /// Two samples tell enough if all have the same noise, and the more it varies the more are needed.
  void focus_on(const std::string& name, const trial& found, double loss) {
    focus_.reset();
    const std::vector<difference>& parts = found.values.at(name);
    const double mean = total(parts).noise / static_cast<double>(parts.size());
    if (parts.size() != all_.size() || !std::isnormal(mean) || !std::isfinite(loss)) return;
    double variance = 0;
    for (const difference& part : parts)
      variance += std::pow((part.noise / mean) - 1, 2) / static_cast<double>(parts.size());
    std::vector<std::size_t> noisiest = all_;
    std::ranges::stable_sort(noisiest, std::greater{}, [&](std::size_t at) { return parts[at].noise; });
    noisiest.resize(std::min(all_.size(), static_cast<std::size_t>(std::clamp(12 * std::sqrt(variance), 2.0, 16.0))));
    double noise = 0;
    for (const std::size_t at : noisiest) noise += parts[at].noise;
    focus_ = {name, std::move(noisiest), loss / noise};
  }

  trial compare(const model& candidate, const std::vector<std::size_t>& places) {
    ++runs_;
    const auto run = open(candidate);
    trial found;
    for (const std::size_t at : places) {
      const sample actual = run(at);
      const sample expected = expected_.get(at);
      if (wanted_.own) {
        const double loss = wanted_.own(spread_index(at, samples_.count), expected, actual);
        found.loss = found.loss.value_or(0) + (loss / static_cast<double>(places.size()));
        continue;
      }
      for (const auto& [name, values] : expected) {
        if (const auto other = actual.find(name); other != actual.end())
          found.values[name].emplace_back().add(floats_of(values), values.dims, floats_of(other->second),
                                                other->second.dims);
      }
    }
    return found;
  }

  static constexpr std::size_t most_samples = 64;
  static constexpr std::size_t most_bytes = std::size_t{1} << 30U;

  static std::vector<float> floats_of(const array& values) {
    return tensor{values.type, values.dims, in_memory(std::span(values.bytes))}.floats();
  }

  /// With a seed, every session draws the same numbers for the same run of samples.
  void fix_seed(proto::NodeProto& node) {
    if (!is_one_of(node, {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli",
                          "Multinomial"}))
      return;
    set_attribute(node, "seed", 1.0F);
    draws_ = true;
  }

  /// A function from a place among the checked samples to the values to compare.
  std::function<sample(std::size_t)> open(model source) {
    for_each_node(*source.skeleton.mutable_graph()->mutable_node(), [&](proto::NodeProto& node) { fix_seed(node); });
    const graph indexed(std::move(source));
    std::vector<probe> probes;
    for (const auto& [name, limit] : wanted_.limits) {
      const value_id id = indexed.find(0, name);
      const auto is_output = [](const graph::use& use) { return use.node == none && use.scope == 0; };
      if (id != none && std::ranges::none_of(indexed.values()[id].uses, is_output)) probes.push_back({name});
    }
    poll_();
    const std::shared_ptr session = engine_.open(indexed.model(), probes);
    return [this, session, probes](std::size_t at) {
      poll_();
      sample seen;
      sample outputs = run_sample(*session, samples_, spread_index(at, samples_.count),
                                  [&](std::size_t probe, std::span<const float> values, const shape& dims) {
                                    seen[probes.at(probe).tensor] = array::of(element_type::float32, dims, values);
                                  });
      for (auto& [name, values] : outputs) {
        const bool is_real = is_quantizable(values.type) || values.type == element_type::float64;
        if (wanted_.own || (is_real && wanted_.limits.contains(name))) seen[name] = std::move(values);
      }
      return seen;
    };
  }

  criterion wanted_;
  const runner& engine_;
  const sample_set& samples_;
  std::function<void()> poll_;
  spool expected_;
  std::vector<std::size_t> all_;
  std::optional<focus> focus_;
  /// The model draws random numbers, so a sample's outputs depend on the samples before it.
  bool draws_ = false;
  std::size_t runs_ = 0;
};

}  // namespace detail
}  // namespace onnxq
