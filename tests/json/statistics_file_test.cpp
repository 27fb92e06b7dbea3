#include <limits>
#include <onnxq/json/statistics_file.hpp>
#include <onnxq/json/tensorrt_tables.hpp>

#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace onnxq;

namespace {

using test::infinity;
constexpr float largest = std::numeric_limits<float>::max();
/// Every release must read this file. Never change it; add another for a new version.
constexpr const char* version_1 = SOURCE_ROOT "/tests/json/statistics_v1.json";

tensor_statistics observed(const std::vector<std::vector<float>>& samples, bool with_histogram = true) {
  tensor_statistics result(with_histogram);
  for (const auto& values : samples) {
    result.observe(values);
    result.end_sample();
  }
  return result;
}

statistics statistics_in(const std::string& text) {
  const test::scratch_folder folder;
  test::write_file(folder / "stats.json", text);
  return load_statistics(folder / "stats.json");
}

statistics edited(const std::string& from, const std::string& to) {
  std::string text = test::read_file(version_1);
  return statistics_in(text.replace(text.find(from), from.size(), to));
}

/// Reads the table by its field numbers, with every offset verified.
std::map<std::string, float> read_flatbuffer(const std::string& bytes) {
  using flatbuffers::String;
  using flatbuffers::Table;
  const std::vector<std::uint8_t> buffer(bytes.begin(), bytes.end());
  flatbuffers::Verifier verifier(buffer.data(), buffer.size());
  const auto* root = flatbuffers::GetRoot<Table>(buffer.data());
  const auto* dict = root->GetPointer<const flatbuffers::Vector<flatbuffers::Offset<Table>>*>(4);
  REQUIRE(verifier.VerifyVector(dict));
  std::map<std::string, float> ranges;
  for (const Table* entry : *dict) {
    const auto* key = entry->GetPointer<const String*>(4);
    const auto* value = entry->GetPointer<const String*>(6);
    REQUIRE((verifier.VerifyString(key) && verifier.VerifyString(value)));
    ranges[key->str()] = std::stof(value->str());
  }
  return ranges;
}

}  // namespace

