// gradkit's ACL runtime: memory, streams, events and tensors for the aclnn operators, on the host's
// CPU. An independent implementation, not Huawei's. Compiles as C99 and as C++11.
//
// Every call may be made from any thread. One that fails returns a non-zero status or a null
// handle, and leaves a message for aclGetRecentErrMsg.
#ifndef GRADKIT_ACL_ACL_H_
#define GRADKIT_ACL_ACL_H_

#include "acl/acl_base.h"
#include "acl/acl_rt.h"
#include "aclnn/acl_meta.h"
#include "aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

// Both are optional, and counted. Undoing the last resets the device, as aclrtResetDevice does.
GRADKIT_ACL_API aclError aclInit(const char* configPath);
GRADKIT_ACL_API aclError aclFinalize(void);

#ifdef __cplusplus
}
#endif

#endif  // GRADKIT_ACL_ACL_H_
