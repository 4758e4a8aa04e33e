// Each mistake gets a status and a message, and changes nothing.
#include <sys/mman.h>

#include <cstring>
#include <thread>

#include "aclnnop/aclnn_swi_glu.h"
#include "fixtures.h"

namespace {

// The first phase of SwiGLU on `x`, which has shape (2, 4).
aclnnStatus plan_swiglu(const aclTensor* x, const aclTensor* out = view(allocate(16), {2, 2})) {
  uint64_t size;
  aclOpExecutor* executor;
  return aclnnSwiGluGetWorkspaceSize(x, -1, out, &size, &executor);
}

}  // namespace

CASE(misuse, executor_run_twice) {
  RowSums sums;
  OK(sums.run(nullptr));
  REFUSED(sums.run(nullptr), kInvalid, "aclnnGroupedBiasAddGrad: executor is 0x", "run already");
  REFUSED(aclSetAclOpExecutorRepeatable(sums.executor), kInvalid, "executor");
  REFUSED(aclDestroyAclOpExecutor(sums.executor), kInvalid, "executor");
  OK(aclrtSynchronizeStream(nullptr));
  CHECK(sums.result() == RowSums::kExpected);
}

CASE(misuse, executor_of_another_operator) {
  RowSums sums;
  REFUSED(aclnnSwiGlu(sums.workspace, sums.size, sums.executor, nullptr), kInvalid,
          "executor is for aclnnGroupedBiasAddGrad", "aclnnSwiGluGetWorkspaceSize");
  REFUSED(aclnnSwiGlu(nullptr, 0, nullptr, nullptr), kNull, "executor is null");
  OK(sums.run(nullptr));
}

CASE(misuse, bad_workspace) {
  RowSums sums;
  const auto run = [&](void* workspace, uint64_t size) {
    return aclnnGroupedBiasAddGrad(workspace, size, sums.executor, nullptr);
  };
  void* freed = allocate(sums.size);
  OK(aclrtFree(freed));
  REFUSED(run(nullptr, sums.size), kNull, "workspace is null");
  REFUSED(run(sums.workspace, sums.size - 1), kInvalid, "workspaceSize is", "at least");
  REFUSED(run(allocate(sums.size - 1), sums.size), kInvalid, "workspace covers bytes 0 to");
  REFUSED(run(static_cast<char*>(sums.workspace) + 1, sums.size), kInvalid, "bytes 1 to");
  REFUSED(run(sums.workspace, UINT64_MAX), kInvalid, "18446744073709551615");
  REFUSED(run(freed, sums.size), kInvalid, "workspace", "freed");
  OK(aclrtSynchronizeStream(nullptr));
  CHECK(sums.result() == RowSums::kUntouched);

  // A refusal does not use the executor up, and the workspace may start anywhere.
  OK(run(static_cast<char*>(allocate(sums.size + 1)) + 1, sums.size));
  OK(aclrtSynchronizeStream(nullptr));
  CHECK(sums.result() == RowSums::kExpected);
}

CASE(misuse, workspace_over_a_tensor) {
  RowSums sums;
  sums.out = allocate(sums.size + 16);
  sums.plan();
  sums.workspace = static_cast<char*>(sums.out) + 15;
  REFUSED(sums.run(nullptr), kInvalid, "workspace", "overlap out");
  sums.workspace = static_cast<char*>(sums.out) + 16;
  OK(sums.run(nullptr));
}

CASE(misuse, view_past_its_block) {
  auto* x = static_cast<float*>(allocate(32));
  OK(plan_swiglu(view(x, {2, 4})));
  REFUSED(plan_swiglu(view(allocate(31), {2, 4})), kInvalid, "x covers bytes 0 to 32",
          "of 31 bytes");
  REFUSED(plan_swiglu(view(x, {2, 4}, {}, 1)), kInvalid, "x covers bytes 4 to 36");
  REFUSED(plan_swiglu(view(x, {2, 4}, {}, -1)), kInvalid, "x covers bytes -4 to 28");
  REFUSED(plan_swiglu(view(x + 1, {2, 4})), kInvalid, "x covers bytes 4 to 36");
  REFUSED(plan_swiglu(view(x + 8, {2, 4})), kInvalid, "x covers bytes 32 to 64");
  OK(plan_swiglu(view(x + 1, {2, 4}, {}, -1)));
  REFUSED(plan_swiglu(view(x, {2, 4}, {5, 1})), kInvalid, "x covers bytes 0 to 36");
  OK(plan_swiglu(view(x, {2, 4}, {-4, -1}, 7)));
  REFUSED(plan_swiglu(view(x, {2, 4}, {-4, -1}, 6)), kInvalid, "x covers bytes -4 to 28");
  REFUSED(plan_swiglu(view(x, {2, 4}), view(allocate(15), {2, 2})), kInvalid, "out covers");
}

