// The command, run as a process.
#include <nlohmann/json.hpp>

#include "support/command.hpp"

using namespace onnxq;
using doctest::Contains;
using test::command_fixture;

TEST_CASE_FIXTURE(command_fixture, "the command writes what the library writes") {
  recipe excluding = dynamic_recipe();
  excluding.nodes("second").keep_float();
  const std::vector<std::pair<std::string, recipe>> cases{
      {"", dynamic_recipe()},
      {"--target x86-vnni", dynamic_recipe(targets::x86_vnni)},
      {"--exclude second --threads 1", excluding},
      {"--include first --per-channel", excluding},
      {"--per-tensor --weight-type uint8", dynamic_recipe(asymmetric<uint8>{}, asymmetric<uint8>{}, per_tensor)},
      {"--activation-type int8 --reduce-range",
       dynamic_recipe(symmetric<int8>{}, symmetric<int8>{.reduced_range = true})},
      {"--reduce-range --save-recipe r.json",
       dynamic_recipe(asymmetric<uint8>{}, symmetric<int8>{.reduced_range = true})},
      {"--recipe r.json --weight-type uint8",
       dynamic_recipe(asymmetric<uint8>{}, asymmetric<uint8>{.reduced_range = true})},
      {"--weight-policy asymmetric --full-range",
       dynamic_recipe(asymmetric<uint8>{}, asymmetric<int8>{.pair_safe = false})},
  };
  for (const auto& [options, chosen] : cases) {
    REQUIRE(run("dynamic " + options + " in.onnx -o out.onnx") == 0);
    CHECK(out == Contains("MatMul"));
    CHECK(err.empty());
    CHECK((load(folder / "out.onnx").to_proto().SerializeAsString() ==
           test::quantized(test::perceptron(), chosen).model.SerializeAsString()));
  }
}

TEST_CASE_FIXTURE(command_fixture, "a dry run prints the plan and writes nothing") {
  CHECK(run("dynamic in.onnx -o out.onnx --dry-run --exclude first") == 0);
  CHECK(out == Contains("first   excluded"));
  CHECK(folder.files() == std::vector<std::string>{"in.onnx"});
}

TEST_CASE_FIXTURE(command_fixture, "JSON and quiet output") {
  REQUIRE(run("dynamic in.onnx -o out.onnx --json --external-data") == 0);
  const auto summary = nlohmann::json::parse(out);
  CHECK(summary["data_file"] == "out.onnx.data");
  CHECK(summary["output_bytes"] ==
        std::filesystem::file_size(folder / "out.onnx") + std::filesystem::file_size(folder / "out.onnx.data"));
  CHECK(summary["nodes"][1]["result"] == "integer");
  const test::feeds inputs = test::random_feeds(test::perceptron(), 0);
  CHECK(test::sqnr(test::run(test::perceptron(), inputs), test::run_file(folder / "out.onnx", inputs)) > 30);

  REQUIRE(run("inspect out.onnx --json") == 0);
  CHECK(nlohmann::json::parse(out)["tensors"][0]["reader"] == "MatMulInteger");
  CHECK(run("dynamic in.onnx -o out.onnx --quiet") == 0);
  CHECK(out.empty());
}

TEST_CASE_FIXTURE(command_fixture, "names from a model stay text") {
  auto model = test::perceptron();
  const std::string name = "evil\x1b[2J\n\xff";
  model.mutable_graph()->mutable_node(0)->set_name(name);
  model.mutable_graph()->mutable_node(0)->set_input(1, name);
  model.mutable_graph()->mutable_initializer(0)->set_name(name);
  test::write_file(folder / "in.onnx", model.SerializeAsString());
  for (const std::string command : {"inspect in.onnx", "dynamic in.onnx --dry-run"}) {
    REQUIRE(run(command) == 0);
    CHECK(out == Contains("evil\\x1b[2J\\x0a"));
    REQUIRE(run(command + " --json") == 0);
    CHECK(nlohmann::json::accept(out));
  }
}

