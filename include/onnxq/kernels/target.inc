// One pass of dispatch.hpp: compiles the kernels for HWY_TARGET into onnxq::detail::ONNXQ_TARGET.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace onnxq::detail::ONNXQ_TARGET {
namespace hn = hwy::HWY_NAMESPACE;
#include "onnxq/kernels/kernels.inc"
}  // namespace onnxq::detail::ONNXQ_TARGET
HWY_AFTER_NAMESPACE();

#include "onnxq/kernels/toggle.inc"
#undef HWY_TARGET
#undef ONNXQ_TARGET
