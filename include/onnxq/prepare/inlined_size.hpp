// How large a model would be with its functions inlined. Forty functions that each call the next twice fit in 3 kB.
#pragma once

#include <onnx/common/proto_util.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>

#include "onnxq/model/foreign.hpp"
#include "onnxq/model/proto.hpp"

namespace onnxq::detail {

/// A model's functions, by their calls.
class function_table {
 public:
  explicit function_table(const proto::ModelProto& model) {
    for (const auto& each : model.functions()) functions_[proto::GetFunctionImplId(each)] = &each;
  }

  /// Null if `node` calls none.
  [[nodiscard]] const proto::FunctionProto* callee(const proto::NodeProto& node) const {
    const auto found = functions_.find(proto::GetCalleeId(node));
    return found != functions_.end() ? found->second : nullptr;
  }

 private:
  std::map<std::string, const proto::FunctionProto*> functions_;
};

class inlined_size {
 public:
  /// Throws if inlining would not end, or would add too much.
  static void check(const proto::ModelProto& model) {
    inlined_size sizes(model);
    if (!(sizes.of_nodes(model.graph().node()).bytes <= static_cast<double>(max_growth + model.ByteSizeLong())))
      fail("inlining its functions would add more than the limit of 256 MiB, or a million nodes");
    for (const auto& function : model.functions()) sizes.of_function(function);  // unused ones may recurse too
  }

 private:
  static constexpr std::size_t max_growth = std::size_t{256} << 20U;
  /// What a node counts beyond its serialized size.
  static constexpr std::size_t node_bytes = 256;
  static constexpr int max_depth = 100;

  /// Some bytes, and some copies of each attribute of the enclosing function. Doubles do not wrap around.
  struct size {
    double bytes = 0;
    std::map<std::string, double> copies = {};

    void add(const size& part, double times = 1) {
      bytes += times * part.bytes;
      for (const auto& [name, count] : part.copies) copies[name] += times * count;
    }
  };

  explicit inlined_size(const proto::ModelProto& model) : functions_(model) {}

  /// Its defaults count too, whether or not a call needs them.
  const size& of_function(const proto::FunctionProto& function) {
    const auto [entry, is_new] = known_.try_emplace(&function);
    std::optional<size>& whole = entry->second;
    if (whole) return *whole;
    if (!is_new) fail("the function ", in_quotes(function.name()), " calls itself", get_it_again);
    size body = of_nodes(function.node());
    body.bytes += static_cast<double>(function.ByteSizeLong());
    for (const auto& fallback : function.attribute_proto())
      body.add(of_attribute(fallback), 1 + body.copies[fallback.name()]);
    return whole.emplace(std::move(body));
  }

  size of_attribute(const proto::AttributeProto& attribute) {
    size total{static_cast<double>(attribute.ByteSizeLong())};
    if (!attribute.ref_attr_name().empty()) total.copies[attribute.ref_attr_name()] = 1;
    if (attribute.has_g()) total.add(of_nodes(attribute.g().node()));
    for (const auto& inner : attribute.graphs()) total.add(of_nodes(inner.node()));
    return total;
  }

  size of_nodes(const google::protobuf::RepeatedPtrField<proto::NodeProto>& nodes) {
    if (++depth_ > max_depth) fail("its calls and subgraphs nest more than ", max_depth, " deep");
    static const size plain;
    size total;
    for (const auto& node : nodes) {
      const auto* function = functions_.callee(node);
      const size& body = function != nullptr ? of_function(*function) : plain;
      total.bytes += node_bytes + body.bytes;
      for (const auto& attribute : node.attribute()) {
        const auto used = body.copies.find(attribute.name());
        total.add(of_attribute(attribute), used != body.copies.end() ? std::max(used->second, 1.0) : 1);
      }
    }
    --depth_;
    return total;
  }

  function_table functions_;
  /// Empty while a function is being measured.
  std::map<const proto::FunctionProto*, std::optional<size>> known_;
  int depth_ = 0;
};

}  // namespace onnxq::detail
