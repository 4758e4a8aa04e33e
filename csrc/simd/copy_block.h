// Copying between a strided block of a tensor and a tile of dense rows in the same type.
#pragma once

#include "simd/pack.h"

namespace gradkit::GRADKIT_ISA {

// The tile's rows are `pitch` bytes apart; an odd number of lines suits a large transpose best.
// Values are kept exactly, NaN payloads aside.
void copy_to_tile(const std::byte* source, const Block& block, std::byte* tile, int64_t pitch);
void copy_from_tile(const std::byte* tile, int64_t pitch, const Block& block,
                    std::byte* destination);

}  // namespace gradkit::GRADKIT_ISA
