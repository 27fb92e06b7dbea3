// What the command prints: text for people, JSON for programs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <nlohmann/json.hpp>
#include <onnxq/onnxq.hpp>
#include <ostream>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace cli {

using json = nlohmann::ordered_json;
using table = std::vector<std::vector<std::string>>;

inline std::string in_quotes(std::string_view name) { return "'" + onnxq::printable(name) + "'"; }

/// `alignment` has an 'l' or an 'r' for each column.
inline void print_table(std::ostream& out, table rows, std::string_view alignment) {
  std::vector<std::size_t> widths(alignment.size());
  for (auto& row : rows) {
    for (std::size_t at = 0; at < row.size(); ++at) {
      row[at] = onnxq::printable(row[at]);
      widths[at] = std::max(widths[at], row[at].size());
    }
  }
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t at = 0; at < row.size(); ++at) {
      const std::string padding(widths[at] - row[at].size(), ' ');
      line += "  " + (alignment[at] == 'r' ? padding + row[at] : row[at] + padding);
    }
    out << line.erase(line.find_last_not_of(' ') + 1) << '\n';
  }
}

/// Names in a model need not be valid UTF-8.
inline void print_json(std::ostream& out, const json& value) {
  out << value.dump(2, ' ', false, json::error_handler_t::replace) << '\n';
}

inline std::string outcome_text(const onnxq::node_report& node) {
  if (node.result == onnxq::outcome::kept) return "unchanged";
  if (node.blocks) {
    return std::string(name_of(node.blocks->type)) + " in blocks of " + std::to_string(node.blocks->size) +
           (node.result == onnxq::outcome::stored ? ", float math" : "");
  }
  return node.result == onnxq::outcome::integer ? "integer" : "8-bit weights, float math";
}

/// One line for each node.
inline void print_plan(std::ostream& out, const onnxq::report& nodes) {
  table rows{{"operator", "weights", "result", "node", "reason"}};
  for (const auto& node : nodes)
    rows.push_back({node.op_type, onnxq::text::size(node.weight_bytes), outcome_text(node), node.name, node.reason});
  print_table(out, rows, "lrlll");
}

/// One line for each kind of result.
inline void print_summary(std::ostream& out, const onnxq::report& nodes) {
  std::map<std::tuple<onnxq::outcome, std::string, std::string, std::string>, std::pair<std::size_t, std::size_t>>
      totals;
  for (const auto& node : nodes) {
    auto& [count, bytes] = totals[{node.result, node.op_type, outcome_text(node), node.reason}];
    ++count;
    bytes += node.weight_bytes;
  }
  table rows;
  for (const auto& [kind, total] : totals) {
    const auto& [result, op_type, outcome, reason] = kind;
    rows.push_back({std::to_string(total.first), op_type, total.second > 0 ? onnxq::text::size(total.second) : "",
                    std::string(outcome).append(reason.empty() ? "" : ": ").append(reason)});
  }
  print_table(out, rows, "rlrl");
  if (std::ranges::all_of(nodes, [](const auto& node) { return node.result == onnxq::outcome::kept; })) {
    out << "Nothing in this model was quantized.\n";
  }
  const auto equalized = std::ranges::count(nodes, true, &onnxq::node_report::equalized);
  const auto smoothed = std::ranges::count(nodes, true, &onnxq::node_report::smoothed);
  if (equalized + smoothed > 0)
    out << "Input channels evened out: " << equalized << " by weights alone, " << smoothed << " by a Mul.\n";
}

inline void print_check(std::ostream& out, const onnxq::check_report& found) {
  if (found.samples == 0) return;
  if (found.sqnr.empty()) {
    out << "Not checked: the model has no float output, and no scores before its outputs.\n";
    return;
  }
  const auto worst = std::ranges::min_element(found.sqnr, {}, [](const auto& entry) { return entry.second; });
  out << "Signal to noise on " << found.samples << (found.samples == 1 ? " sample: " : " samples: ")
      << onnxq::text::decibels(worst->second) << " for " << in_quotes(worst->first)
      << (found.sqnr.size() > 1 ? ", the least of " + std::to_string(found.sqnr.size()) : "")
      << (found.runs > 1 ? ", after " + std::to_string(found.runs) + " trials.\n" : ".\n");
  if (found.pinned.empty()) return;
  out << "So that lengths and choices match, the check went on from the float model's";
  for (const std::string& name : found.pinned) out << (name == found.pinned.front() ? " " : ", ") << in_quotes(name);
  out << ".\n";
}

