// Weighs what integer kernels save against the conversions at the borders of their regions.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "onnxq/plan/evidence.hpp"
#include "onnxq/plan/min_cut.hpp"
#include "onnxq/plan/placed_node.hpp"

namespace onnxq::detail {

/// It reads the sizes of only those values that the nodes without an objection take or give. A plan without statistics
/// has all of these nodes, so the result does not depend on what else calibration watched.
class region_costs {
 public:
  region_costs(const graph& input, const constants& known, const evidence& seen, const cost_model& costs,
               std::span<placed_node> nodes)
      : graph_(input), seen_(seen), costs_(costs) {
    for (placed_node& each : nodes) {
      if (!each.objection.empty()) continue;
      member& added = members_.emplace_back(&each, times_of(each));
      for (const int slot : each.form.inputs) {
        const value_id read = input.nodes()[each.node].input(slot);
        if (known.find(read) != nullptr) continue;
        border& edge = borders_[read];
        edge.readers.push_back(members_.size() - 1);
        edge.transposes = edge.transposes || !is_matrix(each);
        ++added.reads[read];
      }
      // A matrix product can give floats at no cost.
      if (each.float_output || is_matrix(each)) continue;
      for (const int slot : each.form.outputs) {
        added.gives.push_back(each.ranged_by(input, slot));
        borders_[added.gives.back()].producer = members_.size() - 1;
      }
    }
  }

  /// Objects to the nodes that the fastest plan has in float. With the source as integer and the sink as float, the
  /// time of a plan is the price of its cut, up to a constant.
  void drop_what_does_not_pay() const {
    min_cut cut;
    const double toll = costs_.least_gain * mean_product_time();
    std::vector<std::size_t> vertices;
    for (const member& each : members_) {
      const std::size_t vertex = vertices.emplace_back(cut.add_vertex());
      if (!each.time || each.node->pinned) {
        cut.charge(min_cut::source, vertex, min_cut::unpayable);
        continue;
      }
      const double gain = each.time->real - each.time->integer - (each.node->form.shares_parameters ? 0 : toll);
      cut.charge(min_cut::source, vertex, price(gain));
      cut.charge(vertex, min_cut::sink, price(-gain));
    }
    for (const auto& [id, edge] : borders_) {
      const std::size_t producer = edge.producer != none ? vertices[edge.producer] : min_cut::sink;
      const std::size_t wanted = cut.add_vertex();  // one QuantizeLinear serves all readers
      cut.charge(wanted, producer, price(encoding_time(id, edge)));
      for (const std::size_t reader : edge.readers) cut.charge(vertices[reader], wanted, min_cut::unpayable);
      if (edge.producer == none) continue;
      for (const std::size_t reader : edge.readers) cut.charge(producer, vertices[reader], price(decoding_time(id, 1)));
      cut.charge(producer, min_cut::sink, price(decoding_time(id, float_readers(id, edge))));
    }
    if (cut.solve() <= price(costs_.negligible)) return;
    for (std::size_t at = 0; at < members_.size(); ++at) {
      if (!cut.is_with_source(vertices[at])) members_[at].node->objection = "integers would gain it too little time";
    }
  }

  /// Sets each node's saving. Without `count_borders`, it is that of the kernel alone.
  void note_savings(bool count_borders) const {
    for (const member& each : members_) {
      if (!each.time) continue;
      const double saving = each.time->real - each.time->integer + (count_borders ? borders_saved(each) : 0);
      each.node->saving = std::max(saving, 1.0);
    }
  }

 private:
  struct times {
    double real, integer;
  };

  struct member {
    placed_node* node;
    /// Nothing if a size is unknown.
    std::optional<times> time;
    /// The activations that it takes as codes, each with the number of its slots, and those that it gives so.
    std::map<value_id, std::size_t> reads = {};
    std::vector<value_id> gives = {};
  };

  /// A value that members give or take as codes.
  struct border {
    std::size_t producer = none;
    std::vector<std::size_t> readers;
    bool transposes = false;
  };

  static bool is_matrix(const placed_node& each) { return each.form.work.kind == workload::kernel::matrix; }

  /// The limit keeps the sum of all prices within int64.
  static std::int64_t price(double time) { return time > 0 ? std::llround(std::min(time, 1e12)) : 0; }

  [[nodiscard]] const cost_model::kernel& kernel_of(const workload& work) const {
    if (work.kind == workload::kernel::dense) return costs_.dense_conv;
    if (work.kind == workload::kernel::depthwise) return costs_.depthwise_conv;
    return work.kind == workload::kernel::matrix ? costs_.matmul : costs_.elementwise;
  }

  [[nodiscard]] std::optional<times> times_of(const placed_node& each) const {
    const workload& work = each.form.work;
    const double read = seen_.size(graph_.nodes()[each.node].input(work.slot));
    if (read == 0 || (is_matrix(each) && work.terms == 0)) return std::nullopt;
    if (each.form.shares_parameters) return times{0, 0};
    const auto terms = static_cast<double>(work.terms);
    const double outputs = is_matrix(each) ? read / terms * static_cast<double>(work.output_channels)
                                           : seen_.size(each.ranged_by(graph_, 0));
    if (outputs == 0) return std::nullopt;
    const auto at = [&](const cost_model::pace& pace) {
      return (outputs * ((terms * pace.multiply_add) + pace.output)) +
             (static_cast<double>(work.weights) * pace.weight);
    };
    return times{at(kernel_of(work).real), at(kernel_of(work).integer)};
  }

  [[nodiscard]] double mean_product_time() const {
    double sum = 0;
    double count = 0;
    for (const member& each : members_) {
      if (!each.time || each.node->form.work.terms == 0) continue;
      sum += each.time->real;
      ++count;
    }
    return sum / std::max(count, 1.0);
  }

  [[nodiscard]] std::size_t float_readers(value_id id, const border& edge) const {
    return graph_.values()[id].uses.size() - edge.readers.size();
  }

  [[nodiscard]] double conversion_time(value_id id, double pace) const { return costs_.node + (seen_.size(id) * pace); }

  [[nodiscard]] double encoding_time(value_id id, const border& edge) const {
    return conversion_time(id, costs_.quantize) + (edge.transposes ? conversion_time(id, costs_.transpose) : 0);
  }

  /// ONNX Runtime gives each reader a DequantizeLinear of its own.
  [[nodiscard]] double decoding_time(value_id id, std::size_t readers) const {
    if (readers == 0) return 0;
    return (static_cast<double>(readers) * conversion_time(id, costs_.dequantize)) +
           conversion_time(id, costs_.transpose);
  }

  /// The time that conversions would gain if `each` alone were float. It is negative if they would lose some.
  [[nodiscard]] double borders_saved(const member& each) const {
    double saved = 0;
    for (const auto& [id, slots] : each.reads) {
      const border& edge = borders_.at(id);
      const std::size_t others = float_readers(id, edge);
      if (edge.producer != none) {
        saved += decoding_time(id, others + slots) - decoding_time(id, others);
      } else if (edge.readers.size() == slots) {
        saved -= encoding_time(id, edge);
      }
    }
    for (const value_id id : each.gives) {
      const border& edge = borders_.at(id);
      saved += (edge.readers.empty() ? 0 : encoding_time(id, edge)) - decoding_time(id, float_readers(id, edge));
    }
    return saved;
  }

  const graph& graph_;
  const evidence& seen_;
  const cost_model& costs_;
  std::vector<member> members_;
  std::map<value_id, border> borders_;
};

}  // namespace onnxq::detail
