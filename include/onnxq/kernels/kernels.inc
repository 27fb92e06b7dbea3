// The SIMD kernels, written once and compiled for every target.
//
// A row that is no multiple of the vector width ends on a vector that overlaps the one before it, wherever doing a
// value twice is harmless. The vector of a shorter row reaches into the rows after it, which are done later, and
// only what is left of them all takes the scalar reference. No pointer need be aligned.

using f32_tag = hn::ScalableTag<float>;
using i32_tag = hn::RebindToSigned<f32_tag>;
using u32_tag = hn::RebindToUnsigned<f32_tag>;
using f32_vec = hn::Vec<f32_tag>;
using i32_vec = hn::Vec<i32_tag>;
inline constexpr std::size_t lanes = hn::MaxLanes(f32_tag{});

inline f32_vec floats(float value) { return hn::Set(f32_tag{}, value); }
inline i32_vec ints(std::int32_t value) { return hn::Set(i32_tag{}, value); }
inline i32_vec bit_field(std::uint32_t value) { return ints(static_cast<std::int32_t>(value)); }
inline f32_vec load(const float* from) { return hn::LoadU(f32_tag{}, from); }

/// Where the vector after the one at `at` starts in a row of `count`; `count` when the row is done.
inline std::size_t next_vector(std::size_t at, std::size_t count, std::size_t width = lanes) {
  return at + width >= count ? count : std::min(at + width, count - width);
}

template <class Code>
i32_vec load_codes(const Code* from) {
  const auto narrow = hn::LoadU(hn::Rebind<Code, f32_tag>{}, from);
  if constexpr (sizeof(Code) == 4) {
    return narrow;
  } else {
    return hn::PromoteTo(i32_tag{}, narrow);
  }
}

template <class Code>
void store_codes(i32_vec codes, Code* to) {
  const hn::Rebind<Code, f32_tag> narrow;
  if constexpr (sizeof(Code) == 4) {
    hn::StoreU(codes, narrow, to);
  } else {
    const auto low_bits = hn::TruncateTo(hn::RebindToUnsigned<decltype(narrow)>{}, hn::BitCast(u32_tag{}, codes));
    hn::StoreU(hn::BitCast(narrow, low_bits), narrow, to);
  }
}

/// How the bits of a normal float32 map to a narrower format: drop `shift` mantissa bits and subtract `rebias`.
template <float_format Format>
struct narrowing {
  static constexpr int shift = 23 - static_cast<int>(Format.mantissa_bits);
  static constexpr std::int32_t rebias = (127 - Format.bias) * (1 << 23);
  static constexpr std::int32_t first_normal = 1 << Format.mantissa_bits;
  static constexpr float largest = std::bit_cast<float>((static_cast<std::int32_t>(Format.largest) << shift) + rebias);
  static constexpr float least_normal = std::bit_cast<float>(rebias + (1 << 23));
  static constexpr float subnormal_step = least_normal / first_normal;
};

template <float_format Format>
i32_vec to_minifloat(f32_vec values) {
  using map = narrowing<Format>;
  const f32_vec magnitude = hn::Min(hn::Abs(values), floats(map::largest));
  const i32_vec bits = hn::BitCast(i32_tag{}, magnitude);
  // Adding just under half a step, plus the lowest kept bit, rounds ties to even.
  const i32_vec odd = hn::And(hn::ShiftRight<map::shift>(bits), ints(1));
  const i32_vec rounded = hn::Add(hn::Add(bits, ints((1 << (map::shift - 1)) - 1 - map::rebias)), odd);
  const i32_vec subnormal = hn::NearestInt(hn::Mul(magnitude, floats(1 / map::subnormal_step)));
  const auto is_subnormal = hn::RebindMask(i32_tag{}, hn::Lt(magnitude, floats(map::least_normal)));
  const i32_vec code = hn::IfThenElse(is_subnormal, subnormal, hn::ShiftRight<map::shift>(rounded));
  i32_vec sign = hn::And(hn::ShiftRight<31>(hn::BitCast(i32_tag{}, values)), bit_field(Format.sign()));
  if constexpr (!Format.has_negative_zero()) sign = hn::IfThenZeroElse(hn::Eq(code, ints(0)), sign);
  return hn::IfThenElse(hn::RebindMask(i32_tag{}, hn::IsNaN(values)), bit_field(Format.nan), hn::Or(code, sign));
}

