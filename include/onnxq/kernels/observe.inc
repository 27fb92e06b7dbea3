// The kernels of calibration: moments, histograms and weighted sums. kernels.inc includes this for every target.

struct observing_kernels {
  /// Returns the extremes, and adds the values to `sum` and their squares to `sum_of_squares`.
  ///
  /// Value i joins partial sum i % 16 whatever the vector width, and the square of a float is exact in double, so
  /// every target gives the same bits. If a value is not finite, neither is `sum_of_squares`, and the rest means
  /// nothing.
  static value_range measure_moments(const float* values, std::size_t count, double& sum, double& sum_of_squares) {
    constexpr std::size_t ways = 16;
    const hn::ScalableTag<double> wide;
    const hn::Rebind<float, decltype(wide)> narrow;
    constexpr std::size_t wide_lanes = hn::MaxLanes(wide);
    // NOLINTBEGIN(*-avoid-c-arrays): std::array's members lack the target's instructions
    hn::Vec<decltype(wide)> sums[ways / wide_lanes];
    hn::Vec<decltype(wide)> squares[ways / wide_lanes];
    // NOLINTEND(*-avoid-c-arrays)
    for (std::size_t part = 0; part < ways / wide_lanes; ++part) sums[part] = squares[part] = hn::Zero(wide);
    f32_vec min = floats(value_range{}.min);
    f32_vec max = floats(value_range{}.max);
    std::size_t at = 0;
    for (; at + ways <= count; at += ways) {
      f32_vec low = load(values + at);
      f32_vec high = low;
      HWY_UNROLL(16)
      for (std::size_t part = 1; part < ways / lanes; ++part) {
        low = hn::Min(low, load(values + at + (part * lanes)));
        high = hn::Max(high, load(values + at + (part * lanes)));
      }
      min = hn::Min(min, low);
      max = hn::Max(max, high);
      HWY_UNROLL(16)
      for (std::size_t part = 0; part < ways / wide_lanes; ++part) {
        const auto value = hn::PromoteTo(wide, hn::LoadU(narrow, values + at + (part * wide_lanes)));
        sums[part] = hn::Add(sums[part], value);
        squares[part] = hn::MulAdd(value, value, squares[part]);
      }
    }

    std::array<double, ways> partial_sums;
    std::array<double, ways> partial_squares;
    HWY_UNROLL(16)
    for (std::size_t part = 0; part < ways / wide_lanes; ++part) {
      hn::StoreU(sums[part], wide, &partial_sums[part * wide_lanes]);
      hn::StoreU(squares[part], wide, &partial_squares[part * wide_lanes]);
    }
    value_range range{hn::ReduceMin(f32_tag{}, min), hn::ReduceMax(f32_tag{}, max)};
    for (std::size_t way = 0; way < ways; ++way) {
      sum += partial_sums[way];
      sum_of_squares += partial_squares[way];
    }
    for (; at < count; ++at) {
      range.merge({values[at], values[at]});
      sum += values[at];
      sum_of_squares += static_cast<double>(values[at]) * values[at];
    }
    return range;
  }

  /// Merges values of the shape [outer, channels, inner] into the extremes and sums of each channel.
  static void measure_channels(const float* values, std::size_t outer, std::size_t channels, std::size_t inner,
                               float* min, float* max, double* sums, double* squares) {
    const hn::ScalableTag<double> wide;
    const hn::Rebind<float, decltype(wide)> narrow;
    for (std::size_t row = 0; row < outer; ++row, values += channels * inner) {
      std::size_t at = 0;
      for (; inner == 1 && at + hn::Lanes(wide) <= channels; at += hn::Lanes(wide)) {
        const auto value = hn::LoadU(narrow, values + at);
        const auto exact = hn::PromoteTo(wide, value);
        hn::StoreU(hn::Min(value, hn::LoadU(narrow, min + at)), narrow, min + at);
        hn::StoreU(hn::Max(value, hn::LoadU(narrow, max + at)), narrow, max + at);
        hn::StoreU(hn::Add(exact, hn::LoadU(wide, sums + at)), wide, sums + at);
        hn::StoreU(hn::MulAdd(exact, exact, hn::LoadU(wide, squares + at)), wide, squares + at);
      }
      for (; at < channels; ++at) {
        const value_range range = measure_moments(values + (at * inner), inner, sums[at], squares[at]);
        min[at] = std::min(min[at], range.min);
        max[at] = std::max(max[at], range.max);
      }
    }
  }

