#include "acl/streams.h"

#include <map>

#include "acl/contexts.h"
#include "acl/handles.h"
#include "os/os.h"

namespace gradkit::acl {
namespace {

// A caller that gets this far ahead of a stream waits, so that a queue's memory is bounded.
constexpr uint64_t kQueueDepth = 4096;

constexpr uint32_t kLowestPriority = 7;

struct Entry {
  aclrtContext context;
  std::shared_ptr<Stream> stream = std::make_shared<Stream>();
  // It takes no more tasks, and is about to be destroyed.
  bool closing = false;
};

// A context is here as its default stream, under the context's own handle.
auto& streams = *new std::map<void*, Entry>{{kDefaultContext, Entry{kDefaultContext}}};
int forks_in_progress = 0;

Entry* look_up(const Lock&, void* key) {
  const auto found = streams.find(key);
  return found == streams.end() ? nullptr : &found->second;
}

// Waits out a destruction, so that a refused handle means that the stream's work is done.
Entry* settled_entry(Lock& lock, void* key) {
  for (;; await_progress(lock)) {
    Entry* entry = look_up(lock, key);
    if (!entry || (!entry->closing && forks_in_progress == 0)) return entry;
  }
}

void* key_of(aclrtStream handle) { return handle ? handle : current_context(); }

// `entry` is what was found under the handle's key.
Entry& require_stream(int status, aclrtStream handle, Entry* entry) {
  if (entry && entry->context != handle) return *entry;
  if (!handle) fail_for_lost_context();
  fail(status, "stream is ", handle,
       ", which is not live; expected null or a stream that has not been destroyed");
}

Entry& require_entry(Lock& lock, int status, aclrtStream handle) {
  return require_stream(status, handle, settled_entry(lock, key_of(handle)));
}

// For the calls that may not wait. The stream may be closing, so it must not be given a task.
std::shared_ptr<Stream> peek_stream(const Lock& lock, aclrtStream handle) {
  return require_stream(ACL_ERROR_INVALID_PARAM, handle, look_up(lock, key_of(handle))).stream;
}

std::shared_ptr<const Failure> combined(const std::shared_ptr<const Failure>& first,
                                        const std::shared_ptr<const Failure>& second) {
  if (!first || !second) return first ? first : second;
  return std::make_shared<Failure>(first->status(),
                                   std::string(first->what()) + ". Also, " + second->what());
}

template <class Predicate>
std::shared_ptr<const Failure> close_each(Lock& lock, const Predicate& is_wanted);

std::shared_ptr<const Failure> close(Lock& lock, void* key, Entry& entry) {
  const std::shared_ptr<Stream> stream = entry.stream;
  const bool ends_context = key == entry.context && key != kDefaultContext;
  entry.closing = true;
  stream->wait(lock, stream->submitted(lock));
  stream->stop_thread(lock);
  entry.closing = false;
  if (key != kDefaultContext) streams.erase(key);
  announce_progress(lock);
  const auto failure = stream->take_failure(lock);
  if (!ends_context) return failure;
  // The context is gone, so it gains no stream after these.
  return combined(failure,
                  close_each(lock, [&](const Entry& other) { return other.context == key; }));
}

// Takes only the streams that exist now.
template <class Predicate>
std::shared_ptr<const Failure> close_each(Lock& lock, const Predicate& is_wanted) {
  std::vector<void*> keys;
  for (const auto& [key, entry] : streams) {
    if (is_wanted(entry)) keys.push_back(key);
  }
  std::shared_ptr<const Failure> failure;
  for (void* key : keys) {
    if (Entry* entry = settled_entry(lock, key))
      failure = combined(failure, close(lock, key, *entry));
  }
  return failure;
}

void create_stream(aclrtStream* stream, uint32_t priority, uint32_t flag) {
  require_pointer(ACL_ERROR_INVALID_PARAM, "stream", stream);
  if (priority > kLowestPriority) {
    fail(ACL_ERROR_INVALID_PARAM, "priority is ", priority, "; expected 0 to ", kLowestPriority);
  }
  if (flag & ~(ACL_STREAM_FAST_LAUNCH | ACL_STREAM_FAST_SYNC)) {
    fail(ACL_ERROR_INVALID_PARAM, "flag is ", flag,
         "; expected 0, ACL_STREAM_FAST_LAUNCH, ACL_STREAM_FAST_SYNC or both");
  }
  const Lock lock = lock_runtime();
  const auto added = streams.emplace(new_handle(lock), Entry{require_current_context(lock)}).first;
  try {
    if (flag & ACL_STREAM_FAST_LAUNCH) added->second.stream->start_thread(lock);
  } catch (...) {
    streams.erase(added);
    throw;
  }
  *stream = added->first;
}

void synchronize_stream(aclrtStream handle) {
  Lock lock = lock_runtime();
  const auto queue = require_entry(lock, ACL_ERROR_INVALID_PARAM, handle).stream;
  queue->wait(lock, queue->submitted(lock));
  if (const auto failure = queue->take_failure(lock)) throw *failure;
}

// A fork waits for queued work, so the child inherits finished results and empty queues. The lock
// is held from here until after the fork.
void before_fork() {
  Lock lock = lock_runtime();
  ++forks_in_progress;
  wait_for_all_streams(lock);
  lock.release();
}

void after_fork_in_parent() {
  const Lock lock(runtime_mutex, std::adopt_lock);
  --forks_in_progress;
  announce_progress(lock);
}

void after_fork_in_child() {
  const Lock lock(runtime_mutex, std::adopt_lock);
  forks_in_progress = 0;
  forget_other_threads(lock);
  for (auto& [handle, entry] : streams) {
    entry.closing = false;
    entry.stream->forget_thread(lock);
  }
}

[[maybe_unused]] const bool has_fork_hooks = [] {
  // The newest hook runs first. LLVM's OpenMP adds one at its first use that blocks parallel
  // regions, so ours has to be newer.
  thread_count();
  os::on_fork(before_fork, after_fork_in_parent, after_fork_in_child);
  return true;
}();

}  // namespace

std::shared_ptr<Stream> open_stream(Lock& lock, int status, aclrtStream handle) {
  for (;;) {
    const std::shared_ptr<Stream> stream = require_entry(lock, status, handle).stream;
    if (stream->submitted(lock) - stream->finished(lock) < kQueueDepth) return stream;
    stream->wait(lock, stream->finished(lock) + 1);
  }
}

void wait_for_all_streams(Lock& lock) {
  std::vector<std::pair<std::shared_ptr<Stream>, uint64_t>> goals;
  for (const auto& [handle, entry] : streams) {
    const uint64_t count = entry.stream->submitted(lock);
    if (count > entry.stream->finished(lock)) goals.emplace_back(entry.stream, count);
  }
  for (const auto& [stream, count] : goals) stream->wait(lock, count);
}

aclrtContext add_context(const Lock& lock) {
  const aclrtContext handle = new_handle(lock);
  streams.emplace(handle, Entry{handle});
  return handle;
}

bool is_context(const Lock& lock, aclrtContext handle) {
  const Entry* entry = look_up(lock, handle);
  return entry && entry->context == handle;
}

void require_context(const Lock& lock, aclrtContext handle) {
  require_pointer(ACL_ERROR_INVALID_PARAM, "context", handle);
  if (is_context(lock, handle)) return;
  fail(ACL_ERROR_INVALID_PARAM, "context is ", handle,
       ", which is not live; expected a context that has not been destroyed");
}

std::shared_ptr<const Failure> destroy_context(Lock& lock, aclrtContext handle) {
  Entry* entry = settled_entry(lock, handle);
  require_context(lock, handle);
  return close(lock, handle, *entry);
}

std::shared_ptr<const Failure> destroy_all_streams(Lock& lock) {
  return close_each(lock, [](const Entry&) { return true; });
}

}  // namespace gradkit::acl

