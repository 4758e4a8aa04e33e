#pragma once

#include <span>

#include "core/operator.h"

namespace gradkit {

std::span<const Operator* const> all_operators();

}  // namespace gradkit
