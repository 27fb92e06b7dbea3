// Adds small chains of nodes at one place in a graph.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "onnxq/model/builder.hpp"
#include "onnxq/model/tensor_ops.hpp"

namespace onnxq::detail {

/// Each member returns the name of its result, and adds nothing if there is nothing to do. New names begin with `stem`.
class site_writer {
 public:
  site_writer(builder& edit, place where, std::string stem) : edit_(&edit), where_(where), stem_(std::move(stem)) {}

  [[nodiscard]] std::string fresh(std::string_view role) const { return edit_->fresh(stem_, role); }

  proto::NodeProto& add(proto::NodeProto node) { return *(last_ = &edit_->add(where_, std::move(node))); }

  std::string op(std::string_view op_type, std::initializer_list<std::string_view> inputs, std::string_view role) {
    last_ = &edit_->add(where_, op_type, inputs, fresh(role));
    return last_->output(0);
  }

  /// The same with one attribute.
  template <class Value>
  std::string op(std::string_view op_type, std::string_view input, std::string_view role, const std::string& attribute,
                 const Value& value) {
    std::string output = op(op_type, {input}, role);
    set_attribute(*last_, attribute, value);
    return output;
  }

  [[nodiscard]] std::string constant(std::string_view role, const tensor& values) const {
    return edit_->constant(fresh(role), values);
  }

  [[nodiscard]] std::string scalar(std::string_view role, float value,
                                   element_type type = element_type::float32) const {
    return constant(role, float_tensor(type, {}, {value}));
  }

  std::string cast(const std::string& input, element_type from, element_type to) {
    return from == to ? input : op("Cast", input, name_of(to), "to", static_cast<std::int32_t>(to));
  }

  std::string transpose(const std::string& input, const shape& perm) {
    return perm.empty() ? input : op("Transpose", input, "transposed", "perm", perm);
  }

  std::string reshape(const std::string& input, const shape& dims) {
    return op("Reshape", {input, constant("shape", tensor::of_ints(dims))}, "reshaped");
  }

  std::string multiply(const std::string& input, float factor, element_type type = element_type::float32) {
    return factor == 1 ? input : op("Mul", {input, scalar("factor", factor, type)}, "scaled");
  }

  /// A Sum of one input, which changes no value and which ONNX Runtime's rewrites of pairs do not see through.
  std::string shield(const std::string& input) { return op("Sum", {input}, "shielded"); }

  /// The node added last.
  proto::NodeProto& last() { return *last_; }

 private:
  builder* edit_;
  place where_;
  std::string stem_;
  proto::NodeProto* last_ = nullptr;
};

}  // namespace onnxq::detail
