#include "cases.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "ops/gated/operators.h"
#include "ops/grouped_bias/operators.h"
#include "ops/pairs/operators.h"
#include "ops/windows/operators.h"

namespace gradkit::testing {
namespace {

constexpr DType kFloatTypes[] = {DType::kFloat32, DType::kFloat16, DType::kBFloat16,
                                 DType::kFloat64};
constexpr int kTypes = std::size(kFloatTypes);

// Past four of the largest vectors.
constexpr int kWidthCases = kTypes * 68;
constexpr int kFreeCases = kTypes * 60;
constexpr int kLargeCases = kTypes * 7;
constexpr int kDrawnCases = kWidthCases + kFreeCases + kLargeCases;
constexpr int kCasesPerAim = kTypes * 2;
constexpr int64_t kSmallElements = 4'000;
// Enough for several threads, and for sums of many levels.
constexpr int64_t kLargeElements = 100'000;

// What a case is made from.
struct Recipe {
  Random& random;
  DType dtype;
  Style style;
  // The row width, or 0 for any.
  int64_t width;
  int64_t elements;

  // `count` sizes, at least one, whose product is about `total` or less. The last is the width.
  Dims sizes(int count, int64_t total) const {
    Dims shape;
    for (int dim = 0; dim < count; ++dim) shape.push_back(1);
    const int free = count - (width > 0);
    if (width > 0) total /= shape[free] = width;
    if (free == 0) return shape;
    const int64_t first = random.between(0, free - 1);
    for (int i = 0; i < free; ++i) {
      const bool takes_rest = i == free - 1 && (elements > kSmallElements || random.one_in(2));
      const int64_t size = takes_rest ? greater<int64_t>(total, 1) : random.size_up_to(total);
      total /= shape[(first + i) % free] = size;
    }
    if (width == 0 && random.one_in(20)) shape[first] = 0;
    return shape;
  }

  int rank_up_to(int most) const { return static_cast<int>(random.between(1, most)); }

