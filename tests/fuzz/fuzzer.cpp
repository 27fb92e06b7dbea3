// libFuzzer's entry points. ONNXQ_FUZZ names the harness: they share one program, as they share most of its code.
#include "fuzz/harnesses.hpp"
#include "fuzz/mutate.hpp"

extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t room);

namespace {

fuzz::harness chosen() {
  static const char* const name = std::getenv("ONNXQ_FUZZ");  // NOLINT(concurrency-mt-unsafe)
  return onnxq::value_named(fuzz::harnesses, name != nullptr ? name : "");
}

/// Returns the size written to `out`, which is 0 if there was no well-formed change to make.
std::size_t write_mutant(fuzz::mutator& change, const std::string& file, const std::string& donor,
                         std::span<char> out) {
  if (chosen() == fuzz::run_samples) return 0;
  const std::string mutant = chosen() == fuzz::run_model ? change.model(file, donor) : change.json(file, donor);
  return mutant.size() <= out.size() ? mutant.copy(out.data(), mutant.size()) : 0;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const fuzz::harness run = chosen();
  try {
    run({data, size});
  } catch (const onnxq::error& refusal) {
    const std::string_view message = refusal.what();
    fuzz::require(onnxq::printable(message) == message, "a message has control characters");
  }
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t room, unsigned seed) {
  fuzz::mutator change(seed);
  const std::string file(data, size);
  const std::size_t written = change.below(4) == 0 ? 0 : write_mutant(change, file, file, {data, room});
  return written > 0 ? written : LLVMFuzzerMutate(data, size, room);
}

extern "C" std::size_t LLVMFuzzerCustomCrossOver(const char* data, std::size_t size, const char* donor,
                                                 std::size_t donor_size, char* out, std::size_t room, unsigned seed) {
  fuzz::mutator change(seed);
  return write_mutant(change, {data, size}, {donor, donor_size}, {out, room});
}
