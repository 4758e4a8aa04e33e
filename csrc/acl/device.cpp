// The one device: setting it up, and resetting it when its last user leaves.
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "acl/blocks.h"
#include "acl/contexts.h"
#include "acl/settings.h"
#include "acl/streams.h"
#include "core/isa.h"

namespace gradkit::acl {
namespace {

// Calls of aclInit, aclnnInit and aclrtSetDevice that have not been undone.
int64_t initialisations = 0;
int64_t operator_users = 0;
int64_t device_users = 0;
// Creating a context sets the device too, without being counted.
bool set_by_context = false;

void require_device(int32_t id) {
  if (id != 0) fail(ACL_ERROR_INVALID_PARAM, "deviceId is ", id, "; expected 0, the only device");
}

void require_readable(const char* path) {
  std::FILE* file = std::fopen(path, "r");
  if (!file) {
    fail(ACLNN_ERR_PARAM_INVALID, "configPath is '", path, "' (",
         std::generic_category().message(errno), "); expected null or a file that can be read");
  }
  std::fclose(file);
}

// Takes only what exists now, so another thread may set the device again while this one waits.
void reset_device(Lock lock) {
  device_users = 0;
  set_by_context = false;
  choose_context(nullptr);
  const std::vector<BlockPin> blocks = revoke_device_blocks(lock);
  const auto failure = destroy_all_streams(lock);
  lock.unlock();
  for (const BlockPin& block : blocks) release_block(block);
  if (failure) throw *failure;
}

}  // namespace
}  // namespace gradkit::acl

using namespace gradkit::acl;

aclError aclInit(const char* /*configPath*/) {
  return guarded(__func__, [&] {
    const Lock lock = lock_runtime();
    if (initialisations > 0 && strict_mode()) {
      fail(ACL_ERROR_REPEAT_INITIALIZE, "the library is initialised already; expected one aclInit ",
           "before each aclFinalize, as GRADKIT_ACL_STRICT is 1");
    }
    ++initialisations;
  });
}

aclError aclFinalize() {
  return guarded(__func__, [&] {
    Lock lock = lock_runtime();
    if (initialisations == 0) {
      fail(ACL_ERROR_INVALID_PARAM, "the library is not initialised; expected an aclInit first");
    }
    if (--initialisations == 0) reset_device(std::move(lock));
  });
}

aclnnStatus aclnnInit(const char* configPath) {
  return guarded(__func__, [&] {
    // Each refuses a bad value of its variable.
    chosen_product();
    strict_mode();
    tracing();
    gradkit::active_isa();
    if (configPath && *configPath) require_readable(configPath);
    const Lock lock = lock_runtime();
    ++operator_users;
  });
}

aclnnStatus aclnnFinalize() {
  return guarded(__func__, [&] {
    Lock lock = lock_runtime();
    if (operator_users == 0) {
      fail(ACLNN_ERR_PARAM_INVALID,
           "the operators are not initialised; expected an aclnnInit first");
    }
    if (--operator_users == 0) wait_for_all_streams(lock);
  });
}

aclError aclrtSetDevice(int32_t deviceId) {
  return guarded(__func__, [&] {
    require_device(deviceId);
    const Lock lock = lock_runtime();
    ++device_users;
    choose_context(kDefaultContext);
  });
}

aclError aclrtResetDevice(int32_t deviceId) {
  return guarded(__func__, [&] {
    require_device(deviceId);
    Lock lock = lock_runtime();
    if (device_users == 0 && !set_by_context) {
      fail(ACL_ERROR_INVALID_PARAM, "device 0 is not set; expected an aclrtSetDevice first");
    }
    if (--device_users <= 0) reset_device(std::move(lock));
  });
}

aclError aclrtCreateContext(aclrtContext* context, int32_t deviceId) {
  return guarded(__func__, [&] {
    require_pointer(ACL_ERROR_INVALID_PARAM, "context", context);
    require_device(deviceId);
    const Lock lock = lock_runtime();
    *context = add_context(lock);
    set_by_context = true;
    choose_context(*context);
  });
}

aclError aclrtGetDevice(int32_t* deviceId) {
  return guarded(__func__, [&] {
    require_pointer(ACL_ERROR_INVALID_PARAM, "deviceId", deviceId);
    reported_context();
    *deviceId = 0;
  });
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  return guarded(__func__, [&] {
    require_pointer(ACL_ERROR_INVALID_PARAM, "count", count);
    *count = 1;
  });
}

aclError aclrtGetRunMode(aclrtRunMode* runMode) {
  return guarded(__func__, [&] {
    require_pointer(ACL_ERROR_INVALID_PARAM, "runMode", runMode);
    // So a client copies its data to and from blocks, whose bounds can be checked.
    *runMode = ACL_HOST;
  });
}

const char* aclrtGetSocName() {
  const char* name = nullptr;
  guarded(__func__, [&] { name = chip_name(); });
  return name;
}
