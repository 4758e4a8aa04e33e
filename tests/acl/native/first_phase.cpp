// The first-phase faults that only C can express. test_aclnn_statuses.py has the rest.
#include <cstdlib>

#include "aclnnop/aclnn_cdist.h"
#include "aclnnop/aclnn_cdist_backward.h"
#include "aclnnop/aclnn_swi_glu.h"
#include "aclnnop/aclnn_swi_glu_grad.h"
#include "aclnnop/aclnn_unfold_grad.h"
#include "fixtures.h"

namespace {

struct Named {
  const char* name;
  Sizes shape;
};

struct Signature {
  std::vector<Named> tensors;
  aclnnStatus (*plan)(aclTensor** tensors, uint64_t* size, aclOpExecutor** executor);
};

const int64_t kFour = 4;

const Signature kSignatures[] = {
    {{{"gradY", {2, 3, 4}}, {"out", {2, 4}}},
     [](auto t, auto... results) {
       return aclnnGroupedBiasAddGradGetWorkspaceSize(t[0], nullptr, t[1], results...);
     }},
    {{{"gradY", {2, 3, 4}}, {"out", {2, 4}}},
     [](auto t, auto... results) {
       return aclnnGroupedBiasAddGradV2GetWorkspaceSize(t[0], nullptr, 1, t[1], results...);
     }},
    {{{"x", {4}}, {"out", {2}}},
     [](auto t, auto... results) {
       return aclnnSwiGluGetWorkspaceSize(t[0], 0, t[1], results...);
     }},
    {{{"yGrad", {2}}, {"x", {4}}, {"out", {4}}},
     [](auto t, auto... results) {
       return aclnnSwiGluGradGetWorkspaceSize(t[0], t[1], 0, t[2], results...);
     }},
    {{{"gradOut", {3, 2}}, {"gradIn", {4}}},
     [](auto t, auto... results) {
       return aclnnUnfoldGradGetWorkspaceSize(t[0], aclCreateIntArray(&kFour, 1), 0, 2, 1, t[1],
                                              results...);
     }},
    {{{"x1", {2, 4}}, {"x2", {3, 4}}, {"out", {2, 3}}},
     [](auto t, auto... results) {
       return aclnnCdistGetWorkspaceSize(t[0], t[1], 2, 0, t[2], results...);
     }},
    {{{"grad", {2, 3}}, {"x1", {2, 4}}, {"x2", {3, 4}}, {"cdist", {2, 3}}, {"out", {2, 4}}},
     [](auto t, auto... results) {
       return aclnnCdistBackwardGetWorkspaceSize(t[0], t[1], t[2], t[3], 2, t[4], results...);
     }},
};

std::vector<aclTensor*> tensors_of(const Signature& signature, aclDataType dtype) {
  std::vector<aclTensor*> tensors;
  for (const Named& tensor : signature.tensors)
    tensors.push_back(view(allocate(256), tensor.shape, {}, 0, dtype));
  return tensors;
}

}  // namespace

CASE(first_phase, null_comes_before_dtype) {
  for (const Signature& signature : kSignatures) {
    uint64_t size;
    aclOpExecutor* executor;
    OK(signature.plan(tensors_of(signature, ACL_FLOAT).data(), &size, &executor));
    std::vector<aclTensor*> doubles = tensors_of(signature, ACL_DOUBLE);
    size = 1;
    REFUSED(signature.plan(doubles.data(), &size, &executor), kInvalid, "ACL_DOUBLE");
    CHECK(size == 0 && executor == nullptr);
    REFUSED(signature.plan(doubles.data(), nullptr, &executor), kNull,
            "GetWorkspaceSize: workspaceSize is null");
    REFUSED(signature.plan(doubles.data(), &size, nullptr), kNull, "executor is null");
    for (size_t i = 0; i < doubles.size(); ++i) {
      std::vector<aclTensor*> tensors = doubles;
      tensors[i] = nullptr;
      REFUSED(signature.plan(tensors.data(), &size, &executor), kNull, signature.tensors[i].name,
              "is null");
    }
  }
}

