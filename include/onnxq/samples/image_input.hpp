// What a model's input and the image options ask of each image.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "onnxq/samples/convert.hpp"
#include "onnxq/samples/inputs.hpp"
#include "onnxq/samples/options.hpp"
#include "onnxq/samples/resize.hpp"
#include "onnxq/samples/stored_array.hpp"

namespace onnxq::detail {

/// The most that `size` and `resize` may ask for.
inline constexpr std::int64_t max_image_side = 65535;

/// The input that images would feed; null if the model has no such input, or needs another as well.
inline const declared_input* image_input_of(const declared_inputs& inputs) {
  const auto required = required_inputs(inputs);
  if (required.size() != 1) return nullptr;
  const declared_input& input = *required[0];
  const bool takes_pixels =
      is_quantizable(input.type) || input.type == element_type::float64 || input.type == element_type::uint8;
  return takes_pixels && (!input.has_rank || input.dims.size() == 3 || input.dims.size() == 4) ? &input : nullptr;
}

class image_format {
 public:
  image_format(const declared_input& input, image_options options)
      : options_(std::move(options)), type_(input.type), has_batch_(input.dims.size() != 3) {
    shape dims = input.has_rank ? input.dims : shape(4, open_dim);
    if (std::ranges::count(dims, 0) > 0) fail("it has no room for pixels");
    if (has_batch_) {
      batch_ = static_cast<std::size_t>(std::max<std::int64_t>(dims[0], 1));
      dims.erase(dims.begin());
    }
    planar_ = options_.layout == image_layout::automatic ? is_planar(dims, input.axis_names)
                                                         : options_.layout == image_layout::nchw;
    if (!planar_) std::ranges::rotate(dims, dims.end() - 1);
    if (!is_channels(dims[0]) && dims[0] != open_dim) fail("it has ", dims[0], " channels, and images give 1 or 3");
    // In [?, H, W] the open axis is a batch of grey images.
    channels_ = dims[0] == 1 || (dims[0] == open_dim && planar_ && !has_batch_) ? 1 : 3;
    set_size({dims[1], dims[2]});
    check_normalization();
  }

  /// The number of images in a sample.
  [[nodiscard]] std::size_t batch() const { return batch_; }

  /// One decoded RGB image as a batch of one.
  [[nodiscard]] array to_array(image picture) const {
    if (channels_ == 1) make_grey(picture);
    const auto [rows, columns] = scaling_of(picture);
    check_sample_size(rows.kept, columns.kept);
    picture = resized(std::move(picture), rows, columns);

    shape dims;
    for (const std::size_t dim : {channels_, picture.height, picture.width})
      dims.push_back(static_cast<std::int64_t>(dim));
    if (!planar_) std::ranges::rotate(dims, dims.begin() + 1);
    if (has_batch_) dims.insert(dims.begin(), 1);
    return converted(array::of(element_type::float32, std::move(dims), normalized(picture)), type_);
  }

 private:
  static bool is_channels(std::int64_t dim) { return dim == 1 || dim == 3; }

  static bool is_planar(const shape& dims, const std::vector<std::string>& axis_names) {
    const std::int64_t first = dims.front();
    const std::int64_t last = dims.back();
    if (is_channels(first) != is_channels(last)) return is_channels(first);
    if ((first == open_dim) != (last == open_dim)) return first == open_dim;
    if (first != open_dim && !is_channels(first)) fail("it has no axis of 1 or 3 channels");
    const auto names_channels = [&](std::size_t from_end) {
      const std::string name = axis_names.empty() ? "" : lower_case(axis_names[axis_names.size() - from_end]);
      return name == "c" || name.find("channel") != std::string::npos;
    };
    if (names_channels(3) != names_channels(1)) return names_channels(3);
    fail("its shape does not tell where the channels are; give the layout, --layout nchw or nhwc");
  }

  void set_size(const shape& declared) {
    const auto is_side = [](std::int64_t side) { return side > 0 && side <= max_image_side; };
    const shape& given = options_.size;
    if (!given.empty() && (given.size() != 2 || !std::ranges::all_of(given, is_side))) {
      fail("the image size ", to_string(given), " is not a height and a width from 1 to ", max_image_side);
    }
    if (!given.empty() && !dims_fit(declared, given)) fail("the image size ", to_string(given), " does not fit it");
    if (options_.resize != 0 && !is_side(options_.resize)) {
      fail("resize is ", options_.resize, ", not from 1 to ", max_image_side);
    }
    const shape& size = given.empty() ? declared : given;
    if (std::ranges::max(size) > max_image_side) fail("its height or width is above the limit of ", max_image_side);
    height_ = static_cast<std::size_t>(std::max<std::int64_t>(size[0], 0));
    width_ = static_cast<std::size_t>(std::max<std::int64_t>(size[1], 0));
    if (options_.crop && (height_ == 0 || width_ == 0))
      fail("cropping needs a height and a width; give the image size");
    check_sample_size(std::max<std::size_t>(height_, 1), std::max<std::size_t>(width_, 1));
  }

