#include "support/models.hpp"

#include <onnx/defs/parser.h>

#include <fstream>
#include <sstream>

namespace test {

using namespace onnxq;

namespace {

void set_floats(proto::TensorProto& tensor, const std::vector<float>& values) {
  const auto bytes = detail::float_tensor(detail::type_of(tensor), detail::dims_of(tensor), values).read_all<char>();
  tensor.set_raw_data(std::string(bytes.begin(), bytes.end()));
}

/// tests/fuzz/fuzz.sh takes its seeds from what the tests make, by naming a folder for them.
void offer_as_seed(const std::string& bytes, const std::string& extension) {
  const char* folder = std::getenv("ONNXQ_SEEDS");  // NOLINT(concurrency-mt-unsafe)
  if (folder == nullptr || bytes.size() > 65536) return;
  std::ofstream(detail::join(folder, "/", std::hash<std::string>{}(bytes), extension), std::ios::binary) << bytes;
}

}  // namespace

proto::ModelProto make_model(const std::string& text, int opset) {
  const bool has_header = text[text.find_first_not_of(" \n")] == '<';
  const std::string whole =
      has_header ? text : detail::join("<ir_version: 8, opset_import: [\"\": ", opset, "]>\n", text);
  proto::ModelProto model;
  const auto status = proto::OnnxParser::Parse(model, whole.c_str());
  REQUIRE_MESSAGE(status.IsOK(), status.ErrorMessage());
  unsigned seed = 100;
  detail::erase_where(*model.mutable_graph()->mutable_input(), [&](const proto::ValueInfoProto& input) {
    if (!input.name().starts_with('w')) return false;
    proto::TensorProto& tensor = *model.mutable_graph()->add_initializer();
    tensor.set_name(input.name());
    tensor.set_data_type(input.type().tensor_type().elem_type());
    for (const auto& dim : input.type().tensor_type().shape().dim()) tensor.add_dims(dim.dim_value());
    std::vector<float> values = gaussian(element_count(detail::dims_of(tensor)), ++seed, 0.15F);
    if (input.name().starts_with("wp"))
      std::ranges::transform(values, values.begin(), [](float value) { return std::exp(3 * value); });
    set_floats(tensor, values);
    return true;
  });
  offer_as_seed(model.SerializeAsString(), ".onnx");
  return model;
}

proto::ModelProto perceptron(int opset) {
  return make_model(R"(g (float[16, 64] x, float[64, 128] w1, float[128, 64] w2) => (float[16, 64] y) {
    [first] h = MatMul(x, w1)
    r = Relu(h)
    [second] y = MatMul(r, w2)
  })",
                    opset);
}

proto::TensorProto& initializer(proto::ModelProto& model, const std::string& name) {
  auto& tensors = *model.mutable_graph()->mutable_initializer();
  const auto found = std::ranges::find_if(tensors, [&](const auto& tensor) { return tensor.name() == name; });
  REQUIRE_MESSAGE((found != tensors.end()), name);
  return *found;
}

std::vector<float> floats_of(const proto::TensorProto& tensor) {
  return detail::tensor{detail::type_of(tensor), detail::dims_of(tensor),
                        detail::in_memory(tensor.has_raw_data() ? tensor.raw_data() : detail::typed_bytes(tensor))}
      .floats();
}

void edit_weight(proto::ModelProto& model, const std::string& name,
                 const std::function<float(std::size_t, float)>& change) {
  std::vector<float> values = floats_of(initializer(model, name));
  for (std::size_t at = 0; at < values.size(); ++at) values[at] = change(at, values[at]);
  set_floats(initializer(model, name), values);
}

std::size_t count(const proto::ModelProto& model, const std::string& op_type) {
  return inspect(load(model)).operators[op_type];
}

std::size_t count_weights(proto::ModelProto model, element_type type) {
  std::size_t found = 0;
  detail::for_each_tensor(model, [&](const proto::TensorProto& tensor, const std::string&) {
    const shape dims = detail::dims_of(tensor);
    const bool is_matrix =
        std::ranges::count_if(dims, [](std::int64_t dim) { return dim > 4; }) >= 2 || dims.size() > 3;
    if (detail::type_of(tensor) == type && element_count(dims) >= 256 && is_matrix) ++found;
  });
  return found;
}

const proto::NodeProto& producer(const proto::ModelProto& model, const std::string& name) {
  const auto found = std::ranges::find_if(
      model.graph().node(), [&](const auto& node) { return std::ranges::count(node.output(), name) > 0; });
  REQUIRE_MESSAGE((found != model.graph().node().end()), name);
  return *found;
}

result quantized(const proto::ModelProto& model, const recipe& recipe, const statistics& gathered) {
  const quantized_model made = quantize(load(model), recipe, gathered);
  return {made.to_proto(), made.report};
}

result quantized(const proto::ModelProto& model, const recipe& recipe) {
  if (recipe.is_static()) return quantized(model, recipe, calibrated(model, recipe, {}, false));
  const quantized_model made = quantize(load(model), recipe);
  return {made.to_proto(), made.report};
}

proto::ModelProto checked(const proto::ModelProto& model, const recipe& recipe, double least_db) {
  proto::ModelProto made = quantized(model, recipe).model;
  CHECK(sqnr(model, made) > least_db);
  CHECK(count_weights(made, element_type::float32) + count_weights(made, element_type::float16) == 0);
  return made;
}

proto::ModelProto prepared(const proto::ModelProto& model) {
  return detail::fold(detail::normalize(load(model)), [](const proto::NodeProto&) { return true; }).model().to_proto();
}

std::vector<std::string> scratch_folder::files() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(*this / "")) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

std::string read_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  REQUIRE_MESSAGE(file.is_open(), path.string());
  return (std::ostringstream() << file.rdbuf()).str();
}

void write_file(const std::filesystem::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
  offer_as_seed(bytes, path.extension());
}

}  // namespace test
