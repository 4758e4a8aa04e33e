// Seeded calls, most of them damaged. Each gives the right result or a clean refusal.
#include <cmath>
#include <cstdlib>

#include "aclnnop/aclnn_cdist.h"
#include "aclnnop/aclnn_cdist_backward.h"
#include "aclnnop/aclnn_swi_glu.h"
#include "aclnnop/aclnn_swi_glu_grad.h"
#include "aclnnop/aclnn_unfold_grad.h"
#include "problems.h"

namespace {

// Larger calls, which zero strides make possible, are planned and not run.
constexpr int64_t kMostElements = 100'000;

aclnnStatus plan_problem(const Problem& problem, const std::vector<aclTensor*>& t, uint64_t* size,
                         aclOpExecutor** executor) {
  switch (problem.op) {
    case Op::kGrouped:
      return aclnnGroupedBiasAddGradV2GetWorkspaceSize(
          t[0], t.size() == 3 ? t[1] : nullptr, problem.index_type, t.back(), size, executor);
    case Op::kSwiGlu:
      return aclnnSwiGluGetWorkspaceSize(t[0], problem.dim, t[1], size, executor);
    case Op::kSwiGluGrad:
      return aclnnSwiGluGradGetWorkspaceSize(t[0], t[1], problem.dim, t[2], size, executor);
    case Op::kUnfoldGrad: {
      aclIntArray* sizes =
          aclCreateIntArray(problem.input_sizes.data(), problem.input_sizes.size());
      const aclnnStatus status = aclnnUnfoldGradGetWorkspaceSize(
          t[0], sizes, problem.dim, problem.size, problem.step, t[1], size, executor);
      OK(aclDestroyIntArray(sizes));
      return status;
    }
    case Op::kCdist:
      return aclnnCdistGetWorkspaceSize(t[0], t[1], problem.p, 0, t[2], size, executor);
    default:
      return aclnnCdistBackwardGetWorkspaceSize(t[0], t[1], t[2], t[3], problem.p, t[4], size,
                                                executor);
  }
}

// Compares the output's elements with the formula, and puts their old values back in `block`.
void check_and_undo(const Problem& problem, Floats& block) {
  const Operand& out = problem.operands.back();
  // Accuracy is not promised for an extreme p.
  const bool promised = problem.op < Op::kCdist || problem.p <= 0 || std::isinf(problem.p) ||
                        (problem.p >= 0.1 && problem.p <= 1000);
  for (int64_t flat = 0; flat < out.count(); ++flat) {
    Sizes index = out.shape;
    for (int64_t rest = flat, axis = 0; axis < std::ssize(index); rest /= out.shape[axis++])
      index[axis] = rest % out.shape[axis];
    const int64_t position = out.position(index);
    const Expected expected = expected_at(problem, index);
    CHECK(!promised || std::abs(block[position] - expected.value) <= 3e-5 * expected.scale);
    block[position] = out.floats[position];
  }
}

enum Outcome { kRefused, kFailedLater, kOnlyPlanned, kComputed };

Outcome run_planned(const Problem& problem, uint64_t size, aclOpExecutor* executor) {
  constexpr decltype(&aclnnCdist) kSecondPhases[] = {
      aclnnGroupedBiasAddGradV2, aclnnSwiGlu, aclnnSwiGluGrad,
      aclnnUnfoldGrad,           aclnnCdist,  aclnnCdistBackward};
  bool small = true;
  for (const Operand& operand : problem.operands) {
    CHECK(operand.fits_its_block());
    small = small && operand.count() <= kMostElements;
  }
  CHECK(is_well_formed(problem));
  if (!small) {
    OK(aclDestroyAclOpExecutor(executor));
    return kOnlyPlanned;
  }
  void* workspace = allocate(size);
  OK(kSecondPhases[static_cast<int>(problem.op)](workspace, size, executor, nullptr));
  const bool bad_index =
      problem.op == Op::kGrouped && problem.operands.size() == 3 && !group_ends(problem);
  if (bad_index) REFUSED(aclrtSynchronizeStream(nullptr), kInvalid, "groupIdxOptional");
  OK(aclrtSynchronizeStream(nullptr));
  OK(aclrtFree(workspace));
  return bad_index ? kFailedLater : kComputed;
}

Outcome attempt(const Problem& problem) {
  std::vector<void*> blocks;
  std::vector<aclTensor*> tensors;
  for (const Operand& operand : problem.operands) {
    blocks.push_back(operand.dtype == ACL_FLOAT ? upload(operand.floats)
                                                : upload(operand.integers));
    tensors.push_back(
        view(blocks.back(), operand.shape, operand.strides, operand.offset, operand.dtype));
  }
  uint64_t size;
  aclOpExecutor* executor;
  const aclnnStatus status = plan_problem(problem, tensors, &size, &executor);
  if (status != ACLNN_SUCCESS) {
    const bool tiling = problem.op == Op::kUnfoldGrad && status == ACLNN_ERR_INNER_TILING_ERROR;
    REFUSED(tiling ? kInvalid : status, kInvalid, "GetWorkspaceSize: ");
  }
  const Outcome outcome = status == ACLNN_SUCCESS ? run_planned(problem, size, executor) : kRefused;

  for (size_t i = 0; i < blocks.size(); ++i) {
    Floats after = download(blocks[i], problem.operands[i].floats.size());
    if (outcome == kComputed && i + 1 == blocks.size()) check_and_undo(problem, after);
    CHECK(after == problem.operands[i].floats);
    OK(aclDestroyTensor(tensors[i]));
    OK(aclrtFree(blocks[i]));
  }
  return outcome;
}

// GRADKIT_PROPERTY_SEEDS asks for a longer run.
void try_seeds(Op op) {
  const char* asked = std::getenv("GRADKIT_PROPERTY_SEEDS");
  const int seeds = asked ? std::atoi(asked) : 3000;
  int damaged_outcomes[4] = {};
  for (int seed = 0; seed < seeds; ++seed) {
    current_seed = seed;
    const int faults = seed % 4;
    const Outcome outcome = attempt(random_problem(op, seed, faults));
    CHECK(faults > 0 || outcome == kComputed);
    damaged_outcomes[outcome] += faults > 0;
  }
  CHECK(damaged_outcomes[kRefused] > seeds / 4 && damaged_outcomes[kComputed] > seeds / 40);
  CHECK(op != Op::kGrouped || damaged_outcomes[kFailedLater] > seeds / 100);
}

}  // namespace

CASE(property, grouped) { try_seeds(Op::kGrouped); }
CASE(property, swiglu) { try_seeds(Op::kSwiGlu); }
CASE(property, swiglu_grad) { try_seeds(Op::kSwiGluGrad); }
CASE(property, unfold_grad) { try_seeds(Op::kUnfoldGrad); }
CASE(property, cdist) { try_seeds(Op::kCdist); }
CASE(property, cdist_backward) { try_seeds(Op::kCdistBackward); }
