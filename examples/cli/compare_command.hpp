// `onnxq compare`, and what it prints.
#pragma once

#include <CLI/CLI.hpp>
#include <cstddef>
#include <functional>
#include <iostream>
#include <onnxq/onnxq.hpp>
#include <onnxq/refine/compare_page.hpp>
#include <ostream>
#include <string>

#include "common_options.hpp"
#include "data_options.hpp"
#include "os.hpp"
#include "output.hpp"
#include "progress.hpp"

namespace cli {

inline void print_outputs(std::ostream& out, const onnxq::comparison& found) {
  namespace text = onnxq::text;
  table rows{{"SQNR", "largest error", "cosine", "output"}};
  for (const auto& each : found.outputs) {
    const std::string name = each.name + (each.pinned ? " (pinned)" : "");
    if (!each.mismatch.empty()) {
      rows.push_back({"-", "-", "-", name + ": " + each.mismatch});
    } else if (each.agreement) {
      rows.push_back(
          {"-", "-", "-", name + ": " + text::fixed(100 * *each.agreement, 2) + "% of the elements are equal"});
    } else {
      rows.push_back(
          {text::decibels(each.error.sqnr()), text::brief(each.largest_error), text::fixed(each.cosine, 6), name});
    }
  }
  print_table(out, rows, "rrrl");
}

inline void print_layers(std::ostream& out, const onnxq::comparison& found, bool all) {
  namespace text = onnxq::text;
  table rows{{"layer", "SQNR in", "SQNR out", "held as", "operator", "node"}};
  for (std::size_t row = 0; row < (all ? found.layers.size() : found.worst.size()); ++row) {
    const std::size_t at = all ? row : found.worst[row];
    const onnxq::layer_error& layer = found.layers[at];
    rows.push_back({std::to_string(at + 1), text::decibels(layer.incoming.sqnr()), text::decibels(layer.error.sqnr()),
                    std::string(layer.encoded ? "codes" : "floats") + (layer.rescaled ? ", rescaled" : ""),
                    layer.op_type.empty() ? "input" : layer.op_type, layer.node.empty() ? layer.tensor : layer.node});
  }
  out << "\nLayers compared: " << found.layers.size()
      << (all || found.worst.empty() ? ".\n" : ". These add the most noise:\n");
  if (rows.size() > 1) print_table(out, rows, "rrrlll");
}

inline void print_executed(std::ostream& out, const onnxq::comparison& found) {
  if (found.executed.empty()) return;
  table rows;
  for (const onnxq::node_kind kind : onnxq::node_kinds) {
    const std::size_t first = rows.size();
    for (const auto& [op_type, count] : found.operators(kind)) {
      if (rows.size() == first) rows.push_back({std::to_string(found.count(kind)), std::string(name_of(kind)), ""});
      if (!rows.back()[2].empty()) rows.back()[2] += ", ";
      if (rows.back()[2].size() > 60) rows.push_back({"", "", ""});
      rows.back()[2] += std::to_string(count) + ' ' + op_type;
    }
  }
  out << "\nThe runtime executes:\n";
  print_table(out, rows, "rll");
}

inline void print_comparison(std::ostream& out, const onnxq::comparison& found, bool all_layers) {
  namespace text = onnxq::text;
  const auto& before = found.float_model;
  const auto& after = found.quantized_model;
  table rows{{"", "float", "quantized", ""},
             {"size", text::size(before.bytes), text::size(after.bytes), text::share(after.bytes, before.bytes)}};
  if (found.timed_runs > 0) {
    rows.push_back({"latency", text::duration(before.seconds), text::duration(after.seconds),
                    text::fixed(found.speedup(), 2) + " times as fast"});
  }
  print_table(out, rows, "lrrl");
  out << '\n';
  print_outputs(out, found);
  print_layers(out, found, all_layers);
  print_executed(out, found);
  for (const std::string& note : found.notes) out << '\n' << onnxq::printable(note) << '\n';
}

// JSON has no infinity, so such a number becomes null, and "exact" tells which of the two it was.

inline json to_json(const onnxq::output_error& output) {
  if (!output.mismatch.empty()) return {{"name", output.name}, {"mismatch", output.mismatch}};
  if (output.agreement) return {{"name", output.name}, {"agreement", *output.agreement}};
  return {{"name", output.name},
          {"sqnr", output.error.sqnr()},
          {"exact", output.error.noise == 0},
          {"largest_error", output.largest_error},
          {"cosine", output.cosine},
          {"pinned", output.pinned}};
}

inline json to_json(const onnxq::layer_error& layer) {
  json entry{{"tensor", layer.tensor},
             {"node", layer.node},
             {"operator", layer.op_type},
             {"counterpart", layer.counterpart},
             {"sqnr", layer.error.sqnr()},
             {"exact", layer.error.noise == 0},
             {"plain_sqnr", layer.plain_error.sqnr()},
             {"incoming_sqnr", layer.incoming.sqnr()},
             {"encoded", layer.encoded},
             {"rescaled", layer.rescaled},
             {"thinned", layer.thinned}};
  if (layer.clip) entry.update({{"clip", {layer.clip->min, layer.clip->max}}, {"step", layer.step}});
  if (const auto& bins = layer.values; !bins.counts.empty())
    entry["histogram"] = {{"low", bins.low}, {"width", bins.width}, {"clipped", bins.clipped}, {"counts", bins.counts}};
  return entry;
}

inline json to_json(const onnxq::comparison& found) {
  const auto of_model = [&](const onnxq::compared_model& side) {
    return json{
        {"file", side.name}, {"bytes", side.bytes}, {"seconds", found.timed_runs > 0 ? json(side.seconds) : json()}};
  };
  json all{{"float", of_model(found.float_model)},
           {"quantized", of_model(found.quantized_model)},
           {"samples", found.samples},
           {"timed_runs", found.timed_runs},
           {"notes", found.notes},
           {"outputs", json::array()},
           {"worst", found.worst},
           {"layers", json::array()},
           {"bytes", json::array()},
           {"executed", nullptr}};
  for (const auto& each : found.outputs) all["outputs"].push_back(to_json(each));
  for (const auto& each : found.layers) all["layers"].push_back(to_json(each));
  for (const auto& each : found.bytes)
    all["bytes"].push_back({{"node", each.node},
                            {"operator", each.op_type},
                            {"float", each.float_bytes},
                            {"quantized", each.quantized_bytes}});
  if (found.executed.empty()) return all;
  for (const onnxq::node_kind kind : onnxq::node_kinds) all["executed"][name_of(kind)] = found.count(kind);
  for (const auto& each : found.executed)
    all["executed"]["nodes"].push_back({{"name", each.name}, {"operator", each.op_type}, {"kind", name_of(each.kind)}});
  return all;
}

class compare_command {
 public:
  explicit compare_command(CLI::App& app) {
    CLI::App& command = *app.add_subcommand("compare", "Measure a quantized model, of any tool, against its source");
    command.add_option("MODEL", model_, "The float model")->required();
    command.add_option("QUANTIZED", quantized_, "The model to measure")->required();
    data_.add_to(command)->required();
    command.add_option("--html", html_, "Also write a page with plots")->type_name("FILE");
    command.add_option("--runs", options_.timed_runs, "How often to time each model")
        ->check(CLI::Range(0, 1'000'000))
        ->capture_default_str();
    command.add_option("--top", options_.worst, "How many of the worst layers to show")
        ->check(CLI::Range(0, 40))
        ->capture_default_str();
    command.add_flag("--layers", all_layers_, "List every layer");
    add_threads(command, threads_);
    command.add_flag("--json", json_, "Print everything, as JSON");
    command.add_flag("-q,--quiet", quiet_, "Print no progress and no tables");
    command.callback([this] { run(); });
  }

