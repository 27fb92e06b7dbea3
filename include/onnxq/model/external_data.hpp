// Finds the values of tensors that are kept in data files.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "onnxq/model/file.hpp"
#include "onnxq/model/foreign.hpp"
#include "onnxq/model/proto.hpp"
#include "onnxq/model/source.hpp"

namespace onnxq::detail {

/// A model may name only files in its own folder: whatever it names gets copied into the output.
class external_data {
 public:
  /// Without a folder, any external tensor is an error. If the model's file is a link, as in a Hugging Face cache,
  /// its data may also link into `linked_folder`, where the model really lies.
  explicit external_data(std::optional<std::filesystem::path> folder, std::filesystem::path linked_folder = {})
      : folder_(std::move(folder)), linked_folder_(std::move(linked_folder)) {}

  source_ptr open(const proto::TensorProto& header) {
    const std::size_t size = byte_size_of(header);
    std::string location;
    std::size_t offset = 0;
    for (const auto& entry : header.external_data()) {
      if (entry.key() == "location") location = entry.value();
      if (entry.key() == "offset") offset = number_in(entry);
      // Some writers give a length of 0 for "as the shape says".
      if (entry.key() == "length" && number_in(entry) != size && number_in(entry) != 0) {
        fail("its external length is ", number_in(entry), " bytes, but its shape needs ", size, get_it_again);
      }
    }
    auto& file = opened_[location];
    if (!file) {
      file = files_.emplace_back(std::make_shared<const input_file>(path_of(location), files_.size() < max_open));
      with_context([&] { return "the data file " + path_text(file->name()); },
                   [&] { refuse_lfs_pointer(head_of(*file, file->size())); });
    }
    if (offset > file->size() || size > file->size() - offset) {
      fail("the data file ", path_text(file->name()), " is too short: it has ", file->size(), " bytes, and ", size,
           " are needed from byte ", offset, " on", get_it_again);
    }
    return std::make_shared<const offset_source>(std::make_shared<const file_source>(file), offset);
  }

  [[nodiscard]] const std::vector<std::shared_ptr<const input_file>>& files() const { return files_; }

 private:
  static constexpr std::size_t max_open = 64;

  static std::size_t number_in(const proto::StringStringEntryProto& entry) {
    const std::string& text = entry.value();
    std::size_t number = 0;
    const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (problem != std::errc{} || end != text.data() + text.size()) {
      fail("its external ", entry.key(), " is ", in_quotes(text), ", not a number");
    }
    return number;
  }

  static bool is_inside(const std::filesystem::path& file, const std::filesystem::path& folder) {
    return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
  }

  [[nodiscard]] std::filesystem::path path_of(const std::string& location) const {
    if (!folder_) fail("it is in the data file ", in_quotes(location), ", and no folder was given to look in");
    const auto relative = utf8_path(location).lexically_normal();
    if (location.empty() || location.find('\0') != std::string::npos) fail("it names no valid data file");
    std::filesystem::path path = *folder_ / relative;
    if (!relative.has_root_path() && *relative.begin() != "..") {
      std::error_code problem;
      const auto real = std::filesystem::canonical(path, problem);
      if (problem)
        fail("cannot open the data file ", path_text(path), ": ", problem.message(),
             "; keep it with the model, under that name");
      if (is_inside(real, std::filesystem::canonical(*folder_ / ".")) || is_inside(real, linked_folder_)) return path;
    }
    fail(
        "the data file ", in_quotes(location),
        " is outside the model's folder; if you trust the model, copy the file in, and save it with a location inside");
  }

  std::optional<std::filesystem::path> folder_;
  std::filesystem::path linked_folder_;
  std::unordered_map<std::string, std::shared_ptr<const input_file>> opened_;
  std::vector<std::shared_ptr<const input_file>> files_;
};

}  // namespace onnxq::detail
