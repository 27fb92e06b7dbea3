// Decodes the samples that are likely to be asked for next, on other threads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <future>
#include <mutex>
#include <string>
#include <utility>

#include "onnxq/calibrate/sample.hpp"
#include "onnxq/kernels/parallel.hpp"
#include "onnxq/samples/options.hpp"

namespace onnxq::detail {

/// `Samples` has `get(index)`, and tells with `most_ahead(index, bytes)` how many may be pending with that
/// sample, if the last one had so many bytes. An error waits until its sample is asked for.
template <class Samples>
class read_ahead {
 public:
  template <class... Arguments>
  explicit read_ahead(const sample_options& options, Arguments&&... arguments)
      : samples_(std::forward<Arguments>(arguments)...),
        count_(std::min(samples_.count(), options.most())),
        depth_(options.threads == 1 ? 0 : std::min(thread_count(options.threads), most_pending)) {}

  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] std::string name(std::size_t index) const { return samples_.name(index); }

  sample get(std::size_t index) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return samples_.get(index);  // the caller has threads of its own
    sample values = take(index);
    std::size_t bytes = 0;
    for (const auto& [name, each] : values) bytes += each.bytes.size();
    // A shard takes every so many. The longer the step has held, the more is risked on it.
    const std::size_t step = index == 0 ? 1 : index - std::min(last_, index);
    steady_ = index == 0 || (step > 0 && step == step_) ? steady_ + 1 : 0;
    last_ = index;
    step_ = step;
    for (std::size_t next = (pending_.empty() ? index : pending_.back().first) + step;
         bytes <= most_bytes && next < count_ &&
         pending_.size() < std::min({depth_, steady_, samples_.most_ahead(next, bytes)});
         next += step) {
      pending_.emplace_back(next, std::async([&samples = samples_, next] { return samples.get(next); }));
    }
    return values;
  }

 private:
  static constexpr std::size_t most_pending = 4;
  static constexpr std::size_t most_bytes = std::size_t{16} << 20U;

  sample take(std::size_t index) {
    if (pending_.empty() || pending_.front().first != index) {
      pending_.clear();
      return samples_.get(index);
    }
    std::future<sample> first = std::move(pending_.front().second);
    pending_.pop_front();
    return first.get();
  }

  Samples samples_;
  std::size_t count_, depth_;
  std::mutex mutex_;
  std::size_t last_ = 0, step_ = 0, steady_ = 0;
  std::deque<std::pair<std::size_t, std::future<sample>>> pending_;
};

}  // namespace onnxq::detail
