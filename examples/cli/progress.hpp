// The progress bar, and stopping cleanly on a signal.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <iostream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace cli {

/// While it lives, Ctrl-C and kill cancel the work at its next step, so that temporary files are removed. The signal
/// then takes its usual effect, as a second one does at once.
class progress {
 public:
  progress(std::string label, bool quiet) : label_(std::move(label)), visible_(!quiet && ::isatty(STDERR_FILENO) != 0) {
    for (const int number : signals) {
      if (std::signal(number, note) == SIG_IGN) std::signal(number, SIG_IGN);
    }
  }

  progress(const progress&) = delete;
  progress& operator=(const progress&) = delete;

  ~progress() {
    if (shown_) std::cerr << '\n';
    for (const int number : signals) {
      if (std::signal(number, SIG_DFL) == SIG_IGN) std::signal(number, SIG_IGN);
    }
    if (pending != 0) std::raise(pending);
  }

  /// Starts a new line if the label is a new one.
  void begin(std::string_view label) {
    if (label == label_) return;
    if (std::exchange(shown_, false)) std::cerr << '\n';
    label_ = label;
  }

  /// With a total of 0, it shows a count.
  void update(std::size_t done, std::size_t total) {
    if (pending != 0) throw std::runtime_error("interrupted");
    if (!visible_ || (shown_ && done != total && clock::now() - last_ < std::chrono::milliseconds(100))) return;
    constexpr std::size_t width = 30;
    const std::size_t percent = 100 * done / std::max<std::size_t>(total, 1);
    const std::size_t filled = width * std::min<std::size_t>(percent, 100) / 100;
    std::string line = '\r' + label_;
    line.resize(std::max<std::size_t>(line.size() + 1, 13), ' ');
    std::cerr << line + (total == 0 ? std::to_string(done)
                                    : '[' + std::string(filled, '#') + std::string(width - filled, ' ') + "] " +
                                          std::to_string(percent) + '%');
    last_ = clock::now();
    shown_ = true;
  }

 private:
  using clock = std::chrono::steady_clock;

  static void note(int number) {
    pending = number;
    std::signal(number, SIG_DFL);
  }

  static constexpr std::array signals{SIGINT, SIGTERM, SIGHUP};
  static inline std::atomic<int> pending = 0;
  std::string label_;
  bool visible_;
  bool shown_ = false;
  clock::time_point last_;
};

}  // namespace cli
