// The options that make a recipe. They apply on top of a recipe file or of the defaults.
#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <onnxq/json/recipe_file.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "output.hpp"

namespace cli {

template <class List>
CLI::IsMember one_of(const List& names) {
  std::vector<std::string> all;
  all.reserve(names.size());
  for (const auto& entry : names) all.emplace_back(entry.first);
  return CLI::IsMember(all, CLI::ignore_case);
}

class calibration_options {
 public:
  void add_to(CLI::App& command) {
    CLI::App& group = *command.add_option_group("Ranges");
    group.add_option("--calibration", method_, "How statistics become ranges; minmax by default")
        ->transform(one_of(onnxq::method_names));
    group.add_option("--percentile", percentile_, "The percentile method's share of values to keep; 99.999 by default");
    group.add_flag("--moving-average", moving_average_, "Average the extremes of the samples");
    group.add_flag("--symmetric-range", symmetric_, "Centre each range on zero");
  }

  void apply(onnxq::calibration& chosen) const {
    if (percentile_)
      chosen = {
          .method = onnxq::calibration_method::percentile, .percentile = *percentile_, .symmetric = chosen.symmetric};
    if (!method_.empty()) chosen.method = value_named(onnxq::method_names, method_);
    if (percentile_ && chosen.method != onnxq::calibration_method::percentile)
      throw onnxq::error("--percentile goes only with the percentile method");
    chosen.moving_average |= moving_average_;
    chosen.symmetric |= symmetric_;
    validate(chosen);
  }

 private:
  std::string method_;
  std::optional<double> percentile_;
  bool moving_average_ = false;
  bool symmetric_ = false;
};

/// CLI11 knows the units, but takes only whole numbers of them.
inline std::size_t bytes_of(const std::string& text) {
  double number = 0;
  std::string unit = std::string("1 ") + std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  if (!CLI::AsSizeValue(true)(unit).empty() || std::isnan(number) || number <= 0 || number * std::stod(unit) >= 1e18)
    throw CLI::ValidationError("--max-size takes a size such as 3.5GB or 900MiB, not " + in_quotes(text));
  return static_cast<std::size_t>(number * std::stod(unit));
}

/// The options of `onnxq weights` alone.
class block_options {
 public:
  void add_to(CLI::App& command) {
    CLI::App& group = *command.add_option_group("Blocks");
    auto* bits = group.add_option("--bits", bits_, "4 by default")->check(CLI::IsMember({2, 4, 8}));
    auto* symmetric = group.add_flag("--symmetric", symmetric_, "Store no zero points");
    group.add_option("--weight-type", type_, "In place of the last two; signed integers are symmetric")
        ->transform(one_of(onnxq::block_type_names))
        ->excludes(bits, symmetric);
    group.add_option("--block-size", size_, "The weights that share a scale; 32 by default")
        ->check(CLI::IsMember({16, 32, 64, 128, 256}));
    group.add_flag("--float16-scales", float16_scales_, "Store scales as float16 in a float32 model too");
    auto* size = group
                     .add_option_function<std::string>(
                         "--max-size", [this](const std::string& text) { max_size_ = bytes_of(text); },
                         "Choose each weight's blocks so that the result fits, as in 3.5GB or 900MiB")
                     ->type_name("SIZE");
    group.add_option("--bits-per-weight", bits_per_weight_, "Or so that a weight takes this many bits on average")
        ->excludes(size);
    group.add_option("--format", format_, "qoperator by default, if the target runs it")
        ->transform(CLI::IsMember({"qdq", "qoperator"}, CLI::ignore_case));
    group.add_flag("--float-math", float_math_, "Do not let MatMulNBits round its input to 8 bits; slower");
  }

  void apply(onnxq::recipe& chosen) const {
    using onnxq::model_format;
    onnxq::block_type& type = chosen.blocks.type;
    const std::vector<model_format>& runs = chosen.target.formats;
    if (std::ranges::count(runs, model_format::block_ops) < std::ranges::count(runs, model_format::block_qdq))
      chosen.format = model_format::block_qdq;
    if (!format_.empty()) chosen.format = format_ == "qdq" ? model_format::block_qdq : model_format::block_ops;
    if (!type_.empty()) type = value_named(onnxq::block_type_names, type_);
    if (bits_ || symmetric_)
      type = onnxq::integer_blocks(bits_.value_or(bits_of(type)), !symmetric_ && has_zero_points(type));
    chosen.blocks.size = size_.value_or(chosen.blocks.size);
    chosen.float16_scales |= float16_scales_;
    if (max_size_ || bits_per_weight_) {
      chosen.max_size = max_size_;
      chosen.bits_per_weight = bits_per_weight_;
    }
    if (float_math_ && chosen.format == model_format::block_qdq)
      throw onnxq::error("--float-math needs the QOperator format; in QDQ the runtime chooses the math");
    if (float_math_) chosen.nodes("*").float_math();
  }

