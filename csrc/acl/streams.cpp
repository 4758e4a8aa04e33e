#include "acl/streams.h"

#include <pthread.h>

#include <map>

#include "acl/handles.h"

namespace gradkit::acl {
namespace {

// A caller that gets this far ahead of a stream waits, so that a queue's memory is bounded.
constexpr uint64_t kQueueDepth = 4096;

struct Entry {
  std::shared_ptr<Stream> stream = std::make_shared<Stream>();
  // It takes no more tasks, and is about to be destroyed.
  bool closing = false;
};

// The default stream has the null handle, and is never removed.
auto& streams = *new std::map<aclrtStream, Entry>{{nullptr, Entry{}}};
int forks_in_progress = 0;

// Waits out a destruction, so that a refused handle means that the stream's work is done.
Entry* settled_entry(Lock& lock, aclrtStream handle) {
  for (;; await_progress(lock)) {
    const auto found = streams.find(handle);
    if (found == streams.end()) return nullptr;
    if (!found->second.closing && forks_in_progress == 0) return &found->second;
  }
}

Entry& require_entry(Lock& lock, int status, aclrtStream handle) {
  if (Entry* entry = settled_entry(lock, handle)) return *entry;
  fail(status, "stream is ", handle,
       ", which is not live; expected null or a stream that has not been destroyed");
}

std::shared_ptr<const Failure> close(Lock& lock, aclrtStream handle, Entry& entry) {
  const std::shared_ptr<Stream> stream = entry.stream;
  entry.closing = true;
  stream->wait(lock, stream->submitted(lock));
  stream->stop_thread(lock);
  entry.closing = false;
  if (handle) streams.erase(handle);
  announce_progress(lock);
  return stream->take_failure(lock);
}

std::shared_ptr<const Failure> combined(const std::shared_ptr<const Failure>& first,
                                        const std::shared_ptr<const Failure>& second) {
  if (!first || !second) return first ? first : second;
  return std::make_shared<Failure>(first->status(),
                                   std::string(first->what()) + ". Also, " + second->what());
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

[[maybe_unused]] const int fork_hooks = [] {
  // The newest hook runs first. LLVM's OpenMP adds one at its first use that blocks parallel
  // regions, so ours has to be newer.
  thread_count();
  return pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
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

std::shared_ptr<const Failure> destroy_all_streams(Lock& lock) {
  std::vector<aclrtStream> handles;
  for (const auto& [handle, entry] : streams) handles.push_back(handle);
  std::shared_ptr<const Failure> failure;
  for (aclrtStream handle : handles) {
    Entry* entry = settled_entry(lock, handle);
    if (entry) failure = combined(failure, close(lock, handle, *entry));
  }
  return failure;
}

}  // namespace gradkit::acl

using namespace gradkit::acl;

aclError aclrtCreateStream(aclrtStream* stream) {
  return guarded(__func__, [&] {
    require_pointer(ACL_ERROR_INVALID_PARAM, "stream", stream);
    const Lock lock = lock_runtime();
    *stream = streams.try_emplace(new_handle(lock)).first->first;
  });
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

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return guarded(__func__, [&] {
    Lock lock = lock_runtime();
    const auto queue = require_entry(lock, ACL_ERROR_INVALID_PARAM, stream).stream;
    queue->wait(lock, queue->submitted(lock));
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
