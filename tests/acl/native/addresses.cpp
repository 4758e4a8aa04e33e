// Planning once, and giving the addresses before each run.
#include <thread>

#include "aclnnop/aclnn_swi_glu_grad.h"
#include "aclnnop/aclnn_unfold_grad.h"
#include "fixtures.h"

namespace {

// Sums the columns of a (2, 2) into a (1, 2), planned on no memory.
struct LateSums {
  LateSums() {
    OK(aclnnGroupedBiasAddGradGetWorkspaceSize(rows, nullptr, out, &size, &executor));
    OK(aclSetAclOpExecutorRepeatable(executor));
    workspace = allocate(size);
  }
  aclnnStatus run(aclrtStream stream = nullptr) const {
    return aclnnGroupedBiasAddGrad(workspace, size, executor, stream);
  }
  void set(void* from, void* to) const {
    OK(aclSetInputTensorAddr(executor, 0, rows, from));
    OK(aclSetOutputTensorAddr(executor, 0, out, to));
  }
  Floats finish(void* to) const {
    OK(run());
    OK(aclrtSynchronizeStream(nullptr));
    return download(to, 2);
  }

  aclTensor* rows = view(nullptr, {1, 2, 2});
  aclTensor* out = view(nullptr, {1, 2});
  uint64_t size;
  aclOpExecutor* executor;
  void* workspace;
};

using Setter = aclnnStatus (*)(aclOpExecutor*, size_t, aclTensor*, void*);
const Setter kSetters[] = {aclSetInputTensorAddr, aclSetOutputTensorAddr, aclSetTensorAddr,
                           AclSetInputTensorAddr, AclSetOutputTensorAddr, AclSetTensorAddr};

}  // namespace

CASE(addresses, each_setter_counts_its_own_tensors) {
  for (const Setter* set : {kSetters, kSetters + 3}) {
    RowSums sums;
    aclTensor *rows = view(nullptr, {3, 2}), *ends = view(nullptr, {2}, {}, 0, ACL_INT64),
              *out = view(nullptr, {2, 2});
    OK(aclnnGroupedBiasAddGradGetWorkspaceSize(rows, ends, out, &sums.size, &sums.executor));
    OK(aclSetAclOpExecutorRepeatable(sums.executor));
    REFUSED(sums.run(nullptr), kNull, "gradY has null data");
    OK(set[0](sums.executor, 0, rows, sums.rows));
    REFUSED(sums.run(nullptr), kNull, "groupIdxOptional has null data");
    OK(set[0](sums.executor, 1, ends, sums.ends));
    REFUSED(sums.run(nullptr), kNull, "out has null data");
    OK(set[1](sums.executor, 0, out, sums.out));
    OK(sums.run(nullptr));

    void* other = allocate(16);
    OK(set[2](sums.executor, 0, rows, upload(Floats{10, 20, 30, 40, 50, 60})));
    OK(set[2](sums.executor, 1, ends, upload(Sizes{2, 3})));
    OK(set[2](sums.executor, 2, out, other));
    OK(sums.run(nullptr));
    OK(aclrtSynchronizeStream(nullptr));
    CHECK(sums.result() == RowSums::kExpected && download(other, 4) == Floats({40, 60, 50, 60}));

    REFUSED(set[0](sums.executor, 2, out, other), kInvalid,
            "index is 2; expected 0 for gradY, 1 for groupIdxOptional");
    REFUSED(set[1](sums.executor, 1, out, other), kInvalid, "index is 1; expected 0 for out");
    REFUSED(set[2](sums.executor, 3, out, other), kInvalid, "index is 3", "2 for out");
    REFUSED(set[2](sums.executor, SIZE_MAX, out, other), kInvalid, "index is");
    REFUSED(set[2](sums.executor, 0, out, other), kInvalid, "tensor is ACL_FLOAT (2, 2)",
            "expected ACL_FLOAT (3, 2), as gradY was");
  }
}

CASE(addresses, an_absent_input_may_be_counted_or_not) {
  LateSums sums;
  OK(aclSetTensorAddr(sums.executor, 0, sums.rows, upload(Floats{1, 2, 3, 4})));
  for (size_t index : {1, 2}) {
    void* out = allocate(8);
    OK(aclSetTensorAddr(sums.executor, index, sums.out, out));
    CHECK(sums.finish(out) == Floats({4, 6}));
  }
  REFUSED(aclSetInputTensorAddr(sums.executor, 1, sums.out, allocate(8)), kInvalid, "index is 1");
  REFUSED(aclSetTensorAddr(sums.executor, 3, sums.out, allocate(8)), kInvalid, "index is 3");
}

