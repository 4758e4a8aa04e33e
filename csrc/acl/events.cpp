#include "acl/handles.h"
#include "acl/streams.h"

namespace gradkit::acl {
namespace {

struct Event {
  // Null until it is first recorded.
  std::shared_ptr<const Mark> mark;
};

auto& events = *new HandleTable<Event>(
    ACL_ERROR_INVALID_PARAM, "an event from aclrtCreateEvent that has not been destroyed");

Clock::time_point time_reached(const Lock& lock, const char* name, aclrtEvent handle) {
  const auto mark = events.find(lock, name, handle)->mark;
  if (mark && mark->reached) return mark->time;
  fail(ACL_ERROR_INVALID_PARAM, name, " is ", handle, ", which has not been ",
       mark ? "reached" : "recorded", "; expected a recorded and synchronised event");
}

}  // namespace
}  // namespace gradkit::acl

using namespace gradkit::acl;

aclError aclrtCreateEvent(aclrtEvent* event) {
  return guarded(__func__, [&] {
    require_pointer(ACL_ERROR_INVALID_PARAM, "event", event);
    *event = events.add(lock_runtime(), std::make_shared<Event>());
  });
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  return guarded(__func__, [&] { events.remove(lock_runtime(), "event", event); });
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  return guarded(__func__, [&] {
    Lock lock = lock_runtime();
    const auto queue = open_stream(lock, ACL_ERROR_INVALID_PARAM, stream);
    const auto recorded = events.find(lock, "event", event);
    recorded->mark = queue->record(lock);
  });
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status) {
  return guarded(__func__, [&] {
    require_pointer(ACL_ERROR_INVALID_PARAM, "status", status);
    const Lock lock = lock_runtime();
    const auto mark = events.find(lock, "event", event)->mark;
    *status = !mark || mark->reached ? ACL_EVENT_RECORDED_STATUS_COMPLETE
                                     : ACL_EVENT_RECORDED_STATUS_NOT_READY;
  });
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return guarded(__func__, [&] {
    Lock lock = lock_runtime();
    const auto mark = events.find(lock, "event", event)->mark;
    if (!mark) return;
    mark->stream->wait(lock, mark->position);
    if (const auto failure = mark->failure.lock()) throw *failure;
  });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return guarded(__func__, [&] {
    Lock lock = lock_runtime();
    const auto queue = open_stream(lock, ACL_ERROR_INVALID_PARAM, stream);
    if (const auto mark = events.find(lock, "event", event)->mark) queue->hold_until(lock, mark);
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
