// How long calls tell of their progress, and how they are cancelled.
#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <stdexcept>
#include <tuple>
#include <type_traits>
#include <utility>

namespace onnxq {

/// Receives the work done and the work in all. Calls come from worker threads, one at a time, and are repeated with
/// the same numbers during a long step. Throwing from it cancels the work, and the exception reaches the caller.
using progress_callback = std::function<void(std::size_t done, std::size_t total)>;

namespace detail {

/// Repeats the last report of a call while its threads read weights. Every pass over a weight can thus be cancelled,
/// within any one tensor, without knowing of it.
class heartbeat {
 public:
  /// The bytes that one thread reads between two beats.
  static constexpr std::size_t interval = std::size_t{8} << 20U;

  /// While it lives, this thread works for `owner`, which may be null.
  class scope {
   public:
    explicit scope(heartbeat* owner) : outer_(std::exchange(current_, owner)) {}
    scope(const scope&) = delete;
    scope& operator=(const scope&) = delete;
    ~scope() { current_ = outer_; }

   private:
    heartbeat* outer_;
  };

  explicit heartbeat(std::function<void()> tell) : tell_(std::move(tell)) {}

  static heartbeat* current() { return current_; }

  /// Counts bytes that this thread has read, or other work of that cost.
  static void count(std::size_t bytes) {
    counted_ += bytes;
    if (current_ != nullptr && counted_ >= interval) current_->beat([] {});
  }

  /// Runs `update` and reports. Once the callback has thrown, it is not called again and every beat throws.
  template <class Update>
  void beat(const Update& update) {
    counted_ = 0;
    const std::scoped_lock lock(mutex_);
    const scope outside(nullptr);  // the callback may use the library too
    update();
    try {
      if (!cause_) tell_();
    } catch (...) {
      cause_ = std::current_exception();
    }
    if (cause_) throw std::runtime_error("cancelled");  // not an `error`, which some passes recover from
  }

  /// Returns `work()`, or throws what the callback threw, whatever the passes and the runtime made of it.
  template <class Work>
  auto run(const Work& work) {
    const scope inside(this);
    counted_ = 0;
    try {
      auto result = work();
      if (!cause_) return result;
    } catch (...) {
      if (!cause_) throw;
    }
    std::rethrow_exception(cause_);
  }

 private:
  static inline thread_local heartbeat* current_ = nullptr;
  static inline thread_local std::size_t counted_ = 0;
  std::function<void()> tell_;
  std::mutex mutex_;
  std::exception_ptr cause_;
};

/// Returns `work(report)`, where `report` leads to `progress`. A heartbeat repeats the last report, or before the first
/// one `last`. Without a callback, the heartbeat of an outer call goes on.
template <class Work, class... Report>
auto cancellable(const std::function<void(Report...)>& progress, std::type_identity_t<std::tuple<Report...>> last,
                 const Work& work) {
  if (!progress) return work(progress);
  heartbeat pulse([&] { std::apply(progress, last); });
  const std::function<void(Report...)> report = [&](Report... now) { pulse.beat([&] { last = {now...}; }); };
  return pulse.run([&] { return work(report); });
}

}  // namespace detail
}  // namespace onnxq
