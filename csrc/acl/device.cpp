// The one device: setting it up, and resetting it when its last user leaves.
#include "acl/blocks.h"
#include "acl/streams.h"

namespace gradkit::acl {
namespace {

// Calls of aclInit and of aclrtSetDevice that have not been undone.
int64_t initialisations = 0;
int64_t device_users = 0;

void require_device(int32_t id) {
  if (id != 0) fail(ACL_ERROR_INVALID_PARAM, "deviceId is ", id, "; expected 0, the only device");
}

// Takes only what exists now, so another thread may set the device again while this one waits.
void reset_device(Lock lock) {
  device_users = 0;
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
  const Lock lock = lock_runtime();
  ++initialisations;
  return ACL_SUCCESS;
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

aclError aclrtSetDevice(int32_t deviceId) {
  return guarded(__func__, [&] {
    require_device(deviceId);
    const Lock lock = lock_runtime();
    ++device_users;
  });
}

aclError aclrtResetDevice(int32_t deviceId) {
  return guarded(__func__, [&] {
    require_device(deviceId);
    Lock lock = lock_runtime();
    if (device_users == 0) {
      fail(ACL_ERROR_INVALID_PARAM, "device 0 is not set; expected an aclrtSetDevice first");
    }
    if (--device_users == 0) reset_device(std::move(lock));
  });
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  return guarded(__func__, [&] {
    require_pointer(ACL_ERROR_INVALID_PARAM, "count", count);
    *count = 1;
  });
}
