// The rule of docs/architecture.md: a folder includes only itself and the folders before it.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

TEST_CASE("folders include only earlier folders, and the kernels need no protobuf") {
  constexpr auto layers = std::to_array<std::string_view>({"core", "math", "kernels", "model", "prepare", "rules",
                                                           "calibrate", "plan", "emit", "refine", "samples", "json"});
  const auto level = [&](std::string_view folder) { return std::ranges::find(layers, folder) - layers.begin(); };
  int includes = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(SOURCE_ROOT "/include/onnxq")) {
    const std::string folder = entry.path().parent_path().filename();
    if (!entry.is_regular_file() || folder == "onnxq") continue;
    REQUIRE(level(folder) < std::ssize(layers));
    std::ifstream file(entry.path());
    for (std::string line; std::getline(file, line);) {
      INFO(entry.path().string(), ": ", line);
      constexpr std::string_view own = "#include \"onnxq/";
      if (line.starts_with(own)) {
        CHECK(level(line.substr(own.size(), line.find('/', own.size()) - own.size())) <= level(folder));
        ++includes;
      }
      if (line.starts_with("#include <hwy/")) CHECK(folder == "kernels");
      if (line.starts_with("#include <onnx/") || line.starts_with("#include <google/"))
        CHECK(level(folder) >= level("model"));
    }
  }
  CHECK(includes > 50);
}
