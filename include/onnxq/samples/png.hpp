// Decodes PNG to RGB.
#pragma once

#include <png.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "onnxq/samples/image.hpp"

namespace onnxq::detail {

/// Models are trained on the stored values, which libpng would correct for a declared gamma. It would also inflate
/// gigabytes of text. After the signature of 8 bytes, a chunk is a length, a type, its data and a checksum, and the
/// type of an optional one begins in lower case.
inline std::string without_optional_chunks(std::string_view png) {
  std::string kept(png.substr(0, 8));
  for (std::size_t at = kept.size(); at + 8 <= png.size();) {
    const std::string_view chunk = png.substr(at, 12 + integer_at(png, at, 4));
    if (chunk[4] < 'a') kept += chunk;
    at += chunk.size();
  }
  return kept;
}

/// Alpha is dropped, not blended, and 16 bits are scaled to 8.
inline image decode_png(std::string_view file) {
  const std::string bytes = without_optional_chunks(file);
  png_image decoder{};
  decoder.version = PNG_IMAGE_VERSION;
  const std::unique_ptr<png_image, decltype(&png_image_free)> release(&decoder, png_image_free);
  const auto require = [&](int success) {
    if (success == 0) fail("it does not decode as PNG: ", printable(static_cast<const char*>(decoder.message)));
  };
  require(png_image_begin_read_from_memory(&decoder, bytes.data(), bytes.size()));
  // libpng 1.6.59 reports success for these but gives wrong pixels. The header has the depth at 24, interlacing at 28.
  if (integer_at(bytes, 24, 1) == 16 && integer_at(bytes, 28, 1) != 0) {
    fail("it is an interlaced PNG of 16 bits; save it without interlacing");
  }
  decoder.format = PNG_FORMAT_RGBA;
  decoder.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;  // or 16 bits count as linear, and are brightened
  image picture = declared_image(decoder.height, decoder.width, 4, bytes.size());
  require(png_image_finish_read(&decoder, nullptr, picture.values.data(), 0, nullptr));
  reduce_channels(picture, 3, [](const std::uint8_t* rgba, std::size_t channel) { return rgba[channel]; });
  return picture;
}

}  // namespace onnxq::detail
