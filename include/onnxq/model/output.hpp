// Replaces files so that a failure or a kill at any moment leaves the old or the new. All writers go through here.
#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <filesystem>
#include <span>
#include <string_view>
#include <system_error>
#include <utility>

#include "onnxq/model/file.hpp"

namespace onnxq {

/// Throws if no file can take the place of `path`. Saving checks this too; a long job can ask beforehand.
inline void check_writable(const std::filesystem::path& path) {
  std::error_code problem;
  if (!is_directory(path.parent_path() / ".", problem)) detail::fail_to("write", path, problem);
  // A link is replaced, not followed. One that leads to another may be the system's, as /dev/stdout is.
  if (is_symlink(path, problem) && is_symlink(path.parent_path() / read_symlink(path), problem))
    detail::fail("cannot write ", detail::path_text(path), ": it is a link to a link; name a file");
  if (exists(path, problem) && !is_regular_file(path, problem))
    detail::fail("cannot write ", detail::path_text(path), ": it is not a regular file");
}

namespace detail {

/// A new file in the folder of `path`, which takes that name on `commit` and is otherwise removed. Where the system
/// allows, it has no name at all until it is whole.
class output_file : public open_file {
 public:
  /// It gets the permissions of the file that it replaces, or else of `kin`.
  output_file(const std::filesystem::path& path, std::size_t size, const std::filesystem::path& kin = {})
      : open_file(path), temporary_(path.parent_path() / (unique_name() + ".part")) {
    check_writable(path);
    std::error_code absent;
    replaces_ = exists(path, absent);
    const std::filesystem::file_status old = std::filesystem::status(replaces_ ? path : kin, absent);
    const os::permissions allowed = exists(old) ? os::permissions(old.permissions()) : std::nullopt;
    owns_name_ = !adopt(os::create_unnamed(path.parent_path(), allowed));
    if (owns_name_ && !adopt(os::create(temporary_, allowed))) fail_to("write", path);
    os::reserve(handle(), size);
  }

  ~output_file() {
    std::error_code ignored;
    if (owns_name_) std::filesystem::remove(temporary_, ignored);
  }

  [[nodiscard]] bool replaces() const { return replaces_; }

  /// Its name between `finish` and `commit`.
  [[nodiscard]] const std::filesystem::path& temporary() const { return temporary_; }

  void finish() {
    if (!owns_name_ && !os::give_name(handle(), temporary_)) fail_to("write", name());
    owns_name_ = true;
    close();
  }

  void commit() {
    if (!os::replace(temporary_, name())) fail_to("write", name());
    owns_name_ = false;
  }

  /// The same, but the file keeps its temporary name too, even on a failure. Nothing may be using the final name.
  void commit_as_second_name() {
    owns_name_ = false;
    std::error_code problem;
    std::filesystem::remove(name(), problem);
    if (!problem) std::filesystem::create_hard_link(temporary_, name(), problem);
    if (problem) std::filesystem::copy_file(temporary_, name(), problem);  // FAT has no hard links
    if (problem) fail_to("write", name(), problem);
  }

 private:
  std::filesystem::path temporary_;
  bool owns_name_ = false;
  bool replaces_ = false;
};

/// Files that are all whole before any takes its name.
class output_set {
 public:
  output_file& add(const std::filesystem::path& name, std::size_t size, const std::filesystem::path& kin = {}) {
    return files_.emplace_back(name, size, kin);
  }

  output_file& add(const std::filesystem::path& path, std::span<const std::byte> content) {
    output_file& file = add(path, content.size());
    file.write(0, content);
    return file;
  }

  /// Ends the writing. Without a sync, a power cut soon after a rename could leave neither the old bytes nor the new.
  void finish() {
    if (std::ranges::any_of(files_, &output_file::replaces)) {
      for (const output_file& file : files_) {
        if (!os::sync(file.handle())) fail_to("write", file.name());
      }
    }
    for (output_file& file : files_) file.finish();
  }

  /// Finishes the files and names them, in the order in which they were added.
  void commit() {
    finish();
    for (output_file& file : files_) file.commit();
  }

  /// The same for a model and its data file where the old model may name a data file of that name. Two names cannot
  /// change at once, so `bridge` stands in between: it is the new model, naming `data.temporary()`.
  ///
  ///     after               the model is    and its data is
  ///     finish              the old         the old, under the final name
  ///     bridge.commit       the bridge      the new, under the temporary name; the final name is now free
  ///     model.commit        the new         the new, under the final name
  void commit_pair(output_file& model, output_file& data, std::span<const std::byte> bridge) {
    output_file& stand_in = add(model.name(), bridge);
    finish();
    stand_in.commit();
    with_context(
        [&] { return join(path_text(model.name()), " is the new model, but needs ", path_text(data.temporary())); },
        [&] {
          data.commit_as_second_name();
          model.commit();
        });
    std::error_code problem;
    std::filesystem::remove(data.temporary(), problem);
    if (problem) fail_to("remove", data.temporary(), problem);
  }

 private:
  std::deque<output_file> files_;
};

inline void write_whole_file(const std::filesystem::path& path, std::string_view content) {
  output_set outputs;
  outputs.add(path, std::as_bytes(std::span(content)));
  outputs.commit();
}

}  // namespace detail
}  // namespace onnxq
