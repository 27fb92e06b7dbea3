// The progress bar.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <iostream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "os.hpp"

namespace cli {

/// A progress callback, to pass by `std::ref`. While it lives, Ctrl-C and kill cancel the work at its next call.
class progress {
 public:
  progress(std::string label, bool quiet) : label_(std::move(label)), visible_(!quiet && stderr_is_terminal()) {}

  progress(const progress&) = delete;
  progress& operator=(const progress&) = delete;

  ~progress() {
    if (shown_) std::cerr << '\n';
  }

  /// Starts a new line if the label is a new one.
  void operator()(std::string_view label, std::size_t done, std::size_t total) {
    if (label != label_ && std::exchange(shown_, false)) std::cerr << '\n';
    label_ = label;
    (*this)(done, total);
  }

  /// With a total of 0, it shows a count.
  void operator()(std::size_t done, std::size_t total) {
    if (held_signals::any()) throw std::runtime_error("interrupted");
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

  held_signals held_;
  std::string label_;
  bool visible_;
  bool shown_ = false;
  clock::time_point last_;
};

}  // namespace cli
