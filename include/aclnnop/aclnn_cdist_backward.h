#ifndef GRADKIT_ACLNNOP_ACLNN_CDIST_BACKWARD_H_
#define GRADKIT_ACLNNOP_ACLNN_CDIST_BACKWARD_H_

#include "acl/acl.h"

#ifdef __cplusplus
extern "C" {
#endif

// The gradient of aclnnCdist for x1. grad and cdist are (..., P, Q), x1 and out (..., P, M), and x2
// (..., Q, M); only x2 may be broadcast. A p of -1 means infinity.
GRADKIT_ACL_API aclnnStatus aclnnCdistBackwardGetWorkspaceSize(
    const aclTensor* grad, const aclTensor* x1, const aclTensor* x2, const aclTensor* cdist,
    float p, aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor);
GRADKIT_ACL_API aclnnStatus aclnnCdistBackward(void* workspace, uint64_t workspaceSize,
                                               aclOpExecutor* executor, aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif  // GRADKIT_ACLNNOP_ACLNN_CDIST_BACKWARD_H_