template <float_format Format>
f32_vec from_minifloat(i32_vec codes) {
  using map = narrowing<Format>;
  const i32_vec magnitude = hn::And(codes, bit_field(Format.sign() - 1));
  const f32_vec subnormal = hn::Mul(hn::ConvertTo(f32_tag{}, magnitude), floats(map::subnormal_step));
  i32_vec bits = hn::Add(hn::ShiftLeft<map::shift>(magnitude), ints(map::rebias));
  bits = hn::IfThenElse(hn::Lt(magnitude, ints(map::first_normal)), hn::BitCast(i32_tag{}, subnormal), bits);
  if constexpr (Format.has_infinity) {
    bits = hn::IfThenElse(hn::Gt(magnitude, bit_field(Format.largest)), ints(0x7F800000), bits);
  }
  bits = hn::Or(bits, hn::ShiftLeft<32 - static_cast<int>(Format.bits)>(hn::Xor(codes, magnitude)));
  const auto is_nan = hn::Or(hn::Gt(magnitude, bit_field(Format.largest + (Format.has_infinity ? 1 : 0))),
                             hn::Eq(codes, bit_field(Format.nan)));
  return hn::BitCast(f32_tag{}, hn::IfThenElse(is_nan, ints(0x7FC00000), bits));
}

template <quant_type Q>
i32_vec to_codes(f32_vec values, f32_vec scale, i32_vec zero_point, code_range codes) {
  const f32_vec quotient = hn::Div(values, scale);
  if constexpr (float8_type<Q>) {
    return to_minifloat<Q::format>(quotient);
  } else {
    // Min and Max treat NaN differently on x86 and Arm, so it goes first.
    const f32_vec steps = hn::IfThenZeroElse(hn::IsNaN(quotient), quotient);
    // The bound keeps the conversion defined, and the sum with a 16-bit zero point inside int32.
    constexpr float bound = Q::bits < 32 ? 0x1p24F : 0x1p31F;
    const i32_vec rounded = hn::NearestInt(hn::Clamp(steps, floats(-bound), floats(bound * (1 - 0x1p-24F))));
    const i32_vec code = hn::Clamp(hn::Add(rounded, zero_point), ints(codes.lowest), ints(codes.highest));
    if constexpr (Q::bits < 32) return code;
    return hn::IfThenElse(hn::RebindMask(i32_tag{}, hn::Ge(steps, floats(bound))), ints(codes.highest), code);
  }
}

/// Running extremes. `poison` gathers x * 0, which is NaN once any value was NaN or infinite.
struct extremes {
  f32_vec min = floats(value_range{}.min);
  f32_vec max = floats(value_range{}.max);
  f32_vec pair_sum = floats(0);
  f32_vec poison = floats(0);

  void add(f32_vec first, f32_vec second) {
    min = hn::Min(min, hn::Min(first, second));
    max = hn::Max(max, hn::Max(first, second));
    poison = hn::Or(poison, hn::Or(hn::Mul(first, floats(0)), hn::Mul(second, floats(0))));
  }
  void add_pair(f32_vec first, f32_vec second) {
    add(first, second);
    pair_sum = hn::Max(pair_sum, hn::Abs(hn::Add(first, second)));
  }
  // Compilers give the target's instructions to written constructors only.
  extremes() {}  // NOLINT(modernize-use-equals-default)
};

inline bool is_clean(f32_vec poison) { return hn::AllFalse(f32_tag{}, hn::IsNaN(poison)); }

#include "onnxq/kernels/blocks.inc"
#include "onnxq/kernels/observe.inc"
#include "onnxq/kernels/rearrange.inc"

struct kernels : observing_kernels, block_kernels, rearranging_kernels {
  static constexpr std::int64_t target = HWY_TARGET;

