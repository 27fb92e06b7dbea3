// Runs quantized models on samples, and measures how far they are from the float model.
#pragma once

#include <algorithm>
#include <cstddef>
#include <fstream>
#include <functional>
#include <limits>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/refine/difference.hpp"
#include "onnxq/refine/draft.hpp"
#include "onnxq/refine/gather.hpp"

namespace onnxq {

/// What quantizing costs on the sample with that index, from the outputs of the float and the quantized model. It
/// should be 0 if they are equal: say, 1 for a label that is lost and -1 for one that is gained.
using metric = std::function<double(std::size_t index, const sample& expected, const sample& actual)>;

namespace detail {

/// Keeps the float model's results on disk, so that memory does not grow with them.
class spool {
 public:
  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  void add(sample values) {
    entry& added = entries_.emplace_back(bytes_);
    for (auto& [name, each] : values) {
      const std::vector<std::byte> content = std::move(each.bytes);
      file_.write(reinterpret_cast<const char*>(content.data()), std::ssize(content));
      bytes_ += content.size();
    }
    added.headers = std::move(values);
    if (!file_.flush()) fail("cannot keep the float model's outputs in ", path_text(folder_.path()));
  }

  sample get(std::size_t index) {
    sample values = entries_[index].headers;
    file_.seekg(static_cast<std::streamoff>(entries_[index].start));
    for (auto& [name, each] : values) {
      each.bytes.resize(byte_size(each.type, element_count(each.dims)));
      file_.read(reinterpret_cast<char*>(each.bytes.data()), std::ssize(each.bytes));
    }
    if (!file_) fail("cannot read the float model's outputs back from ", path_text(folder_.path()));
    return values;
  }

 private:
  struct entry {
    std::size_t start;
    sample headers = {};
  };

  temporary_folder folder_;
  std::fstream file_{folder_.path() / "outputs", std::ios::in | std::ios::out | std::ios::trunc | std::ios::binary};
  std::vector<entry> entries_;
  std::size_t bytes_ = 0;
};

/// The numbers below `count`, in an order of which every beginning is spread over them all.
inline std::size_t spread_index(std::size_t at, std::size_t count) {
  auto step = static_cast<std::size_t>(0.618034 * static_cast<double>(count));
  while (std::gcd(step, count) != 1) ++step;
  return at * step % count;
}

class checker {
 public:
  /// Compares the values `names` of the main graph or, if there is one, asks `own` about the outputs. `poll` is called
  /// before each inference.
  checker(const model& reference, std::set<std::string> names, const runner& engine, const sample_set& samples,
          metric own, std::function<void()> poll)
      : names_(std::move(names)), engine_(engine), samples_(samples), own_(std::move(own)), poll_(std::move(poll)) {
    if (own_) names_.clear();
    const auto run = open(reference);
    while (expected_.size() < samples.count &&
           (own_ || (expected_.size() < most_samples && expected_.bytes() < most_bytes))) {
      expected_.add(run(expected_.size()));
    }
  }

  [[nodiscard]] std::size_t size() const { return expected_.size(); }

  /// Enough samples to tell layers apart. A metric of the caller's may count rare events, so it gets them all.
  [[nodiscard]] std::size_t few() const {
    constexpr std::size_t enough_bytes = 1'000'000;
    const std::size_t wanted = enough_bytes / std::max<std::size_t>(expected_.bytes() / size(), 1);
    return own_ ? size() : std::min(size(), std::clamp<std::size_t>(wanted, 4, 16));
  }

  /// Runs `candidate` on the first `count` of the samples that are checked.
  check_report measure(const model& candidate, std::size_t count) {
    const auto run = open(candidate);
    std::map<std::string, difference> sums;
    double loss = 0;
    for (std::size_t at = 0; at < count; ++at) {
      const sample actual = run(at);
      const sample expected = expected_.get(at);
      if (own_) loss += own_(spread_index(at, samples_.count), expected, actual);
      for (const auto& [name, values] : expected) {
        const auto found = actual.find(name);
        if (!own_ && found != actual.end())
          sums[name].add(floats_of(values), values.dims, floats_of(found->second), found->second.dims);
      }
    }
    check_report result{.samples = count, .runs = ++runs_};
    for (const auto& [name, sum] : sums) result.sqnr[name] = sum.sqnr();
    if (own_) result.loss = loss / static_cast<double>(count);
    return result;
  }

  [[nodiscard]] std::size_t runs() const { return runs_; }

 private:
  static constexpr std::size_t most_samples = 64;
  static constexpr std::size_t most_bytes = std::size_t{1} << 30U;

  static std::vector<float> floats_of(const array& values) {
    return tensor{values.type, values.dims, in_memory(std::span(values.bytes))}.floats();
  }

  /// With a seed, every session draws the same numbers for the same run of samples.
  static void fix_seed(proto::NodeProto& node) {
    if (is_one_of(node, {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli",
                         "Multinomial"}))
      set_attribute(node, "seed", 1.0F);
  }

  /// A function from a place among the checked samples to the values to compare.
  std::function<sample(std::size_t)> open(model source) {
    for_each_node(*source.skeleton.mutable_graph()->mutable_node(), fix_seed);
    const graph indexed(std::move(source));
    std::vector<probe> probes;
    for (const std::string& name : names_) {
      const value_id id = indexed.find(0, name);
      const auto is_output = [](const graph::use& use) { return use.node == none && use.scope == 0; };
      if (id != none && std::ranges::none_of(indexed.values()[id].uses, is_output)) probes.push_back({name});
    }
    poll_();
    const std::shared_ptr session = engine_.open(indexed.model(), probes);
    return [this, session, probes](std::size_t at) {
      poll_();
      sample seen;
      sample outputs = run_sample(*session, samples_, spread_index(at, samples_.count),
                                  [&](std::size_t probe, std::span<const float> values, const shape& dims) {
                                    seen[probes.at(probe).tensor] = array::of(element_type::float32, dims, values);
                                  });
      for (auto& [name, values] : outputs) {
        const bool is_real = is_quantizable(values.type) || values.type == element_type::float64;
        if (own_ || (is_real && names_.contains(name))) seen[name] = std::move(values);
      }
      return seen;
    };
  }

  std::set<std::string> names_;
  const runner& engine_;
  const sample_set& samples_;
  metric own_;
  std::function<void()> poll_;
  spool expected_;
  std::size_t runs_ = 0;
};

}  // namespace detail
}  // namespace onnxq
