// Statistics as JSON files: onnxq's own, and ONNX Runtime's calibration.json. Needs nlohmann_json.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "onnxq/calibrate/statistics.hpp"
#include "onnxq/core/error.hpp"
#include "onnxq/json/json_file.hpp"

namespace onnxq {
namespace detail::statistics_file {

using namespace json_file;

inline constexpr std::string_view format_name = "onnxq-statistics";
inline constexpr std::uint64_t format_version = 1;
inline constexpr std::size_t max_mebibytes = 1024;
/// Each takes 32 KiB, however short it is in the file.
inline constexpr std::ptrdiff_t max_histograms = 100'000;
inline constexpr std::string_view foreign = "it holds neither onnxq's statistics nor ONNX Runtime's";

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

/// An ordered object copies its values whenever it grows.
inline ordered_json roomy_object() {
  ordered_json::object_t members;
  members.reserve(16);
  return members;
}

inline ordered_json entry_of(const std::string& name, const tensor_statistics& tensor) {
  const tensor_record& record = tensor.record();
  ordered_json entry = roomy_object();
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
  if (const auto& each = record.channels) {
    ordered_json& channels = entry["channels"] = roomy_object();
    channels["trailing_axes"] = each->trailing;
    channels["min"] = each->min;
    channels["max"] = each->max;
    channels["sum"] = each->sums;
    channels["sum_of_squares"] = each->squares;
  }
  return entry;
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
    require(is_whole(item) && bin <= last);
    if (item >= 0) {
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

inline channel_record read_channels(const json& entry, const tensor_record& whole_tensor) {
  const auto list = [&](const char* key) -> const json& { return field(entry, key, &json::is_array, "a list"); };
  const auto require = [](bool holds) {
    if (!holds) fail("the channels do not match the count and the extremes");
  };
  channel_record result(list("min").size(), whole(entry, "trailing_axes"));
  require(result.size() > 0 && whole_tensor.count > 0 && whole_tensor.count % result.size() == 0);
  result.count = whole_tensor.count / result.size();
  const auto read = [&]<class T>(const char* key, std::vector<T>& values, double least, double most) {
    require(list(key).size() == values.size());
    std::ranges::transform(list(key), values.begin(), [&](const json& item) {
      require(item.is_number() && item.get<double>() >= least && item.get<double>() <= most);
      return item.get<T>();
    });
  };
  const value_range range = whole_tensor.values.range;
  const double most = 1.001 * range.magnitude() * static_cast<double>(result.count);
  read("min", result.min, range.min, range.max);
  read("max", result.max, range.min, range.max);
  read("sum", result.sums, -most, most);
  read("sum_of_squares", result.squares, 0, most * range.magnitude());
  require(std::ranges::equal(result.min, result.max, std::less_equal{}));
  return result;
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
  if (!record.given && entry.contains("channels"))
    record.channels = read_channels(field(entry, "channels", &json::is_object, "an object"), record);
  return tensor_statistics(std::move(record));
}

/// Adds `read(entry)` under `name`, which any failure then mentions.
template <class Read>
void add_tensor(statistics& result, const std::string& name, const json& entry, const Read& read) {
  with_context([&] { return "tensor " + in_quotes(name); },
               [&] {
                 if (!result.tensors.emplace(name, read(entry)).second) fail("it is listed twice");
               });
}

inline statistics read_own(const json& root) {
  check_version(root, format_version);
  statistics result{.model = text(root, "model"), .samples = whole(root, "samples"), .tensors = {}};
  const json& entries = field(root, "tensors", &json::is_array, "a list");
  if (std::ranges::count_if(entries, [](const json& entry) { return entry.contains("bins"); }) > max_histograms)
    fail("it has more histograms than the limit of ", max_histograms);
  for (const json& entry : entries) add_tensor(result, text(entry, "name"), entry, read_entry);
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
    fail("an end of its range is ", not_a("a number", end));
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

inline statistics read(const json& root) {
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
  detail::write_whole_file(path, text);
}

/// Reads a file of `save_statistics`, or ONNX Runtime's calibration.json, which yields given ranges and no model.
inline statistics load_statistics(const std::filesystem::path& path) {
  namespace format = detail::statistics_file;
  const detail::input_file file(path);
  return detail::with_context(
      [&] { return "cannot read statistics from " + detail::path_text(path); },
      [&] { return format::read(format::read_root(file, format::max_mebibytes, format::foreign)); });
}

}  // namespace onnxq
