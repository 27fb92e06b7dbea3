// Walks a tensor of any size in tiles, measuring and encoding each group of it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "onnxq/core/error.hpp"
#include "onnxq/kernels/code_writer.hpp"
#include "onnxq/kernels/grouping.hpp"
#include "onnxq/kernels/parallel.hpp"
#include "onnxq/kernels/scheme.hpp"

namespace onnxq::detail {

/// Returns `count` values from the flat index `first` on, either where they lie or read into `scratch`.
using float_reader = std::function<const float*(std::size_t first, std::size_t count, float* scratch)>;

/// Values per tile: 512 KiB of floats, which stays in the second-level cache between measuring and encoding.
inline constexpr std::size_t default_tile = std::size_t{1} << 17U;

/// Thrown for values that have no range. Whoever knows the tensor's name adds it.
struct non_finite_error : error {
  explicit non_finite_error(std::span<const float> values) : error(has_nan(values) ? "holds NaN" : "holds infinity") {}
  /// For values whose scale would be infinite.
  explicit non_finite_error(const char* fault) : error(fault) {}
};

/// Uninitialized memory that only grows.
template <class T>
class buffer {
 public:
  T* reserve(std::size_t count) {
    if (count > capacity_) {
      data_ = std::make_unique_for_overwrite<T[]>(count);  // NOLINT(*-avoid-c-arrays)
      capacity_ = count;
    }
    return data_.get();
  }

 private:
  std::unique_ptr<T[]> data_;  // NOLINT(*-avoid-c-arrays)
  std::size_t capacity_ = 0;
};

/// A slab is the rows of one block: a contiguous [block, inner] matrix, whose groups no other slab shares.
/// Slabs that fit a tile are read once, several at a time. Larger ones are cut into strips of columns, and each
/// strip is read twice: to measure, then to encode. Memory is a few tiles per thread.
class tiler {
 public:
  /// Receives the ranges of the groups from `first` on, and may fill in their parameters.
  using solver =
      std::function<void(std::size_t first, std::span<const value_range>, float* scales, std::int32_t* zero_points)>;

  struct encoder {
    const scheme& format;
    code_writer& codes;
  };

  /// Without an encoder, it only measures.
  tiler(const float_reader& read, const grouping& groups, const solver& solve, const encoder* encode, std::size_t tile)
      : read_(read), groups_(groups), solve_(solve), encode_(encode), tile_(tile) {}

  void run(std::size_t threads) const {
    const std::size_t slabs = groups_.outer * groups_.blocks();
    threads = std::min(threads, divide_up(groups_.size(), tile_));
    std::vector<workspace> spaces(threads);
    if (const std::size_t at_once = tile_ / (groups_.block * groups_.inner); at_once > 0) {
      parallel_for(divide_up(slabs, at_once), threads, [&](std::size_t index, std::size_t worker) {
        whole_slabs(index * at_once, std::min((index + 1) * at_once, slabs), spaces[worker]);
      });
      return;
    }
    const std::size_t width = std::max<std::size_t>(widest() / groups_.spread, 1) * groups_.spread;
    const std::size_t strips = divide_up(groups_.inner, width);
    const bool many = slabs * strips >= 4 * threads;
    parallel_for(slabs * strips, many ? threads : 1, [&](std::size_t index, std::size_t worker) {
      const std::size_t left = index % strips * width;
      const auto helpers = std::span(spaces).subspan(worker, many ? 1 : threads);
      strip(index / strips, left, std::min(width, groups_.inner - left), helpers);
    });
  }

 private:
  /// Running extremes of each column.
  struct column_table {
    std::vector<float> min, max, pair_sum;

    void reset(std::size_t columns) {
      min.assign(columns, value_range{}.min);
      max.assign(columns, value_range{}.max);
      pair_sum.assign(columns, 0);
    }
  };

  struct parameters {
    std::vector<float> scales;
    std::vector<std::int32_t> zero_points;

    void resize(std::size_t count) {
      scales.resize(count);
      zero_points.resize(count);
    }
  };

  struct workspace {
    buffer<float> values;
    buffer<std::byte> codes;
    column_table table;
    std::vector<value_range> ranges;
    parameters of_groups, of_columns;
  };

