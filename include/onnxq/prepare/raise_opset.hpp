// Converts a model to a later opset, up to 21.
//
// ONNX's own converter serves for the opsets before 7. From there on it is not used, because it changes results:
// it gives Upsample and Resize the half-pixel coordinates of opset 11, float32 bounds to any Clip or Pad, and Hardmax
// the axis of opset 13. The operators whose form changed are few, and are converted here.
#pragma once

#include <onnx/version_converter/convert.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <exception>
#include <map>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>

#include "onnxq/model/builder.hpp"
#include "onnxq/prepare/check_arity.hpp"
#include "onnxq/prepare/constants.hpp"
#include "onnxq/prepare/shield_resizes.hpp"
#include "onnxq/prepare/value_types.hpp"

namespace onnxq::detail {

/// The oldest opset with today's broadcasting, and the oldest that ONNX Runtime supports.
inline constexpr std::int64_t oldest_opset = 7;

class opset_converter {
 public:
  opset_converter(const graph& input, builder& edit, std::int64_t to)
      : graph_(input), known_(input), types_(input), edit_(edit), from_(opset_of(input.model().skeleton)), to_(to) {}

  /// Throws if the node has no equal in the new opset.
  void convert(node_id id) {
    using self = opset_converter;
    struct change {
      std::int64_t opset;
      void (self::*apply)(proto::NodeProto&) const;
    };
    // For each operator, its changes in order. "Reduce" stands for the reductions other than the sum.
    static const std::multimap<std::string_view, change> changes{
        {"AveragePool", {19, &self::average_pool}},
        {"BatchNormalization", {9, &self::batch_norm}},
        {"BatchNormalization", {14, &self::refuse_training}},
        {"Clip", {11, &self::clip}},
        {"DFT", {20, &self::fourier}},
        {"Dropout", {10, &self::dropout}},
        {"Dropout", {12, &self::dropout_ratio}},
        {"GridSample", {20, &self::grid_sample}},
        {"GroupNormalization", {21, &self::refuse}},
        {"Hardmax", {13, &self::softmax}},
        {"LogSoftmax", {13, &self::softmax}},
        {"MeanVarianceNormalization", {9, &self::refuse}},
        {"Pad", {11, &self::pad}},
        {"Reduce", {18, &self::axes}},
        {"ReduceSum", {13, &self::axes}},
        {"Resize", {11, &self::resize}},
        {"Resize", {13, &self::resize_inputs}},
        {"RoiAlign", {16, &self::roi_align}},
        {"Scan", {9, &self::refuse}},
        {"Scatter", {11, &self::scatter}},
        {"Slice", {10, &self::slice}},
        {"Softmax", {13, &self::softmax}},
        {"Split", {13, &self::split}},
        {"Split", {18, &self::split_count}},
        {"Squeeze", {13, &self::axes}},
        {"TopK", {10, &self::top_k}},
        {"Unsqueeze", {13, &self::axes}},
        {"Upsample", {11, &self::resize}},
    };
    constexpr auto withdrawn =
        std::to_array<std::string_view>({"Affine", "Crop", "DynamicSlice", "GivenTensorFill", "GRUUnit", "ImageScaler",
                                         "ParametricSoftplus", "Scale", "ScaledTanh"});
    node_ = &graph_.nodes()[id];
    where_ = {node_->scope, id};
    const proto::NodeProto& old = *node_->proto;
    if (!is_standard(old.domain())) return;
    const bool reduces = old.op_type().starts_with("Reduce") && old.op_type() != "ReduceSum";
    const auto [first, last] = changes.equal_range(reduces ? std::string_view("Reduce") : old.op_type());
    with_context([&] { return describe(old); },
                 [&, range = std::ranges::subrange(first, last)] {
                   if (std::ranges::count(withdrawn, old.op_type()) > 0) fail("later opsets do not have it");
                   proto::NodeProto* converted = nullptr;
                   for (const auto& [op_type, each] : range) {
                     if (from_ >= each.opset || to_ < each.opset) continue;
                     if (node_->input(0) == none || node_->output(0) == none) fail("it has no input or no output");
                     if (converted == nullptr) converted = &edit_.add(edit_.remove(id), old);
                     (this->*each.apply)(*converted);
                   }
                 });
  }

