// Reads a source in large windows, for those that are costly to read in small parts.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "onnxq/model/source.hpp"

namespace onnxq::detail {

/// A few rows of a transposed tensor are spread over all of the original, so each read of them costs about as much as
/// one of many rows. Each thread therefore keeps the last windows that it read, of whichever sources.
class window_source final : public source {
 public:
  static constexpr std::size_t window_size = std::size_t{4} << 20U;

  window_source(source_ptr base, std::size_t size) : base_(std::move(base)), size_(size) {}

  void read(std::size_t offset, std::span<std::byte> out) const override {
    while (!out.empty()) {
      const auto held = std::span(window_at(offset / window_size)).subspan(offset % window_size);
      const std::size_t count = std::min(held.size(), out.size());
      std::copy_n(held.begin(), count, out.begin());
      out = out.subspan(count);
      offset += count;
    }
  }

 private:
  struct window {
    std::pair<std::size_t, std::size_t> key;  // a source's serial number and an index in it
    std::vector<std::byte> bytes;
  };

  [[nodiscard]] const std::vector<std::byte>& window_at(std::size_t index) const {
    thread_local std::array<window, 3> recent;  // the latest first
    const auto key = std::pair(serial_, index);
    auto* found = std::ranges::find(recent, key, &window::key);
    if (found == recent.end()) {
      window filled{key, std::exchange(recent.back(), {}).bytes};
      filled.bytes.resize(std::min(window_size, size_ - (index * window_size)));
      base_->read(index * window_size, filled.bytes);  // the base may use windows too
      found = &(recent.back() = std::move(filled));
    }
    std::rotate(recent.data(), found, found + 1);
    return recent.front().bytes;
  }

  static inline std::atomic<std::size_t> last_serial = 0;
  source_ptr base_;
  std::size_t size_;
  std::size_t serial_ = ++last_serial;
};

}  // namespace onnxq::detail
