#ifndef GRADKIT_ACLNNOP_ACLNN_CDIST_H_
#define GRADKIT_ACLNNOP_ACLNN_CDIST_H_

#include "acl/acl.h"

#ifdef __cplusplus
extern "C" {
#endif

// out (..., P, Q) holds the p-norm distances between the rows of x1 (..., P, M) and x2 (..., Q, M).
// A p of -1 means infinity. computeMode is ignored.
GRADKIT_ACL_API aclnnStatus aclnnCdistGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2,
                                                       float p, int64_t computeMode,
                                                       const aclTensor* out,
                                                       uint64_t* workspaceSize,
                                                       aclOpExecutor** executor);
GRADKIT_ACL_API aclnnStatus aclnnCdist(void* workspace, uint64_t workspaceSize,
                                       aclOpExecutor* executor, aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif  // GRADKIT_ACLNNOP_ACLNN_CDIST_H_
