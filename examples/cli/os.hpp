// What the command asks of the operating system: signals, the terminal and the encoding of text.
#pragma once

#ifdef _WIN32
#include <io.h>
#else
#include <unistd.h>
#endif

#include <array>
#include <atomic>
#include <clocale>
#include <csignal>

#ifdef _WIN32
extern "C" __declspec(dllimport) int __stdcall SetConsoleOutputCP(unsigned);
#endif

namespace cli {

#ifdef _WIN32
inline constexpr std::array stop_signals{SIGINT, SIGTERM, SIGBREAK};

inline bool stderr_is_terminal() { return ::_isatty(2) != 0; }

/// Paths made of strings, and the console, take UTF-8.
inline void prepare_process() {
  std::setlocale(LC_CTYPE, ".UTF8");
  ::SetConsoleOutputCP(65001);
}
#else
inline constexpr std::array stop_signals{SIGINT, SIGTERM, SIGHUP};

inline bool stderr_is_terminal() { return ::isatty(STDERR_FILENO) != 0; }

/// A limit on file size becomes an error from write.
inline void prepare_process() { std::signal(SIGXFSZ, SIG_IGN); }
#endif

/// While it lives, Ctrl-C and kill are only noted, so that temporary files can be removed. The signal then takes its
/// usual effect, as a second one does at once.
class held_signals {
 public:
  held_signals() { handle_with(note); }
  held_signals(const held_signals&) = delete;
  held_signals& operator=(const held_signals&) = delete;

  ~held_signals() {
    handle_with(SIG_DFL);
    if (any()) std::raise(pending);
  }

  static bool any() { return pending != 0; }

 private:
  /// An ignored signal stays so, as under nohup.
  static void handle_with(void (*handler)(int)) {
    for (const int number : stop_signals) {
      if (std::signal(number, handler) == SIG_IGN) std::signal(number, SIG_IGN);
    }
  }

  static void note(int number) {
    pending = number;
    std::signal(number, SIG_DFL);
  }

  static inline std::atomic<int> pending = 0;
};

}  // namespace cli
