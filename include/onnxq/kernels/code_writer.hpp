// Writes codes by position, from any thread and in any order.
#pragma once

#include <cstddef>
#include <functional>
#include <mutex>
#include <span>
#include <unordered_map>
#include <utility>

#include "onnxq/core/element_type.hpp"
#include "onnxq/kernels/codec.hpp"

namespace onnxq::detail {

/// Receives bytes at an offset. Several threads may call it at once, for ranges that do not overlap.
using byte_sink = std::function<void(std::size_t offset, std::span<const std::byte> bytes)>;

/// Turns unpacked codes into the bytes of an ONNX tensor of `total` elements.
class code_writer {
 public:
  code_writer(byte_sink sink, element_type type, std::size_t total)
      : sink_(std::move(sink)), type_(type), total_(total) {}

  /// Writes the elements from `first` on. It may overwrite `codes`.
  void write(std::size_t first, std::size_t count, std::byte* codes) {
    if (bits_of(type_) >= 8) {
      sink_(byte_size(type_, first), {codes, byte_size(type_, count)});
      return;
    }
    if (first % 2 == 1) {
      write_half(first++, *codes++);
      --count;
    }
    if (count % 2 == 1 && first + count < total_) {
      --count;
      write_half(first + count, codes[count]);
    }
    pack_nibbles(codes, count, codes);
    if (count > 0) sink_(first / 2, {codes, byte_size(type_, count)});
  }

 private:
  /// A byte that two tiles share is written by whichever comes second.
  void write_half(std::size_t index, std::byte code) {
    std::byte bits = index % 2 == 1 ? code << 4 : code & std::byte{15};
    const std::scoped_lock lock(mutex_);
    const auto [other, first_to_come] = halves_.try_emplace(index / 2, bits);
    if (first_to_come) return;
    bits |= other->second;
    halves_.erase(other);
    sink_(index / 2, {&bits, 1});
  }

  byte_sink sink_;
  element_type type_;
  std::size_t total_;
  std::mutex mutex_;
  std::unordered_map<std::size_t, std::byte> halves_;
};

}  // namespace onnxq::detail
