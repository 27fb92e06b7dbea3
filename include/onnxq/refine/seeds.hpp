// Makes two models that draw random numbers comparable.
#pragma once

#include "onnxq/model/model.hpp"

namespace onnxq::detail {

/// With a seed, every session draws the same numbers for the same run of samples. True if the model draws any.
inline bool fix_seeds(model& source) {
  bool draws = false;
  for_each_node(*source.skeleton.mutable_graph()->mutable_node(), [&](proto::NodeProto& node) {
    const bool drops = is_op(node, "Dropout") && node.input_size() > 2;
    if (!drops && !is_one_of(node, {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike",
                                    "Bernoulli", "Multinomial"}))
      return;
    drops ? set_attribute(node, "seed", 1) : set_attribute(node, "seed", 1.0F);
    draws = true;
  });
  return draws;
}

}  // namespace onnxq::detail
