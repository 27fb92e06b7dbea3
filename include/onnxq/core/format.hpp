// Numbers and names as people read them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <iomanip>
#include <locale>
#include <sstream>
#include <string>
#include <string_view>

#include "onnxq/core/error.hpp"

namespace onnxq::text {

/// With `digits` decimals, in any locale.
inline std::string fixed(double value, int digits) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << std::fixed << std::setprecision(digits) << value;
  return out.str();
}

/// With three significant digits.
inline std::string brief(double value) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << std::setprecision(std::abs(value) >= 999.5 && std::abs(value) < 9999.5 ? 4 : 3) << value + 0.0;
  return out.str();
}

inline std::string size(std::size_t bytes) {
  constexpr std::array units{" B", " kB", " MB", " GB", " TB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 999.95 && unit + 1 < units.size(); ++unit) value /= 1000;
  return fixed(value, unit == 0 ? 0 : 1) + units.at(unit);
}

inline std::string share(std::size_t part, std::size_t whole) {
  return fixed(100.0 * static_cast<double>(part) / static_cast<double>(std::max<std::size_t>(whole, 1)), 1) + "%";
}

inline std::string duration(double seconds) {
  return seconds < 1e-4 ? brief(seconds * 1e6) + " us" : brief(seconds * 1e3) + " ms";
}

/// A signal-to-noise ratio.
inline std::string decibels(double sqnr) {
  if (std::isfinite(sqnr)) return fixed(sqnr + 0.0, 1) + " dB";
  return sqnr > 0 ? "exact" : "-inf dB";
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

/// `printable`, with the bytes that are not UTF-8 spelled as \xNN too.
inline std::string readable(std::string_view name) {
  std::string result;
  while (!name.empty()) {
    const std::size_t length = sequence_length(name);
    result += length > 0 ? printable(name.substr(0, length)) : detail::escaped(static_cast<unsigned char>(name[0]));
    name.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

}  // namespace onnxq::text
