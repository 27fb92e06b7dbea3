// Reading and writing the fields of ONNX's messages.
#pragma once

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "onnxq/core/element_type.hpp"
#include "onnxq/core/shape.hpp"

namespace onnxq {

namespace proto = ::ONNX_NAMESPACE;

namespace detail {

inline bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

/// True if `node` is the standard operator `op_type`.
inline bool is_op(const proto::NodeProto& node, std::string_view op_type) {
  return node.op_type() == op_type && is_standard(node.domain());
}

inline bool is_one_of(const proto::NodeProto& node, std::initializer_list<std::string_view> op_types) {
  return std::ranges::any_of(op_types, [&](std::string_view op_type) { return is_op(node, op_type); });
}

inline bool reads_only_shape(const proto::NodeProto& node) {
  return is_one_of(node, {"Shape", "Size", "RandomNormalLike", "RandomUniformLike"});
}

/// A node's name or, if it has none, that of its first output.
inline const std::string& label_of(const proto::NodeProto& node) {
  const auto output = std::ranges::find_if(node.output(), [](const std::string& name) { return !name.empty(); });
  return node.name().empty() && output != node.output().end() ? *output : node.name();
}

inline std::string describe(const proto::NodeProto& node) {
  return join(excerpt(node.op_type()), " node ", in_quotes(label_of(node)));
}

inline const proto::AttributeProto* find_attribute(const proto::NodeProto& node, std::string_view name) {
  const auto found = std::ranges::find_if(node.attribute(), [&](const auto& each) { return each.name() == name; });
  return found == node.attribute().end() ? nullptr : &*found;
}

inline std::int64_t int_attribute(const proto::NodeProto& node, std::string_view name, std::int64_t otherwise) {
  const auto* attribute = find_attribute(node, name);
  return attribute != nullptr ? attribute->i() : otherwise;
}

/// Empty if the attribute is absent.
inline std::string_view text_attribute(const proto::NodeProto& node, std::string_view name) {
  const auto* found = find_attribute(node, name);
  return found != nullptr ? std::string_view(found->s()) : std::string_view();
}

inline float float_attribute(const proto::NodeProto& node, std::string_view name, float otherwise) {
  const auto* attribute = find_attribute(node, name);
  return attribute != nullptr ? attribute->f() : otherwise;
}

/// Empty if the attribute is absent.
inline shape ints_attribute(const proto::NodeProto& node, std::string_view name) {
  const auto* attribute = find_attribute(node, name);
  return attribute != nullptr ? shape(attribute->ints().begin(), attribute->ints().end()) : shape();
}

/// Removes the items that `unwanted` accepts and keeps the order of the rest.
template <class Message, class Predicate>
void erase_where(google::protobuf::RepeatedPtrField<Message>& items, const Predicate& unwanted) {
  int kept = 0;
  for (int at = 0; at < items.size(); ++at) {
    if (!unwanted(items.Get(at))) items.SwapElements(kept++, at);
  }
  items.DeleteSubrange(kept, items.size() - kept);
}

inline void remove_attribute(proto::NodeProto& node, std::string_view name) {
  erase_where(*node.mutable_attribute(), [&](const auto& each) { return each.name() == name; });
}

/// Sets an attribute to an integer, a float, a list of integers or a string.
template <class Value>
void set_attribute(proto::NodeProto& node, const std::string& name, const Value& value) {
  remove_attribute(node, name);
  auto& attribute = *node.add_attribute();
  attribute.set_name(name);
  if constexpr (std::integral<Value>) {
    attribute.set_type(proto::AttributeProto::INT);
    attribute.set_i(static_cast<std::int64_t>(value));
  } else if constexpr (std::same_as<Value, float>) {
    attribute.set_type(proto::AttributeProto::FLOAT);
    attribute.set_f(value);
  } else if constexpr (std::same_as<Value, shape>) {
    attribute.set_type(proto::AttributeProto::INTS);
    attribute.mutable_ints()->Add(value.begin(), value.end());
  } else {
    attribute.set_type(proto::AttributeProto::STRING);
    attribute.set_s(std::string(value));
  }
}

/// Sets an input, leaving any new ones before it empty.
inline void set_input(proto::NodeProto& node, int slot, const std::string& name) {
  while (node.input_size() <= slot) node.add_input();
  node.set_input(slot, name);
}

/// The version of the standard operators that `model` imports; 0 if it imports none. Of several, the last counts.
inline std::int64_t opset_of(const proto::ModelProto& model) {
  std::int64_t version = 0;
  for (const auto& import : model.opset_import()) {
    if (is_standard(import.domain())) version = import.version();
  }
  return version;
}

/// Imports version 1 of `domain`, unless the model has it.
inline void import_domain(proto::ModelProto& edited, const std::string& domain) {
  if (std::ranges::any_of(edited.opset_import(), [&](const auto& each) { return each.domain() == domain; })) return;
  auto& import = *edited.add_opset_import();
  import.set_domain(domain);
  import.set_version(1);
}

/// Makes `node` another operator with the same name and outputs, no inputs, and only the attributes listed.
inline void retarget(proto::NodeProto& node, const std::string& domain, const std::string& op_type,
                     const std::vector<std::string>& attributes) {
  node.set_domain(domain);
  node.set_op_type(op_type);
  node.clear_input();
  erase_where(*node.mutable_attribute(),
              [&](const auto& each) { return std::ranges::count(attributes, each.name()) == 0; });
}

/// The standard operator `op_type` on the node's inputs, without attributes.
inline proto::NodeProto with_operator(proto::NodeProto node, const std::string& op_type) {
  node.clear_domain();
  node.clear_attribute();
  node.set_op_type(op_type);
  return node;
}

/// Calls `visit` for each of `nodes` and for the nodes of their subgraphs.
template <class Visit>
void for_each_node(google::protobuf::RepeatedPtrField<proto::NodeProto>& nodes, const Visit& visit) {
  for (auto& node : nodes) {
    visit(node);
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) for_each_node(*attribute.mutable_g()->mutable_node(), visit);
    }
  }
}

