// Decodes JPEG to upright RGB.
#pragma once

#include <turbojpeg.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "onnxq/samples/image.hpp"

namespace onnxq::detail {

/// Each scan of a progressive JPEG costs a pass over the image. Real files have about ten.
inline constexpr int max_jpeg_scans = 500;

/// The TIFF structure in the EXIF segment; empty if there is none. A segment is FF, a marker, a length and its data.
inline std::string_view exif_of(std::string_view jpeg) {
  constexpr std::string_view signature("Exif\0\0", 6);
  constexpr std::size_t app1 = 0xFFE1;
  constexpr std::size_t start_of_scan = 0xFFDA;
  for (std::size_t at = 2; at + 4 <= jpeg.size() && jpeg[at] == '\xFF';) {
    const std::size_t marker = integer_at(jpeg, at, 2);
    const std::size_t length = integer_at(jpeg, at + 2, 2);
    if (marker == start_of_scan || length < 2) break;
    const std::string_view data = jpeg.substr(at + 4, length - 2);
    if (marker == app1 && data.starts_with(signature)) return data.substr(signature.size());
    at += marker == 0xFFFF ? 1 : 2 + length;  // FF may be repeated as padding
  }
  return {};
}

/// The orientation tag of the first directory, whose entries are a tag, a type, a count and a value in 12 bytes.
inline std::size_t orientation_in(std::string_view tiff) {
  constexpr std::size_t orientation_tag = 0x0112;
  constexpr std::size_t long_type = 4;
  const auto number = [&](std::size_t at, std::size_t size) {
    return integer_at(tiff, at, size, tiff.starts_with("MM"));
  };
  const std::size_t directory = number(4, 4);
  for (std::size_t entry = 0; entry < number(directory, 2); ++entry) {
    const std::size_t at = directory + 2 + (12 * entry);
    if (number(at, 2) == orientation_tag) return number(at + 8, number(at + 2, 2) == long_type ? 4 : 2);
  }
  return 1;
}

/// Orientations 2 to 4 mirror the stored columns, both axes, or the rows; 5 to 8 also swap the axes.
inline image upright(image stored, std::size_t orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const bool swapped = orientation >= 5;
  const bool mirror_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirror_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  image result{swapped ? stored.width : stored.height, swapped ? stored.height : stored.width, stored.channels};
  for (std::size_t row = 0; row < stored.height; ++row) {
    for (std::size_t column = 0; column < stored.width; ++column) {
      std::size_t y = mirror_rows ? stored.height - 1 - row : row;
      std::size_t x = mirror_columns ? stored.width - 1 - column : column;
      if (swapped) std::swap(y, x);
      std::copy_n(&stored.values[((row * stored.width) + column) * stored.channels], stored.channels,
                  &result.values[((y * result.width) + x) * stored.channels]);
    }
  }
  return result;
}

inline image decode_jpeg(std::string_view bytes) {
  const std::unique_ptr<void, decltype(&tj3Destroy)> decoder(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  const auto require = [&](bool success) {
    if (!success) fail("it does not decode as JPEG: ", tj3GetErrorStr(decoder.get()));
  };
  const auto fact = [&](int parameter) { return static_cast<std::size_t>(tj3Get(decoder.get(), parameter)); };
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  require(decoder != nullptr);
  tj3Set(decoder.get(), TJPARAM_STOPONWARNING, 1);  // a truncated file is only a warning, and would end in grey
  tj3Set(decoder.get(), TJPARAM_SCANLIMIT, max_jpeg_scans);
  require(tj3DecompressHeader(decoder.get(), data, bytes.size()) == 0);
  if (tj3Get(decoder.get(), TJPARAM_JPEGWIDTH) <= 0) fail("it is truncated, or a JPEG without an image");

  const bool cmyk = fact(TJPARAM_COLORSPACE) == TJCS_CMYK || fact(TJPARAM_COLORSPACE) == TJCS_YCCK;
  image picture = declared_image(fact(TJPARAM_JPEGHEIGHT), fact(TJPARAM_JPEGWIDTH), cmyk ? 4 : 3, bytes.size());
  require(tj3Decompress8(decoder.get(), data, bytes.size(), picture.values.data(), 0, cmyk ? TJPF_CMYK : TJPF_RGB) ==
          0);
  if (cmyk) {  // stored inverted, as Adobe began it: 255 is no ink
    reduce_channels(picture, 3,
                    [](const std::uint8_t* ink, std::size_t at) { return ((ink[at] * ink[3]) + 127) / 255; });
  }
  return upright(std::move(picture), orientation_in(exif_of(bytes)));
}

}  // namespace onnxq::detail
