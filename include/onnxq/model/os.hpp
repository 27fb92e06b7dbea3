// Every call that the library makes to the operating system, beyond the standard library: for POSIX and for Windows.
//
// A function that fails returns false, nothing, a negative count or `no_file`, and `last_error` then tells why.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#ifndef _WIN32
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#endif

namespace onnxq::detail::os {

struct file_status {
  /// The same for all names of a file.
  std::pair<std::uint64_t, std::uint64_t> identity;
  std::uint64_t size;
  std::pair<std::int64_t, std::int64_t> modified;
  bool is_regular;

  bool operator==(const file_status&) const = default;
};

/// Nothing stands for those that the user's new files get.
using permissions = std::optional<std::filesystem::perms>;

/// The bytes to ask for in one call. Some systems refuse 2 GiB.
inline std::uint32_t piece_of(std::size_t size) {
  constexpr std::uint32_t most = 1U << 30U;
  return size < most ? static_cast<std::uint32_t>(size) : most;
}

}  // namespace onnxq::detail::os

#ifndef _WIN32

namespace onnxq::detail::os {

using handle = int;
inline constexpr handle no_file = -1;

inline std::error_code last_error() { return {errno, std::generic_category()}; }

inline file_status converted(const struct stat& status) {
#ifdef __APPLE__
  const timespec modified = status.st_mtimespec;
#else
  const timespec modified = status.st_mtim;
#endif
  return {{status.st_dev, status.st_ino},
          static_cast<std::uint64_t>(status.st_size),
          {modified.tv_sec, modified.tv_nsec},
          S_ISREG(status.st_mode)};
}

inline std::optional<file_status> status_of(handle file) {
  struct stat status{};
  return ::fstat(file, &status) == 0 ? std::optional(converted(status)) : std::nullopt;
}

/// Follows links.
inline std::optional<file_status> status_of(const std::filesystem::path& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? std::optional(converted(status)) : std::nullopt;
}

/// A named pipe does not block it.
inline handle open_to_read(const std::filesystem::path& path) {
  return ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

inline handle open_new(const std::filesystem::path& path, int flags, permissions allowed) {
  const mode_t mode = allowed ? static_cast<mode_t>(*allowed & std::filesystem::perms::all) : 0666U;
  const handle file = ::open(path.c_str(), flags | O_RDWR | O_CLOEXEC, mode);
  if (file != no_file && allowed) ::fchmod(file, mode);  // the umask may have narrowed it
  return file;
}

/// A file to write and read, which must not exist yet.
inline handle create(const std::filesystem::path& path, permissions allowed) {
  return open_new(path, O_CREAT | O_EXCL, allowed);
}

#ifdef O_TMPFILE
/// The same in `folder` but without a name, so that it goes with the process. Not all file systems have such files.
inline handle create_unnamed(const std::filesystem::path& folder, permissions allowed) {
  return ::access("/proc/self/fd", X_OK) == 0 ? open_new(folder / ".", O_TMPFILE, allowed) : no_file;
}

inline bool give_name(handle unnamed, const std::filesystem::path& path) {
  const std::string own = "/proc/self/fd/" + std::to_string(unnamed);
  return ::linkat(AT_FDCWD, own.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

/// Only for speed: writes into allocated blocks are faster, and a full disk still shows in `write_at`.
inline void reserve(handle file, std::size_t size) { ::fallocate(file, 0, 0, static_cast<off_t>(size)); }
#else
inline handle create_unnamed(const std::filesystem::path&, permissions) { return no_file; }
inline bool give_name(handle, const std::filesystem::path&) { return false; }
inline void reserve(handle, std::size_t) {}
#endif

/// The bytes read, which may be fewer than asked for, and are 0 at the end of the file.
inline std::ptrdiff_t read_at(handle file, std::size_t offset, std::span<std::byte> out) {
  for (;;) {
    const ssize_t count = ::pread(file, out.data(), piece_of(out.size()), static_cast<off_t>(offset));
    if (count >= 0 || errno != EINTR) return count;
  }
}

inline std::ptrdiff_t write_at(handle file, std::size_t offset, std::span<const std::byte> bytes) {
  for (;;) {
    const ssize_t count = ::pwrite(file, bytes.data(), piece_of(bytes.size()), static_cast<off_t>(offset));
    if (count >= 0 || errno != EINTR) return count;
  }
}

inline bool sync(handle file) { return ::fsync(file) == 0; }

/// Network file systems report write errors this late.
inline bool close(handle file) { return ::close(file) == 0; }

/// Renames a file, and in the same step replaces any at `to`.
inline bool replace(const std::filesystem::path& from, const std::filesystem::path& to) {
  return std::rename(from.c_str(), to.c_str()) == 0;
}

/// A folder, which must not exist yet, in the system's temporary one. Other users cannot enter it.
inline bool create_private_folder(const std::filesystem::path& path) { return ::mkdir(path.c_str(), 0700) == 0; }

}  // namespace onnxq::detail::os

#else

// <windows.h> defines thousands of macros, such as OPTIONAL and GetMessage, that break ONNX, protobuf and users' code.
// These are its own declarations of what is needed here, so it may still be included before or after.
struct _BY_HANDLE_FILE_INFORMATION;
struct _OVERLAPPED;
struct _SECURITY_ATTRIBUTES;
extern "C" {
__declspec(dllimport) int __stdcall CloseHandle(void*);
__declspec(dllimport) int __stdcall CreateDirectoryW(const wchar_t*, _SECURITY_ATTRIBUTES*);
__declspec(dllimport) void* __stdcall CreateFileW(const wchar_t*, unsigned long, unsigned long, _SECURITY_ATTRIBUTES*,
                                                  unsigned long, unsigned long, void*);
__declspec(dllimport) int __stdcall FlushFileBuffers(void*);
__declspec(dllimport) int __stdcall GetFileInformationByHandle(void*, _BY_HANDLE_FILE_INFORMATION*);
__declspec(dllimport) unsigned long __stdcall GetFileType(void*);
__declspec(dllimport) unsigned long __stdcall GetLastError();
__declspec(dllimport) int __stdcall MoveFileExW(const wchar_t*, const wchar_t*, unsigned long);
__declspec(dllimport) int __stdcall ReadFile(void*, void*, unsigned long, unsigned long*, _OVERLAPPED*);
__declspec(dllimport) int __stdcall WriteFile(void*, const void*, unsigned long, unsigned long*, _OVERLAPPED*);
}

namespace onnxq::detail::os {

/// The constants and structures of <windows.h> with these names in capitals.
namespace win32 {

using dword = unsigned long;

inline constexpr dword generic_read = 0x80000000, generic_write = 0x40000000;
inline constexpr dword file_share_read = 1, file_share_write = 2, file_share_delete = 4;
inline constexpr dword create_new = 1, open_existing = 3;
inline constexpr dword file_flag_backup_semantics = 0x02000000;
inline constexpr dword file_attribute_directory = 0x10;
inline constexpr dword file_type_disk = 1;
inline constexpr dword movefile_replace_existing = 1, movefile_write_through = 8;
inline constexpr dword error_handle_eof = 38;

struct overlapped {
  std::uintptr_t internal[2];
  dword offset, offset_high;
  void* event;
};

struct by_handle_file_information {
  dword attributes, created[2], accessed[2], written[2], volume, size_high, size_low, links, index_high, index_low;
};

inline overlapped position(std::uint64_t offset) {
  return {{}, static_cast<dword>(offset), static_cast<dword>(offset >> 32U), nullptr};
}

}  // namespace win32

using handle = std::intptr_t;
inline constexpr handle no_file = -1;

inline void* raw(handle file) { return reinterpret_cast<void*>(file); }

inline std::error_code last_error() { return {static_cast<int>(::GetLastError()), std::system_category()}; }

/// As on POSIX, others may write, rename and delete an open file, and a folder opens too.
inline handle open(const std::filesystem::path& path, win32::dword access, win32::dword disposition) {
  constexpr win32::dword shared = win32::file_share_read | win32::file_share_write | win32::file_share_delete;
  return reinterpret_cast<handle>(
      ::CreateFileW(path.c_str(), access, shared, nullptr, disposition, win32::file_flag_backup_semantics, nullptr));
}

inline bool close(handle file) { return ::CloseHandle(raw(file)) != 0; }

inline std::optional<file_status> status_of(handle file) {
  if (::GetFileType(raw(file)) != win32::file_type_disk) return file_status{};
  win32::by_handle_file_information facts{};
  if (::GetFileInformationByHandle(raw(file), reinterpret_cast<_BY_HANDLE_FILE_INFORMATION*>(&facts)) == 0)
    return std::nullopt;
  const auto joined = [](std::uint64_t high, std::uint64_t low) { return (high << 32U) | low; };
  return file_status{{facts.volume, joined(facts.index_high, facts.index_low)},
                     joined(facts.size_high, facts.size_low),
                     {facts.written[1], facts.written[0]},
                     (facts.attributes & win32::file_attribute_directory) == 0};
}

inline std::optional<file_status> status_of(const std::filesystem::path& path) {
  const handle file = open(path, 0, win32::open_existing);
  if (file == no_file) return std::nullopt;
  const auto status = status_of(file);
  close(file);
  return status;
}

inline handle open_to_read(const std::filesystem::path& path) {
  return open(path, win32::generic_read, win32::open_existing);
}

/// The file inherits the permissions of its folder.
inline handle create(const std::filesystem::path& path, permissions) {
  return open(path, win32::generic_read | win32::generic_write, win32::create_new);
}

inline handle create_unnamed(const std::filesystem::path&, permissions) { return no_file; }
inline bool give_name(handle, const std::filesystem::path&) { return false; }
inline void reserve(handle, std::size_t) {}

inline std::ptrdiff_t read_at(handle file, std::size_t offset, std::span<std::byte> out) {
  win32::overlapped at = win32::position(offset);
  win32::dword count = 0;
  const int done = ::ReadFile(raw(file), out.data(), piece_of(out.size()), &count, reinterpret_cast<_OVERLAPPED*>(&at));
  return done != 0 || ::GetLastError() == win32::error_handle_eof ? static_cast<std::ptrdiff_t>(count) : -1;
}

inline std::ptrdiff_t write_at(handle file, std::size_t offset, std::span<const std::byte> bytes) {
  win32::overlapped at = win32::position(offset);
  win32::dword count = 0;
  const int done =
      ::WriteFile(raw(file), bytes.data(), piece_of(bytes.size()), &count, reinterpret_cast<_OVERLAPPED*>(&at));
  return done != 0 ? static_cast<std::ptrdiff_t>(count) : -1;
}

inline bool sync(handle file) { return ::FlushFileBuffers(raw(file)) != 0; }

inline bool replace(const std::filesystem::path& from, const std::filesystem::path& to) {
  return ::MoveFileExW(from.c_str(), to.c_str(), win32::movefile_replace_existing | win32::movefile_write_through) != 0;
}

/// Each user has a temporary folder of their own.
inline bool create_private_folder(const std::filesystem::path& path) {
  return ::CreateDirectoryW(path.c_str(), nullptr) != 0;
}

}  // namespace onnxq::detail::os

#endif
