// Corrects the cost model's choice of integer layers by timing the alternatives on this machine.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/refine/draft.hpp"
#include "onnxq/refine/layers.hpp"
#include "onnxq/refine/timing.hpp"

namespace onnxq::detail {

/// Integer layers in at most `most` groups, those that should save the least first. Layers of one kind stay together.
inline std::vector<std::vector<std::string>> groups_by_saving(const std::vector<layer>& layers, std::size_t most) {
  std::map<std::string, std::vector<const layer*>> by_kind;
  for (const layer& each : layers) {
    if (each.steps.size() > 1) by_kind[each.kind].push_back(&each);
  }
  std::vector<std::vector<const layer*>> kinds;
  kinds.reserve(by_kind.size());
  for (auto& [kind, members] : by_kind) kinds.push_back(std::move(members));
  std::ranges::stable_sort(kinds, {}, [](const auto& members) { return members.front()->saving; });
  std::vector<std::vector<std::string>> groups(std::min(kinds.size(), most));
  for (std::size_t at = 0; at < kinds.size(); ++at) {
    for (const layer* each : kinds[at]) groups[at * groups.size() / kinds.size()].push_back(each->labels.front());
  }
  return groups;
}

struct timed_recipe {
  recipe chosen;
  /// The nodes that were faster in float.
  std::set<std::string> in_float = {};

  void explain(report& lines) const {
    for (node_report& line : lines) {
      if (in_float.contains(line.name)) line.reason = "it was timed faster in float";
    }
  }
};

/// Tries integers for the layers that the costs left float, then float for each group of integer layers, then for all.
/// A change stays if it gains 1%.
inline timed_recipe tune(const drafter& drafts, const recipe& wanted, const runner& engine, const sample& inputs,
                         const std::function<void()>& poll) {
  timed_recipe best{wanted};
  std::vector<layer> layers;
  std::unique_ptr<runner::session> fastest;
  const auto attempt = [&](timed_recipe tried) {
    std::vector<layer> found;
    auto session = engine.open(drafts.make(tried.chosen, true,
                                           [&](const graph& input, plan& chosen, const statistics& gathered) {
                                             found = layers_of(input, chosen, gathered, tried.chosen);
                                           }),
                               {});
    if (fastest && time_ratio(*fastest, *session, inputs, poll) > 0.99) return;
    best = std::move(tried);
    layers = std::move(found);
    fastest = std::move(session);
  };
  const auto attempt_in_float = [&](const std::vector<std::string>& labels) {
    timed_recipe tried = best;
    for (const std::string& label : labels) tried.chosen.nodes("exact:" + label).float_math();
    tried.in_float.insert(labels.begin(), labels.end());
    attempt(std::move(tried));
  };
  attempt(best);
  if (std::ranges::any_of(layers, &layer::is_stored)) attempt({despite_costs(wanted)});
  for (const std::size_t most : {8U, 1U}) std::ranges::for_each(groups_by_saving(layers, most), attempt_in_float);
  return best;
}

}  // namespace onnxq::detail
