// The progress line, and stopping cleanly on a signal.
#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <iostream>
#include <stdexcept>

namespace cli {

/// While it lives, Ctrl-C and kill cancel the writing, so that its temporary files are removed. The signal then takes
/// its usual effect.
class progress {
 public:
  explicit progress(bool quiet) : visible_(!quiet && ::isatty(STDERR_FILENO) != 0) {
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
      if (std::signal(number, [](int caught) { pending = caught; }) == SIG_IGN) std::signal(number, SIG_IGN);
    }
    std::signal(SIGXFSZ, SIG_IGN);  // a file size limit becomes an error from write
  }

  progress(const progress&) = delete;
  progress& operator=(const progress&) = delete;

  ~progress() {
    if (shown_) std::cerr << "\r\033[K";
    if (pending == 0) return;
    std::signal(pending, SIG_DFL);
    std::raise(pending);
  }

  void update(std::size_t done, std::size_t total) {
    if (pending != 0) throw std::runtime_error("interrupted");
    if (!visible_ || clock::now() - last_ < std::chrono::milliseconds(100)) return;
    last_ = clock::now();
    shown_ = true;
    std::cerr << "\rwriting " << (100 * done / total) << '%';
  }

 private:
  using clock = std::chrono::steady_clock;

  static inline std::atomic<int> pending = 0;
  bool visible_;
  bool shown_ = false;
  clock::time_point last_ = clock::now();
};

}  // namespace cli
