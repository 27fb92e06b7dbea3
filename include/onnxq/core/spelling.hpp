// The names that a mistyped one may have been meant for.
#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "onnxq/core/error.hpp"

namespace onnxq::detail {

/// The fewest slips of typing that keep `pattern` from matching some part of `name`, in either case. A slip is a letter
/// too many, too few or wrong, or two letters swapped.
inline std::size_t slips(std::string_view pattern, std::string_view name) {
  const auto same = [&](std::size_t row, std::size_t column) {
    return pattern[row] == '?' || lower_case(pattern[row]) == lower_case(name[column]);
  };
  // For three starts of the pattern in a row, the slips of a match that ends after each start of the name.
  std::vector<std::size_t> older(name.size() + 1);
  std::vector<std::size_t> old = older;
  std::vector<std::size_t> now = older;
  for (std::size_t row = 0; row < pattern.size(); ++row) {
    older.swap(old);
    old.swap(now);
    const std::size_t cost = pattern[row] == '*' ? 0 : 1;
    now[0] = old[0] + cost;
    for (std::size_t at = 0; at < name.size(); ++at) {
      now[at + 1] = std::min({old[at + 1] + cost, now[at] + cost, old[at] + (same(row, at) ? 0 : cost)});
      if (row > 0 && at > 0 && same(row, at - 1) && same(row - 1, at))
        now[at + 1] = std::min(now[at + 1], older[at - 1] + 1);
    }
  }
  return std::ranges::min(now);
}

/// "; did you mean 'a' or 'b'?" with up to three of the nearest `names`, shortest first; empty if none is near.
std::string did_you_mean(std::string_view pattern, const auto& names) {
  constexpr std::size_t longest = 256;  // bounds the time
  if (pattern.size() > longest) return {};
  std::size_t fewest = (pattern.size() - static_cast<std::size_t>(std::ranges::count(pattern, '*'))) / 3;
  std::set<std::pair<std::size_t, std::string_view>> nearest;
  for (const std::string_view name : names) {
    const std::size_t count = slips(pattern, name.substr(0, longest));
    if (count < fewest) nearest.clear();
    fewest = std::min(fewest, count);
    if (count == fewest) nearest.emplace(name.size(), name);
    if (nearest.size() > 3) nearest.erase(std::prev(nearest.end()));
  }
  std::string text;
  for (const auto& [size, name] : nearest) text += join(text.empty() ? "; did you mean " : " or ", in_quotes(name));
  return text.empty() ? text : text + "?";
}

/// Refuses `name` for being none of a few `choices`, which `kind` may introduce.
[[noreturn]] void fail_to_choose(std::string_view name, std::string_view kind, const auto& choices) {
  fail(in_quotes(name), " is not one of ", kind, listed(choices), did_you_mean(name, choices));
}

}  // namespace onnxq::detail
