#include <limits>
#include <numeric>
#include <onnxq/calibrate/statistics.hpp>

#include "support/numbers.hpp"

using namespace onnxq;

namespace {

using test::infinity;
constexpr float largest = std::numeric_limits<float>::max();
constexpr calibration percentile{.method = calibration_method::percentile};
constexpr calibration entropy{.method = calibration_method::entropy};
constexpr calibration mse{.method = calibration_method::mse};

tensor_statistics observed(const std::vector<float>& values, bool with_histogram = true) {
  tensor_statistics result(with_histogram);
  result.observe(values);
  result.end_sample();
  return result;
}

detail::histogram bins_of(const tensor_statistics& tensor) {
  return tensor.record().bins.value_or(detail::histogram());
}

template <class Map>
std::vector<float> mapped(std::size_t count, const Map& map) {
  std::vector<float> values = test::gaussian(count, 7);
  std::ranges::transform(values, values.begin(), map);
  return values;
}

float relu(float x) { return std::max(x, 0.0F); }
float heavy_tailed(float x) { return x * std::abs(x); }

/// Data of the shapes that activations have.
std::vector<std::vector<float>> activations(std::size_t count) {
  return {test::gaussian(count, 1),
          mapped(count, heavy_tailed),
          mapped(count, relu),
          mapped(count, [](float x) { return -relu(heavy_tailed(x)); }),
          mapped(count, [](float x) { return std::min(relu(4 * x), 6.0F); }),
          mapped(count, [](float x) { return x * (1 + std::erf(x * 0.7071F)); }),
          mapped(count, [](float x) { return std::exp(1.5F * x); }),
          mapped(count, [](float x) { return x + 2; })};
}

detail::histogram counted_one_by_one(const std::vector<float>& values) {
  detail::histogram bins(range_of(values).magnitude());
  for (const float value : values) {
    const int bin = value == 0 ? 0 : static_cast<int>(std::floor(std::abs(value) / bins.width())) + 1;
    if (bin > detail::side_bins) FAIL(value, " lies outside the bins");
    ++bins[value < 0 ? -bin : bin];
  }
  return bins;
}

/// The squared error of really quantizing `values` to `levels` codes over a range.
double squared_error(const std::vector<float>& values, value_range range, double levels) {
  const double low = std::min(range.min, 0.0F);
  const double step = (std::max(range.max, 0.0F) - low) / (levels - 1);
  const double zero_point = range.min == -range.max ? levels / 2 : std::nearbyint(-low / step);
  double sum = 0;
  for (const float value : values) {
    const double miss = value - (step * std::clamp(std::rint(value / step), -zero_point, levels - 1 - zero_point));
    sum += miss * miss;
  }
  return sum;
}

/// The divergence of keeping `kept` bins of positive data, from p and q written out in full.
double divergence(const detail::histogram& bins, int kept, int levels) {
  const auto count = [&](int bin) { return static_cast<double>(bin == 1 ? std::min(bins[1], bins[2]) : bins[bin]); };
  double clipped = 0;
  for (int bin = kept + 1; bin <= detail::side_bins; ++bin) clipped += count(bin);
  const auto p = [&](int bin) { return count(bin) + (bin == kept ? clipped : 0); };
  double sum = 0;
  for (int cell = 0; cell < levels; ++cell) {
    const int first = (cell * kept / levels) + 1;
    const int last = (cell + 1) * kept / levels;
    double mass = 0;
    double used = 0;
    for (int bin = first; bin <= last; ++bin) {
      mass += count(bin);
      used += p(bin) > 0 ? 1 : 0;
    }
    for (int bin = first; bin <= last; ++bin) {
      if (p(bin) > 0) sum += p(bin) * std::log(p(bin) / (std::max(mass, 1e-4) / used));
    }
  }
  return sum;
}

}  // namespace

