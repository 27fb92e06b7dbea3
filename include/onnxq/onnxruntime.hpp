// The calibration runner that uses ONNX Runtime. Programs that include it link onnxruntime.
#pragma once

#if __has_include(<onnxruntime_cxx_api.h>)
#include <onnxruntime_cxx_api.h>
#else
#include <core/session/onnxruntime_cxx_api.h>
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/calibrate/runner.hpp"
#include "onnxq/core/text.hpp"
#include "onnxq/model/graph.hpp"
#include "onnxq/model/load.hpp"
#include "onnxq/model/names.hpp"

namespace onnxq {
namespace detail {

inline constexpr const char* tap_domain = "onnxq";

/// An operator that shows its input to an observer. Unlike an added graph output, it works in any subgraph, sees a
/// tensor while that is in the cache, and lets the runtime reuse the memory at once.
class tap_kernel {
 public:
  tap_kernel(const observer* const& current, std::size_t probe, std::size_t threads)
      : current_(current), probe_(probe), threads_(threads) {}

  void Compute(OrtKernelContext* raw) const {
    const Ort::KernelContext context(raw);
    context.GetOutput(0, nullptr, 0);
    if (current_ == nullptr) return;  // the runtime is folding constants
    const lent_threads pool(threads_, [&](std::size_t count, std::function<void(std::size_t)> body) {
      context.ParallelFor([](void* each, std::size_t index) { (*static_cast<decltype(body)*>(each))(index); }, count, 0,
                          &body);
    });
    const Ort::ConstValue input = context.GetInput(0);
    const auto info = input.GetTensorTypeAndShapeInfo();
    const auto show = [&]<class T>(T) {
      const std::span values(static_cast<const T*>(input.GetTensorRawData()), info.GetElementCount());
      buffer<float> scratch;
      const float* floats =
          as_floats(values.data(), values.size(), scratch.reserve(sizeof(T) == 2 ? values.size() : 0));
      (*current_)(probe_, {floats, values.size()}, info.GetShape());
    };
    const auto type = static_cast<element_type>(info.GetElementType());
    if (type == element_type::float32) show(float{});
    if (type == element_type::float16) show(float16{});
    if (type == element_type::bfloat16) show(bfloat16{});
  }

 private:
  const observer* const& current_;
  std::size_t probe_, threads_;
};

// NOLINTBEGIN(readability-convert-member-functions-to-static,bugprone-derived-method-shadowing-base-method): ONNX
// Runtime's form
struct tap_operator : Ort::CustomOpBase<tap_operator, tap_kernel> {
  const observer* current = nullptr;
  std::size_t threads = 1;

