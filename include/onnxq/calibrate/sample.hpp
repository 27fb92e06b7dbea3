// The inputs that a model is run on.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/core/element_type.hpp"

namespace onnxq {

/// A tensor in memory, row-major and little-endian.
struct array {
  element_type type = element_type::undefined;
  shape dims = {};
  std::vector<std::byte> bytes = {};

  /// Copies `values`, whose C++ type must be that of `type`.
  template <class Range>
  static array of(element_type type, shape dims, const Range& values) {
    const auto given = std::as_bytes(std::span(values));
    if (given.size() != byte_size(type, element_count(dims))) {
      detail::fail(given.size(), " bytes are not ", name_of(type), to_string(dims));
    }
    return {type, std::move(dims), {given.begin(), given.end()}};
  }
};

/// The inputs or the outputs of one run, by name.
using sample = std::map<std::string, array>;

/// Samples that are made one at a time, so that they need not all be in memory. One may be asked for again.
struct sample_set {
  std::size_t count = 0;
  std::function<sample(std::size_t index)> get;
  /// What messages call a sample, such as its file.
  std::function<std::string(std::size_t index)> name = [](std::size_t index) { return detail::join("sample ", index); };

  /// Refers to `samples`, which must outlive it.
  static sample_set of(std::span<const sample> samples) {
    return {samples.size(), [samples](std::size_t index) { return samples[index]; }};
  }
};

}  // namespace onnxq
