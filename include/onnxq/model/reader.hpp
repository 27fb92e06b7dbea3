// Parses a serialized model but steps over the values of its large tensors.
#pragma once

#include <google/protobuf/message.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "onnxq/model/foreign.hpp"
#include "onnxq/model/layout.hpp"
#include "onnxq/model/proto.hpp"
#include "onnxq/model/tensor.hpp"
#include "onnxq/model/varint_source.hpp"
#include "onnxq/model/wire.hpp"

namespace onnxq::detail {

/// Values that were left where they are.
struct skipped_values {
  source_ptr data;
  std::size_t bytes;
};

using skipped_map = std::unordered_map<const proto::TensorProto*, skipped_values>;

/// Protobuf does the parsing, on runs of small fields. This only finds the large messages, by reflection, and enters
/// them.
class reader {
 public:
  /// Protobuf's own limit on nested messages. A level of subgraphs takes three.
  static constexpr int max_depth = 100;

  reader(source_ptr bytes, std::size_t size) : bytes_(std::move(bytes)), size_(size) {}

  skipped_map read(proto::ModelProto& model) && {
    read_message(model, 0, size_, 0);
    return std::move(skipped_);
  }

 private:
  struct record {
    int number;
    std::size_t start, size;
  };

  void read_message(google::protobuf::Message& message, std::size_t at, std::size_t end, int depth) {
    if (depth > max_depth) fail_to_nest();
    const bool is_tensor = message.GetDescriptor() == proto::TensorProto::descriptor();
    const std::size_t start = at;
    std::size_t pending = at;
    std::vector<record> records;
    while (at < end) {
      const wire_field field = field_at(at, end);
      const std::size_t next = at + field.header + field.content;
      const bool large = field.content >= inline_limit;
      const auto* child = large ? field.as_message(*message.GetDescriptor()) : nullptr;
      if (child != nullptr || (large && is_tensor && holds_values(field.number))) {
        merge(message, pending, at, depth);
        pending = next;
        if (child == nullptr) {
          records.push_back({field.number, at + field.header, field.content});
        } else {
          const auto& fields = *message.GetReflection();
          auto* inner =
              child->is_repeated() ? fields.AddMessage(&message, child) : fields.MutableMessage(&message, child);
          read_message(*inner, at + field.header, next, depth + 1);
        }
      } else if (next - pending > (std::size_t{1} << 20U)) {
        merge(message, std::exchange(pending, next), next, depth);
      }
      at = next;
    }
    merge(message, pending, end, depth);
    if (!records.empty() && !leave_in_place(static_cast<proto::TensorProto&>(message), records)) {
      message.Clear();
      merge(message, start, end, depth);
    }
  }

  static bool holds_values(int number) {
    using tensor = proto::TensorProto;
    return number == tensor::kRawDataFieldNumber || number == tensor::kFloatDataFieldNumber ||
           number == tensor::kDoubleDataFieldNumber || holds_varints(number);
  }

  static bool holds_varints(int number) {
    return number == proto::TensorProto::kInt32DataFieldNumber || number == proto::TensorProto::kInt64DataFieldNumber;
  }

  /// Notes where the values of `header` lie, if they are in a form that can be read by position.
  bool leave_in_place(const proto::TensorProto& header, const std::vector<record>& records) {
    const element_type type = type_of(header);
    if (records.size() > 1 || header.has_raw_data() || !typed_bytes(header).empty() || bits_of(type) == 0) return false;
    const auto [number, start, size] = records.front();
    skipped_values values{std::make_shared<const offset_source>(bytes_, start), size};
    if (holds_varints(number)) {
      const std::size_t width = byte_size(type, 1);
      if (width > 8) return false;
      auto decoded = std::make_shared<const varint_source>(values.data, size, width);
      values = {decoded, width * decoded->count()};
    }
    skipped_[&header] = std::move(values);
    return true;
  }

  /// It lasts until the next call. A little more is read, for the small fields that follow.
  std::span<const std::byte> view(std::size_t at, std::size_t count) {
    if (at < window_start_ || at + count > window_start_ + window_.size()) {
      window_start_ = at;
      window_.resize(std::min(count + 2048, size_ - at));
      bytes_->read(at, window_);
    }
    return std::span(window_).subspan(at - window_start_, count);
  }

  wire_field field_at(std::size_t at, std::size_t end) {
    const std::size_t wanted = std::min(max_field_header, end - at);
    const auto field = read_field(view(at, wanted));
    if (!field) fail_at(at);
    if (field->content > end - at - field->header) {
      if (end < size_) fail_at(at);
      fail("it is truncated, or not an ONNX model: it has ", size_, " bytes, and the field at byte ", at, " needs ",
           field->content, get_it_again);
    }
    return *field;
  }

  void merge(google::protobuf::Message& message, std::size_t at, std::size_t end, int depth) {
    if (at == end) return;
    if (end - at > protobuf_limit) fail_at(at);
    const std::span bytes = view(at, end - at);
    const auto parses_within = [&](int levels) {
      google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                                    static_cast<int>(bytes.size()));
      stream.SetRecursionLimit(levels);
      return message.MergeFromCodedStream(&stream);
    };
    if (parses_within(max_depth - depth)) return;
    // Messages in a run are small, and each level takes two bytes.
    parses_within(inline_limit / 2) ? fail_to_nest() : fail_at(at);
  }

  [[noreturn]] static void fail_to_nest() {
    fail("its messages nest deeper than protobuf's limit of ", max_depth, ", so no runtime could load it");
  }

  [[noreturn]] static void fail_at(std::size_t at) {
    fail("it is truncated, corrupt or not an ONNX model: the data from byte ", at, " on is no valid protobuf",
         get_it_again);
  }

  source_ptr bytes_;
  std::size_t size_;
  std::vector<std::byte> window_;
  std::size_t window_start_ = 0;
  skipped_map skipped_;
};

}  // namespace onnxq::detail
