// Every call to the operating system that the C++ library does not wrap. posix.cpp serves Linux and
// macOS. Another system needs another such file, and nothing elsewhere.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gradkit::os {

size_t physical_memory_bytes();

// Advice for the whole pages within a range. Where the system declines, nothing changes.
void prefer_huge_pages(void* data, size_t bytes);
// Their addresses stay reserved, and their contents are lost.
void discard_pages(void* data, size_t bytes);

// Whether the page at `address` has yet to be faulted in. False where that is not known.
bool is_untouched(const void* address);
// Whether every byte of a range has an address in this process.
bool is_mapped(const void* data, size_t bytes);

// Whether a limit is set on this process's address space or data.
bool memory_is_limited();
// Whether so much more writable memory could be mapped now.
bool can_map(size_t bytes);

// A monotonic clock, to within a few milliseconds. Several times cheaper than a precise one.
int64_t coarse_now_ns();

// The cores that the calling thread may run on.
int usable_cores();
bool on_main_thread();

size_t default_stack_bytes();
// Runs `body` on a detached thread. False if the system has no thread to give.
bool start_thread(void* (*body)(void*), void* argument, size_t stack_bytes);
// How many of `wanted` more threads can exist at once, found by starting them and ending them.
int count_startable_threads(int wanted, size_t stack_bytes);

// Any hook may be null. Of the `before` hooks, the one added last runs first.
void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

// Loaded code, in which to look for functions.
class Library {
 public:
  // The program, and whatever was loaded for all of it to see.
  static Library of_process();
  // These two keep the library loaded for good. Where there is none, the result has no functions.
  static Library if_loaded(const char* name);
  static Library load(const char* name);

  // Null if there is none of this name.
  template <class Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  explicit Library(void* handle) : handle_(handle) {}
  void* address_of(const char* name) const;

  void* handle_;
};

// Changes whenever the process loads a library. Far cheaper than a look for a missing function.
uint64_t libraries_loaded();

}  // namespace gradkit::os
