// Makes the runs of models that draw random numbers repeatable, and so comparable.
#pragma once

#include <algorithm>
#include <memory>
#include <span>

#include "onnxq/calibrate/runner.hpp"
#include "onnxq/model/graph.hpp"

namespace onnxq::detail {

inline bool draws_floats(const proto::NodeProto& node) {
  return is_one_of(node, {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"});
}

inline bool draws(const proto::NodeProto& node) {
  return draws_floats(node) || is_one_of(node, {"Bernoulli", "Multinomial"}) ||
         (is_op(node, "Dropout") && node.input_size() > 2);
}

/// With a seed, every session draws the same numbers for the same run of samples. True if the model draws any.
inline bool fix_seeds(model& source) {
  bool found = false;
  for_each_node(*source.skeleton.mutable_graph()->mutable_node(), [&](proto::NodeProto& node) {
    if (!draws(node)) return;
    is_op(node, "Dropout") ? set_attribute(node, "seed", 1) : set_attribute(node, "seed", 1.0F);
    found = true;
  });
  return found;
}

/// It copies the model only if that draws.
inline std::unique_ptr<runner::session> open_seeded(const runner& engine, const graph& input,
                                                    std::span<const probe> probes) {
  if (std::ranges::none_of(input.nodes(), [](const graph::node& node) { return draws(*node.proto); }))
    return engine.open(input.model(), probes);
  model seeded = input.model();
  fix_seeds(seeded);
  return engine.open(seeded, probes);
}

}  // namespace onnxq::detail
