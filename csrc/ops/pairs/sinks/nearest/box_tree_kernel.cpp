// Building the trees of boxes.h.
#include "ops/pairs/sinks/nearest/boxes.h"
#include "ops/pairs/sinks/nearest/row_scan.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// A point while the cloud is sorted, in the memory that its leaf will take.
template <class T>
struct [[gnu::may_alias]] Record {
  T coordinates[kBoxCoordinates];
  typename Keys<T>::Key index;
};
static_assert(sizeof(Leaf<float>) == kLeafPoints * sizeof(Record<float>));

// A power of two of whole leaves, so that each node's children are one part of the cloud.
int64_t first_half_of(int64_t count) { return power_of_two_from(count) / 2; }

template <class T>
class TreeBuilder {
 public:
  explicit TreeBuilder(const BoxTree<T>& tree)
      : tree_(tree), records_(reinterpret_cast<Record<T>*>(tree.leaves)) {}

  void load(const NearestWork& work, const Launch& launch, int64_t batch) const {
    constexpr int64_t kPointsInCache = 512;
    const Batch points(work, batch);
    bool fit = tree_.points > 0;
    for (int64_t first = 0; first < tree_.points; first += kPointsInCache) {
      const Range some{first, lesser(kPointsInCache, tree_.points - first)};
      load_box_points(work, launch, points, kColumns, some, records_[first].coordinates);
      for (int64_t i = first; i < some.end(); ++i) {
        fit &= fits_in_box(records_[i].coordinates);
        records_[i].index = static_cast<typename Keys<T>::Key>(i);
      }
    }
    *tree_.is_usable = fit;
  }

  // Part `number` of the 2^`level` into which halving cuts the cloud. A leaf has no second half.
  Range part(int level, int64_t number) const {
    Range range{0, tree_.points};
    while (level-- > 0) {
      const int64_t half = range.count > kLeafPoints ? first_half_of(range.count) : range.count;
      range = number >> level & 1 ? Range{range.first + half, range.count - half}
                                  : Range{range.first, half};
    }
    return range;
  }

  // Moves the first half's points ahead of the others. Which they are changes only the speed.
  void halve(Range range) const {
    if (range.count <= kLeafPoints) return;
    const int axis = longest_axis(range);
    const int64_t cut = range.first + first_half_of(range.count);
    uint64_t state = static_cast<uint64_t>(range.end());
    const auto sample = [&] {
      state = state * 6364136223846793005 + 1442695040888963407;
      const auto place =
          static_cast<int64_t>((state >> 33) * static_cast<uint64_t>(range.count) >> 31);
      return records_[range.first + place].coordinates[axis];
    };
    while (range.first < cut && cut < range.end()) {
      const T a = sample(), b = sample(), c = sample();
      const T pivot = greater(lesser(a, b), lesser(greater(a, b), c));
      int64_t middle = partition(range, axis, [&](T value) { return value < pivot; });
      if (middle == range.first) {
        middle = partition(range, axis, [&](T value) { return value <= pivot; });
        if (cut <= middle) return;
      }
      range =
          cut < middle ? Range::between(range.first, middle) : Range::between(middle, range.end());
    }
  }

  void make_leaves(Range range, const Worker& worker) const {
    if (range.count <= kLeafPoints) return range.empty() ? void() : make_leaf(range);
    if (range.count > kUninterruptedPoints && worker.should_stop()) return;
    halve(range);
    const int64_t half = first_half_of(range.count);
    make_leaves({range.first, half}, worker);
    make_leaves({range.first + half, range.count - half}, worker);
  }

  void join_boxes() const {
    int64_t children = ceil_div(tree_.points, kLeafPoints);
    for (int level = 0; level < tree_.height; ++level) {
      for (int64_t missing = children; missing % kBlock != 0; ++missing) {
        for (int m = 0; m < kBoxCoordinates; ++m)
          set_box(level, missing, m, kInfinite<T>, -kInfinite<T>);
      }
      children = ceil_div(children, kBlock);
      for (int64_t child = 0; level + 1 < tree_.height && child < children; ++child) {
        const Node<T>& node = tree_.levels[level][child];
        for (int m = 0; m < kBoxCoordinates; ++m)
          enclose(level + 1, child, m, node.low[m], node.high[m], kBlock);
      }
    }
  }

