// What a user asks for.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/kernels/scheme.hpp"
#include "onnxq/rules/table.hpp"

namespace onnxq {

enum class granularity : std::uint8_t { per_channel, per_tensor };
inline constexpr granularity per_channel = granularity::per_channel;
inline constexpr granularity per_tensor = granularity::per_tensor;

struct recipe {
  /// uint8 is asymmetric and int8 symmetric. Their ranges are measured at run time.
  element_type activations = element_type::uint8;
  scheme weights = symmetric<int8>{};
  granularity weight_granularity = per_channel;
  /// Also quantize MatMul and Gemm nodes that have no weight.
  bool activation_products = false;
  /// Compute Conv nodes in integers, which ONNX Runtime does more slowly than in float.
  bool integer_conv = false;
  /// Patterns of the nodes to quantize; with none, all.
  std::vector<std::string> included = {};
  /// Patterns of the nodes to leave as they are. They win over `included`.
  std::vector<std::string> excluded = {};

  class selection {
   public:
    selection(recipe& owner, std::string pattern) : owner_(&owner), pattern_(std::move(pattern)) {}

    void keep_float() const { owner_->excluded.push_back(pattern_); }
    /// Quantizes only these nodes and others that are included.
    void include() const { owner_->included.push_back(pattern_); }

   private:
    recipe* owner_;
    std::string pattern_;
  };

  /// The nodes whose name or operator matches `pattern`, with the wildcards `*` and `?`. The prefix "name:" or "op:"
  /// limits it to one of the two. A node without a name goes by that of its first output.
  [[nodiscard]] selection nodes(std::string pattern) & { return {*this, std::move(pattern)}; }
};

/// uint8 activations, and pair-safe int8 weights with a scale for each channel.
inline recipe dynamic_recipe() { return {}; }

/// The activation policy only names a formula, which the model then applies at run time; its members are not used.
template <policy Activations, policy Weights>
recipe dynamic_recipe(const Activations& /*activations*/, const Weights& weights, granularity scales = per_channel) {
  static_assert(std::same_as<Activations, asymmetric<uint8>> || std::same_as<Activations, symmetric<int8>>,
                "onnxq: dynamic activations are asymmetric<uint8> or symmetric<int8>");
  static_assert(detail::is_dynamic_pair(Activations::type::type, Weights::type::type),
                "onnxq: dynamic weights are int8, or uint8 with uint8 activations");
  return {.activations = Activations::type::type, .weights = weights, .weight_granularity = scales};
}

/// Throws if the recipe's types do not go together.
inline void validate(const recipe& wanted) {
  if (!detail::is_dynamic_pair(wanted.activations, wanted.weights.type())) {
    detail::fail(name_of(wanted.activations), " activations do not go with ", name_of(wanted.weights.type()),
                 " weights: dynamic quantization takes uint8 with int8 or uint8, and int8 with int8");
  }
  if (wanted.integer_conv && wanted.activations != element_type::uint8)
    detail::fail("integer Conv needs uint8 activations");
}

}  // namespace onnxq
