#include "ops/pairs/paths.h"
#include "ops/pairs/plan.h"

namespace gradkit::pairs {

int64_t size_at(const TensorMeta& tensor, int back) {
  return back <= tensor.rank() ? tensor.shape.from_end(back) : 1;
}

int64_t stride_at(const TensorMeta* tensor, int back) {
  return tensor && back <= tensor->rank() ? tensor->strides.from_end(back) : 0;
}

Dims check_pairs(const Call& call, const TensorMeta& x1, const TensorMeta& x2) {
  const double p = call.attributes[kOrder];
  if (!(p >= 0)) refuse(Reason::kValue, "p is ", p, "; expected a value from 0 to infinity");
  if (call.attributes[kSquared] && p != 2)
    refuse(Reason::kValue, "p is ", p, "; expected 2, as squared is True");
  for (const TensorMeta* points : {&x1, &x2}) {
    if (points->rank() < 2) {
      refuse(Reason::kShape, points->name, " has shape ", points->shape,
             "; expected at least 2 dimensions (..., points, coordinates)");
    }
  }
  if (size_at(x1, 1) != size_at(x2, 1)) {
    refuse(Reason::kShape, x2.name, " has shape ", x2.shape, "; expected a last dimension of ",
           size_at(x1, 1), ", as in ", x1.name, " of shape ", x1.shape);
  }
  Dims shape;
  for (int back = greater(x1.rank(), x2.rank()); back > 2; --back) {
    const int64_t size1 = size_at(x1, back), size2 = size_at(x2, back);
    if (size1 != size2 && size1 != 1 && size2 != 1) {
      refuse(Reason::kShape, x2.name, " has shape ", x2.shape,
             "; expected batch dimensions that broadcast with ", x1.name, " of shape ", x1.shape);
    }
    shape.push_back(size1 == 1 ? size2 : size1);
  }
  shape.push_back(size_at(x1, 2));
  shape.push_back(size_at(x2, 2));
  return shape;
}

Problem start_problem(const Call& call, const TensorMeta& points, DType distance_dtype) {
  Problem problem;
  problem.dtype = points.dtype;
  problem.distance_dtype = distance_dtype;
  const double p = call.attributes[kOrder];
  problem.p = problem.dtype == DType::kFloat64 ? p : static_cast<float>(p);
  problem.norm = call.attributes[kSquared] ? Norm::kSquared : choose_norm(problem.p, problem.dtype);
  problem.panels.count = size_at(points, 1);
  problem.threads = 1;
  return problem;
}

int threads_for_pairs(const Call& call, double pairs, const TensorMeta& x1, const TensorMeta& x2) {
  const double per_pair = static_cast<double>(size_at(x1, 1)) + kPairOverhead;
  const auto values = static_cast<double>(element_count(x1.shape) + element_count(x2.shape));
  return threads_for(pairs * per_pair + values, lesser(kThreadGrain, 1.0 * call.cache_bytes),
                     call.threads);
}

Problem fold_problem(const Call& call, int x1_input, const TensorMeta& distances,
                     const TensorMeta* distance_grad) {
  const TensorMeta* point_sets = call.inputs + x1_input;
  Problem problem = start_problem(call, point_sets[0], distances.dtype);
  for (int side : kSides) {
    const TensorMeta& points = point_sets[side];
    const TensorMeta* gradient =
        distance_grad && call.outputs[side].present() ? &call.outputs[side] : nullptr;
    const auto axis = [&](int point_back, int pair_back) {
      const bool pairs_move = pair_back > 0;
      return Axis{size_at(points, point_back),
                  {{stride_at(&points, point_back), stride_at(gradient, point_back),
                    pairs_move ? stride_at(distance_grad, pair_back) : 0,
                    pairs_move ? stride_at(&distances, pair_back) : 0}}};
    };
    PointSet& set = problem.sides[side];
    set.input = x1_input + side;
    set.output = gradient ? side : kNotWanted;
    set.coordinate_strides = axis(1, 0).strides;
    for (int back = distances.rank(); back > 2; --back) {
      if (size_at(point_sets[0], back) != size_at(point_sets[1], back)) {
        set.points.append(axis(back, back));
      } else {
        // A pair's offset is the sum of both sides', so only one of them counts the batch.
        set.batches.append(axis(back, side == kRows ? back : 0));
      }
    }
    set.points.append(axis(2, side == kRows ? 2 : 1));
  }
  problem.threads = threads_for_pairs(call, static_cast<double>(element_count(distances.shape)),
                                      point_sets[0], point_sets[1]);
  return problem;
}

}  // namespace gradkit::pairs
