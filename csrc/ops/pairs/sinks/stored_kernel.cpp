#include "ops/pairs/forward/walk.h"

namespace gradkit::GRADKIT_ISA {
namespace {

template <class T>
class StoredSink final : public Sink<T> {
 public:
  StoredSink(const Batch& batch, std::byte* output) : batch_(batch), output_(output) {}

  DenseRows<std::byte> place_for(Range rows, Range columns) override {
    if (columns.count % kLanes<T> != 0) return {};
    return batch_.pairs_in_place<T>(output_, kDistance, rows, columns);
  }

  void take(Matrix<T> distances, Range rows, Range columns) override {
    batch_.visit_pairs(kDistance, rows, columns,
                       [&](int64_t offset, const Block& block, int64_t row, int64_t column) {
                         unpack(distances.at(row, column), distances.pitch, block,
                                output_ + offset);
                       });
  }

 private:
  const Batch& batch_;
  std::byte* output_;
};

template <class T>
void store_distances(const StoredWork& work, const Launch& launch) {
  const Walk<T> walk(work, launch);
  const int64_t per_batch = tasks_per_unit(work);
  parallel_for(work.threads, work.sides[kRows].batches.count() * per_batch, launch.interrupt,
               [&](int64_t task, const Worker& worker) {
                 const Batch batch(work, task / per_batch);
                 const TaskTiles tiles(work, task % per_batch);
                 StoredSink<T> sink(batch, launch.outputs[0]);
                 walk.over(batch, tiles.points(work, kRows), tiles.points(work, kColumns), sink,
                           worker);
               });
}

}  // namespace
}  // namespace gradkit::GRADKIT_ISA

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const pairs::StoredWork& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA;
  (work.dtype == DType::kFloat64 ? store_distances<double> : store_distances<float>)(work, launch);
}
