// Plans the distances from a batch of points to two anchors once, on no memory, and then gives the
// executor each batch's addresses.
#include <stdio.h>
#include <stdlib.h>

#include "acl/acl.h"
#include "aclnnop/aclnn_cdist.h"

enum { kBatches = 2 };

static void check(int status) {
  if (status == ACL_SUCCESS) return;
  fprintf(stderr, "status %d: %s\n", status, aclGetRecentErrMsg());
  exit(1);
}

static void* upload(const void* values, size_t size) {
  void* block;
  check(aclrtMallocAlign32(&block, size, ACL_MEM_MALLOC_HUGE_FIRST));
  if (values) check(aclrtMemcpy(block, size, values, size, ACL_MEMCPY_HOST_TO_DEVICE));
  return block;
}

// Labelled by its rank, as frameworks do.
static aclTensor* describe(const int64_t* shape, uint64_t rank, void* data) {
  const aclFormat format = rank == 3 ? ACL_FORMAT_NCL : ACL_FORMAT_ND;
  return aclCreateTensor(shape, rank, ACL_FLOAT, NULL, 0, format, shape, rank, data);
}

int main(void) {
  const float points[kBatches][2] = {{3, 4}, {6, 8}}, anchors[2][2] = {{0, 0}, {3, 4}};
  const int64_t batch_shape[] = {1, 1, 2}, anchors_shape[] = {2, 2};
  float distances[kBatches][2];

  aclrtContext context;
  aclrtStream stream;
  check(aclInit(NULL));
  check(aclrtSetDevice(0));
  check(aclrtCreateContext(&context, 0));
  check(aclrtCreateStreamWithConfig(&stream, 0, ACL_STREAM_FAST_LAUNCH));

  float* device_points = upload(points, sizeof points);
  float* device_distances = upload(NULL, sizeof distances);
  aclTensor* x1 = describe(batch_shape, 3, NULL);
  aclTensor* x2 = describe(anchors_shape, 2, upload(anchors, sizeof anchors));
  aclTensor* out = describe(batch_shape, 3, NULL);

  uint64_t size;
  aclOpExecutor* executor;
  check(aclnnCdistGetWorkspaceSize(x1, x2, 2, 0, out, &size, &executor));
  check(aclSetAclOpExecutorRepeatable(executor));
  void* workspace = size > 0 ? upload(NULL, size) : NULL;
  for (int batch = 0; batch < kBatches; ++batch) {
    check(aclSetInputTensorAddr(executor, 0, x1, device_points + 2 * batch));
    check(aclSetOutputTensorAddr(executor, 0, out, device_distances + 2 * batch));
    check(aclnnCdist(workspace, size, executor, stream));
  }
  check(aclrtSynchronizeStream(stream));
  check(aclrtMemcpy(distances, sizeof distances, device_distances, sizeof distances,
                    ACL_MEMCPY_DEVICE_TO_HOST));
  for (int batch = 0; batch < kBatches; ++batch) {
    printf("batch %d: %g %g\n", batch, distances[batch][0], distances[batch][1]);
  }

  check(aclDestroyAclOpExecutor(executor));
  check(aclDestroyTensor(x1));
  check(aclDestroyTensor(x2));
  check(aclDestroyTensor(out));
  check(aclrtDestroyStream(stream));
  check(aclrtDestroyContext(context));
  // This frees the blocks too.
  check(aclrtResetDevice(0));
  check(aclFinalize());
  return 0;
}