TEST_CASE_FIXTURE(command_fixture, "wrong usage exits with 2") {
  for (const std::string arguments :
       {"", "shrink in.onnx", "dynamic in.onnx", "dynamic in.onnx -o x --per-tensor --per-channel",
        "dynamic in.onnx -o x --threads -1", "dynamic in.onnx -o x --activation-type int8 --weight-type uint8"}) {
    CAPTURE(arguments);
    CHECK(run(arguments) == 2);
    CHECK_FALSE(err.empty());
  }
  CHECK(run("--version") == 0);
  CHECK(out == Contains("onnxq " PROJECT_VERSION));
}

TEST_CASE_FIXTURE(command_fixture, "a failure exits with 1, says why in one line and touches no output") {
  test::write_file(folder / "out.onnx", "old");
  std::string cause;
  std::string limit;
  SUBCASE("a truncated model") {
    std::filesystem::resize_file(folder / "in.onnx", 30000);
    cause = "cannot load 'in.onnx': it is truncated";
  }
  SUBCASE("a missing data file") {
    load(test::perceptron()).save(folder / "in.onnx", {.external_data = true});
    std::filesystem::remove(folder / "in.onnx.data");
    cause = "cannot open the data file 'in.onnx.data'";
  }
  SUBCASE("a NaN weight") {
    auto model = test::perceptron();
    test::edit_weight(model, "w2", [](std::size_t at, float value) { return at == 5 ? std::nanf("") : value; });
    test::write_file(folder / "in.onnx", model.SerializeAsString());
    cause = "'in.onnx': the weight 'w2' holds NaN";
  }
  SUBCASE("no room") {
    limit = "ulimit -f 8 && ";
    cause = "cannot write 'out.onnx'";
  }
  CHECK(run("dynamic in.onnx -o out.onnx", limit) == 1);
  CHECK(err == Contains(cause.c_str()));
  CHECK(std::ranges::count(err, '\n') == 1);
  CHECK(test::read_file(folder / "out.onnx") == "old");
  CHECK(folder.files() == std::vector<std::string>{"in.onnx", "out.onnx"});
}

TEST_CASE_FIXTURE(command_fixture, "static quantization from samples, from statistics and from merged shards agrees") {
  for (unsigned index = 0; index < 5; ++index) {
    const onnxq::array given = test::random_samples(test::perceptron(), 5)[index].at("x");
    proto::TensorProto stored;
    stored.set_data_type(proto::TensorProto::FLOAT);
    stored.mutable_dims()->Add(given.dims.begin(), given.dims.end());
    stored.set_raw_data(given.bytes.data(), given.bytes.size());
    const auto place = folder / detail::join("data/test_data_set_", index);
    std::filesystem::create_directories(place);
    test::write_file(place / "input_0.pb", stored.SerializeAsString());
  }
  const std::string options = " --format qoperator --calibration mse --per-tensor";
  REQUIRE(run("static in.onnx -o direct.onnx --data data --save-recipe recipe.json" + options) == 0);
  CHECK(test::count(load(folder / "direct.onnx").to_proto(), "QLinearMatMul") == 1);
  for (const std::string shard : {"1", "2", "3"})
    REQUIRE(run(detail::join("calibrate in.onnx --data data --shard ", shard, "/3 -o s", shard)) == 0);
  REQUIRE(run("merge s3 s1 s2 -o all.json") == 0);
  CHECK(out == Contains("5 samples"));
  REQUIRE(run("static in.onnx -o merged.onnx --stats all.json --recipe recipe.json") == 0);
  CHECK((test::read_file(folder / "merged.onnx") == test::read_file(folder / "direct.onnx")));
  CHECK(run("tensorrt-tables all.json -o tables") == 0);
  CHECK(test::read_file(folder / "tables/calibration.cache") == Contains("\nx: "));

  for (const std::string target : {"cpu", "openvino", "tensorrt", "qnn"}) {
    CAPTURE(target);
    REQUIRE(run("static in.onnx -o aimed.onnx --stats all.json --target " + target) == 0);
    CHECK(test::count(load(folder / "aimed.onnx").to_proto(), "QuantizeLinear") >= 2);
  }
  for (const std::string mode : {"static", "dynamic"}) {
    CAPTURE(mode);
    const auto checked = [&](const std::string& more) {
      REQUIRE(run(detail::join(mode, " in.onnx --data data --dry-run --json ", more)) == 0);
      return nlohmann::json::parse(out)["check"]["values"][0]["sqnr"].get<double>();
    };
    const double usual = checked("--no-smooth --no-equalize --no-correct-bias");
    CHECK(usual > 30);
    CHECK(checked("--effort max") > usual);
    CHECK(checked("--min-sqnr 42") >= 42);
    CHECK(run(mode + " in.onnx --data data -o never.onnx --min-sqnr 90") == 1);
    CHECK(err == Contains("'y' must keep 90.0 dB"));
    CHECK_FALSE(std::filesystem::exists(folder / "never.onnx"));
  }

  CHECK(run("calibrate in.onnx --data data -o in.onnx") == 1);
  CHECK(run("static in.onnx --data data -o data/test_data_set_0/input_0.pb") == 1);
  CHECK(run("static in.onnx --data data -o same --save-recipe ./same") == 1);
  CHECK(run("merge s1 ./s1 -o twice.json") == 2);
  CHECK(run("static in.onnx --stats all.json -o all.json") == 1);
  CHECK(err == Contains("would destroy"));
  CHECK(run("static in.onnx -o x --data data --provider abacus") == 1);
  CHECK(err == Contains("it has CPU"));
  CHECK(run("static direct.onnx -o x --stats all.json") == 1);
  CHECK(err == Contains("another model"));
  for (const std::string wrong : {"static in.onnx -o x", "static in.onnx -o x --data data --stats all.json",
                                  "dynamic in.onnx -o x --recipe recipe.json", "dynamic in.onnx -o x --min-sqnr 30",
                                  "static in.onnx -o x --stats all.json --time-layers",
                                  "static in.onnx -o x --data nowhere --format qoperator --weight-type int4",
                                  "calibrate in.onnx -o x --data data --shard 0/3"}) {
    CAPTURE(wrong);
    CHECK(run(wrong) == 2);
  }
}