CASE(misuse, sizes_that_wrap_around) {
  void* x = allocate(32);
  constexpr int64_t kWrapsToZero = int64_t{1} << 62;
  for (int64_t huge : {kWrapsToZero, -kWrapsToZero, INT64_MAX, INT64_MIN}) {
    REFUSED(plan_swiglu(view(x, {2, 4}, {}, huge)), kInvalid, "x covers bytes");
    REFUSED(plan_swiglu(view(x, {2, 4}, {huge, 1})), kInvalid, "x has strides");
    REFUSED(plan_swiglu(view(x, {huge, 4})), kInvalid, "x has shape");
    OK(plan_swiglu(view(x, {1, 4}, {huge, 1}), view(allocate(8), {1, 2})));
  }
}

CASE(misuse, output_that_overlaps) {
  void* block = allocate(48);
  REFUSED(plan_swiglu(view(block, {2, 4}), view(block, {2, 2}, {}, 7)), kInvalid, "out overlaps x");
  REFUSED(plan_swiglu(view(block, {2, 4}), view(block, {2, 2}, {0, 1}, 8)), kInvalid, "itself");
  OK(plan_swiglu(view(block, {2, 4}), view(block, {2, 2}, {}, 8)));
}

CASE(misuse, pointers_to_nowhere) {
  void* unmapped = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  munmap(unmapped, 1);
  float host[8] = {};
  REFUSED(aclrtMemcpy(host, 4, unmapped, 4, ACL_MEMCPY_HOST_TO_HOST), kBadParam, "src covers");
  REFUSED(aclrtMemset(reinterpret_cast<void*>(64), 4, 0, 4), kBadParam, "ptr covers");
  REFUSED(plan_swiglu(view(reinterpret_cast<void*>(64), {2, 4})), kInvalid, "x covers");
  REFUSED(plan_swiglu(view(host, {2, 4}, {int64_t{1} << 50, 1})), kInvalid, "x covers");
  OK(plan_swiglu(view(host, {2, 4})));
}

CASE(misuse, copy_past_its_block) {
  char host[16] = "fifteen letters";
  auto* block = static_cast<char*>(allocate(8));
  OK(aclrtMemset(block, 8, 'x', 8));
  REFUSED(aclrtMemcpy(block, 16, host, 9, ACL_MEMCPY_HOST_TO_DEVICE), kBadParam,
          "dst covers bytes 0 to 9");
  REFUSED(aclrtMemcpy(host, 16, block + 1, 8, ACL_MEMCPY_DEVICE_TO_HOST), kBadParam,
          "src covers bytes 1 to 9");
  REFUSED(aclrtMemcpy(block, 7, host, 8, ACL_MEMCPY_HOST_TO_DEVICE), kBadParam, "count is 8",
          "destMax");
  REFUSED(aclrtMemcpy(block, SIZE_MAX, host, SIZE_MAX, ACL_MEMCPY_HOST_TO_DEVICE), kBadParam,
          "dst covers");
  REFUSED(aclrtMemcpyAsync(block, 16, host, 9, ACL_MEMCPY_HOST_TO_DEVICE, nullptr), kBadParam,
          "aclrtMemcpyAsync: dst covers");
  REFUSED(aclrtMemset(block, 16, 0, 9), kBadParam, "ptr covers bytes 0 to 9");
  REFUSED(aclrtMemset(block, 7, 0, 8), kBadParam, "count is 8", "maxCount");
  REFUSED(aclrtMemcpy(host, 16, block, 8, ACL_MEMCPY_HOST_TO_DEVICE), kBadParam, "dst",
          "device memory", "kind is ACL_MEMCPY_HOST_TO_DEVICE");
  REFUSED(aclrtMemcpy(block, 8, host, 8, ACL_MEMCPY_DEVICE_TO_DEVICE), kBadParam, "src",
          "device memory", "kind is ACL_MEMCPY_DEVICE_TO_DEVICE");
  REFUSED(aclrtMemcpy(block, 8, host, 8, aclrtMemcpyKind{8}), kBadParam, "kind is 8");
  REFUSED(aclrtMemcpy(block, 8, nullptr, 8, ACL_MEMCPY_HOST_TO_DEVICE), kBadParam, "src is null");
  void* pinned;
  OK(aclrtMallocHost(&pinned, 4));
  REFUSED(aclrtMemcpy(pinned, 8, block, 8, ACL_MEMCPY_DEVICE_TO_HOST), kBadParam,
          "aclrtMallocHost block of 4");

  OK(aclrtSynchronizeDevice());
  OK(aclrtMemcpy(host, 16, block, 8, ACL_MEMCPY_DEVICE_TO_HOST));
  CHECK(std::strcmp(host, "xxxxxxxxletters") == 0);
}

