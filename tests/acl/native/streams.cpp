// Order, events, failures that come late, and several host threads.
#include <atomic>
#include <cstdlib>
#include <thread>

#include "fixtures.h"

namespace {

void on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::thread> threads;
  for (int index = 0; index < count; ++index) threads.emplace_back(body, index);
  for (std::thread& thread : threads) thread.join();
}

aclError copy_on(aclrtStream stream, void* to, const void* from, size_t bytes) {
  return aclrtMemcpyAsync(to, bytes, from, bytes, ACL_MEMCPY_DEVICE_TO_DEVICE, stream);
}

}  // namespace

CASE(streams, are_asynchronous_and_in_order) {
  for (aclrtStream stream : {aclrtStream{}, new_stream()}) {
    RowSums sums;
    store(sums.ends, Sizes{-5, -5});
    void *ends = upload(Sizes{1, 3}), *copied = upload(RowSums::kUntouched);
    Gate gate(stream);
    OK(copy_on(stream, sums.ends, ends, 16));
    OK(sums.run(stream));
    OK(copy_on(stream, copied, sums.out, 16));
    CHECK(sums.result() == RowSums::kUntouched);
    gate.check_blocks([&] { OK(aclrtSynchronizeStream(stream)); });
    CHECK(download(copied, 4) == RowSums::kExpected);
  }
}

CASE(streams, run_with_nobody_waiting) {
  RowSums sums;
  const aclrtEvent done = new_event();
  OK(sums.run(nullptr));
  OK(aclrtRecordEvent(done, nullptr));
  while (!is_complete(done)) nap(1);
  CHECK(sums.result() == RowSums::kExpected);
}

CASE(streams, carry_on_after_a_waiting_caller_leaves) {
  constexpr size_t kBytes = 16 << 20;
  void *from = allocate(kBytes), *to = allocate(kBytes);
  const aclrtEvent copied = new_event(), done = new_event();
  for (int round = 0; round < 5; ++round) {
    OK(copy_on(nullptr, to, from, kBytes));
    OK(aclrtRecordEvent(copied, nullptr));
    OK(copy_on(nullptr, to, from, 1));
    OK(aclrtRecordEvent(done, nullptr));
    OK(aclrtSynchronizeEvent(copied));
    while (!is_complete(done)) nap(1);
  }
}

CASE(streams, do_not_wait_for_one_another) {
  RowSums sums;
  const aclrtStream stream = new_stream();
  Gate gate(nullptr);
  OK(sums.run(stream));
  OK(aclrtSynchronizeStream(stream));
  CHECK(sums.result() == RowSums::kExpected);
  gate.check_blocks([] { OK(aclrtSynchronizeDevice()); });
}

CASE(streams, two_ordered_by_an_event) {
  RowSums sums;
  void* copied = upload(RowSums::kUntouched);
  const aclrtStream producer = new_stream(), consumer = new_stream();
  const aclrtEvent summed = new_event();
  Gate gate(producer);
  OK(sums.run(producer));
  OK(aclrtRecordEvent(summed, producer));
  OK(aclrtStreamWaitEvent(consumer, summed));
  OK(copy_on(consumer, copied, sums.out, 16));
  CHECK(!is_complete(summed));
  // The wait is for the recording that it saw.
  OK(aclrtRecordEvent(summed, nullptr));
  CHECK(is_complete(summed));
  OK(aclrtDestroyEvent(summed));
  gate.check_blocks([&] { OK(aclrtSynchronizeStream(consumer)); });
  CHECK(download(copied, 4) == RowSums::kExpected);
}

