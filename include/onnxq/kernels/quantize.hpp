// Quantizes whole tensors on all cores: streamed from a reader to sinks, or in memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "onnxq/kernels/codec.hpp"
#include "onnxq/kernels/tiler.hpp"

namespace onnxq {
namespace detail {

/// Where the parts of a quantized tensor go. Those for parameters may be empty.
struct quantized_sinks {
  byte_sink codes;
  byte_sink scales;
  byte_sink zero_points;
};

/// Calls `visit` with the ranges of all groups, in no particular order and one call at a time.
inline void measure_stream(const float_reader& read, const grouping& groups, std::size_t threads,
                           const std::function<void(std::size_t group, const value_range&)>& visit) {
  std::mutex mutex;
  const tiler::solver collect = [&](std::size_t group, std::span<const value_range> ranges, float*, std::int32_t*) {
    const std::scoped_lock lock(mutex);
    for (const value_range& range : ranges) visit(group++, range);
  };
  tiler(read, groups, collect, nullptr, default_tile).run(threads);
}

/// Measures each group, lets `format` choose its parameters unless they are `known`, and encodes it.
inline void quantize_stream(const float_reader& read, const grouping& groups, const scheme& format,
                            const quantized_sinks& sinks, std::size_t threads, std::span<const quant_params> known = {},
                            std::size_t tile = default_tile) {
  code_writer codes(sinks.codes, format.type(), groups.size());
  code_writer zero_point_codes(sinks.zero_points, format.type(), groups.groups());
  const tiler::solver solve = [&](std::size_t first, std::span<const value_range> ranges, float* scales,
                                  std::int32_t* zero_points) {
    if (known.empty()) format.solve(ranges, scales, zero_points);
    for (std::size_t at = 0; !known.empty() && at < ranges.size(); ++at) {
      scales[at] = known[first + at].scale;
      zero_points[at] = known[first + at].zero_point;
    }
    if (sinks.scales) sinks.scales(first * sizeof(float), std::as_bytes(std::span(scales, ranges.size())));
    if (!sinks.zero_points) return;
    std::vector<std::byte> stored(ranges.size() * format.code_size());
    format.store({zero_points, ranges.size()}, stored.data());
    zero_point_codes.write(first, ranges.size(), stored.data());
  };
  const tiler::encoder encoder{format, codes};
  tiler(read, groups, solve, &encoder, tile).run(threads);
}

/// Encodes `count` values with parameters that are already known.
inline void encode_stream(const float_reader& read, std::size_t count, const scheme& format, quant_params params,
                          const byte_sink& sink, std::size_t threads) {
  code_writer writer(sink, format.type(), count);
  std::vector<buffer<float>> values(threads);
  std::vector<buffer<std::byte>> codes(threads);
  parallel_for(divide_up(count, default_tile), threads, [&](std::size_t index, std::size_t worker) {
    const std::size_t first = index * default_tile;
    const std::size_t size = std::min(default_tile, count - first);
    std::byte* out = codes[worker].reserve(size * format.code_size());
    format.encode(read(first, size, values[worker].reserve(size)), 1, size, false, &params.scale, &params.zero_point,
                  out);
    writer.write(first, size, out);
  });
}

inline byte_sink memory_sink(void* start) {
  return [start](std::size_t offset, std::span<const std::byte> bytes) {
    std::memcpy(static_cast<std::byte*>(start) + offset, bytes.data(), bytes.size());
  };
}

}  // namespace detail

/// The inputs of a DequantizeLinear, laid out as ONNX stores them.
template <quant_type Q>
struct quantized_values {
  std::vector<typename Q::storage> codes;
  std::vector<float> scales;
  std::vector<typename Q::storage> zero_points;
};

/// Quantizes `values`, giving each group its own parameters. `threads` = 0 uses every core; the result does not
/// depend on it. Throws if a value is NaN or infinite.
template <float_range R, policy P>
quantized_values<typename P::type> quantize_values(const R& values, const grouping& groups, const P& rule,
                                                   std::size_t threads = 0) {
  using Q = typename P::type;
  if (std::size(values) != groups.size())
    detail::fail("the grouping has ", groups.size(), " values, not ", std::size(values));
  quantized_values<Q> result;
  result.codes.resize(storage_size<Q>(groups.size()));
  result.scales.resize(groups.groups());
  result.zero_points.resize(storage_size<Q>(groups.groups()));
  const auto read = [&](std::size_t first, std::size_t count, float* scratch) {
    return detail::as_floats(std::data(values) + first, count, scratch);
  };
  const detail::quantized_sinks sinks{detail::memory_sink(result.codes.data()),
                                      detail::memory_sink(result.scales.data()),
                                      detail::memory_sink(result.zero_points.data())};
  try {
    detail::quantize_stream(read, groups, rule, sinks, detail::thread_count(threads));
  } catch (const detail::non_finite_error& cause) {
    detail::fail("the tensor ", cause.what());
  }
  return result;
}

}  // namespace onnxq