  Values values(const Dims& shape) const {
    Values drawn = random_values(random, dtype, shape, style);
    // A few inputs repeat a row or a value, as the gradient of a sum does.
    if (!drawn.items.empty() && shape.size() > 0 && random.one_in(16)) {
      const auto period = static_cast<size_t>(random.pick<int64_t>({1, shape.from_end(1)}));
      for (size_t i = period; i < drawn.items.size(); ++i) drawn.items[i] = drawn.items[i - period];
    }
    return drawn;
  }
};

Case swiglu_case(const Operator& op, const Recipe& recipe) {
  const Dims half = recipe.sizes(recipe.rank_up_to(4), recipe.elements);
  const int64_t dim = recipe.random.between(-half.size(), half.size() - 1);
  Dims packed = half;
  packed[resolve_dim(dim, half.size(), "x")] *= 2;
  Case test;
  test.attributes.set(kSplitDim, dim);
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const bool is_packed = !op.attributes.empty() && i + 1 == op.inputs.size();
    test.inputs.push_back(recipe.values(is_packed ? packed : half));
  }
  return test;
}

Case gated_case(const Operator& op, const Recipe& recipe) {
  Random& random = recipe.random;
  const bool packed = &op == &kGated || &op == &kGatedGrad;
  const Operator& plain = op.inputs.size() == 1    ? kSwiglu
                          : packed                 ? kSwigluGrad
                          : op.outputs.size() == 1 ? kSiluMul
                                                   : kSiluMulGrad;
  Case test = swiglu_case(plain, recipe);
  const int64_t activation = random.between(0, 2);
  test.attributes.set(kActivation, activation);
  test.attributes.set(kAlpha, activation == 0 ? random.pick({1.0, 1.702, -0.3}) : 1.0);
  test.attributes.set(kLimit, random.pick({std::numeric_limits<double>::infinity(), 7.0, 0.5}));
  test.attributes.set(kOffset, random.pick({0.0, 1.0}));
  test.attributes.set(kInterleaved, packed && random.one_in(2));
  return test;
}

Case grouped_bias_case(const Operator& op, const Recipe& recipe) {
  Random& random = recipe.random;
  const Dims sizes = recipe.sizes(3, recipe.elements);
  const int64_t groups = sizes[0], rows = groups * sizes[1], width = sizes[2];
  const bool indexed = !random.one_in(4);
  const bool counts = indexed && random.one_in(2), padded = indexed && random.one_in(3);
  Case test;
  test.attributes.set(kCounts, counts);
  test.attributes.set(kPadded, padded);
  test.inputs.push_back(recipe.values(indexed ? Dims{rows, width} : sizes));
  if (&op == &kGroupedBiasAdd) test.inputs.push_back(recipe.values({groups, width}));
  if (!indexed) return test;

  std::vector<uint64_t> ends(groups);
  for (uint64_t& end : ends) end = random.between(0, rows);
  std::sort(ends.begin(), ends.end());
  if (groups > 0 && !padded) ends.back() = rows;
  for (int64_t group = groups - 1; counts && group > 0; --group) ends[group] -= ends[group - 1];
  test.inputs.push_back({random.pick({DType::kInt32, DType::kInt64}), {groups}, ends});
  return test;
}

Case unfold_grad_case(const Operator&, const Recipe& recipe) {
  Random& random = recipe.random;
  const int rank = recipe.rank_up_to(4);
  // Half of the cases have the short windows of convolutions.
  const int64_t short_size = random.one_in(2) ? random.between(1, 9) : 0;
  Dims windows =
      recipe.sizes(rank + !short_size, recipe.elements / greater<int64_t>(short_size, 1));
  if (short_size) {
    windows.push_back(short_size);
  } else if (random.one_in(2)) {
    std::swap(windows[rank], windows[rank - 1]);
  }
  const int64_t dim = random.between(0, rank - 1), size = windows[rank];
  windows[dim] = greater<int64_t>(windows[dim], 1);
  const int64_t step = greater<int64_t>(
      1, random.pick<int64_t>({1, 1, 2, 3, 4, size / 2, size, size + 1, random.size_up_to(size)}));
  Dims input(windows.begin(), windows.begin() + rank);
  input[dim] = (windows[dim] - 1) * step + size + random.between(0, step - 1);
  Case test;
  test.attributes.set(kInputSizes, input);
  test.attributes.set(kWindowDim, random.one_in(2) ? dim : dim - rank);
  test.attributes.set(kWindowSize, size);
  test.attributes.set(kWindowStep, step);
  test.inputs.push_back(recipe.values(windows));
  return test;
}

Case columns_case(const Operator& op, const Recipe& recipe) {
  Random& random = recipe.random;
  const int rank = recipe.rank_up_to(3);
  // A few kernels are large and slide by one, so that outputs have many terms.
  const bool dense = random.one_in(6);
  const int64_t most_taps = dense ? Dims{90, 12, 6}[rank - 1] : Dims{60, 7, 3}[rank - 1];
  Dims kernel, dilation, padding, stride;
  for (int axis = 0; axis < rank; ++axis)
    kernel.push_back(random.between(dense ? most_taps * 3 / 4 : 1, most_taps));
  if (!dense && random.one_in(8)) kernel[rank - 1] = random.between(24, 40);
  const int64_t taps = element_count(kernel);
  // The batch, the channels, and the windows along each axis.
  Dims counts = recipe.sizes(2 + rank, 4 * recipe.elements / taps), image;
  int64_t windows = 1;
  for (int axis = 0; axis < rank; ++axis) {
    dilation.push_back(dense ? 1 : random.pick<int64_t>({1, 1, 1, 2, 3}));
    stride.push_back(dense ? 1 : random.pick<int64_t>({1, 1, 2, 3, 4, kernel[axis]}));
    const int64_t count = greater<int64_t>(counts[2 + axis], dense ? kernel[axis] : 1);
    const int64_t reach = dilation[axis] * (kernel[axis] - 1) + 1;
    const int64_t padded = (count - 1) * stride[axis] + reach + random.between(0, stride[axis] - 1);
    padding.push_back(random.one_in(3) ? 0 : random.between(0, lesser(reach + 1, padded / 2)));
    image.push_back(padded - 2 * padding[axis]);
    windows *= count;
  }
  if (dense) counts[0] = 1, counts[1] = lesser<int64_t>(counts[1], 2);
  Dims shape(counts.begin() + random.one_in(4), counts.begin() + 2);
  Case test;
  test.attributes.set(kKernelSize, kernel);
  test.attributes.set(kDilation, dilation);
  test.attributes.set(kPadding, padding);
  test.attributes.set(kStride, stride);
  if (&op == &kIm2col) {
    shape.append(image.begin(), image.end());
  } else {
    test.attributes.set(kOutputSize, image);
    shape[shape.size() - 1] *= taps;
    shape.push_back(windows);
  }
  test.inputs.push_back(recipe.values(shape));
  return test;
}

// Turns a case of cdist into one of its backward.
Case with_backward_inputs(Case test, const Recipe& recipe) {
  Random& random = recipe.random;
  Values distances = evaluate_plainly(kCdist, test).outputs[0];
  // The backward takes its distances as given, true or not.
  if (random.one_in(10)) {
    distances = random_values(random, distances.dtype, distances.shape, Style::kWithSpecial);
    const uint64_t sign_bit = uint64_t{1} << (8 * item_size(distances.dtype) - 1);
    for (uint64_t& item : distances.items) item &= ~sign_bit;
  }
  Recipe for_grad = recipe;
  if (random.one_in(2)) for_grad.style = Style::kOrdinary;
  test.inputs.insert(test.inputs.begin(), for_grad.values(distances.shape));
  test.inputs.push_back(std::move(distances));
  return test;
}

Case cdist_case(const Operator& op, const Recipe& recipe) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Random& random = recipe.random;
  Dims shape1, shape2;
  int64_t terms = 4 * recipe.elements;
  for (int64_t dims = random.pick({0, 0, 0, 1, 2}); dims > 0; --dims) {
    const int64_t size = random.between(2, 3);
    shape1.push_back(random.one_in(3) ? 1 : size);
    // x2 may lack its leading dimensions.
    if (shape2.size() > 0 || !random.one_in(3)) shape2.push_back(random.one_in(3) ? 1 : size);
    terms /= size;
  }
  Dims sizes = recipe.sizes(3, terms);
  // Wide points at p = 2 have arithmetic of their own.
  const bool wide_euclidean = recipe.width == 0 && random.one_in(4);
  if (wide_euclidean) {
    const int64_t rows = random.pick<int64_t>({1, 3, 8, 35, 131});
    shape1 = shape2 = {};
    sizes = {rows, random.between(32, 40 + 260 / rows),
             random.pick<int64_t>({64, 67, 80, 112, rows < 10 ? 300 : 64})};
  }
  // Many tiny batches have a driver of their own.
  if (random.one_in(8)) {
    const int64_t batches = random.between(16, 40);
    shape1 = {batches};
    shape2 = {batches};
    sizes = {random.between(1, 4), random.between(1, 4), lesser<int64_t>(sizes[2], 68)};
  }
  for (int64_t size : {sizes[0], sizes[2]}) shape1.push_back(size);
  for (int64_t size : {sizes[1], sizes[2]}) shape2.push_back(size);

