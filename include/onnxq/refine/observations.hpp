// The statistics of a graph's values, by id.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "onnxq/calibrate/identity.hpp"
#include "onnxq/calibrate/statistics.hpp"
#include "onnxq/refine/weight_matrix.hpp"

namespace onnxq::detail {

class observations {
 public:
  observations(const graph& input, const statistics& gathered) : gathered_(gathered), keys_(statistics_keys(input)) {}

  [[nodiscard]] const std::string& key(value_id id) const { return keys_[id]; }

  /// Null if there are none.
  [[nodiscard]] const tensor_statistics* find(value_id id) const {
    const auto entry = gathered_.tensors.find(keys_[id]);
    return entry != gathered_.tensors.end() ? &entry->second : nullptr;
  }

  [[nodiscard]] const channel_record* channels(value_id id, std::size_t count, std::size_t trailing) const {
    const tensor_statistics* found = find(id);
    return found != nullptr ? found->channels(count, trailing) : nullptr;
  }

  /// Those of the input of a product.
  [[nodiscard]] const channel_record* channels(const graph::node& node, const weight_matrix& matrix) const {
    return channels(node.input(0), matrix.inputs, matrix.trailing);
  }

 private:
  const statistics& gathered_;
  std::vector<std::string> keys_;
};

}  // namespace onnxq::detail
