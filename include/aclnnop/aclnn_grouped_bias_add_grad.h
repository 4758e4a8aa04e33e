#ifndef GRADKIT_ACLNNOP_ACLNN_GROUPED_BIAS_ADD_GRAD_H_
#define GRADKIT_ACLNNOP_ACLNN_GROUPED_BIAS_ADD_GRAD_H_

#include "acl/acl.h"

#ifdef __cplusplus
extern "C" {
#endif

// out (G, H) is the sum of each group's rows. gradY is (N, H) and groupIdxOptional holds up to 2048
// exclusive ends, or it is null and gradY is (G, C, H). The ends are read when the task runs: a bad
// one leaves out untouched and fails the stream's next synchronisation.
GRADKIT_ACL_API aclnnStatus aclnnGroupedBiasAddGradGetWorkspaceSize(
    const aclTensor* gradY, const aclTensor* groupIdxOptional, aclTensor* out,
    uint64_t* workspaceSize, aclOpExecutor** executor);
GRADKIT_ACL_API aclnnStatus aclnnGroupedBiasAddGrad(void* workspace, uint64_t workspaceSize,
                                                    aclOpExecutor* executor, aclrtStream stream);

// The same, where groupIdxOptional holds ends if groupIdxType is 0 and row counts if it is 1.
GRADKIT_ACL_API aclnnStatus aclnnGroupedBiasAddGradV2GetWorkspaceSize(
    const aclTensor* gradY, const aclTensor* groupIdxOptional, int64_t groupIdxType, aclTensor* out,
    uint64_t* workspaceSize, aclOpExecutor** executor);
GRADKIT_ACL_API aclnnStatus aclnnGroupedBiasAddGradV2(void* workspace, uint64_t workspaceSize,
                                                      aclOpExecutor* executor, aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif  // GRADKIT_ACLNNOP_ACLNN_GROUPED_BIAS_ADD_GRAD_H_
