#include "ops/grouped_bias/groups.h"
#include "simd/pack.h"
#include "simd/storage.h"

namespace gradkit::GRADKIT_ISA {
namespace {

constexpr int64_t kTileValues = 1024;

template <class S>
void add_block(const GroupedAddWork& work, const Launch& launch, int64_t row, int64_t end,
               int64_t column, int64_t columns) {
  using V = Vec<Compute<S>>;
  const Groups groups(work.grouping, launch);
  const std::byte* x = launch.inputs[0] + column * work.x.column;
  const std::byte* bias = launch.inputs[1] + column * work.bias.column;
  std::byte* out = launch.outputs[0] + column * work.out.column;
  V values[kTileValues / kLanes<Compute<S>>] = {}, biases[kTileValues / kLanes<Compute<S>>] = {};
  int64_t group = groups.first([&](int64_t g) { return groups.end(g) > row; });
  for (; group < groups.count() && row < end; ++group) {
    while (const int64_t rows =
               lesser(kTileValues / columns, lesser(end, groups.end(group)) - row)) {
      const auto block = [&](int64_t row_stride, int64_t column_stride) {
        return Block{work.grouping.dtype, rows, columns, row_stride, column_stride};
      };
      pack(x + groups.offset(work.x, group, row), block(work.x.row, work.x.column), values,
           columns);
      pack(bias + group * work.bias.group, block(0, work.bias.column), biases, columns);
      for (int64_t i = 0; i * kLanes<Compute<S>> < rows * columns; ++i) values[i] += biases[i];
      unpack(values, columns, block(work.out.row, work.out.column),
             out + groups.offset(work.out, group, row));
      row += rows;
    }
  }
  for (; row < end; ++row) {
    for (int64_t i = 0; i < columns; ++i) {
      write(out + row * work.out.row + i * work.out.column,
            read<typename Storage<S>::Item>(x + row * work.x.row + i * work.x.column));
    }
  }
}

}  // namespace
}  // namespace gradkit::GRADKIT_ISA

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const GroupedAddWork& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA;
  const Grouping& grouping = work.grouping;
  const int64_t panels = ceil_div(grouping.width, work.task_columns);
  with_storage(grouping.dtype, [&]<class S>(S) {
    parallel_for(work.threads, panels * ceil_div(grouping.rows, work.task_rows), launch.interrupt,
                 [&](int64_t task, const Worker&) {
                   const int64_t row = task / panels * work.task_rows;
                   const int64_t column = task % panels * work.task_columns;
                   add_block<S>(work, launch, row, lesser(grouping.rows, row + work.task_rows),
                                column, lesser(work.task_columns, grouping.width - column));
                 });
  });
}
