// Rounds the weights of a linear map one input at a time, and lets the inputs still to come make up for each error
// (GPTQ). It knows nothing of graphs or of quant types. Opt-in: it needs Eigen.
//
// For errors E = W - round(W) and the Gram matrix H = L L' of the inputs, the outputs' squared error is |E L|^2.
// Column k of E L is L[k, k] (E[k] + sum over j > k of E[j] L[j, k] / L[k, k]). So going from the last input to the
// first, the best choice is to round W[k] + that sum. This gives GPTQ's codes without inverting H.
#pragma once

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "onnxq/core/shape.hpp"
#include "onnxq/kernels/parallel.hpp"

namespace onnxq::detail {

/// The sum of x x' over input vectors x. It does not depend on the number of threads.
class gram_matrix {
 public:
  explicit gram_matrix(std::size_t width)
      : sums_(Eigen::MatrixXf::Zero(static_cast<Eigen::Index>(width), static_cast<Eigen::Index>(width))),
        pending_(sums_.rows(), batch) {}

  static std::size_t bytes(std::size_t width) { return width * (width + batch) * sizeof(float); }

  /// Room for one more vector, which the caller fills before the next call.
  std::span<float> append(std::size_t threads) {
    if (waiting_ == batch) flush(threads);
    ++vectors_;
    return {&pending_(0, waiting_++), static_cast<std::size_t>(pending_.rows())};
  }

  [[nodiscard]] std::size_t vectors() const { return vectors_; }

  /// Only the upper triangle counts.
  Eigen::MatrixXf finish() && {
    flush(1);
    return std::move(sums_);
  }

 private:
  static constexpr Eigen::Index batch = 256;
  static constexpr Eigen::Index panel = 192;

  void flush(std::size_t threads) {
    if (waiting_ == 0) return;
    const std::size_t panels = divide_up(static_cast<std::size_t>(sums_.cols()), panel);
    parallel_for(panels, threads, [&](std::size_t index, std::size_t) {
      const auto left = static_cast<Eigen::Index>(panels - 1 - index) * panel;  // the tallest first
      const Eigen::Index right = std::min(left + panel, sums_.cols());
      sums_.block(0, left, right, right - left).noalias() +=
          pending_.block(0, 0, right, waiting_) * pending_.block(left, 0, right - left, waiting_).transpose();
    });
    waiting_ = 0;
  }

  Eigen::MatrixXf sums_;
  Eigen::MatrixXf pending_;
  Eigen::Index waiting_ = 0;
  std::size_t vectors_ = 0;
};

class compensation {
 public:
  /// Fills `values` with the weights of one input, one for each output.
  using reader = std::function<void(std::size_t input, std::span<float> values)>;
  /// Moves each of `values`, which are for one input, to the grid, and keeps the codes. As it is told the input, its
  /// scales may change along that axis.
  using quantizer = std::function<void(std::size_t input, std::span<float> values)>;

  /// Nothing if the inputs were all zero, or not finite. It works in the memory of `gram`. `doubt` says how much
  /// of an input's power, and of the median power, is taken to be unlike anything in the samples.
  static std::optional<compensation> of(gram_matrix gram, double doubt = 0) {
    const auto vectors = static_cast<double>(gram.vectors());
    compensation result(std::move(gram).finish());
    return result.factor(vectors, doubt) ? std::optional(std::move(result)) : std::nullopt;
  }

  /// Rounds the weights of some outputs, the strongest inputs first. Outputs do not affect each other, so callers may
  /// take a few at a time, on any thread.
  void round(std::size_t outputs, const reader& read, const quantizer& quantize) const {
    const Eigen::Index width = lower_.cols();
    Eigen::MatrixXf errors(static_cast<Eigen::Index>(outputs), width);
    Eigen::MatrixXf targets(errors.rows(), block);
    for (Eigen::Index end = width; end > 0; end -= block) {
      const Eigen::Index first = std::max<Eigen::Index>(end - block, 0);
      targets.leftCols(end - first).noalias() =
          errors.rightCols(width - end) * lower_.block(end, first, width - end, end - first);
      for (Eigen::Index at = end; at-- > first;) {
        read(input_at(at), {&errors(0, at), outputs});
        targets.col(at - first) += errors.col(at);
        quantize(input_at(at), {&targets(0, at - first), outputs});
        errors.col(at) -= targets.col(at - first);
        for (Eigen::Index next = first; next < at; ++next)
          targets.col(next - first) += lower_(at, next) * errors.col(at);
      }
    }
  }

 private:
  /// The inputs that take the errors of all earlier ones in one matrix product.
  static constexpr Eigen::Index block = 32;

  explicit compensation(Eigen::MatrixXf gram)
      : lower_(std::move(gram)), order_(static_cast<std::size_t>(lower_.cols())) {}

  [[nodiscard]] std::size_t input_at(Eigen::Index at) const { return order_[static_cast<std::size_t>(at)]; }

  /// Turns the Gram matrix in the upper triangle into the factor in the lower.
  bool factor(double vectors, double doubt) {
    const auto sum = [&](std::size_t a, std::size_t b) {
      return lower_(static_cast<Eigen::Index>(std::min(a, b)), static_cast<Eigen::Index>(std::max(a, b)));
    };
    std::vector<float> powers(order_.size());
    for (std::size_t at = 0; at < powers.size(); ++at) powers[at] = sum(at, at);
    const auto width = static_cast<double>(powers.size());
    const double mean = std::accumulate(powers.begin(), powers.end(), 0.0) / width;
    if (!std::isfinite(mean) || mean == 0) return false;
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, {}, [&](std::size_t input) { return powers[input]; });

    // The damping, as a share of the mean power. The fewer the vectors for each input, the more of their correlation
    // is chance, and following that would raise the error on other data.
    const double damping = 0.01 + (0.05 * width / vectors) + (doubt * powers[order_[order_.size() / 2]] / mean);
    for (Eigen::Index column = 0; column < lower_.cols(); ++column) {
      lower_(column, column) = static_cast<float>(((1 + doubt) * powers[input_at(column)] / mean) + damping);
      for (Eigen::Index row = column + 1; row < lower_.rows(); ++row)
        lower_(row, column) = static_cast<float>(sum(input_at(row), input_at(column)) / mean);
    }
    if (Eigen::LLT<Eigen::Ref<Eigen::MatrixXf>>(lower_).info() != Eigen::Success) return false;
    for (Eigen::Index column = 0; column < lower_.cols(); ++column)
      lower_.col(column).tail(lower_.rows() - column - 1) /= lower_(column, column);
    return true;
  }

  /// Below the diagonal, L[j, k] / L[k, k], for the inputs in `order_`.
  Eigen::MatrixXf lower_;
  /// The inputs by rising power.
  std::vector<std::size_t> order_;
};

}  // namespace onnxq::detail
