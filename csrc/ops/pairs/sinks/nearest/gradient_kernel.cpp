// Lanes hold coordinates. An index that points at no point, such as -1, is no pair.
#include "ops/pairs/backward/terms.h"
#include "ops/pairs/sinks/nearest/gradient.h"
#include "simd/pairwise.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// One cloud of the points, and the pairs that it is in.
class Cloud {
 public:
  Cloud(const ChosenWork& work, const Launch& launch, int64_t index)
      : work_(work), repeats_(work.layouts[kOwn].repeats.count()) {
    for (int operand = 0; operand < kChosenOperands; ++operand) {
      starts_[operand] = (operand == kOwnGrad ? launch.outputs[0] : launch.inputs[operand]) +
                         work.layouts[operand].clouds.offsets_at(index)[0];
    }
    if (!work.of_neighbours) return;
    ends_ = reinterpret_cast<int64_t*>(launch.scratch + work.ends_offset) +
            index * (work.points.count + 1);
    pairs_ = reinterpret_cast<int64_t*>(launch.scratch + work.pairs_offset) +
             index * repeats_ * work.queries * work.slots;
  }

  GRADKIT_INLINE const std::byte* at(ChosenOperand operand, int64_t repeat, int64_t row,
                                     int64_t column) const {
    const ChosenLayout& layout = work_.layouts[operand];
    return starts_[operand] + (repeat > 0 ? layout.repeats.offsets_at(repeat)[0] : 0) +
           row * layout.row_stride + column * layout.column_stride;
  }

  // A counting sort of the pairs by their neighbour, which keeps their order.
  void sort_pairs(const Worker& worker) const {
    const int64_t points = work_.points.count;
    const auto for_each_pair = [&](const auto& body) {
      for (int64_t repeat = 0, number = 0; repeat < repeats_; ++repeat) {
        for (int64_t query = 0; query < work_.queries; ++query, ++number) {
          if (number % kQueriesBetweenStops == 0 && worker.should_stop()) return;
          for_each_slot(repeat, query, points,
                        [&](int64_t slot, int64_t neighbour) GRADKIT_INLINE_LAMBDA {
                          body(neighbour, number << work_.slot_bits | slot);
                        });
        }
      }
    };
    __builtin_memset(ends_, 0, (points + 1) * sizeof(int64_t));
    int64_t* places = ends_ + 1;
    for_each_pair([&](int64_t neighbour, int64_t) GRADKIT_INLINE_LAMBDA { ++places[neighbour]; });
    for (int64_t point = 0, start = 0; point < points; ++point) {
      const int64_t count = places[point];
      places[point] = start;
      start += count;
    }
    for_each_pair([&](int64_t neighbour, int64_t pair)
                      GRADKIT_INLINE_LAMBDA { pairs_[places[neighbour]++] = pair; });
  }

  // Calls body(repeat, query, slot, other point) for a point's pairs, until it returns false.
  template <class Body>
  GRADKIT_INLINE void for_each_pair_of(int64_t point, const Body& body) const {
    const bool of_neighbours = work_.of_neighbours;
    int64_t next = of_neighbours ? ends_[point] : 0, repeat = 0, slot = -1;
    for (const int64_t end = of_neighbours ? ends_[point + 1] : repeats_ * work_.slots; next < end;
         ++next) {
      int64_t query = point, other;
      if (of_neighbours) {
        query = pairs_[next] >> work_.slot_bits;
        slot = pairs_[next] - (query << work_.slot_bits);
        repeat = repeats_ > 1 ? query / work_.queries : 0;
        other = query -= repeat * work_.queries;
      } else {
        if (++slot == work_.slots) slot = 0, ++repeat;
        other = read_index(at(kChosenIndices, repeat, query, slot),
                           work_.layouts[kChosenIndices].dtype);
        if (other < 0 || other >= work_.others) continue;
      }
      if (repeats_ == 1) fetch_ahead(point, slot, next);
      if (!body(repeat, query, slot, other)) return;
    }
  }

 private:
  static constexpr int64_t kQueriesBetweenStops = 4096;

