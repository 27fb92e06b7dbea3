#include <google/protobuf/util/message_differencer.h>

#include <fstream>

#include "support/models.hpp"

using namespace onnxq;
namespace fs = std::filesystem;

namespace {

bool same(const proto::ModelProto& left, const proto::ModelProto& right) {
  return google::protobuf::util::MessageDifferencer::Equals(left, right);
}

/// Large tensors in an initializer, a Constant and a subgraph, among things that must survive.
proto::ModelProto varied_model() {
  auto model = test::make_model(R"(
    <ir_version: 8, opset_import: ["": 17], producer_name: "maker", metadata_props: ["key": "#onnxq"]>
    g (float[4, 64] x, bool flag, float[64, 64] w, float[64, 64] wc, float[64, 64] wb, float16[9, 2001] wh) => (float[4, 64] y) {
      c = Constant<value = float {0}>()
      h = MatMul(x, c)
      y = If(flag) <then_branch = a () => (float[4, 64] t) { t = MatMul(h, wb) },
                    else_branch = b () => (float[4, 64] e) { e = MatMul(h, w) }>
    })");
  auto& graph = *model.mutable_graph();
  *graph.mutable_node(0)->mutable_attribute(0)->mutable_t() = test::initializer(model, "wc");
  *graph.mutable_node(2)->mutable_attribute(0)->mutable_g()->add_initializer() = test::initializer(model, "wb");
  graph.mutable_initializer()->DeleteSubrange(1, 2);
  graph.mutable_node(1)->set_doc_string(std::string(3000, 'd'));
  graph.mutable_initializer(0)->set_doc_string("a weight");
  return model;
}

/// Saves the perceptron as model.onnx and model.onnx.data, and returns the first.
proto::ModelProto save_external(const test::scratch_folder& folder) {
  load(test::perceptron()).save(folder / "model.onnx", {.external_data = true});
  proto::ModelProto saved;
  REQUIRE(saved.ParseFromString(test::read_file(folder / "model.onnx")));
  return saved;
}

void set_entry(proto::ModelProto& model, int entry, const std::string& value) {
  test::initializer(model, "w1").mutable_external_data(entry)->set_value(value);
}

}  // namespace

TEST_CASE("a model survives a round trip through a file, bytes and a proto") {
  const test::scratch_folder folder;
  const proto::ModelProto original = varied_model();
  test::write_file(folder / "in.onnx", original.SerializeAsString());
  const model loaded = load(folder / "in.onnx");
  CHECK(loaded.skeleton.ByteSizeLong() < 4000);
  CHECK(same(loaded.to_proto(), original));
  CHECK(same(load(loaded.to_bytes()).to_proto(), original));
  CHECK(same(load(original).to_proto(), original));

  for (const bool external : {false, true}) {
    const saved_files saved = loaded.save(folder / "out.onnx", {.external_data = external});
    CHECK(saved.bytes == fs::file_size(folder / "out.onnx") + (external ? fs::file_size(folder / "out.onnx.data") : 0));
    CHECK(saved.data_file.empty() != external);
    CHECK(same(load(folder / "out.onnx").to_proto(), original));
    const test::feeds inputs = test::random_feeds(original, 1);
    CHECK(std::isinf(test::sqnr(test::run(original, inputs), test::run_file(folder / "out.onnx", inputs))));
  }
}

TEST_CASE("weights in typed fields stream from the file and equal raw ones") {
  const proto::ModelProto raw = varied_model();
  proto::ModelProto typed = raw;
  auto& floats = test::initializer(typed, "w");
  for (const float value : test::floats_of(floats)) floats.add_float_data(value);
  floats.clear_raw_data();
  auto& halves = test::initializer(typed, "wh");
  for (const float value : test::floats_of(halves)) halves.add_int32_data(float16::from(value).bits);
  halves.clear_raw_data();
  CHECK(same(load(typed).to_proto(), raw));

  const test::scratch_folder folder;
  test::write_file(folder / "in.onnx", typed.SerializeAsString());
  const model loaded = load(folder / "in.onnx");
  CHECK(same(loaded.to_proto(), raw));
  const auto& stored = std::get<detail::tensor>(*loaded.payloads.find(loaded.skeleton.graph().initializer(1)));
  const std::vector<float> expected = test::floats_of(halves);
  std::vector<float> part(5000);
  stored.reader()(4095, part.size(), part.data());
  CHECK(test::same_floats(part, std::span(expected).subspan(4095, part.size())));

  test::write_file(folder / "in.onnx", "gone");
  CHECK_FAILS(stored.reader()(0, 1, part.data()), "changed after it was loaded");
}

