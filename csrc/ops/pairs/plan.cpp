#include "ops/pairs/plan.h"

namespace gradkit::pairs {

void PairPlan::cut_into_tiles(PointSet& side, int64_t tile_points) {
  side.tiles = {side.points.count(), tile_points};
  side.tasks = {side.tiles.pieces(), power_of_two_from(side.tiles.pieces())};
}

void PairPlan::split_tasks(Problem& problem, Side side, int64_t units, int64_t wanted) {
  Pieces& tasks = problem.sides[side].tasks;
  const int64_t others = greater<int64_t>(problem.sides[1 - side].tasks.pieces(), 1);
  const int64_t enough = ceil_div(ceil_div(wanted, greater<int64_t>(units, 1)), others);
  while (tasks.size > 1 && tasks.pieces() < enough) tasks.size /= 2;
}

void PairPlan::split_near_square(Problem& problem, int64_t units, int64_t wanted) {
  const auto points = [&](Side side) {
    const PointSet& set = problem.sides[side];
    return set.tasks.size > 1 ? set.tasks.size * set.tiles.size : 0;
  };
  for (int64_t tasks = 2; tasks < 2 * wanted; tasks *= 2)
    split_tasks(problem, points(kRows) >= points(kColumns) ? kRows : kColumns, units, tasks);
}

Buffer PairPlan::reserve_per_thread(const Problem& problem, int64_t values, int64_t count) {
  const int64_t bytes = round_up(values * item_size(compute_dtype(problem.dtype)), kLineBytes);
  const int64_t offset = reserve_scratch({problem.threads, count, bytes});
  return {offset, count * bytes};
}

}  // namespace gradkit::pairs
