// What a user asks for.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "onnxq/calibrate/methods.hpp"
#include "onnxq/kernels/scheme.hpp"
#include "onnxq/rules/block_formats.hpp"
#include "onnxq/rules/operator_rule.hpp"
#include "onnxq/rules/targets.hpp"

namespace onnxq {

enum class granularity : std::uint8_t { per_channel, per_tensor };
inline constexpr granularity per_channel = granularity::per_channel;
inline constexpr granularity per_tensor = granularity::per_tensor;

/// How much work may go into losing less.
enum class effort : std::uint8_t {
  fast,    ///< Round, and nothing more.
  normal,  ///< With samples or their statistics, also rescale channels and correct biases; with samples, also check.
           ///< Weight-only: search for the parameters of each block; with samples, by the size of each input.
  max,     ///< With samples, also round so that errors cancel.
};

/// Choices for the nodes that match a pattern. Later ones win.
struct node_override {
  std::string pattern;
  std::optional<scheme> activations = {};
  std::optional<scheme> weights = {};
  std::optional<granularity> weight_granularity = {};
  bool float_output = false;
  /// Store the weights in 8 bits, or in their blocks, and compute in float.
  bool float_math = false;
  /// Weight-only.
  std::optional<block_format> blocks = {};
};

/// Choices for the activations and weights whose name matches a pattern. They win over those for nodes.
/// `ranges` and `params` have one entry, or for a weight one for each channel.
struct tensor_override {
  std::string pattern;
  std::optional<scheme> format = {};
  std::optional<granularity> weight_granularity = {};
  std::vector<value_range> ranges = {};
  std::vector<quant_params> params = {};
};

inline constexpr double default_min_sqnr = 20;
/// Weight-only. Four bits cannot keep more than about 20 dB through a single layer.
inline constexpr double default_block_sqnr = 10;

struct recipe {
  model_format format = model_format::integer_ops;
  /// The runtime that the result is for. `aim_at` sets its default types too.
  onnxq::target target = targets::cpu;
  /// In dynamic quantization only its type counts: uint8 is asymmetric and int8 symmetric.
  scheme activations = asymmetric<uint8>{};
  scheme weights = symmetric<int8>{};
  granularity weight_granularity = per_channel;
  /// Also quantize MatMul and Gemm nodes that have no weight.
  bool activation_products = false;
  /// Dynamic only: compute Conv nodes in integers, which ONNX Runtime does more slowly than in float.
  bool integer_conv = false;

  onnxq::effort effort = effort::normal;
  /// Even out the channels of an activation where the weights on both sides of it can take the factors.
  bool equalize = true;
  /// Elsewhere, do so with a Mul before the product, if that gains enough (SmoothQuant).
  bool smooth = true;
  /// Take the mean error of the rounded weights out of the biases.
  bool correct_bias = true;
  /// The signal-to-noise ratio, in dB, that each output must keep on the samples. Without it, `default_min_sqnr` or
  /// `default_block_sqnr`, and no check at `effort::fast`.
  std::optional<double> min_sqnr = {};

  /// Static only: how ranges are taken from the statistics.
  onnxq::calibration calibration = {};
  /// Static only: keep Relu and Clip nodes even where saturation does their work.
  bool keep_activations = false;
  /// Static only: give Sigmoid outputs the scale 1/256 that NNAPI demands.
  bool nnapi_sigmoid = false;
  /// QDQ only: give each reader of an activation its own pair.
  bool dedicated_pairs = false;
  /// QDQ only: keep weights as floats, each with a pair.
  bool float_weights = false;
  /// QDQ only: keep biases as floats.
  bool float_bias = false;

  /// Weight-only, in place of `activations`, `weights` and `weight_granularity`.
  block_format blocks = {};
  /// Weight-only: store scales as float16 in any model. MatMulNBits then takes and gives float16 too.
  bool float16_scales = false;
  /// Weight-only: a budget, as the bytes of the saved files or as the mean bits of a weight in blocks, with its share
  /// of the scales and zero points. `blocks` then gives the fewest bits and the smallest size.
  std::optional<std::size_t> max_size = {};
  std::optional<double> bits_per_weight = {};

  /// Patterns of the only nodes to quantize; with none, all may be.
  std::vector<std::string> included = {};
  /// Patterns of the nodes to leave in float. They win over the other two lists.
  std::vector<std::string> excluded = {};
  /// Patterns of nodes to quantize even where the defaults would not.
  std::vector<std::string> forced = {};
  std::vector<node_override> node_overrides = {};
  std::vector<tensor_override> tensor_overrides = {};
  /// Operators of one's own. Later ones win, and all win over the library's.
  std::vector<operator_rule> rules = {};

  [[nodiscard]] bool is_static() const { return format == model_format::qdq || format == model_format::qoperator; }
  [[nodiscard]] bool is_weight_only() const {
    return format == model_format::block_ops || format == model_format::block_qdq;
  }

  [[nodiscard]] bool has_budget() const { return max_size || bits_per_weight; }

  /// For messages.
  [[nodiscard]] std::string_view kind() const {
    if (is_weight_only()) return "weight-only";
    return is_static() ? "static" : "dynamic";
  }

  /// Sets the target, and its defaults for `activations` and `weights`.
  void aim_at(const onnxq::target& runtime) {
    target = runtime;
    weights = runtime.weights;
    if (is_static()) activations = runtime.activations;
  }

  // NOLINTBEGIN(modernize-use-nodiscard): the results are only for chaining
  class node_selection {
   public:
    node_selection(recipe& owner, std::string pattern) : owner_(&owner), pattern_(std::move(pattern)) {}

