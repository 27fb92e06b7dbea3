// Compares a quantized model, of any tool, with its float source.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/core/format.hpp"
#include "onnxq/prepare/prepare.hpp"
#include "onnxq/refine/calls.hpp"
#include "onnxq/refine/compare_bytes.hpp"
#include "onnxq/refine/compare_interfaces.hpp"
#include "onnxq/refine/compare_layers.hpp"
#include "onnxq/refine/gather.hpp"
#include "onnxq/refine/seeds.hpp"
#include "onnxq/refine/timing.hpp"
#include "onnxq/refine/value_tracer.hpp"

namespace onnxq {
namespace detail {

/// The passes over the samples. No more than two sessions are open at a time.
class comparer {
 public:
  static constexpr std::size_t passes = 3;

  comparer(const model& original, const model& quantized, const runner& engine, const sample_set& samples,
           const compare_options& options)
      : models_{original, quantized}, engine_(engine), samples_(samples), options_(options) {}

  comparison run() && {
    result_.float_model.bytes = models_[0].saved_size();
    result_.quantized_model.bytes = models_[1].saved_size();
    seed_models();
    result_.samples = samples_.count;
    result_.timed_runs = options_.timed_runs;
    compare_outputs();
    read_executed_nodes();
    compare_layers();
    if (std::ranges::any_of(result_.outputs, has_other_shape)) compare_pinned_outputs();
    for (const model& each : models_) each.check_unchanged();
    if (options_.progress) options_.progress(passes * samples_.count, passes * samples_.count);
    return std::move(result_);
  }

 private:
  template <class Work>
  [[nodiscard]] auto on_side(std::size_t side, const Work& work) const {
    return with_context([&] { return compared_name(side == 0 ? "float" : "quantized", models_.at(side)); }, work);
  }

  template <class Work>
  void for_each_sample(std::size_t pass, const Work& work) const {
    for (std::size_t index = 0; index < samples_.count; ++index) {
      const std::size_t total = passes * samples_.count;  // which leaves out the rare pass for pins
      if (options_.progress) options_.progress(std::min((pass * samples_.count) + index, total - 1), total);
      const sample inputs = samples_.get(index);
      with_context([&] { return samples_.name(index); }, [&] { work(index, inputs); });
    }
  }

  /// Nodes within functions can have seeds of their own only once they are inlined.
  void seed_models() {
    for (std::size_t side = 0; side < 2; ++side)
      models_.at(side) = on_side(side, [&] { return inline_functions(models_.at(side)); });
    fix_seeds_alike(models_[0], models_[1]);
  }

  /// Errors and times of the models as they are. The run that is compared also warms up for those that are timed.
  void compare_outputs() {
    const auto open = [&](std::size_t side) {
      return on_side(side, [&] { return engine_.open(models_.at(side), {}); });
    };
    const std::array sessions{open(0), open(1)};
    const observer ignore = [](std::size_t, std::span<const float>, const shape&) {};
    std::vector<output_sums> outputs = outputs_of(models_[0], models_[1]);
    std::array<std::vector<double>, 2> seconds;
    for_each_sample(0, [&](std::size_t index, const sample& inputs) {
      check_sample(inputs);
      const auto run = [&](std::size_t side) {
        return on_side(side, [&] { return sessions.at(side)->run(inputs, ignore); });
      };
      const std::array given{run(0), run(1)};
      for (output_sums& each : outputs) each.add(given[0], given[1]);
      while (seconds[0].size() < options_.timed_runs * (index + 1) / samples_.count) {
        for (std::size_t side = 0; side < 2; ++side)
          seconds.at(side).push_back(on_side(side, [&] { return seconds_of(*sessions.at(side), inputs); }));
        if (options_.progress) options_.progress(index, passes * samples_.count);
      }
    });
    for (const output_sums& each : outputs) result_.outputs.push_back(each.result());
    result_.float_model.seconds = median(seconds[0]);
    result_.quantized_model.seconds = median(seconds[1]);
  }

  static bool has_other_shape(const output_error& output) {
    return output.mismatch.starts_with(output_sums::other_shape);
  }

