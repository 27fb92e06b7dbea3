// Statistics as JSON files: onnxq's own, and ONNX Runtime's calibration.json. Needs nlohmann_json.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "onnxq/calibrate/statistics.hpp"
#include "onnxq/core/error.hpp"
#include "onnxq/model/file.hpp"

namespace onnxq {
namespace detail::statistics_file {

using nlohmann::json;
using nlohmann::ordered_json;

inline constexpr std::string_view format_name = "onnxq-statistics";
inline constexpr std::uint64_t format_version = 1;
inline constexpr std::string_view foreign = "it holds neither onnxq's statistics nor ONNX Runtime's";

/// JSON strings are Unicode and ONNX names are any bytes, so text that is not UTF-8 goes under `key` + "_hex".
inline void put_text(ordered_json& object, const std::string& key, const std::string& text) {
  const auto dump = [&](json::error_handler_t bad_bytes) { return json(text).dump(-1, ' ', false, bad_bytes); };
  if (dump(json::error_handler_t::ignore) == dump(json::error_handler_t::replace)) {
    object[key] = text;
    return;
  }
  constexpr std::string_view digits = "0123456789abcdef";
  std::string hex;
  for (const char letter : text) {
    const unsigned code = static_cast<unsigned char>(letter);
    hex += {digits[code >> 4U], digits[code & 15U]};
  }
  object[key + "_hex"] = hex;
}

/// The counts from the bin of the least value to that of the greatest, with -n for n empty bins.
inline ordered_json packed_counts(const histogram& bins, value_range extremes) {
  ordered_json counts = ordered_json::array();
  std::int64_t gap = 0;
  for (int bin = bins.bin_of(extremes.min), last = bins.bin_of(extremes.max); bin <= last; ++bin) {
    if (bins[bin] == 0) {
      ++gap;
      continue;
    }
    if (gap > 0) counts.push_back(-std::exchange(gap, 0));
    counts.push_back(bins[bin]);
  }
  return counts;
}

inline ordered_json entry_of(const std::string& name, const tensor_statistics& tensor) {
  const tensor_record& record = tensor.record();
  ordered_json entry;
  put_text(entry, "name", name);
  if (record.given) entry["given"] = true;
  if (record.nan) entry["nan"] = true;
  if (record.infinity) entry["infinity"] = true;
  if (!record.given) entry["count"] = record.count;
  if (!tensor.empty()) {
    entry["min"] = tensor.extremes().min;
    entry["max"] = tensor.extremes().max;
  }
  if (record.count > 0) {
    entry["sum"] = record.values.sum;
    entry["sum_of_squares"] = record.values.squares;
    entry["samples"] = record.samples;
    entry["sum_of_minima"] = record.sum_of_minima;
    entry["sum_of_maxima"] = record.sum_of_maxima;
  }
  if (record.bins) {
    entry["bin_exponent"] = record.bins->exponent();
    entry["bins"] = tensor.empty() ? ordered_json::array() : packed_counts(*record.bins, tensor.extremes());
  }
  return entry;
}

inline const json& field(const json& object, const std::string& key, bool (json::*is_kind)() const noexcept,
                         std::string_view kind) {
  const auto found = object.find(key);
  if (found == object.end()) fail("\"", key, "\" is missing");
  if (!((*found).*is_kind)()) fail("\"", key, "\" is not ", kind);
  return *found;
}

inline double number(const json& object, const std::string& key) {
  return field(object, key, &json::is_number, "a number").get<double>();
}

inline float single(const json& object, const std::string& key) {
  const double value = number(object, key);
  if (std::abs(value) > std::numeric_limits<float>::max()) fail("\"", key, "\" is too large for float32");
  return static_cast<float>(value) + 0.0F;
}

inline std::uint64_t whole(const json& object, const std::string& key) {
  constexpr std::uint64_t most = std::uint64_t{1} << 56U;  // leaves room to merge
  const auto value = field(object, key, &json::is_number_unsigned, "a count").get<std::uint64_t>();
  if (value > most) fail("\"", key, "\" is too large");
  return value;
}

inline bool flag(const json& object, const std::string& key) {
  return object.contains(key) && field(object, key, &json::is_boolean, "true or false").get<bool>();
}

inline std::string text(const json& object, const std::string& key) {
  if (!object.contains(key + "_hex")) return field(object, key, &json::is_string, "text").get<std::string>();
  const auto hex = field(object, key + "_hex", &json::is_string, "text").get<std::string>();
  std::string bytes;
  for (std::size_t at = 0; at < hex.size(); at += 2) {
    unsigned char byte = 0;
    if (at + 2 > hex.size() || std::from_chars(&hex[at], &hex[at + 2], byte, 16).ptr != &hex[at + 2]) {
      fail("\"", key, "_hex\" is not hexadecimal");
    }
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

inline histogram read_bins(const json& entry, value_range extremes, std::uint64_t count) {
  const auto require = [](bool holds) {
    if (!holds) fail("the histogram does not match the count and the extremes");
  };
  histogram bins(extremes.magnitude());
  const json& counts = field(entry, "bins", &json::is_array, "a list");
  require(number(entry, "bin_exponent") == bins.exponent() && counts.empty() == (count == 0));
  if (count == 0) return bins;
  const int first = bins.bin_of(extremes.min);
  const int last = bins.bin_of(extremes.max);
  int bin = first;
  for (const json& item : counts) {
    require(item.is_number_integer() && bin <= last);
    if (item.is_number_unsigned()) {
      require(item.get<std::uint64_t>() <= count);
      count -= bins[bin++] = item.get<std::uint64_t>();
    } else {
      require(item.get<std::int64_t>() >= bin - last);
      bin -= item.get<int>();
    }
  }
  require(count == 0 && bins[first] > 0 && bins[last] > 0);
  return bins;
}

inline void read_sums(const json& entry, tensor_record& record) {
  record.values.sum = number(entry, "sum");
  record.values.squares = number(entry, "sum_of_squares");
  record.samples = whole(entry, "samples");
  record.sum_of_minima = number(entry, "sum_of_minima");
  record.sum_of_maxima = number(entry, "sum_of_maxima");
  const double magnitude = record.values.range.magnitude();
  const double most = 1.001 * magnitude * static_cast<double>(record.count);  // with room for rounding
  if (record.samples == 0 || record.samples > record.count || record.sum_of_minima > record.sum_of_maxima ||
      std::max({std::abs(record.values.sum), -record.sum_of_minima, record.sum_of_maxima}) > most ||
      record.values.squares < 0 || record.values.squares > most * magnitude) {
    fail("the sums do not match the count and the extremes");
  }
}

inline tensor_statistics read_entry(const json& entry) {
  tensor_record record{.nan = flag(entry, "nan"), .infinity = flag(entry, "infinity"), .given = flag(entry, "given")};
  if (!record.given) record.count = whole(entry, "count");
  if (record.given || record.count > 0) {
    record.values.range = {single(entry, "min"), single(entry, "max")};
    if (record.values.range.min > record.values.range.max) fail(R"("min" exceeds "max")");
  }
  if (record.count > 0) read_sums(entry, record);
  if (!record.given && entry.contains("bins")) record.bins = read_bins(entry, record.values.range, record.count);
  return tensor_statistics(std::move(record));
}

/// Adds `read(entry)` under `name`, which any failure then mentions.
template <class Read>
void add_tensor(statistics& result, const std::string& name, const json& entry, const Read& read) {
  try {
    if (!result.tensors.emplace(name, read(entry)).second) fail("it is listed twice");
  } catch (const error& problem) {
    fail("tensor ", in_quotes(name), ": ", problem.what());
  }
}

inline statistics read_own(const json& root) {
  const std::uint64_t found = whole(root, "version");
  if (found == 0) fail("there is no format version 0");
  if (found > format_version) {
    fail("it has format version ", found, ", which needs a newer onnxq; this one reads up to ", format_version);
  }
  statistics result{.model = text(root, "model"), .samples = whole(root, "samples"), .tensors = {}};
  for (const json& entry : field(root, "tensors", &json::is_array, "a list")) {
    add_tensor(result, text(entry, "name"), entry, read_entry);
  }
  return result;
}

/// Adds to `record` the lower or upper end of a range: a number, or a NumPy array with one for each channel.
inline void read_end(const json& end, bool upper, tensor_record& record) {
  if (end.is_object() && end.contains("data")) return read_end(end["data"], upper, record);
  if (end.is_array()) {
    for (const json& item : end) read_end(item, upper, record);
  } else if (end == "NaN") {
    record.nan = true;
  } else if (end == "Infinity" || end == "-Infinity") {
    // The other way round, it is what reducing an empty tensor gives.
    record.infinity = record.infinity || upper == (end == "Infinity");
  } else if (!end.is_number()) {
    fail("an end of its range is not a number");
  } else if (std::abs(end.get<double>()) > std::numeric_limits<float>::max()) {
    record.infinity = true;
  } else if (upper) {
    record.values.range.max = std::max(record.values.range.max, end.get<float>() + 0.0F);
  } else {
    record.values.range.min = std::min(record.values.range.min, end.get<float>() + 0.0F);
  }
}

inline bool is_class(const json& value, const char* name) { return value.contains("CLS") && value["CLS"] == name; }
inline bool is_pair(const json& value) { return value.is_array() && value.size() == 2; }

inline tensor_statistics read_runtime_entry(const json& entry) {
  const bool pair = is_pair(entry);
  if (!pair && !(entry.contains("lowest") && entry.contains("highest"))) fail("it has no lowest and highest value");
  tensor_record record;
  read_end(pair ? entry[0] : entry["lowest"], false, record);
  read_end(pair ? entry[1] : entry["highest"], true, record);
  value_range& range = record.values.range;
  record.given = std::isfinite(range.min) && std::isfinite(range.max);
  if (!record.given) range = {};
  if (record.given && range.min > range.max) fail("its lowest value exceeds its highest");
  return tensor_statistics(std::move(record));
}

/// ONNX Runtime dumps whatever it is handed: a TensorsData, or a dictionary of TensorData or of pairs.
inline statistics read_runtime(const json& root) {
  const bool tagged = is_class(root, "TensorsData");
  const auto is_entry = [](const json& entry) { return is_pair(entry) || is_class(entry, "TensorData"); };
  if (!tagged && (root.empty() || !std::ranges::all_of(root, is_entry))) fail(foreign);
  if (tagged && flag(root, "smooth_quant")) fail("its ranges are those of a model that SmoothQuant has changed");
  const json& entries = tagged ? field(root, "data", &json::is_object, "an object") : root;
  statistics result;
  for (const auto& item : entries.items()) add_tensor(result, item.key(), item.value(), read_runtime_entry);
  return result;
}

/// Parses JSON as Python writes it, whose bare NaN and Infinity become strings. Bounds the nesting.
inline json parse(std::string_view source) {
  constexpr int deepest = 100;
  std::string strict;
  int depth = 0;
  while (!source.empty()) {
    std::size_t length = 1;
    if (source[0] == '"') {
      while (length < source.size() && source[length] != '"') length += source[length] == '\\' ? 2 : 1;
      length = std::min(length + 1, source.size());
    }
    if (source[0] == '[' || source[0] == '{') ++depth;
    if (source[0] == ']' || source[0] == '}') depth = std::max(depth - 1, 0);
    if (depth > deepest) fail("it is nested more than ", deepest, " levels deep");
    std::string_view quote;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (source[0] != word[0] || !source.starts_with(word)) continue;
      length = word.size();
      quote = "\"";
    }
    strict.append(quote).append(source.substr(0, length)).append(quote);
    source.remove_prefix(length);
  }
  try {
    return json::parse(strict);
  } catch (const json::parse_error& problem) {
    if (problem.byte > strict.size()) fail("it is cut short");
    const auto before = std::string_view(strict).substr(0, problem.byte - 1);
    fail("line ", std::ranges::count(before, '\n') + 1, " is not valid JSON");
  } catch (const json::out_of_range&) {
    fail("it holds a number that is too large");
  }
}

/// The text of a file, or only its start if that shows it to be no JSON object, as when it is a model of many GB.
inline std::string read_text(const std::filesystem::path& path) {
  const input_file file(path);
  std::string text(std::min<std::size_t>(file.size(), 4096), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  const std::size_t start = text.find_first_not_of("\xEF\xBB\xBF \t\r\n");
  if (start != std::string::npos && text[start] != '{') return text;
  text.resize(file.size());
  file.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

inline statistics read(std::string_view source) {
  if (source.starts_with("\xEF\xBB\xBF")) source.remove_prefix(3);
  const std::size_t start = source.find_first_not_of(" \t\r\n");
  if (start == std::string_view::npos) fail("it is empty");
  if (source[start] != '{') fail(foreign);
  const json root = parse(source);
  return root.contains("format") && root["format"] == json(format_name) ? read_own(root) : read_runtime(root);
}

}  // namespace detail::statistics_file

/// Writes JSON that `load_statistics` reads back exactly. After a failure an old file is as it was.
inline void save_statistics(const statistics& stats, const std::filesystem::path& path) {
  namespace format = detail::statistics_file;
  format::ordered_json head{{"format", format::format_name}, {"version", format::format_version}};
  format::put_text(head, "model", stats.model);
  head["samples"] = stats.samples;
  std::string text = head.dump();
  text.pop_back();  // reopens the object, to give each tensor a line
  text += ",\"tensors\":[";
  std::string_view separator = "\n";
  for (const auto& [name, tensor] : stats.tensors) {
    text.append(std::exchange(separator, ",\n")).append(format::entry_of(name, tensor).dump());
  }
  text += "\n]}\n";

  detail::output_file file(path, text.size());
  file.write(0, std::as_bytes(std::span(text)));
  file.finish(file.replaces());
  file.commit();
}

/// Reads a file of `save_statistics`, or ONNX Runtime's calibration.json, which yields given ranges and no model.
inline statistics load_statistics(const std::filesystem::path& path) {
  const std::string text = detail::statistics_file::read_text(path);
  try {
    return detail::statistics_file::read(text);
  } catch (const error& problem) {
    detail::fail("cannot read statistics from ", detail::path_text(path), ": ", problem.what());
  }
}

}  // namespace onnxq