CASE(streams, events_tell_the_time) {
  const aclrtStream stream = new_stream();
  const aclrtEvent start = new_event(), end = new_event();
  float ms = 0, backwards = 0;
  OK(aclrtSynchronizeEvent(start));
  OK(aclrtStreamWaitEvent(stream, start));
  REFUSED(aclrtEventElapsedTime(&ms, start, end), kBadParam, "start", "not been recorded");
  OK(aclrtRecordEvent(start, stream));
  Gate gate(stream);
  OK(aclrtRecordEvent(end, stream));
  REFUSED(aclrtEventElapsedTime(&ms, start, end), kBadParam, "end", "not been reached");
  gate.check_blocks([&] { OK(aclrtSynchronizeEvent(end)); });
  OK(aclrtDestroyStream(stream));
  OK(aclrtEventElapsedTime(&ms, start, end));
  OK(aclrtEventElapsedTime(&backwards, end, start));
  // The gate stays closed for 50 ms, and the test is ended after 300 s.
  CHECK(ms >= 50 && ms < 300'000 && backwards == -ms);
}

CASE(streams, failure_reaches_the_thread_that_synchronises) {
  RowSums bad, good;
  store(bad.ends, Sizes{2, 1});
  const aclrtStream stream = new_stream();
  const aclrtEvent before = new_event(), after = new_event();
  OK(aclrtRecordEvent(before, stream));
  OK(bad.run(stream));
  OK(good.run(stream));
  OK(aclrtRecordEvent(after, stream));
  while (!is_complete(after)) nap(1);
  OK(aclrtSynchronizeStream(nullptr));
  OK(aclrtSynchronizeEvent(before));
  OK(aclrtFree(allocate(1)));
  std::thread([&] {
    REFUSED(aclrtSynchronizeEvent(after), kInvalid, "groupIdxOptional[1] is 1");
    REFUSED(aclrtSynchronizeStream(stream), kInvalid,
            "aclrtSynchronizeStream: aclnnGroupedBiasAddGrad failed", "groupIdxOptional[1] is 1");
  }).join();
  CHECK(aclGetRecentErrMsg() == nullptr);
  OK(aclrtSynchronizeStream(stream));
  OK(aclrtSynchronizeEvent(after));
  CHECK(bad.result() == RowSums::kUntouched && good.result() == RowSums::kExpected);
}

CASE(streams, no_failure_is_lost) {
  const auto fail_on = [](aclrtStream stream, int64_t end) {
    RowSums sums;
    store(sums.ends, Sizes{end, 3});
    OK(sums.run(stream));
    return stream;
  };
  fail_on(nullptr, 7);
  fail_on(new_stream(), 8);
  REFUSED(aclrtSynchronizeDevice(), kInvalid, "[0] is 7", "[0] is 8");
  OK(aclrtSynchronizeDevice());
  const aclrtStream stream = fail_on(new_stream(), 9);
  REFUSED(aclrtDestroyStream(stream), kInvalid, "[0] is 9");
  REFUSED(aclrtSynchronizeStream(stream), kBadParam, "not live");
  OK(aclInit(nullptr));
  fail_on(nullptr, 10);
  REFUSED(aclFinalize(), kInvalid, "[0] is 10");
}

CASE(streams, freeing_waits_for_queued_work) {
  RowSums sums;
  const aclrtStream stream = new_stream();
  Gate gate(stream);
  OK(sums.run(stream));
  gate.check_blocks([&] { OK(aclrtFree(sums.rows)); });
  CHECK(sums.result() == RowSums::kExpected);
}

CASE(streams, destroying_waits_for_queued_work) {
  RowSums sums;
  const aclrtStream stream = new_stream();
  Gate gate(stream);
  OK(sums.run(stream));
  gate.check_blocks([&] { OK(aclrtDestroyStream(stream)); });
  CHECK(sums.result() == RowSums::kExpected);
}

CASE(streams, tasks_that_share_a_workspace_take_turns) {
  RowSums sums;
  Gate gate(new_stream(), sums.workspace);
  OK(sums.run(nullptr));
  gate.check_blocks([] { OK(aclrtSynchronizeStream(nullptr)); });
  CHECK(sums.result() == RowSums::kExpected);
}

CASE(streams, a_full_queue_makes_the_caller_wait) {
  void *from = upload(Floats{1}), *to = allocate(4);
  Gate gate(nullptr);
  for (int queued = 1; queued < 4096; ++queued) OK(copy_on(nullptr, to, from, 4));
  gate.check_blocks([&] { OK(copy_on(nullptr, to, from, 4)); });
  OK(aclrtSynchronizeStream(nullptr));
}

CASE(streams, repeatable_executor_reads_new_values) {
  RowSums sums;
  OK(aclSetAclOpExecutorRepeatable(sums.executor));
  OK(sums.run(nullptr));
  OK(aclrtSynchronizeStream(nullptr));
  CHECK(sums.result() == RowSums::kExpected);
  store(sums.ends, Sizes{2, 3});
  Gate gate(nullptr);
  OK(sums.run(nullptr));
  OK(aclDestroyAclOpExecutor(sums.executor));
  REFUSED(sums.run(nullptr), kInvalid, "executor", "destroyed");
  gate.open();
  OK(aclrtSynchronizeStream(nullptr));
  CHECK(sums.result() == Floats({4, 6, 5, 6}));
}

CASE(streams, repeatable_executor_on_several_threads) {
  RowSums sums;
  OK(aclSetAclOpExecutorRepeatable(sums.executor));
  on_threads(4, [&](int) {
    const aclrtStream stream = new_stream();
    for (int i = 0; i < 200; ++i) {
      OK(sums.run(stream));
      if (i % 7 != 0) continue;
      OK(aclrtSynchronizeStream(stream));
      CHECK(sums.result() == RowSums::kExpected);
    }
    OK(aclrtDestroyStream(stream));
  });
}

CASE(streams, one_of_several_threads_gets_a_single_use_executor) {
  for (int round = 0; round < 20; ++round) {
    RowSums sums;
    std::atomic<int> runs{0};
    on_threads(4, [&](int) { runs += sums.run(nullptr) == ACLNN_SUCCESS; });
    CHECK(runs == 1);
  }
}

CASE(streams, several_host_threads) {
  const aclrtStream shared = new_stream();
  const aclrtEvent shared_event = new_event();
  on_threads(6, [&](int index) {
    for (int i = 0; i < 50; ++i) {
      const aclrtStream choices[] = {nullptr, shared, new_stream()};
      const aclrtStream stream = choices[(index + i) % 3];
      const auto value = static_cast<float>(100 * index + i);
      RowSums sums;
      store(sums.rows, Floats(6, value));
      OK(aclrtStreamWaitEvent(stream, shared_event));
      OK(sums.run(stream));
      OK(aclrtRecordEvent(shared_event, stream));
      if (i % 10 == 0) nap(1);
      OK(i % 2 ? aclrtSynchronizeStream(stream) : aclrtSynchronizeDevice());
      CHECK(sums.result() == Floats({value, value, 2 * value, 2 * value}));
      OK(aclrtDestroyStream(choices[2]));
      sums.free_blocks();
    }
  });
}

CASE(streams, destroyed_and_freed_under_other_threads) {
  for (int round = 0; round < 20; ++round) {
    RowSums sums;
    OK(aclSetAclOpExecutorRepeatable(sums.executor));
    const aclrtStream stream = new_stream();
    std::atomic<int> runs{0}, successes{0};
    on_threads(4, [&](int index) {
      if (index < 2) {
        while (sums.run(stream) == ACLNN_SUCCESS) ++runs;
        return;
      }
      while (runs == 0) std::this_thread::yield();
      successes += (round % 2 ? aclrtDestroyStream(stream) : aclrtFree(sums.rows)) == ACL_SUCCESS;
    });
    CHECK(successes == 1 && sums.result() == RowSums::kExpected);
  }
}

CASE(streams, a_query_and_a_timeout_do_not_wait_for_work) {
  aclrtStream stream;
  aclrtStreamStatus status = ACL_STREAM_STATUS_RESERVED;
  OK(aclrtCreateStreamWithConfig(&stream, 7, ACL_STREAM_FAST_LAUNCH | ACL_STREAM_FAST_SYNC));
  OK(aclrtStreamQuery(stream, &status));
  CHECK(status == ACL_STREAM_STATUS_COMPLETE);
  OK(aclrtSynchronizeStreamWithTimeout(stream, 0));

  RowSums sums, failing;
  store(failing.ends, Sizes{3, 1});
  Gate gate(stream);
  OK(sums.run(stream));
  OK(failing.run(stream));
  OK(aclrtStreamQuery(stream, &status));
  CHECK(status == ACL_STREAM_STATUS_NOT_READY);
  REFUSED(aclrtSynchronizeStreamWithTimeout(stream, 5), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT,
          "timeout is 5 ms", "3 of the stream's tasks");
  gate.check_blocks([&] {
    REFUSED(aclrtSynchronizeStreamWithTimeout(stream, INT32_MAX), kInvalid, "failed when it ran");
  });
  CHECK(sums.result() == RowSums::kExpected);
  OK(aclrtStreamQuery(stream, &status));
  CHECK(status == ACL_STREAM_STATUS_COMPLETE);

  Gate again(stream);
  again.check_blocks([&] { OK(aclrtSynchronizeStreamWithTimeout(stream, -1)); });
  REFUSED(aclrtSynchronizeStreamWithTimeout(stream, -2), kBadParam, "timeout is -2");
  REFUSED(aclrtStreamQuery(stream, nullptr), kBadParam, "status is null");
  OK(aclrtDestroyStream(stream));
  REFUSED(aclrtStreamQuery(stream, &status), kBadParam, "aclrtStreamQuery: stream is 0x");
  REFUSED(aclrtSynchronizeStreamWithTimeout(stream, 1), kBadParam, "WithTimeout: stream is 0x");
  REFUSED(aclrtCreateStreamWithConfig(&stream, 8, 0), kBadParam, "priority is 8");
  REFUSED(aclrtCreateStreamWithConfig(&stream, 0, 4), kBadParam, "flag is 4");
  REFUSED(aclrtCreateStreamWithConfig(nullptr, 0, 0), kBadParam, "stream is null");
}

CASE(streams, an_event_is_reset_in_its_streams_order) {
  const aclrtStream first = new_stream(), second = new_stream();
  const aclrtEvent event = new_event();
  float ms;
  Gate gate(first);
  OK(aclrtRecordEvent(event, first));
  OK(aclrtStreamWaitEvent(second, event));
  OK(aclrtResetEvent(event, second));
  CHECK(!is_complete(event));
  gate.check_blocks([&] { OK(aclrtSynchronizeStream(second)); });
  REFUSED(aclrtEventElapsedTime(&ms, event, event), kBadParam, "not been recorded");

  // A reset that is still queued does not undo a later recording.
  OK(aclrtRecordEvent(event, first));
  Gate again(second);
  OK(aclrtResetEvent(event, second));
  OK(aclrtRecordEvent(event, first));
  again.open();
  OK(aclrtSynchronizeDevice());
  OK(aclrtEventElapsedTime(&ms, event, event));

  OK(aclrtDestroyStream(second));
  REFUSED(aclrtResetEvent(event, second), kBadParam, "stream is 0x");
  OK(aclrtDestroyEvent(event));
  REFUSED(aclrtResetEvent(event, first), kBadParam, "event is 0x");
}

CASE(streams, event_flags_bind_in_strict_mode) {
  aclrtEvent timed, syncing;
  float ms;
  REFUSED(aclrtCreateEventWithFlag(&timed, 0x40), kBadParam, "flag is 64");
  REFUSED(aclrtCreateEventWithFlag(nullptr, ACL_EVENT_SYNC), kBadParam, "event is null");
  OK(aclrtCreateEventWithFlag(&timed, 0xE));
  OK(aclrtCreateEventWithFlag(&syncing, ACL_EVENT_SYNC));
  for (aclrtEvent event : {timed, syncing}) {
    OK(aclrtRecordEvent(event, nullptr));
    OK(aclrtStreamWaitEvent(nullptr, event));
    OK(aclrtEventElapsedTime(&ms, event, event));
  }
  setenv("GRADKIT_ACL_STRICT", "1", 1);
  REFUSED(aclrtStreamWaitEvent(nullptr, timed), kBadParam, "flag 14", "ACL_EVENT_SYNC");
  REFUSED(aclrtResetEvent(timed, nullptr), kBadParam, "aclrtResetEvent", "ACL_EVENT_SYNC");
  REFUSED(aclrtEventElapsedTime(&ms, timed, syncing), kBadParam, "end was", "ACL_EVENT_TIME_LINE");
  OK(aclrtEventElapsedTime(&ms, timed, timed));
  OK(aclrtResetEvent(syncing, nullptr));
  OK(aclrtResetEvent(new_event(), nullptr));
}
