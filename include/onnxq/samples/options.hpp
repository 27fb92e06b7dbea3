// How files become samples.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

namespace onnxq {

/// A float input gets (pixel * scale - mean) / std. A uint8 input gets the pixels as they are.
struct image_options {
  /// {height, width}. If empty, the model's input shape gives them, or the image itself where that is open.
  std::vector<std::int64_t> size = {};
  /// Above 0, scales the shorter side to this and then crops the centre to `size`. 0 stretches to `size`.
  std::int64_t resize = 0;
  /// Without `resize`, scales to cover `size`, keeping the aspect, and then crops the centre.
  bool crop = false;
  /// One value, or one for each channel in the model's order.
  std::vector<float> mean = {};
  std::vector<float> std = {};
  float scale = 1.0F / 255;
  bool bgr = false;
  /// `automatic` goes by the model's input shape, and is an error if that is ambiguous.
  enum class layout : std::uint8_t { automatic, nchw, nhwc } layout = layout::automatic;

  bool operator==(const image_options&) const = default;
};

using image_layout = decltype(image_options::layout);

struct sample_options {
  image_options images = {};
  /// Takes only the first so many samples; 0 takes all.
  std::size_t limit = 0;
  /// With more than 1, a few samples are decoded ahead of their use. 0 means one per core.
  std::size_t threads = 0;

  [[nodiscard]] std::size_t most() const { return limit == 0 ? std::numeric_limits<std::size_t>::max() : limit; }
};

}  // namespace onnxq
