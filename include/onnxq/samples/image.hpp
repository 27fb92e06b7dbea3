// A decoded image.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "onnxq/core/error.hpp"

namespace onnxq::detail {

/// The most pixels in an image, as stored or as the model takes it.
inline constexpr std::size_t max_pixels = std::size_t{1} << 27U;

/// The densest image is a blank PNG of one bit a pixel, deflated by a factor of 1032.
inline constexpr std::size_t max_pixels_per_byte = std::size_t{8} * 1032;

/// Rows of pixels, with the channels of each pixel together.
struct image {
  std::size_t height = 0;
  std::size_t width = 0;
  std::size_t channels = 0;
  std::vector<std::uint8_t> values = std::vector<std::uint8_t>(height * width * channels);
};

inline void check_pixels(std::size_t height, std::size_t width) {
  if (width != 0 && height > max_pixels / width) {
    fail("a height of ", height, " and a width of ", width, " are above the limit of ", max_pixels, " pixels");
  }
}

/// Room for the image that a file of `file_size` bytes declares.
inline image declared_image(std::size_t height, std::size_t width, std::size_t channels, std::size_t file_size) {
  check_pixels(height, width);
  if (height * width > file_size * max_pixels_per_byte) {
    fail("its ", file_size, " bytes cannot hold a height of ", height, " and a width of ", width);
  }
  return {height, width, channels};
}

/// Rewrites each pixel in place as `channels` values, which are no more than it had.
template <class Change>
void reduce_channels(image& picture, std::size_t channels, const Change& change) {
  const std::size_t pixels = picture.height * picture.width;
  for (std::size_t at = 0; at < pixels; ++at) {
    for (std::size_t channel = 0; channel < channels; ++channel) {
      const auto value = change(&picture.values[at * picture.channels], channel);
      picture.values[(at * channels) + channel] = static_cast<std::uint8_t>(value);
    }
  }
  picture.channels = channels;
  picture.values.resize(pixels * channels);
}

/// RGB to the luma of ITU-R BT.601, 0.299 R + 0.587 G + 0.114 B, rounded as Pillow does.
inline void make_grey(image& picture) {
  reduce_channels(picture, 1, [](const std::uint8_t* rgb, std::size_t) {
    return ((rgb[0] * 19595U) + (rgb[1] * 38470U) + (rgb[2] * 7471U) + 0x8000U) >> 16U;
  });
}

/// An unsigned integer of `size` bytes at `at`; 0 if it does not lie within `bytes`.
inline std::size_t integer_at(std::string_view bytes, std::size_t at, std::size_t size, bool big_endian = true) {
  if (at + size > bytes.size()) return 0;
  std::size_t value = 0;
  for (std::size_t step = 0; step < size; ++step) {
    value = (value << 8U) | static_cast<unsigned char>(bytes[at + (big_endian ? step : size - 1 - step)]);
  }
  return value;
}

}  // namespace onnxq::detail
