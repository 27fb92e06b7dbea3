// Keeps samples and the float model's results on disk, so that memory does not grow with them.
#pragma once

#include <cstddef>
#include <filesystem>
#include <system_error>
#include <utility>
#include <vector>

#include "onnxq/calibrate/sample.hpp"
#include "onnxq/model/file.hpp"

namespace onnxq::detail {

class spool {
 public:
  /// Its file loses its name at once, and so goes with the process.
  spool() {
    using std::filesystem::perms;
    in_folder([&] {
      if (!file_.adopt(os::create(file_.name(), perms::owner_read | perms::owner_write)))
        fail_to("create", file_.name());
    });
    std::error_code problem;
    if (!std::filesystem::remove(file_.name(), problem)) fail_to("remove", file_.name(), problem);
  }

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  void add(sample values) {
    entry& added = entries_.emplace_back(bytes_);
    for (auto& [name, each] : values) {
      const std::vector<std::byte> content = std::move(each.bytes);
      in_folder([&] { file_.write(bytes_, content); });
      bytes_ += content.size();
    }
    added.headers = std::move(values);
  }

  [[nodiscard]] sample get(std::size_t index) const {
    auto [offset, values] = entries_[index];
    for (auto& [name, each] : values) {
      each.bytes.resize(byte_size(each.type, element_count(each.dims)));
      file_.read(offset, each.bytes);
      offset += each.bytes.size();
    }
    return values;
  }

 private:
  struct entry {
    std::size_t start;
    sample headers = {};
  };

  template <class Work>
  void in_folder(const Work& work) const {
    const auto context = [&] {
      return join("keeping the check's inputs and outputs in ", path_text(file_.name().parent_path()),
                  " (set TMPDIR to another folder)");
    };
    with_context(context, work);
  }

  open_file file_{temporary_path()};
  std::vector<entry> entries_;
  std::size_t bytes_ = 0;
};

}  // namespace onnxq::detail
