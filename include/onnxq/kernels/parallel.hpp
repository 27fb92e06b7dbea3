// A parallel loop.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "onnxq/core/progress.hpp"

namespace onnxq::detail {

/// The threads to use when a caller asks for `requested`; 0 means one per core.
inline std::size_t thread_count(std::size_t requested) {
  return requested > 0 ? requested : std::max(1U, std::thread::hardware_concurrency());
}

/// Calls `body(index, worker)` for each index below `count`, where `worker` is below min(threads, count) and no two
/// calls with one `worker` overlap. An exception stops the loop; that of the lowest index is rethrown.
inline void parallel_for(std::size_t count, std::size_t threads,
                         const std::function<void(std::size_t index, std::size_t worker)>& body) {
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  std::size_t failed_index = count;
  const auto work = [&, pulse = heartbeat::current()](std::size_t worker) {
    const heartbeat::scope helping(pulse);
    for (std::size_t index = next++; index < count; index = next++) {
      try {
        body(index, worker);
      } catch (...) {
        next = count;
        const std::scoped_lock lock(mutex);
        if (index < failed_index) failure = std::current_exception();
        failed_index = std::min(failed_index, index);
      }
    }
  };
  std::vector<std::thread> helpers;
  helpers.reserve(std::min(threads, count));
  try {
    for (std::size_t worker = 1; worker < std::min(threads, count); ++worker) helpers.emplace_back(work, worker);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the threads that did start do all the work
  }
  work(0);
  for (auto& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
}

/// Threads that wait for this one, as a runtime's do while a tensor is observed. They are on offer while this lives.
class lent_threads {
 public:
  /// Calls the function for each index below the number. That must not throw.
  using loop = std::function<void(std::size_t, const std::function<void(std::size_t)>&)>;

  const std::size_t count;
  const loop run;

  lent_threads(std::size_t threads, loop each)
      : count(threads), run(std::move(each)), outer_(std::exchange(slot(), this)) {}
  lent_threads(const lent_threads&) = delete;
  lent_threads& operator=(const lent_threads&) = delete;
  ~lent_threads() { slot() = outer_; }

  /// Null if there are none.
  static const lent_threads* current() { return slot(); }

 private:
  static const lent_threads*& slot() {
    thread_local const lent_threads* offered = nullptr;
    return offered;
  }

  const lent_threads* outer_;
};

}  // namespace onnxq::detail
