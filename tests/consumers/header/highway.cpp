// A user's own Highway code, in the forms that Highway documents. A macro picks the place of LIBRARY in it.
// clang-format off
#define HWY_DISABLED_TARGETS (HWY_AVX2 - 1)  // fewer passes, for a shorter build

#if defined(BEFORE_STATIC) || defined(BEFORE_LOOP)
#include LIBRARY
#endif

#if !defined(BEFORE_STATIC) && !defined(AFTER_STATIC)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "highway.cpp"
#include <hwy/foreach_target.h>
#endif

#ifdef LOOP_START
#include LIBRARY
#endif

#include <hwy/highway.h>

#if defined(AFTER_STATIC) || defined(LOOP_BODY)
#include LIBRARY
#endif
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace user::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
static_assert(hn::MaxLanes(hn::ScalableTag<float>()) == HWY_LANES(float));
inline std::int64_t target() { return hn::GetLane(hn::Set(hn::ScalableTag<std::int64_t>(), HWY_TARGET)); }
}  // namespace user::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#ifdef LOOP_END
#include LIBRARY
#endif
#include <vector>

namespace user {
#ifdef HWY_TARGET_INCLUDE
HWY_EXPORT(target);
inline bool runs_its_best_target() {
  const std::int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  return HWY_DYNAMIC_DISPATCH(target)() == (usable & -usable);
}
#else
inline bool runs_its_best_target() { return HWY_STATIC_DISPATCH(target)() == HWY_STATIC_TARGET; }
#endif
}  // namespace user

/// Returns 0 if the user's code and onnxq each kept their own dispatch.
int MAIN() {
  const std::vector<float> values(100, -3);
  std::vector<std::int8_t> codes(values.size());
  onnxq::encode<onnxq::int8>(values, onnxq::symmetric<onnxq::int8>{}(onnxq::range_of(values)), codes);
  return user::runs_its_best_target() && codes == std::vector<std::int8_t>(values.size(), -127) ? 0 : 1;
}
#endif