  void check_sample_size(std::size_t height, std::size_t width) const {
    check_pixels(height, width);
    if (batch_ > max_sample_bytes / byte_size(type_, height * width * channels_)) {
      fail("a sample of ", batch_, " images of height ", height, " and width ", width, " is above the limit of 2 GiB");
    }
  }

  void check_normalization() const {
    const auto& mean = options_.mean;
    const auto& deviation = options_.std;
    if (type_ == element_type::uint8 &&
        (!mean.empty() || !deviation.empty() || options_.scale != image_options().scale)) {
      fail("it takes pixels as they are, so a mean, a std or a pixel scale cannot apply");
    }
    if (options_.bgr && channels_ == 1) fail("it has one channel, so bgr cannot apply");
    for (const std::size_t count : {mean.size(), deviation.size()}) {
      if (count > 1 && count != channels_)
        fail("the mean or std has ", count, " values, not 1 or one for each channel");
    }
    const auto is_factor = [](float value) { return std::isfinite(value) && value != 0; };
    if (!is_factor(options_.scale) || !std::ranges::all_of(deviation, is_factor) ||
        !std::ranges::all_of(mean, [](float value) { return std::isfinite(value); })) {
      fail("the mean, std and pixel scale must be finite, and the last two not 0");
    }
    if (options_.scale == image_options().scale && std::ranges::any_of(mean, [](float value) { return value > 10; })) {
      fail("the mean is for pixels up to 255, but they are scaled to 1 first; give the pixel scale 1");
    }
  }

  /// For the rows, then the columns. Where the aspect is kept, the other side rounds down as in torchvision's Resize.
  [[nodiscard]] std::pair<axis_scaling, axis_scaling> scaling_of(const image& picture) const {
    std::size_t height = picture.height;
    std::size_t width = picture.width;
    const auto scale = [&](std::size_t to, std::size_t from) {
      height = std::max<std::size_t>(height * to / from, 1);
      width = std::max<std::size_t>(width * to / from, 1);
    };
    if (options_.resize > 0) {
      scale(static_cast<std::size_t>(options_.resize), std::min(height, width));
    } else if (height_ > 0 && width_ > 0 && !options_.crop) {
      height = height_;
      width = width_;
    } else if (height_ * width > width_ * height) {
      scale(height_, height);
    } else if (width_ > 0) {
      scale(width_, width);
    }
    if (height < height_ || width < width_) {
      fail("resize gives a height of ", height, " and a width of ", width, ", too small to crop to ", height_, " and ",
           width_);
    }
    return {{height, height_ > 0 ? height_ : height}, {width, width_ > 0 ? width_ : width}};
  }

  [[nodiscard]] std::vector<float> normalized(const image& picture) const {
    const std::size_t pixels = picture.height * picture.width;
    const float scale = type_ == element_type::uint8 ? 1 : options_.scale;
    std::vector<float> values(pixels * channels_);
    for (std::size_t channel = 0; channel < channels_; ++channel) {
      const float mean = options_.mean.empty() ? 0 : options_.mean[channel % options_.mean.size()];
      const float deviation = options_.std.empty() ? 1 : options_.std[channel % options_.std.size()];
      const std::size_t source = options_.bgr ? 2 - channel : channel;
      for (std::size_t at = 0; at < pixels; ++at) {
        const float scaled = static_cast<float>(picture.values[(at * channels_) + source]) * scale;
        values[planar_ ? (channel * pixels) + at : (at * channels_) + channel] = (scaled - mean) / deviation;
      }
    }
    return values;
  }

  image_options options_;
  element_type type_;
  bool has_batch_;
  bool planar_ = true;
  std::size_t batch_ = 1;
  std::size_t channels_ = 3;
  /// 0 where each image decides.
  std::size_t height_ = 0;
  std::size_t width_ = 0;
};

}  // namespace onnxq::detail