  Case test;
  const double p = random.pick<double>(
      {0, 1, 1, 1, 2, 2, 2, 2, kInfinity, kInfinity, 0.1, 0.5, 1.5, 2.5, 3, 4, 7, 50, 1000});
  test.attributes.set(kOrder, wide_euclidean ? 2 : p);
  test.inputs = {recipe.values(shape1), recipe.values(shape2)};
  test.attributes.set(kUnrounded, random.one_in(2));
  // The two sets may share a point.
  std::vector<uint64_t>&x1 = test.inputs[0].items, &x2 = test.inputs[1].items;
  if (!x1.empty() && !x2.empty() && random.one_in(3)) std::copy_n(x1.begin(), sizes[2], x2.begin());
  return &op == &kCdist ? test : with_backward_inputs(std::move(test), recipe);
}

// Points few enough in coordinates, and many enough, to be dealt where their pairs are transposed.
Case dealt_case(const Operator&, const Recipe& recipe, int) {
  const int64_t width = recipe.random.between(1, 4);
  Case test;
  test.attributes.set(kOrder, recipe.random.pick<double>({1, 2, 2.5}));
  for (int side = 0; side < 2; ++side)
    test.inputs.push_back(recipe.values({recipe.random.between(128, 150), width}));
  return with_backward_inputs(std::move(test), recipe);
}

// Wide and narrow, so that each metric of a square is met.
Case squared_case(const Operator& op, const Recipe& recipe, int aim) {
  Random& random = recipe.random;
  const int64_t width = aim % 2 ? random.between(1, 20) : random.pick<int64_t>({64, 67, 300});
  const int64_t batches = aim < 2 ? 1 : 17, most = aim < 2 ? 40 : 3;
  Case test;
  test.attributes.set(kOrder, 2);
  test.attributes.set(kSquared, true);
  for (int side = 0; side < 2; ++side)
    test.inputs.push_back(recipe.values({batches, random.between(1, most), width}));
  return &op == &kCdist ? test : with_backward_inputs(std::move(test), recipe);
}

