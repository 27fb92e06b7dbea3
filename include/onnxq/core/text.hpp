// Bytes as text, whatever the locale.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace onnxq {
namespace detail {

constexpr char lower_case(char letter) {
  return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
}

inline std::string lower_case(std::string text) {
  for (char& letter : text) letter = lower_case(letter);
  return text;
}

/// Two hexadecimal digits for each byte of `value`, the highest first.
template <class T>
std::string hex(T value) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text(2 * sizeof value, '0');
  auto rest = static_cast<std::make_unsigned_t<T>>(value);
  for (std::size_t at = text.size(); at-- > 0; rest /= 16) text[at] = digits[rest % 16];
  return text;
}

/// The FNV-1a hash, which is the same on every system. It goes on from `hash`.
constexpr std::uint64_t stable_hash(std::string_view bytes, std::uint64_t hash = 0xcbf29ce484222325) {
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return hash;
}

/// The length of the UTF-8 sequence that `bytes` begins with, or 0 if there is none (Unicode's table 3-7).
inline std::size_t sequence_length(std::string_view bytes) {
  const auto within = [&](std::size_t at, unsigned low, unsigned high) {
    return at < bytes.size() && static_cast<unsigned char>(bytes[at]) >= low &&
           static_cast<unsigned char>(bytes[at]) <= high;
  };
  if (within(0, 0, 0x7F)) return 1;
  if (!within(0, 0xC2, 0xF4) || !within(1, 0x80, 0xBF)) return 0;
  if (within(0, 0xC2, 0xDF)) return 2;
  const bool overlong = (bytes[0] == '\xE0' && within(1, 0, 0x9F)) || (bytes[0] == '\xF0' && within(1, 0, 0x8F));
  const bool no_letter = (bytes[0] == '\xED' && within(1, 0xA0, 0xBF)) || (bytes[0] == '\xF4' && within(1, 0x90, 0xBF));
  if (overlong || no_letter || !within(2, 0x80, 0xBF)) return 0;
  if (within(0, 0xE0, 0xEF)) return 3;
  return within(3, 0x80, 0xBF) ? 4 : 0;
}

}  // namespace detail

/// `text` with its control characters, and the bytes that are not UTF-8, spelled as \xNN. So a name from a model stays
/// text on a terminal or a page.
inline std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = detail::sequence_length(text);
    const std::string_view letter = text.substr(0, std::max<std::size_t>(length, 1));
    const bool is_control = letter < " " || (letter >= "\x7F" && letter <= "\xC2\x9F");  // U+007F to U+009F
    if (length == 0 || is_control) {
      result += "\\x" + detail::hex(letter.back());
    } else {
      result += letter;
    }
    text.remove_prefix(letter.size());
  }
  return result;
}

}  // namespace onnxq
