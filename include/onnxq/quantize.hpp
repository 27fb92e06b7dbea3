// The ways through the stages: with nothing but a model, with statistics, and with samples.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "onnxq/prepare/prepare.hpp"
#include "onnxq/prepare/tie_tables.hpp"
#include "onnxq/refine/budget.hpp"
#include "onnxq/refine/calls.hpp"
#include "onnxq/refine/repair.hpp"
#include "onnxq/refine/sensitivity.hpp"
#include "onnxq/refine/tune.hpp"
#include "onnxq/refine/value_tracer.hpp"

namespace onnxq {
namespace detail {

/// Takes a normalized graph.
inline graph prepare(graph prepared, const recipe& wanted) {
  check_patterns(wanted, prepared);
  if (wanted.is_weight_only()) {  // nothing is folded: a factor would make a weight's blocks uneven
    const auto is_wanted = [&](const proto::NodeProto& node) { return reason_to_pass_over(wanted, node).empty(); };
    return run_passes(std::move(prepared), is_wanted, {tie_tables});
  }
  if (wanted.is_static()) return prepare_static(std::move(prepared));
  return fold(std::move(prepared), [&](const proto::NodeProto& node) {
    // A node that folds into an included one need not be included itself.
    return rule_for(node, wanted.rules).dynamic != nullptr ? reason_to_pass_over(wanted, node).empty()
                                                           : !any_selects(wanted.excluded, node);
  });
}

/// Runs `work` on the normalized graph, with errors that begin with the model's name.
template <class Work>
auto on_model(model source, const recipe& wanted, const Work& work) {
  validate(wanted);
  std::string origin = source.origin;
  return with_context([&] { return origin; }, [&] { return work(normalize(std::move(source))); });
}

inline void check_needs_no_samples(const recipe& wanted) {
  if (wanted.min_sqnr) fail("a floor for the signal-to-noise ratio needs samples to check on");
  if (wanted.is_weight_only() && wanted.effort == effort::max) fail("the effort max needs samples");
}

inline quantized_model quantize_on_samples(graph normalized, const recipe& given, const runner& engine,
                                           const sample_set& samples, const quantize_options& options) {
  const std::size_t threads = thread_count(options.threads);
  const auto stage = [&](std::string_view name) -> progress_callback {
    return [&options, name](std::size_t done, std::size_t total) {
      if (options.progress) options.progress(name, done, total);
    };
  };
  std::size_t inferences = 0;
  const auto counter = [&](std::string_view name) { return [&, name] { stage(name)(inferences++, 0); }; };
  const bool checks = given.effort != effort::fast || given.min_sqnr || options.metric;
  const bool measures = checks || given.has_budget();
  const bool by_noise = measures && !options.metric;
  // The reference is the model before any rewrite, so the check covers those too.
  model reference = measures ? normalized.model() : model();
  graph prepared = prepare(std::move(normalized), given);
  const checked_values values = by_noise ? value_tracer(prepared, given).run() : checked_values();
  const recipe wanted = checks ? values.with_visible_values(given) : given;
  statistics gathered = gather(prepared, wanted, engine, samples, false, stage("calibrating"));
  const auto floor = wanted.is_weight_only() ? wanted.min_sqnr.value_or(default_block_sqnr) : wanted.min_sqnr;
  const standard floors = by_noise ? values.floors(floor) : standard{.limit = options.max_loss};
  repairer::ambition goals;
  if (by_noise && !floor) goals = [&](const measurement& first) { return values.goals(first); };
  drafter drafts(std::move(prepared), wanted, std::move(gathered), threads);
  std::optional<checker> check;
  if (measures)
    check.emplace(std::move(reference), floors, values.pins, options.metric, engine, samples, counter("checking"));
  timed_recipe timed =
      options.time_layers ? tune(drafts, wanted, engine, samples.get(0), counter("timing")) : timed_recipe{wanted};
  if (check && wanted.has_budget()) {
    const block_losses measure = [&](const graph& input, const plan& chosen) {
      return measure_block_losses(input, chosen, *check, threads, stage("weighing"));
    };
    spend_budget(drafts, wanted, measure, threads);
  }

  drafter::step round;
  if (wanted.effort == effort::max) {
    round = [&](const graph& input, plan& chosen, const statistics&) {
      options.rounding(input, chosen, engine, samples, threads, stage("rounding"));
    };
  }
  quantized_model result =
      check && checks ? repairer(drafts, *check, timed.chosen, floors).run(goals, round) : drafts.make(timed.chosen);
  timed.explain(result.report);
  return result;
}

}  // namespace detail

ONNXQ_ENTRY_POINT quantized_model quantize(model source, const recipe& wanted) {
  if (wanted.is_static()) detail::fail("static quantization needs statistics; see calibrate");
  detail::check_needs_no_samples(wanted);
  return detail::on_model(std::move(source), wanted, [&](detail::graph normalized) {
    detail::graph prepared = detail::prepare(std::move(normalized), wanted);
    const auto blocks = wanted.has_budget() ? detail::budget_without_samples(prepared, wanted) : detail::allotment();
    detail::plan chosen = detail::make_plan(prepared, wanted, nullptr, 1, {.blocks = blocks});
    return detail::carry_out(std::move(prepared), std::move(chosen));
  });
}

ONNXQ_ENTRY_POINT quantized_model quantize(model source, const recipe& wanted, const statistics& gathered,
                                           std::size_t threads, const progress_callback& progress) {
  if (!wanted.is_static()) detail::fail(wanted.kind(), " quantization takes no statistics");
  detail::check_needs_no_samples(wanted);
  if (!gathered.model.empty() && gathered.model != detail::fingerprint(source)) {
    detail::fail("the statistics are of another model than ", source.origin,
                 ", or of other weights; calibrate it again");
  }
  return detail::cancellable(progress, {0, 0}, [&](const progress_callback&) {
    return detail::on_model(std::move(source), wanted, [&](detail::graph normalized) {
      detail::graph prepared = detail::prepare(std::move(normalized), wanted);
      return detail::drafter(std::move(prepared), wanted, gathered, detail::thread_count(threads)).make(wanted);
    });
  });
}

ONNXQ_ENTRY_POINT quantized_model quantize(const model& source, const recipe& wanted, const runner& engine,
                                           const sample_set& samples, const quantize_options& options) {
  if (wanted.is_weight_only() && options.time_layers) detail::fail("weight-only quantization times no layers");
  if (samples.count == 0) detail::fail("calibration needs at least one sample");
  if (wanted.effort == effort::max && options.rounding == nullptr)
    detail::fail("effort::max needs a rounding method; pass onnxq::gptq, from <onnxq/gptq.hpp>");
  if (options.metric && (wanted.min_sqnr || !(options.max_loss >= 0)))
    detail::fail("a metric needs a max_loss of 0 or more, and takes the place of min_sqnr");
  quantize_options watched = options;
  return detail::cancellable(options.progress, {"calibrating", 0, samples.count}, [&](const auto& progress) {
    watched.progress = progress;
    return detail::on_model(source, wanted, [&](detail::graph normalized) {
      return detail::quantize_on_samples(std::move(normalized), wanted, engine, samples, watched);
    });
  });
}

ONNXQ_ENTRY_POINT statistics calibrate(const model& source, const recipe& wanted, const runner& engine,
                                       const sample_set& samples, const calibrate_options& options) {
  if (!wanted.is_static()) detail::fail(wanted.kind(), " quantization needs no calibration");
  if (samples.count == 0) detail::fail("calibration needs at least one sample");
  statistics result = detail::cancellable(options.progress, {0, samples.count}, [&](const progress_callback& progress) {
    return detail::on_model(source, wanted, [&](detail::graph normalized) {
      const detail::graph prepared = detail::prepare(std::move(normalized), wanted);
      return detail::gather(prepared, wanted, engine, samples, options.for_any_recipe, progress);
    });
  });
  source.check_unchanged();
  result.model = detail::fingerprint(source);
  return result;
}

}  // namespace onnxq