  /// Outputs whose lengths the models predict line up once both go on from the float model's predictions. Those are
  /// then compared too, since their errors no longer show in the outputs.
  void compare_pinned_outputs() {
    const graph original = normalize(models_[0]);
    const pinned_model pinned(normalize(models_[1]).release(), value_tracer(original, dynamic_recipe()).run().pins);
    if (pinned.inputs.empty()) return;
    std::vector<probe> probes;
    std::vector<output_sums> outputs = outputs_of(models_[0], models_[1]);
    for (const auto& [name, input] : pinned.inputs) {
      probes.push_back({name});
      outputs.emplace_back(name);
    }
    std::array<std::unique_ptr<runner::session>, 2> sessions;
    try {
      sessions = {engine_.open(original.model(), probes), engine_.open(pinned.indexed.model(), probes)};
    } catch (const error& cause) {
      result_.notes.push_back(join("The lengths that the models predict cannot be made equal: ", cause.what()));
      return;
    }
    const auto run = [&](std::size_t side, const sample& inputs) {
      sample seen;
      const observer keep = [&](std::size_t at, std::span<const float> values, const shape& dims) {
        seen[probes.at(at).tensor] = array::of(element_type::float32, dims, values);
      };
      sample given = on_side(side, [&] { return sessions.at(side)->run(inputs, keep); });
      seen.merge(given);
      return seen;
    };
    for_each_sample(passes, [&](std::size_t, sample inputs) {
      sample expected = run(0, inputs);
      for (const auto& [name, input] : pinned.inputs) inputs[input] = expected[name];
      const sample actual = run(1, inputs);
      for (output_sums& each : outputs) each.add(expected, actual);
    });
    for (std::size_t at = 0; at < outputs.size(); ++at) {
      if (at == result_.outputs.size()) {
        result_.outputs.emplace_back(outputs[at].result()).pinned = true;
      } else if (output_error& plain = result_.outputs[at];
                 has_other_shape(plain) && outputs[at].result().mismatch.empty()) {
        result_.notes.push_back(join("The output ", in_quotes(plain.name), " is compared with the float model's ",
                                     listed(probes, [](const probe& each) { return in_quotes(each.tensor); }),
                                     " in both models, so look at the errors of those too. Without that, ",
                                     plain.mismatch, "."));
        plain = outputs[at].result();
      }
    }
  }

  void read_executed_nodes() {
    try {
      if (auto executed = engine_.optimized(models_[1])) {
        result_.executed = classify_nodes(sort_nodes(graph(std::move(*executed))));
      } else {
        result_.notes.emplace_back("The runtime does not tell which nodes it executes.");
      }
    } catch (const error& cause) {
      result_.notes.push_back(join("The graph that the runtime executes cannot be read: ", cause.what()));
    }
  }

  void compare_layers() {
    const graph original = on_side(0, [&] { return normalize(models_[0]); });
    const graph quantized = on_side(1, [&] { return normalize(models_[1]); });
    const matching matched(original, quantized);
    layer_comparison layers(original, quantized, matched, options_.memory);
    const auto watching = on_side(0, [&] { return layers.open_original(engine_); });
    auto other = on_side(1, [&] { return layers.open_quantized(engine_); });
    std::vector<output_sums> outputs = outputs_of(models_[0], models_[1]);
    for_each_sample(1, [&](std::size_t, const sample& inputs) {
      const auto [expected, actual] = layers.measure(*watching, *other, inputs);
      for (output_sums& each : outputs) each.add(expected, actual);
    });
    other.reset();
    layers.conclude(result_, options_.worst);
    if (!result_.worst.empty())
      for_each_sample(2, [&](std::size_t, const sample& inputs) { layers.count_values(*watching, inputs); });
    layers.finish(result_);
    result_.bytes = bytes_by_layer(original, quantized, matched, layers.resolved());
    note_disturbance(outputs);
  }

  /// Watching can keep the runtime from fusing some nodes, and its integer kernels may round or saturate otherwise.
  void note_disturbance(const std::vector<output_sums>& watched) {
    constexpr double float_rounding = 80;
    for (std::size_t at = 0; at < watched.size(); ++at) {
      const double plain = result_.outputs[at].error.sqnr();
      const double seen = watched[at].result().error.sqnr();
      if (std::abs(std::min(plain, float_rounding) - std::min(seen, float_rounding)) > 3) {
        result_.notes.push_back(join("With the layers watched, the output ", in_quotes(result_.outputs[at].name),
                                     " has ", text::decibels(seen), " and not ", text::decibels(plain),
                                     ": the runtime chose other kernels, so the layers' errors are only a guide."));
        return;
      }
    }
  }

  std::array<model, 2> models_;
  const runner& engine_;
  const sample_set& samples_;
  const compare_options& options_;
  comparison result_;
};

}  // namespace detail

ONNXQ_ENTRY_POINT comparison compare(const model& float_model, const model& quantized, const runner& engine,
                                     const sample_set& samples, const compare_options& options) {
  if (samples.count == 0) detail::fail("a comparison needs at least one sample");
  detail::check_same_inputs(float_model, quantized);
  compare_options watched = options;
  return detail::cancellable(options.progress, {0, detail::comparer::passes * samples.count},
                             [&](const auto& progress) {
                               watched.progress = progress;
                               return detail::comparer(float_model, quantized, engine, samples, watched).run();
                             });
}

}  // namespace onnxq
