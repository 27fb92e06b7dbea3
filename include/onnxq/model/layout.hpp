// Lays out a serialized model, with a hole for each payload, before any payload is computed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "onnxq/model/payload.hpp"
#include "onnxq/model/wire.hpp"

namespace onnxq::detail {

/// The largest message that protobuf parses.
inline constexpr std::size_t protobuf_limit = (std::size_t{1} << 31U) - 1;

/// A file as text with holes in it.
struct layout {
  struct hole {
    std::size_t at;  ///< Its place in `text`.
    std::size_t size;
    const payload* values;
  };

  std::string text;
  std::vector<hole> holes;
  std::size_t hole_bytes = 0;

  [[nodiscard]] std::size_t size() const { return text.size() + hole_bytes; }

  void add_hole(std::size_t size, const payload* values) {
    holes.push_back({text.size(), size, values});
    hole_bytes += size;
  }

  /// Keeps the memory.
  void clear() {
    text.clear();
    holes.clear();
    hole_bytes = 0;
  }

  void append(const layout& other) {
    for (const hole& each : other.holes) holes.push_back({text.size() + each.at, each.size, each.values});
    text += other.text;
    hole_bytes += other.hole_bytes;
  }
};

/// Copies serialized messages into a layout, with raw_data in place of each marker.
class splicer {
 public:
  explicit splicer(const payload_table& payloads) : payloads_(payloads) {}

  /// Corrects the lengths around the marked tensors too.
  void add(std::string_view bytes, const google::protobuf::Descriptor& type, layout& result) {
    if (&type == proto::TensorProto::descriptor()) return add_tensor(bytes, result);
    layout inner;
    while (const auto field = read_field(std::as_bytes(std::span(bytes)))) {
      const std::string_view whole = bytes.substr(0, field->header + field->content);
      const auto* message = whole.find(payload_marker) == std::string_view::npos ? nullptr : field->as_message(type);
      if (message != nullptr) {
        inner.clear();
        add(whole.substr(field->header), *message->message_type(), inner);
        result.text += field_header(field->number, inner.size());
        result.append(inner);
      } else {
        result.text += whole;
      }
      bytes.remove_prefix(whole.size());
    }
    result.text += bytes;  // unknown fields in protobuf's obsolete group form, which come last
  }

 private:
  void add_tensor(std::string_view bytes, layout& result) {
    const payload* values =
        header_.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ? payloads_.find(header_) : nullptr;
    if (values == nullptr) {
      result.text += bytes;
      return;
    }
    header_.clear_external_data();
    header_.clear_data_location();
    std::ignore = header_.AppendToString(&result.text);
    const std::size_t size = byte_size_of(header_);
    result.text += field_header(proto::TensorProto::kRawDataFieldNumber, size);
    result.add_hole(size, values);
  }

  const payload_table& payloads_;
  proto::TensorProto header_;  // keeps its memory from one tensor to the next
};

/// The model as one file.
inline layout lay_out(const proto::ModelProto& skeleton, const payload_table& payloads) {
  const std::size_t size = skeleton.ByteSizeLong();
  if (size > protobuf_limit) fail("the graph alone exceeds protobuf's limit of 2 GiB");
  std::string bytes(size, '\0');
  std::ignore = skeleton.SerializeWithCachedSizesToArray(reinterpret_cast<std::uint8_t*>(bytes.data()));
  layout result;
  splicer(payloads).add(bytes, *proto::ModelProto::descriptor(), result);
  return result;
}

/// Moves the large payloads of `skeleton` to a data file called `name`, and returns the layout of that file.
inline layout lay_out_data(proto::ModelProto& skeleton, const payload_table& payloads, const std::string& name) {
  layout data;
  for_each_tensor(skeleton, [&](proto::TensorProto& header, const std::string&) {
    const payload* values = payloads.find(header);
    const std::size_t size = values != nullptr ? byte_size_of(header) : 0;
    if (size < inline_limit) return;
    // Runtimes map large tensors, for which ONNX advises page alignment. A cache line serves the others.
    const std::size_t alignment = size >= 65536 ? 4096 : 64;
    data.text.append((alignment - (data.size() % alignment)) % alignment, '\0');
    set_external(header, name, data.size(), size);
    data.add_hole(size, values);
  });
  return data;
}

/// A serialized model whose data file is called `name` instead.
inline std::string with_data_file(const std::string& bytes, const std::string& name) {
  proto::ModelProto whole;
  if (!whole.ParseFromString(bytes)) fail("the model is nested too deeply");
  for_each_tensor(whole, [&](proto::TensorProto& header, const std::string&) {
    for (auto& entry : *header.mutable_external_data()) {
      if (entry.key() == "location") entry.set_value(name);
    }
  });
  return whole.SerializeAsString();
}

}  // namespace onnxq::detail
