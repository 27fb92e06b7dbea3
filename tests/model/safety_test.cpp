// Nothing is lost to a kill, a signal, a full disk, a careless output name, a changing input or a cancellation.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <onnxq/onnxruntime.hpp>
#include <onnxq/samples.hpp>
#include <set>
#include <sstream>

#include "support/models.hpp"

using namespace onnxq;
namespace fs = std::filesystem;

namespace {

// NOLINTBEGIN(concurrency-mt-unsafe)

/// A folder with the perceptron as in.onnx and in.onnx.data, a sample in data/, and an empty TMPDIR.
class safety_fixture {
 public:
  safety_fixture() {
    load(test::perceptron()).save(folder / "in.onnx", {.external_data = true});
    fs::create_directory(folder / "data");
    write_sample(folder / "data/input_0.pb", 0);
    if (const char* old = std::getenv("TMPDIR")) old_temporary_ = old;
    ::setenv("TMPDIR", (temporary / "").c_str(), 1);
  }
  safety_fixture(const safety_fixture&) = delete;
  safety_fixture& operator=(const safety_fixture&) = delete;
  ~safety_fixture() { old_temporary_ ? ::setenv("TMPDIR", old_temporary_->c_str(), 1) : ::unsetenv("TMPDIR"); }

  static void write_sample(const fs::path& path, unsigned index) {
    const onnxq::array given = test::random_samples(test::perceptron()).at(index).at("x");
    proto::TensorProto stored;
    stored.set_data_type(proto::TensorProto::FLOAT);
    stored.mutable_dims()->Add(given.dims.begin(), given.dims.end());
    stored.set_raw_data(given.bytes.data(), given.bytes.size());
    test::write_file(path, stored.SerializeAsString());
  }

  /// Runs the command, and returns its exit status or minus the signal that ended it. From its first output file on,
  /// it is stopped before each system call of its main thread, for `pause`.
  int run(const std::string& line, const std::function<void(pid_t)>& pause = [](pid_t) {}) {
    const pid_t child = start(line);
    bool writing = false;
    for (int status = 0; ::waitpid(child, &status, 0) == child;) {
      if (!WIFSTOPPED(status)) {
        said = test::read_file(logs_ / "said");
        return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
      }
      const long signal = WSTOPSIG(status);
      if (signal == SIGTRAP) ::ptrace(PTRACE_SETOPTIONS, child, 0L, long{PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL});
      __ptrace_syscall_info call{};
      ::ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof(call), &call);
      if (call.op == PTRACE_SYSCALL_INFO_ENTRY) {
        writing = writing || call.entry.nr == SYS_fallocate;
        if (writing && call.entry.nr != SYS_exit_group) pause(child);
      }
      ::ptrace(PTRACE_SYSCALL, child, 0L, (signal & 0x7F) == SIGTRAP ? 0L : signal);
    }
    throw std::runtime_error("cannot wait for the command");
  }

  /// The model with its weights, or why it does not load.
  [[nodiscard]] std::string whole(const std::string& name) const {
    try {
      return load(folder / name).to_proto(1).SerializeAsString();
    } catch (const error& cause) {
      return cause.what();
    }
  }

  [[nodiscard]] std::map<fs::path, std::string> contents() const {
    std::map<fs::path, std::string> all;
    for (const auto& entry : fs::recursive_directory_iterator(folder / "")) {
      if (entry.is_regular_file()) all[entry.path()] = test::read_file(entry.path());
    }
    return all;
  }

  void restore(const std::map<fs::path, std::string>& all) const {
    for (const auto& [path, bytes] : contents()) fs::remove(path);
    for (const auto& [path, bytes] : all) test::write_file(path, bytes);
  }

  test::scratch_folder folder, temporary;
  /// What the last command printed.
  std::string said;
  rlim_t largest_file = RLIM_INFINITY;
  /// The command meets a file system without unnamed files and hard links.
  bool like_fat = false;

