// A user's own run-time dispatch, in the form that Highway documents, with the single header inside its loop.
#include "headers/user_kernel.hpp"

#define HWY_DISABLED_TARGETS (HWY_AVX2 - 1)  // fewer passes, for a shorter build
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headers/user_kernel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <onnxq/onnxq.hpp>

HWY_BEFORE_NAMESPACE();
namespace user::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
inline std::int64_t target() { return hn::GetLane(hn::Set(hn::ScalableTag<std::int64_t>(), HWY_TARGET)); }
}  // namespace user::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace user {
HWY_EXPORT(target);
inline std::int64_t dispatched_target() { return HWY_DYNAMIC_DISPATCH(target)(); }
}  // namespace user

std::int64_t user_compiled_targets() { return HWY_TARGETS; }
std::int64_t user_kernel_target() { return user::dispatched_target(); }
float magnitude_beside_user_kernel(const std::vector<float>& values) { return onnxq::range_of(values).magnitude(); }
#endif
