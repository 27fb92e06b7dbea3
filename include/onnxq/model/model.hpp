// A model: its graph in memory, its weights wherever they are. Saving is what streams them.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "onnxq/core/progress.hpp"
#include "onnxq/kernels/quantize.hpp"
#include "onnxq/model/output.hpp"
#include "onnxq/model/writer.hpp"

namespace onnxq {

struct save_options {
  /// Put large tensors in a data file even if the model would fit in one file.
  bool external_data = false;
  /// 0 uses every core. The bytes written do not depend on it.
  std::size_t threads = 0;
  progress_callback progress = {};
};

struct saved_files {
  /// The size of the model file and the data file together.
  std::size_t bytes = 0;
  /// Empty if there is none.
  std::filesystem::path data_file;
};

/// Copies are cheap: they share the weights. The files that it was loaded from must not change while it is in use.
class model {
 public:
  /// One file holds at most this much. It is a little under protobuf's limit, since runtimes add to what they load.
  static constexpr std::size_t single_file_limit = 2'000'000'000;

  /// The model with a marker in place of the values of each large tensor.
  proto::ModelProto skeleton;
  detail::payload_table payloads;
  /// The model's file, if it has one, and its data files.
  std::vector<std::shared_ptr<const detail::input_file>> files;
  /// For each weight that a rewrite made, the name of the one that it replaces.
  std::map<std::string, std::string, std::less<>> ancestors;
  /// The size of what was loaded, data files included.
  std::size_t source_bytes = 0;
  /// What messages call it.
  std::string origin = "the model";

  /// Writes the model to `path`, and large tensors to `path`.data if they do not fit or `options` say so.
  /// After a failure or a kill at any moment, `path` holds the old model or the new one, with its own data.
  saved_files save(const std::filesystem::path& path, const save_options& options = {}) const {  // NOLINT(*-nodiscard)
    if (!path.has_filename()) detail::fail("cannot write ", detail::path_text(path), ": it names no file");
    const file_layouts laid = lay_out_files(path, options);
    saved_files saved{laid.size(), {}};
    if (laid.data.size() > 0) saved.data_file = std::filesystem::path(path) += ".data";
    const std::size_t weights = laid.main.hole_bytes + laid.data.hole_bytes;
    return detail::cancellable(options.progress, {0, weights}, [&](const auto& progress) {
      write(path, laid.main, saved.data_file, laid.data, {.threads = options.threads, .progress = progress});
      return saved;
    });
  }

  /// The bytes that `save` would write. No weight is read.
  [[nodiscard]] std::size_t saved_size(const std::filesystem::path& path = "model.onnx",
                                       const save_options& options = {}) const {
    return lay_out_files(path, options).size();
  }

  /// The serialized model, weights included. Throws above 2 GiB.
  [[nodiscard]] std::vector<std::byte> to_bytes(std::size_t threads = 0) const {
    const detail::layout whole = detail::lay_out(skeleton, payloads);
    check_fits_protobuf(whole);
    std::vector<std::byte> bytes(whole.size());
    detail::writer writer({});
    writer.add(whole, detail::memory_sink(bytes.data()));
    writer.run(detail::thread_count(threads));
    return bytes;
  }

  /// The whole model, weights included. Throws above 2 GiB.
  [[nodiscard]] proto::ModelProto to_proto(std::size_t threads = 0) const {
    const auto bytes = to_bytes(threads);
    proto::ModelProto whole;
    if (!whole.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
      detail::fail(origin, " is nested too deeply");
    return whole;
  }

  /// Throws if `path` is one of the files that the model was loaded from.
  void check_not_an_input(const std::filesystem::path& path) const {
    for (const auto& file : files) {
      if (file->is_at(path)) {
        detail::fail("writing ", detail::path_text(path),
                     " would destroy a file of the input; choose another output name");
      }
    }
  }

  /// Throws if one of those files has changed.
  void check_unchanged() const {
    for (const auto& file : files) file->check_unchanged();
  }

 private:
  struct file_layouts {
    detail::layout main, data;

    [[nodiscard]] std::size_t size() const { return main.size() + data.size(); }
  };

  [[nodiscard]] file_layouts lay_out_files(const std::filesystem::path& path, const save_options& options) const {
    file_layouts laid{detail::lay_out(skeleton, payloads), {}};
    if (options.external_data || laid.size() > single_file_limit) {
      proto::ModelProto relocated = skeleton;
      laid.data = detail::lay_out_data(relocated, payloads, detail::utf8_of(path.filename()) + ".data");
      laid.main = detail::lay_out(relocated, payloads);
      check_fits_protobuf(laid.main);
    }
    return laid;
  }

  void write(const std::filesystem::path& path, const detail::layout& main, const std::filesystem::path& data_path,
             const detail::layout& data, const save_options& options) const {
    detail::output_set outputs;
    detail::writer writer(options.progress);
    const auto open = [&](const std::filesystem::path& name, const detail::layout& content) {
      check_not_an_input(name);
      auto& file = outputs.add(name, content.size(), path);
      writer.add(content, [&file](std::size_t offset, std::span<const std::byte> bytes) { file.write(offset, bytes); });
      return &file;
    };
    // The data file comes first, so that it is in place before the model that names it.
    detail::output_file* data_file = data_path.empty() ? nullptr : open(data_path, data);
    detail::output_file& main_file = *open(path, main);
    writer.run(detail::thread_count(options.threads));
    check_unchanged();
    if (data_file == nullptr || !main_file.replaces()) return outputs.commit();

    std::string bridge(main.size(), '\0');
    main_file.read(0, std::as_writable_bytes(std::span(bridge)));
    bridge = detail::with_data_file(bridge, detail::utf8_of(data_file->temporary().filename()));
    outputs.commit_pair(main_file, *data_file, std::as_bytes(std::span(bridge)));
  }

  void check_fits_protobuf(const detail::layout& content) const {
    if (content.size() > detail::protobuf_limit) {
      detail::fail(origin, " needs ", content.size(), " bytes in one message, and protobuf's limit is 2 GiB");
    }
  }
};

}  // namespace onnxq
