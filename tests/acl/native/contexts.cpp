// Contexts, and the other calls about the device.
#include <cstdlib>
#include <string>
#include <thread>

#include "fixtures.h"

namespace {

constexpr int kNoContext = ACL_ERROR_RT_CONTEXT_NULL;

aclrtContext new_context() {
  aclrtContext context = nullptr;
  OK(aclrtCreateContext(&context, 0));
  return context;
}

aclrtContext current() {
  aclrtContext context = nullptr;
  OK(aclrtGetCurrentContext(&context));
  return context;
}

}  // namespace

CASE(contexts, each_thread_chooses_its_own) {
  const aclrtContext usual = current(), first = new_context(), second = new_context();
  CHECK(usual && usual != first && first != second && current() == second);
  std::thread([&] {
    CHECK(current() == usual);
    OK(aclrtSetCurrentContext(first));
    CHECK(current() == first);
  }).join();
  CHECK(current() == second);
  OK(aclrtDestroyContext(first));
  CHECK(current() == second);
  OK(aclrtSetDevice(0));
  CHECK(current() == usual);
  OK(aclrtSetCurrentContext(second));
  OK(aclrtDestroyContext(second));
  CHECK(current() == usual);
}

CASE(contexts, each_has_its_own_default_stream) {
  const aclrtContext stalled = new_context();
  Gate gate(nullptr);
  new_context();
  RowSums sums;
  OK(sums.run(nullptr));
  OK(aclrtSynchronizeStream(nullptr));
  CHECK(sums.result() == RowSums::kExpected);
  OK(aclrtSetCurrentContext(stalled));
  REFUSED(aclrtSynchronizeStreamWithTimeout(nullptr, 0), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
  gate.check_blocks([] { OK(aclrtSynchronizeDevice()); });
}

CASE(contexts, destroying_one_finishes_and_destroys_its_streams) {
  const aclrtStream outsider = new_stream();
  const aclrtContext context = new_context();
  const aclrtStream stream = new_stream();
  RowSums sums, failing;
  store(failing.ends, Sizes{3, 1});
  Gate gate(stream);
  OK(sums.run(stream));
  OK(failing.run(stream));
  gate.check_blocks([&] { REFUSED(aclrtDestroyContext(context), kInvalid, "failed when it ran"); });
  CHECK(sums.result() == RowSums::kExpected);
  REFUSED(aclrtSynchronizeStream(stream), kBadParam, "not live");
  OK(aclrtSynchronizeStream(outsider));

  // Another thread destroyed this one's context.
  aclrtStream another;
  aclrtContext reported;
  int32_t device;
  void* block;
  sums.plan();
  REFUSED(sums.run(nullptr), kNoContext, "this thread's context is 0x", "destroyed");
  REFUSED(aclrtSynchronizeStream(nullptr), kNoContext, "aclrtSynchronizeStream: this thread's");
  REFUSED(aclrtCreateStream(&another), kNoContext, "aclrtCreateStream: this thread's");
  REFUSED(aclrtMalloc(&block, 4, ACL_MEM_MALLOC_HUGE_FIRST), kNoContext, "aclrtMalloc: this");
  REFUSED(aclrtGetCurrentContext(&reported), kNoContext, "aclrtGetCurrentContext: this");
  REFUSED(aclrtGetDevice(&device), kNoContext, "aclrtGetDevice: this");
  OK(aclrtSetDevice(0));
  OK(sums.run(nullptr));
}

CASE(contexts, a_reset_destroys_them) {
  const aclrtContext usual = current(), context = new_context();
  const aclrtStream stream = new_stream();
  OK(aclrtResetDevice(0));
  REFUSED(aclrtResetDevice(0), kBadParam, "not set");
  REFUSED(aclrtSetCurrentContext(context), kBadParam, "not live");
  REFUSED(aclrtDestroyStream(stream), kBadParam, "not live");
  CHECK(current() == usual);
  OK(aclrtSynchronizeStream(nullptr));
}

CASE(contexts, stale_and_foreign_handles) {
  const aclrtContext usual = current(), stale = new_context(), live = new_context();
  OK(aclrtDestroyContext(stale));
  int on_stack;
  for (void* bad : std::initializer_list<void*>{stale, new_stream(), new_event(), &on_stack}) {
    REFUSED(aclrtSetCurrentContext(bad), kBadParam, "aclrtSetCurrentContext: context is 0x");
    REFUSED(aclrtDestroyContext(bad), kBadParam, "aclrtDestroyContext: context is 0x");
  }
  aclrtStreamStatus status;
  for (aclrtContext context : {usual, live}) {
    REFUSED(aclrtDestroyStream(context), kBadParam, "stream is 0x");
    REFUSED(aclrtStreamQuery(context, &status), kBadParam, "stream is 0x");
  }
  aclrtContext context;
  REFUSED(aclrtDestroyContext(usual), kBadParam, "the default context");
  REFUSED(aclrtDestroyContext(nullptr), kBadParam, "context is null");
  REFUSED(aclrtSetCurrentContext(nullptr), kBadParam, "aclrtSetCurrentContext: context is null");
  REFUSED(aclrtGetCurrentContext(nullptr), kBadParam, "aclrtGetCurrentContext: context is null");
  REFUSED(aclrtCreateContext(nullptr, 0), kBadParam, "aclrtCreateContext: context is null");
  REFUSED(aclrtCreateContext(&context, 1), kBadParam, "deviceId is 1");
  CHECK(current() == live);
}

CASE(contexts, destroyed_while_other_threads_use_them) {
  void* block = allocate(8);
  for (int round = 0; round < 30; ++round) {
    const aclrtContext context = new_context();
    std::vector<aclrtStream> created;
    std::thread user([&] {
      if (aclrtSetCurrentContext(context) != ACL_SUCCESS) return;
      for (aclrtStream stream; created.size() < 8 && aclrtCreateStream(&stream) == ACL_SUCCESS;) {
        created.push_back(stream);
        aclrtMemsetAsync(block, 8, 1, 8, stream);
        aclrtMemsetAsync(block, 8, 2, 8, nullptr);
        aclrtSynchronizeStreamWithTimeout(nullptr, 1);
      }
    });
    nap(round % 3);
    int theirs;
    std::thread rival([&] { theirs = aclrtDestroyContext(context); });
    const int ours = aclrtDestroyContext(context);
    rival.join();
    user.join();
    CHECK(ours + theirs == kBadParam);
    for (aclrtStream stream : created)
      REFUSED(aclrtSynchronizeStream(stream), kBadParam, "not live");
  }
}

CASE(device, answers_about_itself) {
  int32_t device = -1;
  aclrtRunMode mode = ACL_DEVICE;
  OK(aclrtGetDevice(&device));
  OK(aclrtGetRunMode(&mode));
  CHECK(device == 0 && mode == ACL_HOST && std::string(aclrtGetSocName()) == "Ascend910B1");
  REFUSED(aclrtGetDevice(nullptr), kBadParam, "deviceId is null");
  REFUSED(aclrtGetRunMode(nullptr), kBadParam, "runMode is null");
  setenv("GRADKIT_ACL_PRODUCT", "inference", 1);
  CHECK(std::string(aclrtGetSocName()) == "Ascend310P3");
  setenv("GRADKIT_ACL_PRODUCT", "A1", 1);
  REFUSED(aclrtGetSocName() != nullptr, false, "GRADKIT_ACL_PRODUCT is 'A1'");
}

CASE(device, strict_mode_gives_a_devices_answers) {
  void* block;
  int32_t device;
  aclrtContext context;
  OK(aclInit(nullptr));
  OK(aclInit(nullptr));
  OK(aclFinalize());
  setenv("GRADKIT_ACL_STRICT", "1", 1);
  REFUSED(aclInit(nullptr), ACL_ERROR_REPEAT_INITIALIZE, "initialised already");
  REFUSED(aclrtMalloc(&block, SIZE_MAX, ACL_MEM_MALLOC_HUGE_FIRST), ACL_ERROR_RT_MEMORY_ALLOCATION,
          "size is");
  REFUSED(aclrtGetDevice(&device), kNoContext, "no context");
  REFUSED(aclrtGetCurrentContext(&context), kNoContext, "no context");
  OK(aclrtSetDevice(0));
  OK(aclrtGetDevice(&device));
  OK(aclFinalize());
  REFUSED(aclFinalize(), kBadParam, "not initialised");
  OK(aclInit(nullptr));
}

CASE(device, starting_and_ending_the_operators) {
  REFUSED(aclnnFinalize(), kInvalid, "aclnnInit first");
  REFUSED(aclnnInit("/no/such/acl.json"), kInvalid, "configPath is '/no/such/acl.json'");
  for (const char* variable : {"GRADKIT_ACL_PRODUCT", "GRADKIT_ACL_STRICT", "GRADKIT_ACL_TRACE"}) {
    setenv(variable, "yes", 1);
    REFUSED(aclnnInit(nullptr), kInvalid, variable, "is 'yes'");
    unsetenv(variable);
  }
  OK(aclnnInit(nullptr));
  OK(aclnnInit("/dev/null"));
  Gate gate(nullptr);
  OK(aclnnFinalize());
  gate.check_blocks([] { OK(aclnnFinalize()); });
  REFUSED(aclnnFinalize(), kInvalid, "aclnnInit first");
}
