// The Windows half of model/os.hpp. cross.sh compiles and links this; to run it, use Windows or Wine.
#include <cstdio>
#include <onnxq/model/output.hpp>

#if defined(OPTIONAL) || defined(GetMessage) || defined(ERROR) || defined(near) || defined(WIN32_LEAN_AND_MEAN)
#error "onnxq brought macros of <windows.h> with it"
#endif

#include <windows.h>  // which must agree with our declarations

using namespace onnxq::detail;
namespace fs = std::filesystem;
namespace win32 = os::win32;

static_assert(sizeof(win32::overlapped) == sizeof(OVERLAPPED));
static_assert(offsetof(win32::overlapped, offset) == offsetof(OVERLAPPED, Offset));
static_assert(sizeof(win32::by_handle_file_information) == sizeof(BY_HANDLE_FILE_INFORMATION));
static_assert(offsetof(win32::by_handle_file_information, written) ==
              offsetof(BY_HANDLE_FILE_INFORMATION, ftLastWriteTime));
static_assert(offsetof(win32::by_handle_file_information, size_high) ==
              offsetof(BY_HANDLE_FILE_INFORMATION, nFileSizeHigh));
static_assert(win32::generic_read == GENERIC_READ && win32::generic_write == GENERIC_WRITE);
static_assert(win32::file_share_read == FILE_SHARE_READ && win32::file_share_write == FILE_SHARE_WRITE &&
              win32::file_share_delete == FILE_SHARE_DELETE);
static_assert(win32::create_new == CREATE_NEW && win32::open_existing == OPEN_EXISTING);
static_assert(win32::file_flag_backup_semantics == FILE_FLAG_BACKUP_SEMANTICS);
static_assert(win32::file_attribute_directory == FILE_ATTRIBUTE_DIRECTORY && win32::file_type_disk == FILE_TYPE_DISK);
static_assert(win32::movefile_replace_existing == MOVEFILE_REPLACE_EXISTING &&
              win32::movefile_write_through == MOVEFILE_WRITE_THROUGH);
static_assert(win32::error_handle_eof == ERROR_HANDLE_EOF);

#define EXPECT(condition) ((condition) ? void() : fail("line ", __LINE__, ": " #condition))

namespace {

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

std::string text_of(const input_file& file, std::size_t offset = 0) {
  std::string text(file.size() - offset, '\0');
  file.read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

template <class Work>
bool fails_with(std::string_view message, const Work& work) try {
  work();
  return false;
} catch (const onnxq::error& cause) {
  return std::string_view(cause.what()).find(message) != std::string_view::npos;
}

}  // namespace

int main() try {
  const temporary_folder folder;
  const fs::path model = folder.path() / utf8_path("a tést 模型");
  const fs::path data = folder.path() / "data";
  EXPECT(model.filename().native() == L"a t\u00e9st \u6a21\u578b" && utf8_of(model.filename()) == "a tést 模型");
  EXPECT(fails_with("not UTF-8", [] { utf8_path("\xff"); }));
  EXPECT(fails_with("模型'", [&] { input_file{model}; }));
  EXPECT(fails_with("not a regular file", [&] { input_file{folder.path()}; }));

  for (const char* text : {"first", "second"}) write_whole_file(model, text);
  write_whole_file(data, "old");
  EXPECT(text_of(input_file(model), 2) == "cond");
  EXPECT(input_file(model).is_at(folder.path() / "." / model.filename()) && !input_file(model).is_at(data));

  constexpr std::size_t beyond_4_gib = 5'000'000'000;
  {
    output_set abandoned;
    abandoned.add(model, bytes_of("never"));
    output_set outputs;
    output_file& data_file = outputs.add(data, 0);
    data_file.write(beyond_4_gib, bytes_of("new"));
    outputs.commit_pair(outputs.add(model, bytes_of("third")), data_file, bytes_of("bridge"));
  }
  EXPECT(text_of(input_file(model)) == "third" && text_of(input_file(data), beyond_4_gib) == "new");
  EXPECT(std::distance(fs::directory_iterator(folder.path()), {}) == 2);

  const input_file shrinking(model);
  fs::resize_file(model, 1);
  EXPECT(fails_with("changed after it was loaded", [&] { text_of(shrinking); }));
  std::puts("passed");
} catch (const std::exception& cause) {
  std::puts(cause.what());
  return 1;
}
