// Finds the files that hold samples.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "onnxq/model/file.hpp"
#include "onnxq/samples/inputs.hpp"

namespace onnxq::detail {

using path_list = std::vector<std::filesystem::path>;

enum class file_kind : std::uint8_t { other, npz, npy, tensor, image };

inline constexpr std::string_view decimal_digits = "0123456789";
inline constexpr std::string_view tensor_file_prefix = "input_";

inline file_kind kind_of(const std::filesystem::path& path) {
  const std::string extension = lower_case(utf8_of(path.extension()));
  if (extension == ".npz") return file_kind::npz;
  if (extension == ".npy") return file_kind::npy;
  if (extension == ".jpg" || extension == ".jpeg" || extension == ".png") return file_kind::image;
  const std::string stem = utf8_of(path.stem());
  const bool numbered = stem.starts_with(tensor_file_prefix) && stem != tensor_file_prefix &&
                        stem.find_first_not_of(decimal_digits, tensor_file_prefix.size()) == std::string::npos;
  return extension == ".pb" && numbered ? file_kind::tensor : file_kind::other;
}

/// A key that sorts "2" before "10": each number gets its count of digits in front.
inline std::string natural_key(std::string_view name) {
  std::string key;
  while (!name.empty()) {
    std::string_view number = name.substr(0, name.find_first_not_of(decimal_digits));
    if (number.empty()) {
      key += name.front();
      name.remove_prefix(1);
    } else {
      name.remove_prefix(number.size());
      number.remove_prefix(std::min(number.find_first_not_of('0'), number.size()));
      key += {'0', static_cast<char>(number.size())};
      key += number;
    }
  }
  return key;
}

/// The files of each kind, in natural order, those of a folder before those of its subfolders.
struct sample_files {
  path_list arrays;
  path_list tensors;
  path_list images;

  /// Takes a file or a folder.
  explicit sample_files(const std::filesystem::path& path) {
    std::error_code problem;
    const auto status = std::filesystem::status(path, problem);
    if (problem) fail_to("open", path, problem);
    if (std::filesystem::is_directory(status)) {
      std::set<std::filesystem::path> above;
      add_folder(path, above);
    } else {
      add_file(path);
    }
  }

 private:
  void add_file(const std::filesystem::path& path) {
    switch (kind_of(path)) {
      case file_kind::npz:
      case file_kind::npy: return arrays.push_back(path);
      case file_kind::tensor: return tensors.push_back(path);
      case file_kind::image: return images.push_back(path);
      case file_kind::other: return;
    }
  }

  /// Follows links, except back to a folder `above`.
  void add_folder(const std::filesystem::path& folder, std::set<std::filesystem::path>& above) {
    std::error_code problem;
    const auto [real, is_new] = above.insert(std::filesystem::canonical(folder, problem));
    if (!is_new) return;
    std::vector<std::pair<std::string, std::string>> files;
    std::vector<std::pair<std::string, std::string>> folders;
    for (std::filesystem::directory_iterator entry(folder, problem), end; entry != end; entry.increment(problem)) {
      const std::string name = utf8_of(entry->path().filename());
      std::error_code ignored;  // a broken link counts as a file, and is an error only if it is to be read
      if (!name.starts_with('.'))
        (entry->is_directory(ignored) ? folders : files).emplace_back(natural_key(name), name);
    }
    if (problem) fail_to("list", folder, problem);
    std::ranges::sort(files);
    std::ranges::sort(folders);
    for (const auto& file : files) add_file(folder / utf8_path(file.second));
    for (const auto& inner : folders) add_folder(folder / utf8_path(inner.second), above);
    above.erase(real);
  }
};

}  // namespace onnxq::detail
