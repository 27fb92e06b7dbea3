// Files from strangers, given to the command under a cap on memory and time; and what the fuzzer has found.
#include "fuzz/harnesses.hpp"
#include "support/command.hpp"

using namespace onnxq;
using namespace std::string_literals;

namespace {

/// 20 s of CPU and 512 MiB. AddressSanitizer reserves terabytes, so there it watches the memory itself.
#ifdef __SANITIZE_ADDRESS__
constexpr const char* caps = "ulimit -t 20 && ASAN_OPTIONS=hard_rss_limit_mb=1024:print_suppressions=0 ";
#else
constexpr const char* caps = "ulimit -t 20 && ulimit -d 524288 && ";
#endif

const std::string lfs_pointer =
    "version https://git-lfs.github.com/spec/v1\noid sha256:" + std::string(64, 'a') + "\nsize 65536\n";

class hostile_fixture : public test::command_fixture {
 public:
  hostile_fixture() {
    put("out.onnx", "old model");
    put("out.onnx.data", "old data");
  }

  void put(const std::string& name, const std::string& bytes) const { test::write_file(folder / name, bytes); }
  void put(const proto::ModelProto& model) const { put("in.onnx", model.SerializeAsString()); }

  /// A file that starts with `head` and takes no room on the disk.
  void put_huge(const std::string& name, const std::string& head, std::size_t size = std::size_t{3} << 30U) const {
    put(name, head);
    std::filesystem::resize_file(folder / name, size);
  }

  /// The command must fail with a short line that has all `parts`, and leave the folder as it was.
  void refuses(const std::string& arguments, const std::vector<std::string>& parts) {
    CAPTURE(arguments);
    const std::vector<std::string> before = folder.files();
    CHECK(run(arguments + " -o out.onnx --threads 1", caps + "TMPDIR=. "s) == 1);
    for (const std::string& part : parts) CHECK(err == doctest::Contains(part.c_str()));
    CHECK(std::ranges::count(err, '\n') == 1);
    CHECK(err.size() < 800);
    CHECK(folder.files() == before);
    CHECK(test::read_file(folder / "out.onnx") + test::read_file(folder / "out.onnx.data") == "old modelold data");
  }

  void refuses_model(const proto::ModelProto& model, const std::string& part) {
    put(model);
    refuses("dynamic in.onnx", {"'in.onnx'", part});
  }

  void refuses_file(const std::string& option, const std::string& name, const std::string& bytes,
                    const std::string& part) {
    put(name, bytes);
    refuses(detail::join("static in.onnx ", option, " ", name), {"'" + name + "'", part});
  }
};

std::string repeated(const std::string& text, std::size_t count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

/// `depth` If nodes within each other, around `inner`, which gives "y0".
std::string nested_ifs(int depth, std::string inner) {
  for (int level = 0; level < depth; ++level)
    inner = detail::join("y", level + 1, " = If<then_branch = t () => (y", level, ") {", inner, "}>(x)");
  return inner;
}

/// A model that calls f0, with functions f0 to f`count`, of which all but the last have `body`. In it, NEXT is the
/// next.
proto::ModelProto function_chain(int count, const std::string& body, const std::string& attributes = "") {
  const std::string imports = R"(opset_import: ["": 17, "l": 1]>)";
  std::string text = "<ir_version: 9, " + imports + " g (float[2] x) => (float[2] y) { y = l.f0(x) }";
  for (int at = 0; at <= count; ++at) {
    std::string own = at < count ? body : "y = Relu(x)";
    while (own.find("NEXT") != std::string::npos) own.replace(own.find("NEXT"), 4, detail::join("l.f", at + 1));
    text += detail::join("\n<domain: \"l\", ", imports, " f", at, " ", attributes, " (x) => (y) {", own, "}");
  }
  return test::make_model(text);
}

std::string npy_header(const std::string& dims) {
  const std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (" + dims + ")}\n";
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header;
}

std::string big_endian(std::size_t value) {
  std::string bytes;
  for (const unsigned shift : {24U, 16U, 8U, 0U}) bytes += static_cast<char>(value >> shift);
  return bytes;
}

std::string png_chunk(const std::string& type_and_data) {
  const auto* bytes = reinterpret_cast<const unsigned char*>(type_and_data.data());
  return big_endian(type_and_data.size() - 4) + type_and_data + big_endian(mz_crc32(0, bytes, type_and_data.size()));
}

std::string sample_file(const std::string& name) { return test::read_file(SOURCE_ROOT "/tests/samples/files/" + name); }

}  // namespace