TEST_CASE("statistics come back from a file exactly") {
  statistics stats{.model = "print\xFE", .samples = 3, .tensors = {}};
  stats.tensors["dense"] = observed({test::gaussian(50'000, 1), test::gaussian(999, 2, 0.1F)});
  stats.tensors["plain"] = observed({test::gaussian(99, 3, 1e-20F)}, false);
  stats.tensors["wide"] = observed({{largest, -largest, 1e-45F}});
  stats.tensors["tiny"] = observed({{1e-45F, -1e-42F}});
  stats.tensors["zeros"] = observed({{0.0F, -0.0F}});
  stats.tensors["masked"] = observed({{-infinity, 0.1F}, {std::nanf("")}});
  stats.tensors["empty"] = observed({});
  stats.tensors["empty and plain"] = observed({{infinity}}, false);
  for (const char* name : {"", "é\n\"NaN\\", "\xFF", "\xC3", "\xED\xA0\x80", "a\xC0\x80", "Infinity"})
    stats.set_range(name, -0.1F, 1e30F);
  stats.set_range(std::string("a\0b", 3), 0, 0);

  const test::scratch_folder folder;
  test::write_file(folder / "stats.json", "old");
  save_statistics(stats, folder / "stats.json");
  CHECK(load_statistics(folder / "stats.json") == stats);
  CHECK(std::filesystem::file_size(folder / "stats.json") < 10'000);
  save_statistics({}, folder / "stats.json");
  CHECK(load_statistics(folder / "stats.json") == statistics{});
  CHECK(folder.files().size() == 1);
  CHECK_FAILS(save_statistics(stats, folder / "no/stats.json"), "no/stats.json");
}

TEST_CASE("a statistics file of version 1 opens") {
  statistics expected{.model = "0123abcd", .samples = 2, .tensors = {}};
  expected.tensors["x"] = observed({{-1, 0, 1}, {0, 1, 3}});
  expected.tensors["masked"] = observed({{0.5F, -infinity, std::nanf("")}}, false);
  expected.tensors["unreached"] = observed({});
  expected.set_range("given", -10, 1);
  expected.set_range(std::string("\xFF\0", 2), 0, 6);
  CHECK(load_statistics(version_1) == expected);

  std::string windows = "\xEF\xBB\xBF";
  for (const char letter : test::read_file(version_1)) windows += letter == '\n' ? "\r\n" : std::string(1, letter);
  CHECK(statistics_in(windows) == expected);
  CHECK(edited(R"("samples")", R"("note":[1],"samples")") == expected);
}

TEST_CASE("a bad statistics file is an error that names it") {
  const std::string text = test::read_file(version_1);
  for (std::size_t size = 1; size < text.rfind('}'); ++size) {
    CHECK_FAILS(statistics_in(text.substr(0, size)), "stats.json': it is cut short");
  }
  CHECK_FAILS(load_statistics("absent.json"), "absent.json");
  CHECK_FAILS(statistics_in("\n"), "it is empty");
  for (const char* other : {"{}", "[1]", "\x08\x07onnx", R"({"format":7})", R"({"format":"other","version":1})"}) {
    CHECK_FAILS(statistics_in(other), "neither onnxq's statistics nor ONNX Runtime's");
  }
  CHECK_FAILS(statistics_in(R"({"a":)" + std::string(1'000'000, '[')), "nested");
  CHECK_FAILS(edited(R"("version":1)", R"("version":2)"), "needs a newer onnxq");
  CHECK_FAILS(edited(R"("samples":2)", R"("samples":-2)"), R"("samples" is not a count)");
  CHECK_FAILS(edited(R"({"name":"given")", R"(7,{"name":"given")"), R"("name" is missing)");
  CHECK_FAILS(edited("masked", "given"), "tensor 'given': it is listed twice");
  CHECK_FAILS(edited("true", "yes"), "line 2 is not valid JSON");
  CHECK_FAILS(edited("-10.0", "10.0"), R"("min" exceeds "max")");
  CHECK_FAILS(edited("-10.0", "NaN"), "not a number");
  for (const char* huge : {"-1e39", "-1e999"}) CHECK_FAILS(edited("-10.0", huge), "too large");
  for (const char* hex : {"ff0", "fg00", "-100"}) CHECK_FAILS(edited("ff00", hex), "not hexadecimal");
  CHECK_FAILS(edited("12.0", "-12.0"), "tensor 'x': the sums");
  CHECK_FAILS(edited(R"("samples":1)", R"("samples":0)"), "tensor 'masked': the sums");
  CHECK_FAILS(edited(":-9", ":-8"), "tensor 'x': the histogram");
  for (const char* end : {"-1023,2", "-1022,1", "-1024,1", "-1023,1,0", "-9000000000,1", "-1023,0.5", "-1023"}) {
    CHECK_FAILS(edited("-1023,1", end), "tensor 'x': the histogram");
  }
}

TEST_CASE("ONNX Runtime's calibration.json gives ranges") {
  const statistics stats = statistics_in(R"({"CLS": "TensorsData", "data": {
    "x": {"lowest": {"data": [-10.0], "dtype": "float32", "CLS": "numpy.array"},
          "highest": {"data": 0.10000000149011612, "dtype": "float32", "CLS": "numpy.array"}, "CLS": "TensorData"},
    "channels": {"lowest": {"data": [[-1, -2]]}, "highest": {"data": [[4, 3]]}, "hist": 5, "CLS": "TensorData"},
    "mask": {"lowest": {"data": [-Infinity]}, "highest": 0.0, "CLS": "TensorData"},
    "NaN": {"lowest": NaN, "highest": NaN, "CLS": "TensorData"},
    "empty": {"lowest": Infinity, "highest": -Infinity, "CLS": "TensorData"}},
    "calibration_method": {"CLS": "CalibrationMethod", "value": "CalibrationMethod.MinMax"}, "smooth_quant": false})");
  CHECK(stats.model.empty());
  CHECK(stats.tensors.at("x") == tensor_statistics::of_range(-10, 0.1F));
  CHECK(stats.tensors.at("channels") == tensor_statistics::of_range(-2, 4));
  CHECK(stats.tensors.at("mask").has_infinity());
  CHECK(stats.tensors.at("NaN").has_nan());
  CHECK(stats.tensors.at("empty") == tensor_statistics());

  CHECK(statistics_in(R"({"format": [-1.5, 2]})").tensors.at("format").extremes() == value_range{-1.5F, 2});
  CHECK(statistics_in(R"({"x": {"CLS": "TensorData", "lowest": 0, "highest": 6}})").tensors.at("x").extremes().max ==
        6);
  CHECK_FAILS(statistics_in(R"({"x": [2, 1]})"), "tensor 'x': its lowest value exceeds");
  CHECK_FAILS(statistics_in(R"({"x": ["a", 1]})"), "not a number");
  CHECK_FAILS(statistics_in(R"({"CLS": "TensorsData", "data": {"x": {"avg": 1}}})"), "no lowest and highest");
  CHECK_FAILS(statistics_in(R"({"CLS": "TensorsData", "data": {}, "smooth_quant": true})"), "SmoothQuant");
}

TEST_CASE("the TensorRT tables hold the greatest magnitude of each tensor") {
  statistics stats;
  stats.set_range("negative", -254, 1);
  stats.set_range("onnx::Conv_1", 0, 0.1F);
  stats.set_range("tiny", 0, 1e-40F);
  stats.tensors["seen"] = observed({{-1, 63.5F}}, false);
  stats.tensors["masked"] = observed({{-infinity, 1}});
  stats.tensors["unreached"] = observed({});

  const test::scratch_folder folder;
  CHECK(save_tensorrt_tables(stats, {}, folder / "new") == std::vector<std::string>{"onnx::Conv_1"});
  CHECK(read_flatbuffer(test::read_file(folder / "new/calibration.flatbuffers")) ==
        std::map<std::string, float>{{"negative", 254.0F}, {"onnx::Conv_1", 0.1F}, {"seen", 63.5F}, {"tiny", 127.0F}});
  CHECK(test::read_file(folder / "new/calibration.cache") ==
        "TRT-8600-EntropyCalibration2\nnegative: 40000000\nseen: 3f000000\ntiny: 3f800000\n");

  const calibration median{.method = calibration_method::percentile, .percentile = 50};
  CHECK_FAILS(save_tensorrt_tables(stats, median, folder / "new"), "tensor 'seen'");
  stats.tensors["seen"] = observed({{-1, 63.5F}});
  save_tensorrt_tables(stats, median, folder / "new");
  CHECK(read_flatbuffer(test::read_file(folder / "new/calibration.flatbuffers")).at("seen") == 1.03125F);
  CHECK_FAILS(save_tensorrt_tables(stats, {}, folder / "new/calibration.cache"), "cannot create");
  CHECK_FAILS(save_tensorrt_tables({}, {}, folder / "new"), "no tensor");
}
