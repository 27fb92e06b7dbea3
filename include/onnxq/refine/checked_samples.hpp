// The samples that a check runs again and again.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "onnxq/refine/spool.hpp"

namespace onnxq::detail {

/// All samples in their order, or some in an order of which every beginning is spread over them all. An archive can
/// only be read forwards and images are slow to decode, so those are read once, and wait on disk while they fit
/// `most_bytes`.
class checked_samples {
 public:
  static constexpr std::size_t most_bytes = std::size_t{1} << 30U;

  checked_samples(const sample_set& samples, bool all, const std::function<void()>& poll) : samples_(samples) {
    constexpr std::size_t most_samples = 64;
    auto step = all ? 1 : static_cast<std::size_t>(0.618034 * static_cast<double>(samples.count));
    while (std::gcd(step, samples.count) != 1) ++step;
    while (size() < samples.count && (all || size() < most_samples)) indices_.push_back(size() * step % samples.count);
    if (all) return;
    for (const std::size_t index : std::set(indices_.begin(), indices_.end())) {
      if (kept_.bytes() >= most_bytes) break;
      poll();
      places_[index] = kept_.size();
      kept_.add(samples.get(index));
    }
  }

  [[nodiscard]] std::size_t size() const { return indices_.size(); }

  /// The index among all samples.
  [[nodiscard]] std::size_t index(std::size_t at) const { return indices_[at]; }

  [[nodiscard]] std::string name(std::size_t at) const { return samples_.name(index(at)); }

  [[nodiscard]] sample get(std::size_t at) const {
    const auto found = places_.find(index(at));
    return found != places_.end() ? kept_.get(found->second) : samples_.get(index(at));
  }

 private:
  const sample_set& samples_;
  std::vector<std::size_t> indices_;
  spool kept_;
  /// In `kept_`, by index.
  std::map<std::size_t, std::size_t> places_;
};

}  // namespace onnxq::detail