TEST_CASE_FIXTURE(command_fixture, "the model may follow a list of numbers") {
  load(test::make_model("g (float[1, 3, 8, 8] x, float[64, 3, 3, 3] w) => (float[1, 64, 6, 6] y) { y = Conv(x, w) }"))
      .save(folder / "conv.onnx");
  std::filesystem::copy_file(SOURCE_ROOT "/tests/samples/files/rgb.png", folder / "rgb.png");
  REQUIRE(run("calibrate conv.onnx -o first.json --data rgb.png --mean 0.1,-0.2,0.3 --std 2") == 0);
  REQUIRE(run("calibrate --data rgb.png --std 2 --mean 0.1 -0.2 0.3 conv.onnx -o second.json") == 0);
  CHECK((test::read_file(folder / "first.json") == test::read_file(folder / "second.json")));
}

TEST_CASE_FIXTURE(command_fixture, "compare prints tables or JSON, and writes a page") {
  auto original =
      test::make_model("g (float[2, 64] x, float[64, 64] w) => (float[2, 64] y) { t = MatMul(x, w) y = Neg(t) }");
  const std::string name = "<b>\"\x1b\xff";
  original.mutable_graph()->mutable_node(0)->set_output(0, name);
  original.mutable_graph()->mutable_node(1)->set_input(0, name);
  test::write_file(folder / "in.onnx", original.SerializeAsString());
  proto::TensorProto input = test::initializer(original, "w");
  input.set_name("x");
  input.set_dims(0, 2);
  const std::vector<float> values = test::floats_of(test::initializer(original, "w"));
  input.clear_float_data();
  input.set_raw_data(std::string(reinterpret_cast<const char*>(values.data()), sizeof(float) * 2 * 64));
  std::filesystem::create_directories(folder / "data/test_data_set_0");
  test::write_file(folder / "data/test_data_set_0/input_0.pb", input.SerializeAsString());
  REQUIRE(run("dynamic in.onnx -o out.onnx") == 0);

  const std::string line = "compare in.onnx out.onnx --data data --threads 1 ";
  REQUIRE(run(line + "--html page.html") == 0);
  CHECK(out == Contains("<b>\"\\x1b\\xff"));
  CHECK(test::read_file(folder / "page.html") == Contains("<svg"));
  REQUIRE(run(line + "--json") == 0);
  const auto found = nlohmann::json::parse(out);
  CHECK(found["quantized"]["bytes"] == std::filesystem::file_size(folder / "out.onnx"));
  CHECK(found["outputs"][0]["sqnr"] > 30);
  CHECK(found["layers"][0]["tensor"] == "<b>\"\x1b\xef\xbf\xbd");
  CHECK(found["executed"]["integer"] == 1);
  for (const char* file : {"in.onnx", "out.onnx", "data/test_data_set_0/input_0.pb"}) {
    CHECK(run(line + "--html " + file) == 1);
    CHECK(err == Contains("would destroy"));
  }
  CHECK(run("compare in.onnx out.onnx") == 2);
  run(line + "--html piped.html | true");
  CHECK(std::filesystem::exists(folder / "piped.html"));

  original.mutable_graph()->mutable_node(1)->set_op_type("Unknown");
  test::write_file(folder / "out.onnx", original.SerializeAsString());
  CHECK(run(line) == 1);
  CHECK(err == Contains("the quantized model from 'out.onnx': "));
}

