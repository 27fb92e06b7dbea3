// Compiles the kernels for several SIMD targets and picks one at run time.
//
// Highway's foreach_target.h runs once per source file and includes that file by its path, so a header cannot use it.
// This loop takes its place. It compiles a private copy of Highway's ops under other namespace names and puts back
// every macro that it touches, so the header may stand before, after or inside a user's own Highway code.
#pragma once

#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "onnxq/math/block_types.hpp"
#include "onnxq/math/policies.hpp"
#include "onnxq/math/reference.hpp"

// clang-format off
#pragma push_macro("HWY_TARGET")
#pragma push_macro("HWY_HIGHWAY_INCLUDED")
#undef HWY_TARGET
#undef HWY_HIGHWAY_INCLUDED
#define HWY_HIGHWAY_INCLUDED  // the once-only half of highway.h is left for the user
#if defined(HWY_HIGHWAY_PER_TARGET) != defined(HWY_TARGET_TOGGLE)
#define ONNXQ_RESTORE_TOGGLE
#include "onnxq/kernels/toggle.inc"
#endif

// Each pass flips Highway's include guards, so every list must have an even length.
// NOLINTBEGIN(readability-duplicate-include)
#if HWY_ARCH_X86_64
#define N_SSE2 ONNXQ_SSE2
#define N_SSE4 ONNXQ_SSE4
#define N_AVX2 ONNXQ_AVX2
#define N_AVX3 ONNXQ_AVX3
#define HWY_TARGET HWY_SSE2
#define ONNXQ_TARGET sse2
#include "onnxq/kernels/target.inc"
#define HWY_TARGET HWY_SSE4
#define ONNXQ_TARGET sse4
#include "onnxq/kernels/target.inc"
#define HWY_TARGET HWY_AVX2
#define ONNXQ_TARGET avx2
#include "onnxq/kernels/target.inc"
#define HWY_TARGET HWY_AVX3
#define ONNXQ_TARGET avx512
#include "onnxq/kernels/target.inc"
#undef N_SSE2
#undef N_SSE4
#undef N_AVX2
#undef N_AVX3
#define ONNXQ_KERNELS avx512::kernels, avx2::kernels, sse4::kernels, sse2::kernels
#define ONNXQ_SUPPORTED (hwy::SupportedTargets() | HWY_SSE2)
#else
#define N_SCALAR ONNXQ_SCALAR
#define HWY_TARGET HWY_SCALAR
#define ONNXQ_TARGET scalar
#include "onnxq/kernels/target.inc"
#undef N_SCALAR
#if HWY_ARCH_ARM_A64
#define N_NEON_WITHOUT_AES ONNXQ_NEON
#define HWY_TARGET HWY_NEON_WITHOUT_AES
#else
#define N_EMU128 ONNXQ_EMU128  // plain C++ that the compiler may vectorize
#define HWY_TARGET HWY_EMU128
#endif
#define ONNXQ_TARGET baseline
#include "onnxq/kernels/target.inc"
#undef N_NEON_WITHOUT_AES
#undef N_EMU128
#define ONNXQ_KERNELS baseline::kernels, scalar::kernels
#define ONNXQ_SUPPORTED (baseline::kernels::target | HWY_SCALAR)
#endif

#ifdef ONNXQ_RESTORE_TOGGLE
#undef ONNXQ_RESTORE_TOGGLE
#include "onnxq/kernels/toggle.inc"
#endif
// NOLINTEND(readability-duplicate-include)
#pragma pop_macro("HWY_HIGHWAY_INCLUDED")
#pragma pop_macro("HWY_TARGET")
#include <hwy/ops/set_macros-inl.h>  // restores HWY_NAMESPACE and its kin
// clang-format on

namespace onnxq {
namespace detail {

/// The Highway targets that may run. Asking the CPU takes microseconds, so it is done once. Tests narrow the set.
inline std::atomic<std::int64_t>& allowed_targets() {
  static std::atomic<std::int64_t> targets{ONNXQ_SUPPORTED};
  return targets;
}

/// Kernel sets, best first.
template <class Best, class... Rest>
struct kernel_list {
  static constexpr std::int64_t targets = (Best::target | ... | Rest::target);

  template <class Call>
  static auto dispatch(std::int64_t allowed, const Call& call) {
    if constexpr (sizeof...(Rest) > 0) {
      if ((allowed & Best::target) == 0) return kernel_list<Rest...>::dispatch(allowed, call);
    }
    return call(Best{});
  }
};

using compiled_kernels = kernel_list<ONNXQ_KERNELS>;

/// Calls `call` with the best kernel set that this CPU runs.
template <class Call>
auto dispatch(const Call& call) {
  return compiled_kernels::dispatch(allowed_targets().load(std::memory_order_relaxed), call);
}

}  // namespace detail

/// Highway's name for the instruction set that the kernels use on this CPU, such as "AVX2".
inline std::string_view simd_target() {
  return hwy::TargetName(detail::dispatch([](auto kernels) { return kernels.target; }));
}

}  // namespace onnxq

#undef ONNXQ_KERNELS
#undef ONNXQ_SUPPORTED
