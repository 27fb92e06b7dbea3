// The onnxq command. It uses the public API alone.
#include <CLI/CLI.hpp>
#include <chrono>
#include <cstddef>
#include <exception>
#include <filesystem>
#include <functional>
#include <iostream>
#include <onnxq/gptq.hpp>
#include <onnxq/json/statistics_file.hpp>
#include <onnxq/json/tensorrt_tables.hpp>
#include <onnxq/onnxq.hpp>
#include <set>
#include <string>
#include <vector>

#include "common_options.hpp"
#include "compare_command.hpp"
#include "data_options.hpp"
#include "os.hpp"
#include "output.hpp"
#include "recipe_options.hpp"

namespace {

constexpr int failure = 1;
constexpr int wrong_usage = 2;

/// `onnxq dynamic`, `onnxq static` and `onnxq weights`.
class quantize_command {
 public:
  quantize_command(CLI::App& command, const onnxq::recipe& usual) : recipe_(usual) {
    command.add_option("MODEL", model_, "The float model")->required();
    command.add_option("-o,--output", output_, "Where to write the result")->type_name("OUT");
    CLI::Option* data = data_.add_to(command);
    if (usual.is_static())
      command.add_option("--stats", stats_, "Statistics, in place of --data")->type_name("FILE")->excludes(data);
    recipe_.add_to(command);
    if (!usual.is_weight_only())
      command.add_flag("--time-layers", time_layers_, "Choose the integer layers by timing them here")->needs(data);
    command.add_option("--save-recipe", saved_recipe_, "Also write the recipe that the options make")
        ->type_name("FILE");
    command.add_flag("--external-data", saving_.external_data, "Put weights in OUT.data even if they fit in OUT");
    cli::add_threads(command, saving_.threads);
    command.add_flag("--dry-run", dry_run_, "Print the plan and write no model");
    command.add_flag("--json", json_, "Print the result as JSON");
    command.add_flag("-q,--quiet", quiet_, "Print no progress and no summary");
    command.callback([this] { run(); });
  }

