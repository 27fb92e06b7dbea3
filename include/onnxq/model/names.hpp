// The one maker of new tensor names.
#pragma once

#include <cstddef>
#include <deque>
#include <string>
#include <string_view>

#include "onnxq/model/graph.hpp"

namespace onnxq::detail {

/// Names are unique across all scopes, so a new one can never shadow or be shadowed.
class name_allocator {
 public:
  explicit name_allocator(const graph& indexed) : graph_(indexed) {}

  /// `stem`_`role`, with a number after it if that is taken.
  std::string fresh(std::string_view stem, std::string_view role) {
    if (made_.empty()) collect();
    const std::string wanted = join(stem, "_", role);
    std::string& name = made_.emplace_back(wanted);
    while (!taken_.insert(name, 1).second) name = join(wanted, "_", ++*taken_.insert(wanted, 1).first);
    return name;
  }

 private:
  void collect() {
    taken_.reserve(graph_.values().size());
    for (const auto& value : graph_.values()) taken_.insert(value.name, 1);
    for (const auto& scope : graph_.scopes()) {
      for (const auto& info : scope.proto->value_info()) taken_.insert(info.name(), 1);  // these may be stale
    }
  }

  const graph& graph_;
  name_table taken_;  // with the last number tried after each
  std::deque<std::string> made_;
};

}  // namespace onnxq::detail
