// The bridge from compile time to run time: a policy and the kernels of its quant type, behind one value type.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "onnxq/kernels/dispatch.hpp"
#include "onnxq/math/policies.hpp"

namespace onnxq {

/// One of the library's policies, by name and numbers.
struct scheme_description {
  element_type type;
  /// Empty for a user's own policy.
  std::string policy = {};
  bool reduced_range = false;
  bool pair_safe = true;
  float minimum_range = 0;

  friend bool operator==(const scheme_description&, const scheme_description&) = default;
};

/// Any policy. Its members take a whole tile, so erasing the type costs one indirect call per tile.
/// They write codes unpacked: a 4-bit code fills a byte.
class scheme {
 public:
  template <policy P>
  scheme(const P& rule)
      : self_(std::make_shared<const erased<P>>(rule)),
        type_(P::type::type),
        used_codes_(P::type::codes) {  // NOLINT(*-explicit-*)
    if constexpr (requires { rule.zero_point(); }) fixed_zero_point_ = rule.zero_point();
    if constexpr (integer_type<typename P::type>) integer_codes_ = P::type::codes;
    if constexpr (requires { rule.codes(); }) used_codes_ = rule.codes();
  }

  template <quant_type Q>
  scheme(Q) : scheme(symmetric<int8>{}) {  // NOLINT(*-explicit-*)
    static_assert(policy<Q>, "onnxq: a quant type needs a policy here, as in symmetric<int8>{}");
  }

  [[nodiscard]] scheme_description description() const { return self_->describe(); }

  /// The same for all copies of a scheme.
  [[nodiscard]] const void* identity() const { return self_.get(); }

  friend bool operator==(const scheme& a, const scheme& b) { return a.identity() == b.identity(); }

  /// All codes of its type, if that is an integer one.
  [[nodiscard]] std::optional<code_range> integer_codes() const { return integer_codes_; }

  /// The codes that `encode` saturates to.
  [[nodiscard]] code_range used_codes() const { return used_codes_; }

  [[nodiscard]] element_type type() const { return type_; }

  /// The bytes of one unpacked code.
  [[nodiscard]] std::size_t code_size() const { return byte_size(type_, 1); }

  /// The zero point, if the policy gives the same one for every range.
  [[nodiscard]] std::optional<std::int32_t> fixed_zero_point() const { return fixed_zero_point_; }

  quant_params operator()(const value_range& range) const {
    quant_params params;
    solve({&range, 1}, &params.scale, &params.zero_point);
    return params;
  }

  void solve(std::span<const value_range> ranges, float* scales, std::int32_t* zero_points) const {
    self_->solve(ranges, scales, zero_points);
  }

  /// Encodes a matrix with parameters for each row, or for each column.
  void encode(const float* values, std::size_t rows, std::size_t columns, bool by_column, const float* scales,
              const std::int32_t* zero_points, std::byte* codes) const {
    self_->encode(values, rows, columns, by_column, scales, zero_points, used_codes_, codes);
  }

  /// The numbers that codes stand for with the scale 1 and the zero point 0.
  void widen(const std::byte* codes, std::size_t count, float* numbers) const { self_->widen(codes, count, numbers); }

  /// Writes zero points as codes.
  void store(std::span<const std::int32_t> zero_points, std::byte* codes) const { self_->store(zero_points, codes); }

 private:
  struct base {
    virtual ~base() = default;
    [[nodiscard]] virtual scheme_description describe() const = 0;
    virtual void solve(std::span<const value_range>, float*, std::int32_t*) const = 0;
    virtual void encode(const float*, std::size_t, std::size_t, bool, const float*, const std::int32_t*, code_range,
                        std::byte*) const = 0;
    virtual void widen(const std::byte*, std::size_t, float*) const = 0;
    virtual void store(std::span<const std::int32_t>, std::byte*) const = 0;
  };

  template <class P>
  struct erased final : base {
    using Q = typename P::type;
    P rule;

    explicit erased(const P& value) : rule(value) {}

    [[nodiscard]] scheme_description describe() const override {
      scheme_description result{Q::type};
      if constexpr (requires { P::name; }) result.policy = P::name;
      if constexpr (requires { rule.reduced_range; }) result.reduced_range = rule.reduced_range;
      if constexpr (requires { rule.pair_safe; }) result.pair_safe = rule.pair_safe;
      if constexpr (requires { rule.minimum_range; }) result.minimum_range = rule.minimum_range;
      return result;
    }

    void solve(std::span<const value_range> ranges, float* scales, std::int32_t* zero_points) const override {
      for (std::size_t at = 0; at < ranges.size(); ++at) {
        const quant_params params = rule(ranges[at]);
        scales[at] = params.scale;
        zero_points[at] = params.zero_point;
      }
    }

    void encode(const float* values, std::size_t rows, std::size_t columns, bool by_column, const float* scales,
                const std::int32_t* zero_points, code_range limits, std::byte* codes) const override {
      auto* out = reinterpret_cast<typename Q::code*>(codes);
      detail::dispatch([&](auto kernels) {
        if (by_column) {
          kernels.template encode_columns<Q>(values, rows, columns, scales, zero_points, limits, out);
        } else {
          kernels.template encode_runs<Q>(values, rows, columns, scales, zero_points, limits, out);
        }
      });
    }

    void widen(const std::byte* codes, std::size_t count, float* numbers) const override {
      detail::dispatch([&](auto kernels) {
        kernels.template decode<Q>(reinterpret_cast<const typename Q::code*>(codes), count, {1, 0}, numbers);
      });
    }

    void store(std::span<const std::int32_t> zero_points, std::byte* codes) const override {
      for (const std::int32_t zero_point : zero_points) {
        const auto code = static_cast<typename Q::code>(zero_point);
        std::memcpy(codes, &code, sizeof code);
        codes += sizeof code;
      }
    }
  };

  std::shared_ptr<const base> self_;
  element_type type_;
  code_range used_codes_;
  std::optional<std::int32_t> fixed_zero_point_;
  std::optional<code_range> integer_codes_;
};

}  // namespace onnxq
