// ONNX's QuantizeLinear and DequantizeLinear for one value. The SIMD kernels equal these bit for bit.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "onnxq/math/quant_types.hpp"

namespace onnxq::reference {

/// code = saturate(round(value / scale) + zero_point), ties to even. NaN, which ONNX leaves open, gives the zero point.
template <integer_type Q>
typename Q::code encode(float value, quant_params params, code_range codes = Q::codes) {
  const float steps = value / params.scale;
  const double code = (std::isnan(steps) ? 0.0 : std::nearbyint(steps)) + params.zero_point;
  return static_cast<typename Q::code>(std::clamp<double>(code, codes.lowest, codes.highest));
}

/// code = nearest(value / scale), ties to even. Overflow and infinities saturate; NaN stays NaN.
template <float8_type Q>
typename Q::code encode(float value, quant_params params, code_range /*codes*/ = Q::codes) {
  return static_cast<typename Q::code>(Q::format.code_of(value / params.scale, Q::format.largest));
}

template <integer_type Q>
float decode(typename Q::code code, quant_params params) {
  return static_cast<float>(std::int64_t{code} - params.zero_point) * params.scale;
}

template <float8_type Q>
float decode(typename Q::code code, quant_params params) {
  return Q::format.value_of(code) * params.scale;
}

}  // namespace onnxq::reference
