// The scalar reference against the test data that ships with the ONNX package.
#include <cstring>

#include "support/models.hpp"

using namespace onnxq;

namespace {

proto::TensorProto read_tensor(const std::filesystem::path& path) {
  proto::TensorProto tensor;
  if (std::filesystem::exists(path)) REQUIRE(tensor.ParseFromString(test::read_file(path)));
  return tensor;
}

template <class Q>
typename Q::code code_at(const proto::TensorProto& tensor, std::size_t index) {
  const std::string bytes = tensor.has_raw_data() ? tensor.raw_data() : detail::typed_bytes(tensor);
  std::vector<typename Q::storage> codes(bytes.size() / sizeof(typename Q::storage));
  std::memcpy(codes.data(), bytes.data(), bytes.size());
  return test::code_at<Q>(codes, index);
}

/// Checks one case if its quant type is Q, and says whether it was.
template <class Q>
bool check_case(const std::filesystem::path& folder) {
  const proto::NodeProto node = load(folder / "model.onnx").skeleton.graph().node(0);
  const bool encodes = node.op_type() == "QuantizeLinear";
  const auto data = folder / "test_data_set_0";
  const auto codes = read_tensor(data / (encodes ? "output_0.pb" : "input_0.pb"));
  if (detail::type_of(codes) != Q::type) return false;
  const std::vector<float> values = test::floats_of(read_tensor(data / (encodes ? "input_0.pb" : "output_0.pb")));
  const std::vector<float> scales = test::floats_of(read_tensor(data / "input_1.pb"));
  const auto zero_points = read_tensor(data / "input_2.pb");

  const shape dims = detail::dims_of(codes);
  const std::int64_t axis = detail::int_attribute(node, "axis", 1);
  const auto block = static_cast<std::size_t>(detail::int_attribute(node, "block_size", 0));
  grouping groups = grouping::per_tensor(dims);
  if (scales.size() > 1)
    groups = block > 0 ? grouping::per_block(dims, axis, block) : grouping::per_channel(dims, axis);
  REQUIRE(groups.groups() == scales.size());
  for (std::size_t at = 0; at < values.size(); ++at) {
    const std::size_t group = groups.group_of(at);
    const quant_params params{scales[group], zero_points.has_data_type() ? code_at<Q>(zero_points, group) : 0};
    if (encodes) {
      CHECK(+reference::encode<Q>(values[at], params) == +code_at<Q>(codes, at));
    } else {
      CHECK(reference::decode<Q>(code_at<Q>(codes, at), params) == values[at]);
    }
  }
  return true;
}

template <class... Q>
bool check_case_as_any(const std::filesystem::path& folder) {
  return (check_case<Q>(folder) || ...);
}

}  // namespace

TEST_CASE("the reference agrees with ONNX's QuantizeLinear and DequantizeLinear cases") {
  int cases = 0;
  for (const auto& entry : std::filesystem::directory_iterator(ONNX_NODE_TESTS)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with("test_quantizelinear") && !name.starts_with("test_dequantizelinear")) continue;
    CAPTURE(name);
    const bool foreign_type = name.ends_with("int2") || name.ends_with("float4e2m1");
    CHECK(check_case_as_any<INTEGER_TYPES, FLOAT8_TYPES>(entry.path()) != foreign_type);
    cases += foreign_type ? 0 : 1;
  }
  CHECK(cases >= 21);
}
