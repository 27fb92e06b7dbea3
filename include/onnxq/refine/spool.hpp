// Keeps the float model's results on disk, so that memory does not grow with them.
#pragma once

#include <cstddef>
#include <fstream>
#include <utility>
#include <vector>

#include "onnxq/calibrate/sample.hpp"
#include "onnxq/model/file.hpp"

namespace onnxq::detail {

class spool {
 public:
  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  void add(sample values) {
    entry& added = entries_.emplace_back(bytes_);
    for (auto& [name, each] : values) {
      const std::vector<std::byte> content = std::move(each.bytes);
      file_.write(reinterpret_cast<const char*>(content.data()), std::ssize(content));
      bytes_ += content.size();
    }
    added.headers = std::move(values);
    if (!file_.flush()) fail("cannot keep the float model's outputs in ", path_text(folder_.path()));
  }

  sample get(std::size_t index) {
    sample values = entries_[index].headers;
    file_.seekg(static_cast<std::streamoff>(entries_[index].start));
    for (auto& [name, each] : values) {
      each.bytes.resize(byte_size(each.type, element_count(each.dims)));
      file_.read(reinterpret_cast<char*>(each.bytes.data()), std::ssize(each.bytes));
    }
    if (!file_) fail("cannot read the float model's outputs back from ", path_text(folder_.path()));
    return values;
  }

 private:
  struct entry {
    std::size_t start;
    sample headers = {};
  };

  temporary_folder folder_;
  std::fstream file_{folder_.path() / "outputs", std::ios::in | std::ios::out | std::ios::trunc | std::ios::binary};
  std::vector<entry> entries_;
  std::size_t bytes_ = 0;
};

}  // namespace onnxq::detail
