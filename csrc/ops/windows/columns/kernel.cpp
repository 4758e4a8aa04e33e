// Shares the tiles of im2col and col2im among the threads.
#include "ops/windows/columns/col2im.h"
#include "ops/windows/columns/im2col.h"

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const windows::Im2colWork& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA;
  using namespace GRADKIT_ISA::windows;
  const Pieces tasks{work.tiles, work.task_tiles};
  parallel_for(work.threads, tasks.pieces(), launch.interrupt,
               [&](int64_t task, const Worker& worker) {
                 std::byte* scratch = launch.scratch + worker.index() * work.thread_bytes;
                 for (int64_t tile = tasks[task].first; tile < tasks[task].end(); ++tile)
                   ColumnsTile(work, launch, tile, scratch).write();
                 if (work.streaming) finish_streaming();
               });
}

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const windows::Col2imWork& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA;
  using namespace GRADKIT_ISA::windows;
  AddBlock* add;
  with_storage(
      work.term_rows == TermRows::kInPlace ? work.dtype : compute_dtype(work.dtype),
      [&]<class S>(S) { add = work.compensated ? add_block<S, true> : add_block<S, false>; });
  const Pieces tasks{work.tiles, work.task_tiles};
  parallel_for(work.threads, tasks.pieces(), launch.interrupt,
               [&](int64_t task, const Worker& worker) {
                 std::byte* scratch = launch.scratch + worker.index() * work.thread_bytes;
                 for (int64_t tile = tasks[task].first; tile < tasks[task].end(); ++tile)
                   ImageTile(work, launch, tile, scratch, add, worker).write();
               });
}
