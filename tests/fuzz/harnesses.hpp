// What the fuzzer does with a file of each kind. A harness throws `onnxq::error` to refuse a file; any other way out
// is a fault. The normal suite calls them on the files in inputs/.
#pragma once

#include <onnx/defs/parser.h>

#include <fstream>
#include <onnxq/json/recipe_file.hpp>
#include <onnxq/json/statistics_file.hpp>
#include <onnxq/onnxq.hpp>
#include <onnxq/samples.hpp>
#include <stdexcept>

namespace fuzz {

using namespace onnxq;

/// Stands in for a runtime, which would refuse a malformed graph before planning saw it. Every tensor gets its inferred
/// shape if that is small, and values with outliers.
class pretend_runner : public runner {
 public:
  [[nodiscard]] std::unique_ptr<session> open(const model& source, std::span<const probe> probes) const override {
    const detail::graph indexed(source);
    const detail::value_types types(indexed);
    auto made = std::make_unique<pretend_session>();
    for (const probe& each : probes) {
      const detail::value_id id = indexed.find(each.scope, each.tensor);
      shape& dims = made->shapes.emplace_back(types.rank(id).value_or(0));
      std::int64_t room = 4096;
      for (std::size_t from_end = 1; from_end <= dims.size(); ++from_end)
        room /= dims[dims.size() - from_end] = std::clamp<std::int64_t>(types.length(id, from_end), 1, room);
    }
    return made;
  }

 private:
  struct pretend_session : session {
    std::vector<shape> shapes;

