// What only C can show the trace. test_aclnn_trace.py has the rest.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "aclnnop/aclnn_unfold_grad.h"
#include "fixtures.h"

namespace {

std::string traced(const std::function<void()>& calls) {
  std::FILE* file = std::tmpfile();
  const int usual = dup(STDERR_FILENO);
  CHECK(file && dup2(fileno(file), STDERR_FILENO) >= 0);
  setenv("GRADKIT_ACL_TRACE", "1", 1);
  calls();
  dup2(usual, STDERR_FILENO);
  std::string text(4096, 0);
  std::rewind(file);
  text.resize(std::fread(text.data(), 1, text.size(), file));
  std::fclose(file);
  return text;
}

bool has(const std::string& text, const char* part) { return text.find(part) != text.npos; }

}  // namespace

CASE(trace, odd_tensors_and_stale_handles) {
  aclTensor* odd = view(nullptr, {2, INT64_MAX, 4}, {1, 2, 3}, -5, aclDataType{99}, ACL_FORMAT_NCL);
  aclIntArray* sizes = aclCreateIntArray(nullptr, 0);
  OK(aclDestroyIntArray(sizes));
  const std::string text = traced(
      [&] { aclnnUnfoldGradGetWorkspaceSize(odd, sizes, 0, 1, 1, nullptr, nullptr, nullptr); });
  CHECK(
      has(text, "gradOut=99 (2, 9223372036854775807, 4) format ACL_FORMAT_NCL strides (1, 2, 3)"));
  CHECK(has(text, " offset -5, inputSizes=0x"));
  CHECK(has(text, " (not live), dim=0, size=1, step=1, gradIn=null) -> 161001 in "));
}

CASE(trace, a_run_outlives_its_executor_and_tensors) {
  const aclrtStream stream = new_stream();
  RowSums sums;
  Gate gate(stream);
  const std::string text = traced([&] {
    sums.run(stream);
    gate.open();
    aclrtSynchronizeStreamWithTimeout(stream, INT32_MAX);
  });
  CHECK(has(text, " ran on gradY=ACL_FLOAT (3, 2) at 0x") && has(text, " -> 0 in "));
  CHECK(sums.result() == RowSums::kExpected);
}
