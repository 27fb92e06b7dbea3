// The one exception type, and the building of its messages.
#pragma once

#include <concepts>
#include <cstddef>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>

namespace onnxq {

/// Every failure of the library. The message names the file, node or tensor at fault.
class error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

/// A byte as \xNN.
inline std::string escaped(unsigned code) {
  constexpr std::string_view digits = "0123456789abcdef";
  return {'\\', 'x', digits[code >> 4U], digits[code & 15U]};
}

}  // namespace detail

/// `text` with its control characters spelled as \xNN, so that a name from a model stays text on a terminal.
inline std::string printable(std::string_view text) {
  std::string result;
  unsigned previous = 0;
  for (const char letter : text) {
    const unsigned code = static_cast<unsigned char>(letter);
    const bool c1_control = previous == 0xC2 && code >= 0x80 && code < 0xA0;  // U+0080 to U+009F in UTF-8
    if (c1_control) result.pop_back();
    if (code < 0x20 || code == 0x7F || c1_control) {
      result += detail::escaped(code);
    } else {
      result += letter;
    }
    previous = code;
  }
  return result;
}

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
