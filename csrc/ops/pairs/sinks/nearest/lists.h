// The k nearest candidates of each query. They are ordered by distance and then by index, which is
// a total order, so the outcome does not depend on the order in which candidates arrive.
#pragma once

#include "ops/pairs/sinks/nearest/work.h"
#include "ops/pairs/tiles.h"

namespace gradkit::GRADKIT_ISA {

// A distance as an integer of the same order. All NaNs are one key, above infinity's.
template <class T>
struct Keys {
  using Key = typename Format<T>::Signed;

  static constexpr Key kInfinity = bit_cast<Key>(T(__builtin_inf()));
  static constexpr Key kNan = bit_cast<Key>(T(__builtin_nan("")));
  // Of a slot with no candidate. As a T it is a NaN too.
  static constexpr Key kEmpty = kNan + 1;

  GRADKIT_INLINE static Key of(T distance) {
    return distance == distance ? bit_cast<Key>(distance) : kNan;
  }
  GRADKIT_INLINE static Vec<Key> of(Vec<T> distances) {
    return distances == distances ? bit_cast<Vec<Key>>(distances) : splat(kNan);
  }
};

template <class T>
class NearestList {
 public:
  using Key = typename Keys<T>::Key;

  NearestList(Key* keys, int64_t* indices, int64_t k) : keys_(keys), indices_(indices), k_(k) {}

  Key key(int64_t slot) const { return keys_[slot]; }
  int64_t index(int64_t slot) const { return indices_[slot]; }

  // The distance that a candidate has to beat. NaN while any would do.
  T worst() const { return bit_cast<T>(keys_[is_heap() ? 0 : k_ - 1]); }

  GRADKIT_INLINE void offer(Key key, int64_t index) const {
    if (is_heap()) {
      if (precedes(key, index, 0)) sink_from_root(key, index, k_);
      return;
    }
    int64_t slot = k_ - 1;
    if (!precedes(key, index, slot)) return;
    for (; slot > 0 && precedes(key, index, slot - 1); --slot) move(slot - 1, slot);
    put(key, index, slot);
  }

  // Puts the slots in ascending order. Nothing may be offered afterwards.
  void sort() const {
    for (int64_t last = k_ - 1; is_heap() && last > 0; --last) {
      const Key key = keys_[last];
      const int64_t index = indices_[last];
      move(0, last);
      sink_from_root(key, index, last);
    }
  }

 private:
  bool is_heap() const { return k_ > kMostSortedSlots; }

  GRADKIT_INLINE bool precedes(Key key, int64_t index, int64_t slot) const {
    return key < keys_[slot] || (key == keys_[slot] && index < indices_[slot]);
  }
  GRADKIT_INLINE void put(Key key, int64_t index, int64_t slot) const {
    keys_[slot] = key;
    indices_[slot] = index;
  }
  GRADKIT_INLINE void move(int64_t from, int64_t to) const { put(keys_[from], indices_[from], to); }

  // Replaces the root of a heap of `size` slots.
  [[gnu::noinline]] void sink_from_root(Key key, int64_t index, int64_t size) const {
    int64_t slot = 0;
    for (int64_t child = 1; child < size; slot = child, child = 2 * child + 1) {
      child += child + 1 < size && precedes(keys_[child], indices_[child], child + 1);
      if (!precedes(key, index, child)) break;
      move(child, slot);
    }
    put(key, index, slot);
  }

  Key* keys_;
  int64_t* indices_;
  int64_t k_;
};

// The lists of consecutive points, from `first` on.
template <class T>
struct NearestLists {
  using Key = typename Keys<T>::Key;

  Key* keys = nullptr;
  int64_t* indices = nullptr;
  int64_t k = 1, first = 0;

  GRADKIT_INLINE int64_t place_of(int64_t point) const { return (point - first) * k; }
  GRADKIT_INLINE NearestList<T> operator[](int64_t point) const {
    return {keys + place_of(point), indices + place_of(point), k};
  }

  void clear(Range points) const {
    for (int64_t i = place_of(points.first), end = place_of(points.end()); i < end; ++i) {
      keys[i] = Keys<T>::kEmpty;
      indices[i] = -1;
    }
  }
};

}  // namespace gradkit::GRADKIT_ISA
