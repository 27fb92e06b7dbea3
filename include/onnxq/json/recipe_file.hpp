// Recipes as JSON files. Needs nlohmann_json.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "onnxq/json/json_file.hpp"
#include "onnxq/json/named_scheme.hpp"
#include "onnxq/plan/validate.hpp"

namespace onnxq {
namespace detail::recipe_file {

using namespace json_file;

inline constexpr std::uint64_t format_version = 1;
inline constexpr std::size_t max_mebibytes = 64;

// The keys of each object, for reading and writing alike. A third argument makes a key required.

void fields(auto& field, recipe& value) {
  field("mode", value.format, true);
  field("target", value.target);
  if (value.is_weight_only()) {
    field("blocks", value.blocks);
    field("float16_scales", value.float16_scales);
    field("max_size", value.max_size);
    field("bits_per_weight", value.bits_per_weight);
  } else {
    field("activations", value.activations);
    field("weights", value.weights);
    field("granularity", value.weight_granularity);
    field("activation_products", value.activation_products);
    field("integer_conv", value.integer_conv);
    field("correct_bias", value.correct_bias);
    field("calibration", value.calibration);
    field("keep_activations", value.keep_activations);
    field("nnapi_sigmoid", value.nnapi_sigmoid);
    field("dedicated_pairs", value.dedicated_pairs);
    field("float_weights", value.float_weights);
    field("float_bias", value.float_bias);
  }
  field("effort", value.effort);
  field("equalize", value.equalize);
  field("smooth", value.smooth);
  field("min_sqnr", value.min_sqnr);
  field("include", value.included);
  field("exclude", value.excluded);
  field("quantize", value.forced);
  field("nodes", value.node_overrides);
  field("tensors", value.tensor_overrides);
}

void fields(auto& field, scheme_description& value) {
  field("type", value.type, true);
  field("policy", value.policy);
  field("reduced_range", value.reduced_range);
  field("pair_safe", value.pair_safe);
  field("minimum_range", value.minimum_range);
}

void fields(auto& field, block_format& value) {
  field("type", value.type);
  field("size", value.size);
}

void fields(auto& field, calibration& value) {
  field("method", value.method);
  field("percentile", value.percentile);
  field("symmetric", value.symmetric);
  field("moving_average", value.moving_average);
}

void fields(auto& field, node_override& value) {
  field("pattern", value.pattern, true);
  field("activations", value.activations);
  field("weights", value.weights);
  field("granularity", value.weight_granularity);
  field("float_output", value.float_output);
  field("float_math", value.float_math);
  field("blocks", value.blocks);
}

void fields(auto& field, tensor_override& value) {
  field("pattern", value.pattern, true);
  field("use", value.format);
  field("granularity", value.weight_granularity);
  field("ranges", value.ranges);
  field("params", value.params);
}

void fields(auto& field, value_range& value) {
  field("min", value.min, true);
  field("max", value.max, true);
}

void fields(auto& field, quant_params& value) {
  field("scale", value.scale, true);
  field("zero_point", value.zero_point);
}

inline const auto& names_of(model_format) { return format_names; }
inline const auto& names_of(block_type) { return block_type_names; }
inline const auto& names_of(effort) { return effort_names; }
inline const auto& names_of(granularity) { return granularity_names; }
inline const auto& names_of(calibration_method) { return method_names; }
inline const auto& names_of(element_type) { return type_names; }

template <class T>
concept optional_value = requires(T value) { value.has_value(); };

template <class T>
concept list_value = std::same_as<T, std::vector<typename T::value_type>>;

template <class T>
ordered_json write(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return name_in(names_of(value), value);
  } else if constexpr (std::same_as<T, scheme>) {
    if (value.description().policy.empty()) fail("a policy of your own cannot be saved in a recipe file");
    return write(value.description());
  } else if constexpr (std::same_as<T, target>) {
    if (std::ranges::none_of(target_names, [&](const auto& entry) { return *entry.second == value; }))
      fail("a target of your own cannot be saved in a recipe file");
    return value.name;
  } else if constexpr (optional_value<T>) {
    return value ? write(*value) : ordered_json();
  } else if constexpr (list_value<T>) {
    ordered_json items = ordered_json::array();
    for (const auto& item : value) items.push_back(write(item));
    return items;
  } else if constexpr (std::is_aggregate_v<T>) {
    ordered_json object;
    auto field = [&](const char* key, const auto& member, bool = false) {
      if (ordered_json written = write(member); !written.is_null()) object[key] = std::move(written);
    };
    T copy = value;  // `fields` serves reading too, so it takes no const
    fields(field, copy);
    return object;
  } else {
    return value;
  }
}

template <class T>
void read(const json& given, T& value);

template <class T>
void read_object(const json& given, T& value) {
  if (!given.is_object()) fail("it is ", not_a("an object", given));
  if constexpr (std::same_as<T, recipe>) {  // the mode decides which keys there are
    if (given.contains("mode")) with_context([] { return "\"mode\""; }, [&] { read(given["mode"], value.format); });
  }
  std::set<std::string> keys;
  auto list = [&](const char* key, auto&, bool = false) { keys.insert(key); };
  fields(list, value);
  for (const auto& item : given.items()) {
    if (!keys.contains(item.key())) fail_to_choose(item.key(), "the keys ", keys);
  }
  auto field = [&](const char* key, auto& member, bool required = false) {
    if (required && !given.contains(key)) fail("\"", key, "\" is missing");
    if (given.contains(key)) with_context([&] { return join("\"", key, "\""); }, [&] { read(given[key], member); });
    // The mode comes before the target, and the keys that change the target's defaults after it.
    if constexpr (std::same_as<T, recipe>) {
      if (std::string_view(key) == "target") value.aim_at(value.target);
    }
  };
  fields(field, value);
}

/// A type's name alone stands for its usual policy.
inline scheme read_scheme(const json& given) {
  scheme_description wanted{};
  given.is_string() ? read(given, wanted.type) : read_object(given, wanted);
  return make_scheme(wanted);
}

template <class T>
void read(const json& given, T& value) {
  const auto expect = [&](bool holds, std::string_view kind) {
    if (!holds) fail("it is ", not_a(kind, given));
  };
  if constexpr (std::is_enum_v<T>) {
    expect(given.is_string(), "text");
    value = value_named(names_of(value), given.get<std::string>());
  } else if constexpr (std::same_as<T, scheme> || std::same_as<T, std::optional<scheme>>) {
    value = read_scheme(given);
  } else if constexpr (std::same_as<T, target>) {
    expect(given.is_string(), "text");
    value = *value_named(target_names, given.get<std::string>());
  } else if constexpr (optional_value<T>) {
    read(given, value.emplace());
  } else if constexpr (list_value<T>) {
    expect(given.is_array(), "a list");
    for (const json& item : given)
      with_context([&] { return join("item ", value.size()); }, [&] { read(item, value.emplace_back()); });
  } else if constexpr (std::is_aggregate_v<T>) {
    read_object(given, value);
  } else {
    if constexpr (std::same_as<T, bool>) {
      expect(given.is_boolean(), "true or false");
    } else if constexpr (std::same_as<T, std::string>) {
      expect(given.is_string(), "text");
    } else {
      // The greatest size_t would round up as a double, and so let in a number that it cannot hold.
      constexpr double most =
          std::same_as<T, std::size_t> ? 0x1p63 : static_cast<double>(std::numeric_limits<T>::max());
      expect(given.is_number() && std::abs(given.get<double>()) <= most &&
                 (std::is_signed_v<T> || given.get<double>() >= 0),
             "a number in range");
      expect(std::floating_point<T> || given.get<double>() == std::trunc(given.get<double>()), "a whole number");
    }
    value = given.get<T>();
  }
}

}  // namespace detail::recipe_file

/// Writes every choice of the recipe, so that later changes of the defaults do not change it.
inline void save_recipe(const recipe& chosen, const std::filesystem::path& path) {
  if (!chosen.rules.empty()) detail::fail("an operator of your own cannot be saved in a recipe file");
  nlohmann::ordered_json root{{"version", detail::recipe_file::format_version}};
  root.update(detail::recipe_file::write(chosen));
  try {
    detail::write_whole_file(path, root.dump(2) + "\n");
  } catch (const nlohmann::json::type_error&) {
    detail::fail("cannot write ", detail::path_text(path), ": a pattern is not UTF-8");
  }
}

/// Keys that are left out keep their defaults. An unknown key is an error.
inline recipe load_recipe(const std::filesystem::path& path) {
  namespace format = detail::recipe_file;
  const detail::input_file file(path);
  return detail::with_context([&] { return "cannot read the recipe " + detail::path_text(path); },
                              [&] {
                                auto root =
                                    format::read_root(file, format::max_mebibytes, "it is no JSON object", true);
                                format::check_version(root, format::format_version);
                                root.erase("version");
                                recipe result;
                                format::read(root, result);
                                validate(result);
                                return result;
                              });
}

}  // namespace onnxq
