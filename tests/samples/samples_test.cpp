#include <iterator>
#include <numeric>
#include <onnxq/samples.hpp>

#include "support/models.hpp"

using namespace onnxq;
namespace fs = std::filesystem;

namespace {

using floats = std::vector<float>;

/// One of the files that make_files.py wrote.
fs::path fixture(const std::string& name) { return fs::path(SOURCE_ROOT "/tests/samples/files") / name; }

sample_set samples_for(const std::string& inputs, const fs::path& path, const sample_options& options = {}) {
  return read_samples(load(test::make_model("g (" + inputs + ") => (float y) { y = Identity(x) }")), path, options);
}

template <class T = float>
std::vector<T> values_of(const array& from) {
  std::vector<T> values(from.bytes.size() / sizeof(T));
  std::ranges::copy(from.bytes, std::as_writable_bytes(std::span(values)).begin());
  return values;
}

floats counting(std::size_t count, float first = 0) {
  floats values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

template <class T>
std::string npy(const std::string& descr, const shape& dims, const std::vector<T>& values, bool fortran = false) {
  std::string header =
      detail::join("{'descr': '", descr, "', 'fortran_order': ", fortran ? "True" : "False", ", 'shape': (");
  for (const auto dim : dims) header += detail::join(dim, ", ");
  header += "), }\n";
  std::string bytes = std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0' + header;
  for (const std::byte byte : std::as_bytes(std::span(values))) bytes += static_cast<char>(byte);
  return bytes;
}

/// float32 values that count from `first`.
std::string npy(const shape& dims, float first = 0) { return npy("<f4", dims, counting(element_count(dims), first)); }

void write_npz(const fs::path& path, const std::map<std::string, std::string>& arrays, mz_uint level = 1) {
  fs::remove(path);
  for (const auto& [name, bytes] : arrays) {
    REQUIRE(mz_zip_add_mem_to_archive_file_in_place(path.c_str(), (name + ".npy").c_str(), bytes.data(), bytes.size(),
                                                    nullptr, 0, level));
  }
}

/// The number of samples that arrays of these shapes give, and the shapes in the last.
std::string cut(const std::string& inputs, const std::map<std::string, shape>& shapes) {
  const test::scratch_folder folder;
  std::map<std::string, std::string> arrays;
  for (const auto& [name, dims] : shapes) arrays[name] = npy(dims);
  write_npz(folder / "a.npz", arrays);
  const sample_set samples = samples_for(inputs, folder / "");
  std::string text = std::to_string(samples.count);
  for (const auto& [name, values] : samples.get(samples.count - 1)) {
    CHECK(values.bytes.size() == byte_size(values.type, element_count(values.dims)));
    text += " " + name + to_string(values.dims);
  }
  return text;
}

void write_tensor(const fs::path& path, const std::string& name, const shape& dims, float first) {
  proto::TensorProto tensor;
  tensor.set_name(name);
  tensor.set_data_type(proto::TensorProto::FLOAT);
  tensor.mutable_dims()->Add(dims.begin(), dims.end());
  for (const float value : counting(element_count(dims), first)) tensor.add_float_data(value);
  fs::create_directories(path.parent_path());
  test::write_file(path, tensor.SerializeAsString());
}

array image(const std::string& input, const fs::path& path, const image_options& options = {}) {
  return samples_for(input + " x", path, {.images = options}).get(0).at("x");
}

/// What Pillow gave, with the channels last.
std::vector<std::byte> from_pillow(const std::string& name) {
  const auto offered = detail::offer_npz(fixture("expected.npz"));
  return std::ranges::find(offered, name, &detail::offered_array::name)->open().read_part(0, 1);
}

}  // namespace

TEST_CASE("NumPy's files give the same samples whatever their type, order and version") {
  for (const std::string name : {"lone.npz", "labelled.npz", "version1.npy", "version2.npy", "version3.npy"}) {
    CAPTURE(name);
    const sample_set samples = samples_for("float[N, 2, 3] x", fixture(name));
    REQUIRE(samples.count == 4);
    for (const std::size_t index : {0, 1, 3, 2, 0, 3, 3}) {
      const sample one = samples.get(index);
      CHECK(one.size() == 1);
      CHECK(one.at("x").type == element_type::float32);
      CHECK(one.at("x").dims == shape{1, 2, 3});
      CHECK(values_of(one.at("x")) == counting(6, static_cast<float>(index * 6)));
    }
    CHECK(samples.name(2) == "sample 2 of '" + fixture(name).string() + "'");
    CHECK_FAILS(samples.get(4), "no sample 4");
    CHECK(values_of(samples_for("float[2, 2, 3] x", fixture(name)).get(1).at("x")) == counting(12, 12));
    CHECK(values_of(samples_for("float[4, 2, 3] x", fixture(name)).get(0).at("x")) == counting(24));
  }
  CHECK_FAILS(samples_for("float[1] notes", fixture("labelled.npz")), "array 'notes': it holds pickled");
  CHECK_FAILS(samples_for("float[2] names", fixture("labelled.npz")), "dtype '<U3'");
  CHECK_FAILS(samples_for("float[2] z", fixture("labelled.npz")), "found 'notes', 'x', 'names'");
  CHECK_FAILS(samples_for("string[2] names", fixture("labelled.npz")), "not a tensor of numbers");
}

TEST_CASE("a stack in Fortran order may be larger than the window that is kept of it") {
  const test::scratch_folder folder;
  constexpr std::int64_t rows = 9000;
  std::vector<double> values(rows * 500);
  std::iota(values.begin(), values.end(), 0.0);
  test::write_file(folder / "a.npy", npy("<f8", {rows, 500}, values, true));
  const sample_set samples = samples_for("int32[1, 500] x", folder / "a.npy");
  for (const int index : {0, 8387, 8388, 8999, 1}) {
    const auto row = values_of<std::int32_t>(samples.get(static_cast<std::size_t>(index)).at("x"));
    CHECK(row.front() == index);
    CHECK(row.back() == index + (499 * rows));
  }
}

TEST_CASE("a conversion may round floats but not change integers") {
  const test::scratch_folder folder;
  const auto convert = [&](const std::string& descr, auto value, const std::string& type) {
    test::write_file(folder / "a.npy", npy(descr, {}, std::vector{value}));
    return samples_for(type + " x", folder / "a.npy").get(0).at("x");
  };
  CHECK(values_of(convert("<f8", 0.1, "float"))[0] == 0.1F);
  CHECK(std::isinf(values_of(convert("<f8", -HUGE_VAL, "float"))[0]));
  CHECK(values_of<std::uint16_t>(convert("<f4", 1.0F, "float16"))[0] == 0x3C00);
  CHECK(values_of<std::int64_t>(convert("<f8", -3.0, "int64"))[0] == -3);
  CHECK(values_of<std::int64_t>(convert("|b1", '\1', "int64"))[0] == 1);
  CHECK(values_of<std::int64_t>(convert("<u8", INT64_MAX, "int64"))[0] == INT64_MAX);
  CHECK(values_of<char>(convert("<i4", 1, "bool"))[0] == 1);
  CHECK_FAILS(convert("<f8", 0.5, "int64"), "a.npy': input 'x': int64 cannot hold the value 0.5");
  CHECK_FAILS(convert("<f8", std::nan(""), "int64"), "cannot hold");
  CHECK_FAILS(convert("<f8", 0x1p63, "int64"), "cannot hold");
  CHECK_FAILS(convert("<f8", 1e300, "float"), "cannot hold");
  CHECK_FAILS(convert("<i8", INT64_MAX, "double"), "cannot hold");
  CHECK_FAILS(convert("<i4", 16777217, "float"), "cannot hold the value 16777217");
  CHECK_FAILS(convert("<i4", -1, "uint64"), "cannot hold");
  CHECK_FAILS(convert("<i4", 2, "bool"), "cannot hold");
  CHECK_FAILS(convert("<f4", 1.0F, "complex64"), "cannot be made from float32");
}

TEST_CASE("shapes tell how many samples a file holds") {
  CHECK(cut("float[1, 5] x", {{"x", {5}}}) == "1 x[1, 5]");
  CHECK(cut("float[N, T, 5] x", {{"x", {7, 5}}}) == "1 x[1, 7, 5]");
  CHECK(cut("float[N, 5] x", {{"x", {3, 2, 5}}}) == "3 x[2, 5]");
  CHECK(cut("float[2, 5] x, float[2] z", {{"x", {6, 5}}, {"z", {6}}}) == "3 x[2, 5] z[2]");
  CHECK(cut("float[2, 5] x, float[N] z", {{"x", {6, 5}}, {"z", {6}}}) == "3 x[2, 5] z[2]");
  CHECK(cut("float[N, 5] x, int64 rate", {{"x", {3, 5}}, {"rate", {}}}) == "3 rate[] x[1, 5]");
  CHECK(cut("float[N, 5] x, int64 rate", {{"x", {3, 5}}, {"rate", {1}}}) == "3 rate[] x[1, 5]");
  CHECK(cut("float[N, 5] x, int64 rate", {{"x", {3, 5}}, {"rate", {3}}}) == "3 rate[] x[1, 5]");
  CHECK(cut("float[?, 5] x, int64[1] rate", {{"x", {3, 5}}, {"rate", {}}}) == "3 rate[1] x[1, 5]");
  CHECK(cut("float[N, 5] x", {{"x", {0, 5}}}) == "1 x[0, 5]");
  CHECK(cut("float[N, T] x, float[N, P] past", {{"x", {2, 5}}, {"past", {2, 0}}}) == "2 past[1, 0] x[1, 5]");
  CHECK(cut("float[] x", {{"x", {3, 5}}}) == "1 x[3, 5]");
}

TEST_CASE("an open first axis stays whole unless it is plainly a batch") {
  CHECK(cut("float[time, 1, 5] x", {{"x", {3, 1, 5}}}) == "1 x[3, 1, 5]");
  CHECK(cut("float[?, batch, 5] x", {{"x", {3, 2, 5}}}) == "1 x[3, 2, 5]");
  CHECK(cut("float[N] x", {{"x", {9}}}) == "1 x[9]");
  CHECK(cut("float[N, N] x", {{"x", {3, 3}}}) == "1 x[3, 3]");
  CHECK(cut("float[N, 5] x, float[2, N] h", {{"x", {3, 5}}, {"h", {2, 3}}}) == "1 h[2, 3] x[3, 5]");
  CHECK(cut("float[?, 5] x, float[?, 5] z", {{"x", {3, 5}}, {"z", {4, 5}}}) == "1 x[3, 5] z[4, 5]");
}

TEST_CASE("shapes that do not fit are named") {
  CHECK_FAILS(cut("float[N, 5] x", {{"x", {3, 4}}}), "a.npz': input 'x', float32[N, 5], has an array of shape [3, 4]");
  CHECK_FAILS(cut("float[2, 5] x", {{"x", {5, 5}}}), "no multiple of 2");
  CHECK_FAILS(cut("float[2, 5] x", {{"x", {5}}}), "neither one sample nor a stack");
  CHECK_FAILS(cut("float[5] x", {{"x", {10}}}), "new first axis");
  CHECK_FAILS(cut("float[1, 5] x, float[1, 5] z", {{"x", {3, 5}}, {"z", {4, 5}}}), "disagree");
  CHECK_FAILS(cut("float[N, 5] x, float[N, 5] z", {{"x", {3, 5}}, {"z", {4, 5}}}), "disagree");
  CHECK_FAILS(cut("float[5] x, float[5] z", {{"x", {5}}}), "input 'z', float32[5], has no array of its name");
  CHECK_FAILS(cut("float[1, 5] x", {{"x", {0, 5}}}), "found no samples");
  CHECK_FAILS(cut("float[1, T] x", {{"x", {1LL << 40, 0}}}), "empty samples");
}

TEST_CASE("an input with an initializer is optional") {
  const std::string inputs = "float[2] x, float[2] gain = {1, 1}";
  CHECK(cut(inputs, {{"arr_0", {2}}}) == "1 x[2]");
  CHECK(cut(inputs, {{"x", {2}}, {"gain", {2}}}) == "1 gain[2] x[2]");
  CHECK_FAILS(cut(inputs, {{"gain", {2}}}), "has no array");
}

TEST_CASE("a folder is read in natural order, past stray files") {
  const test::scratch_folder folder;
  for (const char* name : {".DS_Store", "._2.npz", "README", "labels.txt", "Thumbs.db", "output_0.pb"}) {
    test::write_file(folder / name, "stray");
  }
  CHECK_FAILS(samples_for("float[1, T] x", folder / ""), "looked for .npz, .npy");
  CHECK_FAILS(samples_for("float[1, T] x", folder / "missing"), "No such file");
  fs::create_directory(folder / "a");
  fs::create_directory_symlink("..", folder / "a/loop");
  test::write_file(folder / "plot.png", "stray");
  test::write_file(folder / "a/1.npy", npy({4}, 4));
  test::write_file(folder / "10.NPY", npy({3}, 3));
  test::write_file(folder / "03.npy", npy({2}, 2));
  write_npz(folder / "2.npz", {{"x", npy({2, 1})}});
  const sample_set samples = samples_for("float[1, T] x", folder / "");
  REQUIRE(samples.count == 5);
  for (const std::size_t index : {4, 0, 1, 2, 3}) CHECK(values_of(samples.get(index).at("x"))[0] == index);
  CHECK_FAILS(samples_for("float[1, T] x", folder / "", {.images = {.bgr = true}}), "are not images");
  CHECK_FAILS(samples_for("float[1, 3, 2, 2] x", folder / ""), "different kinds");

  test::write_file(folder / "a/1.npy", npy({2, 4}));
  CHECK_FAILS(samples.get(4), "changed after");
  test::write_file(folder / "a/1.npy", "past the limit");
  CHECK(samples_for("float[1, T] x", folder / "", {.limit = 1}).count == 1);
}

TEST_CASE("reading ahead changes no sample, in any order, and an error waits for its sample") {
  constexpr std::size_t length = 9000;  // enough to be read ahead
  const test::scratch_folder folder;
  std::size_t made = 0;
  for (int file = 0; const std::int64_t rows : {1, 1, 1, 4, 3, 1, 1}) {
    write_npz(folder / detail::join(file++, ".npz"), {{"x", npy({rows, length}, static_cast<float>(made * length))}});
    made += static_cast<std::size_t>(rows);
  }
  for (const std::size_t threads : {1, 3}) {
    const sample_set samples = samples_for("float[1, 9000] x", folder / "", {.threads = threads});
    REQUIRE(samples.count == 12);
    for (const std::size_t index : {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 0, 2, 4, 6, 8, 10, 5, 5, 4, 11, 1})
      CHECK(values_of(samples.get(index).at("x")) == counting(length, static_cast<float>(index * length)));
  }
  const sample_set samples = samples_for("float[1, 9000] x", folder / "", {.threads = 3});
  test::write_file(folder / "2.npz", "broken");
  CHECK(samples.get(0).size() + samples.get(1).size() == 2);
  CHECK_FAILS(samples.get(2), "2.npz");
  CHECK(values_of(samples.get(3).at("x")) == counting(length, 3 * length));
}

TEST_CASE(".npy files named after the inputs belong together") {
  const test::scratch_folder folder;
  test::write_file(folder / "x.npy", npy({3, 2}));
  test::write_file(folder / "mask.npy", npy({3, 2}, 10));
  test::write_file(folder / "labels.npy", "never read");
  const sample_set samples = samples_for("float[N, 2] x, float[N, 2] mask", folder / "");
  CHECK(samples.count == 3);
  CHECK(values_of(samples.get(2).at("mask")) == floats{14, 15});
}

TEST_CASE("numbered .npy files are all samples, though one has the input's name") {
  const test::scratch_folder folder;
  for (const int number : {0, 1, 2}) test::write_file(folder / detail::join("input_", number, ".npy"), npy({1, 2}));
  CHECK(samples_for("float[1, 2] input_1", folder / "").count == 3);
}

TEST_CASE("test data sets feed inputs by name, or else by number") {
  const test::scratch_folder folder;
  const std::string inputs = "float[N, 2] x, float[1] gain = {1}, float[1] z";
  write_tensor(folder / "test_data_set_2/input_0.pb", "z", {1}, 7);
  write_tensor(folder / "test_data_set_2/input_1.pb", "x", {3, 2}, 0);
  write_tensor(folder / "test_data_set_10/input_0.pb", "", {1, 2}, 0);
  write_tensor(folder / "test_data_set_10/input_1.pb", "other", {1}, 8);
  const sample_set samples = samples_for(inputs, folder / "");
  REQUIRE(samples.count == 2);
  CHECK(samples.get(0).at("x").dims == shape{3, 2});
  CHECK(values_of(samples.get(0).at("z")) == floats{7});
  CHECK(values_of(samples.get(1).at("z")) == floats{8});
  write_tensor(folder / "test_data_set_10/input_2.pb", "", {1}, 0);
  CHECK_FAILS(samples_for(inputs, folder / ""), "'input_2.pb' is not named after an input");
  write_tensor(folder / "test_data_set_10/input_2.pb", "z", {1}, 0);
  CHECK_FAILS(samples_for(inputs, folder / ""), "has 2 arrays");
  fs::resize_file(folder / "test_data_set_2/input_1.pb", 12);
  CHECK_FAILS(samples_for(inputs, folder / ""), "'input_1.pb': it is truncated");
}

TEST_CASE("every truncation of a sample file is refused") {
  const test::scratch_folder folder;
  for (const std::string name : {"version1.npy", "lone.npz", "progressive.jpg", "rgb.png"}) {
    const std::string whole = test::read_file(fixture(name));
    const std::size_t after_pixels = name.ends_with("png") ? 12 : 0;
    const model taker = load(test::make_model("g (float[N, 2, 3] x) => (float y) { y = Identity(x) }"));
    for (std::size_t size = 0; size + after_pixels < whole.size(); ++size) {
      CAPTURE(size);
      test::write_file(folder / name, whole.substr(0, size));
      CHECK_FAILS(read_samples(taker, folder / name).get(0), name.c_str());
    }
  }
}

TEST_CASE("damaged and oversized arrays are refused") {
  const test::scratch_folder folder;
  const auto read_bytes = [&](const std::string& name, const std::string& bytes) {
    test::write_file(folder / name, bytes);
    return samples_for("float[T] x", folder / name).get(0);
  };
  CHECK_FAILS(read_bytes("a.npy", npy("<f4", {1LL << 40}, floats{1})), "truncated");
  CHECK_FAILS(read_bytes("a.npy", npy("<f4", {-1}, floats{1})), "negative");
  CHECK_FAILS(read_bytes("a.npy", npy("<f4' '", {1}, floats{1})), "malformed");
  CHECK_FAILS(read_bytes("a.npy", npy({2}) + npy({2})), "more than one array");

  const std::string header = npy("|u1", {1LL << 30}, floats{});
  test::write_file(folder / "a.npy", header);
  fs::resize_file(folder / "a.npy", header.size() + (1ULL << 30));
  CHECK_FAILS(samples_for("float[T] x", folder / "a.npy"), "limit of 2 GiB");

  write_npz(folder / "a.npz", {{"x", npy({8})}}, 0);
  std::string archive = test::read_file(folder / "a.npz");
  ++archive[archive.find("}\n") + 5];
  CHECK_FAILS(read_bytes("a.npz", archive), "array 'x': it is corrupt");
  write_npz(folder / "a.npz", {{"x", npy({800})}});
  archive = test::read_file(folder / "a.npz");
  archive[archive.rfind("PK\1\2") + 27] = '\x7F';  // the top byte of the inflated size
  CHECK_FAILS(read_bytes("a.npz", archive), "cannot hold");
}

TEST_CASE("images decode and resize as in Pillow") {
  for (const std::string name : {"rgb.png", "gamma.png", "grey.png", "palette.png", "rgba.png", "deep.png",
                                 "progressive.jpg", "grey.jpg", "cmyk.jpg", "turned.jpg"}) {
    CAPTURE(name);
    CHECK(image("uint8[H, W, 3]", fixture(name)).bytes == from_pillow(name));
  }
  const fs::path rgb = fixture("rgb.png");
  CHECK(image("uint8[N, 1, H, W]", rgb).bytes == from_pillow("luma"));
  CHECK(image("uint8[N, 6, 9]", rgb).bytes == from_pillow("luma"));
  CHECK(image("uint8[N, 11, 4, 3]", rgb).bytes == from_pillow("stretched"));
  CHECK(image("uint8[N, H, W, 3]", rgb, {.size = {4, 4}, .resize = 5}).bytes == from_pillow("resized"));
  CHECK(image("uint8[N, 4, 4, 3]", rgb, {.crop = true}).bytes == from_pillow("covered"));
  CHECK(image("uint8[N, 3, 12, W]", rgb).dims == shape{1, 3, 12, 18});
  CHECK(image("float[N, num_channels, H, W]", rgb, {.resize = 4}).dims == shape{1, 3, 4, 6});
  CHECK(image("float[N, H, W, C]", rgb, {.resize = 4}).dims == shape{1, 4, 6, 3});
  CHECK(image("float16[]", rgb, {.resize = 4, .layout = image_layout::nhwc}).dims == shape{1, 4, 6, 3});
}

TEST_CASE("each EXIF orientation turns its own way") {
  const std::vector<std::vector<std::uint8_t>> expected{{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}, {6, 5, 4, 3, 2, 1},
                                                        {4, 5, 6, 1, 2, 3}, {1, 4, 2, 5, 3, 6}, {4, 1, 5, 2, 6, 3},
                                                        {6, 3, 5, 2, 4, 1}, {3, 6, 2, 5, 1, 4}};
  for (std::size_t at = 0; at < 8; ++at) CHECK(detail::upright({2, 3, 1, expected[0]}, at + 1).values == expected[at]);
}

TEST_CASE("mean and std follow the scale, in the order of the model's channels") {
  const std::vector<std::byte> pixels = from_pillow("rgb.png");
  const image_options options{.mean = {1, 2, 3}, .std = {4}, .scale = 0.5F, .bgr = true};
  const floats planes = values_of(image("float[1, 3, 6, 9]", fixture("rgb.png"), options));
  for (std::size_t at = 0; at < planes.size(); ++at) {
    const std::size_t channel = at / 54;
    const auto pixel = static_cast<float>(pixels[(at % 54 * 3) + 2 - channel]);
    CHECK(planes[at] == ((pixel / 2) - options.mean[channel]) / 4);
  }
}

TEST_CASE("images in subfolders fill a fixed batch") {
  const test::scratch_folder folder;
  fs::create_directory(folder / "cat");
  fs::create_directory(folder / "dog");
  fs::copy(fixture("rgb.png"), folder / "cat/9.PNG");
  fs::copy(fixture("turned.jpg"), folder / "cat/10.JPEG");
  fs::copy(fixture("grey.png"), folder / "dog/misnamed.jpg");
  CHECK(samples_for("float[N, 3, H, W] x", folder / "").get(1).at("x").dims == shape{1, 3, 9, 6});
  const sample_set pairs = samples_for("uint8[2, 6, 9, 3] x", folder / "");
  CHECK(pairs.count == 2);
  std::vector<std::byte> last = from_pillow("grey.png");
  std::ranges::copy(from_pillow("rgb.png"), std::back_inserter(last));
  CHECK(pairs.get(1).at("x").bytes == last);
  CHECK(pairs.get(1).at("x").dims == shape{2, 6, 9, 3});
  CHECK_FAILS(image("float[2, 3, H, W]", folder / ""), "images of one size");
}

TEST_CASE("image options that cannot apply are refused") {
  const fs::path rgb = fixture("rgb.png");
  CHECK_FAILS(image("float[N, A, H, W]", rgb), "give the layout");
  CHECK_FAILS(image("float[1, 3, 8, 3]", rgb), "give the layout");
  CHECK_FAILS(image("float[1, 4, 8, 8]", rgb), "no axis of 1 or 3 channels");
  CHECK_FAILS(image("int64[1, 8]", rgb), "needs input 'x', int64[1, 8]");
  CHECK_FAILS(image("uint8[1, 3, 8, 8]", rgb, {.mean = {1}}), "pixels as they are");
  CHECK_FAILS(image("float[1, 1, 8, 8]", rgb, {.bgr = true}), "one channel");
  CHECK_FAILS(image("float[1, 3, H, W]", rgb, {.crop = true}), "give the image size");
  CHECK_FAILS(image("float[1, 3, H, W]", rgb, {.size = {60000, 60000}}), "above the limit");
  const auto with = [&](const image_options& options) { return image("float[1, 3, 8, 8]", rgb, options); };
  CHECK_FAILS(with({.size = {8, 9}}), "float32[1, 3, 8, 8]: the image size [8, 9] does not fit");
  CHECK_FAILS(with({.size = {8}}), "not a height and a width");
  CHECK_FAILS(with({.resize = 7}), "too small to crop");
  CHECK_FAILS(with({.mean = {1, 2}}), "has 2 values");
  CHECK_FAILS(with({.std = {0}}), "not 0");
  CHECK_FAILS(with({.mean = {123, 117, 104}}), "give the pixel scale 1");
  CHECK_FAILS(with({.layout = image_layout::nhwc}), "8 channels");
}

TEST_CASE("an image that declares more than it can hold is refused") {
  const test::scratch_folder folder;
  std::string jpeg = test::read_file(fixture("grey.jpg"));
  const auto declare = [&](const char* height_and_width) {
    test::write_file(folder / "a.jpg", jpeg.replace(jpeg.find("\xFF\xC0") + 5, 4, height_and_width));
    return image("float[1, 3, 8, 8]", folder / "a.jpg");
  };
  CHECK_FAILS(declare("\x20\x01\x20\x01"), "cannot hold a height of 8193");
  CHECK_FAILS(declare("\x7F\x01\x7F\x01"), "above the limit");
}

TEST_CASE("an interlaced PNG of 16 bits is refused, not misread") {
  const test::scratch_folder folder;
  std::string png = test::read_file(fixture("deep.png"));
  png[28] = 1;
  const mz_ulong checksum = mz_crc32(0, reinterpret_cast<const unsigned char*>(&png[12]), 17);
  for (std::size_t at = 0; at < 4; ++at) png[32 - at] = static_cast<char>(checksum >> (8 * at));
  test::write_file(folder / "a.png", png);
  CHECK_FAILS(image("float[1, 3, 8, 8]", folder / "a.png"), "without interlacing");
}

TEST_CASE("a decoder needs only its token ids") {
  const std::string decoder =
      "int64[batch, n] x, int64[batch, all] attention_mask, int32[batch, n] position_ids, "
      "float16[batch, 2, seen, 4] past_key, float[2, 1, ?, 4] cache_values, bool[1] use_cache_branch";
  const test::scratch_folder folder;
  test::write_file(folder / "text.npy", npy({2, 3}, 7));
  const sample_set samples = samples_for(decoder, folder / "text.npy");
  REQUIRE(samples.count == 2);
  const sample last = samples.get(1);
  CHECK(values_of<std::int64_t>(last.at("x")) == shape{10, 11, 12});
  CHECK(values_of<std::int64_t>(last.at("attention_mask")) == shape{1, 1, 1});
  CHECK(values_of<std::int32_t>(last.at("position_ids")) == std::vector{0, 1, 2});
  CHECK(values_of<std::uint8_t>(last.at("use_cache_branch")) == std::vector<std::uint8_t>{0});
  CHECK(last.at("past_key").dims == shape{1, 2, 0, 4});
  CHECK(last.at("cache_values").dims == shape{2, 1, 0, 4});

  const std::string past = ", float[b, 2, seen, 4] past";
  CHECK(cut("int64[b, n] x, float[b, m, 8] states, int64[b, m] states_mask" + past,
            {{"x", {1, 3}}, {"states", {1, 5, 8}}}) == "1 past[1, 2, 0, 4] states[1, 5, 8] states_mask[1, 5] x[1, 3]");
  // Nothing is derived without a cache, after a full one, or for a mask that may be added or multiplied.
  CHECK_FAILS(cut("int64[b, n] x, int64[b, n] mask", {{"x", {1, 3}}}), "'mask'");
  CHECK_FAILS(cut("int64[b, n] x, int64[b, m] mask" + past, {{"x", {1, 3}}, {"past", {1, 2, 5, 4}}}), "'mask'");
  CHECK_FAILS(cut("int64[b, n] x, float[b, 1, n, m] mask" + past, {{"x", {1, 3}}}), "'mask'");
  CHECK_FAILS(cut(decoder, {{"x", {5000}}}), "save it as [samples, tokens]");
  CHECK_FAILS(cut(decoder, {{"attention_mask", {1, 3}}}), "'x'");
}
