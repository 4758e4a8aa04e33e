// Looks each function up by name in the library that holds it on a device, as frameworks do.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

#include "acl/acl_rt.h"
#include "aclnn/acl_meta.h"
#include "aclnnop/aclnn_swi_glu.h"

namespace {

void* look_up(const char* library, const char* name) {
  void* loaded = dlopen(library, RTLD_LAZY);
  if (void* function = loaded ? dlsym(loaded, name) : nullptr) return function;
  std::fprintf(stderr, "%s\n", dlerror());
  std::exit(1);
}

#ifdef __APPLE__
#define SUFFIX ".dylib"
#else
#define SUFFIX ".so"
#endif
#define FROM(library, name) reinterpret_cast<decltype(&name)>(look_up(library SUFFIX, #name))

void check(int status) {
  if (status == ACL_SUCCESS) return;
  std::fprintf(stderr, "status %d: %s\n", status, FROM("libascendcl", aclGetRecentErrMsg)());
  std::exit(1);
}

void* allocate(size_t size) {
  void* block = nullptr;
  if (size > 0) check(FROM("libascendcl", aclrtMalloc)(&block, size, ACL_MEM_MALLOC_HUGE_FIRST));
  return block;
}

aclTensor* describe(int64_t width, void* data) {
  const int64_t shape[] = {1, 1, 1, width};
  return FROM("libnnopbase", aclCreateTensor)(shape, 4, ACL_FLOAT, nullptr, 0, ACL_FORMAT_NCHW,
                                              shape, 4, data);
}

}  // namespace

int main() {
  const auto copy = FROM("libascendcl", aclrtMemcpy);
  const float gate_and_up[] = {1, 2};
  float result;
  aclrtStream stream;
  check(FROM("libascendcl", aclrtSetDevice)(0));
  check(FROM("libascendcl", aclrtCreateStream)(&stream));
  void *x = allocate(sizeof gate_and_up), *out = allocate(sizeof result);
  check(copy(x, sizeof gate_and_up, gate_and_up, sizeof gate_and_up, ACL_MEMCPY_HOST_TO_DEVICE));

  uint64_t size;
  aclOpExecutor* executor;
  check(FROM("libopapi", aclnnSwiGluGetWorkspaceSize)(describe(2, x), -1, describe(1, out), &size,
                                                      &executor));
  check(FROM("libopapi", aclnnSwiGlu)(allocate(size), size, executor, stream));
  check(FROM("libascendcl", aclrtSynchronizeStream)(stream));
  check(copy(&result, sizeof result, out, sizeof result, ACL_MEMCPY_DEVICE_TO_HOST));
  std::printf("silu(1) * 2 = %.4f\n", result);
  check(FROM("libascendcl", aclrtResetDevice)(0));
}
