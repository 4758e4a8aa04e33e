#include "fixtures.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>

#include <atomic>
#include <thread>

void nap(int milliseconds) { poll(nullptr, 0, milliseconds); }

void* allocate(size_t bytes) {
  void* block = nullptr;
  OK(aclrtMalloc(&block, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  return block;
}

aclrtStream new_stream() {
  aclrtStream stream = nullptr;
  OK(aclrtCreateStream(&stream));
  return stream;
}

aclrtEvent new_event() {
  aclrtEvent event = nullptr;
  OK(aclrtCreateEvent(&event));
  return event;
}

bool is_complete(aclrtEvent event) {
  aclrtEventRecordedStatus status;
  OK(aclrtQueryEventStatus(event, &status));
  return status == ACL_EVENT_RECORDED_STATUS_COMPLETE;
}

Floats download(const void* block, size_t count) {
  Floats values(count);
  OK(aclrtMemcpy(values.data(), 4 * count, block, 4 * count, ACL_MEMCPY_DEVICE_TO_HOST));
  return values;
}

aclTensor* view(void* data, const Sizes& shape, const Sizes& strides, int64_t offset,
                aclDataType dtype, aclFormat format) {
  aclTensor* tensor =
      aclCreateTensor(shape.data(), shape.size(), dtype, strides.empty() ? nullptr : strides.data(),
                      offset, format, shape.data(), shape.size(), data);
  CHECK(tensor);
  return tensor;
}

void RowSums::plan() {
  aclTensor* tensors[] = {view(rows, {3, 2}), view(ends, {2}, {}, 0, ACL_INT64), view(out, {2, 2})};
  OK(aclnnGroupedBiasAddGradGetWorkspaceSize(tensors[0], tensors[1], tensors[2], &size, &executor));
  for (aclTensor* tensor : tensors) OK(aclDestroyTensor(tensor));
  CHECK(size > 0);
  if (!workspace) workspace = allocate(size);
}

void RowSums::free_blocks() const {
  for (void* block : {rows, ends, out, workspace}) OK(aclrtFree(block));
}

namespace {

std::atomic<void*> gate_page;
std::atomic<bool> gate_entered, gate_opened;

void wait_at_gate(int, siginfo_t* fault, void*) {
  if (fault->si_addr != gate_page) {
    signal(SIGSEGV, SIG_DFL);
    return;
  }
  gate_entered = true;
  while (!gate_opened) nap(1);
  mprotect(gate_page, 1, PROT_READ);
}

}  // namespace

Gate::Gate(aclrtStream stream, void* target) {
  struct sigaction action{};
  action.sa_sigaction = wait_at_gate;
  action.sa_flags = SA_SIGINFO;
  CHECK(sigaction(SIGSEGV, &action, nullptr) == 0);
  gate_page = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  gate_entered = gate_opened = false;
  OK(aclrtMemcpyAsync(target ? target : allocate(1), 1, gate_page, 1, ACL_MEMCPY_HOST_TO_DEVICE,
                      stream));
  while (!gate_entered) nap(1);
}

void Gate::open() { gate_opened = true; }

void Gate::check_blocks(const std::function<void()>& call) {
  std::thread caller([&] {
    call();
    CHECK(gate_opened);
  });
  nap(50);
  open();
  caller.join();
}
