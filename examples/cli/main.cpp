// The onnxq command. It uses the public API alone.
#include <CLI/CLI.hpp>
#include <chrono>
#include <cstddef>
#include <exception>
#include <iostream>
#include <onnxq/onnxq.hpp>
#include <string>

#include "output.hpp"
#include "progress.hpp"

namespace {

constexpr int failure = 1;
constexpr int wrong_usage = 2;

struct dynamic_arguments {
  std::string model, output;
  onnxq::recipe recipe = onnxq::dynamic_recipe();
  onnxq::save_options saving;
  std::string activation_type = "uint8";
  std::string weight_type = "int8";
  std::string weight_policy;
  bool per_tensor = false;
  bool reduced_range = false;
  bool full_range = false;
  bool dry_run = false;
  bool json = false;
  bool quiet = false;
};

struct inspect_arguments {
  std::string model;
  std::size_t top = 10;
  bool json = false;
};

template <class Q>
onnxq::scheme weight_scheme(const dynamic_arguments& given) {
  const bool symmetric = given.weight_policy.empty() ? Q::is_signed : given.weight_policy == "symmetric";
  if (symmetric) return onnxq::symmetric<Q>{.reduced_range = given.reduced_range, .pair_safe = !given.full_range};
  return onnxq::asymmetric<Q>{.reduced_range = given.reduced_range, .pair_safe = !given.full_range};
}

/// Runs once the arguments are parsed.
void complete_recipe(dynamic_arguments& given) {
  if (given.output.empty() && !given.dry_run) throw CLI::RequiredError("--output");
  given.recipe.activations = given.activation_type == "int8" ? onnxq::element_type::int8 : onnxq::element_type::uint8;
  given.recipe.weights =
      given.weight_type == "int8" ? weight_scheme<onnxq::int8>(given) : weight_scheme<onnxq::uint8>(given);
  given.recipe.weight_granularity = given.per_tensor ? onnxq::per_tensor : onnxq::per_channel;
  try {
    validate(given.recipe);
  } catch (const onnxq::error& cause) {
    throw CLI::ValidationError(cause.what());
  }
}

CLI::App& add_dynamic(CLI::App& app, dynamic_arguments& given) {
  CLI::App& command = *app.add_subcommand("dynamic", "Quantize weights now and activations at run time; needs no data");
  const CLI::IsMember eight_bits({"int8", "uint8"});
  command.add_option("MODEL", given.model, "The float model")->required();
  command.add_option("-o,--output", given.output, "Where to write the result")->type_name("OUT");
  command
      .add_option("--include", given.recipe.included,
                  "Quantize only nodes whose name or operator matches; may be repeated")
      ->type_name("PATTERN")
      ->allow_extra_args(false);
  command.add_option("--exclude", given.recipe.excluded, "Leave nodes whose name or operator matches; may be repeated")
      ->type_name("PATTERN")
      ->allow_extra_args(false);
  auto* per_channel = command.add_flag("--per-channel", "One scale for each output channel (the default)");
  command.add_flag("--per-tensor", given.per_tensor, "One scale for each weight")->excludes(per_channel);
  command.add_option("--activation-type", given.activation_type, "uint8 is asymmetric, int8 symmetric")
      ->check(eight_bits)
      ->capture_default_str();
  command.add_option("--weight-type", given.weight_type, "The type of the stored weights")
      ->check(eight_bits)
      ->capture_default_str();
  command.add_option("--weight-policy", given.weight_policy, "By default symmetric for int8, asymmetric for uint8")
      ->check(CLI::IsMember({"symmetric", "asymmetric"}));
  auto* reduced = command.add_flag("--reduce-range", given.reduced_range, "Use 7 bits for weights");
  command.add_flag("--full-range", given.full_range, "Drop the pair-safe bound; wrong results on x86 without VNNI")
      ->excludes(reduced);
  command.add_flag("--activation-products", given.recipe.activation_products,
                   "Also quantize MatMul and Gemm of two activations");
  command.add_flag("--integer-conv", given.recipe.integer_conv, "Use ConvInteger, which is slower than float Conv");
  command.add_flag("--external-data", given.saving.external_data, "Put weights in OUT.data even if they fit in OUT");
  command.add_option("--threads", given.saving.threads, "0 uses every core")
      ->check(CLI::Range(0, 1024))
      ->capture_default_str();
  command.add_flag("--dry-run", given.dry_run, "Print the plan and write nothing");
  command.add_flag("--json", given.json, "Print the result as JSON");
  command.add_flag("-q,--quiet", given.quiet, "Print no progress and no summary");
  command.callback([&given] { complete_recipe(given); });
  return command;
}

void add_inspect(CLI::App& app, inspect_arguments& given) {
  CLI::App& command = *app.add_subcommand("inspect", "Show where a model's bytes are");
  command.add_option("MODEL", given.model, "Any ONNX model")->required();
  command.add_option("--top", given.top, "How many of the largest tensors to list")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  command.add_flag("--json", given.json, "Print every tensor, as JSON");
}

onnxq::saved_files save(const onnxq::model& result, const dynamic_arguments& given) {
  cli::progress progress(given.quiet);
  onnxq::save_options options = given.saving;
  options.progress = [&](std::size_t done, std::size_t total) { progress.update(done, total); };
  return result.save(given.output, options);
}

void run_dynamic(const dynamic_arguments& given) {
  const auto start = std::chrono::steady_clock::now();
  const onnxq::quantized_model result = onnxq::quantize(onnxq::load(given.model), given.recipe);
  const onnxq::saved_files saved = given.dry_run ? onnxq::saved_files{} : save(result, given);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  if (given.json) {
    cli::json summary{{"input", given.model}, {"input_bytes", result.source_bytes}};
    if (!given.dry_run)
      summary.update({{"output", given.output}, {"output_bytes", saved.bytes}, {"seconds", elapsed.count()}});
    if (!saved.data_file.empty()) summary["data_file"] = saved.data_file.string();
    summary["nodes"] = cli::to_json(result.report);
    cli::print_json(std::cout, summary);
  } else if (given.dry_run) {
    cli::print_plan(std::cout, result.report);
  } else if (!given.quiet) {
    std::cout << onnxq::printable(given.output + (saved.data_file.empty() ? "" : " and " + saved.data_file.string()))
              << ": " << cli::size_text(saved.bytes) << ", " << cli::share_text(saved.bytes, result.source_bytes)
              << " of " << cli::size_text(result.source_bytes) << ", in " << cli::fixed(elapsed.count(), 2) << " s\n";
    cli::print_summary(std::cout, result.report);
  }
}

void run_inspect(const inspect_arguments& given) {
  const onnxq::inventory found = onnxq::inspect(onnxq::load(given.model));
  if (given.json) return cli::print_json(std::cout, cli::to_json(found));
  std::cout << onnxq::printable(given.model) << ": ";
  cli::print_inventory(std::cout, found, given.top);
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("Quantizes ONNX models.", "onnxq");
  app.set_version_flag("--version", [] {
    return "onnxq " + std::string(onnxq::version) + " (" + std::string(onnxq::simd_target()) + ")";
  });
  app.require_subcommand(0, 1);
  dynamic_arguments dynamic;
  inspect_arguments inspect;
  const CLI::App& dynamic_command = add_dynamic(app, dynamic);
  add_inspect(app, inspect);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& cause) {
    return app.exit(cause) == 0 ? 0 : wrong_usage;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return wrong_usage;
  }
  dynamic_command.parsed() ? run_dynamic(dynamic) : run_inspect(inspect);
  return std::cout.flush() ? 0 : failure;
} catch (const std::exception& cause) {
  std::cerr << "onnxq: " << cause.what() << '\n';
  return failure;
}