CASE(misuse, bad_free) {
  int on_stack;
  void *block = allocate(64), *pinned;
  OK(aclrtMallocHost(&pinned, 64));
  REFUSED(aclrtFree(&on_stack), kBadParam, "devPtr is 0x", "never allocated");
  REFUSED(aclrtFree(static_cast<char*>(block) + 8), kBadParam, "not the start");
  REFUSED(aclrtFree(pinned), kBadParam, "came from aclrtMallocHost");
  REFUSED(aclrtFreeHost(block), kBadParam, "came from aclrtMalloc;");
  OK(aclrtFree(block));
  OK(aclrtFreeHost(pinned));
  REFUSED(aclrtFree(block), kBadParam, "already been freed");
  REFUSED(aclrtFreeHost(pinned), kBadParam, "already been freed");
  OK(aclrtFree(nullptr));
}

CASE(misuse, stale_pointer_never_names_a_newer_block) {
  for (size_t size : {size_t{32}, size_t{1} << 20}) {
    void* stale = allocate(size);
    OK(aclrtFree(stale));
    for (int i = 0; i < 200; ++i) {
      void* newer = allocate(size);
      REFUSED(aclrtFree(stale), kBadParam, "already been freed");
      REFUSED(aclrtMemset(stale, 4, 0, 4), kBadParam, "freed");
      REFUSED(plan_swiglu(view(stale, {2, 4})), kInvalid, "x is in a block that has been freed");
      OK(aclrtFree(newer));
    }
  }
}

CASE(misuse, block_freed_between_the_phases) {
  RowSums sums;
  aclTensor* tensor = view(sums.rows, {2, 4}, {2, 1});
  OK(aclrtFree(sums.rows));
  // Long enough for the address to be given out again.
  for (int i = 0; i < 2000; ++i) {
    void* newer = allocate(24);
    REFUSED(sums.run(nullptr), kInvalid, "gradY is in a block that has been freed");
    REFUSED(plan_swiglu(tensor, view(sums.out, {2, 2})), kInvalid, "freed");
    OK(aclrtFree(newer));
  }
  CHECK(sums.result() == RowSums::kUntouched);
  OK(aclDestroyAclOpExecutor(sums.executor));
}

CASE(misuse, destroyed_stream) {
  RowSums sums;
  const aclrtStream stream = new_stream();
  const aclrtEvent event = new_event();
  OK(aclrtDestroyStream(stream));
  const aclrtStream newer = new_stream();
  REFUSED(sums.run(stream), kInvalid, "stream is 0x", "destroyed");
  REFUSED(aclrtSynchronizeStream(stream), kBadParam, "aclrtSynchronizeStream: stream is 0x");
  REFUSED(aclrtDestroyStream(stream), kBadParam, "aclrtDestroyStream: stream is 0x");
  REFUSED(aclrtRecordEvent(event, stream), kBadParam, "aclrtRecordEvent: stream is 0x");
  REFUSED(aclrtStreamWaitEvent(stream, event), kBadParam, "aclrtStreamWaitEvent: stream is 0x");
  REFUSED(aclrtMemcpyAsync(sums.out, 4, sums.rows, 4, ACL_MEMCPY_DEVICE_TO_DEVICE, stream),
          kBadParam, "aclrtMemcpyAsync: stream is 0x");
  REFUSED(aclrtDestroyStream(nullptr), kBadParam, "default stream");
  OK(sums.run(newer));
}

