// Protobuf's wire format, one field at a time and with 64-bit offsets, so that payloads can be stepped over.
#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace onnxq::detail {

/// The most bytes before a field's content: a tag and a varint.
inline constexpr std::size_t max_field_header = 15;

struct wire_field {
  int number;
  bool delimited;       ///< A string, a message or a packed array.
  std::size_t header;   ///< Bytes of the tag and of the length or varint.
  std::size_t content;  ///< Bytes after the header.

  /// The field's description in `parent` if it is a message there; otherwise null.
  [[nodiscard]] const google::protobuf::FieldDescriptor* as_message(const google::protobuf::Descriptor& parent) const {
    const auto* field = delimited ? parent.FindFieldByNumber(number) : nullptr;
    return field != nullptr && field->type() == google::protobuf::FieldDescriptor::TYPE_MESSAGE ? field : nullptr;
  }
};

/// The field that starts `bytes`, of which only the header need be there. Nothing if that is malformed.
inline std::optional<wire_field> read_field(std::span<const std::byte> bytes) {
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                                static_cast<int>(std::min(bytes.size(), max_field_header)));
  enum : std::uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };
  const std::uint32_t tag = stream.ReadTag();
  const std::uint32_t kind = tag & 7U;
  std::uint64_t value = 0;
  if (kind == fixed64 || kind == fixed32) {
    value = kind == fixed64 ? 8 : 4;
  } else if ((kind != varint && kind != delimited) || !stream.ReadVarint64(&value)) {
    return std::nullopt;
  }
  if (tag >> 3U == 0) return std::nullopt;
  return wire_field{static_cast<int>(tag >> 3U), kind == delimited, static_cast<std::size_t>(stream.CurrentPosition()),
                    kind == varint ? 0 : value};
}

/// The tag and length of a delimited field.
inline std::string field_header(int number, std::size_t content) {
  using google::protobuf::io::CodedOutputStream;
  std::array<std::uint8_t, max_field_header> bytes{};
  std::uint8_t* end = CodedOutputStream::WriteTagToArray((static_cast<std::uint32_t>(number) << 3U) | 2U, bytes.data());
  return {bytes.data(), CodedOutputStream::WriteVarint64ToArray(content, end)};
}

}  // namespace onnxq::detail
