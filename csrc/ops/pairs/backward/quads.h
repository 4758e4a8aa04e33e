// The backward at p = 2 for wide points: five operations for four terms, where forming each
// difference takes eight. For a point a, and two of the other side's points b and c with weights u
// and v,
//
//     u (a - b) + v (a - c) = (u + v) (a - b) + v (b - c),
//
// and every a shares the step b - c. The anchor b is the point with the larger weight. Then the
// right side's products are together at most three times the left's, wherever the points lie. A
// quad joins each two of its four points so, and then its two anchors by a bridge, which makes that
// seven times.
//
// Only the sums inside a quad see the excess. It adds under 20 roundoffs to the standard order's,
// and the bound at p = 2 has 64 more than that order needs.
#pragma once

#include "ops/pairs/backward/work.h"
#include "ops/pairs/tiles.h"

namespace gradkit::GRADKIT_ISA {

// A square's term is that of the distance, with this in place of the distance.
inline constexpr double kSquareDivisor = 0.5;

// Weights and coordinates up to this size make products that cannot tip any sum into overflow.
template <class T>
inline constexpr T kLargestInQuad = T(sizeof(T) == 4 ? 0x1p47 : 0x1p480);

inline constexpr unsigned kQuadStripBytes = kQuadVectors * kVectorBytes;

// What a point keeps for each quad: the weights of its four products, and its QuadChoices.
enum QuadField { kAnchorWeight, kBridgeWeight, kStepWeights, kChoices = kStepWeights + 2 };
static_assert(kChoices + 1 == kQuadFields);

// The anchor's number and the bridge's, each times kQuadStripBytes. Bridge number low + 2 * high
// is point `low` minus point 2 + `high`.
struct QuadChoices {
  uint16_t anchor, bridge;
};
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "they are written as one word");

template <class T>
struct JoinedWeights {
  // The weights of the anchor, and of the first point minus the second.
  Vec<T> anchor, step;
  Mask<T> anchors_second;

  GRADKIT_INLINE JoinedWeights(Vec<T> first, Vec<T> second)
      : anchor(first + second), anchors_second(abs(second) > abs(first)) {
    step = anchors_second ? -first : second;
  }
};

// Writes the fields of a vector of quads, `field_step` values apart, from their points' weights.
template <class T>
GRADKIT_INLINE void write_quad_fields(const Vec<T> (&weights)[kQuad], T* fields,
                                      int64_t field_step) {
  const JoinedWeights<T> low(weights[0], weights[1]), high(weights[2], weights[3]),
      whole(low.anchor, high.anchor);
  const Bits<T> strip = Bits<T>{} + kQuadStripBytes, low_place = keep_if(low.anchors_second, strip),
                high_place = keep_if(high.anchors_second, strip);
  const Bits<T> anchor = whole.anchors_second ? high_place + 2 * strip : low_place;
  write(fields + kAnchorWeight * field_step, whole.anchor);
  write(fields + kBridgeWeight * field_step, whole.step);
  write(fields + kStepWeights * field_step, low.step);
  write(fields + (kStepWeights + 1) * field_step, high.step);
  write(fields + kChoices * field_step, anchor | (low_place + 2 * high_place) << 16);
}

// One strip of a quad's points, where they lie.
template <class T>
struct Quad {
  const std::byte* points[kQuad];

  GRADKIT_INLINE Vec<T> point(unsigned number, int v) const {
    return read<Vec<T>>(points[number] + v * kVectorBytes);
  }
  GRADKIT_INLINE Vec<T> anchor(unsigned choice, int v) const {
    return point(choice / kQuadStripBytes, v);
  }
  GRADKIT_INLINE Vec<T> bridge(unsigned choice, int v) const {
    const unsigned number = choice / kQuadStripBytes;
    return point(number % 2, v) - point(2 + number / 2, v);
  }
  GRADKIT_INLINE Vec<T> step(int half, int v) const {
    return point(2 * half, v) - point(2 * half + 1, v);
  }
};