TEST_CASE("every truncation is refused") {
  const std::string whole = test::perceptron().SerializeAsString();
  const auto bytes = std::as_bytes(std::span(whole));
  CHECK_FAILS(load(bytes.first(0)), "empty");
  for (std::size_t size = 1; size < whole.size(); size += size < 300 || size + 300 > whole.size() ? 1 : 97) {
    CAPTURE(size);
    CHECK_FAILS(load(bytes.first(size)), "truncated");
  }
}

TEST_CASE("a damaged model is quantized or refused, and refused if protobuf refuses it") {
  const std::string whole = varied_model().SerializeAsString();
  std::vector<std::size_t> structural;  // where a change is more than a change of a weight
  for (std::size_t at = 0; at + 4 < whole.size(); ++at) {
    if (whole[at] != 'd' && std::all_of(&whole[at], &whole[at + 4], [](char c) { return c >= 0; }))
      structural.push_back(at);
  }
  std::mt19937 random(8);
  for (int round = 0; round < 1500; ++round) {
    std::string damaged = whole;
    damaged[round % 2 == 0 ? random() % 150 : structural[random() % structural.size()]] = static_cast<char>(random());
    try {
      const model loaded = load(std::as_bytes(std::span(damaged)));
      CHECK(proto::ModelProto().ParseFromString(damaged));
      const auto written = quantize(loaded, dynamic_recipe()).to_bytes(1);
      CHECK(proto::ModelProto().ParseFromArray(written.data(), static_cast<int>(written.size())));
    } catch (const error& refusal) {
      CHECK(std::string(refusal.what()).find("the model") != std::string::npos);
    }
  }
}

TEST_CASE("a tensor whose size disagrees with its shape is named") {
  auto model = test::perceptron();
  test::initializer(model, "w2").set_dims(0, 129);
  CHECK_FAILS(load(model), "tensor 'w2': it holds 32768 bytes, but float32[129, 64] needs 33024");
  test::initializer(model, "w2").set_dims(0, 1LL << 62);
  CHECK_FAILS(load(model), "too large");
}

TEST_CASE("faults of external data are named") {
  const test::scratch_folder folder;
  proto::ModelProto model = save_external(folder);
  CHECK(same(load(model, folder / "").to_proto(), test::perceptron()));
  CHECK_FAILS(load(model), "no folder was given");
  SUBCASE("missing") {
    fs::remove(folder / "model.onnx.data");
    CHECK_FAILS(load(folder / "model.onnx"), "model.onnx.data': No such file");
  }
  SUBCASE("short") {
    fs::resize_file(folder / "model.onnx.data", 40000);
    CHECK_FAILS(load(folder / "model.onnx"), "tensor 'w2': the data file");
  }
  SUBCASE("bad numbers") {
    set_entry(model, 1, "18446744073709551615");
    CHECK_FAILS(load(model, folder / ""), "too short");
    set_entry(model, 1, "-4");
    CHECK_FAILS(load(model, folder / ""), "not a number");
  }
  SUBCASE("a forged marker") {
    set_entry(model, 0, "#onnxq");
    CHECK_FAILS(load(model, folder / ""), "No such file");
  }
}

TEST_CASE("data must lie in the model's folder, or where a linked model really lies") {
  const test::scratch_folder folder;
  proto::ModelProto model = save_external(folder);
  fs::create_directory(folder / "inner");
  fs::create_symlink("../model.onnx.data", folder / "inner/model.onnx.data");
  for (const std::string& location :
       {std::string("../model.onnx.data"), (folder / "model.onnx.data").string(), std::string("model.onnx.data")}) {
    set_entry(model, 0, location);
    CHECK_FAILS(load(model, folder / "inner"), "outside the model's folder");
  }
  fs::create_symlink("../model.onnx", folder / "inner/model.onnx");
  CHECK(same(load(folder / "inner/model.onnx").to_proto(), test::perceptron()));
}

TEST_CASE("a model may have a data file for each tensor") {
  const test::scratch_folder folder;
  proto::ModelProto whole = test::perceptron();
  proto::ModelProto split = whole;
  for (int index = 0; index < 100; ++index) {
    auto& copy = *whole.mutable_graph()->add_initializer() = whole.graph().initializer(0);
    copy.set_name("copy" + std::to_string(index));
    test::write_file(folder / copy.name(), copy.raw_data());
    detail::set_external(*split.mutable_graph()->add_initializer() = copy, copy.name(), 0, copy.raw_data().size());
  }
  CHECK(same(load(split, folder / "").to_proto(), whole));
}

