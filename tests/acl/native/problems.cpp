#include "problems.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <utility>

namespace {

std::mt19937_64 generator;

int64_t between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(generator() % (high - low + 1));
}

template <class T>
T one_of(std::initializer_list<T> choices) {
  return choices.begin()[generator() % choices.size()];
}

template <class List>
auto& any_entry(List& list) {
  return list[generator() % list.size()];
}

int64_t wild_integer() {
  if (between(0, 1)) return between(-3, 9);
  if (!between(0, 2)) return between(0, 1) ? INT64_MAX - between(0, 2) : INT64_MIN + between(0, 2);
  const int64_t power = int64_t{1} << one_of({11, 31, 32, 40, 57, 58, 59, 60, 61, 62});
  return (between(0, 3) ? power : -power) + between(-1, 1);
}

Sizes random_shape(int64_t rank) {
  Sizes shape;
  while (std::ssize(shape) < rank) shape.push_back(between(1, 3));
  return shape;
}

Sizes joined(Sizes front, const Sizes& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

// Its axes in any order, with gaps and reversals.
Operand random_operand(const Sizes& shape, int64_t least_quarters = -8) {
  Operand operand{.shape = shape, .strides = shape, .offset = between(0, 2)};
  Sizes axes(shape.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  if (between(0, 1)) std::swap(any_entry(axes), axes.front());
  int64_t extent = one_of({1, 1, 2});
  const int64_t lead = operand.offset;
  for (int64_t axis : axes) {
    const bool reversed = !between(0, 5);
    operand.strides[axis] = reversed ? -extent : extent;
    if (reversed) operand.offset += extent * std::max<int64_t>(shape[axis] - 1, 0);
    extent = extent * std::max<int64_t>(shape[axis], 1) + one_of({0, 0, 1});
  }
  operand.floats.resize(lead + extent);
  for (float& value : operand.floats) value = between(least_quarters, 8) / 4.0f;
  return operand;
}

void fill_grouped(Problem& problem) {
  const int64_t groups = between(1, 4), width = between(0, 9);
  problem.index_type = between(0, 1);
  if (!between(0, 3)) {
    problem.operands = {random_operand({groups, between(0, 5), width})};
  } else {
    Operand index = random_operand({groups});
    index.dtype = ACL_INT64;
    index.integers.resize(std::exchange(index.floats, {}).size());
    int64_t rows = 0;
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t count = between(0, 5);
      rows += count;
      index.integers[index.position({group})] = problem.index_type ? count : rows;
    }
    problem.operands = {random_operand({rows, width}), index};
  }
  problem.operands.push_back(random_operand({groups, width}));
}

void fill_swiglu(Problem& problem) {
  const int64_t rank = between(1, 4), axis = between(0, rank - 1);
  Sizes half = random_shape(rank), whole = half;
  whole[axis] *= 2;
  problem.dim = axis - rank * between(0, 1);
  problem.operands = {random_operand(whole), random_operand(half)};
  if (problem.op == Op::kSwiGluGrad) {
    problem.operands = {random_operand(half), random_operand(whole), random_operand(whole)};
  }
}

void fill_unfold(Problem& problem) {
  const int64_t rank = between(1, 3), length = between(1, 12);
  Sizes shape = random_shape(rank);
  problem.dim = between(std::max<int64_t>(rank - 2, 0), rank - 1);
  problem.size = between(1, length);
  problem.step = between(1, 4);
  shape[problem.dim] = length;
  problem.input_sizes = shape;
  shape[problem.dim] = (length - problem.size) / problem.step + 1;
  problem.operands = {random_operand(joined(shape, {problem.size})),
                      random_operand(problem.input_sizes)};
}

void fill_cdist(Problem& problem) {
  const Sizes batch = random_shape(between(0, 2));
  Sizes batch2 = batch;
  if (!batch.empty() && between(0, 1)) any_entry(batch2) = 1;
  const int64_t rows = between(0, 4), columns = between(0, 4), width = between(0, 5);
  const Sizes x1 = joined(batch, {rows, width}), pairs = joined(batch, {rows, columns});
  const Operand x2 = random_operand(joined(batch2, {columns, width}));
  problem.p = one_of({0.0f, 0.5f, 1.0f, 1.5f, 2.0f, 3.0f, 4.25f, -1.0f, INFINITY});
  problem.operands = {random_operand(x1), x2, random_operand(pairs)};
  if (problem.op == Op::kCdistBackward) {
    problem.operands = {random_operand(pairs), random_operand(x1), x2, random_operand(pairs, 0),
                        random_operand(x1)};
  }
}

// Changes one size everywhere at once, so that the shapes may still agree.
void stretch(Problem& problem, int64_t from, int64_t to) {
  for (Operand& operand : problem.operands) {
    for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
      if (operand.shape[axis] != from) continue;
      operand.shape[axis] = to;
      operand.strides[axis] = 0;
    }
  }
  std::replace(problem.input_sizes.begin(), problem.input_sizes.end(), from, to);
}

void damage(Problem& problem) {
  Operand& operand = any_entry(problem.operands);
  const int64_t kind = between(operand.shape.empty() ? 5 : 0, 9);
  if (kind == 0) any_entry(operand.shape) = wild_integer();
  if (kind == 1) any_entry(operand.strides) = wild_integer();
  if (kind == 2 || kind == 3) {
    const int64_t from = any_entry(operand.shape);
    stretch(problem, from, between(0, 3) ? wild_integer() : 0);
  }
  if (kind == 4 || kind == 5) {
    operand.shape.resize(between(0, 10), 1);
    operand.strides.resize(operand.shape.size(), wild_integer());
  }
  if (kind == 6) operand.offset = wild_integer();
  if (kind < 7) return;
  // Only those that the operator reads have any effect.
  problem.p = one_of({-2.0f, -0.5f, -0.0f, NAN, -INFINITY, 1e-45f, 3e38f, 1e19f, 7.0f});
  Sizes& list = problem.op == Op::kGrouped ? problem.operands[1].integers : problem.input_sizes;
  if (!list.empty() && between(0, 2)) {
    any_entry(list) = wild_integer();
  } else {
    *one_of({&problem.dim, &problem.size, &problem.step, &problem.index_type}) = wild_integer();
  }
}

}  // namespace

Problem random_problem(Op op, int seed, int faults) {
  generator.seed(seed);
  Problem problem{op};
  if (op == Op::kGrouped) fill_grouped(problem);
  if (op == Op::kSwiGlu || op == Op::kSwiGluGrad) fill_swiglu(problem);
  if (op == Op::kUnfoldGrad) fill_unfold(problem);
  if (op == Op::kCdist || op == Op::kCdistBackward) fill_cdist(problem);
  for (int i = 0; i < faults; ++i) damage(problem);
  return problem;
}
