// Every call to the operating system's files.
//
// Files are read by position and never mapped: that keeps them out of the resident memory, and a file that shrinks
// gives an error where a mapping would give a signal.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "onnxq/core/error.hpp"

namespace onnxq::detail {

inline std::string path_text(const std::filesystem::path& path) { return in_quotes(path.string()); }

[[noreturn]] inline void fail_to(std::string_view action, const std::filesystem::path& path) {
  const int code = errno;
  fail("cannot ", action, " ", path_text(path), ": ", std::generic_category().message(code));
}

class descriptor {
 public:
  explicit descriptor(int number = -1) : number_(number) {}
  descriptor(descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  descriptor& operator=(descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  [[nodiscard]] int get() const { return number_; }
  [[nodiscard]] bool is_open() const { return number_ >= 0; }

  /// Returns false if the system reports a write error this late, as network file systems do.
  bool close() { return ::close(std::exchange(number_, -1)) == 0; }

 private:
  int number_;
};

/// A file that must stay as it was when opened. Any thread may read it.
class input_file {
 public:
  /// Without `keep_open` each read opens the file again, for models with more data files than a process may hold open.
  explicit input_file(const std::filesystem::path& path, bool keep_open = true)
      : name_(path), path_(path.empty() ? path : std::filesystem::absolute(path)) {
    descriptor file = open();
    status_ = status_of(file);
    if (!S_ISREG(status_.st_mode)) fail("cannot read ", path_text(name_), ": it is not a regular file");
    if (keep_open) kept_ = std::move(file);
  }

  [[nodiscard]] const std::filesystem::path& name() const { return name_; }
  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(status_.st_size); }

  /// True if `path` leads to this file, by any name.
  [[nodiscard]] bool is_at(const std::filesystem::path& path) const {
    struct stat other{};
    return ::stat(path.c_str(), &other) == 0 && is_same_file(other);
  }

  void read(std::size_t offset, std::span<std::byte> out) const {
    const descriptor reopened = kept_.is_open() ? descriptor() : open();
    const descriptor& file = kept_.is_open() ? kept_ : reopened;
    while (!out.empty()) {
      const ssize_t count = ::pread(file.get(), out.data(), out.size(), static_cast<off_t>(offset));
      if (count == 0) break;
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_to("read", name_);
      out = out.subspan(static_cast<std::size_t>(count));
      offset += static_cast<std::size_t>(count);
    }
    const struct stat now = status_of(file);
    if (!out.empty() || !is_same_file(now) || now.st_size != status_.st_size || modified(now) != modified(status_)) {
      fail(path_text(name_), " changed after it was loaded");
    }
  }

 private:
  static std::pair<time_t, long> modified(const struct stat& status) {
#ifdef __APPLE__
    return {status.st_mtimespec.tv_sec, status.st_mtimespec.tv_nsec};
#else
    return {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
#endif
  }

  [[nodiscard]] bool is_same_file(const struct stat& other) const {
    return other.st_dev == status_.st_dev && other.st_ino == status_.st_ino;
  }

  [[nodiscard]] descriptor open() const {
    descriptor file(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));  // a named pipe must not block here
    if (!file.is_open()) fail_to("open", name_);
    return file;
  }

  [[nodiscard]] struct stat status_of(const descriptor& file) const {
    struct stat status{};
    if (::fstat(file.get(), &status) != 0) fail_to("read", name_);
    return status;
  }

  std::filesystem::path name_;
  std::filesystem::path path_;
  descriptor kept_;
  struct stat status_{};
};

/// A private folder in the system's temporary one, removed with all in it.
class temporary_folder {
 public:
  temporary_folder() {
    std::string name = std::filesystem::temp_directory_path() / "onnxq-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) fail_to("create", name);
    path_ = name;
  }
  temporary_folder(const temporary_folder&) = delete;
  temporary_folder& operator=(const temporary_folder&) = delete;
  ~temporary_folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// A temporary file beside `path` that takes its name on `commit`, and is otherwise removed. Any thread may write it.
class output_file {
 public:
  output_file(std::filesystem::path path, std::size_t size) : path_(std::move(path)) {
    struct stat old{};
    replaces_ = ::stat(path_.c_str(), &old) == 0;
    if (replaces_ && !S_ISREG(old.st_mode)) fail("cannot write ", path_text(path_), ": it is not a regular file");
    static std::atomic<unsigned> serial = 0;
    while (!file_.is_open()) {
      temporary_ = path_.parent_path() / join(".onnxq-", ::getpid(), "-", serial++, ".tmp");
      const mode_t mode = replaces_ ? old.st_mode & 0777U : 0666U;
      file_ = descriptor(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
      if (!file_.is_open() && errno != EEXIST) fail_to("write", path_);
    }
    if (replaces_) ::fchmod(file_.get(), old.st_mode & 0777U);  // the umask may have narrowed it
#ifdef __linux__
    // Only for speed: writes into allocated blocks are faster, and a full disk still shows in `write`.
    ::fallocate(file_.get(), 0, 0, static_cast<off_t>(size));
#else
    static_cast<void>(size);
#endif
  }

  output_file(const output_file&) = delete;
  output_file& operator=(const output_file&) = delete;
  ~output_file() {
    if (!temporary_.empty()) ::unlink(temporary_.c_str());
  }

  void write(std::size_t offset, std::span<const std::byte> bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = ::pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_to("write", path_);
      bytes = bytes.subspan(static_cast<std::size_t>(count));
      offset += static_cast<std::size_t>(count);
    }
  }

  [[nodiscard]] bool replaces() const { return replaces_; }

  /// Ends the writing. Without `sync`, a power cut soon after the rename can leave an empty file under the name.
  void finish(bool sync) {
    if ((sync && ::fsync(file_.get()) != 0) || !file_.close()) fail_to("write", path_);
  }

  void commit() {
    if (std::rename(temporary_.c_str(), path_.c_str()) != 0) fail_to("write", path_);
    temporary_.clear();
  }

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  descriptor file_;
  bool replaces_ = false;
};

inline void write_whole_file(const std::filesystem::path& path, std::string_view content) {
  output_file file(path, content.size());
  file.write(0, std::as_bytes(std::span(content)));
  file.finish(file.replaces());
  file.commit();
}

}  // namespace onnxq::detail
