#include <onnxq/json/recipe_file.hpp>

#include "support/models.hpp"

using namespace onnxq;

namespace {

recipe from_text(const std::string& text) {
  const test::scratch_folder folder;
  test::write_file(folder / "recipe.json", text);
  return load_recipe(folder / "recipe.json");
}

struct halving {
  using type = int8;
  quant_params operator()(const value_range& range) const { return {range.magnitude() / 64, 0}; }
};

}  // namespace

TEST_CASE("a recipe of version 1 opens whole, and is written back as it was") {
  // Every release must read this file. Never change it.
  const std::filesystem::path stored = SOURCE_ROOT "/tests/json/recipe_v1.json";
  const recipe read = load_recipe(stored);
  CHECK((read.activations.description() == scheme_description{element_type::int16, "asymmetric", false, true, 0.5F}));
  CHECK(read.weights({-128, 1}) == quant_params{2, 0});
  CHECK(read.calibration.percentile == 99.9);
  CHECK(read.excluded.at(0) == "größe");
  CHECK(read.node_overrides.at(0).float_output);
  CHECK(read.tensor_overrides.at(0).ranges.at(1) == value_range{0, 0.25F});
  CHECK(read.tensor_overrides.at(1).params.at(0) == quant_params{0.125F, -3});

  const test::scratch_folder folder;
  const auto changes = [&](const std::filesystem::path& path) {
    save_recipe(load_recipe(path), folder / "again.json");
    return nlohmann::json::diff(nlohmann::json::parse(test::read_file(path)),
                                nlohmann::json::parse(test::read_file(folder / "again.json")));
  };
  for (const auto& change : changes(stored)) CHECK(change["op"] == "add");  // the keys that it leaves out
  CHECK(changes(stored.parent_path() / "recipe_all_keys.json").empty());
}

TEST_CASE("a recipe as people type it keeps the defaults that it leaves out") {
  const recipe read =
      from_text("\xEF\xBB\xBF\r\n{\"version\": 1, \"mode\": \"qoperator\",\r\n\"weights\": \"uint8\"}\r\n");
  CHECK((read.format == model_format::qoperator));
  CHECK(read.weights.description().policy == "asymmetric");
  CHECK((read.weight_granularity == per_channel));
}

TEST_CASE("a fault in a recipe is named") {
  const auto with = [](const std::string& rest) { return from_text(R"({"version": 1, "mode": "qdq", )" + rest + "}"); };
  CHECK_FAILS(with(R"("exlude": [])"), "'exlude' is not one of the keys");
  CHECK_FAILS(with(R"("exclude": "Conv")"), "\"exclude\": it is not a list");
  CHECK_FAILS(with(R"("exclude": ["a"], "exclude": ["b"])"), "'exclude' appears twice");
  CHECK_FAILS(with(R"("weights": {"type": "int7"})"), "\"weights\": \"type\": 'int7' is not one of int8");
  CHECK_FAILS(with(R"("float_bias": "false")"), "true or false");
  CHECK_FAILS(with(R"("nodes": [{"weights": "int4"}])"), "\"pattern\" is missing");
  CHECK_FAILS(with(R"("tensors": [{"pattern": "x", "params": [{"scale": 1, "zero_point": 1e12}]}])"),
              "a number in range");
  CHECK_FAILS(with(R"("tensors": [{"pattern": "x", "params": [{"scale": 0}]}])"), "must be positive");
  CHECK_FAILS(with(R"("weights": "float8_e4m3fn")"), "float8 must be on both sides");
  CHECK_FAILS(with("\n\n,"), "line 3");
  CHECK_FAILS(from_text(R"({"version": 2})"), "needs a newer onnxq");
  CHECK_FAILS(from_text(R"({"mode": "qdq"})"), "\"version\" is missing");
  CHECK_FAILS(from_text(std::string("\xFF\xFE{\0", 4)), "UTF-16");

  const test::scratch_folder folder;
  CHECK_FAILS(save_recipe(dynamic_recipe(asymmetric<uint8>{}, halving{}), folder / "own.json"), "a policy of your own");
  CHECK(folder.files().empty());
}

TEST_CASE("a target sets the defaults that other keys change") {
  for (const auto& [name, runtime] : target_names) CHECK(runtime->name == name);
  const recipe read = from_text(R"({"version": 1, "activations": "uint16", "mode": "qdq", "target": "qnn"})");
  CHECK((read.target == targets::qnn));
  CHECK((read.activations.type() == element_type::uint16));
  CHECK_FALSE(read.weights.description().pair_safe);
  CHECK_FAILS(from_text(R"({"version": 1, "mode": "qdq", "target": "gpu"})"), "'gpu' is not one of cpu");
  CHECK_FAILS(from_text(R"({"version": 1, "mode": "dynamic", "target": "qnn"})"), "qnn cannot run dynamic");

  const test::scratch_folder folder;
  save_recipe(read, folder / "saved.json");
  CHECK((load_recipe(folder / "saved.json").target == targets::qnn));
  recipe own = read;
  own.target.costs.node = 0;
  CHECK_FAILS(save_recipe(own, folder / "own.json"), "a target of your own");
}

TEST_CASE("a weight-only recipe has keys of its own") {
  const recipe read = from_text(R"({"blocks": {"type": "nf4", "size": 64}, "version": 1, "mode": "weights",
    "float16_scales": true, "effort": "fast", "equalize": false, "smooth": false, "min_sqnr": 12,
    "max_size": 35000000000, "nodes": [{"pattern": "head", "blocks": {"type": "int8"}}]})");
  const test::scratch_folder folder;
  save_recipe(read, folder / "saved.json");
  const recipe again = load_recipe(folder / "saved.json");
  CHECK((again.format == model_format::block_ops && again.float16_scales && again.effort == effort::fast));
  CHECK((!again.equalize && !again.smooth && again.min_sqnr == 12 && again.max_size == 35'000'000'000U));
  CHECK((again.blocks == block_format{block_type::nf4, 64}));
  CHECK((again.node_overrides.at(0).blocks == block_format{block_type::int8, 32}));
  CHECK_FAILS(from_text(R"({"version": 1, "mode": "weights", "correct_bias": true})"),
              "'correct_bias' is not one of the keys");
  CHECK_FAILS(from_text(R"({"version": 1, "mode": "weights", "max_size": 2e19})"), "a number in range");
  CHECK_FAILS(from_text(R"({"version": 1, "mode": "qdq", "blocks": {}})"), "'blocks' is not one of the keys");
  CHECK_FAILS(from_text(R"({"version": 1, "mode": "weights", "blocks": {"size": -32}})"), "a number in range");
  CHECK_FAILS(from_text(R"({"version": 1, "mode": "weights-qdq", "blocks": {"type": "int2"}})"),
              "the QOperator format");
}