  /// What the converted nodes need.
  [[nodiscard]] std::int64_t least_opset() const { return least_opset_; }

 private:
  [[nodiscard]] std::string constant(std::string_view role, const tensor& values) const {
    return edit_.constant(edit_.fresh(label_of(*node_->proto), role), values);
  }

  void list_to_input(proto::NodeProto& node, std::string_view name, int slot) const {
    if (find_attribute(node, name) != nullptr)
      set_input(node, slot, constant(name, tensor::of_ints(ints_attribute(node, name))));
    remove_attribute(node, name);
  }

  void float_to_input(proto::NodeProto& node, std::string_view name, int slot) const {
    if (find_attribute(node, name) == nullptr) return;
    const element_type type = types_.float_type(node_->input(0));
    if (!is_float(type)) fail("the type of its input is unknown");
    set_input(node, slot, constant(name, float_tensor(type, {}, {float_attribute(node, name, 0)})));
    remove_attribute(node, name);
  }

  // NOLINTBEGIN(readability-convert-member-functions-to-static): the table holds member functions
  void refuse(proto::NodeProto& /*node*/) const { fail("later opsets define it differently"); }

  void scatter(proto::NodeProto& node) const { node.set_op_type("ScatterElements"); }

  void roi_align(proto::NodeProto& node) const {
    set_attribute(node, "coordinate_transformation_mode", std::string_view("output_half_pixel"));
  }

  void split_count(proto::NodeProto& node) const {
    if (node.input_size() < 2 || node.input(1).empty()) set_attribute(node, "num_outputs", node.output_size());
  }

  /// "bilinear" became "linear", and "bicubic" "cubic".
  void grid_sample(proto::NodeProto& node) const {
    const std::string mode(text_attribute(node, "mode"));
    if (mode.starts_with("bi")) set_attribute(node, "mode", mode.substr(2));
  }
  // NOLINTEND(readability-convert-member-functions-to-static)

  void refuse_training(proto::NodeProto& node) const {
    if (node.output_size() > 1) refuse(node);
  }

  void axes(proto::NodeProto& node) const { list_to_input(node, "axes", 1); }
  void split(proto::NodeProto& node) const { list_to_input(node, "split", 1); }

  void fourier(proto::NodeProto& node) const {
    set_input(node, 2, constant("axis", tensor::of(element_type::int64, {}, shape{int_attribute(node, "axis", 1)})));
    remove_attribute(node, "axis");
  }

  /// Scales that were empty, to give way to sizes, are now omitted.
  void resize_inputs(proto::NodeProto& node) const {
    if (text_attribute(node, "coordinate_transformation_mode") == "tf_half_pixel_for_nn") refuse(node);
    if (node.input_size() > 3 && !node.input(3).empty()) node.set_input(2, "");
  }

  /// The old operators work on all axes from `axis` on, as one.
  void softmax(proto::NodeProto& node) const {
    const std::int64_t axis = int_attribute(node, "axis", 1);
    set_attribute(node, "axis", -1);
    if (axis == -1 || std::cmp_equal(axis + 1, types_.rank(node_->input(0)).value_or(max_elements))) return;
    proto::NodeProto inner = std::exchange(node, {});
    const std::string input = inner.input(0);
    const std::string output = inner.output(0);
    node.set_op_type("Flatten");
    node.add_input(input);
    node.add_output(edit_.fresh(output, "rows"));
    set_attribute(node, "axis", axis);
    inner.set_input(0, node.output(0));
    inner.set_output(0, edit_.fresh(output, "flat"));
    const std::string flat = edit_.add(where_, std::move(inner)).output(0);
    const std::string dims = edit_.add(where_, "Shape", {input}, edit_.fresh(output, "shape")).output(0);
    proto::NodeProto& back = edit_.add(where_, "Reshape", {flat, dims}, output);
    // Without `allowzero`, a length of 0 means that of the flat tensor, which is right for the first axis only.
    const std::size_t rank = types_.rank(node_->input(0)).value_or(2);
    const auto is_open = [&](std::size_t from_end) { return types_.length(node_->input(0), from_end) == 0; };
    if (std::ranges::none_of(std::views::iota(std::size_t{1}, std::max<std::size_t>(rank, 1)), is_open)) return;
    set_attribute(back, "allowzero", 1);
    least_opset_ = 14;
  }

