// The rules for the contents of a group index.
#pragma once

#include <cstddef>

#include "core/tensor.h"

namespace gradkit {

// Everything about a 1-dimensional group index but its address.
struct GroupIndex {
  // The names of the index and of the tensor whose rows it divides, for messages.
  const char* name;
  const char* rows_name;
  DType dtype;
  int64_t groups;
  int64_t stride;
  int64_t rows;
  // Whether an entry is its group's row count rather than its end.
  bool counts;
  // Whether rows may follow the last group.
  bool padded;
};

GroupIndex describe_group_index(const TensorMeta& group_idx, const TensorMeta& rows, bool counts,
                                bool padded);

// Writes each group's end to `ends`, or refuses with kValue. Each entry is read once, so the ends
// are in order and in range even if another thread changes the index meanwhile.
void read_group_ends(const GroupIndex& index, const std::byte* entries, int64_t* ends);

}  // namespace gradkit