TEST_CASE_FIXTURE(hostile_fixture, "a file that is no ONNX model is named for what it is") {
  const std::vector<std::pair<std::string, std::string>> heads{
      {lfs_pointer, "run `git lfs pull`"},
      {"\x48\0\0\0\0\0\0\0{\"w\":{\"dtype\":\"F32\""s, "safetensors file, not an ONNX model; export"},
      {"PK\3\4\0\0\10\10"s, "PyTorch"},
      {"\x80\2\x8A\n\x6C\xFC\x9C\x46", "PyTorch"},
      {"\x14\0\0\0ORTM"s, ".ort format"},
      {"GGUF\3", "GGUF"},
      {"<!DOCTYPE html>", "a web page"},
      {"\x1F\x8B\10", "unpack it"},
      {"", "not an ONNX model: the data from byte 0"},
      {"\x32\xF0\xFF\xFF\xFF\x0B", "not an ONNX model"},  // a doc string of 3 GiB
  };
  for (const auto& [head, part] : heads) {
    put_huge("in.onnx", head);
    refuses("dynamic in.onnx", {"'in.onnx'", part});
  }
  put("in.onnx", "");
  refuses("weights in.onnx", {"'in.onnx': it is empty; download or export it again"});
  put("in.onnx", test::perceptron().SerializeAsString().substr(0, 40000));
  refuses("weights in.onnx", {"'in.onnx': it is truncated", "export it again"});
  refuses("dynamic .", {"'.': it is a folder"});

  proto::ModelProto lookalike = test::perceptron();
  lookalike.set_producer_name("ORTModule");
  REQUIRE(lookalike.SerializeAsString().substr(4, 4) == "ORTM");
  put(lookalike);
  CHECK(run("inspect in.onnx", caps) == 0);
}

TEST_CASE_FIXTURE(hostile_fixture, "a data file must be there, whole, and in the model's folder") {
  namespace fs = std::filesystem;
  load(test::perceptron()).save(folder / "in.onnx", {.external_data = true});
  for (const char* name : {"blobs", "snapshot"}) fs::create_directory(folder / name);
  fs::copy_file(folder / "in.onnx", folder / "blobs/1");
  fs::copy_file(folder / "in.onnx.data", folder / "blobs/2");
  fs::create_symlink("../blobs/1", folder / "snapshot/in.onnx");
  fs::create_symlink("../blobs/2", folder / "snapshot/in.onnx.data");
  CHECK(run("dynamic snapshot/in.onnx -o cached.onnx --threads 1", caps) == 0);
  fs::create_symlink("../in.onnx.data", folder / "blobs/in.onnx.data");
  refuses("dynamic blobs/1", {"tensor 'w1'", "'in.onnx.data' is outside the model's folder; if you trust"});

  fs::resize_file(folder / "in.onnx.data", 40000);
  refuses("dynamic in.onnx", {"tensor 'w2'", "'in.onnx.data' is too short", "again"});
  put("in.onnx.data", lfs_pointer);
  refuses("dynamic in.onnx", {"'in.onnx.data': it is a Git LFS pointer"});
  fs::remove(folder / "in.onnx.data");
  refuses("dynamic in.onnx", {"'in.onnx.data': No such file", "keep it with the model"});
}