  /// The sum of the products. As in `measure_moments`, every target gives the same bits.
  static double dot(const float* first, const float* second, std::size_t count) {
    constexpr std::size_t ways = 8;
    const hn::ScalableTag<double> wide;
    const hn::Rebind<float, decltype(wide)> narrow;
    const std::size_t whole = count - (count % ways);
    std::array<double, ways> partial;
    for (std::size_t way = 0; way < ways; way += hn::Lanes(wide)) {
      auto sums = hn::Zero(wide);
      for (std::size_t at = way; at < whole; at += ways) {
        sums = hn::MulAdd(hn::PromoteTo(wide, hn::LoadU(narrow, first + at)),
                          hn::PromoteTo(wide, hn::LoadU(narrow, second + at)), sums);
      }
      hn::StoreU(sums, wide, &partial[way]);
    }
    double sum = 0;
    for (const double each : partial) sum += each;
    for (std::size_t at = whole; at < count; ++at) sum += double{first[at]} * second[at];
    return sum;
  }

  /// sums += factor * values
  static void add_multiple(const float* values, std::size_t count, float factor, double* sums) {
    const hn::ScalableTag<double> wide;
    const hn::Rebind<float, decltype(wide)> narrow;
    std::size_t at = 0;
    for (; at + hn::Lanes(wide) <= count; at += hn::Lanes(wide)) {
      const auto value = hn::PromoteTo(wide, hn::LoadU(narrow, values + at));
      hn::StoreU(hn::MulAdd(value, hn::Set(wide, factor), hn::LoadU(wide, sums + at)), wide, sums + at);
    }
    for (; at < count; ++at) sums[at] += double{factor} * values[at];
  }

  /// Adds pairs (e, a), in rows of `width`, to a table with a row for each of e e, e a and a a, and then for e a, a a
  /// and 1 of the pairs whose a is not 0 and strictly `inside`. A pair whose e is not finite adds nothing.
  static void measure_pairs(const float* expected, const float* actual, std::size_t count, std::size_t width,
                            value_range inside, double* sums) {
    const hn::ScalableTag<double> wide;
    for (std::size_t first = 0; first < count; first += width) {
      const std::size_t length = std::min(width, count - first);
      std::size_t at = 0;
      for (; at + hn::Lanes(wide) <= length; at += hn::Lanes(wide))
        add_pairs(wide, expected + first + at, actual + first + at, inside, sums + at, width);
      for (; at < length; ++at)
        add_pairs(hn::CappedTag<double, 1>{}, expected + first + at, actual + first + at, inside, sums + at, width);
    }
  }

  /// Adds one to `counts[Side + trunc(x * factor) + sign(x)]` for each value x. All must have |x * factor| < Side.
  template <std::size_t Side>
  static void count_bins(const float* values, std::size_t count, float factor, std::uint64_t* counts) {
    while (count >= least_for_tables) {
      const std::size_t part = std::min(count, most_for_tables) / batch * batch;
      count_in_tables<Side>(values, part, factor, counts);
      values += part;
      count -= part;
    }
    std::array<float, batch> padded{};
    std::array<std::uint32_t, batch> slots;
    for (std::size_t at = 0; at < count; at += batch) {
      const std::size_t part = std::min(batch, count - at);
      if (part < batch) std::copy_n(values + at, part, padded.data());
      find_slots(part < batch ? padded.data() : values + at, factor, ints(Side), slots.data());
      for (std::size_t next = 0; next < part; ++next) ++counts[slots[next]];
    }
  }

 private:
  static constexpr std::size_t batch = 64;
  static constexpr std::size_t tables = 4;
  static constexpr std::size_t least_for_tables = 2048;  // fewer values do not repay clearing and summing the tables
  static constexpr std::size_t most_for_tables = tables * 65535;