    void keep_float() const { owner_->excluded.push_back(pattern_); }
    const node_selection& include() const { return add(owner_->included, pattern_); }
    const node_selection& quantize() const { return add(owner_->forced, pattern_); }
    const node_selection& activations(const scheme& chosen) const {
      return set({.pattern = pattern_, .activations = chosen});
    }
    const node_selection& weights(const scheme& chosen) const { return set({.pattern = pattern_, .weights = chosen}); }
    const node_selection& weights(granularity scales) const {
      return set({.pattern = pattern_, .weight_granularity = scales});
    }
    const node_selection& weights(block_format chosen) const { return set({.pattern = pattern_, .blocks = chosen}); }
    const node_selection& float_output() const { return set({.pattern = pattern_, .float_output = true}); }
    const node_selection& float_math() const { return set({.pattern = pattern_, .float_math = true}); }

   private:
    template <class T>
    const node_selection& add(std::vector<T>& list, T item) const {
      list.push_back(std::move(item));
      return *this;
    }
    const node_selection& set(node_override choice) const { return add(owner_->node_overrides, std::move(choice)); }

    recipe* owner_;
    std::string pattern_;
  };

  class tensor_selection {
   public:
    tensor_selection(recipe& owner, std::string pattern) : owner_(&owner), pattern_(std::move(pattern)) {}

    const tensor_selection& use(const scheme& chosen) const { return set({.pattern = pattern_, .format = chosen}); }
    const tensor_selection& use(granularity scales) const {
      return set({.pattern = pattern_, .weight_granularity = scales});
    }
    const tensor_selection& range(float min, float max) const { return ranges({{min, max}}); }
    const tensor_selection& ranges(std::vector<value_range> each) const {
      return set({.pattern = pattern_, .ranges = std::move(each)});
    }
    const tensor_selection& params(std::vector<quant_params> each) const {
      return set({.pattern = pattern_, .params = std::move(each)});
    }

   private:
    const tensor_selection& set(tensor_override choice) const {
      owner_->tensor_overrides.push_back(std::move(choice));
      return *this;
    }

    recipe* owner_;
    std::string pattern_;
  };
  // NOLINTEND(modernize-use-nodiscard)

  /// The nodes whose name or operator matches `pattern`, with the wildcards `*` and `?`. The prefix "name:" or "op:"
  /// limits it to one of the two. A node without a name goes by that of its first output.
  [[nodiscard]] node_selection nodes(std::string pattern) & { return {*this, std::move(pattern)}; }

  /// The activations and weights whose name matches `pattern`. For static quantization only.
  [[nodiscard]] tensor_selection tensors(std::string pattern) & { return {*this, std::move(pattern)}; }
};

namespace detail {

/// A quant type in the place of a policy is let in, so that `scheme` can say what is wrong with it.
template <class T>
concept policy_or_type = policy<T> || quant_type<T>;

template <class Activations, class Weights>
constexpr bool go_together(model_format format) {
  if constexpr (policy<Activations> && policy<Weights>) {
    return objection_to(format, Activations::type::type, Weights::type::type).empty();
  } else {
    return true;
  }
}

}  // namespace detail

/// uint8 activations, and pair-safe int8 weights with a scale for each channel.
inline recipe dynamic_recipe() { return {}; }

/// The same with the target's weights.
inline recipe dynamic_recipe(const target& runtime) {
  recipe result;
  result.aim_at(runtime);
  return result;
}

/// The activation policy only names a formula, which the model then applies at run time; its members are not used.
template <detail::policy_or_type Activations, detail::policy_or_type Weights>
recipe dynamic_recipe(const Activations& activations, const Weights& weights, granularity scales = per_channel) {
  static_assert(std::same_as<Activations, asymmetric<uint8>> || std::same_as<Activations, symmetric<int8>>,
                "onnxq: dynamic activations are asymmetric<uint8> or symmetric<int8>");
  static_assert(detail::go_together<Activations, Weights>(model_format::integer_ops),
                "onnxq: dynamic weights are int8, or uint8 with uint8 activations");
  return {.activations = activations, .weights = weights, .weight_granularity = scales};
}

/// The defaults are those of `dynamic_recipe`.
template <class Format = qdq, detail::policy_or_type Activations = asymmetric<uint8>,
          detail::policy_or_type Weights = symmetric<int8>>
recipe static_recipe(const Activations& activations = {}, const Weights& weights = {},
                     granularity scales = per_channel) {
  static_assert(std::same_as<Format, qdq> || std::same_as<Format, qoperator>,
                "onnxq: the static formats are qdq and qoperator");
  constexpr model_format format = std::same_as<Format, qoperator> ? qoperator::format : qdq::format;
  static_assert(detail::go_together<Activations, Weights>(format),
                "onnxq: this format does not take these activation and weight types together");
  return {.format = format, .activations = activations, .weights = weights, .weight_granularity = scales};
}

/// A target's defaults.
template <class Format = qdq>
recipe static_recipe(const target& runtime) {
  recipe result = static_recipe<Format>();
  result.aim_at(runtime);
  return result;
}

/// Weights in blocks of `Q`, and activations in float. Signed integers are symmetric; unsigned ones have zero points.
template <class Format = qoperator, class Q = uint4>
recipe weight_only_recipe(std::size_t block_size = block_format{}.size) {
  static_assert(std::same_as<Format, qdq> || std::same_as<Format, qoperator>,
                "onnxq: the weight-only formats are qoperator and qdq");
  constexpr model_format format = std::same_as<Format, qdq> ? model_format::block_qdq : model_format::block_ops;
  constexpr block_type type = block_type_of<Q>.value_or(block_type{});
  static_assert(block_type_of<Q> && detail::objection_to(format, type).empty(),
                "onnxq: this format has no operator for blocks of this type");
  return {.format = format, .blocks = {type, block_size}};
}

}  // namespace onnxq