/// JSON has no infinity, so a value without noise has the ratio null.
inline json to_json(const onnxq::check_report& found) {
  json values = json::array();
  for (const auto& [name, sqnr] : found.sqnr) {
    values.push_back({{"name", name}, {"sqnr", sqnr}});
    if (std::ranges::count(found.pinned, name) > 0) values.back()["pinned"] = true;
  }
  return {{"samples", found.samples}, {"trials", found.runs}, {"values", values}};
}

inline json to_json(const onnxq::report& nodes) {
  json list = json::array();
  for (const auto& node : nodes) {
    list.push_back({{"name", node.name},
                    {"operator", node.op_type},
                    {"result", name_of(node.result)},
                    {"reason", node.reason},
                    {"weight_bytes", node.weight_bytes},
                    {"equalized", node.equalized},
                    {"smoothed", node.smoothed}});
    if (node.blocks) list.back()["blocks"] = {{"type", name_of(node.blocks->type)}, {"size", node.blocks->size}};
  }
  return list;
}

inline json to_json(const onnxq::inventory& found) {
  json tensors = json::array();
  for (const auto& each : found.tensors) {
    tensors.push_back({{"name", each.name},
                       {"type", name_of(each.type)},
                       {"shape", each.dims},
                       {"bytes", each.bytes},
                       {"reader", each.reader}});
  }
  return {{"bytes", found.bytes},
          {"ir_version", found.ir_version},
          {"opsets", found.opsets},
          {"operators", found.operators},
          {"tensors", tensors}};
}

/// Tensor bytes by reader and type, largest first, and what is left of the files.
inline table bytes_by_reader(const onnxq::inventory& found) {
  std::map<std::pair<std::string, onnxq::element_type>, std::pair<std::size_t, std::size_t>> totals;
  std::size_t rest = found.bytes;
  for (const auto& each : found.tensors) {
    auto& [bytes, count] = totals[{each.reader.empty() ? "(no node)" : each.reader, each.type}];
    bytes += each.bytes;
    ++count;
    rest -= std::min(rest, each.bytes);
  }
  std::vector<std::pair<decltype(totals)::key_type, decltype(totals)::mapped_type>> sorted(totals.begin(),
                                                                                           totals.end());
  std::ranges::stable_sort(sorted, std::greater{}, [](const auto& entry) { return entry.second; });
  table rows{{"read by", "type", "tensors", "size", "share"}};
  for (const auto& [kind, total] : sorted) {
    rows.push_back({kind.first, std::string(name_of(kind.second)), std::to_string(total.second),
                    onnxq::text::size(total.first), onnxq::text::share(total.first, found.bytes)});
  }
  rows.push_back({"(graph)", "", "", onnxq::text::size(rest), onnxq::text::share(rest, found.bytes)});
  return rows;
}

inline void print_inventory(std::ostream& out, const onnxq::inventory& found, std::size_t top) {
  std::size_t nodes = 0;
  for (const auto& [op_type, count] : found.operators) nodes += count;
  out << onnxq::text::size(found.bytes) << ", " << nodes << " nodes, IR " << found.ir_version;
  for (const auto& [domain, version] : found.opsets) out << ", " << onnxq::printable(domain) << ' ' << version;
  out << "\n\n";
  print_table(out, bytes_by_reader(found), "llrrr");
  if (top == 0 || found.tensors.empty()) return;

  table rows{{"size", "share", "type", "shape", "read by", "largest tensors"}};
  for (const auto& each : std::span(found.tensors).first(std::min(top, found.tensors.size()))) {
    rows.push_back({onnxq::text::size(each.bytes), onnxq::text::share(each.bytes, found.bytes),
                    std::string(name_of(each.type)), onnxq::to_string(each.dims), each.reader, each.name});
  }
  out << '\n';
  print_table(out, rows, "rrllll");
}

}  // namespace cli
