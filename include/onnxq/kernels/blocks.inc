// The kernel of weight-only quantization. kernels.inc includes this for every target.
//
// Each lane holds one block, and each row one input channel. So no sum crosses lanes, the vector width changes no
// result, and the importance of a channel is one factor for a row of the two sums in `fit`.
//
// Nor does it matter whether a target, or a compiler, fuses a multiplication with an addition: every product that is
// added to something has two factors of 12 bits, and a power of two, and is exact.

/// Rounds to 12 significant bits.
inline f32_vec shortened(f32_vec values) {
  return hn::BitCast(f32_tag{}, hn::And(hn::Add(hn::BitCast(i32_tag{}, values), ints(0x800)), ints(~0xFFF)));
}

inline f32_vec whole(f32_vec values) { return hn::ConvertTo(f32_tag{}, hn::NearestInt(values)); }

/// The entry of `table` for the nearest level, among `Count` from `First` on. It is found by halving.
template <std::size_t First = 0, std::size_t Count = 16>
HWY_INLINE f32_vec look_up(f32_vec steps, const codebook& book, const std::array<float, 16>& table) {
  if constexpr (Count == 1) {
    return floats(table[First]);
  } else if constexpr (Count == lanes && lanes >= 8) {  // one vector holds them all, so each lane can search by index
    const auto entry = [](const float* from, i32_vec at) HWY_ATTR {
      return hn::TableLookupLanes(load(from + First), hn::IndicesFromVec(f32_tag{}, at));
    };
    i32_vec at = ints(0);
    HWY_UNROLL(4)
    for (int step = Count / 2; step > 0; step /= 2) {
      const auto above = hn::Gt(steps, entry(book.borders.data(), hn::Or(at, ints(step - 1))));
      at = hn::IfThenElse(hn::RebindMask(i32_tag{}, above), hn::Or(at, ints(step)), at);
    }
    return entry(table.data(), at);
  } else {
    constexpr std::size_t half = Count / 2;
    return hn::IfThenElse(hn::Gt(steps, floats(book.borders[First + half - 1])),
                          look_up<First + half, half>(steps, book, table), look_up<First, half>(steps, book, table));
  }
}

/// Encodes one vector of blocks. Its parameters are found on values that are divided by their greatest magnitude.
/// Symmetric integers are asymmetric ones whose zero point stays in the middle.
template <block_grid Grid>
class block_encoder {
 public:
  block_encoder(const block_rule& rule, const float* importance)
      : rule_(rule),
        facts_(facts_of(rule.format.type)),
        span_(static_cast<float>((1U << facts_.bits) - 1)),
        importance_(importance) {}

  bool encode(const float* values, std::size_t stride, std::uint8_t* codes, std::size_t code_stride,
              std::uint32_t* scales, std::uint8_t* zero_points) {
    const std::size_t size = rule_.format.size;
    extremes seen;
    seen.min = seen.max = floats(0);
    for (std::size_t row = 0; row < size; ++row) {
      const f32_vec value = load(values + (row * stride));
      hn::StoreU(value, f32_tag{}, &values_[row * lanes]);  // rows a power of two apart would evict each other
      seen.add(value, value);
    }
    if (!is_clean(seen.poison)) return false;
    const f32_vec magnitude = hn::Max(hn::Max(hn::Neg(seen.min), seen.max), floats(std::numeric_limits<float>::min()));
    const f32_vec low = hn::Div(seen.min, magnitude);
    const f32_vec high = hn::Div(seen.max, magnitude);
    const f32_vec middle = hn::Mul(hn::Add(low, high), floats(0.5F));
    f32_vec scale = spanning_scale(low, high);
    f32_vec zero_point = zero_point_for(middle, scale);
    if (rule_.search) search(magnitude, middle, scale, zero_point);
    scale = store_scale(hn::Mul(scale, magnitude), scales);
    store_codes(hn::NearestInt(zero_point), zero_points);
    for (std::size_t row = 0; row < size; ++row)
      store_codes(code_of(hn::Div(load(&values_[row * lanes]), scale), zero_point), codes + (row * code_stride));
    return true;
  }

  /// Moves one value of each block to the nearest level.
  void round(float* values, const std::uint32_t* scales, const std::uint8_t* zero_points, std::uint8_t* codes) const {
    const f32_vec scale = value_of_scale(hn::BitCast(i32_tag{}, hn::LoadU(u32_tag{}, scales)));
    const f32_vec zero_point = hn::ConvertTo(f32_tag{}, load_codes(zero_points));
    const f32_vec steps = hn::Div(load(values), scale);
    store_codes(code_of(steps, zero_point), codes);
    hn::StoreU(hn::Mul(level_of(steps, zero_point), scale), f32_tag{}, values);
  }