/// The message of an exception from the ONNX library, without the source line of its assertion.
inline std::string message_of(const std::exception& cause) {
  const std::string_view text = cause.what();
  const std::size_t at = text.find("failed: ");
  return excerpt(at == std::string_view::npos ? text : text.substr(at + 8));
}

inline element_type type_of(const proto::TensorProto& tensor) { return static_cast<element_type>(tensor.data_type()); }
inline shape dims_of(const proto::TensorProto& tensor) { return {tensor.dims().begin(), tensor.dims().end()}; }
inline std::size_t byte_size_of(const proto::TensorProto& tensor) {
  return byte_size(type_of(tensor), element_count(dims_of(tensor)));
}

/// The values that a numeric tensor holds in its typed fields, laid out as raw_data would hold them.
inline std::string typed_bytes(const proto::TensorProto& tensor) {
  std::string bytes;
  const auto add = [&](const auto& values, std::size_t width) {
    for (const auto value : values) bytes.append(reinterpret_cast<const char*>(&value), std::min(width, sizeof value));
  };
  const std::size_t width = byte_size(type_of(tensor), 1);  // a value of int32_data holds one byte of packed elements
  add(tensor.float_data(), 4);
  add(tensor.double_data(), 8);
  add(tensor.int64_data(), 8);
  add(tensor.int32_data(), width);
  add(tensor.uint64_data(), width);
  return bytes;
}

inline void clear_values(proto::TensorProto& tensor) {
  proto::TensorProto emptied;  // swapping frees the memory, which clearing would keep
  tensor.mutable_float_data()->Swap(emptied.mutable_float_data());
  tensor.mutable_double_data()->Swap(emptied.mutable_double_data());
  tensor.mutable_int64_data()->Swap(emptied.mutable_int64_data());
  tensor.mutable_int32_data()->Swap(emptied.mutable_int32_data());
  tensor.mutable_uint64_data()->Swap(emptied.mutable_uint64_data());
  tensor.clear_raw_data();
  tensor.clear_external_data();
  tensor.clear_data_location();
}

/// Calls `visit(tensor, name)` for every TensorProto in a model. The name is the one that nodes know it by.
template <class Visit>
class tensor_walk {
 public:
  explicit tensor_walk(const Visit& visit) : visit_(visit) {}

  void operator()(proto::ModelProto& model) const {
    if (model.has_graph()) walk(*model.mutable_graph());
    for (auto& function : *model.mutable_functions()) {
      for (auto& node : *function.mutable_node()) walk(node);
      for (auto& attribute : *function.mutable_attribute_proto()) walk(attribute, attribute.name());
    }
    for (auto& training : *model.mutable_training_info()) {
      if (training.has_initialization()) walk(*training.mutable_initialization());
      if (training.has_algorithm()) walk(*training.mutable_algorithm());
    }
  }

 private:
  void walk(proto::GraphProto& graph) const {
    for (auto& tensor : *graph.mutable_initializer()) visit_(tensor, tensor.name());
    for (auto& sparse : *graph.mutable_sparse_initializer()) walk(sparse, sparse.values().name());
    for (auto& node : *graph.mutable_node()) walk(node);
  }

  void walk(proto::NodeProto& node) const {
    for (auto& attribute : *node.mutable_attribute())
      walk(attribute, node.output().empty() ? node.name() : node.output(0));
  }

  void walk(proto::AttributeProto& attribute, const std::string& name) const {
    if (attribute.has_t()) visit_(*attribute.mutable_t(), name);
    if (attribute.has_sparse_tensor()) walk(*attribute.mutable_sparse_tensor(), name);
    if (attribute.has_g()) walk(*attribute.mutable_g());
    for (auto& tensor : *attribute.mutable_tensors()) visit_(tensor, name);
    for (auto& sparse : *attribute.mutable_sparse_tensors()) walk(sparse, name);
    for (auto& graph : *attribute.mutable_graphs()) walk(graph);
  }

  void walk(proto::SparseTensorProto& sparse, const std::string& name) const {
    if (sparse.has_values()) visit_(*sparse.mutable_values(), name);
    if (sparse.has_indices()) visit_(*sparse.mutable_indices(), name);
  }

  const Visit& visit_;
};

template <class Visit>
void for_each_tensor(proto::ModelProto& model, const Visit& visit) {
  tensor_walk<Visit>{visit}(model);
}

}  // namespace detail
}  // namespace onnxq
