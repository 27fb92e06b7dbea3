// Changes that keep a file well-formed, and so reach the code behind its parser. Changed bytes seldom do.
#pragma once

#include <nlohmann/json.hpp>
#include <onnxq/model/proto.hpp>
#include <random>

namespace fuzz {

class mutator {
 public:
  explicit mutator(unsigned seed) : random_(seed) {}

  std::size_t below(std::size_t limit) { return random_() % limit; }

  /// Changes a few fields, with material from `donor`. Empty unless both are models.
  std::string model(const std::string& bytes, const std::string& donor) {
    onnxq::proto::ModelProto edited;
    onnxq::proto::ModelProto other;
    if (!edited.ParseFromString(bytes) || !other.ParseFromString(donor)) return {};
    const std::vector<place> material = places_in(other);
    for (std::size_t left = 1 + below(3); left > 0 && !material.empty(); --left) {
      const std::vector<place> places = places_in(edited);
      if (!places.empty()) change(pick(places), material);
    }
    if (below(4) == 0) edited.set_model_version(static_cast<std::int64_t>(below(64)));
    if (below(8) != 0) onnxq::detail::for_each_tensor(edited, fill_to_shape);
    return edited.SerializeAsString();
  }

  /// Replaces or removes one value, or adds one of `donor`. Empty unless both are JSON.
  std::string json(const std::string& text, const std::string& donor) {
    using nlohmann::json;
    try {
      json edited = json::parse(text);
      const json other = json::parse(donor);
      json::json_pointer at = path_in(edited);
      const json::json_pointer from = path_in(other);
      switch (below(5)) {
        case 0: edited[at] = integer(); break;
        case 1: edited[at] = real(); break;
        case 2: edited[at] = other[from]; break;
        case 3: edited[from] = other[from]; break;
        default: edited.patch_inplace(json::array({{{"op", "remove"}, {"path", at.to_string()}}}));
      }
      return edited.dump();
    } catch (const json::exception&) {
      return {};
    }
  }

 private:
  using message = google::protobuf::Message;
  using field = google::protobuf::FieldDescriptor;

  /// A field that is set, or with an `index` one item of a list.
  struct place {
    message* owner;
    const field* slot;
    int index;
  };

  template <class List>
  const typename List::value_type& pick(const List& items) {
    return items[below(items.size())];
  }

  std::int64_t integer() {
    if (below(8) != 0) return static_cast<std::int64_t>(below(below(2) == 0 ? 8 : 28)) - 2;
    const std::uint64_t power = (std::uint64_t{1} << pick(std::array{5U, 8U, 16U, 31U, 32U, 47U, 62U, 63U})) - below(2);
    return static_cast<std::int64_t>(below(4) == 0 ? 0 - power : power);
  }

  float real() {
    using limits = std::numeric_limits<float>;
    constexpr std::array sizes{0.F,
                               0.5F,
                               1.F,
                               6.F,
                               1e-20F,
                               1e20F,
                               limits::min(),
                               limits::denorm_min(),
                               limits::max(),
                               limits::infinity(),
                               limits::quiet_NaN()};
    return below(3) == 0 ? -pick(sizes) : pick(sizes);
  }

  nlohmann::json::json_pointer path_in(const nlohmann::json& root) {
    nlohmann::json::json_pointer path;
    while (root[path].is_structured() && !root[path].empty() && (path.empty() || below(8) != 0)) {
      const auto items = root[path].items();
      path /= std::next(items.begin(), static_cast<std::ptrdiff_t>(below(root[path].size()))).key();
    }
    return path;
  }

  static std::vector<place> places_in(message& root) {
    std::vector<place> found;
    for (std::vector<message*> open{&root}; !open.empty();) {
      message* owner = open.back();
      open.pop_back();
      const auto& access = *owner->GetReflection();
      std::vector<const field*> slots;
      access.ListFields(*owner, &slots);
      for (const field* slot : slots) {
        const bool nested = slot->cpp_type() == field::CPPTYPE_MESSAGE;
        if (!slot->is_repeated()) {
          found.push_back({owner, slot, -1});
          if (nested) open.push_back(access.MutableMessage(owner, slot));
          continue;
        }
        for (int index = 0; index < std::min(access.FieldSize(*owner, slot), nested ? 200 : 8); ++index) {
          found.push_back({owner, slot, index});
          if (nested) open.push_back(access.MutableRepeatedMessage(owner, slot, index));
        }
      }
    }
    return found;
  }

