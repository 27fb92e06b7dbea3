// NumPy's .npy format:
//
//     "\x93NUMPY", major and minor version, the header's length (2 bytes in version 1, then 4), header, values
//
// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "onnxq/model/load.hpp"
#include "onnxq/samples/convert.hpp"
#include "onnxq/samples/stored_array.hpp"

namespace onnxq::detail {

inline constexpr std::size_t max_npy_header = 65535;

class npy_header {
 public:
  static array_format parse(std::string_view text) { return npy_header(text).dictionary(); }

 private:
  explicit npy_header(std::string_view text) : rest_(text) {}

  static void require(bool condition) {
    if (!condition) fail("its .npy header is malformed");
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  /// Reads items with commas between them, and perhaps after the last, up to `close`.
  template <class Item>
  void items_until(std::string_view close, const Item& item) {
    while (!accept(close)) {
      item();
      if (!accept(",")) return require(accept(close));
    }
  }

  std::string_view quoted() {
    const bool single = accept("'");
    require(single || accept("\""));
    const std::string_view text = rest_.substr(0, rest_.find(single ? '\'' : '"'));
    require(text.size() < rest_.size());
    rest_.remove_prefix(text.size() + 1);
    return text;
  }

  shape tuple() {
    shape dims;
    require(accept("("));
    items_until(")", [&] {
      const auto [end, problem] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), dims.emplace_back());
      require(problem == std::errc{});
      rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
      accept("L");  // Python 2's long integers
    });
    check_rank(std::ssize(dims));
    return dims;
  }

  void descr(array_format& format) {
    using enum element_type;
    constexpr auto types = std::to_array<std::pair<std::string_view, element_type>>({{"b1", boolean},
                                                                                     {"i1", int8},
                                                                                     {"u1", uint8},
                                                                                     {"i2", int16},
                                                                                     {"u2", uint16},
                                                                                     {"i4", int32},
                                                                                     {"u4", uint32_type},
                                                                                     {"i8", int64},
                                                                                     {"u8", uint64_type},
                                                                                     {"f2", float16},
                                                                                     {"f4", float32},
                                                                                     {"f8", float64}});
    if (accept("[")) fail("it holds records, not plain numbers");
    const std::string_view text = quoted();
    const std::string_view code = text.substr(std::min(text.find_first_not_of("<>|="), text.size()));
    format.big_endian = text.starts_with('>');
    for (const auto& [known, type] : types) {
      if (code == known) format.type = type;
    }
    if (code == "O") fail("it holds pickled Python objects; save arrays of differing shapes in a file each");
    if (format.type == undefined) fail("its dtype ", in_quotes(text), " is not bool, an integer or float16, 32 or 64");
  }

  array_format dictionary() {
    array_format format;
    bool has_order = false;
    bool has_shape = false;
    require(accept("{"));
    items_until("}", [&] {
      const std::string_view key = quoted();
      require(accept(":"));
      if (key == "descr") {
        descr(format);
      } else if (key == "fortran_order") {
        format.column_major = accept("True");
        has_order = format.column_major || accept("False");
      } else {
        require(key == "shape");
        format.dims = tuple();
        has_shape = true;
      }
    });
    require(format.type != element_type::undefined && has_order && has_shape);
    return format;
  }

  std::string_view rest_;
};

/// Reads the header from `size` bytes in .npy format, and checks that exactly its values follow.
inline stored_array open_npy(byte_reader read, std::size_t size) {
  std::size_t start = 0;
  const auto next = [&](std::size_t count) {
    if (count > size - start)
      fail("it is truncated: it ends after ", size, " bytes, within its .npy header", get_it_again);
    std::string text(count, '\0');
    read(std::exchange(start, start + count), std::as_writable_bytes(std::span(text)));
    return text;
  };
  if (next(6) != "\x93NUMPY") fail("it is not in .npy format; write it with numpy.save");
  const unsigned version = static_cast<unsigned char>(next(2)[0]);
  if (version < 1 || version > 3) fail("its .npy version is ", version, ", and only 1 to 3 are known");
  std::uint32_t length = 0;
  std::ranges::copy(next(version == 1 ? 2 : 4), reinterpret_cast<char*>(&length));
  if (length > max_npy_header) fail("its .npy header has ", length, " bytes, above the limit of ", max_npy_header);

  array_format format = npy_header::parse(next(length));
  const std::size_t needed = byte_size(format.type, element_count(format.dims));
  if (needed != size - start) {
    fail(needed > size - start ? "it is truncated" : "more than one array is in it", ": it holds ", size - start,
         " bytes of values, but ", name_of(format.type), to_string(format.dims), " needs ", needed,
         needed > size - start ? get_it_again : "; save them with numpy.savez");
  }
  return {std::move(format),
          [read = std::move(read), start](std::size_t offset, std::span<std::byte> out) { read(start + offset, out); }};
}

inline stored_array open_npy(const std::filesystem::path& path) {
  const auto file = std::make_shared<const input_file>(path);
  refuse_lfs_pointer(head_of(*file, file->size()));
  return open_npy([file](std::size_t offset, std::span<std::byte> out) { file->read(offset, out); }, file->size());
}

}  // namespace onnxq::detail
