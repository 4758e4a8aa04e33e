#include "simd/elementwise.h"

namespace gradkit::GRADKIT_ISA {
namespace {

void map_task(const RowMapper& formula, const ElementwiseLoop& loop, const Launch& launch,
              Streaming streaming, Range planes, const TaskArea& area, const Worker& worker) {
  const Tiling& tiling = loop.tiling;
  BlockMapper mapper(formula, tiling, streaming,
                     launch.scratch + loop.scratch + worker.index() * tiling.thread_bytes);
  const int operands = formula.inputs + formula.outputs;
  // Those past the formula's operands stay null, since their strides are zero.
  std::byte* origins[kMaxOperands] = {};
  for (int i = 0; i < operands; ++i) {
    const OperandSource source = loop.sources[i];
    origins[i] =
        source.offset + (i < formula.inputs ? const_cast<std::byte*>(launch.inputs[source.tensor])
                                            : launch.outputs[source.tensor]);
  }
  const int64_t block_rows = mapper.unbounded() ? tiling.task_rows : tiling.block_rows;
  Places places{{}, tiling.rows.strides, tiling.prefetch_bytes};
  for (int64_t plane = planes.first; plane < planes.end(); ++plane) {
    const Offsets offsets = loop.planes.offsets_at(plane);
    for (int64_t row = area.rows.first; row < area.rows.end(); row += block_rows) {
      for (int64_t column = area.columns.first; column < area.columns.end();) {
        unroll<kMaxOperands>([&](auto i) GRADKIT_INLINE_LAMBDA {
          places.data[i] = origins[i] + (offsets[i] + row * tiling.rows.strides[i] +
                                         column * tiling.columns.strides[i]);
        });
        const int64_t left = area.columns.end() - column;
        const int64_t columns = mapper.unbounded()
                                    ? left
                                    : lesser(left, mapper.block_columns(places.data[operands - 1]));
        mapper.map(places, lesser(block_rows, area.rows.end() - row), columns);
        column += columns;
      }
    }
  }
}

}  // namespace

void map_elements(const RowMapper& formula, const ElementwiseLoop& loop, const Launch& launch) {
  const int64_t areas = tasks_per_plane(loop.tiling);
  const Pieces planes{loop.planes.count(), loop.task_planes};
  const Streaming streaming = streaming_for(loop.tiling, launch);
  parallel_for(loop.tiling.threads, planes.pieces() * areas, launch.interrupt,
               [&](int64_t task, const Worker& worker) {
                 map_task(formula, loop, launch, streaming, planes[task / areas],
                          task_area(loop.tiling, task % areas), worker);
               });
}

}  // namespace gradkit::GRADKIT_ISA
