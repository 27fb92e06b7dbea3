// This must not compile. Each mistake gives one error, with the message below it.
#include <onnxq/onnxq.hpp>

using namespace onnxq;

void policies() {
  symmetric<std::int8_t>{};
  // onnxq: symmetric takes an integer quant type, such as onnxq::int8
  asymmetric<float8_e5m2>{};
  // onnxq: asymmetric takes an integer quant type, such as onnxq::uint8
  asymmetric<int32>{};
  // onnxq: int32 has no zero point; use symmetric<int32>
  float8<int8>{};
  // onnxq: float8 takes a float8 quant type, such as onnxq::float8_e4m3fn
  float8_deviation<float>{};
  // onnxq: float8_deviation takes a float8 quant type, such as onnxq::float8_e4m3fn
}

void kernels(std::vector<float>& values, std::vector<std::int8_t>& codes) {
  encode<std::int8_t>(values, quant_params{}, codes);
  // onnxq: encode takes a quant type, such as onnxq::int8
  decode<symmetric<int8>>(codes, quant_params{}, values);
  // onnxq: decode takes a quant type, such as onnxq::int8
}

void recipes() {
  dynamic_recipe(symmetric<uint8>{}, symmetric<int8>{});
  // onnxq: dynamic activations are asymmetric<uint8> or symmetric<int8>
  dynamic_recipe(asymmetric<uint8>{}, symmetric<int4>{});
  // onnxq: dynamic weights are int8, or uint8 with uint8 activations
  static_recipe<int8>();
  // onnxq: the static formats are qdq and qoperator
  static_recipe<qoperator>(asymmetric<uint16>{});
  // onnxq: this format does not take these activation and weight types together
  static_recipe<qdq>(uint8{});
  // onnxq: a quant type needs a policy here, as in symmetric<int8>{}
  weight_only_recipe<integer_ops>();
  // onnxq: the weight-only formats are qoperator and qdq
  weight_only_recipe<qdq, nf4>();
  // onnxq: this format has no operator for blocks of this type
}
