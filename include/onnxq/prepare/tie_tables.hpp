// Makes a product read an embedding table in place of its own copy of it. Exporters that trace a model store tied
// weights twice.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "onnxq/model/builder.hpp"
#include "onnxq/prepare/constants.hpp"

namespace onnxq::detail {

/// Reads both whole only if their corners agree.
inline bool are_equal_matrices(const tensor& table, const tensor& other) {
  if (table.type != other.type || table.dims != other.dims) return false;
  const auto corner = [](const tensor& values, std::size_t at) {
    float value = 0;
    return *values.as_stored().reader()(at, 1, &value);
  };
  if (corner(table, 0) != corner(other, 0) || corner(table, table.size() - 1) != corner(other, table.size() - 1))
    return false;
  const std::int64_t band = std::max<std::int64_t>((1 << 20) / table.dims[1], 1);
  for (std::int64_t first = 0; first < table.dims[0]; first += band) {
    const auto rows = [&](const tensor& values) {
      return sliced(values, 0, first, 1, std::min(band, table.dims[0] - first)).floats();
    };
    if (rows(table) != rows(other)) return false;
  }
  return true;
}

inline void tie_tables(const graph& input, const constants& known, const node_filter& allowed, builder& edit) {
  const auto matrix_at = [&](const graph::node& node, int slot) {
    const tensor* values = known.find(node.input(slot));
    const bool serves = values != nullptr && values->rank() == 2 && is_quantizable(values->type) &&
                        !values->is_small() && !known.is_listed(node.input(slot)) && allowed(*node.proto);
    return serves ? values : nullptr;
  };
  std::multimap<shape, value_id> tables;
  std::set<value_id> seen;
  for (const auto& node : input.nodes()) {
    const bool picks_rows = is_op(*node.proto, "Gather") && int_attribute(*node.proto, "axis", 0) == 0;
    const tensor* table = picks_rows ? matrix_at(node, 0) : nullptr;
    if (table != nullptr && input.values()[node.input(0)].producer == none && seen.insert(node.input(0)).second)
      tables.emplace(table->dims, node.input(0));
  }
  for (node_id id = 0; id < input.nodes().size() && !tables.empty(); ++id) {
    const auto& node = input.nodes()[id];
    const tensor* weight = is_one_of(*node.proto, {"MatMul", "Gemm"}) ? matrix_at(node, 1) : nullptr;
    if (weight == nullptr) continue;
    const bool by_output = int_attribute(*node.proto, "transB", 0) != 0;
    const tensor rows = by_output ? *weight : weight->flip();
    const auto [first, last] = tables.equal_range(rows.dims);
    const auto twin = std::find_if(first, last, [&](const auto& entry) {
      const tensor& table = *known.find(entry.second);
      return input.find(node.scope, input.values()[entry.second].name) == entry.second &&
             table.data->identity() != rows.data->identity() && are_equal_matrices(table, rows);
    });
    if (twin == last) continue;
    const place where = edit.remove(id);
    std::string name(input.values()[twin->second].name);
    if (!by_output) name = edit.add(where, "Transpose", {name}, edit.fresh(name, "transposed")).output(0);
    edit.add(where, *node.proto).set_input(1, name);
  }
}

}  // namespace onnxq::detail