 private:
  std::optional<std::size_t> bits_, size_, max_size_;
  std::optional<double> bits_per_weight_;
  std::string type_, format_;
  bool symmetric_ = false;
  bool float16_scales_ = false;
  bool float_math_ = false;
};

class recipe_options {
 public:
  /// `usual` is the command's recipe without options.
  explicit recipe_options(onnxq::recipe usual) : usual_(std::move(usual)) {}

  void add_to(CLI::App& command) {
    add_selection(*command.add_option_group("Nodes"));
    usual_.is_weight_only() ? blocks_.add_to(command) : add_types(*command.add_option_group("Numbers"));
    add_effort(*command.add_option_group("Accuracy"));
    command.add_option("--target", target_, "The runtime that the result is for; cpu by default")
        ->transform(one_of(onnxq::target_names));
    command.add_option("--recipe", file, "Start from this recipe")->type_name("FILE");
    if (usual_.is_weight_only()) return;
    if (!usual_.is_static()) {
      command.add_flag("--integer-conv", given_.integer_conv, "Use ConvInteger, which is slower than float Conv");
      return;
    }
    ranges_.add_to(command);
    CLI::App& form = *command.add_option_group("Form");
    form.add_option("--format", format_, "qdq by default")
        ->transform(CLI::IsMember({"qdq", "qoperator"}, CLI::ignore_case));
    add_patterns(form, "--float-output", float_outputs_, "Leave the outputs of these nodes unrounded");
    form.add_flag("--keep-activations", given_.keep_activations, "Keep Relu and Clip where saturation does their work");
    form.add_flag("--nnapi-sigmoid", given_.nnapi_sigmoid, "Give Sigmoid outputs the scale 1/256");
    form.add_flag("--dedicated-pairs", given_.dedicated_pairs, "Give each reader of an activation its own pair");
    form.add_flag("--float-weights", given_.float_weights, "Keep weights as floats, each with a pair");
    form.add_flag("--float-bias", given_.float_bias, "Keep biases as floats");
  }

  /// A bad file throws onnxq::error; a bad combination of options, CLI::ValidationError.
  [[nodiscard]] onnxq::recipe make() const {
    onnxq::recipe chosen = usual_;
    if (!file.empty()) chosen = onnxq::load_recipe(file);
    try {
      if (chosen.kind() != usual_.kind()) throw onnxq::error("the recipe is a " + std::string(chosen.kind()) + " one");
      apply(chosen);
      validate(chosen);
    } catch (const onnxq::error& cause) {
      throw CLI::ValidationError(cause.what());
    }
    return chosen;
  }

  std::string file;

 private:
  static void add_patterns(CLI::App& group, const std::string& name, std::vector<std::string>& list,
                           const std::string& help) {
    group.add_option(name, list, help)->type_name("PATTERN")->allow_extra_args(false);
  }

  void add_selection(CLI::App& group) {
    group.description("A pattern matches a node's name or operator, with * and ?. Each option may be repeated");
    add_patterns(group, "--include", given_.included, "Quantize only these nodes");
    add_patterns(group, "--exclude", given_.excluded, "Leave these nodes in float");
    add_patterns(group, "--quantize", given_.forced, "Quantize these nodes even where the defaults would not");
    if (usual_.is_weight_only()) return;
    group.add_flag("--activation-products", given_.activation_products,
                   "Also quantize MatMul and Gemm of two activations");
  }

  void add_types(CLI::App& group) {
    const auto types =
        usual_.is_static() ? one_of(onnxq::type_names) : CLI::IsMember({"int8", "uint8"}, CLI::ignore_case);
    const std::string policies = std::string("symmetric (the default for signed types) or asymmetric") +
                                 (usual_.is_static() ? "; for float8, maximum or deviation" : "");
    auto* per_channel =
        group.add_flag("--per-channel", per_channel_, "One scale for each output channel (the default)");
    group.add_flag("--per-tensor", per_tensor_, "One scale for each weight")->excludes(per_channel);
    group.add_option("--activation-type", activations_.type, "The target's by default: mostly uint8")->transform(types);
    if (usual_.is_static()) group.add_option("--activation-policy", activations_.policy, policies);
    group.add_option("--weight-type", weights_.type, "int8 by default")->transform(types);
    group.add_option("--weight-policy", weights_.policy, policies);
    auto* reduced = group.add_flag("--reduce-range", reduced_range_, "Use one bit fewer for weights");
    group.add_flag("--full-range", full_range_, "Drop the pair-safe bound; wrong results on x86 without VNNI")
        ->excludes(reduced);
    group.add_option("--minimum-range", minimum_range_, "Widen every range to at least this");
  }

