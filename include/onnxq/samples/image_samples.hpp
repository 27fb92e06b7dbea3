// Image files as a sequence of samples.
#pragma once

#include <cstddef>
#include <filesystem>
#include <limits>
#include <string>
#include <utility>

#include "onnxq/calibrate/sample.hpp"
#include "onnxq/model/load.hpp"
#include "onnxq/samples/image_input.hpp"
#include "onnxq/samples/jpeg.hpp"
#include "onnxq/samples/listing.hpp"
#include "onnxq/samples/png.hpp"
#include "onnxq/samples/whole_file.hpp"

namespace onnxq::detail {

/// A fixed batch takes as many images as it holds, and the last is filled up with the first images again.
class image_samples {
 public:
  image_samples(path_list files, const declared_input& input, const image_options& options)
      : files_(std::move(files)),
        input_(input),
        format_(
            with_context([&] { return join("images such as ", path_text(files_[0]), " cannot feed ", input.text()); },
                         [&] { return image_format(input, options); })) {}

  [[nodiscard]] std::size_t count() const { return divide_up(files_.size(), format_.batch()); }

  [[nodiscard]] std::string name(std::size_t index) const {
    return join(format_.batch() > 1 ? "the batch from " : "", path_text(file(index, 0)));
  }

  static std::size_t most_ahead(std::size_t /*index*/, std::size_t /*bytes*/) {
    return std::numeric_limits<std::size_t>::max();
  }

  [[nodiscard]] sample get(std::size_t index) const {
    array batch = read(file(index, 0));
    const shape single = batch.dims;
    for (std::size_t row = 1; row < format_.batch(); ++row) {
      const array next = read(file(index, row));
      if (next.dims != single) {
        fail(input_.text(), ", needs images of one size, but ", path_text(file(index, 0)), " gives ", to_string(single),
             " and ", path_text(file(index, row)), " gives ", to_string(next.dims), "; give the image size");
      }
      batch.bytes.insert(batch.bytes.end(), next.bytes.begin(), next.bytes.end());
      ++batch.dims[0];
    }
    sample result;
    result[input_.name] = std::move(batch);
    return result;
  }

 private:
  [[nodiscard]] const std::filesystem::path& file(std::size_t index, std::size_t row) const {
    return files_[((index * format_.batch()) + row) % files_.size()];
  }

  [[nodiscard]] array read(const std::filesystem::path& path) const {
    // Collections from the web hold PNG files named .jpg, and the reverse.
    const auto decode = [](const std::string& bytes) {
      return bytes.starts_with("\x89PNG") ? decode_png(bytes) : decode_jpeg(bytes);
    };
    seen_.check(path);
    return with_context([&] { return join("cannot read ", path_text(path), " for ", input_.text()); },
                        [&] { return format_.to_array(decode(read_whole(path))); });
  }

  path_list files_;
  declared_input input_;
  image_format format_;
  seen_files seen_;
};

}  // namespace onnxq::detail
