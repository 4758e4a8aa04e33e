#pragma once

#include <cstdint>
#include <initializer_list>

#include "core/inline.h"

namespace gradkit {

// NumPy's limit. Entrances refuse more dimensions.
inline constexpr int kMaxRank = 64;

// A short list of integers that never allocates: a shape, strides or an attribute.
class Dims {
 public:
  // A shape, and room for the dimensions that an operator adds before it checks the rank.
  static constexpr int kCapacity = kMaxRank + 8;

  GRADKIT_INLINE Dims() {}
  GRADKIT_INLINE Dims(const int64_t* first, const int64_t* last) { append(first, last); }
  GRADKIT_INLINE Dims(std::initializer_list<int64_t> list) { append(list.begin(), list.end()); }
  GRADKIT_INLINE Dims(const Dims& other) { append(other.begin(), other.end()); }
  GRADKIT_INLINE Dims& operator=(const Dims& other) {
    size_ = other.size_;
    for (int i = 0; i < size_; ++i) values_[i] = other.values_[i];
    return *this;
  }

  GRADKIT_INLINE int size() const { return size_; }
  GRADKIT_INLINE const int64_t* begin() const { return values_; }
  GRADKIT_INLINE const int64_t* end() const { return values_ + size_; }
  GRADKIT_INLINE int64_t operator[](int i) const { return values_[i]; }
  GRADKIT_INLINE int64_t& operator[](int i) { return values_[i]; }
  // from_end(1) is the last entry.
  GRADKIT_INLINE int64_t from_end(int i) const { return values_[size_ - i]; }

  // The caller keeps the size within kCapacity.
  GRADKIT_INLINE void push_back(int64_t value) { values_[size_++] = value; }
  GRADKIT_INLINE void append(const int64_t* first, const int64_t* last) {
    while (first != last) push_back(*first++);
  }

  GRADKIT_INLINE bool operator==(const Dims& other) const {
    if (size_ != other.size_) return false;
    for (int i = 0; i < size_; ++i) {
      if (values_[i] != other.values_[i]) return false;
    }
    return true;
  }

 private:
  int size_ = 0;
  int64_t values_[kCapacity];
};

}  // namespace gradkit
