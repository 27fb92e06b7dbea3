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

}  // namespace test
