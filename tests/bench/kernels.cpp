// Times each encode kernel on one core, on values that outgrow the caches. Prints a name and gigabytes of input a
// second on each line, first for memcpy.
#include <algorithm>
#include <cstring>
#include <ctime>
#include <functional>
#include <iostream>
#include <onnxq/kernels.hpp>
#include <random>
#include <string>
#include <vector>

namespace {

namespace detail = onnxq::detail;

constexpr std::size_t count = std::size_t{1} << 26U;

/// The best of five runs, in CPU time.
void report(const std::string& name, std::size_t bytes, const std::function<void()>& work) {
  double least = 1e9;
  for (int run = 0; run < 5; ++run) {
    const std::clock_t start = std::clock();
    work();
    least = std::min(least, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  std::cout << name << '\t' << static_cast<double>(bytes) / least / 1e9 << '\n';
}

template <class Q, class T>
void time_encode(const std::vector<T>& values, const std::string& source) {
  std::vector<typename Q::storage> codes(onnxq::storage_size<Q>(values.size()));
  report(detail::join(name_of(Q::type), source), values.size() * sizeof(T),
         [&] { onnxq::encode<Q>(values, {0.01F, 0}, codes); });
}

template <class... Qs>
void time_encodes(const std::vector<float>& values) {
  (time_encode<Qs>(values, ""), ...);
}

/// Measures and rounds blocks of 32, in tiles of 16 blocks.
void time_blocks(const std::vector<float>& values, onnxq::block_type type) {
  constexpr std::size_t columns = 16;
  const detail::block_rule rule{.format = {.type = type}, .offset_codes = true};
  const std::size_t size = rule.format.size;
  std::vector<std::uint8_t> codes(count);
  std::vector<std::uint32_t> scales(count / size);
  std::vector<std::uint8_t> zero_points(count / size);
  report(detail::join(name_of(type), " in blocks"), count * sizeof(float), [&] {
    for (std::size_t at = 0; at < count; at += size * columns) {
      detail::dispatch([&](auto kernels) {
        kernels.encode_blocks(&values[at], columns, rule, nullptr, &codes[at], columns, &scales[at / size],
                              &zero_points[at / size]);
      });
    }
  });
}

}  // namespace

int main() try {
  using namespace onnxq;
  constexpr std::size_t period = 65536;
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  std::vector<float16> halves(count);
  for (std::size_t at = 0; at < count; ++at) {
    values[at] = at < period ? normal(random) : values[at - period];
    halves[at] = at < period ? float16::from(values[at]) : halves[at - period];
  }
  std::vector<float> copy(count);
  report("memcpy", count * sizeof(float), [&] { std::memcpy(copy.data(), values.data(), count * sizeof(float)); });
  time_encodes<int8, uint8, int4, uint4, int16, uint16, int32, float8_e4m3fn, float8_e4m3fnuz, float8_e5m2,
               float8_e5m2fnuz>(values);
  time_encode<int8>(halves, " from float16");
  for (int type = 0; type <= static_cast<int>(block_type::fp4); ++type)
    time_blocks(values, static_cast<block_type>(type));
  return copy == values ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