 private:
  static constexpr bool is_integer = Grid == block_grid::asymmetric;
  static constexpr int trials = 24;

  [[nodiscard]] f32_vec spanning_scale(f32_vec low, f32_vec high) const {
    if constexpr (Grid == block_grid::float8) return floats(1 / narrowing<float8_e4m3fn::format>::largest);
    if constexpr (Grid == block_grid::codebook) return floats(1);
    const f32_vec least = floats(0x1p-20F);  // for a block of zeros
    if (facts_.grid == block_grid::asymmetric) return hn::Max(hn::Div(hn::Sub(high, low), floats(span_)), least);
    const float half = (span_ + 1) / 2;
    if (rule_.offset_codes) return hn::IfThenElse(hn::Gt(high, hn::Neg(low)), floats(-1 / half), floats(1 / half));
    return hn::Max(hn::Max(hn::Div(high, floats(half - 1)), hn::Div(low, floats(-half))), least);
  }

  /// The one that centres the grid on the block's range.
  [[nodiscard]] f32_vec zero_point_for(f32_vec middle, f32_vec scale) const {
    if (facts_.grid != block_grid::asymmetric) return floats((span_ + 1) / 2);
    return whole(hn::Clamp(hn::Sub(floats(span_ / 2), hn::Div(middle, scale)), floats(0), floats(span_)));
  }

  [[nodiscard]] f32_vec level_of(f32_vec steps, f32_vec zero_point) const {
    if constexpr (is_integer) {
      return whole(hn::Clamp(steps, hn::Neg(zero_point), hn::Sub(floats(span_), zero_point)));
    } else if constexpr (Grid == block_grid::float8) {
      return from_minifloat<float8_e4m3fn::format>(to_minifloat<float8_e4m3fn::format>(steps));
    } else {
      return shortened(look_up(steps, *facts_.book, facts_.book->levels));
    }
  }

  [[nodiscard]] i32_vec code_of(f32_vec steps, f32_vec zero_point) const {
    if constexpr (is_integer) {
      const bool offset = rule_.offset_codes || facts_.grid == block_grid::asymmetric;
      return hn::NearestInt(hn::Add(level_of(steps, zero_point), offset ? zero_point : floats(0)));
    } else if constexpr (Grid == block_grid::float8) {
      return to_minifloat<float8_e4m3fn::format>(steps);
    } else {
      return hn::NearestInt(look_up(steps, *facts_.book, facts_.book->codes));
    }
  }

  /// The spanning scale is divided by this. Trials run from 1.5 steps of slack to 4.25 steps of clipping, in quarters;
  /// a float grid repeats itself, so there they cover one step of its mantissa.
  [[nodiscard]] float stretch(int trial) const {
    if constexpr (Grid == block_grid::float8) return static_cast<float>((8 * trials) - trial) / (8 * trials);
    return (span_ + (static_cast<float>(trial - 6) / 4)) / span_;
  }

  /// With the levels q that a trial gives the values x, the best scale is sum(x q) / sum(q q), and it leaves the
  /// squared error sum(x x) - sum(x q)^2 / sum(q q). Returns that last term, and replaces `scale` by the best.
  template <bool Weighted>
  f32_vec fit(f32_vec& scale, f32_vec zero_point) const {
    const f32_vec inverse = hn::Div(floats(1), scale);
    f32_vec products = floats(0);
    f32_vec squares = floats(0);
    for (std::size_t row = 0; row < rule_.format.size; ++row) {
      const f32_vec value = load(&normalized_[row * lanes]);
      const f32_vec level = level_of(hn::Mul(value, inverse), zero_point);
      const f32_vec weighted = Weighted ? hn::Mul(level, floats(importance_[row])) : level;
      products = hn::MulAdd(value, weighted, products);
      squares = hn::MulAdd(level, weighted, squares);
    }
    scale = hn::Div(products, squares);
    return hn::Mul(scale, products);
  }

