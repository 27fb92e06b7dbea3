// The samples of many array files as one sequence, with one stack open at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <iterator>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/samples/array_group.hpp"

namespace onnxq::detail {

/// A folder's .pb files belong together, and so do its .npy files if one is named after an input, unless that is just
/// one of a numbered series, as "input_1" may be.
inline bool belong_together(std::span<const std::filesystem::path> folder, const declared_inputs& inputs) {
  const auto unnumbered = [](std::string stem) {
    std::erase_if(stem, [](char letter) { return letter >= '0' && letter <= '9'; });
    return stem;
  };
  std::vector<std::string> named;
  std::set<std::string> others;
  for (const std::filesystem::path& file : folder) {
    if (kind_of(file) == file_kind::tensor) return true;
    if (kind_of(file) != file_kind::npy) continue;
    std::string stem = utf8_of(file.stem());
    if (find_input(inputs, stem) != nullptr) {
      named.push_back(std::move(stem));
    } else {
      others.insert(unnumbered(std::move(stem)));
    }
  }
  return named.size() > 1 || (named.size() == 1 && !others.contains(unnumbered(named.front())));
}

inline std::vector<path_list> group_files(const path_list& files, const declared_inputs& inputs) {
  std::vector<path_list> groups;
  for (auto first = files.begin(); first != files.end();) {
    const std::filesystem::path folder = first->parent_path();
    const auto last = std::find_if(first, files.end(), [&](const auto& file) { return file.parent_path() != folder; });
    const bool grouped = belong_together({first, last}, inputs);
    path_list together;
    for (; first != last; ++first) {
      (grouped && kind_of(*first) != file_kind::npz ? together : groups.emplace_back()).push_back(*first);
    }
    if (grouped) groups.push_back(std::move(together));
  }
  return groups;
}

class array_samples {
 public:
  /// Checks the headers of as many files as `wanted` samples need.
  array_samples(const path_list& files, declared_inputs inputs, std::size_t wanted)
      : inputs_(std::move(inputs)), groups_(group_files(files, inputs_)) {
    for (std::size_t group = 0; group < groups_.size() && count() < wanted; ++group) {
      check_unchanged(group);
      starts_.push_back(count() + in_group(group, [&] { return array_group(groups_[group], inputs_).count(); }));
    }
    groups_.resize(starts_.size() - 1);
  }

  [[nodiscard]] std::size_t count() const { return starts_.back(); }

  [[nodiscard]] std::string name(std::size_t index) const {
    const std::size_t group = group_of(index);
    return size_of(group) == 1 ? group_name(group) : join("sample ", index - starts_[group], " of ", group_name(group));
  }

  /// Only checksums and inflating repay a thread. A stack is read in order.
  [[nodiscard]] std::size_t most_ahead(std::size_t index, std::size_t bytes) const {
    const std::size_t group = group_of(index);
    if (bytes < 32768 || kind_of(groups_[group][0]) != file_kind::npz) return 0;
    return size_of(group) == 1 ? count() : 1;
  }

  sample get(std::size_t index) {
    const std::size_t group = group_of(index);
    const auto read = [&] {
      sample values = size_of(group) == 1 ? open(group)->get(0) : from_stack(group, index - starts_[group]);
      check_unchanged(group);
      return values;
    };
    return with_context([&] { return "cannot read " + name(index); }, read);
  }

 private:
  [[nodiscard]] std::unique_ptr<array_group> open(std::size_t group) const {
    auto opened = std::make_unique<array_group>(groups_[group], inputs_);
    if (opened->count() != size_of(group)) fail("it changed after its samples were counted");
    return opened;
  }

  sample from_stack(std::size_t group, std::size_t index) {
    const std::scoped_lock lock(mutex_);
    if (!open_ || open_index_ != group) {
      open_.reset();
      open_ = open(group);
      open_index_ = group;
    }
    return open_->get(index);
  }

  void check_unchanged(std::size_t group) const {
    for (const auto& file : groups_[group]) seen_.check(file);
  }

  template <class Work>
  [[nodiscard]] std::size_t in_group(std::size_t group, const Work& work) const {
    return with_context([&] { return "cannot read " + group_name(group); }, work);
  }

  [[nodiscard]] std::size_t group_of(std::size_t index) const {
    return static_cast<std::size_t>(std::ranges::upper_bound(starts_, index) - starts_.begin()) - 1;
  }

  [[nodiscard]] std::size_t size_of(std::size_t group) const { return starts_[group + 1] - starts_[group]; }

  [[nodiscard]] std::string group_name(std::size_t group) const {
    const path_list& files = groups_[group];
    return path_text(files.size() == 1 ? files[0] : files[0].parent_path());
  }

  declared_inputs inputs_;
  std::vector<path_list> groups_;
  /// The index of each group's first sample, and then the total.
  std::vector<std::size_t> starts_{0};
  seen_files seen_;
  std::mutex mutex_;
  std::unique_ptr<array_group> open_;
  std::size_t open_index_ = 0;
};

}  // namespace onnxq::detail