// The same values, worked out once for many points.
template <class T>
class TabledQuad {
 public:
  GRADKIT_INLINE void set(const Quad<T> quad, int vectors) {
    for (int v = 0; v < vectors; ++v) {
      Vec<T> values[kQuad];
      unroll<kQuad>([&](auto i) GRADKIT_INLINE_LAMBDA { values[i] = quad.point(i, v); });
      unroll<kQuad>([&](auto i) GRADKIT_INLINE_LAMBDA {
        anchors_[i][v] = values[i];
        bridges_[i][v] = values[i % 2] - values[2 + i / 2];
        if constexpr (i < 2) steps_[i][v] = values[2 * i] - values[2 * i + 1];
      });
    }
  }

  GRADKIT_INLINE Vec<T> anchor(unsigned choice, int v) const { return chosen(anchors_, choice)[v]; }
  GRADKIT_INLINE Vec<T> bridge(unsigned choice, int v) const { return chosen(bridges_, choice)[v]; }
  // Unless it is volatile, GCC reads it again for each point, which costs a tenth of the time.
  GRADKIT_INLINE Vec<T> step(int half, int v) const {
    return static_cast<const volatile Vec<T>&>(steps_[half][v]);
  }

 private:
  GRADKIT_INLINE static const Vec<T>* chosen(const void* strips, unsigned choice) {
    const std::byte* strip = static_cast<const std::byte*>(strips) + choice;
    // Keeps the sum in one register. On Intel CPUs an operand with an index takes two slots.
    asm("" : "+r"(strip));
    return reinterpret_cast<const Vec<T>*>(strip);
  }

  Vec<T> anchors_[kQuad][kQuadVectors], bridges_[kQuad][kQuadVectors], steps_[2][kQuadVectors];
};

// Adds a quad's terms to the sums of the points `a`. field(i, f) is the address of point i's field
// f.
template <int points, int vectors, class Source, class Field, class V>
GRADKIT_INLINE void add_quad(const Source& quad, const Field& field, const V (&a)[points * vectors],
                             V (&sums)[points * vectors]) {
  const auto add = [&](int i, int weight_field, const auto& factor) GRADKIT_INLINE_LAMBDA {
    const V weight = splat(*field(i, weight_field));
    unroll<vectors>([&](auto v) GRADKIT_INLINE_LAMBDA {
      sums[i * vectors + v] = fma(weight, factor(v), sums[i * vectors + v]);
    });
  };
  const auto choice = [&](int i, size_t offset) GRADKIT_INLINE_LAMBDA {
    return read<uint16_t>(reinterpret_cast<const std::byte*>(field(i, kChoices)) + offset);
  };
  unroll<points>([&](auto i) GRADKIT_INLINE_LAMBDA {
    const unsigned anchor = choice(i, offsetof(QuadChoices, anchor));
    add(i, kAnchorWeight,
        [&](int v) GRADKIT_INLINE_LAMBDA { return a[i * vectors + v] - quad.anchor(anchor, v); });
  });
  unroll<points>([&](auto i) GRADKIT_INLINE_LAMBDA {
    const unsigned bridge = choice(i, offsetof(QuadChoices, bridge));
    add(i, kBridgeWeight, [&](int v) GRADKIT_INLINE_LAMBDA { return quad.bridge(bridge, v); });
  });
  unroll<2>([&](auto half) GRADKIT_INLINE_LAMBDA {
    V steps[vectors];
    unroll<vectors>([&](auto v) GRADKIT_INLINE_LAMBDA { steps[v] = quad.step(half, v); });
    unroll<points>([&](auto i) GRADKIT_INLINE_LAMBDA {
      add(i, kStepWeights + half, [&](int v) GRADKIT_INLINE_LAMBDA { return steps[v]; });
    });
  });
}

}  // namespace gradkit::GRADKIT_ISA