  void search(f32_vec magnitude, f32_vec middle, f32_vec& scale, f32_vec& zero_point) {
    for (std::size_t at = 0; at < rule_.format.size * lanes; at += lanes)
      hn::StoreU(shortened(hn::Div(load(&values_[at]), magnitude)), f32_tag{}, &normalized_[at]);
    const f32_vec spanning = scale;
    f32_vec best = floats(0);
    for (int trial = 0; trial < trials; ++trial) {
      f32_vec tried = hn::Div(spanning, floats(stretch(trial)));
      const f32_vec point = zero_point_for(middle, tried);
      const f32_vec explained = importance_ != nullptr ? fit<true>(tried, point) : fit<false>(tried, point);
      const auto wins = hn::Gt(explained, best);  // never for a block of zeros, which gives NaN
      best = hn::IfThenElse(wins, explained, best);
      scale = hn::IfThenElse(wins, tried, scale);
      zero_point = hn::IfThenElse(wins, point, zero_point);
    }
  }

  /// Writes the bits of the nearest scale that can be stored and is not 0, and returns its value.
  f32_vec store_scale(f32_vec scale, std::uint32_t* to) const {
    const float least = rule_.half_scales ? 0x1p-24F : std::numeric_limits<float>::min();
    scale = hn::CopySign(hn::Clamp(hn::Abs(scale), floats(least), floats(std::numeric_limits<float>::max())), scale);
    const i32_vec bits = rule_.half_scales ? to_minifloat<float16::format>(scale) : hn::BitCast(i32_tag{}, scale);
    hn::StoreU(hn::BitCast(u32_tag{}, bits), u32_tag{}, to);
    return value_of_scale(bits);
  }

  [[nodiscard]] f32_vec value_of_scale(i32_vec bits) const {
    return rule_.half_scales ? from_minifloat<float16::format>(bits) : hn::BitCast(f32_tag{}, bits);
  }

  block_rule rule_;
  block_facts facts_;
  /// The steps from the lowest code to the highest.
  float span_;
  const float* importance_;
  std::array<float, largest_block * lanes> values_;
  std::array<float, largest_block * lanes> normalized_;
};

/// Calls `call` with the grid of the encoder for `rule`, as a constant.
template <class Call>
auto on_grid(const block_rule& rule, const Call& call) {
  const block_grid grid = facts_of(rule.format.type).grid;
  if (grid == block_grid::float8) return call(std::integral_constant<block_grid, block_grid::float8>{});
  if (grid == block_grid::codebook) return call(std::integral_constant<block_grid, block_grid::codebook>{});
  return call(std::integral_constant<block_grid, block_grid::asymmetric>{});
}

struct block_kernels {
  /// Encodes each column of a matrix of `rule.format.size` rows as one block. `columns` is a multiple of 16. Codes fill
  /// a byte each, in rows `code_stride` apart, and scales are the bits of their type. `importance` is null, or a power
  /// of two for each row, by which the search counts its errors. Returns false if a value is not finite.
  static bool encode_blocks(const float* values, std::size_t columns, const block_rule& rule, const float* importance,
                            std::uint8_t* codes, std::size_t code_stride, std::uint32_t* scales,
                            std::uint8_t* zero_points) {
    return on_grid(rule, [&](auto grid) {
      return encode_on<decltype(grid)::value>(values, columns, rule, importance, codes, code_stride, scales,
                                              zero_points);
    });
  }

  /// Encodes one row with the parameters that `encode_blocks` gave, and replaces its values by those of the codes.
  static void round_row(float* values, std::size_t columns, const block_rule& rule, std::uint8_t* codes,
                        const std::uint32_t* scales, const std::uint8_t* zero_points) {
    on_grid(rule,
            [&](auto grid) { round_on<decltype(grid)::value>(values, columns, rule, codes, scales, zero_points); });
  }

 private:
  template <block_grid Grid>
  static bool encode_on(const float* values, std::size_t columns, const block_rule& rule, const float* importance,
                        std::uint8_t* codes, std::size_t code_stride, std::uint32_t* scales,
                        std::uint8_t* zero_points) {
    block_encoder<Grid> encoder(rule, importance);
    for (std::size_t at = 0; at < columns; at += lanes) {
      if (!encoder.encode(values + at, columns, codes + at, code_stride, scales + at, zero_points + at)) return false;
    }
    return true;
  }

  template <block_grid Grid>
  static void round_on(float* values, std::size_t columns, const block_rule& rule, std::uint8_t* codes,
                       const std::uint32_t* scales, const std::uint8_t* zero_points) {
    const block_encoder<Grid> encoder(rule, nullptr);
    for (std::size_t at = 0; at < columns; at += lanes)
      encoder.round(values + at, scales + at, zero_points + at, codes + at);
  }
};