  void add_effort(CLI::App& group) {
    const double floor = usual_.is_weight_only() ? onnxq::default_block_sqnr : onnxq::default_min_sqnr;
    group.add_option("--effort", effort_, "fast only rounds; max also rounds so that errors cancel")
        ->transform(one_of(onnxq::effort_names));
    group
        .add_option(
            "--min-sqnr", given_.min_sqnr,
            "The signal-to-noise ratio that each output must keep; " + onnxq::text::brief(floor) + " by default")
        ->type_name("DB");
    group.add_flag("!--no-equalize", given_.equalize, "Move no factors between the weights of neighbouring layers");
    group.add_flag("!--no-smooth", given_.smooth, "Add no Mul to even out the channels before a product");
    if (usual_.is_weight_only()) return;
    group.add_flag("!--no-correct-bias", given_.correct_bias, "Leave biases as they are");
  }

  struct scheme_options {
    std::string type, policy;
  };

  [[nodiscard]] onnxq::scheme_description changed(const onnxq::scheme& usual, const scheme_options& given) const {
    onnxq::scheme_description result = usual.description();
    if (const auto type = given.type.empty() ? result.type : value_named(onnxq::type_names, given.type);
        type != result.type) {
      // Only bytes can saturate, which is what a reduced range is for.
      const bool stays_reduced = result.reduced_range && (type == onnxq::int8::type || type == onnxq::uint8::type);
      result = {type, "", stays_reduced, result.pair_safe, result.minimum_range};
    }
    if (!given.policy.empty()) result.policy = given.policy;
    result.minimum_range = minimum_range_.value_or(result.minimum_range);
    return result;
  }

  void apply(onnxq::recipe& chosen) const {
    if (!format_.empty()) chosen.format = value_named(onnxq::format_names, format_);
    if (!target_.empty() && target_ != chosen.target.name) chosen.aim_at(*value_named(onnxq::target_names, target_));
    onnxq::scheme_description weights = changed(chosen.weights, weights_);
    weights.reduced_range = reduced_range_ || (weights.reduced_range && !full_range_);
    weights.pair_safe = weights.pair_safe && !full_range_;
    chosen.weights = make_scheme(weights);
    chosen.activations = make_scheme(changed(chosen.activations, activations_));
    if (per_channel_ || per_tensor_) chosen.weight_granularity = per_tensor_ ? onnxq::per_tensor : onnxq::per_channel;
    using onnxq::recipe;
    for (const auto flag :
         {&recipe::activation_products, &recipe::integer_conv, &recipe::keep_activations, &recipe::nnapi_sigmoid,
          &recipe::dedicated_pairs, &recipe::float_weights, &recipe::float_bias}) {
      chosen.*flag |= given_.*flag;
    }
    for (const auto flag : {&recipe::equalize, &recipe::smooth, &recipe::correct_bias}) chosen.*flag &= given_.*flag;
    if (!effort_.empty()) chosen.effort = value_named(onnxq::effort_names, effort_);
    if (given_.min_sqnr) chosen.min_sqnr = given_.min_sqnr;
    for (const auto list : {&recipe::included, &recipe::excluded, &recipe::forced}) {
      (chosen.*list).insert((chosen.*list).end(), (given_.*list).begin(), (given_.*list).end());
    }
    for (const std::string& pattern : float_outputs_) chosen.nodes(pattern).float_output();
    ranges_.apply(chosen.calibration);
    if (chosen.is_weight_only()) blocks_.apply(chosen);
  }

  onnxq::recipe usual_;
  onnxq::recipe given_;  // only its flags, lists and floor
  calibration_options ranges_;
  block_options blocks_;
  scheme_options activations_, weights_;
  std::string target_, format_, effort_;
  std::vector<std::string> float_outputs_;
  std::optional<float> minimum_range_;
  bool per_channel_ = false;
  bool per_tensor_ = false;
  bool reduced_range_ = false;
  bool full_range_ = false;
};

}  // namespace cli
