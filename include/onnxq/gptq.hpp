// Error-compensating rounding of weights (GPTQ). Opt-in: it needs Eigen.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/onnxq.hpp"
#include "onnxq/refine/gather.hpp"
#include "onnxq/refine/gptq_codes.hpp"

namespace onnxq {
namespace detail {

/// The most inputs that one output may sum over.
inline constexpr std::size_t gptq_widest = 16384;
/// The bytes of the Gram matrices that are gathered in one pass over the samples.
inline constexpr std::size_t gptq_budget = std::size_t{512} << 20U;

/// The Gram matrices of one layer, one for each group.
class layer_grams {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): the same samples must give the same codes
  explicit layer_grams(const gptq_layer& layer) : layer_(&layer), taken_(layer.inputs.size()) {
    for (std::size_t group = 0; group < layer.groups(); ++group) grams_.emplace_back(layer.width());
    // About 2^34 operations, but no fewer vectors than a wide layer needs, and no more than a narrow one can use.
    const std::size_t affordable = (std::size_t{1} << 34U) / (layer.groups() * layer.width() * layer.width());
    vectors_ = std::min(std::clamp<std::size_t>(affordable, 4096, 16384), 128 * layer.width());
  }

  static std::size_t bytes(const gptq_layer& layer) { return layer.groups() * gram_matrix::bytes(layer.width()); }

  /// Takes the share of the vectors that is due with sample `index` of `count`: one at random from each of as many
  /// equal stretches of the positions, since a fixed step might meet the same column of every image.
  void observe(std::size_t input, std::span<const float> values, const shape& dims, std::size_t index,
               std::size_t count, std::size_t threads) {
    patches seen(layer_->inputs[input].form, values, dims);
    const std::size_t due = divide_up(divide_up(vectors_, taken_.size()) * (index + 1), count) - taken_[input];
    const std::size_t taking = std::min(due, seen.positions());
    for (std::size_t at = 0; at < taking; ++at) {
      const std::size_t start = at * seen.positions() / taking;
      seen.seek(start + (random_() % (((at + 1) * seen.positions() / taking) - start)));
      for (std::size_t group = 0; group < grams_.size(); ++group) seen.copy(group, grams_[group].append(threads));
    }
    taken_[input] += taking;
  }

  [[nodiscard]] std::vector<std::optional<compensation>> factor() && {
    // Blocks are for language models, and how their inputs correlate depends much on the kind of text.
    const double doubt = layer_->in_blocks ? 0.25 : 0;
    std::vector<std::optional<compensation>> groups;
    groups.reserve(grams_.size());
    for (gram_matrix& gram : grams_) {
      heartbeat::count(gram_matrix::bytes(layer_->width()));
      groups.push_back(compensation::of(std::move(gram), doubt));
    }
    return groups;
  }

 private:
  const gptq_layer* layer_;
  std::vector<gram_matrix> grams_;
  std::size_t vectors_;
  std::vector<std::size_t> taken_;
  std::minstd_rand random_;
};

/// One pass over the samples. It calls `step` after each.
inline std::vector<layer_grams> gather_grams(const graph& prepared, std::span<const gptq_layer> layers,
                                             const runner& engine, const sample_set& samples, std::size_t threads,
                                             const std::function<void()>& step) {
  std::vector<layer_grams> grams(layers.begin(), layers.end());
  std::vector<probe> probes;
  std::vector<std::pair<std::size_t, std::size_t>> readers;
  for (std::size_t at = 0; at < layers.size(); ++at) {
    for (std::size_t input = 0; input < layers[at].inputs.size(); ++input) {
      const graph::value& value = prepared.values()[layers[at].inputs[input].value];
      probes.push_back({std::string(value.name), value.scope});
      readers.emplace_back(at, input);
    }
  }
  const auto session = open_seeded(engine, prepared, probes);
  for (std::size_t index = 0; index < samples.count; ++index) {
    run_sample(*session, samples, index, [&](std::size_t probe, std::span<const float> values, const shape& dims) {
      const auto [layer, input] = readers.at(probe);
      grams[layer].observe(input, values, dims, index, samples.count, threads);
    });
    step();
  }
  return grams;
}

/// Runs of layers whose Gram matrices fit `budget`. A wider layer is a run of its own.
inline std::vector<std::vector<gptq_layer>> gptq_batches(std::vector<gptq_layer> layers, std::size_t budget) {
  std::vector<std::vector<gptq_layer>> batches;
  std::size_t room = 0;
  for (gptq_layer& layer : layers) {
    const std::size_t bytes = layer_grams::bytes(layer);
    if (bytes > gram_matrix::bytes(gptq_widest)) continue;
    if (bytes > room) {
      batches.emplace_back();
      room = budget;
    }
    room -= std::min(bytes, room);
    batches.back().push_back(std::move(layer));
  }
  return batches;
}

inline void round_layer(plan& chosen, const gptq_layer& layer, std::span<const std::optional<compensation>> groups,
                        std::size_t threads) {
  if (std::ranges::none_of(groups, [](const auto& each) { return each.has_value(); })) return;
  for (const layer_weight& layout : layer.weights) {
    if (!layer.in_blocks) {
      planned_weight& weight = chosen.weights[layout.index];
      on_weight("", weight.name, [&] { weight.params = params_of(weight, threads); });
      weight.values = compensated_weight(weight, layout, layer.width()).round(groups, threads);
    } else if (const auto& solver = groups.front()) {
      planned_blocks& weight = chosen.block_weights[layout.index];
      weight.encoded = compensated_blocks(weight, *solver, threads);
    }
  }
}

inline void gptq_within(std::size_t budget, const graph& prepared, plan& chosen, const runner& engine,
                        const sample_set& samples, std::size_t threads, const progress_callback& progress) {
  if (samples.count == 0) fail("error-compensating rounding needs at least one sample");
  const auto batches = gptq_batches(gptq_layers(prepared, chosen, gptq_widest), budget);
  std::size_t done = 0;
  std::size_t total = 0;
  for (const auto& batch : batches) total += samples.count + batch.size();
  const auto step = [&] {
    if (progress) progress(++done, total);
  };
  for (const std::vector<gptq_layer>& batch : batches) {
    std::vector<layer_grams> grams = gather_grams(prepared, batch, engine, samples, threads, step);
    std::vector<std::vector<std::optional<compensation>>> solvers(batch.size());
    parallel_for(batch.size(), threads,
                 [&](std::size_t at, std::size_t) { solvers[at] = std::move(grams[at]).factor(); });
    for (std::size_t at = 0; at < batch.size(); ++at) {
      round_layer(chosen, batch[at], std::exchange(solvers[at], {}), threads);
      step();
    }
  }
}

}  // namespace detail

/// Chooses the codes of the MatMul, Gemm and Conv weights of a finished plan so that each layer's outputs, and not its
/// weights, stay near the float ones on `samples`. Scales and zero points are those of nearest rounding. The result
/// does not depend on `threads`, where 0 means every core. `progress` counts runs of the model and layers.
///
/// These keep nearest rounding: stacks of matrices; weights that are also looked up, or read in two layouts; codes of
/// 16 bits or float8; blocks of 8 bits, or that cross rows; sums of more than 16,384 terms; and layers that no sample
/// reaches with finite values.
inline void gptq(const detail::graph& prepared, detail::plan& chosen, const runner& engine, const sample_set& samples,
                 std::size_t threads, const progress_callback& progress) {
  detail::gptq_within(detail::gptq_budget, prepared, chosen, engine, samples, detail::thread_count(threads), progress);
}

}  // namespace onnxq
