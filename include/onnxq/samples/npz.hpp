// NumPy's .npz format: a zip archive of .npy files, which are streamed.
#pragma once

#ifndef MINIZ_NO_ZLIB_COMPATIBLE_NAMES
#define MINIZ_NO_ZLIB_COMPATIBLE_NAMES  // or miniz takes names such as crc32 from zlib
#endif
#include <miniz.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/samples/npy.hpp"

namespace onnxq::detail {

/// Deflate makes nothing smaller than by this factor.
inline constexpr std::size_t max_deflate_ratio = 1032;

class zip_archive {
 public:
  explicit zip_archive(const std::filesystem::path& path) {
    const input_file checked(path);  // says why a file cannot be opened, and refuses a pipe
    refuse_lfs_pointer(head_of(checked, checked.size()));
    if (mz_zip_reader_init_file(&zip_, utf8_of(path).c_str(), 0) == MZ_FALSE)
      refuse("it is truncated, or not a zip archive");
  }
  zip_archive(const zip_archive&) = delete;
  zip_archive& operator=(const zip_archive&) = delete;
  ~zip_archive() { mz_zip_reader_end(&zip_); }

  mz_zip_archive* get() { return &zip_; }

  [[noreturn]] void refuse(std::string_view what) {
    fail(what, " (", mz_zip_get_error_string(mz_zip_get_last_error(&zip_)), ")", get_it_again);
  }

  /// The names of the entries, by index.
  std::vector<std::string> names() {
    std::vector<std::string> result;
    for (mz_uint index = 0; index < mz_zip_reader_get_num_files(&zip_); ++index) {
      std::string name(mz_zip_reader_get_filename(&zip_, index, nullptr, 0), '\0');
      mz_zip_reader_get_filename(&zip_, index, name.data(), static_cast<mz_uint>(name.size()));
      result.push_back(name.substr(0, name.find('\0')));
    }
    return result;
  }

 private:
  mz_zip_archive zip_{};
};

/// Reads forwards, and starts again to go back. Reading the last byte checks the checksum.
class zip_entry {
 public:
  zip_entry(std::shared_ptr<zip_archive> archive, mz_uint index) : archive_(std::move(archive)), index_(index) {
    mz_zip_archive_file_stat facts{};
    if (mz_zip_reader_file_stat(archive_->get(), index, &facts) == MZ_FALSE) archive_->refuse("it is corrupt");
    size_ = facts.m_uncomp_size;
    const std::size_t held = std::min(facts.m_comp_size, mz_zip_get_archive_size(archive_->get()));
    if (facts.m_is_supported == MZ_FALSE) fail("it is encrypted, or neither stored nor deflated");
    if (size_ / (facts.m_method == 0 ? 1 : max_deflate_ratio) > held) {
      fail("it declares ", size_, " bytes, which its ", held, " bytes in the archive cannot hold", get_it_again);
    }
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  void read(std::size_t offset, std::span<std::byte> out) {
    if (!stream_ || offset < position_) {
      stream_.reset(mz_zip_reader_extract_iter_new(archive_->get(), index_, 0));
      if (!stream_) archive_->refuse("it is corrupt");
      position_ = 0;
    }
    std::vector<std::byte> skipped(std::min<std::size_t>(offset - position_, 65536));
    while (position_ < offset) next(std::span(skipped).first(std::min(skipped.size(), offset - position_)));
    next(out);
    if (position_ == size_) {
      std::byte beyond{};
      const bool ended = mz_zip_reader_extract_iter_read(stream_.get(), &beyond, 1) == 0;
      if (mz_zip_reader_extract_iter_free(stream_.release()) == MZ_FALSE || !ended) {
        fail("it is corrupt: its checksum or its size is wrong", get_it_again);
      }
    }
  }

 private:
  void next(std::span<std::byte> out) {
    if (!out.empty() && mz_zip_reader_extract_iter_read(stream_.get(), out.data(), out.size()) != out.size()) {
      stream_.reset();
      fail("it is corrupt: its data ends early or does not inflate", get_it_again);
    }
    position_ += out.size();
  }

  std::shared_ptr<zip_archive> archive_;
  mz_uint index_;
  std::size_t size_ = 0;
  std::size_t position_ = 0;
  std::unique_ptr<mz_zip_reader_extract_iter_state, decltype(&mz_zip_reader_extract_iter_free)> stream_{
      nullptr, mz_zip_reader_extract_iter_free};
};

inline stored_array open_npy(std::shared_ptr<zip_archive> archive, std::size_t index) {
  const auto entry = std::make_shared<zip_entry>(std::move(archive), static_cast<mz_uint>(index));
  return open_npy([entry](std::size_t offset, std::span<std::byte> out) { entry->read(offset, out); }, entry->size());
}

}  // namespace onnxq::detail