CASE(first_phase, format_and_dtype_come_before_shape) {
  for (const Signature& signature : kSignatures) {
    for (size_t i = 0; i < signature.tensors.size(); ++i) {
      const auto plan_with = [&](aclDataType dtype, aclFormat format) {
        uint64_t size;
        aclOpExecutor* executor;
        std::vector<aclTensor*> tensors = tensors_of(signature, ACL_FLOAT);
        tensors[i] = view(allocate(4), {-7}, {}, 0, dtype, format);
        return signature.plan(tensors.data(), &size, &executor);
      };
      const char* name = signature.tensors[i].name;
      for (aclFormat format :
           {ACL_FORMAT_NC1HWC0, ACL_FORMAT_FRACTAL_NZ, ACL_FORMAT_UNDEFINED, aclFormat{99}}) {
        REFUSED(plan_with(ACL_FLOAT, format), kInvalid, name, "has format", "ACL_FORMAT_ND");
      }
      REFUSED(plan_with(aclDataType{99}, ACL_FORMAT_ND), kInvalid, name, "has dtype 99");
    }
  }
}

CASE(first_phase, plain_formats_are_refused_only_in_strict_mode) {
  for (const Signature& signature : kSignatures) {
    for (aclFormat format : {ACL_FORMAT_NCHW, ACL_FORMAT_NHWC, ACL_FORMAT_HWCN, ACL_FORMAT_NDHWC,
                             ACL_FORMAT_NCDHW, ACL_FORMAT_NC, ACL_FORMAT_NCL}) {
      for (size_t i = 0; const auto& [name, shape] : signature.tensors) {
        uint64_t size;
        aclOpExecutor* executor;
        std::vector<aclTensor*> tensors = tensors_of(signature, ACL_FLOAT);
        tensors[i++] = view(allocate(256), shape, {}, 0, ACL_FLOAT, format);
        OK(signature.plan(tensors.data(), &size, &executor));
        setenv("GRADKIT_ACL_STRICT", "1", 1);
        REFUSED(signature.plan(tensors.data(), &size, &executor), kInvalid, name, "has format",
                "STRICT");
        unsetenv("GRADKIT_ACL_STRICT");
      }
    }
  }
}

CASE(first_phase, group_index_format) {
  RowSums sums;
  aclTensor* ends = view(sums.ends, {2}, {}, 0, ACL_INT64, ACL_FORMAT_FRACTAL_Z);
  REFUSED(aclnnGroupedBiasAddGradGetWorkspaceSize(
              view(sums.rows, {3, 2}), ends, view(sums.out, {2, 2}), &sums.size, &sums.executor),
          kInvalid, "groupIdxOptional has format ACL_FORMAT_FRACTAL_Z");
}

CASE(first_phase, descriptors_copy_their_arguments) {
  void *windows = upload(Floats{0, 1, 10, 2, 20}), *out = allocate(12);
  int64_t dims[] = {2, 2}, strides[] = {1, 2}, length = 3;
  aclTensor* grad =
      aclCreateTensor(dims, 2, ACL_FLOAT, strides, 1, ACL_FORMAT_ND, nullptr, 0, windows);
  aclIntArray* sizes = aclCreateIntArray(&length, 1);
  dims[0] = strides[1] = length = -1;

  uint64_t size;
  aclOpExecutor* executor;
  REFUSED(aclnnUnfoldGradGetWorkspaceSize(grad, nullptr, 0, 2, 1, view(out, {3}, {}, 0, ACL_BOOL),
                                          &size, &executor),
          kNull, "inputSizes is null");
  OK(aclnnUnfoldGradGetWorkspaceSize(grad, sizes, 0, 2, 1, view(out, {3}), &size, &executor));
  OK(aclDestroyTensor(grad));
  OK(aclDestroyIntArray(sizes));
  OK(aclnnUnfoldGrad(allocate(size), size, executor, nullptr));
  OK(aclrtSynchronizeStream(nullptr));
  CHECK(download(out, 3) == Floats({1, 12, 20}));
}