 private:
  static bool refuse_links() {
#ifdef SYS_link
    constexpr unsigned link_call = SYS_link;
#else
    constexpr unsigned link_call = SYS_linkat;
#endif
    auto program = std::to_array<sock_filter>(
        {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)), BPF_JUMP(BPF_JMP | BPF_JEQ, link_call, 4, 0),
         BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_linkat, 3, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_openat, 0, 3),
         BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
         BPF_JUMP(BPF_JMP | BPF_JSET, O_TMPFILE & ~O_DIRECTORY, 0, 1),
         BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EOPNOTSUPP), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)});
    const sock_fprog filter{program.size(), program.data()};
    return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
  }

  [[nodiscard]] pid_t start(const std::string& line) const {
    // LeakSanitizer cannot run in a traced process.
    std::vector<std::string> words{ONNXQ_COMMAND};
    std::string no_leaks = "ASAN_OPTIONS=detect_leaks=0";
    std::string where = "TMPDIR=" + (temporary / "").string();
    const std::array<char*, 3> environment{no_leaks.data(), where.data(), nullptr};
    std::istringstream split(line);
    for (std::string word; split >> word;) words.push_back(word);
    std::vector<char*> arguments(words.size() + 1);
    std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
    const fs::path home = folder / "";
    const fs::path log = logs_ / "said";
    const rlimit limit{largest_file, largest_file};
    if (const pid_t child = ::fork(); child != 0) return child;
    const int out = ::creat(log.c_str(), 0600);
    std::signal(SIGINT, SIG_DFL);  // a shell ignores it for jobs in the background
    if (::dup2(out, 1) == 1 && ::dup2(out, 2) == 2 && ::chdir(home.c_str()) == 0 &&
        (largest_file == RLIM_INFINITY || ::setrlimit(RLIMIT_FSIZE, &limit) == 0) && (!like_fat || refuse_links()) &&
        ::ptrace(PTRACE_TRACEME, 0, 0L, 0L) == 0)
      ::execve(arguments[0], arguments.data(), environment.data());
    ::_exit(127);
  }

  test::scratch_folder logs_;
  std::optional<std::string> old_temporary_;
};

// NOLINTEND(concurrency-mt-unsafe)

const std::string writes_pair = "dynamic in.onnx -o öut.onnx --external-data --threads 1 -q ";

/// One MatMul, whose weight takes several heartbeats to read.
model one_large_weight() {
  auto whole = test::make_model("g (float[1, 2048] x, float[2048, 1] w) => (float[1, N] y) { y = MatMul(x, w) }");
  auto& weight = test::initializer(whole, "w");
  const std::string column = weight.raw_data();
  weight.set_dims(1, 2560);
  for (int count = 1; count < weight.dims(1); ++count) weight.mutable_raw_data()->append(column);
  return load(std::move(whole));
}

}  // namespace

TEST_CASE_FIXTURE(safety_fixture, "before every system call, the output is the old model or the new, with its data") {
  std::string earlier = writes_pair + "--per-tensor";
  SUBCASE("a pair replaces a pair") {}
  SUBCASE("without links") { like_fat = true; }
  SUBCASE("a pair replaces one file") { earlier = "dynamic in.onnx -o öut.onnx --per-tensor"; }
  SUBCASE("there was none") { earlier = "--version"; }
  REQUIRE(run(earlier) == 0);
  std::vector<std::string> states{whole("öut.onnx")};
  std::set<std::string> model_files;
  const test::feeds inputs = test::random_feeds(test::perceptron(), 1);
  const auto expected = test::run(test::perceptron(), inputs);
  REQUIRE(run(writes_pair, [&](pid_t) {
            if (const std::string now = whole("öut.onnx"); now != states.back()) states.push_back(now);
            if (fs::exists(folder / "öut.onnx") && model_files.insert(test::read_file(folder / "öut.onnx")).second)
              CHECK(test::sqnr(expected, test::run_file(folder / "öut.onnx", inputs)) > 25);
          }) == 0);
  REQUIRE(states.size() == 2);
  CHECK((states[1] == test::quantized(test::perceptron()).model.SerializeAsString()));
  CHECK(model_files.size() == (earlier == "--version" ? 1 : 3));
  CHECK(folder.files() == std::vector<std::string>{"data", "in.onnx", "in.onnx.data", "öut.onnx", "öut.onnx.data"});
  CHECK(fs::hard_link_count(folder / "öut.onnx.data") == 1);  // or ONNX refuses it
}

TEST_CASE_FIXTURE(safety_fixture, "a signal leaves the old output or the new, and only a kill leaves more") {
  SUBCASE("with links") {}
  SUBCASE("without links") { like_fat = true; }
  const std::string line = writes_pair + "--save-recipe recipe.json ";
  REQUIRE(run(line + "--per-tensor") == 0);
  const auto before = contents();
  const auto names = folder.files();
  std::map<std::string, std::set<int>> outcomes{{whole("öut.onnx"), {}}};
  std::size_t moments = 0;
  REQUIRE(run(line, [&](pid_t) { ++moments; }) == 0);
  outcomes[whole("öut.onnx")];
  const std::set recipes{before.at(folder / "recipe.json"), test::read_file(folder / "recipe.json")};

  for (std::size_t moment = 0; moment < moments; moment += 2) {
    const int signal = std::array{SIGINT, SIGTERM, SIGKILL}.at(moment % 3);
    INFO("signal ", signal, " at system call ", moment);
    restore(before);
    std::size_t count = 0;
    const int status = run(line, [&](pid_t child) {
      if (count++ == moment) ::kill(child, signal);
    });
    if (count <= moment) continue;  // the allocator's calls vary
    CHECK(status == -signal);
    outcomes[whole("öut.onnx")].insert(signal);
    CHECK(recipes.contains(test::read_file(folder / "recipe.json")));
    if (signal != SIGKILL) CHECK(folder.files() == names);
  }
  REQUIRE(outcomes.size() == 2);
  for (const auto& outcome : outcomes) CHECK(outcome.second.size() == 3);
}

