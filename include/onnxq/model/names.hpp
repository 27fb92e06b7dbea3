// The one maker of new tensor names.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "onnxq/model/graph.hpp"

namespace onnxq::detail {

/// Names are unique across all scopes, so a new one can never shadow or be shadowed.
class name_allocator {
 public:
  explicit name_allocator(const graph& indexed) : graph_(indexed) {}

  /// `stem`_`role`, with a number after it if that is taken.
  std::string fresh(std::string_view stem, std::string_view role) {
    if (existing_.empty()) collect();
    const std::string wanted = join(stem, "_", role);
    std::string name = wanted;
    while (existing_.contains(name) || !made_.try_emplace(name, 1).second) {
      name = join(wanted, "_", ++made_.try_emplace(wanted, 1).first->second);
    }
    return name;
  }

 private:
  void collect() {
    existing_.reserve(graph_.values().size());
    for (const auto& value : graph_.values()) existing_.insert(value.name);
    for (const auto& scope : graph_.scopes()) {
      for (const auto& info : scope.proto->value_info()) existing_.insert(info.name());  // these may be stale
    }
  }

  const graph& graph_;
  std::unordered_set<std::string_view> existing_;
  std::unordered_map<std::string, std::size_t> made_;  // with the last number tried after each
};

}  // namespace onnxq::detail
