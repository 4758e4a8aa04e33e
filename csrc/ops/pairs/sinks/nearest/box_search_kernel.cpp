// Searching the trees of boxes.h. Lanes hold a node's boxes or a leaf's points.
#include "ops/pairs/metrics/norms.h"
#include "ops/pairs/sinks/nearest/boxes.h"
#include "ops/pairs/sinks/nearest/row_scan.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// One query's search. Its limit, like the boxes' gaps, is in the norm's sums, before any root.
template <class Norm, class T>
class BoxQuery {
  using V = Vec<T>;
  using Key = typename Keys<T>::Key;
  static constexpr int kNodeVectors = kBlock / kLanes<T>, kLeafVectors = kLeafPoints / kLanes<T>;

 public:
  // `self` is the index to leave out, or -1.
  BoxQuery(const BoxTree<T>& tree, const Powers<T>& powers, const T* point, NearestList<T> list,
           bool wants_one, Key self, int64_t credit)
      : tree_(tree),
        powers_(powers),
        point_(point),
        list_(list),
        wants_one_(wants_one),
        self_(self),
        credit_(credit) {}

  // Returns false if it gave up.
  bool run() {
    visit(tree_.height - 1, 0);
    return limit_ >= 0;
  }

  int64_t credit() const { return credit_; }

 private:
  void give_up() { limit_ = -1; }

  // The largest sum whose distance can equal that of `sum`.
  static T limit_for(T sum) {
    if constexpr (!Norm::kMayLeaveRange) return sum;
    return greater(sum * (1 + 8 * kRoundoff<T>), TwoNorm::kLowestSum<T>);
  }

  // Children are taken nearest first. A key is a gap, rounded down, with the child's number in its
  // last bits.
  void visit(int level, int64_t number) {
    constexpr Key kChildBits = kBlock - 1;
    const Node<T>& node = tree_.levels[level][number];
    V keys[kNodeVectors];
    unroll<kNodeVectors>([&](auto v) GRADKIT_INLINE_LAMBDA {
      V sum{};
      unroll<kBoxCoordinates>([&](auto m) GRADKIT_INLINE_LAMBDA {
        const V below = read<V>(node.low[m] + v * kLanes<T>) - point_[m];
        const V above = point_[m] - read<V>(node.high[m] + v * kLanes<T>);
        sum = Norm::add(sum, max(max(below, above), V{}), powers_);
      });
      Vec<Key> children;
      unroll<kLanes<T>>([&](auto i) GRADKIT_INLINE_LAMBDA { children[+i] = v * kLanes<T> + i; });
      keys[v] = bit_cast<V>((bit_cast<Vec<Key>>(sum) & ~kChildBits) | children);
    });
    for (T last = -1;;) {
      V nearest = splat(kInfinite<T>);
      unroll<kNodeVectors>([&](auto v) GRADKIT_INLINE_LAMBDA {
        nearest = min(keys[v] > last ? keys[v] : nearest, nearest);
      });
      if (!any(nearest <= bit_cast<T>(bit_cast<Key>(limit_) | kChildBits))) return;
      if (--credit_ < 0) return give_up();
      last = least_lane(nearest);
      const int64_t child = number * kBlock + (bit_cast<Key>(last) & kChildBits);
      level > 0 ? visit(level - 1, child) : scan(tree_.leaves[child]);
    }
  }

  GRADKIT_INLINE void scan(const Leaf<T>& leaf) {
    alignas(kLineBytes) T sums[kLeafPoints];
    V least = splat(kInfinite<T>);
    unroll<kLeafVectors>([&](auto v) GRADKIT_INLINE_LAMBDA {
      V sum{};
      unroll<kBoxCoordinates>([&](auto m) GRADKIT_INLINE_LAMBDA {
        sum = Norm::add(sum, read<V>(leaf.coordinates[m] + v * kLanes<T>) - point_[m], powers_);
      });
      // All ones make a NaN.
      const auto is_self = read<Vec<Key>>(leaf.indices + v * kLanes<T>) == self_;
      sum = bit_cast<V>(bit_cast<Vec<Key>>(sum) | is_self);
      as_vectors(sums)[v] = sum;
      least = min(sum, least);
    });
    if (!any(least <= limit_)) return;
    if (wants_one_) limit_ = lesser(limit_, limit_for(least_lane(least)));
    for (uint64_t found = columns_within(sums, 0, kLeafPoints, limit_); found != 0;
         found &= found - 1, --credit_) {
      const int i = __builtin_ctzll(found);
      T distance = sums[i];
      if constexpr (Norm::kMayLeaveRange) {
        // The walk would measure this pair again, with scaling.
        if (distance < TwoNorm::kLowestSum<T> && !is_at(leaf, i)) return give_up();
        distance = Norm::finish(splat(distance), powers_)[0];
      }
      list_.offer(bit_cast<Key>(distance), leaf.indices[i]);
    }
    // While the list has room, its worst is NaN and leaves the limit as it is.
    const T worst = list_.worst();
    if (worst == worst)
      limit_ = lesser(limit_, limit_for(Norm::kMayLeaveRange ? worst * worst : worst));
  }

