// Reading JSON files and their fields, with errors that name the cause. Needs nlohmann_json.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "onnxq/core/error.hpp"
#include "onnxq/model/foreign.hpp"
#include "onnxq/model/output.hpp"

namespace onnxq::detail::json_file {

using nlohmann::json;
using nlohmann::ordered_json;

/// JSON strings are Unicode and ONNX names are any bytes, so text that is not UTF-8 goes under `key` + "_hex".
inline void put_text(ordered_json& object, const std::string& key, const std::string& text) {
  const auto dump = [&](json::error_handler_t bad_bytes) { return json(text).dump(-1, ' ', false, bad_bytes); };
  if (dump(json::error_handler_t::ignore) == dump(json::error_handler_t::replace)) {
    object[key] = text;
    return;
  }
  std::string digits;
  for (const char byte : text) digits += hex(byte);
  object[key + "_hex"] = digits;
}

/// As `not a number, but "1.5"`.
inline std::string not_a(std::string_view kind, const json& found) {
  if (found.is_structured()) return join("not ", kind, found.is_array() ? ", but a list" : ", but an object");
  return join("not ", kind, ", but ", excerpt(found.dump()));
}

inline const json& field(const json& object, const std::string& key, bool (json::*is_kind)() const noexcept,
                         std::string_view kind) {
  const auto found = object.find(key);
  if (found == object.end()) fail("\"", key, "\" is missing");
  if (!((*found).*is_kind)()) fail("\"", key, "\" is ", not_a(kind, *found));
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

/// True for 3 and 3.0, up to a size that leaves room to merge.
inline bool is_whole(const json& value) {
  if (!value.is_number()) return false;
  const auto real = value.get<double>();
  return real == std::trunc(real) && std::abs(real) <= 0x1p56;
}

inline std::uint64_t whole(const json& object, const std::string& key) {
  const json& value = field(object, key, &json::is_number, "a count");
  if (!is_whole(value) || value < 0) fail("\"", key, "\" is ", not_a("a count", value));
  return value.get<std::uint64_t>();
}

inline bool flag(const json& object, const std::string& key) {
  return object.contains(key) && field(object, key, &json::is_boolean, "true or false").get<bool>();
}

inline std::string text(const json& object, const std::string& key) {
  if (!object.contains(key + "_hex")) return field(object, key, &json::is_string, "text").get<std::string>();
  const auto digits = field(object, key + "_hex", &json::is_string, "text").get<std::string>();
  std::string bytes;
  for (std::size_t at = 0; at < digits.size(); at += 2) {
    unsigned char byte = 0;
    if (at + 2 > digits.size() || std::from_chars(&digits[at], &digits[at + 2], byte, 16).ptr != &digits[at + 2]) {
      fail("\"", key, "_hex\" is not hexadecimal");
    }
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

inline void check_version(const json& root, std::uint64_t newest) {
  const std::uint64_t found = whole(root, "version");
  if (found == 0) fail("there is no format version 0");
  if (found > newest)
    fail("it has format version ", found, ", which needs a newer onnxq; this one reads up to ", newest);
}

/// JSON as Python writes it, with its bare NaN and Infinity turned into strings. Keeps comments, and bounds the
/// nesting.
inline std::string made_strict(std::string_view source) {
  constexpr int deepest = 100;
  std::string strict;
  int depth = 0;
  while (!source.empty()) {
    std::size_t length = 1;
    if (source[0] == '"') {
      while (length < source.size() && source[length] != '"') length += source[length] == '\\' ? 2 : 1;
      length = std::min(length + 1, source.size());
    }
    if (source.starts_with("//")) length = std::min(source.find_first_of("\r\n"), source.size());
    if (source.starts_with("/*")) length = std::min(source.find("*/", 2), source.size() - 2) + 2;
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
  return strict;
}

[[noreturn]] inline void fail_to_parse(std::string_view source, std::size_t at) {
  const std::string_view before = source.substr(0, at);
  const std::string place = join("line ", std::ranges::count(before, '\n') + 1, " is not valid JSON");
  const bool closes = source[at] == '}' || source[at] == ']';
  if (closes && before.substr(0, before.find_last_not_of(" \t\r\n") + 1).ends_with(','))
    fail(place, "; remove the comma before its ", source.substr(at, 1));
  fail(place, ", near '", printable(source.substr(at - std::min<std::size_t>(at, 16), 24)), "'");
}

inline json parse(std::string_view source, bool check_keys) {
  const std::string strict = made_strict(source);
  std::vector<std::set<std::string>> keys;  // of each open object
  const auto refuse_repeats = [&](int, json::parse_event_t event, const json& parsed) {
    if (event == json::parse_event_t::object_start) keys.emplace_back();
    if (event == json::parse_event_t::object_end) keys.pop_back();
    if (event == json::parse_event_t::key && !keys.back().insert(parsed).second)
      fail("the key ", in_quotes(parsed.get<std::string>()), " appears twice");
    // To keep a value would cost a search of its list.
    return event == json::parse_event_t::object_start || event == json::parse_event_t::array_start ||
           event == json::parse_event_t::key;
  };
  try {
    if (check_keys) std::ignore = json::parse(strict, refuse_repeats, true, /*ignore_comments=*/true);
    return json::parse(strict, nullptr, true, /*ignore_comments=*/true);
  } catch (const json::parse_error& problem) {
    if (problem.byte > strict.size()) fail("it is cut short", get_it_again);
    fail_to_parse(strict, problem.byte - 1);
  } catch (const json::out_of_range&) {
    fail("it holds a number that is too large");
  }
}

/// `foreign` is the message for a file that is no JSON object; its start shows that, even if it is a model of many GB.
/// `check_keys` refuses a repeated key, for files that people edit; it parses twice.
inline json read_root(const input_file& file, std::size_t max_mebibytes, std::string_view foreign,
                      bool check_keys = false) {
  constexpr std::string_view blank = "\xEF\xBB\xBF \t\r\n";  // with the byte order mark
  const std::string head = head_of(file, file.size());
  refuse_lfs_pointer(head);
  if (head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF")) fail("it is UTF-16; save it as UTF-8");
  const std::string start = head.substr(std::min(head.find_first_not_of(blank), head.size()), 8);
  if (!start.empty() && start[0] != '{' && start[0] != '/') fail(foreign, ": it starts with '", printable(start), "'");
  if (file.size() > max_mebibytes << 20U)
    fail("it has ", file.size(), " bytes, above the limit of ", max_mebibytes, " MiB");
  std::string text(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  if (text.find_first_not_of(blank) == std::string::npos) fail("it is empty");
  json root = parse(text, check_keys);
  if (!root.is_object()) fail(foreign);
  return root;
}

}  // namespace onnxq::detail::json_file
