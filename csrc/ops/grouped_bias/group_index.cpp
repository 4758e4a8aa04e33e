#include "ops/grouped_bias/group_index.h"

#include <cstring>

#include "core/refusal.h"

namespace gradkit {
namespace {

// `start` is where the groups before this one end.
[[noreturn]] void refuse_entry(const GroupIndex& index, int64_t group, int64_t entry,
                               int64_t start) {
  const auto expected = [&](const auto&... rule) {
    refuse(Reason::kValue, index.name, "[", group, "] is ", entry, "; expected ", rule...);
  };
  if (entry < 0) expected(index.counts ? "a count" : "an end", " that is not negative");
  if (index.counts) {
    expected("a count of at most ", index.rows - start, ", because ", index.rows_name, " has ",
             index.rows, " rows and the earlier groups take ", start);
  }
  if (entry < start) expected("at least ", start, ", the end before it: ends must not decrease");
  expected("an end of at most ", index.rows, ", the number of rows of ", index.rows_name);
  __builtin_unreachable();
}

[[noreturn]] void refuse_total(const GroupIndex& index, int64_t total) {
  const auto expected = [&](const auto&... found) {
    refuse(Reason::kValue, index.name, found..., "; expected a total of ", index.rows,
           ", the number of rows of ", index.rows_name, " (padded=True allows fewer)");
  };
  if (index.groups == 0) expected(" is empty");
  if (index.counts) expected(" has counts that sum to ", total);
  expected("[", index.groups - 1, "], the last end, is ", total);
  __builtin_unreachable();
}

// Returns the last end.
template <class Entry>
int64_t read_entries(const GroupIndex& index, const std::byte* entries, int64_t* ends) {
  const int64_t groups = index.groups, stride = index.stride;
  const uint64_t rows = index.rows;
  const bool counts = index.counts;
  uint64_t start = 0;
  for (int64_t group = 0; group < groups; ++group) {
    Entry entry;
    std::memcpy(&entry, entries + group * stride, sizeof(entry));
    // Unsigned, a negative count is a huge one, and nothing overflows.
    const uint64_t end = static_cast<uint64_t>(entry) + (counts ? start : 0);
    if (end - start > rows - start) refuse_entry(index, group, entry, start);
    ends[group] = start = end;
  }
  return start;
}

}  // namespace

GroupIndex describe_group_index(const TensorMeta& group_idx, const TensorMeta& rows, bool counts,
                                bool padded) {
  return {group_idx.name,       rows.name,     group_idx.dtype, group_idx.shape[0],
          group_idx.strides[0], rows.shape[0], counts,          padded};
}

void read_group_ends(const GroupIndex& index, const std::byte* entries, int64_t* ends) {
  const int64_t total = index.dtype == DType::kInt32 ? read_entries<int32_t>(index, entries, ends)
                                                     : read_entries<int64_t>(index, entries, ends);
  if (total != index.rows && !index.padded) refuse_total(index, total);
}

}  // namespace gradkit
