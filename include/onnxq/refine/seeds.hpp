// Makes the runs of models that draw random numbers repeatable, and so comparable.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "onnxq/calibrate/runner.hpp"
#include "onnxq/prepare/constants.hpp"

namespace onnxq::detail {

inline bool draws_floats(const proto::NodeProto& node) {
  return is_one_of(node, {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"});
}

inline bool may_draw(const proto::NodeProto& node) {
  return draws_floats(node) || is_one_of(node, {"Bernoulli", "Multinomial"}) ||
         (is_op(node, "Dropout") && node.input_size() > 2);
}

inline bool draws(const graph& input) {
  std::optional<constants> known;
  return std::ranges::any_of(input.nodes(), [&](const graph::node& node) {
    if (!may_draw(*node.proto)) return false;
    if (!is_op(*node.proto, "Dropout")) return true;
    const tensor* training = (known ? *known : known.emplace(input)).find(node.input(2));
    return training != nullptr ? training->read_all<std::uint8_t>().front() != 0 : node.input(2) != none;
  });
}

/// The random nodes that have no seed.
inline std::vector<proto::NodeProto*> unseeded_nodes(model& source) {
  std::vector<proto::NodeProto*> nodes;
  for_each_node(*source.skeleton.mutable_graph()->mutable_node(), [&](proto::NodeProto& node) {
    if (may_draw(node) && !node.output().empty() && find_attribute(node, "seed") == nullptr) nodes.push_back(&node);
  });
  return nodes;
}

inline void seed_by_name(proto::NodeProto& node, std::string_view name) {
  const auto seed = static_cast<std::int32_t>(stable_hash(name) % 16777213);  // a prime that a float holds
  is_op(node, "Dropout") ? set_attribute(node, "seed", seed) : set_attribute(node, "seed", static_cast<float>(seed));
}

/// With a seed, every session draws the same numbers for the same run of samples. The name of its result gives each
/// node numbers of its own.
inline void fix_seeds(model& source) {
  for (proto::NodeProto* node : unseeded_nodes(source)) seed_by_name(*node, node->output(0));
}

/// The same for two models, of which another tool may have renamed some nodes' results. Those are paired in order.
inline void fix_seeds_alike(model& first, model& second) {
  std::vector<std::string> unmatched;
  for (const proto::NodeProto* node : unseeded_nodes(first)) unmatched.push_back(node->output(0));
  std::vector<proto::NodeProto*> renamed = unseeded_nodes(second);
  std::erase_if(renamed, [&](const proto::NodeProto* node) { return std::erase(unmatched, node->output(0)) > 0; });
  for (std::size_t at = 0; at < std::min(renamed.size(), unmatched.size()); ++at)
    seed_by_name(*renamed[at], unmatched[at]);
  fix_seeds(first);
  fix_seeds(second);
}

/// It copies the model only if that draws.
inline std::unique_ptr<runner::session> open_seeded(const runner& engine, const graph& input,
                                                    std::span<const probe> probes) {
  if (!draws(input)) return engine.open(input.model(), probes);
  model seeded = input.model();
  fix_seeds(seeded);
  return engine.open(seeded, probes);
}

}  // namespace onnxq::detail
