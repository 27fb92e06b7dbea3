// Test models, written in ONNX's text syntax, and running them in ONNX Runtime.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <onnxq/onnxq.hpp>
#include <string>
#include <vector>

#include "support/numbers.hpp"

namespace test {

namespace proto = onnxq::proto;
using onnxq::shape;

/// Parses a graph, with a header of the given opset unless it has its own. Inputs whose names begin with "w" become
/// initializers of Gaussian values, or of positive ones if they begin with "wp".
proto::ModelProto make_model(const std::string& text, int opset = 17);

proto::TensorProto& initializer(proto::ModelProto& model, const std::string& name);
std::vector<float> floats_of(const proto::TensorProto& tensor);

/// Replaces each value of an initializer by `change(index, value)`.
void edit_weight(proto::ModelProto& model, const std::string& name,
                 const std::function<float(std::size_t, float)>& change);

/// A tensor as ONNX Runtime takes or gives it, with its values as doubles.
struct numbers {
  onnxq::element_type type;
  shape dims;
  std::vector<double> values;
};

using feeds = std::map<std::string, numbers>;

/// Gaussian floats, small integers and alternating booleans for all inputs without a default. Open dimensions are 2 +
/// seed.
feeds random_feeds(const proto::ModelProto& model, unsigned seed);

std::vector<numbers> run(const proto::ModelProto& model, const feeds& inputs, bool optimize = true);
std::vector<numbers> run_file(const std::filesystem::path& path, const feeds& inputs);

/// The model as ONNX Runtime executes it.
proto::ModelProto optimized(const proto::ModelProto& model);

/// The lowest signal-to-noise ratio among the outputs, in dB. They must agree in type and shape.
double sqnr(const std::vector<numbers>& expected, const std::vector<numbers>& actual);

/// The same for two models: the lowest over two samples, or on `inputs`, with optimizations on and off.
/// `actual` must pass ONNX's full check.
double sqnr(const proto::ModelProto& expected, const proto::ModelProto& actual, const feeds& inputs = {});

/// How many nodes of an operator the model has, subgraphs included.
std::size_t count(const proto::ModelProto& model, const std::string& op_type);

/// How many matrices and kernels of at least 256 elements the model stores in `type`.
std::size_t count_weights(proto::ModelProto model, onnxq::element_type type);

struct result {
  proto::ModelProto model;
  onnxq::report report;
};

/// A static recipe is calibrated on random samples, unless statistics are given.
result quantized(const proto::ModelProto& model, const onnxq::recipe& recipe = onnxq::dynamic_recipe());
result quantized(const proto::ModelProto& model, const onnxq::recipe& recipe, const onnxq::statistics& gathered);

/// `count` random samples, of which the first two are those that `sqnr` runs.
std::vector<onnxq::sample> random_samples(const proto::ModelProto& model, unsigned count = 4);
onnxq::sample as_sample(const feeds& inputs);

/// Calibrates with ONNX Runtime, on random samples unless some are given.
onnxq::statistics calibrated(const proto::ModelProto& model, const onnxq::recipe& recipe,
                             std::vector<onnxq::sample> samples = {}, bool for_any_recipe = true);

/// The node that gives the tensor `name`, in the main graph.
const proto::NodeProto& producer(const proto::ModelProto& model, const std::string& name);

/// Quantizes, and checks that the result is valid, within `least_db` of `model`, and has no large float matrix left.
proto::ModelProto checked(const proto::ModelProto& model, const onnxq::recipe& recipe = onnxq::dynamic_recipe(),
                          double least_db = 30);

/// The model after the float-to-float rewrites alone.
proto::ModelProto prepared(const proto::ModelProto& model);

class scratch_folder : onnxq::detail::temporary_folder {
 public:
  scratch_folder() { std::filesystem::create_directory(*this / ""); }

  /// Paths have a space and a letter outside ASCII.
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path() / "a tést" / name; }
  [[nodiscard]] std::vector<std::string> files() const;
};

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, const std::string& bytes);

/// A two-layer perceptron from "x" to "y", with the weights "w1" and "w2" in the nodes "first" and "second".
proto::ModelProto perceptron(int opset = 17);

}  // namespace test
