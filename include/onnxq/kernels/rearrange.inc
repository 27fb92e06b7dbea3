// The kernels that only move values: packing and transposing. kernels.inc includes this for every target.

struct rearranging_kernels {
  /// Joins the low halves of 2 * `pairs` bytes, two to a byte. `out` may be `codes`.
  static void pack(const std::uint8_t* codes, std::size_t pairs, std::uint8_t* out) {
    const hn::ScalableTag<std::uint8_t> bytes;
    std::size_t at = 0;
    for (; at + hn::Lanes(bytes) <= pairs; at += hn::Lanes(bytes)) {
      auto low = hn::Zero(bytes);
      auto high = low;
      hn::LoadInterleaved2(bytes, codes + (2 * at), low, high);
      hn::StoreU(hn::Or(hn::And(low, hn::Set(bytes, 15)), hn::ShiftLeft<4>(high)), bytes, out + at);
    }
    for (; at < pairs; ++at) out[at] = static_cast<std::uint8_t>((codes[2 * at] & 15) | (codes[(2 * at) + 1] << 4));
  }

  /// Splits `pairs` bytes into 4-bit codes, extending the sign if `Code` has one.
  template <class Code>
  static void unpack(const std::uint8_t* packed, std::size_t pairs, Code* out) {
    const hn::ScalableTag<Code> codes;
    std::size_t at = 0;
    for (; at + hn::Lanes(codes) <= pairs; at += hn::Lanes(codes)) {
      const auto both = hn::BitCast(codes, hn::LoadU(hn::RebindToUnsigned<decltype(codes)>{}, packed + at));
      hn::StoreInterleaved2(hn::ShiftRight<4>(hn::ShiftLeft<4>(both)), hn::ShiftRight<4>(both), codes, out + (2 * at));
    }
    for (; at < pairs; ++at) {
      out[2 * at] = static_cast<Code>(static_cast<Code>(packed[at] << 4) >> 4);
      out[(2 * at) + 1] = static_cast<Code>(static_cast<Code>(packed[at]) >> 4);
    }
  }

  /// out[column * rows + row] = values[row * stride + column], for a multiple of 4 rows.
  static void transpose(const float* values, std::size_t rows, std::size_t columns, std::size_t stride, float* out) {
    std::size_t left = 0;
#if HWY_TARGET != HWY_SCALAR
    const hn::Full128<float> tag;
    for (; left + 4 <= columns; left += 4) {
      for (std::size_t top = 0; top < rows; top += 4) {
        const float* from = values + (top * stride) + left;
        float* to = out + (left * rows) + top;
        const auto first = hn::LoadU(tag, from);
        const auto second = hn::LoadU(tag, from + stride);
        const auto third = hn::LoadU(tag, from + (2 * stride));
        const auto fourth = hn::LoadU(tag, from + (3 * stride));
        const auto low_even = hn::InterleaveLower(tag, first, third);
        const auto low_odd = hn::InterleaveLower(tag, second, fourth);
        const auto high_even = hn::InterleaveUpper(tag, first, third);
        const auto high_odd = hn::InterleaveUpper(tag, second, fourth);
        hn::StoreU(hn::InterleaveLower(tag, low_even, low_odd), tag, to);
        hn::StoreU(hn::InterleaveUpper(tag, low_even, low_odd), tag, to + rows);
        hn::StoreU(hn::InterleaveLower(tag, high_even, high_odd), tag, to + (2 * rows));
        hn::StoreU(hn::InterleaveUpper(tag, high_even, high_odd), tag, to + (3 * rows));
      }
    }
#endif
    for (; left < columns; ++left) {
      for (std::size_t row = 0; row < rows; ++row) out[(left * rows) + row] = values[(row * stride) + left];
    }
  }

  /// out[column * rows + row] = bytes[row * stride + column]
  static void transpose(const std::uint8_t* bytes, std::size_t rows, std::size_t columns, std::size_t stride,
                        std::uint8_t* out) {
#if HWY_TARGET != HWY_SCALAR
    if (rows >= 16 && columns >= 16) {
      // Each band of rows fills whole cache lines of the result, which at a stride of a power of two would not stay.
      constexpr std::size_t band = 64;
      for (std::size_t first = 0; first < rows; first += band) {
        for (std::size_t left = 0; left < columns; left = next_vector(left, columns, 16)) {
          for (std::size_t row = first; row < std::min(first + band, rows); row += 16) {
            const std::size_t top = std::min(row, rows - 16);
            transpose_16x16(bytes + (top * stride) + left, stride, out + (left * rows) + top, rows);
          }
        }
      }
      return;
    }
#endif
    for (std::size_t column = 0; column < columns; ++column) {
      for (std::size_t row = 0; row < rows; ++row) out[(column * rows) + row] = bytes[(row * stride) + column];
    }
  }

 private:
#if HWY_TARGET != HWY_SCALAR
  /// Each perfect shuffle rotates the 8 bits of a byte's position by one, so four of them swap row and column.
  static void transpose_16x16(const std::uint8_t* from, std::size_t from_stride, std::uint8_t* to,
                              std::size_t to_stride) {
    const hn::Full128<std::uint8_t> tag;
    using row = hn::Vec<decltype(tag)>;
    row rows[16];      // NOLINT(*-avoid-c-arrays): std::array's members lack the target's instructions
    row shuffled[16];  // NOLINT(*-avoid-c-arrays)
    HWY_UNROLL(16)
    for (std::size_t at = 0; at < 16; ++at) rows[at] = hn::LoadU(tag, from + (at * from_stride));
    HWY_UNROLL(4)
    for (int round = 0; round < 4; ++round) {
      HWY_UNROLL(8)
      for (std::size_t at = 0; at < 8; ++at) {
        shuffled[2 * at] = hn::InterleaveLower(tag, rows[at], rows[at + 8]);
        shuffled[(2 * at) + 1] = hn::InterleaveUpper(tag, rows[at], rows[at + 8]);
      }
      HWY_UNROLL(16)
      for (std::size_t at = 0; at < 16; ++at) rows[at] = shuffled[at];
    }
    HWY_UNROLL(16)
    for (std::size_t at = 0; at < 16; ++at) hn::StoreU(rows[at], tag, to + (at * to_stride));
  }
#endif
};