CASE(addresses, a_queued_run_keeps_its_own) {
  LateSums sums;
  const aclrtStream stream = new_stream();
  Gate gate(stream);
  std::vector<void*> outs;
  for (float i = 0; i < 6; ++i) {
    void* rows = upload(Floats{i, 0, i, 1});
    outs.push_back(allocate(8));
    if (outs.size() % 2) {
      sums.set(rows, outs.back());
    } else {
      OK(aclSetRawTensorAddr(sums.rows, rows));
      OK(aclSetRawTensorAddr(sums.out, outs.back()));
    }
    OK(sums.run(stream));
  }
  OK(aclDestroyTensor(sums.rows));
  OK(aclDestroyTensor(sums.out));
  OK(aclDestroyAclOpExecutor(sums.executor));
  gate.open();
  OK(aclrtSynchronizeStream(stream));
  for (int i = 0; i < 6; ++i) CHECK(download(outs[i], 2) == Floats({2.f * i, 1}));
}

CASE(addresses, only_a_raw_address_reaches_other_executors) {
  LateSums first, second;
  second.rows = first.rows;
  OK(aclnnGroupedBiasAddGradGetWorkspaceSize(second.rows, nullptr, second.out, &second.size,
                                             &second.executor));
  OK(aclSetAclOpExecutorRepeatable(second.executor));
  void* out = allocate(8);
  first.set(upload(Floats{1, 1, 1, 1}), out);
  second.set(upload(Floats{2, 2, 2, 2}), out);
  CHECK(first.finish(out) == Floats({2, 2}) && second.finish(out) == Floats({4, 4}));
  OK(aclSetRawTensorAddr(first.rows, upload(Floats{3, 3, 3, 3})));
  CHECK(first.finish(out) == Floats({6, 6}) && second.finish(out) == Floats({6, 6}));

  // A later first phase sees the tensor's latest address, whoever gave it.
  first.set(upload(Floats{4, 4, 4, 4}), out);
  CHECK(second.finish(out) == Floats({6, 6}));
  OK(aclnnGroupedBiasAddGradGetWorkspaceSize(second.rows, nullptr, second.out, &second.size,
                                             &second.executor));
  CHECK(second.finish(out) == Floats({8, 8}));
}

CASE(addresses, offset_strides_and_another_handle) {
  LateSums sums;
  sums.rows = view(nullptr, {1, 2, 2}, {0, 1, 3}, 1);
  OK(aclnnGroupedBiasAddGradGetWorkspaceSize(sums.rows, nullptr, sums.out, &sums.size,
                                             &sums.executor));
  OK(aclSetAclOpExecutorRepeatable(sums.executor));
  sums.workspace = allocate(sums.size);
  void *rows = upload(Floats{1, 2, 4, 8, 16, 32}), *out = allocate(8);
  sums.set(rows, out);
  CHECK(sums.finish(out) == Floats({6, 48}));
  OK(aclDestroyTensor(sums.rows));
  REFUSED(aclSetTensorAddr(sums.executor, 0, sums.rows, rows), kInvalid, "tensor is 0x",
          "not live");
  REFUSED(aclSetTensorAddr(sums.executor, 0, view(nullptr, {1, 2, 2}), rows), kInvalid,
          "byte strides (0, 8, 4); expected (0, 4, 12)");
  REFUSED(
      aclSetTensorAddr(sums.executor, 0, view(nullptr, {1, 2, 2}, {0, 1, 3}, 0, ACL_BF16), rows),
      kInvalid, "tensor is ACL_BF16");
  OK(aclSetTensorAddr(sums.executor, 0, view(nullptr, {1, 2, 2}, {0, 1, 3}), rows));
  CHECK(sums.finish(out) == Floats({3, 24}));
}

CASE(addresses, a_bad_one_changes_nothing) {
  LateSums sums;
  void *rows = upload(Floats{1, 2, 3, 4}), *out = allocate(8), *freed = allocate(16);
  OK(aclrtFree(freed));
  sums.set(rows, out);
  const auto set_rows = [&](void* data) {
    return aclSetInputTensorAddr(sums.executor, 0, sums.rows, data);
  };
  REFUSED(set_rows(allocate(15)), kInvalid, "gradY covers bytes 0 to 16", "of 15 bytes");
  REFUSED(set_rows(static_cast<char*>(rows) + 4), kInvalid, "gradY covers bytes 4 to 20");
  REFUSED(set_rows(freed), kInvalid, "gradY is in a block that has been freed");
  REFUSED(set_rows(reinterpret_cast<void*>(64)), kInvalid, "gradY covers 16 bytes at 0x40");
  REFUSED(aclSetOutputTensorAddr(sums.executor, 0, sums.out, allocate(7)), kInvalid, "out covers");
  CHECK(sums.finish(out) == Floats({4, 6}));

  // The block that was planned on may go, but not the one in use.
  void* newer = upload(Floats{5, 6, 7, 8});
  OK(aclrtFree(rows));
  REFUSED(sums.run(), kInvalid, "gradY is in a block that has been freed");
  OK(set_rows(newer));
  CHECK(sums.finish(out) == Floats({12, 14}));

  // A raw address is judged when it is used, however often that is tried.
  OK(aclSetRawTensorAddr(sums.rows, allocate(15)));
  for (int i = 0; i < 2; ++i) REFUSED(sums.run(), kInvalid, "gradY covers bytes 0 to 16");
  aclOpExecutor* another;
  uint64_t size;
  REFUSED(aclnnGroupedBiasAddGradGetWorkspaceSize(sums.rows, nullptr, sums.out, &size, &another),
          kInvalid, "gradY covers");
  OK(set_rows(newer));
  CHECK(sums.finish(out) == Floats({12, 14}));
}