 private:
  static constexpr int64_t kUninterruptedPoints = 1 << 14;

  // Of a few points, which also keeps an outlier from having a say.
  int longest_axis(Range range) const {
    const int64_t step = range.count / kAxisSamples;
    int longest = 0;
    T most = -1;
    for (int m = 0; m < kBoxCoordinates; ++m) {
      T low = kInfinite<T>, high = -kInfinite<T>;
      for (int64_t i = 0; i < kAxisSamples; ++i) {
        const T value = records_[range.first + i * step].coordinates[m];
        low = lesser(low, value);
        high = greater(high, value);
      }
      longest = high - low > most ? m : longest;
      most = greater(most, high - low);
    }
    return longest;
  }

  // It swaps whatever the test says, since a branch would be mispredicted half the time.
  template <class Test>
  GRADKIT_INLINE int64_t partition(Range range, int axis, const Test& goes_first) const {
    using Whole = typename VectorOf<T, sizeof(Record<T>)>::Type;
    Record<T>* middle = records_ + range.first;
    for (Record<T>*next = middle, *end = middle + range.count; next < end; ++next) {
      const bool moves = goes_first(next->coordinates[axis]);
      Whole moved;
      __builtin_memcpy(&moved, next, sizeof moved);
      __builtin_memmove(next, middle, sizeof moved);
      __builtin_memcpy(middle, &moved, sizeof moved);
      middle += moves;
    }
    return middle - records_;
  }

  void make_leaf(Range range) const {
    Leaf<T> leaf;
    for (int64_t i = 0; i < kLeafPoints; ++i) {
      constexpr Record<T> kMissing{{kNan<T>, kNan<T>, kNan<T>}, -1};
      const Record<T>& record = i < range.count ? records_[range.first + i] : kMissing;
      unroll<kBoxCoordinates>(
          [&](auto m) GRADKIT_INLINE_LAMBDA { leaf.coordinates[m][i] = record.coordinates[m]; });
      leaf.indices[i] = record.index;
    }
    const int64_t number = range.first / kLeafPoints;
    write(tree_.leaves + number, leaf);
    for (int m = 0; m < kBoxCoordinates; ++m)
      enclose(0, number, m, leaf.coordinates[m], leaf.coordinates[m], kLeafPoints);
  }

  void enclose(int level, int64_t child, int m, const T* lows, const T* highs, int count) const {
    Vec<T> low = splat(kInfinite<T>), high = -low;
    for (int i = 0; i < count; i += kLanes<T>) {
      low = min(read<Vec<T>>(lows + i), low);
      high = max(read<Vec<T>>(highs + i), high);
    }
    set_box(level, child, m, least_lane(low), -least_lane(-high));
  }

  void set_box(int level, int64_t child, int m, T low, T high) const {
    Node<T>& node = tree_.levels[level][child / kBlock];
    node.low[m][child % kBlock] = low;
    node.high[m][child % kBlock] = high;
  }

  const BoxTree<T> tree_;
  Record<T>* const records_;
};

}  // namespace

template <class T>
void build_box_trees(const NearestWork& work, const Launch& launch) {
  const int shared = work.boxes.shared_levels;
  // Step s has a task for each of a cloud's 2^s parts. The first also loads the cloud.
  for (int step = 0; step <= shared; ++step) {
    parallel_for(work.threads, work.sides[kRows].batches.count() << step, launch.interrupt,
                 [&](int64_t task, const Worker& worker) {
                   const BoxTree<T> tree(work, launch, task >> step);
                   const TreeBuilder<T> builder(tree);
                   if (step == 0) builder.load(work, launch, task);
                   if (!*tree.is_usable) return;
                   const Range part = builder.part(step, task);
                   step < shared ? builder.halve(part) : builder.make_leaves(part, worker);
                 });
  }
  // This is a small share of the work, which would not repay waking the threads.
  parallel_for(1, work.sides[kRows].batches.count(), launch.interrupt,
               [&](int64_t batch, const Worker&) {
                 const BoxTree<T> tree(work, launch, batch);
                 if (*tree.is_usable) TreeBuilder<T>(tree).join_boxes();
               });
}

template void build_box_trees<float>(const NearestWork&, const Launch&);
template void build_box_trees<double>(const NearestWork&, const Launch&);

}  // namespace gradkit::GRADKIT_ISA
