// Converts a model to a later opset, up to 11.
//
// ONNX's own converter serves for the opsets before 7. From there on it is not used, because it changes results:
// it gives Upsample and Resize the half-pixel coordinates of opset 11, and gives float32 bounds to any Clip or Pad.
// The operators whose form changed in opsets 8 to 11 are few, and are converted here.
#pragma once

#include <onnx/version_converter/convert.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <exception>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "onnxq/model/builder.hpp"
#include "onnxq/model/load.hpp"
#include "onnxq/prepare/constants.hpp"
#include "onnxq/prepare/value_types.hpp"

namespace onnxq::detail {

/// The oldest opset with today's broadcasting, and the oldest that ONNX Runtime supports.
inline constexpr std::int64_t oldest_opset = 7;

class opset_11_converter {
 public:
  opset_11_converter(const graph& input, builder& edit)
      : graph_(input), known_(input), types_(input), edit_(edit), from_(opset_of(input.model().skeleton)) {}

  /// Throws if the node has no equal in opset 11.
  void convert(node_id id) {
    using step = void (opset_11_converter::*)(proto::NodeProto&) const;
    // Each operator with the opset from which its form is that of 11.
    static const std::map<std::string_view, std::pair<std::int64_t, step>> changes{
        {"BatchNormalization", {9, &opset_11_converter::batch_norm}},
        {"Clip", {11, &opset_11_converter::clip}},
        {"Dropout", {10, &opset_11_converter::dropout}},
        {"MeanVarianceNormalization", {9, &opset_11_converter::refuse}},
        {"Pad", {11, &opset_11_converter::pad}},
        {"Resize", {11, &opset_11_converter::resize}},
        {"Scan", {9, &opset_11_converter::refuse}},
        {"Scatter", {11, &opset_11_converter::scatter}},
        {"Slice", {10, &opset_11_converter::slice}},
        {"TopK", {10, &opset_11_converter::top_k}},
        {"Upsample", {11, &opset_11_converter::resize}},
    };
    constexpr auto withdrawn =
        std::to_array<std::string_view>({"Affine", "Crop", "DynamicSlice", "GivenTensorFill", "GRUUnit", "ImageScaler",
                                         "ParametricSoftplus", "Scale", "ScaledTanh"});
    node_ = &graph_.nodes()[id];
    const proto::NodeProto& old = *node_->proto;
    if (!is_standard(old.domain())) return;
    with_context([&] { return describe(old); },
                 [&] {
                   if (std::ranges::count(withdrawn, old.op_type()) > 0) fail("later opsets do not have it");
                   const auto change = changes.find(old.op_type());
                   if (change == changes.end() || from_ >= change->second.first) return;
                   if (node_->input(0) == none) fail("it has no input");
                   (this->*change->second.second)(edit_.add(edit_.remove(id), old));
                 });
  }

 private:
  [[nodiscard]] std::string constant(std::string_view role, const tensor& values) const {
    return edit_.constant(node_->scope, edit_.fresh(label_of(*node_->proto), role), values);
  }

  void list_to_input(proto::NodeProto& node, std::string_view name, int slot) const {
    if (find_attribute(node, name) != nullptr)
      set_input(node, slot, constant(name, tensor::of_ints(ints_attribute(node, name))));
    remove_attribute(node, name);
  }

  void float_to_input(proto::NodeProto& node, std::string_view name, int slot) const {
    if (find_attribute(node, name) == nullptr) return;
    const element_type type = types_.float_type(node_->input(0));
    if (!evaluate::is_float(type)) fail("the type of its input is unknown");
    set_input(node, slot, constant(name, float_tensor(type, {}, {float_attribute(node, name, 0)})));
    remove_attribute(node, name);
  }

  // NOLINTBEGIN(readability-convert-member-functions-to-static): the table holds member functions
  void refuse(proto::NodeProto& /*node*/) const { fail("later opsets define it differently"); }

  void scatter(proto::NodeProto& node) const { node.set_op_type("ScatterElements"); }
  // NOLINTEND(readability-convert-member-functions-to-static)

  void batch_norm(proto::NodeProto& node) const {
    if (int_attribute(node, "spatial", 1) == 0) refuse(node);
    remove_attribute(node, "spatial");
  }

