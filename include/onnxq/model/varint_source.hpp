// Values in a TensorProto's int32_data or int64_data, where protobuf stores each as a varint.
#pragma once

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "onnxq/model/source.hpp"

namespace onnxq::detail {

/// Varints have no fixed position, so one pass notes where every `stride`th starts, and reads decode from there.
class varint_source final : public source {
 public:
  /// Each varint gives `width` bytes.
  varint_source(source_ptr encoded, std::size_t size, std::size_t width) : encoded_(std::move(encoded)), width_(width) {
    std::vector<std::byte> window(std::min<std::size_t>(size, std::size_t{1} << 18U));
    for (std::size_t start = 0; start < size; start += window.size()) {
      const auto bytes = std::span(window).first(std::min(window.size(), size - start));
      encoded_->read(start, bytes);
      for (std::size_t at = 0; at < bytes.size();) {
        // No more values than bytes end in a stretch, so this one cannot pass the next mark.
        const auto stretch = bytes.subspan(at, std::min(stride - (count_ % stride), bytes.size() - at));
        count_ +=
            static_cast<std::size_t>(std::ranges::count_if(stretch, [](std::byte b) { return b < std::byte{0x80}; }));
        at += stretch.size();
        if (count_ == starts_.size() * stride) starts_.push_back(start + at);
      }
    }
    starts_.push_back(size);
  }

  [[nodiscard]] std::size_t count() const { return count_; }

  void read(std::size_t offset, std::span<std::byte> out) const override {
    const std::size_t first = offset / width_;
    const std::size_t last = first + (out.size() / width_);
    const std::size_t start = starts_[first / stride];
    std::vector<std::uint8_t> bytes(starts_[divide_up(last, stride)] - start);
    encoded_->read(start, std::as_writable_bytes(std::span(bytes)));
    google::protobuf::io::CodedInputStream stream(bytes.data(), static_cast<int>(bytes.size()));
    for (std::size_t index = first / stride * stride; index < last; ++index) {
      std::uint64_t value = 0;
      if (!stream.ReadVarint64(&value)) fail("a tensor's list of integers is corrupt");
      if (index >= first) std::memcpy(&out[width_ * (index - first)], &value, width_);
    }
  }

 private:
  static constexpr std::size_t stride = 4096;

  source_ptr encoded_;
  std::size_t width_;
  std::vector<std::size_t> starts_{0};
  std::size_t count_ = 0;
};

}  // namespace onnxq::detail