CASE(addresses, overlaps_are_judged_at_the_run) {
  LateSums sums;
  void *ping = upload(Floats{1, 2, 3, 4}), *pong = upload(Floats{0, 0, 10, 20});
  sums.set(ping, pong);
  CHECK(sums.finish(pong) == Floats({4, 6}));
  OK(aclSetInputTensorAddr(sums.executor, 0, sums.rows, pong));
  for (int i = 0; i < 2; ++i) REFUSED(sums.run(), kInvalid, "out overlaps gradY");
  OK(aclSetOutputTensorAddr(sums.executor, 0, sums.out, ping));
  CHECK(sums.finish(ping) == Floats({14, 26}));
  OK(aclSetRawTensorAddr(sums.out, static_cast<char*>(pong) + 8));
  REFUSED(sums.run(), kInvalid, "out overlaps gradY");

  RowSums indexed;
  OK(aclSetOutputTensorAddr(indexed.executor, 0, view(nullptr, {2, 2}), indexed.workspace));
  REFUSED(indexed.run(nullptr), kInvalid, "workspace", "overlap out");
}

CASE(addresses, in_place_and_empty_tensors) {
  uint64_t size;
  aclOpExecutor* executor;
  aclTensor* x = view(nullptr, {2});
  OK(aclnnSwiGluGradGetWorkspaceSize(view(upload(Floats{3}), {1}), x, 0, x, &size, &executor));
  void* data = upload(Floats{0, 4});
  OK(aclSetRawTensorAddr(x, data));
  OK(aclnnSwiGluGrad(allocate(size), size, executor, nullptr));
  OK(aclrtSynchronizeStream(nullptr));
  CHECK(download(data, 2) == Floats({6, 0}));

  const Sizes sizes{0, 4};
  OK(aclnnUnfoldGradGetWorkspaceSize(view(nullptr, {0, 3, 2}), aclCreateIntArray(sizes.data(), 2),
                                     1, 2, 1, view(nullptr, sizes), &size, &executor));
  OK(aclnnUnfoldGrad(allocate(size), size, executor, nullptr));
}

CASE(addresses, null_and_stale_arguments) {
  LateSums sums, gone;
  void* data = allocate(16);
  OK(aclDestroyAclOpExecutor(gone.executor));
  OK(aclDestroyTensor(gone.rows));
  for (Setter set : kSetters) {
    REFUSED(set(nullptr, 0, sums.rows, data), ACLNN_ERR_INNER_NULLPTR,
            "TensorAddr: executor is null");
    REFUSED(set(sums.executor, 0, nullptr, data), ACLNN_ERR_INNER_NULLPTR, "tensor is null");
    REFUSED(set(sums.executor, 0, sums.rows, nullptr), ACLNN_ERR_INNER_NULLPTR, "addr is null");
    REFUSED(set(gone.executor, 0, sums.rows, data), kInvalid, "executor is 0x");
    REFUSED(set(sums.executor, 0, gone.rows, data), kInvalid, "tensor is 0x");
  }
  REFUSED(aclSetRawTensorAddr(nullptr, data), ACLNN_ERR_INNER_NULLPTR, "tensor is null");
  REFUSED(aclSetRawTensorAddr(sums.rows, nullptr), ACLNN_ERR_INNER_NULLPTR, "addr is null");
  REFUSED(aclSetRawTensorAddr(gone.rows, data), kInvalid, "tensor is 0x");
}

CASE(addresses, changed_by_one_thread_while_another_runs) {
  LateSums sums;
  void *choices[] = {upload(Floats{1, 1, 1, 1}), upload(Floats{2, 2, 2, 2})}, *out = allocate(8);
  sums.set(choices[0], out);
  std::thread changer([&] {
    for (int i = 0; i < 500; ++i) {
      OK(aclSetRawTensorAddr(sums.rows, choices[1]));
      OK(aclSetTensorAddr(sums.executor, 0, sums.rows, choices[0]));
    }
  });
  for (int i = 0; i < 200; ++i) {
    const Floats result = sums.finish(out);
    CHECK(result == Floats({2, 2}) || result == Floats({4, 4}));
    uint64_t size;
    aclOpExecutor* executor;
    OK(aclnnGroupedBiasAddGradGetWorkspaceSize(sums.rows, nullptr, sums.out, &size, &executor));
    OK(aclDestroyAclOpExecutor(executor));
  }
  changer.join();
}