  void* CreateKernel(const OrtApi&, const OrtKernelInfo* info) const {
    return new tap_kernel(
        current, static_cast<std::size_t>(Ort::ConstKernelInfo(info).GetAttribute<std::int64_t>("probe")), threads);
  }
  [[nodiscard]] const char* GetName() const { return "Tap"; }
  [[nodiscard]] std::size_t GetInputTypeCount() const { return 1; }
  [[nodiscard]] ONNXTensorElementDataType GetInputType(std::size_t) const {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  }
  [[nodiscard]] std::size_t GetOutputTypeCount() const { return 1; }
  [[nodiscard]] ONNXTensorElementDataType GetOutputType(std::size_t) const {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL;
  }
};
// NOLINTEND(readability-convert-member-functions-to-static,bugprone-derived-method-shadowing-base-method)

inline model with_taps(const model& source, std::span<const probe> probes) {
  graph indexed(source);
  name_allocator names(indexed);
  // ONNX Runtime starts from the last node that nothing reads, so this order runs each tap right after its tensor.
  for (std::size_t index = probes.size(); index-- > 0;) {
    proto::NodeProto& tap = *indexed.scopes().at(probes[index].scope).proto->add_node();
    tap.set_domain(tap_domain);
    tap.set_op_type("Tap");
    tap.add_input(probes[index].tensor);
    tap.add_output(names.fresh(probes[index].tensor, "tap"));
    set_attribute(tap, "probe", index);
  }
  // It also sorts the nodes by a list of those that are ready, in quadratic time if the taps wait there to the end. So
  // in the main graph, which may be in any order, they follow only the nodes that nothing reads.
  const auto is_last = [&](const proto::NodeProto* node) {
    return std::ranges::all_of(node->output(), [&](const std::string& name) {
      const value_id id = indexed.find(0, name);
      return id == none ||
             std::ranges::all_of(indexed.values()[id].uses, [](const graph::use& use) { return use.node == none; });
    });
  };
  auto& nodes = *indexed.scopes().front().proto->mutable_node();
  const auto taps = nodes.pointer_begin() + source.skeleton.graph().node_size();
  std::rotate(std::stable_partition(nodes.pointer_begin(), taps, is_last), taps, nodes.pointer_end());
  model tapped = std::move(indexed).release();
  import_domain(tapped.skeleton, tap_domain);
  return tapped;
}

inline void choose_provider(Ort::SessionOptions& options, const std::string& name) {
  const std::vector<std::string> available = Ort::GetAvailableProviders();
  const auto shortened = [](const std::string& full) { return full.substr(0, full.find("ExecutionProvider")); };
  for (const std::string& full : available) {
    const std::string brief = shortened(full);
    if (lower_case(name) != lower_case(brief) && name != full) continue;
    if (brief == "CUDA") {
      options.AppendExecutionProvider_CUDA(OrtCUDAProviderOptions{});
    } else if (brief == "Tensorrt") {
      options.AppendExecutionProvider_TensorRT_V2(*Ort::TensorRTProviderOptions());
    } else if (brief != "CPU") {
      options.AppendExecutionProvider(full);
    }
    return;
  }
  fail("this ONNX Runtime has no execution provider ", in_quotes(name), "; it has ", listed(available, shortened));
}

class ort_session final : public runner::session {
 public:
  /// The runtime writes the graph that it executes to `optimized`, if that is given. The model is then copied beside
  /// it, because that graph goes on naming the data file for the weights of subgraphs.
  ort_session(const model& source, std::span<const probe> probes, const std::string& provider, std::size_t threads,
              const std::filesystem::path& optimized = {}) {
    environment_.DisableTelemetryEvents();
    tap_.threads = threads;
    domain_.Add(&tap_);
    Ort::SessionOptions options;
    options.Add(domain_);
    options.SetIntraOpNumThreads(static_cast<int>(threads));
    // Sessions take turns, so the threads of one must not spin on while another runs.
    options.AddConfigEntry("session.force_spinning_stop", "1");
    // Planning one block for all tensors takes quadratic time. Sessions that may be timed keep the usual settings.
    if (!probes.empty()) options.DisableMemPattern();
    if (!optimized.empty()) {
      options.SetOptimizedModelFilePath(optimized.c_str());
      options.AddConfigEntry("session.optimized_model_external_initializers_file_name", "weights");
    }
    choose_provider(options, provider);
    // The runtime takes a model above 2 GiB only from files. It maps them, so it must not get the user's, which could
    // shrink. It needs their names no longer once it has loaded them.
    const std::filesystem::path file = (optimized.empty() ? folder_.path() : optimized.parent_path()) / "model.onnx";
    with_taps(source, probes).save(file, {.external_data = true, .threads = threads});
    session_ = Ort::Session(environment_, file.c_str(), options);
    folder_.remove();
    outputs_ = session_.GetOutputNames();
  }