Case cdist_aimed_case(const Operator& op, const Recipe& recipe, int aim) {
  if (aim < 4) return squared_case(op, recipe, aim);
  if (&op != &kCdist) return dealt_case(op, recipe, aim);
  Case test = cdist_case(op, recipe);
  test.attributes.set(kOrder, 1e-8);
  return test;
}

// A plain run compares every pair, where a run with a tiny cache takes the boxes or the screen.
Case search_case(const Operator& op, const Recipe& recipe) {
  Random& random = recipe.random;
  const int64_t width =
      recipe.width > 0 ? recipe.width : random.pick<int64_t>({0, 1, 2, 3, 3, 3, 3, 32, 40, 270});
  const int64_t most_pairs = 8 * recipe.elements / (width + 8);
  const int64_t queries = random.size_up_to(random.one_in(2) ? 15 : 70) - random.one_in(30);
  const bool excludes_self = &op == &kKnn && random.one_in(6);
  int64_t points = most_pairs / greater<int64_t>(queries, 1) + 1;
  if (random.one_in(3)) points = random.size_up_to(points) - random.one_in(10);
  if (excludes_self) points = queries;
  const int64_t batches = random.pick({1, 1, 2});
  const bool shares_x2 = random.one_in(4), is_squared = random.one_in(4);
  Case test;
  test.attributes.set(kOrder, is_squared
                                  ? 2
                                  : random.pick<double>({0, 0.5, 1, 1, 1.7, 2, 2, 2, 2, 2, 3, 7,
                                                         std::numeric_limits<double>::infinity()}));
  test.attributes.set(kSquared, is_squared);
  if (&op == &kKnn) {
    test.attributes.set(kNeighbours, random.pick<int64_t>({1, 1, 2, 5, 20, 40, 130}));
    test.attributes.set(kExcludeSelf, excludes_self);
    test.attributes.set(kUnrounded, random.one_in(2));
  }
  test.inputs = {recipe.values({batches, queries, width}),
                 recipe.values({shares_x2 ? 1 : batches, points, width})};
  std::vector<uint64_t>&x1 = test.inputs[0].items, &x2 = test.inputs[1].items;
  if (random.one_in(3)) std::copy_n(x1.begin(), lesser(x1.size(), x2.size()), x2.begin());
  for (int side = 0; side < 2 && random.one_in(3); ++side) {
    std::vector<uint64_t> lengths(batches);
    for (uint64_t& length : lengths) length = random.between(0, side ? points : queries);
    test.inputs.push_back({random.pick({DType::kInt32, DType::kInt64}), {batches}, lengths});
  }
  return test;
}

Case knn_backward_case(const Operator&, const Recipe& recipe) {
  Random& random = recipe.random;
  Recipe smaller = recipe;
  smaller.elements /= 4;
  Case test = search_case(kKnn, smaller);
  test.attributes.set(kUnrounded, true);
  const std::vector<Values> found = evaluate_plainly(kKnn, test).outputs;
  test.inputs.resize(2);
  test.attributes.set(kOfNeighbours, random.one_in(2));
  test.attributes.set(kUnrounded, random.one_in(2));
  if (test.attributes[kOfNeighbours]) std::swap(test.inputs[0], test.inputs[1]);
  Recipe for_grad = recipe;
  if (random.one_in(2)) for_grad.dtype = compute_dtype(recipe.dtype);
  test.inputs.insert(test.inputs.end(), {for_grad.values(found[0].shape), found[0], found[1]});
  return test;
}

// Positive, and of the compute type.
Values some_eps(const Recipe& recipe, const Dims& shape) {
  const double eps = recipe.random.pick({1e-12, 0.01, 0.3, 1.0, 1.0, 7.0, 50.0, 1e6});
  const uint64_t bits = recipe.dtype == DType::kFloat64
                            ? std::bit_cast<uint64_t>(eps)
                            : std::bit_cast<uint32_t>(static_cast<float>(eps));
  return {compute_dtype(recipe.dtype), shape, std::vector<uint64_t>(element_count(shape), bits)};
}

