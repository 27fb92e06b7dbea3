// Teaches onnxq an operator that its table lacks: custom_operator MODEL OUT
#include <algorithm>
#include <iostream>
#include <onnxq/onnxq.hpp>

/// True for the Einsum of a dense layer, which is a MatMul by another name.
bool is_dense(const onnxq::proto::NodeProto& node) {
  return std::ranges::any_of(node.attribute(), [](const auto& attribute) {
    return attribute.name() == "equation" && attribute.s() == "abc,cd->abd";
  });
}

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: custom_operator MODEL OUT\n";
    return 2;
  }
  auto recipe = onnxq::dynamic_recipe();  // a static or a weight-only recipe takes the same rule
  recipe.rules.push_back({.op_type = "Einsum", .does = onnxq::operator_rule::kind::matmul, .only_if = is_dense});
  onnxq::quantize(onnxq::load(argv[1]), recipe).save(argv[2]);
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