TEST_CASE_FIXTURE(command_fixture, "onnxq weights writes what the library writes") {
  recipe fast = weight_only_recipe<qoperator, int8>(64);
  fast.effort = effort::fast;
  fast.float16_scales = true;
  fast.nodes("*").float_math();
  recipe aimed = weight_only_recipe<qdq>();
  aimed.aim_at(targets::openvino);
  recipe sized = weight_only_recipe();
  sized.max_size = 1'500'000;
  recipe averaged = weight_only_recipe();
  averaged.bits_per_weight = 6.5;
  const std::vector<std::pair<std::string, recipe>> cases{
      {"", weight_only_recipe()},
      {"--bits 8 --symmetric --block-size 64 --effort fast --float16-scales --float-math --save-recipe r.json", fast},
      {"--recipe r.json", fast},
      {"--weight-type nf4", weight_only_recipe<qoperator, nf4>()},
      {"--target openvino", aimed},
      {"--max-size 1.5MB --save-recipe r.json", sized},
      {"--recipe r.json", sized},
      {"--recipe r.json --bits-per-weight 6.5", averaged},
  };
  for (const auto& entry : cases) {
    CAPTURE(entry.first);
    REQUIRE(run("weights in.onnx -o out.onnx " + entry.first) == 0);
    CHECK(out == Contains("in blocks of"));
    quantize(load(folder / "in.onnx"), entry.second).save(folder / "library.onnx");
    CHECK((test::read_file(folder / "out.onnx") == test::read_file(folder / "library.onnx")));
  }
  for (const std::string wrong :
       {"--bits 3", "--max-size 3apples", "--max-size -1", "--effort max", "--format qdq --bits 2", "--target qnn"})
    CHECK(run("weights in.onnx -o out.onnx " + wrong) == 2);
}

TEST_CASE_FIXTURE(command_fixture, "an output that cannot be written is refused before any work") {
  namespace fs = std::filesystem;
  test::write_file(folder / "out.onnx", "old");
  CHECK(run("dynamic in.onnx -o out.onnx --save-recipe absent/r.json") == 1);
  CHECK(test::read_file(folder / "out.onnx") == "old");
  fs::create_symlink("out.onnx", folder / "descriptor");
  fs::create_symlink("descriptor", folder / "stream");
  CHECK(run("dynamic in.onnx -o stream") == 1);
  CHECK(fs::is_symlink(folder / "stream"));
  CHECK(run("dynamic in.onnx -o out.onnx --data ''") == 2);

  fs::permissions(folder / "out.onnx", fs::perms::owner_read);
  REQUIRE(run("dynamic in.onnx -o out.onnx --external-data") == 0);
  CHECK((fs::status(folder / "out.onnx.data").permissions() == fs::perms::owner_read));
}