TEST_CASE("a failed save leaves the old files and nothing else") {
  const test::scratch_folder folder;
  test::write_file(folder / "out.onnx", "old model");
  test::write_file(folder / "out.onnx.data", "old data");
  auto model = test::perceptron();
  save_options options{.external_data = true};
  std::string cause;
  SUBCASE("a NaN weight") {
    test::edit_weight(model, "w2", [](std::size_t at, float value) { return at == 8000 ? std::nanf("") : value; });
    cause = "the weight 'w2' holds NaN";
  }
  SUBCASE("cancelled") {
    options.progress = [](std::size_t, std::size_t) { throw error("stop"); };
    cause = "stop";
  }
  CHECK_FAILS(quantize(load(model), dynamic_recipe()).save(folder / "out.onnx", options), cause.c_str());
  CHECK(folder.files() == std::vector<std::string>{"out.onnx", "out.onnx.data"});
  CHECK(test::read_file(folder / "out.onnx") == "old model");
  CHECK(test::read_file(folder / "out.onnx.data") == "old data");
}

TEST_CASE("saving refuses to replace an input or anything but a file, and keeps permissions") {
  const test::scratch_folder folder;
  save_external(folder);
  fs::rename(folder / "model.onnx", folder / "renamed.onnx");
  const model loaded = load(folder / "renamed.onnx");
  CHECK_FAILS(loaded.save(folder / "./renamed.onnx"), "would destroy");
  CHECK_FAILS(loaded.save(folder / "model.onnx", {.external_data = true}), "model.onnx.data' would destroy");
  CHECK_FAILS(loaded.save(folder / "."), "not a regular file");
  CHECK_FAILS(loaded.save(folder / "missing/out.onnx"), "No such file");
  CHECK(folder.files() == std::vector<std::string>{"model.onnx.data", "renamed.onnx"});

  test::write_file(folder / "private.onnx", "");
  fs::permissions(folder / "private.onnx", fs::perms::owner_read | fs::perms::owner_write);
  loaded.save(folder / "private.onnx");
  CHECK((fs::status(folder / "private.onnx").permissions() == (fs::perms::owner_read | fs::perms::owner_write)));
}

TEST_CASE("a model too large for one file turns to external data") {
  const test::scratch_folder folder;
  proto::ModelProto huge = save_external(folder);
  auto& tensor = *huge.mutable_graph()->add_initializer();
  tensor.set_name("huge");
  tensor.set_data_type(proto::TensorProto::UINT8);
  tensor.add_dims(5'000'000'000);
  detail::set_external(tensor, "sparse", 0, 5'000'000'000);
  test::write_file(folder / "sparse", "");
  fs::resize_file(folder / "sparse", 5'000'000'000);
  const model loaded = load(huge, folder / "");
  CHECK_FAILS(static_cast<void>(loaded.to_bytes()), "limit is 2 GiB");

  // Stopping at the first tile spares writing it all.
  std::size_t total = 0;
  const auto stop = [&](std::size_t, std::size_t all) {
    total = all;
    detail::fail("stopped");
  };
  CHECK_FAILS(loaded.save(folder / "out.onnx", {.threads = 1, .progress = stop}), "stopped");
  CHECK(total == 5'000'000'000 + 65536);
  fs::create_directory(folder / "out.onnx.data");
  CHECK_FAILS(loaded.save(folder / "out.onnx", {.progress = stop}), "out.onnx.data': it is not a regular file");
}

TEST_CASE("inspect tells which operator reads the bytes") {
  const inventory found = inspect(load(test::make_model(R"(
    g (float[4, 64] x, int64[4] ids, float[32, 64] w, float16[100, 64] wt) => (float[4, 32] y, float16[4, 64] z) {
      t = Transpose(w)
      y = MatMul(x, t)
      z = Gather(wt, ids)
    })")));
  REQUIRE(found.tensors.size() == 2);
  CHECK(found.tensors[0].name == "wt");
  CHECK(found.tensors[0].bytes == 12800);
  CHECK(found.tensors[0].reader == "Gather");
  CHECK(found.tensors[1].reader == "MatMul");
  CHECK(found.opsets.at("ai.onnx") == 17);
}
