// How long calls tell of their progress.
#pragma once

#include <cstddef>
#include <functional>

namespace onnxq {

/// Receives the bytes done and the bytes in all. Calls come from worker threads, one at a time.
/// Throwing from it cancels the work, and the exception reaches the caller.
using progress_callback = std::function<void(std::size_t done, std::size_t total)>;

}  // namespace onnxq
