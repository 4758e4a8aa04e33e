// Finalising, starting again, exit and fork.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "aclnnop/aclnn_cdist.h"
#include "fixtures.h"

namespace {

// Each of the `calls` takes the distances between two sets of `points`, and uses every thread.
void queue_distances(aclrtStream stream, int64_t points, int64_t coordinates, int calls) {
  void* row = upload(Floats(coordinates, 1));
  void* zeros = upload(Floats(coordinates, 0));
  uint64_t size;
  aclOpExecutor* executor;
  OK(aclnnCdistGetWorkspaceSize(
      view(row, {points, coordinates}, {0, 1}), view(zeros, {points, coordinates}, {0, 1}), 1.7f, 0,
      view(allocate(4 * points * points), {points, points}), &size, &executor));
  OK(aclSetAclOpExecutorRepeatable(executor));
  void* workspace = allocate(size);
  for (int i = 0; i < calls; ++i) OK(aclnnCdist(workspace, size, executor, stream));
}

void check_sums_on(aclrtStream stream) {
  RowSums sums;
  OK(sums.run(stream));
  OK(aclrtSynchronizeStream(stream));
  CHECK(sums.result() == RowSums::kExpected);
}

void in_forked_child(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    body();
    _exit(0);
  }
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

void skip_unless_children_may_start_threads() {
  if (kThreadSanitizer || kAddressSanitizer)
    skip("the sanitizers' own locks do not survive this fork");
}

// Constructed before main, so destroyed after everything that main sets up.
struct LastCall {
  void (*call)() = nullptr;
  ~LastCall() {
    if (call) call();
  }
} last_call;

}  // namespace

CASE(lifetime, finalise_and_start_again) {
  for (int round = 0; round < 3; ++round) {
    uint32_t devices = 0;
    OK(aclInit(nullptr));
    OK(aclrtGetDeviceCount(&devices));
    CHECK(devices == 1);
    OK(aclrtSetDevice(0));
    RowSums sums;
    OK(aclSetAclOpExecutorRepeatable(sums.executor));
    const aclrtStream stream = new_stream();
    float* host;
    OK(aclrtMallocHost(reinterpret_cast<void**>(&host), 16));
    check_sums_on(nullptr);
    Gate gate(stream);
    OK(sums.run(stream));
    OK(aclrtMemcpyAsync(host, 16, sums.out, 16, ACL_MEMCPY_DEVICE_TO_HOST, stream));
    gate.check_blocks([&] { OK(round % 2 ? aclrtResetDevice(0) : aclFinalize()); });
    if (round % 2) OK(aclFinalize());

    CHECK(Floats(host, host + 4) == RowSums::kExpected);
    REFUSED(aclrtSynchronizeStream(stream), kBadParam, "not live");
    REFUSED(aclrtFree(sums.out), kBadParam, "already been freed");
    REFUSED(sums.run(nullptr), kInvalid, "freed");
    OK(aclDestroyAclOpExecutor(sums.executor));
    OK(aclrtFreeHost(host));
  }
}

CASE(lifetime, only_the_last_user_resets_the_device) {
  const aclrtStream stream = new_stream();
  for (int user = 0; user < 2; ++user) {
    OK(aclInit(nullptr));
    OK(aclrtSetDevice(0));
  }
  OK(aclrtResetDevice(0));
  OK(aclFinalize());
  check_sums_on(stream);
}

CASE(lifetime, exit_with_work_queued) {
  // Hours of work, so a process that finished it would be ended for its time.
  const aclrtStream first = new_stream(), second = new_stream();
  const aclrtEvent event = new_event();
  queue_distances(first, 2048, 4096, 4000);
  OK(aclrtRecordEvent(event, first));
  OK(aclrtStreamWaitEvent(second, event));
  queue_distances(second, 8, 8, 1);
  queue_distances(nullptr, 2048, 4096, 4000);
  nap(20);
  CHECK(!is_complete(event));
}

CASE(lifetime, exit_while_another_thread_waits) {
  queue_distances(nullptr, 2048, 4096, 4000);
  std::thread([] {
    aclrtSynchronizeDevice();
    for (;;) pause();
  }).detach();
  nap(20);
}

CASE(lifetime, calls_from_a_static_destructor) {
  static const RowSums& sums = *new RowSums;
  REFUSED(aclrtSetDevice(1), kBadParam, "deviceId");
  OK(sums.run(nullptr));
  last_call.call = [] {
    OK(aclrtSynchronizeStream(nullptr));
    CHECK(sums.result() == Floats({1, 2, 8, 10}));
    REFUSED(aclrtSetDevice(2), kBadParam, "deviceId is 2");
    sums.free_blocks();
  };
}

CASE(fork, child_inherits_finished_work_and_working_streams) {
  skip_unless_children_may_start_threads();
  const aclrtStream stream = new_stream();
  queue_distances(nullptr, 256, 64, 1);
  OK(aclrtSynchronizeDevice());
  queue_distances(stream, 256, 64, 3);
  RowSums sums;
  OK(sums.run(stream));
  in_forked_child([&] {
    CHECK(sums.result() == RowSums::kExpected);
    for (aclrtStream used : {aclrtStream{}, stream, new_stream()}) {
      const aclrtEvent done = new_event();
      queue_distances(used, 256, 64, 1);
      OK(aclrtRecordEvent(done, used));
      while (!is_complete(done)) nap(1);
      queue_distances(used, 256, 64, 1);
      check_sums_on(used);
    }
    OK(aclrtDestroyStream(stream));
    std::exit(0);
  });
  check_sums_on(stream);
}

CASE(fork, while_other_threads_make_calls) {
  skip_unless_children_may_start_threads();
  std::atomic<bool> stop{false};
  const auto churn = [&] {
    while (!stop) {
      const aclrtStream stream = new_stream();
      RowSums sums;
      OK(sums.run(stream));
      OK(aclrtDestroyStream(stream));
      sums.free_blocks();
    }
  };
  std::thread first(churn), second(churn);
  for (int i = 0; i < 20; ++i) {
    in_forked_child([] {
      OK(aclInit(nullptr));
      check_sums_on(nullptr);
      OK(aclFinalize());
    });
  }
  stop = true;
  first.join();
  second.join();
}
