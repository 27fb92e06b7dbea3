// Paths as text, open files, inputs and temporary folders.
//
// Files are read by position and never mapped: that keeps them out of the resident memory, and a file that shrinks
// gives an error where a mapping would give a signal.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "onnxq/core/error.hpp"
#include "onnxq/model/os.hpp"

namespace onnxq::detail {

/// Messages and the names in a model are UTF-8. On Windows, `path::string` may be in another encoding.
inline std::string utf8_of(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

inline std::filesystem::path utf8_path(std::string_view text) {
  try {
    return std::u8string(text.begin(), text.end());
  } catch (const std::system_error&) {  // where paths are not bytes
    fail("the file name ", in_quotes(text), " is not UTF-8");
  }
}

inline std::string path_text(const std::filesystem::path& path) { return in_quotes(utf8_of(path)); }

[[noreturn]] inline void fail_to(std::string_view action, const std::filesystem::path& path,
                                 std::error_code cause = os::last_error()) {
  fail("cannot ", action, " ", path_text(path), ": ", cause.message());
}

[[noreturn]] inline void fail_as_changed(const std::filesystem::path& path) {
  fail(path_text(path), " changed after it was loaded");
}

/// A name that no other run has used or will use.
inline std::string unique_name() {
  std::random_device random;
  return join("onnxq-", random(), "-", random());
}

/// Any thread may read and write it.
class open_file {
 public:
  /// `name` is what messages call it.
  explicit open_file(std::filesystem::path name) : name_(std::move(name)) {}
  open_file(const open_file&) = delete;
  open_file& operator=(const open_file&) = delete;
  ~open_file() {
    if (is_open()) os::close(handle_);
  }

  /// Takes the result of a function that opens a file. Returns false if that failed.
  [[nodiscard]] bool adopt(os::handle opened) { return (handle_ = opened) != os::no_file; }

  [[nodiscard]] bool is_open() const { return handle_ != os::no_file; }
  [[nodiscard]] os::handle handle() const { return handle_; }
  [[nodiscard]] const std::filesystem::path& name() const { return name_; }

  [[nodiscard]] os::file_status status() const {
    const auto found = os::status_of(handle_);
    if (!found) fail_to("read", name_);
    return *found;
  }

  void read(std::size_t offset, std::span<std::byte> out) const {
    for (std::size_t done = 0; done < out.size();) {
      const std::ptrdiff_t count = os::read_at(handle_, offset + done, out.subspan(done));
      if (count < 0) fail_to("read", name_);
      if (count == 0) fail_as_changed(name_);
      done += static_cast<std::size_t>(count);
    }
  }

  void write(std::size_t offset, std::span<const std::byte> bytes) const {
    for (std::size_t done = 0; done < bytes.size();) {
      const std::ptrdiff_t count = os::write_at(handle_, offset + done, bytes.subspan(done));
      if (count < 0) fail_to("write", name_);
      done += static_cast<std::size_t>(count);
    }
  }

  void close() {
    if (!os::close(std::exchange(handle_, os::no_file))) fail_to("write", name_);
  }

 private:
  std::filesystem::path name_;
  os::handle handle_ = os::no_file;
};

/// A file that must stay as it was when opened. Any thread may read it.
class input_file {
 public:
  /// Without `keep_open` each read opens the file again, for models with more data files than a process may hold open.
  explicit input_file(const std::filesystem::path& path, bool keep_open = true)
      : path_(path.empty() ? path : std::filesystem::absolute(path)), kept_(path) {
    open(kept_);
    status_ = kept_.status();
    if (!status_.is_regular) fail("cannot read ", path_text(name()), ": it is not a regular file");
    if (!keep_open) kept_.close();
  }

  [[nodiscard]] const std::filesystem::path& name() const { return kept_.name(); }
  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(status_.size); }

  /// True if `path` leads to this file, by any name.
  [[nodiscard]] bool is_at(const std::filesystem::path& path) const {
    const auto other = os::status_of(path);
    return other && other->identity == status_.identity;
  }

  void read(std::size_t offset, std::span<std::byte> out) const {
    std::optional<open_file> reopened;
    if (!kept_.is_open()) open(reopened.emplace(name()));
    const open_file& file = reopened ? *reopened : kept_;
    file.read(offset, out);
    if (file.status() != status_) fail_as_changed(name());
  }

  void check_unchanged() const { read(0, {}); }

 private:
  void open(open_file& file) const {
    if (!file.adopt(os::open_to_read(path_))) fail_to("open", name());
  }

  std::filesystem::path path_;
  open_file kept_;
  os::file_status status_{};
};

/// For inputs that are opened anew in each pass. Any thread may use it.
class seen_files {
 public:
  /// Throws if the file is not as it was at the first call for it.
  void check(const std::filesystem::path& path) const {
    const auto now = os::status_of(path);
    const std::scoped_lock lock(mutex_);
    if (first_.try_emplace(path, now).first->second != now) fail_as_changed(path);
  }

 private:
  mutable std::mutex mutex_;
  mutable std::map<std::filesystem::path, std::optional<os::file_status>> first_;
};

/// A free name in the system's temporary folder.
inline std::filesystem::path temporary_path() {
  std::error_code problem;
  const auto folder = std::filesystem::temp_directory_path(problem);
  if (problem) fail("cannot use the temporary folder: ", problem.message(), "; set TMPDIR to another");
  return folder / unique_name();
}

/// A private folder in the system's temporary one, removed with all in it.
class temporary_folder {
 public:
  temporary_folder() {
    if (!os::create_private_folder(path_)) fail_to("create", path_);
  }
  temporary_folder(const temporary_folder&) = delete;
  temporary_folder& operator=(const temporary_folder&) = delete;
  ~temporary_folder() { remove(); }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// Removes now what the system lets go of.
  void remove() const {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

 private:
  std::filesystem::path path_ = temporary_path();
};

}  // namespace onnxq::detail