  /// Merges each of `runs` consecutive runs of `length` values into its entry of `ranges`.
  /// Returns false if a value was not finite; with a NaN among them the ranges mean nothing.
  static bool measure_runs(const float* values, std::size_t runs, std::size_t length, bool paired,
                           value_range* ranges) {
    const std::size_t width = paired ? 2 * lanes : lanes;
    const std::size_t vectored = length < width ? 0 : length - (paired ? length % 2 : 0);
    f32_vec poison = floats(0);
    bool finite = true;
    for (std::size_t run = 0; run < runs; ++run, values += length) {
      if (vectored > 0) {
        extremes seen;
        for (std::size_t at = 0; at < vectored; at = next_vector(at, vectored, width)) {
          f32_vec even = load(values + at);
          f32_vec odd = even;
          if (paired) {
            hn::LoadInterleaved2(f32_tag{}, values + at, even, odd);
            seen.add_pair(even, odd);
          } else {
            seen.add(even, odd);
          }
        }
        poison = hn::Or(poison, seen.poison);
        ranges[run].merge({hn::ReduceMin(f32_tag{}, seen.min), hn::ReduceMax(f32_tag{}, seen.max),
                           paired ? hn::ReduceMax(f32_tag{}, seen.pair_sum) : 0});
      }
      for (std::size_t at = vectored; at < length; ++at) {
        finite = finite && std::isfinite(values[at]);
        const float pair_sum = paired && at % 2 == 1 ? std::fabs(values[at - 1] + values[at]) : 0;
        ranges[run].merge({values[at], values[at], pair_sum});
      }
    }
    return finite && is_clean(poison);
  }

  /// Merges each column of a matrix into its entries of `min`, `max` and `pair_sum`, pairing rows 2k and 2k + 1.
  /// Returns as `measure_runs` does.
  static bool measure_columns(const float* values, std::size_t rows, std::size_t columns, float* min, float* max,
                              float* pair_sum) {
    if (columns < lanes) return measure_few_columns(values, rows, columns, min, max, pair_sum);
    constexpr std::size_t rows_at_once = 8;  // amortizes the loads and stores of the running extremes
    extremes seen;
    for (std::size_t top = 0; top < rows; top += rows_at_once) {
      const std::size_t bottom = std::min(top + rows_at_once, rows);
      for (std::size_t at = 0; at < columns; at = next_vector(at, columns)) {
        seen.min = load(min + at);
        seen.max = load(max + at);
        seen.pair_sum = load(pair_sum + at);
        std::size_t row = top;
        for (; row + 1 < bottom; row += 2) {
          seen.add_pair(load(values + (row * columns) + at), load(values + ((row + 1) * columns) + at));
        }
        if (row < bottom) seen.add(load(values + (row * columns) + at), load(values + (row * columns) + at));
        hn::StoreU(seen.min, f32_tag{}, min + at);
        hn::StoreU(seen.max, f32_tag{}, max + at);
        hn::StoreU(seen.pair_sum, f32_tag{}, pair_sum + at);
      }
    }
    return is_clean(seen.poison);
  }

  /// Encodes `runs` consecutive runs of `length` values, each with its own scale and zero point.
  template <quant_type Q>
  static void encode_runs(const float* values, std::size_t runs, std::size_t length, const float* scales,
                          const std::int32_t* zero_points, code_range codes, typename Q::code* out) {
    for (std::size_t run = 0; run < runs; ++run, values += length, out += length) {
      if ((runs - run) * length < lanes) {
        for (std::size_t at = 0; at < length; ++at) {
          out[at] = reference::encode<Q>(values[at], {scales[run], zero_points[run]}, codes);
        }
        continue;
      }
      const f32_vec scale = floats(scales[run]);
      const i32_vec zero_point = ints(zero_points[run]);
      for (std::size_t at = 0; at < length; at = next_vector(at, length)) {
        store_codes(to_codes<Q>(load(values + at), scale, zero_point, codes), out + at);
      }
    }
  }

  /// Encodes a matrix whose columns each have their own scale and zero point.
  template <quant_type Q>
  static void encode_columns(const float* values, std::size_t rows, std::size_t columns, const float* scales,
                             const std::int32_t* zero_points, code_range codes, typename Q::code* out) {
    const auto few_scales = padded(scales, columns);
    const auto few_zero_points = padded(zero_points, columns);
    if (columns < lanes) {
      scales = few_scales.data();
      zero_points = few_zero_points.data();
    }
    for (std::size_t row = 0; row < rows; ++row, values += columns, out += columns) {
      if ((rows - row) * columns < lanes) {
        encode_runs<Q>(values, columns, 1, scales, zero_points, codes, out);
        continue;
      }
      for (std::size_t at = 0; at < columns; at = next_vector(at, columns)) {
        store_codes(to_codes<Q>(load(values + at), load(scales + at), load_codes(zero_points + at), codes), out + at);
      }
    }
  }