Case soft_case(const Operator& op, const Recipe& recipe) {
  Random& random = recipe.random;
  const bool is_softmin = &op == &kSoftmin || &op == &kSoftminBackward;
  const bool backward = &op == &kSoftminBackward || &op == &kKernelSumBackward;
  const int64_t width =
      recipe.width > 0 ? recipe.width : random.pick<int64_t>({0, 1, 2, 3, 3, 4, 9, 64, 270});
  const int64_t rows = random.size_up_to(70) - random.one_in(30);
  int64_t columns = 4 * recipe.elements / (width + 8) / greater<int64_t>(rows, 1) + 1;
  if (random.one_in(3)) columns = random.size_up_to(columns) - random.one_in(10);
  const int64_t batches = random.pick({1, 1, 2}),
                shared = backward || random.one_in(2) ? batches : 1;
  const bool is_squared = random.one_in(2);
  Case test;
  test.attributes.set(kOrder, is_squared
                                  ? 2
                                  : random.pick<double>({0, 0.5, 1, 1.7, 2, 2, 3, 7,
                                                         std::numeric_limits<double>::infinity()}));
  test.attributes.set(kSquared, is_squared);
  const Dims weights =
      is_softmin ? Dims{batches, columns}
                 : Dims{batches, columns, random.pick<int64_t>({0, 1, 1, 1, 2, 3, 8, 37})};
  test.inputs = {recipe.values({batches, rows, width}), recipe.values({shared, columns, width}),
                 recipe.values(weights), some_eps(recipe, {shared})};
  if (!backward) return test;

  const std::vector<Values> found =
      evaluate_plainly(is_softmin ? kSoftmin : kKernelSum, test).outputs;
  test.inputs.push_back(recipe.values(found[0].shape));
  test.inputs.insert(test.inputs.end(), found.begin() + 1, found.end());
  for (const Attribute<bool>* flag : {&kOfX1, &kOfX2, &kOfWeights, &kOfEps})
    test.attributes.set(*flag, !random.one_in(3));
  return test;
}

struct Maker {
  const Operator* op;
  Case (*make)(const Operator&, const Recipe&);
  // The cases that aim at a path. Each `aim` is drawn kCasesPerAim times.
  int aims = 0;
  Case (*make_aimed)(const Operator&, const Recipe&, int aim) = nullptr;
};

constexpr Maker kMakers[] = {
    {&kCdist, cdist_case, 6, cdist_aimed_case},
    {&kCdistBackward, cdist_case, 8, cdist_aimed_case},
    {&kCdistBackwardBoth, cdist_case, 4, cdist_aimed_case},
    {&kChamfer, search_case},
    {&kKernelSum, soft_case},
    {&kKernelSumBackward, soft_case},
    {&kKnn, search_case},
    {&kSoftmin, soft_case},
    {&kSoftminBackward, soft_case},
    {&kKnnBackward, knn_backward_case},
    {&kGated, gated_case},
    {&kGatedGrad, gated_case},
    {&kGatedMul, gated_case},
    {&kGatedMulGrad, gated_case},
    {&kGroupedBiasAdd, grouped_bias_case},
    {&kGroupedBiasAddGrad, grouped_bias_case},
    {&kSiluMul, swiglu_case},
    {&kSiluMulGrad, swiglu_case},
    {&kSwiglu, swiglu_case},
    {&kSwigluGrad, swiglu_case},
    {&kUnfoldGrad, unfold_grad_case},
    {&kIm2col, columns_case},
    {&kCol2im, columns_case},
};

const Maker& maker_of(const Operator& op) {
  for (const Maker& maker : kMakers) {
    if (maker.op == &op) return maker;
  }
  throw std::runtime_error(std::string(op.name) + " has no entry in tests/native/cases.cpp");
}

}  // namespace

int case_count(const Operator& op) { return kDrawnCases + maker_of(op).aims * kCasesPerAim; }

Case make_case(const Operator& op, int index, Random& random) {
  using enum Style;
  const bool large = index >= kWidthCases + kFreeCases;
  // Extreme values would make every long sum NaN or its largest term, and so hide its order.
  const Style style = large ? random.pick({kOrdinary, kOrdinary, kOrdinary, kWithSpecial})
                            : random.pick({kOrdinary, kOrdinary, kOrdinary, kCoarse, kClustered,
                                           kScaledRows, kWithSpecial, kAnyBits});
  const Recipe recipe{random, kFloatTypes[index % kTypes], style,
                      index < kWidthCases ? index / kTypes + 1 : 0,
                      large ? kLargeElements : kSmallElements};
  const Maker& maker = maker_of(op);
  if (index < kDrawnCases) return maker.make(op, recipe);
  return maker.make_aimed(op, recipe, (index - kDrawnCases) / kCasesPerAim);
}

}  // namespace gradkit::testing