 private:
  void run() const {
    const onnxq::model source = onnxq::load(model_);
    const onnxq::model quantized = onnxq::load(quantized_);
    check_outputs({html_}, {&source, &quantized}, {}, data_.path);
    onnxq::comparison found = measure(source, quantized);
    found.float_model = {model_, source.source_bytes, found.float_model.seconds};
    found.quantized_model = {quantized_, quantized.source_bytes, found.quantized_model.seconds};
    // The page comes first, since a pipe that is closed early ends the process. If it fails, the figures still show.
    try {
      if (const held_signals held; !html_.empty()) save_html(found, html_);
    } catch (const onnxq::error&) {
      print(found);
      throw;
    }
    print(found);
  }

  void print(const onnxq::comparison& found) const {
    if (json_) {
      print_json(std::cout, to_json(found));
    } else if (!quiet_) {
      print_comparison(std::cout, found, all_layers_);
    }
  }

  [[nodiscard]] onnxq::comparison measure(const onnxq::model& source, const onnxq::model& quantized) const {
    progress bar("comparing", quiet_);
    onnxq::compare_options options = options_;
    options.progress = std::ref(bar);
    return onnxq::compare(source, quantized, data_.runner(threads_), data_.samples(source, threads_), options);
  }

  std::string model_, quantized_, html_;
  data_options data_;
  onnxq::compare_options options_;
  std::size_t threads_ = 0;
  bool all_layers_ = false;
  bool json_ = false;
  bool quiet_ = false;
};

}  // namespace cli