using namespace gradkit::acl;

aclError aclrtCreateStream(aclrtStream* stream) {
  return guarded(__func__, [&] { create_stream(stream, 0, 0); });
}

aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t priority, uint32_t flag) {
  return guarded(__func__, [&] { create_stream(stream, priority, flag); });
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return guarded(__func__, [&] {
    if (!stream) {
      fail(ACL_ERROR_INVALID_PARAM,
           "stream is null, the default stream; expected one from aclrtCreateStream");
    }
    Lock lock = lock_runtime();
    Entry& entry = require_entry(lock, ACL_ERROR_INVALID_PARAM, stream);
    if (const auto failure = close(lock, stream, entry)) throw *failure;
  });
}

aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus* status) {
  return guarded(__func__, [&] {
    require_pointer(ACL_ERROR_INVALID_PARAM, "status", status);
    const Lock lock = lock_runtime();
    const auto queue = peek_stream(lock, stream);
    *status = queue->finished(lock) == queue->submitted(lock) ? ACL_STREAM_STATUS_COMPLETE
                                                              : ACL_STREAM_STATUS_NOT_READY;
  });
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return guarded(__func__, [&] { synchronize_stream(stream); });
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout) {
  return guarded(__func__, [&] {
    if (timeout == -1) return synchronize_stream(stream);
    if (timeout < 0) {
      fail(ACL_ERROR_INVALID_PARAM, "timeout is ", timeout,
           "; expected milliseconds, or -1 for no limit");
    }
    const auto deadline = Clock::now() + std::chrono::milliseconds(timeout);
    Lock lock = lock_runtime();
    const auto queue = peek_stream(lock, stream);
    const uint64_t count = queue->submitted(lock);
    if (!queue->wait_until(lock, count, deadline)) {
      fail(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, "timeout is ", timeout, " ms, after which ",
           count - queue->finished(lock), " of the stream's tasks had yet to finish; they go on");
    }
    if (const auto failure = queue->take_failure(lock)) throw *failure;
  });
}

aclError aclrtSynchronizeDevice() {
  return guarded(__func__, [&] {
    Lock lock = lock_runtime();
    wait_for_all_streams(lock);
    std::shared_ptr<const Failure> failure;
    for (const auto& [handle, entry] : streams) {
      failure = combined(failure, entry.stream->take_failure(lock));
    }
    if (failure) throw *failure;
  });
}
