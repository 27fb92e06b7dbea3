// Running a check with each kind of recipe.
#pragma once

#include "support/models.hpp"

namespace test {

template <class Check>
void for_each_recipe(const Check& check) {
  using namespace onnxq;
  const std::vector<std::pair<std::string, recipe>> recipes{
      {"default", dynamic_recipe()},
      {"per tensor", dynamic_recipe(asymmetric<uint8>{}, symmetric<int8>{}, per_tensor)},
      {"asymmetric uint8", dynamic_recipe(asymmetric<uint8>{}, asymmetric<uint8>{})},
      {"asymmetric uint8 per tensor", dynamic_recipe(asymmetric<uint8>{}, asymmetric<uint8>{}, per_tensor)},
      {"symmetric uint8", dynamic_recipe(asymmetric<uint8>{}, symmetric<uint8>{})},
      {"asymmetric int8", dynamic_recipe(asymmetric<uint8>{}, asymmetric<int8>{})},
      {"int8 activations", dynamic_recipe(symmetric<int8>{}, symmetric<int8>{})},
      {"int8 activations, asymmetric weights", dynamic_recipe(symmetric<int8>{}, asymmetric<int8>{})},
  };
  for (const auto& entry : recipes) {
    INFO("recipe: ", entry.first);
    check(entry.second);
  }
}

template <class Check>
void for_each_format(const Check& check) {
  for (const bool fused : {false, true}) {
    CAPTURE(fused);
    check(fused ? onnxq::static_recipe<onnxq::qoperator>() : onnxq::static_recipe<onnxq::qdq>());
  }
}

/// Each static recipe, with the signal-to-noise ratio that one layer must reach in it.
template <class Check>
void for_each_static_recipe(const Check& check) {
  using namespace onnxq;
  const auto with = [](bool recipe::* flag) {
    recipe chosen = static_recipe();
    chosen.*flag = true;
    return chosen;
  };
  const std::vector<std::tuple<std::string, recipe, double>> recipes{
      {"QDQ", static_recipe(), 27},
      {"QOperator", static_recipe<qoperator>(), 27},
      {"QDQ int8", static_recipe(symmetric<int8>{}, symmetric<int8>{}), 26},
      {"QOperator int8", static_recipe<qoperator>(asymmetric<int8>{}, asymmetric<int8>{}, per_tensor), 24},
      {"QDQ uint8 weights", static_recipe(asymmetric<uint8>{}, asymmetric<uint8>{}), 27},
      {"QOperator uint8 weights", static_recipe<qoperator>(asymmetric<uint8>{}, asymmetric<uint8>{}), 27},
      {"16 bits", static_recipe(asymmetric<uint16>{}, symmetric<int16>{}), 38},
      {"int16 and uint16", static_recipe(symmetric<int16>{}, asymmetric<uint16>{}, per_tensor), 38},
      {"int4", static_recipe(asymmetric<uint8>{}, symmetric<int4>{}), 13},
      {"uint4", static_recipe(asymmetric<uint16>{}, asymmetric<uint4>{}), 13},
      {"float8", static_recipe(float8<float8_e4m3fn>{}, float8<float8_e4m3fn>{}), 19},
      {"dedicated pairs", with(&recipe::dedicated_pairs), 27},
      {"float weights", with(&recipe::float_weights), 27},
      {"float bias", with(&recipe::float_bias), 27},
      {"kept activations", with(&recipe::keep_activations), 27},
  };
  for (const auto& entry : recipes) {
    INFO("recipe: ", std::get<0>(entry));
    check(std::get<1>(entry), std::get<2>(entry));
  }
}

}  // namespace test
