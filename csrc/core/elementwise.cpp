#include "core/elementwise.h"

namespace gradkit {
namespace {

constexpr int64_t kTaskElements = 16384;

}  // namespace

void split_elementwise(ElementwiseLoop& loop, int operands, int available_threads) {
  loop.threads =
      threads_for(static_cast<double>(loop.outer.count()), kTaskElements, available_threads);
  loop.outer.sort_by(operands - 1);
  loop.columns = loop.outer.remove_innermost();
  loop.rows = loop.outer.remove_innermost();
  loop.dense = true;
  for (int operand = 0; operand < operands; ++operand) {
    loop.dense &= loop.columns.strides[operand] == item_size(loop.dtype);
  }
  loop.task_columns =
      greater<int64_t>(1, lesser(loop.columns.size, loop.dense ? kTaskElements : 128));
  loop.task_rows = kTaskElements / loop.task_columns;
}

}  // namespace gradkit
