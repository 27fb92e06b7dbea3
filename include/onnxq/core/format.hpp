// Numbers as people read them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <iomanip>
#include <locale>
#include <sstream>
#include <string>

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

}  // namespace onnxq::text
