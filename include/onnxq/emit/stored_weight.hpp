// The initializers of one planned weight, and the views of them that its uses need.
#pragma once

#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <tuple>
#include <utility>

#include "onnxq/emit/emitter.hpp"
#include "onnxq/emit/weight_job.hpp"

namespace onnxq::detail {

/// Every part is made on first use and once only. Views are nodes on constants in the main graph, which runtimes fold
/// as they load.
class stored_weight {
 public:
  stored_weight(const planned_weight& weight, builder& edit, const std::string& origin)
      : weight_(&weight),
        edit_(&edit),
        at_(edit, {.scope = 0}, weight.name),
        job_(std::make_shared<const weight_job>(weight, origin + ": ")) {}

  [[nodiscard]] element_type type() const { return weight_->format.type(); }
  [[nodiscard]] bool per_tensor() const { return weight_->per_tensor; }
  [[nodiscard]] bool zero_point_varies() const { return !per_tensor() && !weight_->format.fixed_zero_point(); }

  std::string codes(const weight_use& use) {
    if (codes_.empty())
      codes_ = store("codes", type(), weight_->flipped ? swap_last_two(weight_->values.dims) : weight_->values.dims,
                     weight_job::codes);
    if (use.flipped == weight_->flipped) return codes_;
    if (flipped_codes_.empty()) {
      shape perm(weight_->values.rank());
      std::iota(perm.begin(), perm.end(), 0);
      flipped_codes_ = at_.transpose(codes_, swap_last_two(perm));
    }
    return flipped_codes_;
  }

  std::string scale(const shape& dims) {
    return parameter(scales_, "scale", element_type::float32, weight_job::scales, dims);
  }

  std::string zero_point(const shape& dims) {
    return parameter(zero_points_, "zero_point", type(), weight_job::zero_points, dims);
  }

  /// The zero point in its shortest form: nothing if it is always 0, and a scalar if it does not vary.
  std::string nonzero_point(const shape& dims) {
    const auto fixed = weight_->format.fixed_zero_point();
    if (!fixed) return zero_point(per_tensor() ? shape() : dims);
    if (*fixed != 0 && fixed_point_.empty()) {
      fixed_point_ = visit<integer_ops>(type(), [&](auto emitter) { return emitter.code(at_, "zero_point", *fixed); });
    }
    return fixed_point_;
  }

  /// The weight as a float node reads it.
  std::string decoded(const weight_use& use, const channel_layout& layout, element_type float_type) {
    std::string& name = decoded_[{use.flipped, use.dims, float_type}];
    if (!name.empty()) return name;
    const shape dims = per_tensor() ? shape() : layout.channels;
    const quantized_names parts{codes(use), scale(dims), nonzero_point(dims)};
    name = visit<integer_ops>(type(), [&](auto emitter) { return emitter.decoded(at_, parts); });
    if (layout.view != use.dims) name = at_.reshape(name, use.dims);
    return name = at_.cast(name, element_type::float32, float_type);
  }

 private:
  /// Scales or zero points: stored in the shape first asked for, with a view for each other shape.
  struct parameter_views {
    std::string stored;
    std::map<shape, std::string> by_shape;
  };

  std::string store(std::string_view role, element_type stored_type, const shape& dims, weight_job::output part) {
    if (part == weight_job::codes || weight_->params.empty())
      return edit_->constant(at_.fresh(role), stored_type, dims, job_output{job_, part});
    std::vector<float> scales;
    std::vector<std::int32_t> zero_points;
    for (const quant_params& each : weight_->params) {
      scales.push_back(each.scale);
      zero_points.push_back(each.zero_point);
    }
    if (part == weight_job::scales) return at_.constant(role, tensor::of(stored_type, dims, std::move(scales)));
    std::vector<std::byte> bytes(zero_points.size() * weight_->format.code_size());
    weight_->format.store(zero_points, bytes.data());
    if (bits_of(stored_type) < 8) pack_nibbles(bytes.data(), bytes.size(), bytes.data());
    return at_.constant(role, tensor::of(stored_type, dims, std::move(bytes)));
  }

  std::string parameter(parameter_views& views, std::string_view role, element_type stored_type,
                        weight_job::output part, const shape& dims) {
    const bool repeated = per_tensor() && element_count(dims) > 1;
    if (views.stored.empty()) {
      const shape stored_dims = repeated ? shape() : dims;
      views.by_shape[stored_dims] = views.stored = store(role, stored_type, stored_dims, part);
    }
    std::string& name = views.by_shape[dims];
    if (!name.empty()) return name;
    if (!repeated) return name = at_.reshape(views.stored, dims);
    return name = at_.op(
               "Tile",
               {at_.reshape(views.stored, shape(dims.size(), 1)), at_.constant("repeats", tensor::of_ints(dims))},
               role);
  }

  const planned_weight* weight_;
  builder* edit_;
  site_writer at_;
  std::shared_ptr<const job> job_;
  std::string codes_, flipped_codes_, fixed_point_;
  parameter_views scales_, zero_points_;
  std::map<std::tuple<bool, shape, element_type>, std::string> decoded_;
};

}  // namespace onnxq::detail
