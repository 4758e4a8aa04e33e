#ifndef GRADKIT_ACLNNOP_ACLNN_SWI_GLU_GRAD_H_
#define GRADKIT_ACLNNOP_ACLNN_SWI_GLU_GRAD_H_

#include "acl/acl.h"

#ifdef __cplusplus
extern "C" {
#endif

// The gradient of aclnnSwiGlu for x. out has x's shape, and may be x itself.
GRADKIT_ACL_API aclnnStatus aclnnSwiGluGradGetWorkspaceSize(const aclTensor* yGrad,
                                                            const aclTensor* x, int64_t dim,
                                                            const aclTensor* out,
                                                            uint64_t* workspaceSize,
                                                            aclOpExecutor** executor);
GRADKIT_ACL_API aclnnStatus aclnnSwiGluGrad(void* workspace, uint64_t workspaceSize,
                                            aclOpExecutor* executor, aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif  // GRADKIT_ACLNNOP_ACLNN_SWI_GLU_GRAD_H_