  /// Part of a slab: `rows` rows of `columns` values, starting at a flat index.
  struct patch {
    std::size_t first, rows, columns;
  };

  [[nodiscard]] std::size_t widest() const { return tile_ / 8; }
  [[nodiscard]] std::size_t groups_per_slab() const { return groups_.inner / groups_.spread; }

  [[nodiscard]] std::size_t start_of(std::size_t slab) const {
    return ((slab / groups_.blocks() * groups_.length) + (slab % groups_.blocks() * groups_.block)) * groups_.inner;
  }
  [[nodiscard]] std::size_t rows_of(std::size_t slab) const {
    return std::min(groups_.block, groups_.length - (slab % groups_.blocks() * groups_.block));
  }

  /// Calls `visit(slab, count)` for stretches of slabs that one kernel call can take: equal runs, or one matrix.
  template <class Visit>
  void for_each_stretch(std::size_t slab, std::size_t last, const Visit& visit) const {
    while (slab < last) {
      std::size_t count = 1;
      if (groups_.inner == 1 && groups_.length % groups_.block == 0) {
        count = last - slab;
      } else if (groups_.inner == 1) {
        count = std::clamp<std::size_t>(groups_.blocks() - 1 - (slab % groups_.blocks()), 1, last - slab);
      }
      visit(slab, count);
      slab += count;
    }
  }

  void whole_slabs(std::size_t first, std::size_t last, workspace& space) const {
    const std::size_t start = start_of(first);
    const std::size_t size = start_of(last) - start;
    const float* values = read_(start, size, space.values.reserve(size));
    space.ranges.assign((last - first) * groups_per_slab(), {});
    for_each_stretch(first, last, [&](std::size_t slab, std::size_t count) {
      const float* from = values + (start_of(slab) - start);
      value_range* ranges = &space.ranges[(slab - first) * groups_per_slab()];
      if (groups_.inner == 1) return measure_runs(from, count, rows_of(slab), ranges);
      space.table.reset(groups_.inner);
      measure_columns(from, rows_of(slab), groups_.inner, space.table);
      merge_columns(space.table, ranges);
    });
    solve(first * groups_per_slab(), space);
    if (encode_ == nullptr) return;

    std::byte* codes = space.codes.reserve(size * encode_->format.code_size());
    for_each_stretch(first, last, [&](std::size_t slab, std::size_t count) {
      const std::size_t offset = start_of(slab) - start;
      const auto [scales, zero_points] = by_column(space, (slab - first) * groups_per_slab(), groups_.inner);
      const bool runs = groups_.inner == 1;
      encode_->format.encode(values + offset, runs ? count : rows_of(slab), runs ? rows_of(slab) : groups_.inner, !runs,
                             scales, zero_points, codes + (offset * encode_->format.code_size()));
    });
    encode_->codes.write(start, size, codes);
  }

  /// A strip wider than `widest()` is one group, so its patches may all share the columns of one table.
  void strip(std::size_t slab, std::size_t left, std::size_t width, std::span<workspace> spaces) const {
    const std::size_t columns = std::min(width, widest());
    const std::size_t rows = tile_ / columns / 2 * 2;  // even, so that no pair is cut
    const std::size_t across = divide_up(width, columns);
    const std::size_t patches = divide_up(rows_of(slab), rows) * across;
    const auto patch_at = [&](std::size_t index) {
      const std::size_t top = index / across * rows;
      const std::size_t inset = index % across * columns;
      return patch{start_of(slab) + (top * groups_.inner) + left + inset, std::min(rows, rows_of(slab) - top),
                   std::min(columns, width - inset)};
    };

    for (workspace& space : spaces) {
      space.table.reset(columns);
      space.ranges.assign(width / groups_.spread, {});
    }
    parallel_for(patches, spaces.size(), [&](std::size_t index, std::size_t worker) {
      const patch part = patch_at(index);
      const float* values = read(part, spaces[worker]);
      if (groups_.inner == 1) return measure_runs(values, 1, part.rows, spaces[worker].ranges.data());
      measure_columns(values, part.rows, part.columns, spaces[worker].table);
    });
    workspace& lead = spaces.front();
    for (const workspace& space : spaces) {
      merge_columns(space.table, lead.ranges.data());
      lead.ranges.front().merge(space.ranges.front());
    }
    solve((slab * groups_per_slab()) + (left / groups_.spread), lead);
    if (encode_ == nullptr) return;

    const auto params = by_column(lead, 0, columns);
    // Backward, since the patches read last are the likeliest to be in a cache still.
    parallel_for(patches, spaces.size(), [&](std::size_t index, std::size_t worker) {
      encode_patch(patch_at(patches - 1 - index), params.first, params.second, spaces[worker]);
    });
  }

