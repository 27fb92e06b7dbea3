// Fills the holes of layouts: copies stored tensors and runs jobs, on all threads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "onnxq/core/progress.hpp"
#include "onnxq/kernels/parallel.hpp"
#include "onnxq/model/layout.hpp"

namespace onnxq::detail {

class copy_job final : public job {
 public:
  explicit copy_job(const tensor& values) : values_(values.row_major()) {}

  [[nodiscard]] std::size_t work() const override { return values_.bytes(); }

  void run(std::span<const byte_sink> outputs, std::size_t threads) const override {
    constexpr std::size_t tile = default_tile * sizeof(float);
    std::vector<buffer<std::byte>> scratch(threads);
    parallel_for(divide_up(work(), tile), threads, [&](std::size_t index, std::size_t worker) {
      const std::size_t size = std::min(tile, work() - (index * tile));
      const std::span bytes(scratch[worker].reserve(size), size);
      values_.data->read(index * tile, bytes);
      outputs.front()(index * tile, bytes);
    });
  }

 private:
  tensor values_;
};

class writer {
 public:
  explicit writer(progress_callback progress) : progress_(std::move(progress)) {}

  /// Writes the text of `file` to `sink` and notes its holes for `run`.
  void add(const layout& file, const byte_sink& sink) {
    const auto text = std::as_bytes(std::span(file.text));
    std::size_t written = 0;
    std::size_t skipped = 0;
    for (const layout::hole& hole : file.holes) {
      if (hole.at > written) sink(written + skipped, text.subspan(written, hole.at - written));
      written = hole.at;
      add_hole(*hole.values,
               [this, sink, start = written + skipped](std::size_t offset, std::span<const std::byte> bytes) {
                 sink(start + offset, bytes);
                 advance(bytes.size());
               });
      skipped += hole.size;
    }
    if (written < text.size()) sink(written + skipped, text.subspan(written));
    total_ += file.hole_bytes;
  }

  /// Each thread takes whole jobs, in the order of the file. A job too large for that to balance gets all threads.
  void run(std::size_t threads) {
    std::size_t work = 0;
    for (const task& each : tasks_) work += each.producer->work();
    threads = std::clamp<std::size_t>(work / default_tile, 1, threads);
    const std::size_t large = std::max(work / (8 * threads), threads * default_tile * sizeof(float));
    const auto rest =
        std::ranges::stable_partition(tasks_, [&](const task& each) { return each.producer->work() > large; });
    for (const task& each : std::span(tasks_.begin(), rest.begin())) each.producer->run(each.outputs, threads);
    parallel_for(rest.size(), threads, [&](std::size_t index, std::size_t) {
      const task& each = rest.begin()[static_cast<std::ptrdiff_t>(index)];
      each.producer->run(each.outputs, 1);
    });
  }

 private:
  struct task {
    std::shared_ptr<const job> producer;
    std::vector<byte_sink> outputs;
  };

  void add_hole(const payload& values, byte_sink sink) {
    if (const auto* stored = std::get_if<tensor>(&values)) {
      tasks_.push_back({std::make_shared<const copy_job>(*stored), {std::move(sink)}});
      return;
    }
    const auto& [producer, index] = std::get<job_output>(values);
    const auto [entry, is_new] = task_of_.try_emplace(producer.get(), tasks_.size());
    if (is_new) tasks_.push_back({producer, {}});
    auto& outputs = tasks_[entry->second].outputs;
    outputs.resize(std::max(outputs.size(), index + 1));
    outputs[index] = std::move(sink);
  }

  void advance(std::size_t bytes) {
    if (!progress_) return;
    const std::scoped_lock lock(mutex_);
    done_ += bytes;
    progress_(done_, total_);
  }

  progress_callback progress_;
  std::vector<task> tasks_;
  std::unordered_map<const job*, std::size_t> task_of_;
  std::mutex mutex_;
  std::size_t done_ = 0;
  std::size_t total_ = 0;
};

}  // namespace onnxq::detail
