#include "oracle.h"

#include <algorithm>
#include <cmath>

namespace {

int axis_of(const Problem& problem, const Sizes& shape) {
  return static_cast<int>(problem.dim < 0 ? problem.dim + shape.size() : problem.dim);
}

Sizes with(Sizes index, size_t axis, int64_t value) {
  index[axis] = value;
  return index;
}

bool halves(const Problem& problem, const Sizes& x, const Sizes& half) {
  const int64_t rank = x.size();
  if (problem.dim < -rank || problem.dim >= rank) return false;
  const int axis = axis_of(problem, x);
  return x[axis] % 2 == 0 && half == with(x, axis, x[axis] / 2);
}

bool pairs_up(const Sizes& x1, const Sizes& x2, const Sizes& pairs) {
  const size_t rank = pairs.size();
  if (rank < 2 || x1.size() != rank || x2.size() != rank || x1.back() != x2.back()) return false;
  for (size_t axis = 0; axis < rank - 2; ++axis) {
    if (x1[axis] != x2[axis] && x1[axis] != 1 && x2[axis] != 1) return false;
    if (pairs[axis] != (x1[axis] == 1 ? x2[axis] : x1[axis])) return false;
  }
  return pairs[rank - 2] == x1[rank - 2] && pairs[rank - 1] == x2[rank - 2];
}

bool unfolds(const Problem& problem, const Sizes& windows) {
  Sizes shape = problem.input_sizes;
  if (problem.dim < 0 || problem.dim >= std::ssize(shape) || problem.step < 1) return false;
  if (problem.size < 1 || problem.size > shape[problem.dim]) return false;
  shape[problem.dim] = (shape[problem.dim] - problem.size) / problem.step + 1;
  shape.push_back(problem.size);
  return shape == windows;
}

// Coordinate m of point `row`, in the batch that `index` starts with.
double coordinate(const Operand& points, Sizes index, int64_t row, int64_t m) {
  index.end()[-2] = row;
  index.back() = m;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    if (points.shape[axis] == 1) index[axis] = 0;
  }
  return points.at(index);
}

double order(const Problem& problem) { return problem.p == -1 ? INFINITY : problem.p; }

double distance(const Problem& problem, const Sizes& index) {
  const Operand &x1 = problem.operands[0], &x2 = problem.operands[1];
  const double p = order(problem);
  double total = 0;
  for (int64_t m = 0; m < x1.shape.back(); ++m) {
    const double d = std::abs(coordinate(x1, index, index.end()[-2], m) -
                              coordinate(x2, index, index.back(), m));
    total = std::isinf(p) ? std::max(total, d) : total + (p == 0 ? d != 0 : std::pow(d, p));
  }
  return p == 0 || std::isinf(p) ? total : std::pow(total, 1 / p);
}

double distance_slope(double d, double c, double p) {
  const double sign = (d > 0) - (d < 0);
  if (p == 1) return sign;
  if (std::isinf(p)) return std::abs(d) == c ? sign : 0;
  return p == 0 || d == 0 || c == 0 ? 0 : sign * std::pow(std::abs(d) / c, p - 1);
}

}  // namespace

bool Operand::fits_its_block() const {
  if (std::any_of(shape.begin(), shape.end(), [](int64_t size) { return size < 0; })) return false;
  if (count() == 0) return true;
  long double first = offset, last = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    (strides[axis] < 0 ? first : last) +=
        static_cast<long double>(strides[axis]) * (shape[axis] - 1);
  }
  return first >= 0 && last < floats.size() + integers.size();
}

int64_t Operand::count() const {
  int64_t product = 1;
  for (int64_t size : shape) {
    if (__builtin_mul_overflow(product, size, &product)) product = INT64_MAX;
  }
  return product;
}

int64_t Operand::position(const Sizes& index) const {
  int64_t sum = offset;
  for (size_t axis = 0; axis < index.size(); ++axis) sum += index[axis] * strides[axis];
  return sum;
}

