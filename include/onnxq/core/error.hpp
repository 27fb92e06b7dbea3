// The one exception type, and the building of its messages.
#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "onnxq/core/text.hpp"

namespace onnxq {

/// Every failure of the library. The message names the file, node or tensor at fault.
class error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

/// `printable`, without the middle of a text that would flood a terminal.
inline std::string excerpt(std::string_view text) {
  constexpr std::size_t end = 250;
  if (text.size() <= 2 * end) return printable(text);
  return printable(text.substr(0, end)) + "..." + printable(text.substr(text.size() - end));
}

inline std::string in_quotes(std::string_view name) { return "'" + excerpt(name) + "'"; }

inline void append(std::string& text, std::string_view part) { text += part; }
void append(std::string& text, std::integral auto part) { text += std::to_string(part); }

/// Joins strings and integers.
template <class... Parts>
std::string join(const Parts&... parts) {
  std::string text;
  (detail::append(text, parts), ...);
  return text;
}

/// Joins what `spell` gives for each item, with `separator` between them.
template <class Range, class Spell = std::identity>
std::string listed(Range&& items, const Spell& spell = {}, std::string_view separator = ", ") {
  std::string text;
  for (std::string_view before; const auto& item : std::forward<Range>(items))
    text += detail::join(std::exchange(before, separator), spell(item));
  return text;
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw error(detail::join(parts...));
}

/// Runs `work`, and puts `context()` before the message of any error from it.
template <class Context, class Work>
auto with_context(const Context& context, const Work& work) {
  try {
    return work();
  } catch (const error& cause) {
    fail(context(), ": ", cause.what());
  } catch (const std::bad_alloc&) {
    fail(context(), ": out of memory");
  }
}

}  // namespace detail
}  // namespace onnxq