  // The other points come in no order, and each pair does too little to hide the wait for its own.
  GRADKIT_INLINE void fetch_ahead(int64_t point, int64_t slot, int64_t pair) const {
    if (work_.of_neighbours) {
      if (pair + kChosenPairsAhead >= ends_[work_.points.count]) return;
      const int64_t query = pairs_[pair + kChosenPairsAhead] >> work_.slot_bits;
      prefetch(at(kOthers, 0, query, 0));
      prefetch(at(kChosenGrad, 0, query, 0));
      prefetch(at(kChosenDistances, 0, query, 0));
      return;
    }
    const int64_t query = point + work_.queries_ahead;
    if (query >= work_.queries) return;
    const int64_t other =
        read_index(at(kChosenIndices, 0, query, slot), work_.layouts[kChosenIndices].dtype);
    if (other >= 0 && other < work_.others) prefetch(at(kOthers, 0, other, 0));
  }

  template <class Body>
  GRADKIT_INLINE void for_each_slot(int64_t repeat, int64_t query, int64_t points,
                                    const Body& body) const {
    const ChosenLayout& layout = work_.layouts[kChosenIndices];
    const std::byte* indices = at(kChosenIndices, repeat, query, 0);
    for (int64_t slot = 0; slot < work_.slots; ++slot) {
      const int64_t index = read_index(indices + slot * layout.column_stride, layout.dtype);
      if (index >= 0 && index < points) body(slot, index);
    }
  }

  const ChosenWork& work_;
  const int64_t repeats_;
  const std::byte* starts_[kChosenOperands];
  int64_t *ends_ = nullptr, *pairs_ = nullptr;
};

// One panel of a point. The last vector is padded with zeros.
template <class T>
class PointReader {
 public:
  PointReader(const ChosenLayout& layout, int64_t count)
      : block_{layout.dtype, 1, count, 0, layout.column_stride},
        is_dense_(layout.dtype == kDTypeOf<T> && layout.column_stride == kItemBytes<T>) {}

  GRADKIT_INLINE void open(const std::byte* point) {
    values_ = is_dense_ ? point : reinterpret_cast<const std::byte*>(packed_);
    if (!is_dense_) pack(point, block_, packed_, kPassLength);
  }

  const std::byte* values() const { return values_; }

  GRADKIT_INLINE Vec<T> from(int64_t m) const {
    const std::byte* values = values_ + m * kItemBytes<T>;
    return m + kLanes<T> <= block_.columns ? load<T>(values)
                                           : load_first<T>(values, block_.columns - m);
  }

 private:
  const Block block_;
  const bool is_dense_;
  const std::byte* values_ = nullptr;
  T packed_[kPassLength];
};

template <class T>
GRADKIT_INLINE Vec<T> broadcast_from(const std::byte* source, DType dtype) {
  if (dtype == kDTypeOf<T>) return splat(read<T>(source));
  T value;
  pack(source, {dtype, 1, 1, 0, 0}, &value, 1);
  return splat(value);
}

// Adds one pair's terms to the sums of a panel.
template <class Term, class T>
void add_terms(const PointReader<T>& own, const PointReader<T>& other, Vec<T> g, Vec<T> c,
               Order<T> order, int64_t coordinates, Vec<T>* sums) {
  Vec<T> weights[kPairPlanes] = {};
  weights[kDistanceGradPlane] = g;
  weights[kDistancePlane] = c;
  Guarded<Term>::weigh(g, c, order, weights);
  int64_t m = 0;
  if constexpr (!Term::kNeedsPlainDifferences) {
    // An ordinary weight needs no guard, and a NaN difference reaches the sum by itself.
    if (weights[0][0] == weights[0][0]) {
      const std::byte *a = own.values(), *b = other.values();
      const auto add = [&](Vec<T> d) GRADKIT_INLINE_LAMBDA {
        const auto term = Term::factors(d, weights, order);
        *sums = fma(term.a, term.b, *sums);
      };
      for (; m + kLanes<T> <= coordinates; m += kLanes<T>, ++sums)
        add(read<Vec<T>>(a + m * kItemBytes<T>) - read<Vec<T>>(b + m * kItemBytes<T>));
      if (m < coordinates) add(own.from(m) - other.from(m));
      return;
    }
  }
  for (; m < coordinates; m += kLanes<T>, ++sums) {
    // Adding 0 turns -0 into +0.
    const auto term = Guarded<Term>::factors(own.from(m) - other.from(m) + 0, weights, order);
    *sums = fma(term.a, term.b, *sums);
  }
}

