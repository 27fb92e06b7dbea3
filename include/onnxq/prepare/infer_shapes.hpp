// ONNX's shape inference, kept from the nodes that would crash it or make it take all memory. Their outputs stay
// unknown.
#pragma once

#include <onnx/defs/schema.h>
#include <onnx/shape_inference/implementation.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "onnxq/model/proto.hpp"

namespace onnxq::detail {

class guarded_schemas final : public proto::ISchemaRegistry {
 public:
  [[nodiscard]] const proto::OpSchema* GetSchema(const std::string& op_type, int opset,
                                                 const std::string& domain) const override {
    const proto::OpSchema* schema = proto::OpSchemaRegistry::Schema(op_type, opset, domain);
    const guard is_safe = guard_for(op_type);
    if (schema == nullptr || is_safe == nullptr || !schema->has_type_and_shape_inference_function()) return schema;
    const auto [entry, is_new] = guarded_.try_emplace(schema, *schema);
    if (is_new) {
      entry->second.TypeAndShapeInferenceFunction(
          [is_safe, infer = schema->GetTypeAndShapeInferenceFunction()](call& node) {
            if (is_safe(node)) infer(node);
          });
    }
    return &entry->second;
  }

 private:
  using call = proto::InferenceContext;
  using guard = bool (*)(const call&);

  /// Far above any real rank, block size or number of heads.
  static constexpr std::int64_t most = 1024;

  static bool is_typed(const call& node) { return node.getNumInputs() > 0 && node.getInputType(0) != nullptr; }

  /// 0 if it is not known.
  static std::int64_t last_length(const call& node, std::size_t slot) {
    if (!proto::hasInputShape(node, slot)) return 0;
    const auto& dims = proto::getInputShape(node, slot).dim();
    return dims.empty() ? 0 : dims.rbegin()->dim_value();
  }

  /// The length of that input becomes a rank.
  template <std::size_t Slot>
  static bool gives_rank(const call& node) {
    return last_length(node, Slot) <= most;
  }

  static bool is_within(const call& node, const std::string& name, std::int64_t least) {
    const auto* attribute = node.getAttribute(name);
    return attribute == nullptr || (attribute->i() >= least && attribute->i() <= most);
  }

  /// False if input 1 is a constant with no value but 0.
  static bool has_count(const call& node) {
    const proto::TensorProto* count = node.getNumInputs() > 1 ? node.getInputData(1) : nullptr;
    return count == nullptr || (count->raw_data() + typed_bytes(*count)).find_first_not_of('\0') != std::string::npos;
  }

  /// These are the faults that ONNX 1.22 showed when each operator was given absurd attributes, shapes and constants.
  static guard guard_for(std::string_view op_type) {
    static const std::map<std::string_view, guard> guards{
        {"AffineGrid", gives_rank<1>},
        {"Attention",
         [](const call& node) { return is_within(node, "kv_num_heads", 1) && is_within(node, "q_num_heads", 1); }},
        {"ConstantOfShape", gives_rank<0>},
        {"DepthToSpace", [](const call& node) { return is_within(node, "blocksize", 1); }},
        {"Expand", gives_rank<1>},
        {"EyeLike", is_typed},
        {"GatherND", [](const call& node) { return is_within(node, "batch_dims", 0) && last_length(node, 1) >= 0; }},
        {"LabelEncoder", is_typed},
        {"LayerNormalization", [](const call& node) { return is_within(node, "axis", -most); }},
        {"OneHot", has_count},
        {"RegexFullMatch", is_typed},
        {"Reshape", gives_rank<1>},
        {"Resize", gives_rank<3>},
        {"Scan", [](const call& node) { return is_within(node, "num_scan_inputs", 0); }},
        {"Split", [](const call& node) { return node.getNumOutputs() > 0; }},
        {"SplitToSequence", has_count},
        {"TreeEnsemble", is_typed},
    };
    const auto found = guards.find(op_type);
    return found != guards.end() ? found->second : nullptr;
  }

  mutable std::map<const proto::OpSchema*, proto::OpSchema> guarded_;
};

/// Throws whatever ONNX throws. It drops the functions, since a call with an input of unknown type would crash it.
inline void infer_shapes(proto::ModelProto& annotated) {
  annotated.clear_functions();
  const guarded_schemas schemas;
  proto::shape_inference::InferShapes(annotated, &schemas);
}

}  // namespace onnxq::detail
