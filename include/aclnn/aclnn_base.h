// Starting and ending the use of the operators.
#ifndef GRADKIT_ACLNN_ACLNN_BASE_H_
#define GRADKIT_ACLNN_ACLNN_BASE_H_

#include "aclnn/acl_meta.h"

#ifdef __cplusplus
extern "C" {
#endif

// Both are optional, and counted. The first checks the environment's settings, and that the file
// can be opened if one is named. Undoing the last waits for all queued work.
GRADKIT_ACL_API aclnnStatus aclnnInit(const char* configPath);
GRADKIT_ACL_API aclnnStatus aclnnFinalize(void);

#ifdef __cplusplus
}
#endif

#endif  // GRADKIT_ACLNN_ACLNN_BASE_H_