 private:
  void run() const {
    const auto start = std::chrono::steady_clock::now();
    if (output_.empty() && !dry_run_) throw CLI::RequiredError("--output");
    const onnxq::recipe chosen = recipe_.make();
    if (chosen.is_static() && stats_.empty() && data_.path.empty()) throw CLI::RequiredError("--data or --stats");
    if (chosen.min_sqnr && data_.path.empty()) throw CLI::ValidationError("a floor needs --data to check on");
    if (chosen.is_weight_only() && chosen.effort == onnxq::effort::max && data_.path.empty())
      throw CLI::ValidationError("--effort max needs --data");
    onnxq::model source = onnxq::load(model_);
    if (!dry_run_)
      cli::check_outputs({output_, output_ + ".data"}, {&source}, {stats_, recipe_.file, saved_recipe_}, data_.path);
    if (!saved_recipe_.empty()) cli::check_outputs({saved_recipe_}, {&source}, {stats_}, data_.path);

    const onnxq::quantized_model result = quantize(std::move(source), chosen);
    onnxq::saved_files saved;
    if (!dry_run_) {
      cli::progress bar("writing", quiet_);
      onnxq::save_options options = saving_;
      options.progress = std::ref(bar);
      saved = result.save(output_, options);
    }
    if (const cli::held_signals held; !saved_recipe_.empty()) save_recipe(chosen, saved_recipe_);
    print(result, saved, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }

  [[nodiscard]] onnxq::quantized_model quantize(onnxq::model source, const onnxq::recipe& chosen) const {
    if (!data_.path.empty()) {
      cli::progress bar("", quiet_);
      return onnxq::quantize(source, chosen, data_.runner(saving_.threads), data_.samples(source, saving_.threads),
                             {.rounding = onnxq::gptq,
                              .time_layers = time_layers_,
                              .threads = saving_.threads,
                              .progress = std::ref(bar)});
    }
    if (!chosen.is_static()) return onnxq::quantize(std::move(source), chosen);
    const onnxq::statistics gathered = onnxq::load_statistics(stats_);
    if (gathered.tensors.empty() && gathered.samples == 0)
      throw onnxq::error(cli::in_quotes(stats_) + " holds no statistics");
    return onnxq::quantize(std::move(source), chosen, gathered, saving_.threads);
  }

  void print(const onnxq::quantized_model& result, const onnxq::saved_files& saved, double seconds) const {
    if (json_) {
      cli::json summary{{"input", model_}, {"input_bytes", result.source_bytes}};
      if (!dry_run_) summary.update({{"output", output_}, {"output_bytes", saved.bytes}, {"seconds", seconds}});
      if (!saved.data_file.empty()) summary["data_file"] = saved.data_file.string();
      if (result.check.samples > 0) summary["check"] = cli::to_json(result.check);
      summary["nodes"] = cli::to_json(result.report);
      cli::print_json(std::cout, summary);
    } else if (dry_run_) {
      cli::print_plan(std::cout, result.report);
      cli::print_check(std::cout, result.check);
    } else if (!quiet_) {
      std::cout << onnxq::printable(output_ + (saved.data_file.empty() ? "" : " and " + saved.data_file.string()))
                << ": " << onnxq::text::size(saved.bytes) << ", "
                << onnxq::text::share(saved.bytes, result.source_bytes) << " of "
                << onnxq::text::size(result.source_bytes) << ", in " << onnxq::text::fixed(seconds, 2) << " s\n";
      cli::print_summary(std::cout, result.report);
      cli::print_check(std::cout, result.check);
    }
  }

  std::string model_, output_, stats_, saved_recipe_;
  cli::recipe_options recipe_;
  cli::data_options data_;
  onnxq::save_options saving_;
  bool time_layers_ = false;
  bool dry_run_ = false;
  bool json_ = false;
  bool quiet_ = false;
};

void save_and_tell(const onnxq::statistics& gathered, const std::string& path, bool quiet) {
  const cli::held_signals held;
  save_statistics(gathered, path);
  if (!quiet)
    std::cout << onnxq::printable(path) << ": " << gathered.tensors.size() << " tensors, " << gathered.samples
              << " samples\n";
}

class calibrate_command {
 public:
  explicit calibrate_command(CLI::App& command) {
    command.add_option("MODEL", model_, "The float model")->required();
    command.add_option("-o,--output", output_, "Where to write the statistics")->type_name("STATS")->required();
    data_.add_to(command)->required();
    data_.add_shard(command);
    cli::add_threads(command, threads_);
    command.add_flag("-q,--quiet", quiet_, "Print no progress and no summary");
    command.callback([this] {
      const onnxq::model source = onnxq::load(model_);
      cli::check_outputs({output_}, {&source}, {}, data_.path);
      save_and_tell(data_.calibrate(source, threads_, quiet_), output_, quiet_);
    });
  }

 private:
  std::string model_, output_;
  cli::data_options data_;
  std::size_t threads_ = 0;
  bool quiet_ = false;
};

class merge_command {
 public:
  explicit merge_command(CLI::App& command) {
    command.add_option("STATS", inputs_, "Statistics of one model")->required();
    command.add_option("-o,--output", output_, "Where to write their sum")->type_name("STATS")->required();
    command.callback([this] {
      onnxq::statistics all;
      std::set<std::filesystem::path> merged;
      for (const std::string& input : inputs_) {
        const onnxq::statistics part = onnxq::load_statistics(input);
        if (!merged.insert(std::filesystem::canonical(input)).second)
          throw CLI::ValidationError(cli::in_quotes(input) + " is given twice");
        try {
          all.merge(part);
        } catch (const onnxq::error& cause) {
          throw onnxq::error(cli::in_quotes(input) + ": " + cause.what());
        }
      }
      save_and_tell(all, output_, false);
    });
  }

