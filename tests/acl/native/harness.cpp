#include "harness.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#include "acl/acl.h"

namespace {

constexpr int kSkipped = 77;

std::map<std::string, void (*)()>& all_cases() {
  static std::map<std::string, void (*)()> cases;
  return cases;
}

[[noreturn]] void fail_case(const Place& place, const std::string& problem) {
  const char* message = aclGetRecentErrMsg();
  std::fprintf(stderr, "%s:%d: %s %s\nlatest message: %s\n", place.file, place.line, place.text,
               problem.c_str(), message ? message : "none");
  if (current_seed >= 0) std::fprintf(stderr, "seed: %d\n", current_seed);
  std::_Exit(1);
}

}  // namespace

bool register_case(const char* name, void (*body)()) {
  return all_cases().emplace(name, body).second;
}

void skip(const char* why) {
  std::puts(why);
  std::exit(kSkipped);
}

void check(bool holds, const Place& place) {
  if (!holds) fail_case(place, "is false");
}

void check_status(int status, int expected, std::initializer_list<const char*> words,
                  const Place& place) {
  if (status != expected) {
    fail_case(place, "returned " + std::to_string(status) + ", not " + std::to_string(expected));
  }
  for (const char* word : words) {
    const char* message = aclGetRecentErrMsg();
    if (!message || !std::strstr(message, word)) {
      fail_case(place, std::string("left no message with '") + word + "'");
    }
  }
}

int main(int count, char** arguments) {
  const auto found = all_cases().find(count == 2 ? arguments[1] : "");
  if (found == all_cases().end()) {
    std::puts("Give one of these cases:");
    for (const auto& [name, body] : all_cases()) std::puts(name.c_str());
    return 2;
  }
  found->second();
}
