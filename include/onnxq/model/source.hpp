// Where the bytes of a tensor come from.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "onnxq/core/element_type.hpp"
#include "onnxq/core/progress.hpp"
#include "onnxq/kernels/codec.hpp"
#include "onnxq/kernels/tiler.hpp"
#include "onnxq/model/file.hpp"

namespace onnxq::detail {

/// Immutable bytes that any thread may read by position. Lazy sources expect whole elements.
class source {
 public:
  virtual ~source() = default;

  virtual void read(std::size_t offset, std::span<std::byte> out) const = 0;

  /// The same for all sources whose `read_floats` give the same values.
  [[nodiscard]] virtual const source* identity() const { return this; }

  /// Reads elements of a float `type` as float32.
  virtual void read_floats(element_type type, std::size_t first, std::span<float> out) const {
    switch (type) {
      case element_type::float32: return read(first * sizeof(float), std::as_writable_bytes(out));
      case element_type::float16: return read_as<float16>(first, out);
      case element_type::bfloat16: return read_as<bfloat16>(first, out);
      case element_type::float64: return read_as<double>(first, out);
      default: fail(name_of(type), " is not a float type");
    }
  }

 private:
  template <class T>
  void read_as(std::size_t first, std::span<float> out) const {
    buffer<T> scratch;
    const std::span stored(scratch.reserve(out.size()), out.size());
    read(first * sizeof(T), std::as_writable_bytes(stored));
    if constexpr (source_float<T>) {
      as_floats(stored.data(), stored.size(), out.data());
    } else {
      std::ranges::transform(stored, out.begin(), [](T value) { return static_cast<float>(value); });
    }
  }
};

using source_ptr = std::shared_ptr<const source>;

/// Owns a contiguous container.
template <class Container>
class memory_source final : public source {
 public:
  explicit memory_source(Container values) : values_(std::move(values)) {}

  void read(std::size_t offset, std::span<std::byte> out) const override {
    heartbeat::count(out.size());
    std::ranges::copy(std::as_bytes(std::span(values_)).subspan(offset, out.size()), out.begin());
  }

 private:
  Container values_;
};

template <class Container>
source_ptr in_memory(Container values) {
  return std::make_shared<const memory_source<Container>>(std::move(values));
}

class file_source final : public source {
 public:
  explicit file_source(std::shared_ptr<const input_file> file) : file_(std::move(file)) {}

  void read(std::size_t offset, std::span<std::byte> out) const override {
    heartbeat::count(out.size());
    file_->read(offset, out);
  }

 private:
  std::shared_ptr<const input_file> file_;
};

/// Another source from `start` on.
class offset_source final : public source {
 public:
  offset_source(source_ptr whole, std::size_t start) : whole_(std::move(whole)), start_(start) {}

  void read(std::size_t offset, std::span<std::byte> out) const override { whole_->read(start_ + offset, out); }

 private:
  source_ptr whole_;
  std::size_t start_;
};

}  // namespace onnxq::detail
