#include <numeric>
#include <onnxq/model/tensor_ops.hpp>

#include "support/numbers.hpp"

using namespace onnxq;
using detail::tensor;

namespace {

/// A lazy tensor beside the values that it should have.
struct tracked {
  tensor lazy;
  std::vector<float> values;

  /// The result of an operation whose value at an index is `pick(index)`.
  template <class Pick>
  static tracked build(tensor made, const Pick& pick) {
    std::vector<float> values(made.size());
    const shape strides = detail::strides_of(made.dims);
    shape index(made.rank());
    for (std::size_t flat = 0; flat < values.size(); ++flat) {
      for (std::size_t axis = 0; axis < index.size(); ++axis)
        index[axis] = static_cast<std::int64_t>(flat) / strides[axis] % made.dims[axis];
      values[flat] = pick(index);
    }
    return {std::move(made), std::move(values)};
  }

  [[nodiscard]] float at(const shape& index) const {
    std::int64_t flat = 0;
    for (std::size_t axis = 0; axis < index.size(); ++axis) flat = (flat * lazy.dims[axis]) + index[axis];
    return values[static_cast<std::size_t>(flat)];
  }
};

tracked transpose(const tracked& input, std::mt19937& random) {
  shape perm(input.lazy.rank());
  std::iota(perm.begin(), perm.end(), 0);
  if (random() % 2 == 0) {
    perm = detail::swap_last_two(perm);
  } else {
    std::ranges::shuffle(perm, random);
  }
  return tracked::build(transposed(input.lazy, perm), [&](const shape& index) {
    shape from(index.size());
    for (std::size_t axis = 0; axis < index.size(); ++axis) from[static_cast<std::size_t>(perm[axis])] = index[axis];
    return input.at(from);
  });
}

tracked slice(const tracked& input, std::size_t axis, std::mt19937& random) {
  const std::int64_t length = input.lazy.dims[axis];
  const std::int64_t step = std::array<std::int64_t, 4>{1, 1, 2, -1}[random() % 4];
  const std::int64_t skipped = static_cast<std::int64_t>(random() % 3) % length;
  const std::int64_t start = step > 0 ? skipped : length - 1 - skipped;
  return tracked::build(sliced(input.lazy, axis, start, step, ((length - skipped - 1) / std::abs(step)) + 1),
                        [&](shape index) {
                          index[axis] = start + (index[axis] * step);
                          return input.at(index);
                        });
}

tracked step(const tracked& input, std::mt19937& random) {
  const std::size_t axis = random() % input.lazy.rank();
  const std::int64_t length = input.lazy.dims[axis];
  switch (random() % 5) {
    case 0: return transpose(input, random);
    case 1: return slice(input, axis, random);
    case 2: return {reshaped(input.lazy, {length, std::ssize(input.values) / length}), input.values};
    case 3: {
      const tracked other = slice(input, axis, random);
      return tracked::build(detail::concatenated({input.lazy, other.lazy}, axis), [&](shape index) {
        if (index[axis] < length) return input.at(index);
        index[axis] -= length;
        return other.at(index);
      });
    }
    default: {
      shape dims(input.lazy.rank(), 1);
      dims[axis] = length;
      const std::vector<float> factors = test::gaussian(static_cast<std::size_t>(length), 7);
      return tracked::build(scaled(input.lazy, dims, factors), [&](const shape& index) {
        return input.at(index) * factors[static_cast<std::size_t>(index[axis])];
      });
    }
  }
}

}  // namespace

TEST_CASE("any range of a random chain of lazy operations reads as the eager result") {
  const std::array<shape, 5> shapes{{{7, 5}, {3, 1, 9, 4}, {2, 33, 17}, {2100, 3}, {9, 1500}}};
  for (unsigned seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const shape& dims = shapes[seed % shapes.size()];
    const std::vector<float> values = test::gaussian(element_count(dims), seed);
    tracked chain{detail::float_tensor(element_type::float32, dims, values), values};
    for (int depth = 0; depth < 4; ++depth) {
      chain = step(chain, random);
      REQUIRE(chain.lazy.floats() == chain.values);
      const std::size_t first = random() % chain.values.size();
      std::vector<float> part(1 + (random() % (chain.values.size() - first)));
      chain.lazy.reader()(first, part.size(), part.data());
      REQUIRE(test::same_floats(part, std::span(chain.values).subspan(first, part.size())));
    }
  }
}

TEST_CASE("transposing twice gives the very same stored tensor") {
  const tensor stored = detail::float_tensor(element_type::float32, {2, 3}, {1, 2, 3, 4, 5, 6});
  const tensor once = reshaped(transposed(stored, {1, 0}), {1, 3, 2});
  CHECK(once.floats() == std::vector<float>{1, 4, 2, 5, 3, 6});
  CHECK((once.as_stored().data == stored.data));
  CHECK_FALSE(transposed(once, {0, 2, 1}).flipped);
}

TEST_CASE("transposes larger than a window read right, one inside another") {
  const std::vector<float> values = test::gaussian(element_count(shape{3, 601, 701}), 9);
  std::mt19937 random(1);
  tracked chain{detail::float_tensor(element_type::float32, {3, 601, 701}, values), values};
  for (int depth = 0; depth < 2; ++depth) {
    chain = transpose(chain, random);
    chain.lazy = reshaped(chain.lazy.row_major(), {701, 3, 601});
  }
  CHECK((chain.lazy.floats() == chain.values));
}
