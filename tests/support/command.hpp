// Running the command as a process.
#pragma once

#include <sys/wait.h>

#include <cstdlib>

#include "support/models.hpp"

namespace test {

/// A folder with the perceptron as in.onnx, in which commands run.
class command_fixture {
 public:
  command_fixture() { write_file(folder / "in.onnx", perceptron().SerializeAsString()); }

  /// Returns the exit status, and sets `out` and `err`.
  int run(const std::string& arguments, const std::string& before = "") {
    const scratch_folder logs;
    const std::string line =
        onnxq::detail::join("cd '", (folder / "").string(), "' && ", before, "'" ONNXQ_COMMAND "' ", arguments, " >'",
                            (logs / "out").string(), "' 2>'", (logs / "err").string(), "'");
    const int status = std::system(line.c_str());  // NOLINT(concurrency-mt-unsafe,bugprone-command-processor)
    out = read_file(logs / "out");
    err = read_file(logs / "err");
    return WEXITSTATUS(status);
  }

  scratch_folder folder;
  std::string out, err;
};

}  // namespace test
