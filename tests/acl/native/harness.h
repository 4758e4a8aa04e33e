// Named cases and their checks. Each case has a process to itself.
#pragma once

#include <initializer_list>

#if defined(__has_feature)
#define HAS_FEATURE(name) __has_feature(name)
#else
#define HAS_FEATURE(name) 0
#endif

#if defined(__SANITIZE_THREAD__) || HAS_FEATURE(thread_sanitizer)
inline constexpr bool kThreadSanitizer = true;
#else
inline constexpr bool kThreadSanitizer = false;
#endif
#if defined(__SANITIZE_ADDRESS__) || HAS_FEATURE(address_sanitizer)
inline constexpr bool kAddressSanitizer = true;
#else
inline constexpr bool kAddressSanitizer = false;
#endif

// A failed check prints it, if it is not negative.
inline int current_seed = -1;

bool register_case(const char* name, void (*body)());
[[noreturn]] void skip(const char* why);

struct Place {
  const char* file;
  int line;
  const char* text;
};

void check(bool holds, const Place& place);
void check_status(int status, int expected, std::initializer_list<const char*> words,
                  const Place& place);

// CMakeLists.txt and test_acl_native.py find the cases by this spelling, at the start of a line.
#define CASE(group, name)                                     \
  static void group##_##name();                               \
  [[maybe_unused]] static const bool group##_##name##_known = \
      register_case(#group "." #name, group##_##name);        \
  static void group##_##name()

#define CHECK(condition) check(static_cast<bool>(condition), {__FILE__, __LINE__, #condition})
#define OK(call) check_status(call, 0, {}, {__FILE__, __LINE__, #call})
// The call returns `status`, and its message holds each of the remaining arguments.
#define REFUSED(call, status, ...) \
  check_status(call, status, {__VA_ARGS__}, {__FILE__, __LINE__, #call})
