#include "acl/handles.h"
#include "acl/settings.h"
#include "acl/streams.h"

namespace gradkit::acl {
namespace {

// The unnamed bit is in the flags that torch_npu gives an event by default.
constexpr uint32_t kEventFlags =
    ACL_EVENT_SYNC | ACL_EVENT_CAPTURE_STREAM_PROGRESS | 0x4u | ACL_EVENT_TIME_LINE;

struct Event {
  // Null if it has not been recorded, or has been reset since.
  std::shared_ptr<const Mark> mark() const { return reset && reset->reached ? nullptr : recording; }

  uint32_t flags;
  std::shared_ptr<const Mark> recording{};
  std::shared_ptr<const Mark> reset{};
};

auto& events = *new HandleTable<Event>(
    ACL_ERROR_INVALID_PARAM, "an event from aclrtCreateEvent that has not been destroyed");

void create_event(aclrtEvent* event, uint32_t flags) {
  require_pointer(ACL_ERROR_INVALID_PARAM, "event", event);
  if (flags & ~kEventFlags) {
    fail(ACL_ERROR_INVALID_PARAM, "flag is ", flags, "; expected a combination of ACL_EVENT_SYNC, ",
         "ACL_EVENT_CAPTURE_STREAM_PROGRESS and ACL_EVENT_TIME_LINE");
  }
  *event = events.add(lock_runtime(), std::make_shared<Event>(Event{flags}));
}

// For a use that a device allows only to an event with `flag`.
std::shared_ptr<Event> find_event(const Lock& lock, const char* name, aclrtEvent handle,
                                  uint32_t flag) {
  const auto event = events.find(lock, name, handle);
  if ((event->flags & flag) || !strict_mode()) return event;
  fail(ACL_ERROR_INVALID_PARAM, name, " was created with flag ", event->flags,
       "; expected one with ", flag == ACL_EVENT_SYNC ? "ACL_EVENT_SYNC" : "ACL_EVENT_TIME_LINE",
       ", as GRADKIT_ACL_STRICT is 1");
}

Clock::time_point time_reached(const Lock& lock, const char* name, aclrtEvent handle) {
  const auto mark = find_event(lock, name, handle, ACL_EVENT_TIME_LINE)->mark();
  if (mark && mark->reached) return mark->time;
  fail(ACL_ERROR_INVALID_PARAM, name, " is ", handle, ", which has not been ",
       mark ? "reached" : "recorded", "; expected a recorded and synchronised event");
}

}  // namespace
}  // namespace gradkit::acl

using namespace gradkit::acl;

aclError aclrtCreateEvent(aclrtEvent* event) {
  return guarded(__func__, [&] { create_event(event, kEventFlags); });
}

aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t flag) {
  return guarded(__func__, [&] { create_event(event, flag); });
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  return guarded(__func__, [&] { events.remove(lock_runtime(), "event", event); });
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  return guarded(__func__, [&] {
    Lock lock = lock_runtime();
    const auto queue = open_stream(lock, ACL_ERROR_INVALID_PARAM, stream);
    const auto recorded = events.find(lock, "event", event);
    recorded->recording = queue->record(lock);
    recorded->reset = nullptr;
  });
}

aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream) {
  return guarded(__func__, [&] {
    Lock lock = lock_runtime();
    const auto queue = open_stream(lock, ACL_ERROR_INVALID_PARAM, stream);
    const auto found = find_event(lock, "event", event, ACL_EVENT_SYNC);
    if (found->mark()) found->reset = queue->record(lock);
  });
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status) {
  return guarded(__func__, [&] {
    require_pointer(ACL_ERROR_INVALID_PARAM, "status", status);
    const Lock lock = lock_runtime();
    const auto mark = events.find(lock, "event", event)->mark();
    *status = !mark || mark->reached ? ACL_EVENT_RECORDED_STATUS_COMPLETE
                                     : ACL_EVENT_RECORDED_STATUS_NOT_READY;
  });
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return guarded(__func__, [&] {
    Lock lock = lock_runtime();
    const auto mark = events.find(lock, "event", event)->mark();
    if (!mark) return;
    mark->stream->wait(lock, mark->position);
    if (const auto failure = mark->failure.lock()) throw *failure;
  });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return guarded(__func__, [&] {
    Lock lock = lock_runtime();
    const auto queue = open_stream(lock, ACL_ERROR_INVALID_PARAM, stream);
    const auto mark = find_event(lock, "event", event, ACL_EVENT_SYNC)->mark();
    if (mark) queue->hold_until(lock, mark);
  });
}

aclError aclrtEventElapsedTime(float* ms, aclrtEvent start, aclrtEvent end) {
  return guarded(__func__, [&] {
    require_pointer(ACL_ERROR_INVALID_PARAM, "ms", ms);
    const Lock lock = lock_runtime();
    const Clock::time_point from = time_reached(lock, "start", start);
    *ms = std::chrono::duration<float, std::milli>(time_reached(lock, "end", end) - from).count();
  });
}
