// A lazy transpose or slice of another source.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "onnxq/core/shape.hpp"
#include "onnxq/model/source.hpp"

namespace onnxq::detail {

/// The distance in elements between neighbours along each axis of a row-major tensor.
inline shape strides_of(const shape& dims) {
  shape strides(dims.size(), 1);
  for (std::size_t axis = dims.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * dims[axis - 1];
  return strides;
}

/// Element (i, j, ...) is element start + i * strides[0] + j * strides[1] + ... of `base`.
class strided_source final : public source {
 public:
  strided_source(source_ptr base, std::size_t element_size, std::int64_t start, const shape& dims, const shape& strides)
      : base_(std::move(base)), element_size_(static_cast<std::int64_t>(element_size)), start_(start) {
    const shape steps = strides_of(dims);
    for (std::size_t at = 0; at < dims.size(); ++at) {
      if (dims[at] == 1) continue;
      if (!axes_.empty() && axes_.back().from == strides[at] * dims[at]) {  // the two axes run on as one
        axes_.back() = {axes_.back().count * dims[at], strides[at], steps[at]};
      } else {
        axes_.push_back({dims[at], strides[at], steps[at]});
      }
    }
    if (axes_.empty()) axes_.push_back({1, 1, 1});
  }

  /// True if the axes come in another order than in the base.
  [[nodiscard]] bool transposes() const {
    return !std::ranges::is_sorted(axes_, std::greater{}, [](const axis& along) { return std::abs(along.from); });
  }

  /// Cuts the flat range into boxes, each of whole steps along one axis.
  void read(std::size_t offset, std::span<std::byte> out) const override {
    buffer<std::byte> scratch;
    std::int64_t first = static_cast<std::int64_t>(offset) / element_size_;
    const std::int64_t last = first + (std::ssize(out) / element_size_);
    for (std::byte* to = out.data(); first < last;) {
      const auto top =
          std::ranges::find_if(axes_, [&](const axis& a) { return first % a.to == 0 && a.to <= last - first; });
      std::vector<axis> box(top, axes_.end());
      box.front().count = std::min((last - first) / top->to, top->count - (first / top->to % top->count));
      std::int64_t from = start_;
      for (const axis& along : axes_) from += first / along.to % along.count * along.from;
      gather(box, from, to, scratch);
      first += box.front().count * top->to;
      to += box.front().count * top->to * element_size_;
    }
  }

 private:
  /// The elements that can be copied in the time that one more read takes.
  static constexpr std::int64_t read_cost = 2048;

  struct axis {
    std::int64_t count, from, to;  // the strides are those in the base and in the result

    [[nodiscard]] std::int64_t reach() const { return (count - 1) * from; }
  };

  /// Reads the stretch of the base that covers `box` if it is short and has no wide gaps; otherwise halves the box.
  void gather(std::vector<axis>& box, std::int64_t from, std::byte* to, buffer<std::byte>& scratch) const {
    std::int64_t count = 1;
    std::int64_t span = 1;
    std::int64_t lowest = from;
    bool contiguous = true;
    for (const axis& along : box) {
      count *= along.count;
      span += std::abs(along.reach());

      lowest += std::min<std::int64_t>(along.reach(), 0);
      contiguous = contiguous && (along.count == 1 || along.from == along.to);
    }
    if (contiguous && span == count) return base_->read(bytes(from), {to, bytes(count)});
    axis& widest = *std::ranges::max_element(box, {}, [](const axis& along) { return std::abs(along.reach()); });
    const std::int64_t gap = std::abs(widest.from) - (span - std::abs(widest.reach()));  // between its steps
    if (span <= 65536 && gap <= read_cost) {
      std::byte* stretch = scratch.reserve(bytes(span));
      base_->read(bytes(lowest), {stretch, bytes(span)});
      return scatter(box, stretch + bytes(from - lowest), to);
    }
    const std::int64_t whole = widest.count;
    const std::int64_t half = whole / 2;
    widest.count = half;
    gather(box, from, to, scratch);
    widest.count = whole - half;
    gather(box, from + (half * widest.from), to + bytes(half * widest.to), scratch);
    widest.count = whole;
  }

  void scatter(std::span<const axis> box, const std::byte* from, std::byte* to) const {
    const axis& along = box.front();
    for (std::int64_t at = 0; at < along.count; ++at) {
      const std::byte* source = from + (at * along.from * element_size_);
      std::byte* target = to + (at * along.to * element_size_);
      if (box.size() > 1) {
        scatter(box.subspan(1), source, target);
      } else if (element_size_ == 4) {
        std::memcpy(target, source, 4);  // a constant size compiles to one move
      } else {
        std::memcpy(target, source, bytes(1));
      }
    }
  }

  [[nodiscard]] std::size_t bytes(std::int64_t count) const { return static_cast<std::size_t>(count * element_size_); }

  source_ptr base_;
  std::int64_t element_size_;
  std::int64_t start_;
  std::vector<axis> axes_;
};

}  // namespace onnxq::detail
