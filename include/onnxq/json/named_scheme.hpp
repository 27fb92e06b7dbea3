// The library's policies, and a recipe's other choices, by name. This compiles the kernels of every type that a
// model may use, so it is opt-in.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>

#include "onnxq/core/spelling.hpp"
#include "onnxq/plan/recipe.hpp"

namespace onnxq {

template <class T, std::size_t Count>
using name_list = std::array<std::pair<std::string_view, T>, Count>;

inline constexpr name_list<model_format, 5> format_names{{{"dynamic", model_format::integer_ops},
                                                          {"qdq", model_format::qdq},
                                                          {"qoperator", model_format::qoperator},
                                                          {"weights", model_format::block_ops},
                                                          {"weights-qdq", model_format::block_qdq}}};

inline constexpr auto block_type_names = [] {
  name_list<block_type, static_cast<std::size_t>(block_type::fp4) + 1> names;
  for (std::size_t at = 0; at < names.size(); ++at)
    names[at] = {name_of(static_cast<block_type>(at)), static_cast<block_type>(at)};
  return names;
}();

inline constexpr name_list<const target*, 6> target_names{{{"cpu", &targets::cpu},
                                                           {"x86-vnni", &targets::x86_vnni},
                                                           {"arm", &targets::arm},
                                                           {"openvino", &targets::openvino},
                                                           {"tensorrt", &targets::tensorrt},
                                                           {"qnn", &targets::qnn}}};

inline constexpr name_list<granularity, 2> granularity_names{
    {{"per_channel", per_channel}, {"per_tensor", per_tensor}}};

inline constexpr name_list<effort, 3> effort_names{
    {{"fast", effort::fast}, {"default", effort::normal}, {"max", effort::max}}};

inline constexpr name_list<calibration_method, 4> method_names{{{"minmax", calibration_method::min_max},
                                                                {"percentile", calibration_method::percentile},
                                                                {"entropy", calibration_method::entropy},
                                                                {"mse", calibration_method::mse}}};

inline constexpr auto type_names = detail::with_model_types(
    []<class... Q>() { return name_list<element_type, sizeof...(Q)>{{{name_of(Q::type), Q::type}...}}; });

/// Throws, with the names that there are, if `name` is none of them.
template <class T, std::size_t Count>
T value_named(const name_list<T, Count>& names, std::string_view name) {
  for (const auto& [each, value] : names) {
    if (each == name) return value;
  }
  detail::fail_to_choose(name, "", std::views::keys(names));
}

template <class T, std::size_t Count>
std::string name_in(const name_list<T, Count>& names, T wanted) {
  for (const auto& [name, value] : names) {
    if (value == wanted) return std::string(name);
  }
  detail::fail("a choice of the recipe has no name");
}

namespace detail {

template <quant_type Q>
std::optional<scheme> scheme_of_type(const scheme_description& wanted) {
  if (wanted.type != Q::type) return std::nullopt;
  if constexpr (integer_type<Q>) {
    const std::string_view usual = Q::is_signed ? symmetric<Q>::name : asymmetric<Q>::name;
    const std::string_view name = wanted.policy.empty() ? usual : wanted.policy;
    if (name == symmetric<Q>::name) return symmetric<Q>{wanted.reduced_range, wanted.pair_safe, wanted.minimum_range};
    if (name == asymmetric<Q>::name) return asymmetric<Q>{wanted.reduced_range, wanted.pair_safe, wanted.minimum_range};
    fail(name_of(Q::type), " takes the policy symmetric or asymmetric, not ", in_quotes(name));
  } else {
    if (wanted.reduced_range) fail("float8 has no reduced range");
    if (wanted.policy.empty() || wanted.policy == float8<Q>::name) return float8<Q>{wanted.minimum_range};
    if (wanted.policy != float8_deviation<Q>::name)
      fail("float8 takes the policy maximum or deviation, not ", in_quotes(wanted.policy));
    if (wanted.minimum_range != 0) fail("the policy deviation has no minimum range");
    return float8_deviation<Q>{};
  }
}

}  // namespace detail

/// Without a policy, signed types are symmetric, unsigned ones asymmetric, and float8 scales by the maximum.
inline scheme make_scheme(const scheme_description& wanted) {
  if (!std::isfinite(wanted.minimum_range) || wanted.minimum_range < 0)
    detail::fail("a minimum range must be 0 or more");
  for (const auto make :
       detail::with_model_types([]<class... Q>() { return std::array{detail::scheme_of_type<Q>...}; })) {
    if (const auto made = make(wanted)) return *made;
  }
  detail::fail("no model format takes ", name_of(wanted.type));
}

}  // namespace onnxq