CASE(misuse, stale_and_foreign_handles) {
  void* x = allocate(32);
  aclTensor* tensor = view(x, {2, 4});
  aclIntArray* array = aclCreateIntArray(nullptr, 0);
  aclrtEvent event = new_event();
  OK(aclDestroyTensor(tensor));
  OK(aclDestroyIntArray(array));
  OK(aclrtDestroyEvent(event));
  CHECK(view(x, {2, 4}) != tensor && aclCreateIntArray(nullptr, 0) != array &&
        new_event() != event);

  float ms;
  for (void* bad : std::initializer_list<void*>{tensor, array, event, x, &ms, new_stream()}) {
    REFUSED(plan_swiglu(static_cast<aclTensor*>(bad)), kInvalid, "x is 0x", "not live");
    REFUSED(aclDestroyTensor(static_cast<aclTensor*>(bad)), kInvalid, "tensor is 0x");
    REFUSED(aclDestroyIntArray(static_cast<aclIntArray*>(bad)), kInvalid, "array is 0x");
    REFUSED(aclnnSwiGlu(nullptr, 0, static_cast<aclOpExecutor*>(bad), nullptr), kInvalid,
            "executor is 0x");
    REFUSED(aclrtDestroyEvent(bad), kBadParam, "aclrtDestroyEvent: event is 0x");
    REFUSED(aclrtRecordEvent(bad, nullptr), kBadParam, "aclrtRecordEvent: event is 0x");
    REFUSED(aclrtSynchronizeEvent(bad), kBadParam, "aclrtSynchronizeEvent: event is 0x");
    REFUSED(aclrtStreamWaitEvent(nullptr, bad), kBadParam, "aclrtStreamWaitEvent: event is 0x");
    REFUSED(aclrtEventElapsedTime(&ms, bad, bad), kBadParam, "start is 0x");
  }
}

CASE(misuse, bad_runtime_arguments) {
  void* block = &block;
  REFUSED(aclrtMalloc(nullptr, 4, ACL_MEM_MALLOC_HUGE_FIRST), kBadParam, "devPtr is null");
  REFUSED(aclrtMalloc(&block, 4, aclrtMemMallocPolicy{8}), kBadParam, "policy is 8");
  CHECK(block == nullptr);
  REFUSED(aclrtMallocHost(nullptr, 4), kBadParam, "ptr is null");
  REFUSED(aclrtCreateStream(nullptr), kBadParam, "stream is null");
  REFUSED(aclrtCreateEvent(nullptr), kBadParam, "event is null");
  REFUSED(aclrtSynchronizeEvent(nullptr), kBadParam, "event is null");
  REFUSED(aclrtQueryEventStatus(new_event(), nullptr), kBadParam, "status is null");
  REFUSED(aclrtEventElapsedTime(nullptr, new_event(), new_event()), kBadParam, "ms is null");
  REFUSED(aclrtGetDeviceCount(nullptr), kBadParam, "count is null");
  REFUSED(aclrtSetDevice(1), kBadParam, "deviceId is 1");
  REFUSED(aclrtResetDevice(-1), kBadParam, "deviceId is -1");
  REFUSED(aclrtResetDevice(0), kBadParam, "aclrtSetDevice");
  REFUSED(aclFinalize(), kBadParam, "aclInit");
  REFUSED(aclSetAclOpExecutorRepeatable(nullptr), kNull, "executor is null");
  REFUSED(aclDestroyAclOpExecutor(nullptr), kNull, "executor is null");

  const int64_t one = 1;
  const auto created = [&](const int64_t* dims, uint64_t rank) {
    return aclCreateTensor(dims, rank, ACL_FLOAT, nullptr, 0, ACL_FORMAT_ND, dims, rank, nullptr) !=
           nullptr;
  };
  REFUSED(created(nullptr, 1), false, "viewDims is null");
  REFUSED(created(&one, 65), false, "viewDimsNum is 65");
  REFUSED(aclCreateIntArray(nullptr, 1) != nullptr, false, "value is null");
  REFUSED(aclCreateIntArray(&one, UINT64_MAX) != nullptr, false, "size is 18446744073709551615");
}

CASE(misuse, each_thread_has_its_own_message) {
  CHECK(aclGetRecentErrMsg() == nullptr);
  REFUSED(aclrtSetDevice(7), kBadParam, "deviceId is 7");
  std::thread([] {
    CHECK(aclGetRecentErrMsg() == nullptr);
    REFUSED(aclrtSetDevice(8), kBadParam, "deviceId is 8");
  }).join();
  REFUSED(aclrtSetDevice(0), ACL_SUCCESS, "deviceId is 7");
}