TEST_CASE("observing equals the scalar reference, with the same bits on every target") {
  for (const std::size_t count : {1U, 15U, 16U, 17U, 64U, 333U, 2047U, 2048U, 5001U, 140'003U}) {
    CAPTURE(count);
    const auto values = mapped(count, [](float x) { return x < -1 ? 3 * x : relu(x); });
    const tensor_statistics best = observed(values);
    const auto size = static_cast<double>(count);
    const double squares =
        std::accumulate(values.begin(), values.end(), 0.0, [](double sum, double x) { return sum + (x * x); });
    CHECK(best.count() == count);
    CHECK(best.extremes() == range_of(values));
    CHECK(best.mean() == doctest::Approx(std::accumulate(values.begin(), values.end(), 0.0) / size).epsilon(1e-12));
    CHECK(best.root_mean_square() == doctest::Approx(std::sqrt(squares / size)).epsilon(1e-12));
    CHECK(bins_of(best) == counted_one_by_one(values));
    test::on_every_target([&] { CHECK(observed(values) == best); });
  }
}

TEST_CASE("long runs of one value overflow no counter") {
  const std::vector<float> values(600'000, 0x1.fffffep0F);
  test::on_every_target([&] {
    detail::histogram bins;
    bins.add(values, values[0]);
    CHECK(bins[detail::side_bins] == values.size());
  });
}

TEST_CASE("order and sharding change nothing, from zeros and subnormals to the largest float") {
  std::vector<std::vector<float>> samples{std::vector<float>(100, -0.0F), {1e-45F, -1e-40F}};
  for (const float deviation : {1e-37F, 1e-3F, 1.0F, 1.5F, 9.0F, 300.0F})
    samples.push_back(test::gaussian(3000, 2, deviation));
  samples.push_back({largest, -largest, 1e38F});
  test::on_every_target([&] {
    std::vector<float> all;
    tensor_statistics growing(true);
    for (std::size_t last = 0; last < samples.size(); ++last) {
      all.insert(all.end(), samples[last].begin(), samples[last].end());
      growing.observe(samples[last]);
      growing.end_sample();
      tensor_statistics merged;
      for (std::size_t at = 0; at <= last; ++at) merged.merge(observed(samples[last - at]));
      const detail::histogram expected = counted_one_by_one(all);
      CHECK(bins_of(growing) == expected);
      CHECK(bins_of(merged) == expected);
      CHECK(bins_of(observed(all)) == expected);
      CHECK(merged.root_mean_square() == doctest::Approx(growing.root_mean_square()).epsilon(1e-12).scale(1e-99));
      for (const calibration& options : {calibration{}, percentile, entropy, mse}) {
        const value_range range = merged.range(options);
        CHECK(range == growing.range(options));
        CHECK((merged.extremes().min <= range.min && range.min <= range.max && range.max <= merged.extremes().max));
      }
    }
  });
}

TEST_CASE("NaN and infinity are noted and left out") {
  for (const float bad : {std::nanf(""), infinity, -infinity}) {
    for (const std::ptrdiff_t at : {0, 37, 4999}) {
      std::vector<float> values = test::gaussian(4999, 3);
      detail::tensor_record expected = observed(values).record();
      (std::isnan(bad) ? expected.nan : expected.infinity) = true;
      values.insert(values.begin() + at, bad);
      test::on_every_target([&] { CHECK(observed(values).record() == expected); });
    }
  }
  const tensor_statistics none = observed({infinity, std::nanf("")});
  CHECK((none.empty() && none.has_nan() && none.has_infinity()));
  CHECK(none.range(mse) == value_range{});
  CHECK(none.root_mean_square() == 0);
}

TEST_CASE("the moving average is the mean of the extremes of the samples that had values") {
  tensor_statistics tensor;
  tensor.observe(std::vector<float>{-1, 2});
  tensor.observe(std::vector<float>{-3, 1});
  tensor.end_sample();
  tensor.observe({});
  tensor.end_sample();
  tensor.observe(std::vector<float>{-7, 4});
  CHECK(tensor.range({.moving_average = true}) == value_range{-5, 3});
  tensor.merge(observed({1, 12}));
  CHECK(tensor.range({.moving_average = true}) == value_range{-3, 6});
  CHECK(tensor.range({.symmetric = true, .moving_average = true}) == value_range{-6, 6});
  CHECK(tensor.range({}) == value_range{-7, 12});
}

TEST_CASE("a percentile is within one bin of that of the sorted magnitudes") {
  for (std::vector<float>& values : activations(100'003)) {
    const tensor_statistics tensor = observed(values);
    std::ranges::sort(values, {}, [](float x) { return std::abs(x); });
    for (const double percent : {75.0, 99.0, 99.99, 99.999, 100.0}) {
      const auto rank = static_cast<std::size_t>(std::ceil(percent / 100 * static_cast<double>(values.size())));
      const float exact = std::abs(values[rank - 1]);
      const value_range range = tensor.range({.method = calibration_method::percentile, .percentile = percent});
      CHECK(range.magnitude() >= exact);
      CHECK(range.magnitude() <= exact + bins_of(tensor).width());
      CHECK(range.min == std::max(-range.magnitude(), tensor.extremes().min));
      CHECK(range.max == std::min(range.magnitude(), tensor.extremes().max));
    }
  }
}

TEST_CASE("entropy finds the least divergence") {
  const tensor_statistics tensor = observed(mapped(100'000, [](float x) { return x * x; }));
  const detail::histogram bins = bins_of(tensor);
  const int top = bins.bin_of(tensor.extremes().max);
  for (const int levels : {16, 256}) {
    double least = std::numeric_limits<double>::max();
    for (int kept = levels; kept <= top; ++kept) least = std::min(least, divergence(bins, kept, levels));
    const auto chosen =
        static_cast<int>(std::ceil(tensor.range(entropy, static_cast<std::size_t>(levels)).max / bins.width()));
    CHECK(chosen < 0.9 * top);
    CHECK(divergence(bins, chosen, levels) <= 1.1 * least);
  }
}

TEST_CASE("entropy clips an outlier and keeps the bulk, whatever lies at zero") {
  std::vector<float> values = test::gaussian(100'000, 4);
  values[0] = 30;
  const value_range range = observed(values).range(entropy);
  CHECK((range.min < -3 && range.max > 3 && range.max < 6));
  values.resize(1'000'000, 0);
  CHECK(observed(values).range(entropy) == range);
  values.resize(2'000'000, 1e-6F);
  CHECK(observed(values).range(entropy).max == doctest::Approx(range.max).epsilon(0.1));

  CHECK(observed(mapped(100'000, [](float x) { return 20 + x; })).range(entropy).max > 23);
  CHECK(observed(mapped(100'000, [](float x) { return std::min(relu(4 * x), 6.0F); })).range(entropy).max == 6);
}

TEST_CASE("MSE is as good as a search that really quantizes") {
  int kind = 0;
  for (const std::vector<float>& values : activations(10'000)) {
    const tensor_statistics tensor = observed(values);
    const value_range all = tensor.extremes();
    CAPTURE(kind);
    ++kind;
    for (const std::size_t levels : {16U, 256U}) {
      CAPTURE(levels);
      const auto error_of = [&](value_range range) {
        return squared_error(values, range, static_cast<double>(levels));
      };
      double least = std::numeric_limits<double>::max();
      double least_symmetric = std::numeric_limits<double>::max();
      for (int high = 20; high > 1; --high) {
        const float share = static_cast<float>(high) / 20;
        least_symmetric = std::min(least_symmetric, error_of({-share * all.magnitude(), share * all.magnitude()}));
        for (int low = 20; low > (all.min < 0 ? 1 : 19); --low) {
          least = std::min(least, error_of({all.min * static_cast<float>(low) / 20, all.max * share}));
        }
      }
      CHECK(error_of(tensor.range(mse, levels)) <= 1.05 * least);
      CHECK(error_of(tensor.range({.method = calibration_method::mse, .symmetric = true}, levels)) <=
            1.05 * least_symmetric);
    }
    CHECK(tensor.range(mse, 65536).magnitude() == doctest::Approx(all.magnitude()).epsilon(0.002));
    CHECK(tensor.range(entropy, 65536) == all);
  }
}

TEST_CASE("no method clips a constant, a mask or a lone value among zeros") {
  std::vector<float> sparse(300'000);
  sparse[9] = 5;
  for (const auto& values : {std::vector<float>(99, 0), std::vector<float>(99, -0.7F), {0, 1, 1, 0}, sparse}) {
    for (const calibration& options : {percentile, entropy, mse})
      CHECK(observed(values).range(options) == range_of(values));
  }
}

TEST_CASE("a given range is not clipped") {
  tensor_statistics given = tensor_statistics::of_range(-1, 3);
  for (const calibration& options : {calibration{.moving_average = true}, percentile, entropy, mse}) {
    CHECK(given.range(options) == value_range{-1, 3});
  }
  CHECK(given.range({.symmetric = true}) == value_range{-3, 3});
  CHECK((given.is_given() && !given.empty() && given.root_mean_square() == 0));
  CHECK_FAILS(given.observe({}), "given");
  given.merge(observed({-2, 1}));
  CHECK(given == tensor_statistics::of_range(-2, 3));
  CHECK_FAILS(statistics{}.set_range("x", 2, 1), "'x'");
  CHECK_FAILS(tensor_statistics::of_range(0, infinity), "finite");
  CHECK_FAILS(tensor_statistics::of_range(std::nanf(""), 0), "finite");
}

TEST_CASE("bad options and a missing histogram are errors") {
  for (const double percent : {-1.0, 0.9999, 100.1, std::nan("")})
    CHECK_FAILS(validate({.percentile = percent}), "percentile");
  CHECK_FAILS(validate({.method = calibration_method::mse, .moving_average = true}), "moving average");
  tensor_statistics tensor = observed({1, 2});
  CHECK_FAILS(static_cast<void>(tensor.range(mse, 1)), "at least 2");
  tensor.merge(tensor_statistics());
  CHECK(tensor.record().bins.has_value());
  tensor.merge(observed({3}, false));
  CHECK_FAILS(static_cast<void>(tensor.range(entropy)), "no histogram");
}

TEST_CASE("statistics merge by name, within one model") {
  statistics total;
  total.merge({.model = "a", .samples = 1, .tensors = {{"x", observed({1, 2})}}});
  total.merge({.model = "a", .samples = 2, .tensors = {{"x", observed({-4})}, {"y", observed({5})}}});
  CHECK((total.model == "a" && total.samples == 3));
  CHECK(total.tensors.at("x").range(percentile) == value_range{-4, 2});
  CHECK(total.tensors.at("y") == observed({5}));
  CHECK_FAILS(total.merge({.model = "b", .samples = 1, .tensors = {}}), "different models");
  total.merge(total);
  CHECK((total.samples == 6 && total.tensors.at("x").count() == 6));
}

TEST_CASE("threads that are lent change no statistics, with infinities among the values too") {
  std::vector<float> values(300001);
  for (std::size_t at = 0; at < values.size(); ++at)
    values[at] = std::sin(static_cast<float>(at)) * static_cast<float>(at);
  values[140000] = std::numeric_limits<float>::infinity();
  tensor_statistics alone(true);
  alone.observe(values);

  std::size_t shared = 0;
  const detail::lent_threads threads(3, [&](std::size_t count, const std::function<void(std::size_t)>& body) {
    shared += count;
    detail::parallel_for(count, count, [&](std::size_t index, std::size_t) { body(index); });
  });
  tensor_statistics helped(true);
  helped.observe(values);
  CHECK(shared == 9);
  CHECK((helped == alone));

  const detail::histogram bins = helped.record().bins.value_or(detail::histogram());
  std::uint64_t total = 0;
  for (int bin = -detail::side_bins; bin <= detail::side_bins; ++bin) total += bins[bin];
  CHECK(total == values.size() - 1);
}
