// The types that weight-only quantization stores blocks of weights in.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "onnxq/math/quant_types.hpp"

namespace onnxq {

/// Signed integers are symmetric. Unsigned ones have a zero point for each block.
enum class block_type : std::uint8_t { int2, uint2, int4, uint4, int8, uint8, float8_e4m3fn, nf4, fp4 };

// Tags for the types that exist in blocks only.
struct int2 {};
struct uint2 {};
/// The 4-bit types of bitsandbytes: the quantiles of a normal distribution, and a float.
struct nf4 {};
struct fp4 {};

/// The block type of a tag, if it has one.
template <class Q>
inline constexpr std::optional<block_type> block_type_of = {};
// clang-format off
template <> inline constexpr std::optional<block_type> block_type_of<int2> = block_type::int2;
template <> inline constexpr std::optional<block_type> block_type_of<uint2> = block_type::uint2;
template <> inline constexpr std::optional<block_type> block_type_of<int4> = block_type::int4;
template <> inline constexpr std::optional<block_type> block_type_of<uint4> = block_type::uint4;
template <> inline constexpr std::optional<block_type> block_type_of<int8> = block_type::int8;
template <> inline constexpr std::optional<block_type> block_type_of<uint8> = block_type::uint8;
template <> inline constexpr std::optional<block_type> block_type_of<float8_e4m3fn> = block_type::float8_e4m3fn;
template <> inline constexpr std::optional<block_type> block_type_of<nf4> = block_type::nf4;
template <> inline constexpr std::optional<block_type> block_type_of<fp4> = block_type::fp4;
// clang-format on

inline constexpr std::size_t least_block = 16;
inline constexpr std::size_t largest_block = 256;

/// `size` consecutive weights of one output share a scale. It is a power of two from 16 to 256.
struct block_format {
  block_type type = block_type::uint4;
  std::size_t size = 32;

  friend bool operator==(const block_format&, const block_format&) = default;
};

namespace detail {

/// value = level * scale, with the levels in ascending order.
struct codebook {
  std::array<float, 16> levels;
  std::array<float, 16> codes;
  /// Halfway between each level and the next.
  std::array<float, 16> borders = [this] {
    std::array<float, 16> middles{};
    for (std::size_t at = 0; at + 1 < middles.size(); ++at) middles[at] = (levels[at] + levels[at + 1]) / 2;
    return middles;
  }();
};

inline constexpr codebook nf4_codebook{
    {-1, -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0, 0.0795803F, 0.1609302F,
     0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1},
    {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}};

inline constexpr codebook fp4_codebook{{-1, -8 / 12.F, -6 / 12.F, -4 / 12.F, -3 / 12.F, -2 / 12.F, -1 / 192.F, 0, 0,
                                        1 / 192.F, 2 / 12.F, 3 / 12.F, 4 / 12.F, 6 / 12.F, 8 / 12.F, 1},
                                       {11, 10, 13, 12, 15, 14, 9, 0, 0, 1, 6, 7, 4, 5, 2, 3}};

/// The values that the codes of a block stand for, before its scale.
enum class block_grid : std::uint8_t { symmetric, asymmetric, float8, codebook };

struct block_facts {
  std::string_view name;
  std::size_t bits;
  block_grid grid;
  /// The ONNX type of its codes, if DequantizeLinear takes them.
  element_type element = element_type::undefined;
  const codebook* book = nullptr;
};

constexpr block_facts facts_of(block_type type) {
  constexpr auto table = std::to_array<block_facts>({
      {"int2", 2, block_grid::symmetric},
      {"uint2", 2, block_grid::asymmetric},
      {"int4", 4, block_grid::symmetric, int4::type},
      {"uint4", 4, block_grid::asymmetric, uint4::type},
      {"int8", 8, block_grid::symmetric, int8::type},
      {"uint8", 8, block_grid::asymmetric, uint8::type},
      {"float8_e4m3fn", 8, block_grid::float8, float8_e4m3fn::type},
      {"nf4", 4, block_grid::codebook, element_type::undefined, &nf4_codebook},
      {"fp4", 4, block_grid::codebook, element_type::undefined, &fp4_codebook},
  });
  return table.at(static_cast<std::size_t>(type));
}

/// How the kernel encodes a block.
struct block_rule {
  block_format format;
  /// Search for the parameters with the least squared error, in place of spanning the block's range.
  bool search = false;
  /// Scales are float16.
  bool half_scales = false;
  /// For symmetric integers: codes count from the lowest level, and a scale may be negative, so that the value of
  /// greatest magnitude gets the longer side of the grid. Otherwise they are two's complement, with positive scales.
  bool offset_codes = false;
};

}  // namespace detail

constexpr std::string_view name_of(block_type type) { return detail::facts_of(type).name; }
constexpr std::size_t bits_of(block_type type) { return detail::facts_of(type).bits; }
constexpr bool has_zero_points(block_type type) {
  return detail::facts_of(type).grid == detail::block_grid::asymmetric;
}

/// The integer type of 2, 4 or 8 bits.
constexpr block_type integer_blocks(std::size_t bits, bool zero_points) {
  if (bits == 2) return zero_points ? block_type::uint2 : block_type::int2;
  if (bits == 4) return zero_points ? block_type::uint4 : block_type::int4;
  return zero_points ? block_type::uint8 : block_type::int8;
}

}  // namespace onnxq
