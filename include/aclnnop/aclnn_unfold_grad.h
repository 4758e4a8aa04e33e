#ifndef GRADKIT_ACLNNOP_ACLNN_UNFOLD_GRAD_H_
#define GRADKIT_ACLNNOP_ACLNN_UNFOLD_GRAD_H_

#include "acl/acl.h"

#ifdef __cplusplus
extern "C" {
#endif

// Adds element k of window w of gradOut to position w * step + k of gradIn, whose shape is
// inputSizes. dim is the last or second-to-last dimension, counted from 0.
GRADKIT_ACL_API aclnnStatus aclnnUnfoldGradGetWorkspaceSize(
    const aclTensor* gradOut, const aclIntArray* inputSizes, int64_t dim, int64_t size,
    int64_t step, const aclTensor* gradIn, uint64_t* workspaceSize, aclOpExecutor** executor);
GRADKIT_ACL_API aclnnStatus aclnnUnfoldGrad(void* workspace, uint64_t workspaceSize,
                                            aclOpExecutor* executor, aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif  // GRADKIT_ACLNNOP_ACLNN_UNFOLD_GRAD_H_