TEST_CASE_FIXTURE(safety_fixture, "an output has no name while it is written, where the file system allows") {
  detail::open_file trial("");
  const bool allows = trial.adopt(detail::os::create_unnamed(folder / "", {}));
  const std::size_t before = folder.files().size();
  const auto look = [&](std::size_t, std::size_t) { CHECK(folder.files().size() == before + (allows ? 0 : 2)); };
  load(folder / "in.onnx").save(folder / "out.onnx", {.external_data = true, .threads = 1, .progress = look});

  detail::spool kept;
  kept.add(test::random_samples(test::perceptron()).front());
  CHECK(temporary.files().empty());
}

TEST_CASE_FIXTURE(safety_fixture, "a full temporary folder is named, with the way to choose another") {
  detail::spool kept;
  const onnxq::sample values = test::random_samples(test::perceptron()).front();
  rlimit usual{};
  REQUIRE(::getrlimit(RLIMIT_FSIZE, &usual) == 0);
  const rlimit none{0, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  std::string message;
  ::setrlimit(RLIMIT_FSIZE, &none);
  try {
    kept.add(values);
  } catch (const error& cause) {
    message = cause.what();
  }
  ::setrlimit(RLIMIT_FSIZE, &usual);
  (void)std::signal(SIGXFSZ, handler);
  CHECK(message == doctest::Contains("a tést' (set TMPDIR to another folder): cannot write"));
}

TEST_CASE_FIXTURE(safety_fixture, "a full disk is an error that leaves every file as it was") {
  const std::vector<std::string> lines{writes_pair,
                                       "weights in.onnx -o q4.onnx",
                                       "static in.onnx -o static.onnx --data data",
                                       "calibrate in.onnx --data data -o stats.json",
                                       "merge stats.json -o merged.json",
                                       "compare in.onnx öut.onnx --data data --runs 0 -q --html page.html"};
  for (const std::string& line : lines) REQUIRE(run(line) == 0);
  const auto before = contents();
  largest_file = 300;
  for (const std::string& line : lines) {
    CAPTURE(line);
    CHECK(run(line) == 1);
    CHECK(said == doctest::Contains("File too large"));
    CHECK((contents() == before));
    CHECK(temporary.files().empty());
  }
}

TEST_CASE_FIXTURE(safety_fixture, "no output replaces an input, by any name") {
  REQUIRE(run("calibrate in.onnx --data data -o calibration.cache") == 0);
  REQUIRE(run("dynamic in.onnx -o out.onnx --external-data --save-recipe recipe.json") == 0);
  fs::copy_file(folder / "in.onnx", folder / "copy.onnx");
  fs::create_symlink("in.onnx", folder / "soft.onnx");
  fs::create_symlink("in.onnx.data", folder / "linked.onnx.data");
  fs::create_hard_link(folder / "in.onnx", folder / "hard.onnx");
  fs::create_directory_symlink(".", folder / "here");
  fs::create_directory(folder / "links.onnx.d");
  fs::create_symlink("../data/input_0.pb", folder / "links.onnx.d/input_0.pb");
  const auto before = contents();
  for (const std::string line : {
           "dynamic in.onnx -o soft.onnx",
           "dynamic soft.onnx -o in.onnx",
           "weights in.onnx -o hard.onnx",
           "weights in.onnx -o here/in.onnx.data",
           "dynamic in.onnx -o linked.onnx --external-data",
           "dynamic copy.onnx -o in.onnx --external-data",
           "dynamic in.onnx -o recipe.json --recipe here/recipe.json",
           "dynamic in.onnx --dry-run --save-recipe in.onnx.data",
           "dynamic in.onnx -o new.onnx --save-recipe here/new.onnx.data",
           "static in.onnx -o new.onnx --stats calibration.cache --save-recipe calibration.cache",
           "static in.onnx -o data/input_0.pb --data links.onnx.d",
           "calibrate in.onnx -o links.onnx.d/input_0.pb --data links.onnx.d",
           "compare in.onnx out.onnx --data data --html out.onnx.data",
           "tensorrt-tables calibration.cache -o here",
       }) {
    CAPTURE(line);
    CHECK(run(line) == 1);
    CHECK(said == doctest::Contains("would destroy"));
  }
  CHECK_FAILS(quantize(load(folder / "copy.onnx"), dynamic_recipe()).save(folder / "in.onnx", {.external_data = true}),
              "would destroy");
  CHECK((contents() == before));
}

TEST_CASE_FIXTURE(safety_fixture, "an input that shrinks while ONNX Runtime runs it is an error") {
  const auto samples = test::random_samples(test::perceptron());
  const ort_runner engine("cpu", 1);
  std::string victim;
  SUBCASE("the data") { victim = "in.onnx.data"; }
  SUBCASE("the graph") { victim = "in.onnx"; }
  const auto before = contents();
  const auto refuses = [&](std::size_t step, const auto& call) {
    restore(before);
    const auto shrink = [&](std::size_t done, std::size_t) {
      if (done >= step) fs::resize_file(folder / victim, 0);
    };
    CHECK_FAILS(call(load(folder / "in.onnx"), shrink), (victim + "' changed after it was loaded").c_str());
  };
  refuses(1, [&](const model& in, const auto& shrink) {
    calibrate(in, static_recipe(), engine, samples, {.progress = shrink});
  });
  refuses(1, [&](const model& in, const auto& shrink) {
    const auto staged = [&](std::string_view, std::size_t done, std::size_t total) { shrink(done, total); };
    quantize(in, static_recipe(), engine, samples, {.progress = staged}).save(folder / "out.onnx");
  });
  refuses(samples.size() + 1, [&](const model& in, const auto& shrink) {
    compare(in, quantize(in, dynamic_recipe()), engine, samples, {.timed_runs = 0, .progress = shrink});
  });
  refuses(1, [&](const model& in, const auto& shrink) { in.save(folder / "out.onnx", {.progress = shrink}); });
  CHECK_FALSE(fs::exists(folder / "out.onnx"));
}

TEST_CASE_FIXTURE(safety_fixture, "a sample that is replaced between two passes is an error") {
  const sample_set samples = read_samples(load(folder / "in.onnx"), folder / "data");
  CHECK(samples.get(0).contains("x"));
  write_sample(folder / "new", 0);
  fs::rename(folder / "new", folder / "data/input_0.pb");
  CHECK_FAILS(samples.get(0), "input_0.pb' changed after it was loaded");
}

TEST_CASE_FIXTURE(safety_fixture, "every long call can be cancelled within one tensor, and cleans up") {
  struct stop {};
  const model source = one_large_weight();
  const std::vector<sample> samples{{{"x", array::of(element_type::float32, {1, 2048}, std::vector(2048, 1.0F))}}};
  const ort_runner engine("cpu", 1);
  const auto before = folder.files();
  std::size_t calls = 0;
  std::size_t copies = 0;
  const auto cancel = [&](std::size_t done, std::size_t) {
    calls += 1 + done;
    copies = temporary.files().size();
    throw stop();
  };
  // Each is stopped before it has any progress to tell: while it measures the weight, or copies it for the runtime.
  SUBCASE("save") {
    const auto result = quantize(source, dynamic_recipe(asymmetric<uint8>{}, asymmetric<uint8>{}, per_tensor));
    CHECK_THROWS_AS(result.save(folder / "out.onnx", {.external_data = true, .threads = 2, .progress = cancel}), stop);
  }
  SUBCASE("quantize with statistics") {
    statistics ranges;
    for (const char* name : {"x", "y"}) ranges.set_range(name, -1, 1);
    CHECK_THROWS_AS(quantize(source, static_recipe(), ranges, 2, cancel), stop);
  }
  SUBCASE("with a runtime") {
    const auto staged = [&](std::string_view, std::size_t done, std::size_t total) { cancel(done, total); };
    SUBCASE("calibrate") {
      CHECK_THROWS_AS(calibrate(source, static_recipe(), engine, samples, {.progress = cancel}), stop);
    }
    SUBCASE("quantize") {
      CHECK_THROWS_AS(quantize(source, static_recipe(), engine, samples, {.progress = staged}), stop);
    }
    SUBCASE("compare") { CHECK_THROWS_AS(compare(source, source, engine, samples, {.progress = cancel}), stop); }
    CHECK(copies == 1);
  }
  CHECK(calls == 1);
  CHECK(temporary.files().empty());
  CHECK(folder.files() == before);
}

TEST_CASE("a cancellation reaches every thread, and no pass can swallow it") {
  const progress_callback cancel = [](std::size_t, std::size_t) { throw std::range_error("stop"); };
  std::atomic<int> started = 0;
  std::atomic<int> stopped = 0;
  const auto stubborn = [&](std::size_t, std::size_t) {
    for (++started; started < 2;) std::this_thread::yield();
    try {
      detail::heartbeat::count(detail::heartbeat::interval);
    } catch (const std::exception&) {
      ++stopped;
    }
  };
  const auto work = [&](const progress_callback&) { return detail::parallel_for(2, 2, stubborn), 0; };
  CHECK_THROWS_AS(detail::cancellable(cancel, {0, 0}, work), std::range_error);
  CHECK(stopped == 2);
}
