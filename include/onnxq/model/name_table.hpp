// A hash table from names to numbers.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

namespace onnxq::detail {

/// The names must outlive it. Unlike std::unordered_map it allocates nothing for each entry and misses a name in one
/// cache line, which keeps the time per node level in graphs that outgrow the caches.
class name_table {
 public:
  void reserve(std::size_t count) {
    if (2 * count <= slots_.size()) return;
    const std::vector<slot> old = std::exchange(slots_, std::vector<slot>(std::bit_ceil(2 * count)));
    entries_.reserve(slots_.size() / 2);
    for (const slot& each : old) {
      if (each.entry != 0) slots_[place_of(entries_[each.entry - 1].first, each.hash)] = each;
    }
  }

  /// The number of `name`, or null. Pointers to numbers last until the next `insert`.
  [[nodiscard]] const std::size_t* find(std::string_view name) const {
    const std::uint32_t entry = slots_.empty() ? 0 : slots_[place_of(name, hash_of(name))].entry;
    return entry != 0 ? &entries_[entry - 1].second : nullptr;
  }

  /// Gives `name` the `number` unless it has one. Returns the one that it has then, and whether it is new.
  std::pair<std::size_t*, bool> insert(std::string_view name, std::size_t number) {
    reserve(entries_.size() + 1);
    const std::uint32_t hash = hash_of(name);
    slot& found = slots_[place_of(name, hash)];
    const bool is_new = found.entry == 0;
    if (is_new) {
      entries_.emplace_back(name, number);
      found = {hash, static_cast<std::uint32_t>(entries_.size())};
    }
    return {&entries_[found.entry - 1].second, is_new};
  }

 private:
  struct slot {
    std::uint32_t hash = 0;
    std::uint32_t entry = 0;  ///< Counted from 1. A graph within protobuf's 2 GiB has fewer than 2^30 names.
  };

  static std::uint32_t hash_of(std::string_view name) {
    return static_cast<std::uint32_t>(std::hash<std::string_view>{}(name));
  }

  /// The slot that holds `name`, or else the free one that would. At most half of them are in use.
  [[nodiscard]] std::size_t place_of(std::string_view name, std::uint32_t hash) const {
    for (std::size_t at = hash;; ++at) {
      at &= slots_.size() - 1;
      const slot& each = slots_[at];
      if (each.entry == 0 || (each.hash == hash && entries_[each.entry - 1].first == name)) return at;
    }
  }

  std::vector<slot> slots_;
  std::vector<std::pair<std::string_view, std::size_t>> entries_;
};

}  // namespace onnxq::detail
