// Runs a prepared graph on samples, and gathers the statistics that planning and refining read.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/calibrate/runner.hpp"
#include "onnxq/plan/planner.hpp"
#include "onnxq/refine/channel_spaces.hpp"
#include "onnxq/refine/seeds.hpp"

namespace onnxq::detail {

inline void check_sample(const sample& inputs) {
  for (const auto& [name, given] : inputs) {
    if (given.bytes.size() != byte_size(given.type, element_count(given.dims)))
      fail("the input ", in_quotes(name), " has the wrong size for its shape");
    if (!is_quantizable(given.type)) continue;
    const auto check = [&input = name](std::size_t, std::span<const float> values) {
      if (range_of(values).has_nan())
        fail("the input ", in_quotes(input), " holds NaN; repair that sample, or leave it out");
    };
    if (given.type == element_type::float32) {
      check(0, {reinterpret_cast<const float*>(given.bytes.data()), element_count(given.dims)});
    } else {
      tensor{given.type, given.dims, in_memory(std::span(given.bytes))}.for_each_tile(check);
    }
  }
}

/// Returns the outputs. An error names the sample.
inline sample run_sample(runner::session& session, const sample_set& samples, std::size_t index,
                         const observer& observe) {
  const sample inputs = samples.get(index);
  return with_context([&] { return samples.name(index); },
                      [&] {
                        check_sample(inputs);
                        return session.run(inputs, observe);
                      });
}

/// The values to watch, each with the number of axes after its channels if those are to be watched too.
inline std::map<value_id, std::optional<std::size_t>> watched_values(const graph& prepared, const recipe& wanted,
                                                                     bool any_recipe) {
  std::map<value_id, std::optional<std::size_t>> watched;
  for (const value_id id : planner(prepared, wanted, nullptr).watched(any_recipe)) watched[id];
  if (wanted.effort == effort::fast && !any_recipe) return watched;
  const constants known(prepared);
  for (const auto& node : prepared.nodes()) {
    if (const auto matrix = weight_matrix::of(node, known)) watched[node.input(0)] = matrix->trailing;
  }
  for (const channel_space& space : closed_spaces(prepared, known)) {
    for (const auto& [id, trailing] : space.values) {
      if (watched.contains(id)) watched[id] = trailing;
    }
  }
  return watched;
}

/// Some samples may be empty, but not all.
inline void check_has_values(const sample_set& samples) {
  for (std::size_t index = 0; index < samples.count; ++index) {
    const sample inputs = samples.get(index);
    if (inputs.empty() || std::ranges::any_of(inputs, [](const auto& input) { return !input.second.bytes.empty(); }))
      return;
  }
  fail("no sample holds any value, from ", samples.name(0), " on; give samples like the model's real inputs");
}

inline statistics gather(const graph& prepared, const recipe& wanted, const runner& engine, const sample_set& samples,
                         bool any_recipe, const progress_callback& progress) {
  const auto by_value = watched_values(prepared, wanted, any_recipe);
  const std::vector<std::pair<value_id, std::optional<std::size_t>>> watched(by_value.begin(), by_value.end());
  std::vector<probe> probes;
  probes.reserve(watched.size());
  for (const auto& [id, trailing] : watched)
    probes.push_back({std::string(prepared.values()[id].name), prepared.values()[id].scope});
  std::vector gathered(probes.size(), tensor_statistics(any_recipe || wanted.calibration.needs_histogram()));

  const auto session = probes.empty() && !wanted.is_static() ? nullptr : open_seeded(engine, prepared, probes);
  for (std::size_t index = 0; session && index < samples.count; ++index) {
    if (progress) progress(index, samples.count);
    run_sample(*session, samples, index, [&](std::size_t probe, std::span<const float> values, const shape& dims) {
      const std::optional<std::size_t>& trailing = watched.at(probe).second;
      trailing ? gathered[probe].observe(values, dims, *trailing) : gathered[probe].observe(values);
    });
    for (tensor_statistics& each : gathered) each.end_sample();
  }
  check_has_values(samples);
  if (progress) progress(samples.count, samples.count);

  const std::vector<std::string> keys = statistics_keys(prepared);
  statistics result;
  result.samples = samples.count;
  for (std::size_t at = 0; at < watched.size(); ++at)
    result.tensors.emplace(keys[watched[at].first], std::move(gathered[at]));
  return result;
}

}  // namespace onnxq::detail