  void change(place at, const std::vector<place>& material) {
    const auto& access = *at.owner->GetReflection();
    const std::size_t kind = below(8);
    if (kind == 0 && at.index < 0) return access.ClearField(at.owner, at.slot);
    if (kind <= 1 && at.index >= 0) {
      access.SwapElements(at.owner, at.slot, at.index, access.FieldSize(*at.owner, at.slot) - 1);
      return access.RemoveLast(at.owner, at.slot);
    }
    if (kind == 2) at.index = -1;  // appends to a list
    if (kind == 3) {
      const auto& type = *at.owner->GetDescriptor();
      at = {at.owner, type.field(static_cast<int>(below(static_cast<std::size_t>(type.field_count())))), -1};
    }
    const bool wires = at.slot->full_name().ends_with("NodeProto.input");
    std::vector<place> alike;
    for (const place& each : material) {
      if (each.slot == at.slot || (wires && each.slot->full_name().ends_with("NodeProto.output")))
        alike.push_back(each);
    }
    assign(at, alike);
  }

  /// Sets a new number, or a string or message from one of `alike`.
  void assign(const place& at, const std::vector<place>& alike) {
    using reflection = google::protobuf::Reflection;
    const reflection& access = *at.owner->GetReflection();
    const auto put = [&]<class T>(const T& value, void (reflection::*set)(message*, const field*, T) const) {
      if (!at.slot->is_repeated()) return (access.*set)(at.owner, at.slot, value);
      const auto list = access.GetMutableRepeatedFieldRef<T>(at.owner, at.slot);
      at.index < 0 ? list.Add(value) : list.Set(at.index, value);
    };
    const place* from = alike.empty() || below(16) == 0 ? nullptr : &pick(alike);
    switch (at.slot->cpp_type()) {
      case field::CPPTYPE_INT64: return put(integer(), &reflection::SetInt64);
      case field::CPPTYPE_INT32: return put(static_cast<std::int32_t>(integer()), &reflection::SetInt32);
      case field::CPPTYPE_FLOAT: return put(real(), &reflection::SetFloat);
      case field::CPPTYPE_ENUM: return access.SetEnumValue(at.owner, at.slot, static_cast<int>(below(15)));
      case field::CPPTYPE_STRING: return put(from != nullptr ? text_at(*from) : "", &reflection::SetString);
      case field::CPPTYPE_MESSAGE: return message_at(at).CopyFrom(from != nullptr ? message_at(*from) : message_at(at));
      default: return;
    }
  }

  std::string text_at(const place& at) {
    const auto& access = *at.owner->GetReflection();
    std::string text =
        at.index < 0 ? access.GetString(*at.owner, at.slot) : access.GetRepeatedString(*at.owner, at.slot, at.index);
    if (const float value = real(); at.slot->name() == "raw_data" && text.size() >= sizeof value)
      std::memcpy(&text[sizeof value * below(text.size() / sizeof value)], &value, sizeof value);
    return text;
  }

  static message& message_at(const place& at) {
    const auto& access = *at.owner->GetReflection();
    if (at.index >= 0) return *access.MutableRepeatedMessage(at.owner, at.slot, at.index);
    return at.slot->is_repeated() ? *access.AddMessage(at.owner, at.slot) : *access.MutableMessage(at.owner, at.slot);
  }

  /// Gives a tensor as many values as its changed shape or type needs, so that it gets past loading.
  static void fill_to_shape(onnxq::proto::TensorProto& tensor, const std::string&) {
    using namespace onnxq::detail;
    if (std::ranges::any_of(tensor.dims(), [](std::int64_t dim) { return dim < 0 || dim > 512; })) return;
    std::string bytes = tensor.has_raw_data() ? tensor.raw_data() : typed_bytes(tensor);
    if (tensor.dims_size() > 5 || byte_size_of(tensor) > 65536 || bytes.size() == byte_size_of(tensor)) return;
    bytes.resize(byte_size_of(tensor), '\x3C');
    clear_values(tensor);
    tensor.set_raw_data(bytes);
  }

  std::mt19937 random_;
};

}  // namespace fuzz
