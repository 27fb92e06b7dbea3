// Compares a quantized model, of any tool, with its float source.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "onnxq/core/format.hpp"
#include "onnxq/prepare/prepare.hpp"
#include "onnxq/refine/calls.hpp"
#include "onnxq/refine/compare_layers.hpp"
#include "onnxq/refine/gather.hpp"
#include "onnxq/refine/seeds.hpp"
#include "onnxq/refine/timing.hpp"
#include "onnxq/refine/value_tracer.hpp"

namespace onnxq {
namespace detail {

/// For messages. A model that was quantized in memory is from the file of its source.
inline std::string compared_name(std::string_view role, const model& compared) {
  return join("the ", role, " model", compared.origin == model().origin ? "" : " from " + compared.origin);
}

/// The inputs that have no default.
inline std::map<std::string, const proto::TypeProto*> inputs_to_feed(const model& source) {
  std::map<std::string, const proto::TypeProto*> inputs;
  for (const auto& input : source.skeleton.graph().input()) inputs[input.name()] = &input.type();
  for (const auto& stored : source.skeleton.graph().initializer()) inputs.erase(stored.name());
  return inputs;
}

inline void check_same_inputs(const model& original, const model& quantized) {
  const auto ours = inputs_to_feed(original);
  const auto theirs = inputs_to_feed(quantized);
  const std::string our_name = compared_name("float", original);
  const std::string their_name = compared_name("quantized", quantized);
  const auto differ = [](const std::string& name, const auto&... how) {
    fail("the models take different inputs: ", in_quotes(name), how...);
  };
  const auto describe_type = [](const proto::TypeProto::Tensor& type) {
    const std::string axes =
        listed(type.shape().dim(), [](const auto& dim) { return dim.dim_value() > 0 ? join(dim.dim_value()) : "?"; });
    return join(name_of(static_cast<element_type>(type.elem_type())), "[", type.has_shape() ? axes : "...", "]");
  };
  for (const auto& [name, type] : ours) {
    if (!theirs.contains(name)) differ(name, " is an input of ", our_name, " only");
    const auto& a = type->tensor_type();
    const auto& b = theirs.at(name)->tensor_type();
    const bool shapes_fit = !a.has_shape() || !b.has_shape() ||
                            std::ranges::equal(a.shape().dim(), b.shape().dim(), [](const auto& x, const auto& y) {
                              return x.dim_value() <= 0 || y.dim_value() <= 0 || x.dim_value() == y.dim_value();
                            });
    if (a.elem_type() != b.elem_type() || !shapes_fit)
      differ(name, " is ", describe_type(a), " in ", our_name, " and ", describe_type(b), " in ", their_name);
  }
  for (const auto& [name, type] : theirs) {
    if (!ours.contains(name)) differ(name, " is an input of ", their_name, " only");
  }
}

inline std::vector<output_sums> outputs_of(const model& original, const model& quantized) {
  const auto has = [](const model& source, const std::string& name) {
    return std::ranges::any_of(source.skeleton.graph().output(), [&](const auto& each) { return each.name() == name; });
  };
  std::vector<output_sums> outputs;
  for (const auto& each : original.skeleton.graph().output())
    outputs.emplace_back(each.name(), has(quantized, each.name()) ? "" : "missing from the quantized model");
  for (const auto& each : quantized.skeleton.graph().output()) {
    if (!has(original, each.name())) outputs.emplace_back(each.name(), "missing from the float model");
  }
  return outputs;
}

/// The node of the float model that a node of the quantized one works for: that of the next tensor with a counterpart.
inline node_id served_by(node_id id, const graph& original, const graph& quantized, const matching& matched,
                         const std::map<value_id, value_id>& resolved) {
  for (int steps = 0; steps < 8 && id != none && quantized.nodes()[id].output(0) != none; ++steps) {
    const value_id output = quantized.nodes()[id].output(0);
    const value_id site = matched.site_of(output);
    if (const auto& candidates = matched.candidates(site); !candidates.empty())
      return original.values()[resolved.contains(site) ? resolved.at(site) : candidates.front()].producer;
    const auto& uses = quantized.values()[output].uses;
    id = uses.empty() ? none : uses.front().node;
  }
  return none;
}

inline std::vector<layer_bytes> bytes_by_layer(const graph& original, const graph& quantized, const matching& matched,
                                               const std::map<value_id, value_id>& resolved) {
  std::map<node_id, layer_bytes> rows;
  const auto row = [&](node_id id) -> layer_bytes& {
    return rows[id == none ? none : matched.head_of(id, [](value_id) { return false; })];
  };
  for (const auto& [header, reader] : tensor_readers(original)) row(reader).float_bytes += stored_size(*header);
  for (const auto& [header, reader] : tensor_readers(quantized))
    row(served_by(reader, original, quantized, matched, resolved)).quantized_bytes += stored_size(*header);
  std::vector<layer_bytes> result;
  for (auto& [id, each] : rows) {
    if (id != none) {
      each.node = label_of(*original.nodes()[id].proto);
      each.op_type = original.nodes()[id].proto->op_type();
    }
    result.push_back(std::move(each));
  }
  return result;
}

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
    std::ranges::for_each(models_, fix_seeds);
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
      if (options_.progress) options_.progress((pass * samples_.count) + index, passes * samples_.count);
      const sample inputs = samples_.get(index);
      with_context([&] { return samples_.name(index); }, [&] { work(index, inputs); });
    }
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

  /// Outputs whose lengths the models predict line up once both go on from the float model's predictions.
  void compare_pinned_outputs() {
    const graph original = normalize(models_[0]);
    const pinned_model pinned(normalize(models_[1]).release(), value_tracer(original, dynamic_recipe()).run().pins);
    if (pinned.inputs.empty()) return;
    std::vector<probe> probes;
    for (const auto& [name, input] : pinned.inputs) probes.push_back({name});
    const auto leading = on_side(0, [&] { return engine_.open(original.model(), probes); });
    const auto following = on_side(1, [&] { return engine_.open(pinned.indexed.model(), {}); });
    std::vector<output_sums> outputs = outputs_of(models_[0], models_[1]);
    for (std::size_t index = 0; index < samples_.count; ++index) {
      if (options_.progress) options_.progress((passes * samples_.count) - 1, passes * samples_.count);
      const sample inputs = samples_.get(index);
      sample fed = inputs;
      const observer keep = [&](std::size_t at, std::span<const float> values, const shape& dims) {
        fed[pinned.inputs.at(probes.at(at).tensor)] = array::of(element_type::float32, dims, values);
      };
      const sample expected = run_sample(*leading, inputs, samples_.name(index), keep);
      const sample actual = on_side(1, [&] { return following->run(fed, keep); });
      for (output_sums& each : outputs) each.add(expected, actual);
    }
    const std::string names = listed(probes, [](const probe& each) { return in_quotes(each.tensor); });
    for (std::size_t at = 0; at < outputs.size(); ++at) {
      output_error& plain = result_.outputs[at];
      if (!has_other_shape(plain) || !outputs[at].result().mismatch.empty()) continue;
      result_.notes.push_back(join("The output ", in_quotes(plain.name), " is compared with the float model's ", names,
                                   " in both models, so errors before those do not count. Without that, ",
                                   plain.mismatch, "."));
      plain = outputs[at].result();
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
