// The cheapest way to split vertices into two sides, by push and relabel with the highest label first.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <queue>
#include <utility>
#include <vector>

#include "onnxq/model/graph.hpp"

namespace onnxq::detail {

/// Prices are whole numbers, so the result does not depend on the order of sums. Flow runs from the sink to the source,
/// against the charges: the vertices that can then still reach the source are the fewest that its side can have.
class min_cut {
 public:
  static constexpr std::size_t source = 0;
  static constexpr std::size_t sink = 1;
  /// Never charge it toward the sink.
  static constexpr std::int64_t unpayable = std::int64_t{1} << 62U;

  std::size_t add_vertex() {
    vertices_.emplace_back();
    return vertices_.size() - 1;
  }

  /// `price` is due if `from` ends on the side of the source and `to` on that of the sink.
  void charge(std::size_t from, std::size_t to, std::int64_t price) {
    if (price <= 0) return;
    vertices_[to].edges.push_back(edges_.size());
    vertices_[from].edges.push_back(edges_.size() + 1);
    edges_.insert(edges_.end(), {{from, price}, {to, 0}});
  }

  /// Finds the cheapest split. Returns how much cheaper it is than having every vertex on the side of the source.
  ///
  /// Chains of thousands of prices far below their neighbours' take quadratic time, so the work has a limit. Reaching
  /// it leaves too many vertices with the source, and the result still says what that split gains.
  std::int64_t solve() {
    constexpr std::size_t most_work = std::size_t{1} << 24U;
    for (const std::size_t index : vertices_[sink].edges) push(index, edges_[index].room);
    find_levels();
    for (std::size_t work = 0; work < most_work && !active_.empty(); find_levels()) {
      // Levels go stale, which would leave trapped flow circling, so they are found anew from time to time.
      for (const std::size_t end = work + edges_.size(); work < end && !active_.empty();) {
        const std::size_t at = active_.top().second;
        active_.pop();
        work += vertices_[at].edges.size();
        discharge(at);
      }
    }
    std::int64_t trapped = 0;
    for (std::size_t at = sink + 1; at < vertices_.size(); ++at)
      trapped += is_with_source(at) ? 0 : vertices_[at].excess;
    return trapped;
  }

  [[nodiscard]] bool is_with_source(std::size_t at) const { return vertices_[at].level != none; }

 private:
  /// The edges 2k and 2k + 1 are each other's reverse.
  struct edge {
    std::size_t to;
    std::int64_t room;
  };

  struct vertex {
    std::vector<std::size_t> edges;
    std::int64_t excess = 0;
    /// At most its distance from the source, over edges with room.
    std::size_t level = none;
  };

  void push(std::size_t index, std::int64_t flow) {
    edges_[index].room -= flow;
    edges_[index ^ 1U].room += flow;
    vertices_[edges_[index].to].excess += flow;
    vertices_[edges_[index ^ 1U].to].excess -= flow;
  }

  /// Makes the levels exact, and activates the vertices whose excess can reach the source.
  void find_levels() {
    for (vertex& each : vertices_) each.level = none;
    vertices_[source].level = 0;
    active_ = {};
    std::vector<std::size_t> queue{source};
    for (std::size_t at = 0; at < queue.size(); ++at) {
      for (const std::size_t index : vertices_[queue[at]].edges) {
        const std::size_t next = edges_[index].to;
        if (next == sink || edges_[index ^ 1U].room == 0 || vertices_[next].level != none) continue;
        vertices_[next].level = vertices_[queue[at]].level + 1;
        queue.push_back(next);
        if (vertices_[next].excess > 0) active_.emplace(vertices_[next].level, next);
      }
    }
  }

  /// Pushes a vertex's excess downhill, and raises the vertex if some is left.
  void discharge(std::size_t at) {
    vertex& full = vertices_[at];
    std::size_t lowest = none;
    for (const std::size_t index : full.edges) {
      const std::size_t to = edges_[index].to;
      if (edges_[index].room > 0 && vertices_[to].level < full.level) {
        if (to != source && vertices_[to].excess == 0) active_.emplace(vertices_[to].level, to);
        push(index, std::min(full.excess, edges_[index].room));
        if (full.excess == 0) return;
      }
      if (edges_[index].room > 0) lowest = std::min(lowest, vertices_[to].level);
    }
    full.level = lowest < vertices_.size() ? lowest + 1 : none;
    if (full.level != none) active_.emplace(full.level, at);
  }

  std::vector<edge> edges_;
  std::vector<vertex> vertices_ = std::vector<vertex>(2);
  /// The vertices with excess, by level.
  std::priority_queue<std::pair<std::size_t, std::size_t>> active_;
};

}  // namespace onnxq::detail
