// The plan of every gate: one elementwise loop over views of the call's tensors.
#pragma once

#include "core/elementwise_paths.h"
#include "core/operator.h"
#include "ops/gated/work.h"

namespace gradkit::gated {

// All of a tensor, or one half of it.
struct View {
  Dims strides;
  OperandSource source;
};

inline View whole(const TensorMeta* tensors, int index) {
  return {tensors[index].strides, {index, 0}};
}

// How one tensor holds both halves: one after the other along the axis, or in turns.
struct Packing {
  int axis;
  bool interleaved;

  View half(int which, const TensorMeta* tensors, int index) const {
    const TensorMeta& tensor = tensors[index];
    const int64_t start = interleaved ? which : which * (tensor.shape[axis] / 2);
    View view{tensor.strides, {index, start * tensor.strides[axis]}};
    if (interleaved) view.strides[axis] *= 2;
    return view;
  }
};

template <class Parameters>
class GatedPlan final : public Plan {
 public:
  // The views are the direction's operands, and each has `shape`.
  GatedPlan(const Call& call, const Parameters& parameters, Direction direction, const Dims& shape,
            std::initializer_list<View> views) {
    work_.parameters = parameters;
    work_.direction = direction;
    ElementwiseLoop& loop = work_.loop;
    int operands = 0;
    for (const View& view : views) loop.sources[operands++] = view.source;
    for (int dim = 0; dim < shape.size(); ++dim) {
      Axis axis{shape[dim], {}};
      for (int i = 0; i < operands; ++i) axis.strides[i] = views.begin()[i].strides[dim];
      loop.planes.append(axis);
    }
    empty_ = loop.planes.count() == 0;
    if (empty_) return;
    const int outputs = direction == Direction::kBackward ? 2 : 1;
    split_elementwise(loop, call.inputs[0].dtype, operands - outputs, outputs,
                      threads_for(loop.planes.count(), kValuesPerThread, call.threads),
                      call.cache_bytes);
    loop.scratch = reserve_scratch({loop.tiling.threads, loop.tiling.thread_bytes});
  }

  std::string describe() const override { return empty_ ? "" : paths_of(work_.loop.tiling); }

 private:
  // A thread must save more than the few microseconds that it takes to start.
  static constexpr double kValuesPerThread = 1 << 14;

  void execute(const Launch& launch) const override {
    if (!empty_) dispatch(work_, launch);
  }

  Work<Parameters> work_;
  bool empty_;
};

}  // namespace gradkit::gated
