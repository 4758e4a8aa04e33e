#include "values.h"

namespace gradkit::testing {
namespace {

struct Format {
  int exponent_bits;
  int fraction_bits;

  int64_t top_exponent() const { return (int64_t{1} << exponent_bits) - 1; }
  int64_t bias() const { return top_exponent() / 2; }
  uint64_t fraction_mask() const { return (uint64_t{1} << fraction_bits) - 1; }
  uint64_t sign_bit() const { return uint64_t{1} << (exponent_bits + fraction_bits); }
  uint64_t power(int64_t exponent) const {
    return static_cast<uint64_t>(exponent) << fraction_bits;
  }
  uint64_t infinity() const { return power(top_exponent()); }
};

Format format_of(DType dtype) {
  if (dtype == DType::kFloat16) return {5, 10};
  if (dtype == DType::kBFloat16) return {8, 7};
  return dtype == DType::kFloat32 ? Format{8, 23} : Format{11, 52};
}

// Either sign, any fraction, and an exponent of `least` or up to 3 more.
uint64_t near_exponent(Random& random, const Format& format, int64_t least) {
  const uint64_t bits = random.bits();
  return (bits & (format.sign_bit() | format.fraction_mask())) |
         format.power(least + static_cast<int64_t>(bits >> 60 & 3));
}

uint64_t special(Random& random, const Format& format) {
  const uint64_t size =
      random.pick<uint64_t>({0, 1, format.fraction_mask(), format.power(1), format.infinity() - 1,
                             format.infinity(), format.infinity() + 1, format.sign_bit() - 1});
  return size | (random.bits() & format.sign_bit());
}

}  // namespace

Values random_values(Random& random, DType dtype, const Dims& shape, Style style) {
  const Format format = format_of(dtype);
  const int64_t count = element_count(shape), row = shape.size() > 0 ? shape.from_end(1) : 1;
  int64_t least = format.bias() - 2;
  const auto draw = [&]() -> uint64_t {
    switch (style) {
      case Style::kCoarse:
        return random.one_in(8) ? random.bits() & format.sign_bit()
                                : near_exponent(random, format, least) & ~format.fraction_mask();
      case Style::kClustered:
        return format.power(format.bias() + 12) | (random.bits() & 7);
      case Style::kAnyBits:
        return random.bits() & (format.sign_bit() | (format.sign_bit() - 1));
      case Style::kWithSpecial:
        if (random.one_in(count / 6 + 2)) return special(random, format);
        [[fallthrough]];
      default:
        return near_exponent(random, format, least);
    }
  };
  Values values{dtype, shape, std::vector<uint64_t>(count)};
  for (uint64_t *item = values.items.data(), *end = item + count; item != end;) {
    if (style == Style::kScaledRows) least = random.between(0, format.top_exponent() - 4);
    for (int64_t column = 0; column < row; ++column) *item++ = draw();
  }
  return values;
}

void make_nans_canonical(Values& values) {
  const Format format = format_of(values.dtype);
  const uint64_t size_mask = format.sign_bit() - 1, infinity = format.infinity();
  for (uint64_t& item : values.items) {
    if ((item & size_mask) > infinity) item = size_mask;
  }
}

}  // namespace gradkit::testing
