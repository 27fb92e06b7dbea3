// Element types and shapes of a sorted graph's values.
#pragma once

#include <onnx/defs/schema.h>

#include <algorithm>
#include <cstddef>
#include <exception>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "onnxq/model/graph.hpp"
#include "onnxq/prepare/infer_shapes.hpp"

namespace onnxq::detail {

/// ONNX's inference copies the model, and takes time for every value in each subgraph that could see it. So it runs
/// only for a question about a shape, or about a type that the declarations and the schemas leave open.
class value_types {
 public:
  explicit value_types(const graph& indexed) : graph_(indexed) {}

  /// `undefined` if it is not known.
  [[nodiscard]] element_type type(value_id id) const {
    if (facts_.empty()) read_types(graph_);
    return (facts_[id].type != element_type::undefined ? facts_ : known())[id].type;
  }

  [[nodiscard]] std::optional<std::size_t> rank(value_id id) const {
    const auto& dims = known()[id].dims;
    return dims ? std::optional(dims->size()) : std::nullopt;
  }

  /// The length of an axis counted from the end, the last being 1; 0 if it is not known.
  [[nodiscard]] std::int64_t length(value_id id, std::size_t from_end) const {
    const auto& dims = known()[id].dims;
    return dims && dims->size() >= from_end ? (*dims)[dims->size() - from_end] : 0;
  }

  /// The type of a value that must be some float. It needs no inference in a model that mentions only float32.
  [[nodiscard]] element_type float_type(value_id id) const {
    if (!only_float32_) only_float32_ = mentions_only_float32();
    return *only_float32_ ? element_type::float32 : type(id);
  }

  /// Inference gives a sequence or a map no type, as it does the result of an unknown operator.
  [[nodiscard]] bool may_be_no_tensor(value_id id) const {
    const node_id producer = graph_.values()[id].producer;
    if (producer == none) return false;
    const proto::NodeProto& node = *graph_.nodes()[producer].proto;
    return (node.op_type() == "ZipMap" ||
            is_one_of(node, {"Identity", "If", "Loop", "Optional", "OptionalGetElement", "SequenceConstruct",
                             "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceMap", "SplitToSequence"})) &&
           type(id) == element_type::undefined;
  }

 private:
  struct facts {
    element_type type = element_type::undefined;
    std::optional<shape> dims;
  };

  const std::vector<facts>& known() const {
    if (std::exchange(inferred_, true)) return facts_;
    model annotated = graph_.model();
    try {
      infer_shapes(annotated.skeleton);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): what it found until then still holds
    }
    read_types(graph(std::move(annotated)));  // the same nodes, so the same ids
    return facts_;
  }

  void read_types(const graph& annotated) const {
    facts_.assign(annotated.values().size(), {});
    for (scope_id scope = 0; scope < annotated.scopes().size(); ++scope) {
      const proto::GraphProto& body = *annotated.scopes()[scope].proto;
      for (const auto* infos : {&body.value_info(), &body.input(), &body.output()}) {
        for (const auto& info : *infos) {
          const value_id id = annotated.find(scope, info.name());
          const auto& type = info.type().tensor_type();
          if (id != none && type.has_elem_type()) facts_[id].type = static_cast<element_type>(type.elem_type());
          if (id == none || !type.has_shape()) continue;
          shape& dims = facts_[id].dims.emplace();
          for (const auto& dim : type.shape().dim()) dims.push_back(dim.dim_value());
        }
      }
      for (const auto& stored : body.initializer())
        facts_[annotated.find(scope, stored.name())] = {type_of(stored), dims_of(stored)};
    }
    for (const auto& node : annotated.nodes()) {
      const value_id output = node.output(0);
      if (output != none && facts_[output].type == element_type::undefined)
        facts_[output].type = stated_type(*node.proto);
      equate_types(node);
    }
  }

  /// The type of the first output, for the common nodes that take it from none of their inputs.
  static element_type stated_type(const proto::NodeProto& node) {
    if (is_one_of(node, {"Shape", "Size"})) return element_type::int64;
    if (is_op(node, "Cast")) return static_cast<element_type>(int_attribute(node, "to", 0));
    if (is_op(node, "If") && !node.attribute().empty() && !node.attribute(0).g().output().empty())
      return static_cast<element_type>(node.attribute(0).g().output(0).type().tensor_type().elem_type());
    const auto* value = is_one_of(node, {"Constant", "ConstantOfShape"}) ? find_attribute(node, "value") : nullptr;
    return value != nullptr ? type_of(value->t()) : element_type::undefined;
  }

  /// The inputs and outputs which share a type parameter in a node's schema share their type, so one weight among them
  /// tells it. That holds also past an operator that inference does not know.
  void equate_types(const graph::node& node) const {
    const auto opset = static_cast<int>(opset_of(graph_.model().skeleton));
    const auto* schema =
        is_standard(node.proto->domain()) ? proto::OpSchemaRegistry::Schema(node.proto->op_type(), opset, "") : nullptr;
    if (schema == nullptr) return;
    std::map<std::string_view, std::vector<value_id>> sharing;
    for (const auto& [formals, ids] :
         {std::pair(&schema->inputs(), &node.inputs), std::pair(&schema->outputs(), &node.outputs)}) {
      for (std::size_t slot = 0; slot < ids->size() && !formals->empty(); ++slot) {
        const auto& formal = (*formals)[std::min(slot, formals->size() - 1)];
        if ((*ids)[slot] != none && formal.GetIsHomogeneous()) sharing[formal.GetTypeStr()].push_back((*ids)[slot]);
      }
    }
    for (const auto& [parameter, ids] : sharing) {
      const auto typed =
          std::ranges::find_if(ids, [&](value_id id) { return facts_[id].type != element_type::undefined; });
      if (typed == ids.end()) continue;
      for (const value_id id : ids) facts_[id].type = facts_[*typed].type;
    }
  }

  [[nodiscard]] bool mentions_only_float32() const {
    const auto is_other = [](auto code) {
      const auto type = static_cast<element_type>(code);
      return type == element_type::float16 || type == element_type::bfloat16 || type == element_type::float64;
    };
    for (const auto& input : graph_.scopes().front().proto->input()) {
      if (!input.type().has_tensor_type() || is_other(input.type().tensor_type().elem_type())) return false;
    }
    for (const auto& value : graph_.values()) {
      if (value.initializer != nullptr && is_other(value.initializer->data_type())) return false;
    }
    return std::ranges::all_of(graph_.nodes(), [&](const graph::node& node) {
      return std::ranges::none_of(node.proto->attribute(), [&](const auto& attribute) {
        return is_other(attribute.name() == "to" || attribute.name() == "dtype" ? attribute.i()
                                                                                : attribute.t().data_type());
      });
    });
  }

  const graph& graph_;
  mutable std::vector<facts> facts_;
  mutable bool inferred_ = false;
  mutable std::optional<bool> only_float32_;
};

}  // namespace onnxq::detail