  bool is_at(const Leaf<T>& leaf, int i) const {
    return leaf.coordinates[0][i] == point_[0] && leaf.coordinates[1][i] == point_[1] &&
           leaf.coordinates[2][i] == point_[2];
  }

  const BoxTree<T>& tree_;
  const Powers<T>& powers_;
  const T* point_;
  const NearestList<T> list_;
  const bool wants_one_;
  const Key self_;
  int64_t credit_;
  T limit_ = Format<T>::kLargest;
};

template <class T>
using QueryPoint = T[kBoxCoordinates + 1];

// Returns false once the steps that it took are well beyond what the walk would have.
template <class Norm, class T>
bool search(const NearestWork& work, const BoxTree<T>& tree, Range rows,
            const QueryPoint<T>* points, const NearestLists<T>& lists, bool* found,
            const Worker& worker) {
  constexpr int64_t kQueriesBetweenStops = 64;
  const FixedPower unused;
  const Powers<T> powers(work.p, unused);
  // A step is a node, a leaf or a candidate, and takes about as long as the walk does for a leaf.
  const int64_t allowance = tree.points / kLeafPoints / 2 + kStepsPerSlot * work.k + kLeastSteps;
  // Easy queries save up for hard ones, but for no more than a share of the whole.
  const int64_t most = (kAdvancedQueries + rows.count / kSavedShare) * allowance;
  int64_t credit = kAdvancedQueries * allowance;
  for (int64_t i = 0; i < rows.count; ++i) {
    if (credit < 0 || (i % kQueriesBetweenStops == 0 && worker.should_stop())) return false;
    const int64_t row = rows.first + i;
    credit = lesser(credit + allowance, most);
    found[i] = fits_in_box(points[i]);
    if (found[i]) {
      const auto self = static_cast<typename Keys<T>::Key>(work.excludes_self ? row : -1);
      BoxQuery<Norm, T> query(tree, powers, points[i], lists[row], work.k == 1, self, credit);
      found[i] = query.run();
      credit = query.credit();
    }
    if (found[i]) continue;
    lists.clear({row, 1});
    // For one row, the walk's packing costs several times its arithmetic.
    credit -= kLoneRowAllowances * allowance;
  }
  return true;
}

}  // namespace

template <class T>
const bool* search_boxes(const NearestWork& work, const Launch& launch, int64_t batch, Range rows,
                         const NearestLists<T>& lists, const Worker& worker) {
  const BoxTree<T> tree(work, launch, batch);
  if (!*tree.is_usable || rows.empty()) return nullptr;
  auto* points = buffer_in<QueryPoint<T>>(launch, work.queries, worker.index());
  auto* found = buffer_in<bool>(launch, work.found_queries, worker.index());
  load_box_points(work, launch, Batch(work, batch), kRows, rows, points[0]);
  const auto with_norm = work.norm == Norm::kOne       ? search<OneNorm, T>
                         : work.norm == Norm::kTwo     ? search<TwoNorm, T>
                         : work.norm == Norm::kSquared ? search<SquaredNorm, T>
                                                       : search<MaxNorm, T>;
  if (with_norm(work, tree, rows, points, lists, found, worker)) return found;
  lists.clear(rows);
  return nullptr;
}

template const bool* search_boxes(const NearestWork&, const Launch&, int64_t, Range,
                                  const NearestLists<float>&, const Worker&);
template const bool* search_boxes(const NearestWork&, const Launch&, int64_t, Range,
                                  const NearestLists<double>&, const Worker&);

}  // namespace gradkit::GRADKIT_ISA
