#pragma once

#include <cstdint>
#include <vector>

std::int64_t user_compiled_targets();
std::int64_t user_kernel_target();
float magnitude_beside_user_kernel(const std::vector<float>& values);
