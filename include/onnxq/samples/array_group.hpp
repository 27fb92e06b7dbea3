// Matches the arrays of a file, or of a few files side by side, with a model's inputs.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/calibrate/sample.hpp"
#include "onnxq/samples/convert.hpp"
#include "onnxq/samples/decoder_inputs.hpp"
#include "onnxq/samples/listing.hpp"
#include "onnxq/samples/npz.hpp"
#include "onnxq/samples/stacking.hpp"
#include "onnxq/samples/tensor_file.hpp"

namespace onnxq::detail {

/// The most samples in a stack of empty arrays, which the size of its file does not bound.
inline constexpr std::size_t max_empty_samples = 65536;
/// The most token ids without a batch axis that count as one text. Attention's memory grows with their square.
inline constexpr std::size_t max_flat_tokens = 1024;

/// An array that is not opened unless an input wants it.
struct offered_array {
  std::string name;
  /// What messages call it; empty if it is the whole of what they already name.
  std::string label;
  std::function<stored_array()> open;
};

/// Runs `work`, naming the array in any error.
template <class Work>
auto with_label(const std::string& label, const Work& work) {
  return label.empty() ? work() : with_context([&] { return label; }, work);
}

inline std::vector<offered_array> offer_npz(const std::filesystem::path& path) {
  const auto archive = std::make_shared<zip_archive>(path);
  const std::vector<std::string> entries = archive->names();
  std::vector<offered_array> offered;
  for (std::size_t index = 0; index < entries.size(); ++index) {
    if (!entries[index].ends_with(".npy")) continue;
    const std::string name = entries[index].substr(0, entries[index].size() - 4);
    offered.push_back({name, "array " + in_quotes(name), [archive, index] { return open_npy(archive, index); }});
  }
  return offered;
}

/// A tensor that is not named after an input goes by the number of its file, among the required inputs.
inline offered_array offer_tensor(const std::filesystem::path& path, std::string label, const declared_inputs& inputs) {
  auto opened = with_label(label, [&] { return open_tensor_file(path); });
  if (find_input(inputs, opened.first) == nullptr) {
    const auto required = required_inputs(inputs);
    const std::string digits = utf8_of(path.stem()).substr(tensor_file_prefix.size());
    std::size_t number = required.size();
    std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (number >= required.size()) {
      fail(path_text(path.filename()), " is not named after an input, and the model needs only ", required.size());
    }
    opened.first = required[number]->name;
  }
  return {opened.first, std::move(label), [values = std::move(opened.second)] { return values; }};
}

inline std::vector<offered_array> offer_arrays(const path_list& files, const declared_inputs& inputs) {
  if (kind_of(files[0]) == file_kind::npz) return offer_npz(files[0]);
  std::vector<offered_array> offered;
  for (const auto& file : files) {
    std::string label = files.size() == 1 ? "" : path_text(file.filename());
    if (kind_of(file) == file_kind::tensor) {
      offered.push_back(offer_tensor(file, std::move(label), inputs));
    } else {
      offered.push_back({utf8_of(file.stem()), std::move(label), [file] { return open_npy(file); }});
    }
  }
  return offered;
}

/// The array for `input`; null if there is none and the input can do without. `derived` inputs need none.
inline const offered_array* choose_array(const std::vector<offered_array>& offered, const declared_input& input,
                                         const declared_inputs& inputs, std::size_t derived) {
  const auto named = std::ranges::count(offered, input.name, &offered_array::name);
  if (named > 1) fail(input.text(), ", has ", named, " arrays");
  if (named == 1) return &*std::ranges::find(offered, input.name, &offered_array::name);
  if (!input.required) return nullptr;
  if (offered.size() == 1 && required_inputs(inputs).size() == derived + 1 &&
      find_input(inputs, offered[0].name) == nullptr) {
    return offered.data();
  }
  constexpr std::size_t most = 8;
  const std::string names =
      listed(offered | std::views::take(most), [](const auto& each) { return in_quotes(each.name); });
  fail(input.text(), ", has no array of its name; found ", names.empty() ? "no arrays" : names,
       offered.size() > most ? " and more" : "");
}

/// The samples in one .npz, or in .npy or .pb files that belong together. `inputs` must outlive it.
class array_group {
 public:
  array_group(const path_list& files, const declared_inputs& inputs) : inputs_(inputs) {
    const std::vector<offered_array> offered = offer_arrays(files, inputs);
    derived_ = derived_inputs(inputs, [&](const declared_input& input) {
      return std::ranges::count(offered, input.name, &offered_array::name) > 0;
    });
    for (const auto& input : inputs) {
      if (std::ranges::count(derived_, &input) > 0) continue;
      const offered_array* chosen = choose_array(offered, input, inputs, derived_.size());
      if (chosen == nullptr) continue;
      const stored_array& values =
          feeds_.emplace_back(feed{chosen->label, with_label(chosen->label, chosen->open)}).values;
      cuts_.push_back(fit_array(input, values.dims()));
    }
    if (cuts_.empty()) fail("no array is named after an input, such as ", in_quotes(inputs[0].name));
    // A test data set is by definition one run.
    count_ = settle_cuts(cuts_, kind_of(files[0]) != file_kind::tensor);
    for (std::size_t at = 0; at < cuts_.size(); ++at) check(cuts_[at], feeds_[at].values.type());
    const auto has_values = [](const array_cut& cut) { return cut.stacked && element_count(cut.dims) > 0; };
    if (count_ > max_empty_samples && std::ranges::none_of(cuts_, has_values)) {
      fail("it stacks ", count_, " empty samples, above the limit of ", max_empty_samples);
    }
  }

  [[nodiscard]] std::size_t count() const { return count_; }

  sample get(std::size_t index) {
    sample result;
    for (std::size_t at = 0; at < cuts_.size(); ++at) {
      const array_cut& cut = cuts_[at];
      feed& from = feeds_[at];
      array stored{from.values.type(), cut.dims, with_label(from.label, [&] {
                     return cut.stacked ? from.values.read_part(index, count_) : from.values.read_part(0, 1);
                   })};
      result[cut.input->name] = with_context([&] { return "input " + in_quotes(cut.input->name); },
                                             [&] { return converted(std::move(stored), cut.input->type); });
    }
    for (const declared_input* input : derived_) result[input->name] = derived_array(*input, inputs_, result);
    return result;
  }

 private:
  struct feed {
    std::string label;
    stored_array values;
  };

  void check(const array_cut& cut, element_type stored) const {
    if (!can_convert(stored, cut.input->type)) fail(cut.input->text(), ", cannot be made from ", name_of(stored));
    const std::size_t elements = element_count(cut.dims);
    if (!derived_.empty() && cut.found.size() == 1 && cut.dims.size() == 2 && elements > max_flat_tokens)
      fail(cut.text(), ", which may be one text or many; save it as [samples, tokens], such as [32, 512]");
    if (cut.stacked && count_ > 1 && elements * bits_of(stored) % 8 != 0) {
      fail(cut.text(), ", whose samples do not start on whole bytes");
    }
    if (std::max(byte_size(stored, elements), byte_size(cut.input->type, elements)) > max_sample_bytes) {
      fail(cut.text(), ", and a sample of shape ", to_string(cut.dims), " is above the limit of 2 GiB");
    }
  }

  const declared_inputs& inputs_;
  std::vector<const declared_input*> derived_;
  std::vector<feed> feeds_;
  std::vector<array_cut> cuts_;
  std::size_t count_ = 0;
};

}  // namespace onnxq::detail
