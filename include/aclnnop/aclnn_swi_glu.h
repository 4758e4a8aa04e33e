#ifndef GRADKIT_ACLNNOP_ACLNN_SWI_GLU_H_
#define GRADKIT_ACLNNOP_ACLNN_SWI_GLU_H_

#include "acl/acl.h"

#ifdef __cplusplus
extern "C" {
#endif

// out = A * sigmoid(A) * B, where A and B are the first and second half of x along dim.
GRADKIT_ACL_API aclnnStatus aclnnSwiGluGetWorkspaceSize(const aclTensor* x, int64_t dim,
                                                        const aclTensor* out,
                                                        uint64_t* workspaceSize,
                                                        aclOpExecutor** executor);
GRADKIT_ACL_API aclnnStatus aclnnSwiGlu(void* workspace, uint64_t workspaceSize,
                                        aclOpExecutor* executor, aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif  // GRADKIT_ACLNNOP_ACLNN_SWI_GLU_H_