  template <class Tag>
  static HWY_INLINE void add_pairs(Tag wide, const float* expected, const float* actual, value_range inside,
                                   double* sums, std::size_t width) {
    const hn::Rebind<float, Tag> narrow;
    const auto given = hn::PromoteTo(wide, hn::LoadU(narrow, expected));
    const auto e = hn::IfThenElseZero(hn::IsFinite(given), given);
    const auto a = hn::IfThenElseZero(hn::IsFinite(given), hn::PromoteTo(wide, hn::LoadU(narrow, actual)));
    const auto counts = hn::And(hn::And(hn::Gt(a, hn::Set(wide, inside.min)), hn::Lt(a, hn::Set(wide, inside.max))),
                                hn::Ne(a, hn::Zero(wide)));
    const auto weight = hn::IfThenElseZero(counts, hn::Set(wide, 1));
    const auto add = [&](std::size_t row, hn::Vec<Tag> first, hn::Vec<Tag> second) HWY_ATTR {
      hn::StoreU(hn::MulAdd(first, second, hn::LoadU(wide, sums + (row * width))), wide, sums + (row * width));
    };
    add(0, e, e);
    add(1, e, a);
    add(2, a, a);
    add(3, hn::Mul(weight, e), a);
    add(4, hn::Mul(weight, a), a);
    add(5, weight, weight);
  }

  static void find_slots(const float* values, float factor, i32_vec middle, std::uint32_t* slots) {
    HWY_UNROLL(4)
    for (std::size_t at = 0; at < batch; at += lanes) {
      const f32_vec value = load(values + at);
      const i32_vec whole = hn::Add(hn::ConvertInRangeTo(i32_tag{}, hn::Mul(value, floats(factor))), middle);
      const i32_vec positive = hn::VecFromMask(i32_tag{}, hn::RebindMask(i32_tag{}, hn::Gt(value, floats(0))));
      const i32_vec negative = hn::VecFromMask(i32_tag{}, hn::RebindMask(i32_tag{}, hn::Lt(value, floats(0))));
      const i32_vec slot = hn::Add(hn::Sub(whole, positive), negative);  // true is -1
      hn::StoreU(hn::BitCast(u32_tag{}, slot), u32_tag{}, slots + at);
    }
  }

  /// An increment waits for the one before it to the same counter, and activations are full of equal neighbours.
  /// So neighbours count in different tables, whose 16-bit counters keep them all in the first-level cache.
  template <std::size_t Side>
  static void count_in_tables(const float* values, std::size_t count, float factor, std::uint64_t* counts) {
    static_assert(Side % lanes == 0);
    constexpr std::size_t last = 2 * Side;
    constexpr std::size_t table_size = last + 32;  // whole cache lines, and no multiple of a page
    alignas(64) std::array<std::uint16_t, tables * table_size> counters{};
    alignas(64) std::array<std::uint32_t, batch> slots;
    for (std::size_t at = 0; at < count; at += batch) {
      find_slots(values + at, factor, ints(Side), slots.data());
      HWY_UNROLL(4)
      for (std::size_t next = 0; next < batch; next += tables) {
        HWY_UNROLL(8)
        for (std::size_t table = 0; table < tables; ++table) ++counters[(table * table_size) + slots[next + table]];
      }
    }
    const hn::ScalableTag<std::uint64_t> wide;
    const hn::Rebind<std::uint32_t, decltype(wide)> half;
    const hn::Rebind<std::uint16_t, decltype(wide)> quarter;
    for (std::size_t slot = 0; slot < last; slot += hn::Lanes(wide)) {
      auto sum = hn::Zero(half);
      HWY_UNROLL(4)
      for (std::size_t table = 0; table < tables; ++table) {
        sum = hn::Add(sum, hn::PromoteTo(half, hn::LoadU(quarter, &counters[(table * table_size) + slot])));
      }
      hn::StoreU(hn::Add(hn::LoadU(wide, counts + slot), hn::PromoteTo(wide, sum)), wide, counts + slot);
    }
    for (std::size_t table = 0; table < tables; ++table) counts[last] += counters[(table * table_size) + last];
  }
};
