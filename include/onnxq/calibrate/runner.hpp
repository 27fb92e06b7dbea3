// What calibration and comparison need of an inference runtime.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "onnxq/calibrate/sample.hpp"
#include "onnxq/model/model.hpp"

namespace onnxq {

/// A tensor to watch.
struct probe {
  std::string tensor;
  /// 0 is the main graph. Subgraphs are numbered from 1, breadth first and in the order of their nodes and attributes.
  std::size_t scope = 0;
};

/// Takes the values of the probe with that index, as float32, and their shape.
using observer = std::function<void(std::size_t probe, std::span<const float> values, const shape& dims)>;

class runner {
 public:
  class session {
   public:
    virtual ~session() = default;

    /// Runs the model, and calls `observe`, one call at a time, whenever a probed tensor is computed. A tensor that
    /// is not of a float type, or that the runner cannot reach, is left out and will not be quantized.
    /// Returns the outputs that are numeric tensors.
    virtual sample run(const sample& inputs, const observer& observe) = 0;
  };

  virtual ~runner() = default;

  [[nodiscard]] virtual std::unique_ptr<session> open(const model& source, std::span<const probe> probes) const = 0;

  /// The graph that the runtime executes for `source`, after its own rewrites; nothing if it cannot tell.
  [[nodiscard]] virtual std::optional<model> optimized(const model& /*source*/) const { return std::nullopt; }
};

}  // namespace onnxq