  sample run(const sample& inputs, const observer& observe) override {
    const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    try {
      Ort::IoBinding binding(session_);
      for (const auto& [name, values] : inputs) {
        // The runtime only reads an input.
        binding.BindInput(name.c_str(),
                          Ort::Value::CreateTensor(memory, const_cast<std::byte*>(values.bytes.data()),
                                                   values.bytes.size(), values.dims.data(), values.dims.size(),
                                                   static_cast<ONNXTensorElementDataType>(values.type)));
      }
      for (const std::string& name : outputs_) binding.BindOutput(name.c_str(), memory);
      tap_.current = &observe;
      session_.Run(Ort::RunOptions(), binding);
      return copy_outputs(binding.GetOutputValues());
    } catch (const Ort::Exception& cause) {
      fail("ONNX Runtime cannot run it: ", one_line(cause.what()));
    }
  }

  static std::string one_line(std::string text) {
    std::ranges::replace(text, '\n', ' ');
    // The file that it names is our temporary copy.
    if (const std::size_t end = text.find(" failed:"); text.starts_with("Load model from ") && end != std::string::npos)
      text.erase(0, end + 8);
    return printable(text);
  }

 private:
  [[nodiscard]] sample copy_outputs(const std::vector<Ort::Value>& values) const {
    sample outputs;
    for (std::size_t at = 0; at < values.size(); ++at) {
      if (!values[at].HasValue() || !values[at].IsTensor()) continue;
      const auto info = values[at].GetTensorTypeAndShapeInfo();
      const auto type = static_cast<element_type>(info.GetElementType());
      if (bits_of(type) == 0) continue;
      const std::span bytes(static_cast<const std::byte*>(values[at].GetTensorRawData()),
                            byte_size(type, info.GetElementCount()));
      outputs.insert_or_assign(outputs_[at], array::of(type, info.GetShape(), bytes));
    }
    return outputs;
  }

  /// It outlives the session, because Windows does not delete a mapped file.
  temporary_folder folder_;
  Ort::Env environment_{ORT_LOGGING_LEVEL_FATAL, "onnxq"};
  tap_operator tap_;
  Ort::CustomOpDomain domain_{tap_domain};
  Ort::Session session_{nullptr};
  std::vector<std::string> outputs_;
};

}  // namespace detail

class ort_runner final : public runner {
 public:
  /// `provider` is an execution provider that the linked ONNX Runtime has, such as "cpu" or "cuda". 0 threads means
  /// one per core. The model is copied to the system's temporary folder while it loads.
  explicit ort_runner(std::string provider = "cpu", std::size_t threads = 0)
      : provider_(std::move(provider)), threads_(threads) {}

  [[nodiscard]] std::unique_ptr<session> open(const model& source, std::span<const probe> probes) const override {
    try {
      return std::make_unique<detail::ort_session>(source, probes, provider_, detail::thread_count(threads_));
    } catch (const Ort::Exception& cause) {
      detail::fail("ONNX Runtime cannot load it: ", detail::ort_session::one_line(cause.what()));
    }
  }

  /// Nothing if the runtime cannot write its graph, as when a provider compiles nodes.
  [[nodiscard]] std::optional<model> optimized(const model& source) const override {
    const detail::temporary_folder folder;
    const std::filesystem::path file = folder.path() / "optimized.onnx";
    try {
      const detail::ort_session writing(source, {}, provider_, 1, file);
    } catch (const Ort::Exception&) {
      return std::nullopt;
    }
    model written = load(file);  // which keeps the files open
    // With a data file, the runtime lists the initializers of a subgraph twice.
    detail::for_each_node(*written.skeleton.mutable_graph()->mutable_node(), [](proto::NodeProto& node) {
      for (auto& attribute : *node.mutable_attribute()) {
        if (!attribute.has_g()) continue;
        std::set<std::string> seen;
        detail::erase_where(*attribute.mutable_g()->mutable_initializer(),
                            [&](const auto& each) { return !seen.insert(each.name()).second; });
      }
    });
    return written;
  }

 private:
  std::string provider_;
  std::size_t threads_;
};

}  // namespace onnxq
