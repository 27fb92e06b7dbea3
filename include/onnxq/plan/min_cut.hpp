// The cheapest way to split vertices into two sides, by Dinic's maximum flow.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "onnxq/model/graph.hpp"

namespace onnxq::detail {

/// Prices are whole numbers, so the result does not depend on the order of sums.
class min_cut {
 public:
  static constexpr std::size_t source = 0;
  static constexpr std::size_t sink = 1;
  /// Never give it to an edge into the sink.
  static constexpr std::int64_t unpayable = std::int64_t{1} << 62U;

  std::size_t add_vertex() {
    leaving_.emplace_back();
    return leaving_.size() - 1;
  }

  /// `price` is due if `from` ends on the side of the source and `to` on that of the sink.
  void charge(std::size_t from, std::size_t to, std::int64_t price) {
    if (price <= 0) return;
    leaving_[from].push_back(edges_.size());
    leaving_[to].push_back(edges_.size() + 1);
    edges_.insert(edges_.end(), {{to, price}, {from, 0}});
    if (to == sink) excess_ += price;
  }

  /// Finds the cheapest split, with as few vertices as can be on the side of the source. Returns how much cheaper it
  /// is than having them all there.
  std::int64_t solve() {
    while (find_levels()) fill_shortest_paths();
    return excess_;
  }

  [[nodiscard]] bool is_with_source(std::size_t vertex) const { return levels_[vertex] != none; }

 private:
  /// The edges 2k and 2k + 1 are each other's reverse.
  struct edge {
    std::size_t to;
    std::int64_t room;
  };

  bool find_levels() {
    levels_.assign(leaving_.size(), none);
    levels_[source] = 0;
    std::vector<std::size_t> queue{source};
    for (std::size_t at = 0; at < queue.size() && levels_[sink] == none; ++at) {
      for (const std::size_t index : leaving_[queue[at]]) {
        const edge& each = edges_[index];
        if (each.room == 0 || levels_[each.to] != none) continue;
        levels_[each.to] = levels_[queue[at]] + 1;
        queue.push_back(each.to);
      }
    }
    return levels_[sink] != none;
  }

  /// A depth-first search without recursion, since a path may be as long as the graph.
  void fill_shortest_paths() {
    std::vector<std::size_t> tried(leaving_.size());
    std::vector<std::size_t> path;
    while (!path.empty() || tried[source] < leaving_[source].size()) {
      const std::size_t at = path.empty() ? source : edges_[path.back()].to;
      if (at == sink) {
        fill(path);
        path.clear();
      } else if (tried[at] == leaving_[at].size()) {
        levels_[at] = none;
        path.pop_back();
      } else if (const std::size_t index = leaving_[at][tried[at]];
                 edges_[index].room > 0 && levels_[edges_[index].to] == levels_[at] + 1) {
        path.push_back(index);
      } else {
        ++tried[at];
      }
    }
  }

  void fill(const std::vector<std::size_t>& path) {
    std::int64_t flow = unpayable;
    for (const std::size_t index : path) flow = std::min(flow, edges_[index].room);
    for (const std::size_t index : path) {
      edges_[index].room -= flow;
      edges_[index ^ 1U].room += flow;
    }
    excess_ -= flow;
  }

  std::vector<edge> edges_;
  std::vector<std::vector<std::size_t>> leaving_{{}, {}};
  std::vector<std::size_t> levels_;
  std::int64_t excess_ = 0;
};

}  // namespace onnxq::detail