  void batch_norm(proto::NodeProto& node) const {
    if (int_attribute(node, "spatial", 1) == 0) refuse(node);
    remove_attribute(node, "spatial");
  }

  /// Its mask became boolean.
  void dropout(proto::NodeProto& node) const {
    if (node_->output(1) != none && !graph_.values()[node_->output(1)].uses.empty()) refuse(node);
    if (node.output_size() > 1) node.mutable_output()->RemoveLast();
  }

  /// It does nothing at inference, but ONNX Runtime's mask went from false to true.
  void dropout_ratio(proto::NodeProto& node) const {
    dropout(node);
    remove_attribute(node, "ratio");
  }

  /// Before opset 19, some versions of ONNX Runtime count the overhang of `ceil_mode` as padding.
  void average_pool(proto::NodeProto& node) const {
    if (int_attribute(node, "ceil_mode", 0) == 0 || int_attribute(node, "count_include_pad", 0) == 0) return;
    const shape kernel = ints_attribute(node, "kernel_shape");
    shape strides = ints_attribute(node, "strides");
    shape pads = ints_attribute(node, "pads");
    strides.resize(kernel.size(), 1);
    pads.resize(2 * kernel.size());
    const bool pads_itself = text_attribute(node, "auto_pad").starts_with("SAME");
    for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
      if (strides[axis] <= 1) continue;
      const std::int64_t length = types_.length(node_->input(0), kernel.size() - axis);
      const auto rest = [&](std::int64_t part) { return part % strides[axis]; };
      if (length == 0 || pads_itself ||
          rest(rest(length) + rest(pads[axis]) + rest(pads[axis + kernel.size()]) - rest(kernel[axis])) != 0)
        refuse(node);
    }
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
    const std::string_view mode = text_attribute(*node_->proto, "mode");
    bool shrinks = false;
    if (node.op_type() == "Resize" && (mode.empty() || mode == "nearest")) {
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
    if (mode == "bilinear") set_attribute(node, "mode", std::string_view("linear"));
  }

  const graph& graph_;
  constants known_;
  value_types types_;
  builder& edit_;
  std::int64_t from_;
  std::int64_t to_;
  mutable std::int64_t least_opset_ = 0;
  place where_{};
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
  check_arity(input);
  model edited = std::move(input).release();
  try {
    if (!edited.skeleton.functions().empty()) fail("it has functions that cannot be inlined");
    infer_shapes(edited.skeleton);  // the old broadcasting converts only with known shapes
    edited.skeleton = proto::version_conversion::ConvertVersion(edited.skeleton, oldest_opset);
  } catch (const std::exception& cause) {
    fail("cannot convert it from opset ", from, " to ", oldest_opset, ": ", message_of(cause));
  }
  return graph(std::move(edited));
}

/// Brings a sorted model from opset 7 or later to at least `opset`, from 11 to 21. If it throws, `input` is unchanged;
/// otherwise it is spent.
inline graph raise_opset(graph& input, std::int64_t opset) {
  if (!input.model().skeleton.functions().empty()) fail("it has functions that cannot be inlined");
  builder edit(input);
  opset_converter converter(input, edit, opset);
  for (node_id id = 0; id < input.nodes().size(); ++id) converter.convert(id);
  if (converter.least_opset() > opset) return raise_opset(input, converter.least_opset());
  model edited = std::move(edit).apply();
  set_opset(edited.skeleton, opset);
  constexpr std::array ir_versions{6, 7, 7, 7, 8, 8, 8, 8, 9, 9, 10};  // those that came with opsets 11 to 21
  raise_ir_version(edited.skeleton, ir_versions.at(static_cast<std::size_t>(opset - 11)));
  return opset >= 19 ? shield_resizes(graph(std::move(edited))) : graph(std::move(edited));
}

}  // namespace onnxq::detail
