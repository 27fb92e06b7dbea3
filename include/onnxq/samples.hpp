// Reads samples from NumPy files, ONNX test data and images. Opt-in: it needs miniz, libpng and TurboJPEG 3.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "onnxq/calibrate/sample.hpp"
#include "onnxq/model/load.hpp"
#include "onnxq/samples/array_samples.hpp"
#include "onnxq/samples/image_samples.hpp"
#include "onnxq/samples/listing.hpp"
#include "onnxq/samples/read_ahead.hpp"

namespace onnxq {
namespace detail {

template <class Samples, class... Arguments>
sample_set share_samples(const sample_options& options, Arguments&&... arguments) {
  const auto samples = std::make_shared<read_ahead<Samples>>(options, std::forward<Arguments>(arguments)...);
  const std::size_t count = samples->count();
  const auto checked = [count](std::size_t index) {
    if (index >= count) fail("there is no sample ", index, " among ", count);
    return index;
  };
  return {count, [samples, checked](std::size_t index) { return samples->get(checked(index)); },
          [samples, checked](std::size_t index) { return samples->name(checked(index)); }};
}

/// Two kinds side by side may be the same data twice, or data and its labels.
inline void check_one_kind(const sample_files& files, const std::filesystem::path& path) {
  path_list examples;
  for (const path_list* kind : {&files.arrays, &files.tensors, &files.images}) {
    if (!kind->empty()) examples.push_back(kind->front());
  }
  if (examples.empty()) {
    fail("found no samples in ", path_text(path), ": looked for .npz, .npy, input_N.pb, .jpg, .jpeg and .png files");
  }
  if (examples.size() > 1) {
    fail(path_text(path), " holds samples of different kinds, such as ", path_text(examples[0]), " and ",
         path_text(examples[1]), "; name a file, or a folder with one kind");
  }
}

}  // namespace detail

/// Every file that `read_samples` may read for `path`.
inline std::vector<std::filesystem::path> sample_paths(const std::filesystem::path& path) {
  detail::sample_files files(path);
  for (const auto* kind : {&files.tensors, &files.images})
    files.arrays.insert(files.arrays.end(), kind->begin(), kind->end());
  return files.arrays;
}

/// The samples in a file, or in a folder and its subfolders, with the input names, types and shapes of `for_model`.
/// Array headers and options are checked now. Values are read by `get`, which throws if they are damaged.
/// The result does not refer to `for_model`, and any thread may use it.
inline sample_set read_samples(const model& for_model, const std::filesystem::path& path,
                               const sample_options& options = {}) {
  using namespace detail;
  declared_inputs inputs = with_context([&] { return "cannot read samples for " + for_model.origin; },
                                        [&] { return inputs_of(for_model.skeleton.graph()); });
  const declared_input* image_input = image_input_of(inputs);
  sample_files files(path);
  // Beside arrays, a picture that the model could not take is a stray file.
  if (image_input == nullptr && !(files.arrays.empty() && files.tensors.empty())) files.images.clear();
  check_one_kind(files, path);

  if (!files.images.empty()) {
    if (image_input == nullptr) {
      const std::string needs =
          listed(required_inputs(inputs), [](const auto* input) { return input->text(); }, ", and ");
      fail("images such as ", path_text(files.images[0]), " feed one float or uint8 input of rank 3 or 4, but ",
           for_model.origin, " needs ", needs.empty() ? "none" : needs);
    }
    return share_samples<image_samples>(options, std::move(files.images), *image_input, options.images);
  }
  if (options.images != image_options())
    fail("image options were given, but the samples in ", path_text(path), " are not images");
  sample_set arrays = share_samples<array_samples>(options, files.arrays.empty() ? files.tensors : files.arrays,
                                                   std::move(inputs), options.most());
  if (arrays.count == 0) fail("found no samples in ", path_text(path), ": its arrays are stacks of none");
  return arrays;
}

}  // namespace onnxq
