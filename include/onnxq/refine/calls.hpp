// The calls that run the stages, and their options. quantize.hpp and refine/compare.hpp define them. Most of the
// library lies behind them, so a file that sees only these declarations compiles quickly.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string_view>

#include "onnxq/calibrate/runner.hpp"
#include "onnxq/calibrate/statistics.hpp"
#include "onnxq/plan/recipe.hpp"
#include "onnxq/refine/comparison.hpp"
#include "onnxq/refine/standard.hpp"

#if defined(ONNXQ_COMPILE_ONCE) || defined(ONNXQ_IMPLEMENTATION)
#define ONNXQ_ENTRY_POINT
#else
#define ONNXQ_ENTRY_POINT inline
#endif

namespace onnxq {
namespace detail {

class graph;
struct plan;

}  // namespace detail

struct calibrate_options {
  /// Watch every tensor that any static recipe could need, with histograms. Otherwise only what this recipe needs,
  /// which is faster.
  bool for_any_recipe = true;
  /// Receives the samples done and the samples in all.
  progress_callback progress = {};
};

/// A way to round weights so that their errors cancel. <onnxq/gptq.hpp> has one.
using rounding_method = void (*)(const detail::graph&, detail::plan&, const runner&, const sample_set&,
                                 std::size_t threads, const progress_callback&);

struct quantize_options {
  /// A measure to check by, in place of the recipe's `min_sqnr`. Its mean over all samples may be at most `max_loss`.
  onnxq::metric metric = {};
  double max_loss = 0.01;
  /// Needed for `effort::max`.
  rounding_method rounding = nullptr;
  /// Time the layers that are in doubt, in place of trusting the target's costs. The result then depends on the
  /// machine.
  bool time_layers = false;
  /// 0 uses every core.
  std::size_t threads = 0;
  /// Receives the name of a stage, its steps done, and its steps in all or 0 if they are not known. It is called
  /// like a `progress_callback`, and throwing from it cancels the work.
  std::function<void(std::string_view stage, std::size_t done, std::size_t total)> progress = {};
};

struct compare_options {
  /// How often each model is timed, on samples spread over the set.
  std::size_t timed_runs = 20;
  /// How many layers are named as the worst, and get a histogram.
  std::size_t worst = 6;
  /// The most bytes of the float model's activations that are kept. Tensors above an equal share of it are thinned.
  std::size_t memory = std::size_t{256} << 20U;
  /// Receives the steps done and the steps in all.
  progress_callback progress = {};
};

/// Dynamic or weight-only quantization without samples. It decides and rewrites the graph, which is quick; the weights
/// are encoded as the result is saved.
ONNXQ_ENTRY_POINT quantized_model quantize(model source, const recipe& wanted);

/// Static quantization, with statistics from `calibrate` or ranges of one's own. It reads the weights to choose their
/// scales, on `threads` threads or on every core, and they are encoded as the result is saved. Nothing is checked.
/// `progress` receives zeros, since the work is not known beforehand; it serves to cancel.
ONNXQ_ENTRY_POINT quantized_model quantize(model source, const recipe& wanted, const statistics& gathered,
                                           std::size_t threads = 0, const progress_callback& progress = {});

/// Quantization of any kind on samples: it calibrates, checks the result against the float model, and gives the
/// layers at fault more precision. Throws if the recipe's floor cannot be met.
ONNXQ_ENTRY_POINT quantized_model quantize(const model& source, const recipe& wanted, const runner& engine,
                                           const sample_set& samples, const quantize_options& options = {});

/// The same for samples in memory.
inline quantized_model quantize(const model& source, const recipe& wanted, const runner& engine,
                                std::span<const sample> samples, const quantize_options& options = {}) {
  return quantize(source, wanted, engine, sample_set::of(samples), options);
}

/// Runs the model on `samples` and gathers statistics of its activations. A recipe that cannot apply is refused first.
ONNXQ_ENTRY_POINT statistics calibrate(const model& source, const recipe& wanted, const runner& engine,
                                       const sample_set& samples, const calibrate_options& options = {});

/// The same for samples in memory.
inline statistics calibrate(const model& source, const recipe& wanted, const runner& engine,
                            std::span<const sample> samples, const calibrate_options& options = {}) {
  return calibrate(source, wanted, engine, sample_set::of(samples), options);
}

/// Runs both models on `samples`, which are read three times over. Throws if their inputs differ.
ONNXQ_ENTRY_POINT comparison compare(const model& float_model, const model& quantized, const runner& engine,
                                     const sample_set& samples, const compare_options& options = {});

/// The same for samples in memory.
inline comparison compare(const model& float_model, const model& quantized, const runner& engine,
                          std::span<const sample> samples, const compare_options& options = {}) {
  return compare(float_model, quantized, engine, sample_set::of(samples), options);
}

}  // namespace onnxq