 private:
  std::vector<std::string> inputs_;
  std::string output_;
};

class tables_command {
 public:
  explicit tables_command(CLI::App& command) {
    command.add_option("STATS", input_, "Statistics")->required();
    command.add_option("-o,--output", folder_, "Where to write the two tables")->type_name("FOLDER")->required();
    ranges_.add_to(command);
    command.callback([this] {
      onnxq::calibration chosen;
      try {
        ranges_.apply(chosen);
      } catch (const onnxq::error& cause) {
        throw CLI::ValidationError(cause.what());
      }
      const std::filesystem::path folder = folder_;
      cli::check_not_inputs({folder / onnxq::tensorrt_flatbuffers_name, folder / onnxq::tensorrt_cache_name}, {},
                            {input_});
      const onnxq::statistics gathered = onnxq::load_statistics(input_);
      const cli::held_signals held;
      const auto left_out = save_tensorrt_tables(gathered, chosen, folder);
      if (!left_out.empty())
        std::cout << left_out.size() << " names do not fit calibration.cache; use calibration.flatbuffers\n";
    });
  }

 private:
  std::string input_, folder_;
  cli::calibration_options ranges_;
};

class inspect_command {
 public:
  explicit inspect_command(CLI::App& command) {
    command.add_option("MODEL", model_, "Any ONNX model")->required();
    command.add_option("--top", top_, "How many of the largest tensors to list")
        ->check(CLI::Range(0, 1 << 30))
        ->capture_default_str();
    command.add_flag("--json", json_, "Print every tensor, as JSON");
    command.callback([this] {
      const onnxq::inventory found = onnxq::inspect(onnxq::load(model_));
      if (json_) return cli::print_json(std::cout, cli::to_json(found));
      std::cout << onnxq::printable(model_) << ": ";
      cli::print_inventory(std::cout, found, top_);
    });
  }

 private:
  std::string model_;
  std::size_t top_ = 10;
  bool json_ = false;
};

}  // namespace

int main(int argc, char** argv) try {
  cli::prepare_process();
  CLI::App app("Quantizes ONNX models.", "onnxq");
  app.set_version_flag("--version", [] {
    return "onnxq " + std::string(onnxq::version) + " (" + std::string(onnxq::simd_target()) + ")";
  });
  app.require_subcommand(0, 1);
  quantize_command dynamic(
      *app.add_subcommand("dynamic", "Quantize weights now and activations at run time; needs no data"),
      onnxq::dynamic_recipe());
  quantize_command calibrated(
      *app.add_subcommand("static", "Quantize weights and activations, with ranges from samples"),
      onnxq::static_recipe());
  quantize_command weights(
      *app.add_subcommand("weights", "Store weights in blocks of 2, 4 or 8 bits, for language models; needs no data"),
      onnxq::weight_only_recipe());
  calibrate_command calibrate(*app.add_subcommand("calibrate", "Gather statistics for `static`, to reuse or to merge"));
  merge_command merge(*app.add_subcommand("merge", "Join the statistics of several calibrations"));
  tables_command tables(*app.add_subcommand("tensorrt-tables", "Write ranges for ONNX Runtime's TensorRT provider"));
  cli::compare_command compare(app);
  inspect_command inspect(*app.add_subcommand("inspect", "Show where a model's bytes are"));
  cli::refuse_empty_paths(app);
  try {
    app.parse(argc, app.ensure_utf8(argv));  // this runs the command
  } catch (const CLI::ParseError& cause) {
    return app.exit(cause) == 0 ? 0 : wrong_usage;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return wrong_usage;
  }
  if (!std::cout.flush()) throw onnxq::error("cannot write to the standard output");
  return 0;
} catch (const std::exception& cause) {
  std::cerr << "onnxq: " << cause.what() << '\n';
  return failure;
}
