// The values of large tensors, which are kept outside the protobuf.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "onnxq/kernels/code_writer.hpp"
#include "onnxq/model/proto.hpp"
#include "onnxq/model/tensor.hpp"

namespace onnxq::detail {

/// Work that yields several tensors of known size in one pass. It runs when the model is written.
class job {
 public:
  virtual ~job() = default;

  /// Its cost, as the bytes that it reads.
  [[nodiscard]] virtual std::size_t work() const = 0;

  /// `outputs` has a sink for each output, up to the last that the model holds; that of any other is empty.
  virtual void run(std::span<const byte_sink> outputs, std::size_t threads) const = 0;
};

struct job_output {
  std::shared_ptr<const job> producer;
  std::size_t index;
};

using payload = std::variant<tensor, job_output>;

/// A TensorProto stands for a payload by naming this, and then the payload's number, as its external file. ONNX's
/// checker and shape inference accept such tensors. Loading resolves all real external data, so no input can bring a
/// marker with it.
inline constexpr std::string_view payload_marker = "#onnxq";

inline void add_external_entry(proto::TensorProto& tensor, const char* key, std::string value) {
  auto& entry = *tensor.add_external_data();
  entry.set_key(key);
  entry.set_value(std::move(value));
}

inline void set_external(proto::TensorProto& tensor, std::string location) {
  clear_values(tensor);
  tensor.set_data_location(proto::TensorProto::EXTERNAL);
  add_external_entry(tensor, "location", std::move(location));
}

inline void set_external(proto::TensorProto& tensor, std::string location, std::size_t offset, std::size_t length) {
  set_external(tensor, std::move(location));
  add_external_entry(tensor, "offset", std::to_string(offset));
  add_external_entry(tensor, "length", std::to_string(length));
}

class payload_table {
 public:
  /// Makes `header`, whose type and shape are set, stand for `values`.
  void attach(proto::TensorProto& header, payload values) {
    set_external(header, join(payload_marker, payloads_.size()));
    payloads_.push_back(std::move(values));
  }

  /// What `header` stands for; null if it holds its own values or names a real file.
  [[nodiscard]] const payload* find(const proto::TensorProto& header) const {
    const bool marked = header.data_location() == proto::TensorProto::EXTERNAL && header.external_data_size() == 1 &&
                        header.external_data(0).value().starts_with(payload_marker);
    return marked ? &payloads_.at(std::stoull(header.external_data(0).value().substr(payload_marker.size()))) : nullptr;
  }

  /// Gives `header`, whose type and shape are set, its values: inline if they are few, else as a payload.
  void store(proto::TensorProto& header, const tensor& values) {
    if (!values.is_small()) return attach(header, values);
    const auto bytes = values.read_all<char>();
    clear_values(header);
    header.set_raw_data(std::string(bytes.begin(), bytes.end()));
  }

  /// The values of `header`, unless they are strings or a job has yet to make them.
  [[nodiscard]] std::optional<tensor> values_of(const proto::TensorProto& header) const {
    if (const payload* found = find(header)) {
      const auto* stored = std::get_if<tensor>(found);
      return stored != nullptr ? std::optional(*stored) : std::nullopt;
    }
    if (bits_of(type_of(header)) == 0) return std::nullopt;
    return tensor{type_of(header), dims_of(header),
                  in_memory(header.has_raw_data() ? header.raw_data() : typed_bytes(header))};
  }

 private:
  std::vector<payload> payloads_;
};

}  // namespace onnxq::detail