    sample run(const sample&, const observer& observe) override {
      for (std::size_t at = 0; at < shapes.size(); ++at) {
        std::vector<float> values(element_count(shapes[at]), -0.5F);
        values.back() = at % 2 == 0 ? 1 : 90;
        observe(at, values, shapes[at]);
      }
      return {};
    }
  };
};

/// Throws what no harness may.
inline void require(bool holds, const std::string& fault) {
  if (!holds) throw std::logic_error(fault);
}

/// Runs `work`, which has no excuse to refuse.
void must_succeed(const auto& work) {
  try {
    work();
  } catch (const error& cause) {
    require(false, cause.what());
  }
}

/// An initializer gets as many more values as its shape needs.
inline model parsed_model(const std::string& text) {
  proto::ModelProto made;
  const std::string whole = "<ir_version: 8, opset_import: [\"\": 17]> g " + text;
  require(proto::OnnxParser::Parse(made, whole.c_str()).IsOK(), text);
  for (auto& weight : *made.mutable_graph()->mutable_initializer()) {
    for (auto at = static_cast<std::size_t>(weight.float_data_size()); at < element_count(detail::dims_of(weight));
         ++at)
      weight.add_float_data(std::sin(static_cast<float>(at)));
  }
  return load(made);
}

/// What recipes and statistics are tried on.
inline const model& small_model() {
  static const model made = parsed_model(R"((float[1, 2, 8, 8] x) => (float[1, 16] logits)
    <float[16, 2, 8, 8] k = {30}, float[16] b = {1}, float[16, 16] w = {-1}> {
      [conv] c = Conv(x, k, b)
      r = Relu(c)
      f = Flatten(r)
      ["/encoder/fc"] g = Gemm(f, w, b)
      ["größe"] s = Sigmoid(g)
      logits = Softmax(s)
    })");
  return made;
}

inline statistics pretend_statistics(const model& source, const recipe& wanted) {
  const std::vector<sample> one(1);
  return calibrate(source, wanted, pretend_runner(), one, {.for_any_recipe = false});
}

/// Whatever is written must load again.
inline void write_and_read(const model& result) {
  auto bytes = result.to_bytes(1);
  must_succeed([&] { inspect(load(std::move(bytes))); });
}

inline void apply(const model& source, const recipe& wanted) {
  write_and_read(wanted.is_static() ? quantize(source, wanted, pretend_statistics(source, wanted), 1)
                                    : quantize(source, wanted));
}

/// Most readers take only files.
inline std::filesystem::path as_file(const char* name, std::string_view bytes) {
  static const detail::temporary_folder folder;
  std::ofstream(folder.path() / name, std::ios::binary) << bytes;
  return folder.path() / name;
}

inline const std::vector<recipe>& model_recipes() {
  static const std::vector<recipe> all{
      dynamic_recipe(),
      {.activation_products = true, .integer_conv = true},
      dynamic_recipe(symmetric<int8>{}, asymmetric<int8>{}, per_tensor),
      static_recipe(),
      {.format = model_format::qdq, .forced = {"*"}},
      static_recipe<qoperator>(),
      {.format = model_format::qoperator, .activation_products = true, .forced = {"*"}},
      static_recipe(asymmetric<uint16>{}, symmetric<int4>{}),
      static_recipe(targets::tensorrt),
      static_recipe(targets::qnn),
      weight_only_recipe(),
      weight_only_recipe<qdq>(),
  };
  return all;
}

/// The model's own `model_version` picks the recipe, so that an input is a plain ONNX file.
inline void run_model(std::string_view bytes) {
  const model source = load(std::as_bytes(std::span(bytes)));
  inspect(source);
  apply(source, model_recipes()[static_cast<std::size_t>(source.skeleton.model_version()) % model_recipes().size()]);
}

/// Refuses the file only if no model takes it.
inline void run_samples(std::string_view bytes) {
  static const std::vector<std::pair<model, image_options>> readers{
      {parsed_model("(float[batch, 2, 3] x) => () {}"), {}},
      {parsed_model("(float16[] x) => () {}"), {}},
      {parsed_model("(int64[2, ?] x) => () {}"), {}},
      {parsed_model("(float[batch, ?] a, int32[batch] b) => () {}"), {}},
      {parsed_model("(uint8[2, 4, 5, 1] x) => () {}"), {.crop = true}},
  };
  const char* name = "input_0.pb";
  if (bytes.starts_with("PK")) name = "samples.npz";
  if (bytes.starts_with("\x93")) name = "samples.npy";
  if (bytes.starts_with("\x89") || bytes.starts_with("\xFF")) name = "image.png";
  const std::filesystem::path path = as_file(name, bytes);
  std::size_t refusals = 0;
  for (const auto& [reader, images] : readers) {
    try {
      const sample_set samples = read_samples(reader, path, {.images = images});
      for (const std::size_t index : {samples.count - 1, std::size_t{0}}) {
        for (const auto& [input, values] : samples.get(index))
          require(values.bytes.size() == byte_size(values.type, element_count(values.dims)), input);
      }
    } catch (const error&) {
      if (++refusals == readers.size()) throw;
    }
  }
}

/// The file's tensors stand in turn for those of the small model.
inline void run_statistics(std::string_view bytes) {
  const std::filesystem::path path = as_file("statistics.json", bytes);
  statistics found = load_statistics(path);
  must_succeed([&] {
    save_statistics(found, as_file("copy.json", ""));
    require(load_statistics(path.parent_path() / "copy.json") == found, "the statistics changed in a copy");
  });
  if (found.tensors.empty()) return;
  static const statistics needed = pretend_statistics(small_model(), static_recipe());
  statistics renamed;
  auto next = found.tensors.begin();
  for (const auto& each : needed.tensors) {
    renamed.tensors[each.first] = next->second;
    if (++next == found.tensors.end()) next = found.tensors.begin();
    if (found.samples % 5 == 4) renamed.tensors[each.first].merge(next->second);
  }
  recipe wanted = static_recipe();
  wanted.calibration.method = method_names[found.samples % method_names.size()].second;
  write_and_read(quantize(small_model(), wanted, renamed, 1));
}

inline void run_recipe(std::string_view bytes) {
  const std::filesystem::path path = as_file("recipe.json", bytes);
  recipe wanted = load_recipe(path);
  must_succeed([&] {
    save_recipe(wanted, as_file("copy.json", ""));
    load_recipe(path.parent_path() / "copy.json");
  });
  wanted.min_sqnr.reset();  // it needs a real runtime
  apply(small_model(), wanted);
}

using harness = void (*)(std::string_view bytes);

inline constexpr name_list<harness, 4> harnesses{
    {{"model", run_model}, {"samples", run_samples}, {"statistics", run_statistics}, {"recipe", run_recipe}}};

}  // namespace fuzz
