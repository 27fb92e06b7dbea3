// Name patterns.
#pragma once

#include <cstddef>
#include <string_view>

namespace onnxq {

/// True if `pattern` matches all of `name`. `*` stands for any text, slashes included, and `?` for one byte.
/// Brackets and backslashes are plain text, since node names contain them.
constexpr bool matches(std::string_view pattern, std::string_view name) {
  constexpr auto none = std::string_view::npos;
  std::size_t at = 0;
  std::size_t after_star = none;
  std::size_t resume = 0;
  for (std::size_t next = 0; next < name.size();) {
    if (at < pattern.size() && pattern[at] == '*') {
      after_star = ++at;
      resume = next;
    } else if (at < pattern.size() && (pattern[at] == '?' || pattern[at] == name[next])) {
      ++at;
      ++next;
    } else if (after_star != none) {
      at = after_star;
      next = ++resume;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', at) == none;
}

}  // namespace onnxq