  template <quant_type Q>
  static void decode(const typename Q::code* codes, std::size_t count, quant_params params, float* out) {
    if (count < lanes) {
      for (std::size_t at = 0; at < count; ++at) out[at] = reference::decode<Q>(codes[at], params);
      return;
    }
    for (std::size_t at = 0; at < count; at = next_vector(at, count)) {
      f32_vec steps;
      if constexpr (float8_type<Q>) {
        steps = from_minifloat<Q::format>(load_codes(codes + at));
      } else {
        steps = hn::ConvertTo(f32_tag{}, hn::Sub(load_codes(codes + at), ints(params.zero_point)));
      }
      hn::StoreU(hn::Mul(steps, floats(params.scale)), f32_tag{}, out + at);
    }
  }

  template <class Half>
  static void widen(const Half* values, std::size_t count, float* out) {
    if (count < lanes) {
      for (std::size_t at = 0; at < count; ++at) out[at] = static_cast<float>(values[at]);
      return;
    }
    for (std::size_t at = 0; at < count; at = next_vector(at, count)) {
      const i32_vec bits = load_codes(&values[at].bits);
      if constexpr (std::same_as<Half, bfloat16>) {
        hn::StoreU(hn::BitCast(f32_tag{}, hn::ShiftLeft<16>(bits)), f32_tag{}, out + at);
      } else {
        hn::StoreU(from_minifloat<Half::format>(bits), f32_tag{}, out + at);
      }
    }
  }

  /// Multiplies `count` values by `factor`, in place.
  static void multiply(float* values, std::size_t count, float factor) {
    std::size_t at = 0;
    for (; at + lanes <= count; at += lanes)
      hn::StoreU(hn::Mul(load(values + at), floats(factor)), f32_tag{}, values + at);
    for (; at < count; ++at) values[at] *= factor;
  }

  /// Multiplies `count` values by as many factors, in place.
  static void multiply(float* values, std::size_t count, const float* factors) {
    std::size_t at = 0;
    for (; at + lanes <= count; at += lanes)
      hn::StoreU(hn::Mul(load(values + at), load(factors + at)), f32_tag{}, values + at);
    for (; at < count; ++at) values[at] *= factors[at];
  }

 private:
  /// One vector of the first values, and ones after them.
  template <class T>
  static std::array<T, lanes> padded(const T* values, std::size_t count) {
    std::array<T, lanes> vector;
    for (std::size_t at = 0; at < lanes; ++at) vector[at] = at < count ? values[at] : 1;
    return vector;
  }

  static bool measure_few_columns(const float* values, std::size_t rows, std::size_t columns, float* min, float* max,
                                  float* pair_sum) {
    extremes seen;
    std::size_t row = 0;
    for (; (rows - row) * columns >= columns + lanes; row += 2, values += 2 * columns)
      seen.add_pair(load(values), load(values + columns));
    std::array<float, 3 * lanes> found;
    hn::StoreU(seen.min, f32_tag{}, found.data());
    hn::StoreU(seen.max, f32_tag{}, &found[lanes]);
    hn::StoreU(seen.pair_sum, f32_tag{}, &found[2 * lanes]);
    for (std::size_t at = 0; at < columns; ++at) {
      min[at] = std::min(min[at], found[at]);
      max[at] = std::max(max[at], found[lanes + at]);
      pair_sum[at] = std::max(pair_sum[at], found[(2 * lanes) + at]);
    }
    bool finite = is_clean(seen.poison);
    for (; row < rows; ++row, values += columns) {
      for (std::size_t at = 0; at < columns; ++at) {
        finite = finite && std::isfinite(values[at]);
        min[at] = std::min(min[at], values[at]);
        max[at] = std::max(max[at], values[at]);
        if (row % 2 == 1) pair_sum[at] = std::max(pair_sum[at], std::fabs((values - columns)[at] + values[at]));
      }
    }
    return finite;
  }
};