bool is_well_formed(const Problem& problem) {
  const auto shape = [&](int operand) -> const Sizes& { return problem.operands[operand].shape; };
  const Sizes& out = problem.operands.back().shape;
  switch (problem.op) {
    case Op::kGrouped:
      if (problem.index_type != 0 && problem.index_type != 1) return false;
      if (problem.operands.size() == 2)
        return shape(0).size() == 3 && out == Sizes{shape(0)[0], shape(0)[2]};
      return shape(0).size() == 2 && shape(1).size() == 1 && out == Sizes{shape(1)[0], shape(0)[1]};
    case Op::kSwiGlu:
      return halves(problem, shape(0), out);
    case Op::kSwiGluGrad:
      return halves(problem, shape(1), shape(0)) && out == shape(1);
    case Op::kUnfoldGrad:
      return unfolds(problem, shape(0)) && out == problem.input_sizes;
    case Op::kCdist:
      return order(problem) >= 0 && pairs_up(shape(0), shape(1), out);
    default:
      return order(problem) >= 0 && pairs_up(shape(1), shape(2), shape(0)) &&
             shape(3) == shape(0) && out == shape(1);
  }
}

std::optional<Sizes> group_ends(const Problem& problem) {
  const Operand& index = problem.operands[1];
  Sizes ends;
  int64_t end = 0;
  for (int64_t group = 0; group < index.shape[0]; ++group) {
    const int64_t entry = index.integers[index.position({group})];
    if (entry > INT32_MAX || entry < (problem.index_type == 0 ? end : 0)) return {};
    ends.push_back(end = problem.index_type == 0 ? entry : end + entry);
  }
  return end == problem.operands[0].shape[0] ? std::optional(ends) : std::nullopt;
}

Expected expected_at(const Problem& problem, const Sizes& index) {
  const std::vector<Operand>& in = problem.operands;
  Expected sum;
  const auto add = [&](double term) {
    sum.value += term;
    sum.scale += std::abs(term);
  };
  if (problem.op == Op::kGrouped && in.size() == 2) {
    for (int64_t row = 0; row < in[0].shape[1]; ++row) add(in[0].at({index[0], row, index[1]}));
  } else if (problem.op == Op::kGrouped) {
    const Sizes ends = *group_ends(problem);
    for (int64_t row = index[0] ? ends[index[0] - 1] : 0; row < ends[index[0]]; ++row)
      add(in[0].at({row, index[1]}));
  } else if (problem.op == Op::kSwiGlu || problem.op == Op::kSwiGluGrad) {
    const Operand& x = in[in.size() - 2];
    const int axis = axis_of(problem, x.shape);
    const int64_t half = x.shape[axis] / 2;
    const Sizes gate = with(index, axis, index[axis] % half);
    const double a = x.at(gate), b = x.at(with(gate, axis, gate[axis] + half)),
                 s = 1 / (1 + std::exp(-a));
    if (problem.op == Op::kSwiGlu) {
      add(a * s * b);
    } else if (index[axis] >= half) {
      add(in[0].at(gate) * a * s);
    } else {
      for (double slope : {s, a * s * (1 - s)}) add(in[0].at(gate) * b * slope);
    }
  } else if (problem.op == Op::kUnfoldGrad) {
    for (int64_t window = 0; window < in[0].shape[problem.dim]; ++window) {
      Sizes source = with(index, problem.dim, window);
      source.push_back(index[problem.dim] - window * problem.step);
      if (source.back() >= 0 && source.back() < problem.size) add(in[0].at(source));
    }
  } else if (problem.op == Op::kCdist) {
    add(distance(problem, index));
  } else {
    for (int64_t j = 0; j < in[0].shape.back(); ++j) {
      const Sizes pair = with(index, index.size() - 1, j);
      const double d = in[1].at(index) - coordinate(in[2], index, j, index.back());
      add(in[0].at(pair) * distance_slope(d, in[3].at(pair), order(problem)));
    }
  }
  return sum;
}
