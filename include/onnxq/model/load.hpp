// Loads a model from a file, from bytes or from a ModelProto. Weights in files are left there.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/model/external_data.hpp"
#include "onnxq/model/model.hpp"
#include "onnxq/model/reader.hpp"

namespace onnxq {
namespace detail {

/// Checks a tensor's values against its shape, and turns them into a payload if they are large or lie elsewhere.
inline void adopt_tensor(proto::TensorProto& header, const skipped_map& skipped, external_data& outside,
                         payload_table& payloads) {
  check_rank(header.dims_size());
  tensor values{type_of(header), dims_of(header), nullptr};
  const bool external = header.data_location() == proto::TensorProto::EXTERNAL;
  if (bits_of(values.type) == 0) {
    if (external) fail("its element type ", header.data_type(), " cannot be read from a data file");
    return;
  }
  std::size_t size = values.bytes();
  if (external) {
    values.data = outside.open(header);
  } else if (const auto found = skipped.find(&header); found != skipped.end()) {
    values.data = found->second.data;
    size = found->second.bytes;
  } else if (header.has_raw_data()) {
    size = header.raw_data().size();
    if (!values.is_small()) values.data = in_memory(std::move(*header.mutable_raw_data()));
  } else {
    std::string bytes = typed_bytes(header);
    size = bytes.size();
    if (!values.is_small()) values.data = in_memory(std::move(bytes));
  }
  if (size != values.bytes()) {
    fail("it holds ", size, " bytes, but ", name_of(values.type), to_string(values.dims), " needs ", values.bytes(),
         get_it_again);
  }
  if (values.data) payloads.store(header, values);
}

/// The opset imports follow the graph in a file, so their absence is how a cut between two fields shows.
inline void check_complete(const proto::ModelProto& parsed) {
  if (!parsed.has_graph()) fail("it has no graph: it is truncated, or not an ONNX model", get_it_again);
  if (parsed.opset_import().empty()) fail("it imports no opset: it is truncated, or older than ONNX 1.0", get_it_again);
}

inline skipped_map read_skeleton(proto::ModelProto& skeleton, const source_ptr& bytes, std::size_t size) {
  if (size == 0) fail("it is empty", get_it_again);
  try {
    skipped_map skipped = reader(bytes, size).read(skeleton);
    check_complete(skeleton);
    return skipped;
  } catch (const error&) {
    refuse_foreign_model(head_of(*bytes, size));
    throw;
  }
}

inline void adopt_tensors(model& loaded, const skipped_map& skipped, external_data outside) {
  for_each_tensor(loaded.skeleton, [&](proto::TensorProto& header, const std::string& name) {
    with_context([&] { return "tensor " + in_quotes(name); },
                 [&] { adopt_tensor(header, skipped, outside, loaded.payloads); });
  });
  for (const auto& file : outside.files()) {
    loaded.files.push_back(file);
    loaded.source_bytes += file->size();
  }
}

inline model parse(model loaded, const source_ptr& bytes, std::size_t size, const external_data& outside) {
  loaded.source_bytes = size;
  with_context([&] { return "cannot load " + loaded.origin; },
               [&] { adopt_tensors(loaded, read_skeleton(loaded.skeleton, bytes, size), outside); });
  return loaded;
}

}  // namespace detail

/// Reads the graph of the model at `path` and checks that all its weights are there.
inline model load(const std::filesystem::path& path) {
  model loaded;
  loaded.origin = detail::path_text(path);
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored))
    detail::fail("cannot load ", loaded.origin, ": it is a folder; name the .onnx file in it");
  const auto file = loaded.files.emplace_back(std::make_shared<const detail::input_file>(path));
  const detail::external_data outside(path.parent_path(), std::filesystem::canonical(path, ignored).parent_path());
  return detail::parse(std::move(loaded), std::make_shared<const detail::file_source>(file), file->size(), outside);
}

/// Takes a serialized model. `data_folder` is where its data files are, if it has any.
inline model load(std::vector<std::byte> bytes, std::optional<std::filesystem::path> data_folder = {}) {
  const std::size_t size = bytes.size();
  return detail::parse({}, detail::in_memory(std::move(bytes)), size, detail::external_data(std::move(data_folder)));
}

/// Copies a serialized model.
inline model load(std::span<const std::byte> bytes, std::optional<std::filesystem::path> data_folder = {}) {
  return load(std::vector(bytes.begin(), bytes.end()), std::move(data_folder));
}

/// Takes a parsed model. Move it in to spare a copy of the weights.
inline model load(proto::ModelProto whole, std::optional<std::filesystem::path> data_folder = {}) {
  model loaded;
  loaded.source_bytes = whole.ByteSizeLong();
  loaded.skeleton = std::move(whole);
  detail::with_context([&] { return "cannot load " + loaded.origin; },
                       [&] {
                         detail::check_complete(loaded.skeleton);
                         detail::adopt_tensors(loaded, {}, detail::external_data(std::move(data_folder)));
                       });
  return loaded;
}

}  // namespace onnxq