  const float* read(const patch& part, workspace& space) const {
    float* scratch = space.values.reserve(part.rows * part.columns);
    if (part.columns == groups_.inner) return read_(part.first, part.rows * part.columns, scratch);
    for (std::size_t row = 0; row < part.rows; ++row) {
      float* to = scratch + (row * part.columns);
      const float* from = read_(part.first + (row * groups_.inner), part.columns, to);
      if (from != to) std::copy_n(from, part.columns, to);
    }
    return scratch;
  }

  void encode_patch(const patch& part, const float* scales, const std::int32_t* zero_points, workspace& space) const {
    const std::size_t row_size = part.columns * encode_->format.code_size();
    std::byte* codes = space.codes.reserve(part.rows * row_size);
    const bool run = groups_.inner == 1;
    encode_->format.encode(read(part, space), run ? 1 : part.rows, run ? part.rows : part.columns, !run, scales,
                           zero_points, codes);
    if (part.columns == groups_.inner) return encode_->codes.write(part.first, part.rows * part.columns, codes);
    for (std::size_t row = 0; row < part.rows; ++row) {
      encode_->codes.write(part.first + (row * groups_.inner), part.columns, codes + (row * row_size));
    }
  }

  void measure_runs(const float* values, std::size_t runs, std::size_t length, value_range* ranges) const {
    if (!dispatch([&](auto kernels) { return kernels.measure_runs(values, runs, length, groups_.paired, ranges); })) {
      throw non_finite_error({values, runs * length});
    }
  }

  static void measure_columns(const float* values, std::size_t rows, std::size_t columns, column_table& table) {
    const bool finite = dispatch([&](auto kernels) {
      return kernels.measure_columns(values, rows, columns, table.min.data(), table.max.data(), table.pair_sum.data());
    });
    if (!finite) throw non_finite_error({values, rows * columns});
  }

  void merge_columns(const column_table& table, value_range* ranges) const {
    for (std::size_t left = 0; left < table.min.size(); left += groups_.spread, ++ranges) {
      for (std::size_t at = left; at < std::min(left + groups_.spread, table.min.size()); ++at) {
        ranges->merge({table.min[at], table.max[at], groups_.paired ? table.pair_sum[at] : 0});
      }
    }
  }

  void solve(std::size_t first_group, workspace& space) const {
    space.of_groups.resize(space.ranges.size());
    solve_(first_group, space.ranges, space.of_groups.scales.data(), space.of_groups.zero_points.data());
  }

  /// The parameters from `group` on, repeated for each column that shares them.
  std::pair<const float*, const std::int32_t*> by_column(workspace& space, std::size_t group,
                                                         std::size_t columns) const {
    if (groups_.spread == 1) return {&space.of_groups.scales[group], &space.of_groups.zero_points[group]};
    space.of_columns.resize(columns);
    for (std::size_t left = 0; left < columns; left += groups_.spread, ++group) {
      const std::size_t count = std::min(groups_.spread, columns - left);
      std::fill_n(&space.of_columns.scales[left], count, space.of_groups.scales[group]);
      std::fill_n(&space.of_columns.zero_points[left], count, space.of_groups.zero_points[group]);
    }
    return {space.of_columns.scales.data(), space.of_columns.zero_points.data()};
  }

  const float_reader& read_;
  grouping groups_;
  const solver& solve_;
  const encoder* encode_;
  std::size_t tile_;
};

}  // namespace onnxq::detail
