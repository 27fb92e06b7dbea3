// A serialized TensorProto, as in ONNX's test_data_set_N/input_N.pb.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <utility>

#include "onnxq/model/load.hpp"
#include "onnxq/samples/stored_array.hpp"
#include "onnxq/samples/whole_file.hpp"

namespace onnxq::detail {

/// The tensor's name, which may be empty, and its values.
inline std::pair<std::string, stored_array> open_tensor_file(const std::filesystem::path& path) {
  proto::TensorProto tensor;
  if (!tensor.ParseFromString(read_whole(path))) fail("it is truncated, or not an ONNX tensor", get_it_again);
  if (bits_of(type_of(tensor)) == 0) fail("it is not an ONNX tensor of numbers");
  if (tensor.data_location() == proto::TensorProto::EXTERNAL) fail("its values are in another file");
  check_rank(tensor.dims_size());
  std::string bytes = tensor.has_raw_data() ? std::move(*tensor.mutable_raw_data()) : typed_bytes(tensor);
  if (bytes.size() != byte_size_of(tensor)) {
    fail("it holds ", bytes.size(), " bytes, but ", name_of(type_of(tensor)), to_string(dims_of(tensor)), " needs ",
         byte_size_of(tensor));
  }
  const auto read = [values = in_memory(std::move(bytes))](std::size_t offset, std::span<std::byte> out) {
    values->read(offset, out);
  };
  return {tensor.name(), stored_array({type_of(tensor), dims_of(tensor)}, read)};
}

}  // namespace onnxq::detail
