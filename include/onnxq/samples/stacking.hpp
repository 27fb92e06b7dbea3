// Decides, from shapes alone, how many samples a set of arrays holds and what shape each has.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "onnxq/samples/inputs.hpp"

namespace onnxq::detail {

/// How one array feeds one input.
struct array_cut {
  const declared_input* input;
  shape found;
  /// The shape in a sample.
  shape dims = found;
  /// If set, each sample takes its own part of the first axis. Otherwise every sample gets the whole.
  bool stacked = false;
  std::int64_t count = 1;

  [[nodiscard]] std::string text() const { return join(input->text(), ", has an array of shape ", to_string(found)); }
  [[nodiscard]] bool first_axis_is_open() const { return !input->dims.empty() && input->dims[0] == open_dim; }

  void cut_into(std::int64_t samples) {
    dims[0] /= samples;
    stacked = true;
    count = samples;
  }
};

/// Compares one array with its input. Its rank tells the cases apart, so at most one applies.
inline array_cut fit_array(const declared_input& input, const shape& found) {
  array_cut cut{&input, found};
  const std::span want(input.dims);
  const std::span have(found);
  if (!input.has_rank || dims_fit(want, have)) return cut;
  if (!have.empty() && dims_fit(want, have.subspan(1))) {  // an extra axis; [1] for a scalar is no stack
    return {&input, found, shape(found.begin() + 1, found.end()), found != shape{1}, found[0]};
  }
  if (!want.empty() && (want[0] == 1 || want[0] == open_dim) && dims_fit(want.subspan(1), have)) {  // no batch axis
    cut.dims.insert(cut.dims.begin(), 1);
    return cut;
  }
  if (!want.empty() && !have.empty() && want[0] > 0 && dims_fit(want.subspan(1), have.subspan(1))) {
    if (have[0] % want[0] != 0) fail(cut.text(), ", whose first axis is no multiple of ", want[0]);
    cut.dims[0] = want[0];
    cut.stacked = true;
    cut.count = have[0] / want[0];
    return cut;
  }
  fail(cut.text(), ", which is neither one sample nor a stack of them");
}

inline bool names_a_batch(const std::string& axis) {
  const std::string name = lower_case(axis);
  return name.find("batch") != std::string::npos || name == "n" || name == "b" || name == "bs";
}

/// True for no name, and for those that exporters make up, such as unk__12 and s0.
inline bool names_nothing(const std::string& axis) {
  return axis.empty() || axis == "?" || axis == "None" || axis.find_first_of("0123456789") != std::string::npos;
}

/// True if the open first axes are one batch axis, so that its rows are runs of their own. Cutting a time axis, or a
/// batch that another input has further in, would change what the model computes; leaving it whole only costs memory.
inline bool share_a_batch(std::span<const array_cut> cuts, std::int64_t rows) {
  const auto agrees = [&](const array_cut& cut) {
    const declared_input& input = *cut.input;
    if (!cut.first_axis_is_open()) return input.has_rank && std::ranges::count(input.dims, open_dim) == 0;
    const std::string& name = input.axis_names[0];
    const auto is_the_batch = [&](const std::string& other) {
      return (!name.empty() && other == name) || (names_a_batch(other) && !names_a_batch(name));
    };
    return cut.dims[0] == rows && (names_a_batch(name) || names_nothing(name)) &&
           std::ranges::none_of(std::span(input.axis_names).subspan(1), is_the_batch);
  };
  const auto has_rows = [](const array_cut& cut) {
    return cut.first_axis_is_open() && cut.dims.size() > 1 && element_count(cut.dims) > 0;
  };
  return std::ranges::all_of(cuts, agrees) && std::ranges::any_of(cuts, has_rows);
}

[[noreturn]] inline void fail_to_agree(const array_cut& one, const array_cut& other) {
  fail("the arrays disagree on the number of samples: ", one.text(), ", and ", other.text());
}

/// Makes the other arrays follow `leader`, which can only be a stack.
inline void follow_stack(std::span<array_cut> cuts, const array_cut& leader) {
  for (array_cut& cut : cuts) {
    if (!cut.stacked && cut.first_axis_is_open() && cut.dims[0] != 1) {
      if (cut.dims[0] == leader.found[0] && leader.count > 0) {
        cut.cut_into(leader.count);
      } else if (leader.count > 1) {
        fail_to_agree(leader, cut);
      }
    }
    if (cut.stacked && cut.count != leader.count) fail_to_agree(leader, cut);
  }
  // A vector of twice the declared length is more likely a mistake than two batches.
  const auto is_plain = [](const array_cut& cut) {
    return cut.stacked && (cut.found.size() > 1 || element_count(cut.dims) == 1);
  };
  if (std::ranges::none_of(cuts, is_plain)) fail(leader.text(), "; stack vectors along a new first axis");
}

/// Settles the cuts of all arrays of one file, and returns the number of samples.
inline std::size_t settle_cuts(std::span<array_cut> cuts, bool cut_open_batch) {
  if (const auto leader = std::ranges::find_if(cuts, &array_cut::stacked); leader != cuts.end()) {
    follow_stack(cuts, *leader);
    return static_cast<std::size_t>(leader->count);
  }
  const auto is_batch = [](const array_cut& cut) { return cut.first_axis_is_open() && cut.dims[0] > 1; };
  const auto leader = std::ranges::find_if(cuts, is_batch);
  if (!cut_open_batch || leader == cuts.end()) return 1;
  const std::int64_t rows = leader->dims[0];
  const std::string& axis = leader->input->axis_names[0];
  for (const array_cut& cut : cuts) {
    const bool same_axis = is_batch(cut) && names_a_batch(axis) && cut.input->axis_names[0] == axis;
    if (same_axis && cut.dims[0] != rows) fail_to_agree(*leader, cut);
  }
  if (!share_a_batch(cuts, rows)) return 1;
  for (array_cut& cut : cuts) {
    if (cut.first_axis_is_open()) cut.cut_into(rows);
  }
  return static_cast<std::size_t>(rows);
}

}  // namespace onnxq::detail