  /// Its mask became boolean.
  void dropout(proto::NodeProto& node) const {
    if (node_->output(1) != none && !graph_.values()[node_->output(1)].uses.empty()) refuse(node);
    if (node.output_size() > 1) node.mutable_output()->RemoveLast();
  }

  void clip(proto::NodeProto& node) const {
    float_to_input(node, "min", 1);
    float_to_input(node, "max", 2);
  }

  void pad(proto::NodeProto& node) const {
    list_to_input(node, "pads", 1);
    float_to_input(node, "value", 2);
  }

  void slice(proto::NodeProto& node) const {
    list_to_input(node, "starts", 1);
    list_to_input(node, "ends", 2);
    list_to_input(node, "axes", 3);
  }

  void top_k(proto::NodeProto& node) const {
    set_input(node, 1, constant("k", tensor::of_ints({int_attribute(node, "k", 0)})));
    remove_attribute(node, "k");
  }

  /// The old operators divide an output index by the scale. For the nearest value, ONNX Runtime then rounds down
  /// along axes that grow and up along those that shrink.
  void resize(proto::NodeProto& node) const {
    const auto* mode = find_attribute(*node_->proto, "mode");
    bool shrinks = false;
    if (node.op_type() == "Resize" && (mode == nullptr || mode->s() == "nearest")) {
      const tensor* scales = known_.find(node_->input(1));
      if (scales == nullptr) fail("how it rounds depends on scales that are not constant");
      const value_range range = range_of(scales->floats());
      if (range.min < 1 && range.max > 1) refuse(node);
      shrinks = range.min < 1;
    }
    if (const auto* listed = find_attribute(node, "scales")) {
      const std::vector<float> scales(listed->floats().begin(), listed->floats().end());
      set_input(node, 1, constant("scales", float_tensor(element_type::float32, {std::ssize(scales)}, scales)));
      remove_attribute(node, "scales");
    }
    if (node.input_size() != 2) fail("it has no scales");
    node.set_op_type("Resize");
    node.add_input(constant("roi", float_tensor(element_type::float32, {0}, {})));
    node.mutable_input()->SwapElements(1, 2);
    set_attribute(node, "coordinate_transformation_mode", std::string_view("asymmetric"));
    set_attribute(node, "nearest_mode", std::string_view(shrinks ? "ceil" : "floor"));
    if (mode != nullptr && mode->s() == "bilinear") set_attribute(node, "mode", std::string_view("linear"));
  }

  const graph& graph_;
  constants known_;
  value_types types_;
  builder& edit_;
  std::int64_t from_;
  const graph::node* node_ = nullptr;
};

inline void set_opset(proto::ModelProto& edited, std::int64_t version) {
  if (opset_of(edited) == 0) edited.add_opset_import();
  for (auto& import : *edited.mutable_opset_import()) {
    if (is_standard(import.domain())) import.set_version(version);
  }
}

/// Brings a sorted model up to `oldest_opset`, if it is older.
inline graph raise_to_oldest_opset(graph input) {
  const std::int64_t from = opset_of(input.model().skeleton);
  if (from == 0 || from >= oldest_opset) return input;
  model edited = std::move(input).release();
  try {
    proto::shape_inference::InferShapes(edited.skeleton);  // the old broadcasting converts only with known shapes
    edited.skeleton = proto::version_conversion::ConvertVersion(edited.skeleton, oldest_opset);
  } catch (const std::exception& cause) {
    fail("cannot convert it from opset ", from, " to ", oldest_opset, ": ", message_of(cause));
  }
  return graph(std::move(edited));
}

/// Brings a sorted model from opset 7, 8, 9 or 10 to 11. If it throws, `input` is unchanged; otherwise it is spent.
inline graph raise_to_opset_11(graph& input) {
  if (!input.model().skeleton.functions().empty()) fail("it has functions that cannot be inlined");
  builder edit(input);
  opset_11_converter converter(input, edit);
  for (node_id id = 0; id < input.nodes().size(); ++id) converter.convert(id);
  model edited = std::move(edit).apply();
  set_opset(edited.skeleton, 11);
  raise_ir_version(edited.skeleton, 6);  // the version that came with opset 11
  return graph(std::move(edited));
}

}  // namespace onnxq::detail