template <class T>
void write_gradients(const ChosenWork& work, const Cloud& cloud, Range points, Range coordinates,
                     Order<T> order, Vec<T>* stack, const Worker& worker) {
  using V = Vec<T>;
  decltype(&add_terms<TwoTerm, T>) add = nullptr;
  if (work.norm != Norm::kZero)
    with_term<T>(work.norm, [&]<class Term>(Term) { add = add_terms<Term, T>; });
  PointReader<T> own(work.layouts[kOwn], coordinates.count),
      other(work.layouts[kOthers], coordinates.count);
  const ChosenLayout& result = work.layouts[kOwnGrad];
  const bool is_dense = result.dtype == kDTypeOf<T> && result.column_stride == kItemBytes<T>;
  const int64_t vectors = ceil_div(coordinates.count, kLanes<T>);
  V sums[kPassLength / kLanes<T>];
  const auto clear = [&] {
    sums[0] = V{};
    if (vectors > 1) __builtin_memset(sums, 0, vectors * sizeof(V));
  };
  for (int64_t point = points.first; point < points.end(); ++point) {
    clear();
    int64_t terms = 0;
    cloud.for_each_pair_of(point, [&](int64_t repeat, int64_t query, int64_t slot,
                                      int64_t neighbour) GRADKIT_INLINE_LAMBDA {
      if (!add) return false;
      if (terms % kRunLength == 0) {
        if (terms == 0) {
          own.open(cloud.at(kOwn, 0, point, coordinates.first));
        } else {
          if (worker.should_stop()) return false;
          add_array_pairwise(sums, vectors, terms / kRunLength - 1, false, stack);
          clear();
        }
      }
      ++terms;
      other.open(cloud.at(kOthers, repeat, neighbour, coordinates.first));
      const V g = broadcast_from<T>(cloud.at(kChosenGrad, repeat, query, slot),
                                    work.layouts[kChosenGrad].dtype);
      const T c = read<T>(cloud.at(kChosenDistances, repeat, query, slot));
      add(own, other, g, splat(c), order, coordinates.count, sums);
      return true;
    });
    if (terms > kRunLength)
      add_array_pairwise(sums, vectors, (terms - 1) / kRunLength, true, stack);
    auto* place = const_cast<std::byte*>(cloud.at(kOwnGrad, 0, point, coordinates.first));
    if (is_dense && vectors == 1) {
      store_first<T>(place, sums[0], coordinates.count);
    } else {
      unpack(sums, kPassLength, {result.dtype, 1, coordinates.count, 0, result.column_stride},
             place);
    }
  }
}

template <class T>
void run_chosen(const ChosenWork& work, const Launch& launch) {
  const int64_t clouds = work.layouts[kOwn].clouds.count(), per_cloud = work.points.pieces();
  if (work.of_neighbours) {
    parallel_for(work.threads, clouds, launch.interrupt, [&](int64_t cloud, const Worker& worker) {
      Cloud(work, launch, cloud).sort_pairs(worker);
    });
  }
  const FixedPower power = work.norm == Norm::kTabled ? FixedPower(work.p - 1) : FixedPower();
  parallel_for(
      work.threads, clouds * per_cloud, launch.interrupt, [&](int64_t task, const Worker& worker) {
        const Cloud cloud(work, launch, task / per_cloud);
        for (int64_t panel = 0; panel < work.panels.pieces(); ++panel) {
          write_gradients<T>(work, cloud, work.points[task % per_cloud], work.panels[panel],
                             {work.p, power}, buffer_in<Vec<T>>(launch, work.stack, worker.index()),
                             worker);
        }
      });
}

}  // namespace
}  // namespace gradkit::GRADKIT_ISA

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const pairs::ChosenWork& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA;
  (work.layouts[pairs::kOwn].dtype == DType::kFloat64 ? run_chosen<double>
                                                      : run_chosen<float>)(work, launch);
}
