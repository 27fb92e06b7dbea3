// The way through the stages: prepare, plan, emit, and for static quantization calibrate before them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/calibrate/runner.hpp"
#include "onnxq/emit/emit.hpp"
#include "onnxq/plan/planner.hpp"
#include "onnxq/prepare/prepare.hpp"

namespace onnxq {

struct quantized_model : model {
  onnxq::report report;
};

struct calibrate_options {
  /// Watch every tensor that any static recipe could need, with histograms. Otherwise only what this recipe needs,
  /// which is faster.
  bool for_any_recipe = true;
  /// Receives the samples done and the samples in all.
  progress_callback progress = {};
};

namespace detail {

inline graph prepare(model source, const recipe& wanted) {
  graph prepared = normalize(std::move(source));
  check_patterns(wanted, prepared);
  if (wanted.is_static()) return prepare_static(std::move(prepared));
  return fold(std::move(prepared), [&](const proto::NodeProto& node) {
    // A node that folds into an included one need not be included itself.
    return rule_for(node).dynamic != nullptr ? reason_to_pass_over(wanted, node).empty()
                                             : !any_selects(wanted.excluded, node);
  });
}

inline quantized_model quantize_prepared(graph prepared, const recipe& wanted, const statistics* gathered,
                                         std::size_t threads) {
  std::optional<planner> planning(std::in_place, prepared, wanted, gathered);
  if (const std::int64_t opset = least_opset(planning->outline()); opset > opset_of(prepared.model().skeleton)) {
    std::string obstacle;
    try {
      prepared = raise_opset(prepared, opset);
    } catch (const error& cause) {
      obstacle = join("the model cannot be converted to opset ", opset, ": ", cause.what());
    }
    planning.emplace(prepared, wanted, gathered, obstacle);
  }
  plan chosen = std::move(*planning).finish(threads);
  model result = emit(std::move(prepared), chosen);
  if (opset_of(result.skeleton) == 0 && !chosen.nodes.empty()) set_opset(result.skeleton, oldest_opset);
  return {std::move(result), std::move(chosen.report)};
}

inline void check_sample(const sample& inputs) {
  for (const auto& [name, given] : inputs) {
    if (given.bytes.size() != byte_size(given.type, element_count(given.dims)))
      fail("the input ", in_quotes(name), " has the wrong size for its shape");
    if (!is_quantizable(given.type)) continue;
    tensor{given.type, given.dims, in_memory(std::span(given.bytes))}.for_each_tile(
        [&, &input = name](std::size_t, std::span<const float> values) {
          if (range_of(values).has_nan()) fail("the input ", in_quotes(input), " holds NaN");
        });
  }
}

inline statistics calibrate_prepared(const graph& prepared, const recipe& wanted, const runner& engine,
                                     const sample_set& samples, const calibrate_options& options) {
  const std::vector<std::string> keys = statistics_keys(prepared);
  const std::vector<value_id> watched = planner(prepared, wanted, nullptr).watched(options.for_any_recipe);
  std::vector<probe> probes;
  probes.reserve(watched.size());
  for (const value_id id : watched)
    probes.push_back({std::string(prepared.values()[id].name), prepared.values()[id].scope});
  std::vector gathered(probes.size(),
                       tensor_statistics(options.for_any_recipe || wanted.calibration.needs_histogram()));

  const auto session = engine.open(prepared.model(), probes);
  for (std::size_t index = 0; index < samples.count; ++index) {
    if (options.progress) options.progress(index, samples.count);
    const sample inputs = samples.get(index);
    with_context([&] { return samples.name(index); },
                 [&] {
                   check_sample(inputs);
                   session->run(inputs, [&](std::size_t probe, std::span<const float> values, const shape&) {
                     gathered.at(probe).observe(values);
                   });
                 });
    for (tensor_statistics& each : gathered) each.end_sample();
  }
  if (options.progress) options.progress(samples.count, samples.count);

  statistics result;
  result.samples = samples.count;
  for (std::size_t at = 0; at < watched.size(); ++at)
    result.tensors.emplace(keys[watched[at]], std::move(gathered[at]));
  return result;
}

/// Runs `work` with errors that begin with the model's name.
template <class Work>
auto on_model(model source, const recipe& wanted, const Work& work) {
  validate(wanted);
  std::string origin = source.origin;
  return with_context([&] { return origin; }, [&] { return work(prepare(std::move(source), wanted)); });
}

}  // namespace detail

/// Dynamic quantization. It decides and rewrites the graph, which is quick; the weights are encoded as the result is
/// saved.
inline quantized_model quantize(model source, const recipe& wanted) {
  if (wanted.is_static()) detail::fail("static quantization needs statistics; see calibrate");
  return detail::on_model(std::move(source), wanted, [&](detail::graph prepared) {
    return detail::quantize_prepared(std::move(prepared), wanted, nullptr, 1);
  });
}

/// Static quantization, with statistics from `calibrate` or ranges of one's own. It reads the weights once to choose
/// their scales, on `threads` threads or on every core, and they are encoded as the result is saved.
inline quantized_model quantize(model source, const recipe& wanted, const statistics& gathered,
                                std::size_t threads = 0) {
  if (!wanted.is_static()) detail::fail("dynamic quantization takes no statistics");
  if (!gathered.model.empty() && gathered.model != detail::fingerprint(source)) {
    detail::fail("the statistics are of another model than ", source.origin,
                 ", or of other weights; calibrate it again");
  }
  return detail::on_model(std::move(source), wanted, [&](detail::graph prepared) {
    return detail::quantize_prepared(std::move(prepared), wanted, &gathered, detail::thread_count(threads));
  });
}

/// Runs the model on `samples` and gathers statistics of its activations. A recipe that cannot apply is refused first.
inline statistics calibrate(const model& source, const recipe& wanted, const runner& engine, const sample_set& samples,
                            const calibrate_options& options = {}) {
  if (!wanted.is_static()) detail::fail("dynamic quantization needs no calibration");
  if (samples.count == 0) detail::fail("calibration needs at least one sample");
  statistics result = detail::on_model(source, wanted, [&](const detail::graph& prepared) {
    return detail::calibrate_prepared(prepared, wanted, engine, samples, options);
  });
  result.model = detail::fingerprint(source);
  return result;
}

/// The same for samples in memory.
inline statistics calibrate(const model& source, const recipe& wanted, const runner& engine,
                            std::span<const sample> samples, const calibrate_options& options = {}) {
  return calibrate(source, wanted, engine,
                   sample_set{samples.size(), [&](std::size_t index) { return samples[index]; }}, options);
}

}  // namespace onnxq