TEST_CASE_FIXTURE(hostile_fixture, "a tensor with a wrong size or wrong values is named") {
  const auto with_dims = [](const shape& dims) {
    proto::ModelProto model = test::perceptron();
    test::initializer(model, "w2").mutable_dims()->Assign(dims.begin(), dims.end());
    return model;
  };
  refuses_model(with_dims({1LL << 20, 1LL << 20}), "tensor 'w2': it holds 32768 bytes, but");
  refuses_model(with_dims({1LL << 32, 1LL << 32}), "tensor 'w2': shape [4294967296, 4294967296] is negative or too");
  refuses_model(with_dims({-128, -64}), "tensor 'w2': shape [-128, -64] is negative");
  refuses_model(with_dims(shape(65, 1)), "tensor 'w2': its rank of 65 is above the limit of 64");

  proto::ModelProto model = with_dims({1});
  test::initializer(model, "w2").set_name(std::string(100'000, 'w'));
  refuses_model(model, "www...www");

  model = test::perceptron();
  test::edit_weight(model, "w2", [](std::size_t at, float value) { return at == 8000 ? std::nanf("") : value; });
  put(model);
  put("x.npy", npy_header("16, 64") + std::string(4096, '\1'));
  for (const std::string mode : {"dynamic --external-data", "weights", "static --data x.npy"})
    refuses(mode + " in.onnx", {"the weight 'w2' holds NaN; repair it"});
}

TEST_CASE_FIXTURE(hostile_fixture, "a graph without an end is refused") {
  const auto graph_of = [](const std::string& nodes) {
    return test::make_model("g (float[2] x) => () {" + nodes + "}");
  };
  refuses_model(graph_of("a = Add(x, b) b = Relu(a)"), "a cycle, at or before Add node 'a'");
  refuses_model(graph_of(nested_ifs(34, "y0 = Relu(x)")), "nest deeper than protobuf's limit of 100");
  put(graph_of(nested_ifs(32, "y0 = Relu(x)")));
  CHECK(run("dynamic in.onnx --dry-run", caps) == 0);

  refuses_model(function_chain(1, "y = l.f0(x)"), "the function 'f0' calls itself");
  refuses_model(function_chain(1, "y = Relu(x)", "<a: graph = b () => (z) { z = l.f0(x) }>"), "'f0' calls itself");
  refuses_model(function_chain(101, "y = NEXT(x)"), "nest more than 100 deep");
  refuses_model(function_chain(40, "y = If<then_branch = t () => (z) { z = NEXT(x) }>(x)"), "limit of 33");
  refuses_model(function_chain(40, "z = NEXT(x) y = NEXT(z)"), "limit of 256 MiB");
  // Each function is called once, and doubles a graph that it hands on.
  const std::string twice = "z = If<then_branch: graph = @a, else_branch: graph = @a>(x)";
  refuses_model(function_chain(40, twice + " y = NEXT<a = b () => (z) {" + twice + "}>(x)", "<a>"), "limit of 256 MiB");
}

TEST_CASE_FIXTURE(hostile_fixture, "nodes that would crash ONNX's shape inference are copied") {
  // A weight on the left makes the planner ask for a rank.
  auto model = test::make_model(R"(<ir_version: 10, opset_import: ["": 23, "ai.onnx.ml": 5, "other": 1]>
    g (float[1, 4, 16, 4] x, float[1, 4, 4] t, int64[1099511627776] long, int64[2, -9] open, float[32, 16] w) => ()
    <int64 zero = {0}, int64[0] none = {}> {
      a = AffineGrid(t, long)
      b = Attention<q_num_heads = 1, kv_num_heads = 0>(t, t, t)
      c = ConstantOfShape(long)
      d = DepthToSpace<blocksize = 4294967296>(x)
      e = Expand(x, long)
      unknown = other.Thing()
      f = EyeLike(unknown)
      g = GatherND(x, open)
      h = ai.onnx.ml.LabelEncoder(unknown)
      i, mean = LayerNormalization<axis = 9223372036854775807>(x, x)
      j = OneHot(long, none, t)
      k = RegexFullMatch(unknown)
      l = Reshape(x, long)
      m = Resize(x, "", "", long)
      n = Scan<num_scan_inputs = 4294967296, body = b (u) => (v) { v = Relu(u) }>(x)
      o = SplitToSequence(x, zero)
      p = ai.onnx.ml.TreeEnsemble(unknown)
      y = MatMul(w, x)
      q = Split(x)
    })");
  model.mutable_graph()->mutable_node()->rbegin()->clear_output();
  put(model);
  REQUIRE(run("dynamic in.onnx -o out.onnx --threads 1", caps) == 0);
  CHECK(test::count(load(folder / "out.onnx").to_proto(), "MatMulInteger") == 1);
}

TEST_CASE_FIXTURE(hostile_fixture, "a weight that a model makes of endless copies stays as it is") {
  const std::string copies = " = Concat<axis = 1>(" + repeated("N, ", 999) + "N)\n";
  const auto joining = [&](char name) {
    std::string node = copies;
    std::ranges::replace(node, 'N', name);
    return node;
  };
  put(test::make_model("g (float[1, 64] x, float[64, 64] w) => (float[1, ?] y) { a" + joining('w') + "b" +
                       joining('a') + "y = MatMul(x, b) }"));
  REQUIRE(run("dynamic in.onnx -o out.onnx --threads 1", "ulimit -f 1000 && "s + caps) == 0);
  CHECK(test::count(load(folder / "out.onnx").to_proto(), "Concat") == 2);
}

TEST_CASE_FIXTURE(hostile_fixture, "samples that are missing, wrong or too large are refused") {
  put(test::make_model("g (float[time, 64] x, float[64, 64] w) => (float[time, 64] y) { y = MatMul(x, w) }"));
  std::filesystem::create_directory(folder / "none");
  refuses("static in.onnx --data none", {"found no samples in 'none': looked for .npz"});
  refuses_file("--data", "x.npy", npy_header("0, 64"), "no sample holds any value");
  refuses_file("--data", "x.npy", npy_header("1, 64") + std::string(256, '\xFF'), "the input 'x' holds NaN; repair");
  refuses_file("--data", "x.npy", npy_header("1000000000, 64"), "it is truncated");
  refuses_file("--data", "x.npy", npy_header(repeated("1,", 65)), "rank of 65");
  for (const std::string name : {"x.npy", "x.npz", "input_0.pb"}) refuses_file("--data", name, lfs_pointer, "Git LFS");

  const std::string header = npy_header("16777216, 64");
  put_huge("x.npy", header, header.size() + (std::size_t{4} << 30U));
  refuses("static in.onnx --data x.npy", {"'x.npy'", "limit of 2 GiB"});
  put_huge("input_0.pb", "");
  refuses("static in.onnx --data input_0.pb", {"'input_0.pb'", "the limit is 2 GiB"});
  std::string archive = sample_file("labelled.npz");
  archive[archive.rfind("x.npy") - 19] = '\x7F';  // the top byte of the inflated size
  refuses_file("--data", "x.npz", archive, "cannot hold");
}

TEST_CASE_FIXTURE(hostile_fixture, "an image is never inflated beyond its limits") {
  put(test::make_model("g (float[1, 3, 8, 8] x, float[8, 3, 8, 8] w) => (float[1, 8, 1, 1] y) { y = Conv(x, w) }"));
  const std::string png = sample_file("rgb.png");
  const auto of_side = [&](std::size_t side) {
    return png.substr(0, 8) + png_chunk("IHDR" + repeated(big_endian(side), 2) + png.substr(24, 5)) + png.substr(33);
  };
  refuses_file("--data", "a.png", of_side(60000), "above the limit of 134217728 pixels");
  refuses_file("--data", "a.png", of_side(11000), "cannot hold");
  refuses_file("--data", "a.png", lfs_pointer, "Git LFS");
  std::string jpeg = sample_file("grey.jpg");
  refuses_file("--data", "a.jpg", jpeg.replace(jpeg.find("\xFF\xC0") + 5, 4, "\xEA\x60\xEA\x60"), "above the limit");

  // 7 GB of text, which libpng would inflate.
  const std::vector<unsigned char> text(7'000'000, 'a');
  std::string deflated(100'000, '\0');
  mz_ulong size = deflated.size();
  REQUIRE(mz_compress(reinterpret_cast<unsigned char*>(deflated.data()), &size, text.data(), text.size()) == MZ_OK);
  put("a.png",
      png.substr(0, 33) + repeated(png_chunk("zTXtnote\0\0"s + deflated.substr(0, size)), 990) + png.substr(33));
  CHECK(run("calibrate in.onnx --data a.png -o stats.json --threads 1", caps) == 0);
}

TEST_CASE_FIXTURE(hostile_fixture, "a name that matches nothing gets near ones suggested") {
  put(test::make_model(R"(g (float[2, 64] x, float[64, 64] w) => (float[2, 64] logits) {
    ["/encoder/first"] h = MatMul(x, w)
    ["/decoder/second"] logits = MatMul(h, w) })"));
  const std::vector<std::pair<std::string, std::string>> patterns{
      {"first", "; did you mean '/encoder/first'?"}, {"'/encodre/*'", "; did you mean '/encoder/first'?"},
      {"op:matmul", "; did you mean 'MatMul'?"},     {"coder", "'/encoder/first' or '/decoder/second'?"},
      {"name:MatMul", "a dry run without it lists"}, {"Softmax", "a dry run without it lists"}};
  for (const auto& [pattern, part] : patterns) refuses("dynamic in.onnx --exclude " + pattern, {"matches no", part});

  put("x.npy", npy_header("2, 64") + std::string(512, '\1'));
  const auto recipe_with = [&](const std::string& rest, const std::string& part) {
    put("r.json", R"({"version": 1, "mode": "qdq", )" + rest + "}");
    refuses("static in.onnx --data x.npy --recipe r.json", {part});
  };
  recipe_with(R"("exlude": [])", "did you mean 'exclude'?");
  recipe_with(R"("floatBias": true)", "did you mean 'float_bias'?");
  recipe_with(R"("target": "TensorRT")", "did you mean 'tensorrt'?");
  recipe_with(R"("nodes": [{"pattern": "*"}, {"patern": "*"}])", "'r.json': \"nodes\": item 2: 'patern' is not one");
  recipe_with(R"("tensors": [{"pattern": "X", "use": "int8"}])", "did you mean 'x'?");
}

TEST_CASE_FIXTURE(hostile_fixture, "recipes and statistics have limits") {
  for (const std::string option : {"--stats", "--stats s.json --recipe"}) {
    refuses_file(option, "a.json", lfs_pointer, "Git LFS");
    refuses_file(option, "a.json", R"({"a":)" + std::string(100'000, '['), "nested more than 100 levels");
    put_huge("a.json", "{");
    refuses("static in.onnx " + option + " a.json", {"'a.json'", "above the limit of"});
  }
  const std::string head = R"({"format": "onnxq-statistics", "version": 1, "model": "", "samples": 1, "tensors": [)";
  refuses_file("--stats", "a.json", head + repeated(R"({"bins":0},)", 100'001) + "0]}", "more histograms than");
}

TEST_CASE_FIXTURE(hostile_fixture, "JSON as people edit it is read, or refused with its cause") {
  put("r.json", "// \"mine\" [\n{\"version\": 1.0, /* \" */ \"mode\": \"dynamic\", \"exclude\": [\"first\"]} // end");
  REQUIRE(run("dynamic in.onnx --recipe r.json --dry-run") == 0);
  CHECK(out == doctest::Contains("first   excluded"));
  put("s.json", R"({"format": "onnxq-statistics", "version": 1.0, "model": "", "samples": 1.0, "tensors": [
    {"name": "x", "count": 2.0, "min": 0, "max": 1, "sum": 1, "sum_of_squares": 1, "samples": 1.0, "sum_of_minima": 0,
     "sum_of_maxima": 1, "bin_exponent": -10.0, "bins": [1.0, -1024.0, 1.0]}]})");
  CHECK(load_statistics(folder / "s.json").tensors.at("x").count() == 2);

  const std::string option = "--stats s.json --recipe";
  refuses_file(option, "r.json", "```json\n{}\n```", "no JSON object: it starts with '```json");
  refuses_file(option, "r.json", "{\"version\": 1,\n}", "line 2 is not valid JSON; remove the comma before its }");
  refuses_file(option, "r.json", "{'version': 1}", "line 1 is not valid JSON, near '{'version'");
  refuses_file(option, "r.json", R"({"version": "1"})", R"("version" is not a count, but "1")");
}

TEST_CASE("a Conv of a constant, which the fuzzer found, stays right") {
  const auto model =
      test::make_model(R"(g (float[1, 16, 4, 4] x, float[1, 16, 4, 4] wi, float[16, 16, 1, 1] w, float[16] wb)
    => (float[1, 16, 4, 4] y) { c = Conv(wi, w, wb) y = Mul(c, x) })");
  for (recipe chosen : {static_recipe<qdq>(), static_recipe<qoperator>()}) {
    chosen.nodes("*").quantize();
    CHECK(test::sqnr(model, test::quantized(model, chosen).model) > 20);
  }
}

TEST_CASE("what the fuzzer found is taken or refused, as its name says") {
  for (const auto& [kind, run] : fuzz::harnesses) {
    const std::filesystem::path folder = detail::join(SOURCE_ROOT "/tests/fuzz/inputs/", kind);
    for (const auto& file : std::filesystem::directory_iterator(folder)) {
      const std::string name = file.path().filename().string();
      const std::string bytes = test::read_file(file.path());
      CAPTURE(name);
      if (name.starts_with("refused-")) {
        CHECK_THROWS_AS(run(bytes), error);
      } else {
        CHECK_NOTHROW(run(bytes));
      }
    }
  }
}
