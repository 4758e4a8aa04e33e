#include "xla/handler.h"

#include <algorithm>
#include <string>

#include "xla/plan_cache.h"

namespace gradkit::xla {
namespace {

// XLA refuses a handler that is newer than itself, or a year older. So this one claims the known
// version that is nearest to XLA's, and leaves the verdict on any other to XLA.
void describe_handler(const Version& runtime, Metadata& metadata) {
  const int minor = std::clamp(runtime.minor, kOldestMinorVersion, kNewestMinorVersion);
  metadata.version = {{sizeof(Version), nullptr}, kMajorVersion, minor};
  metadata.traits = 0;
  metadata.state_type = 0;
}

Error* make_error(const Api& api, ErrorCode code, const char* function, const char* reason) {
  const std::string message = std::string(function) + ": " + reason;
  ErrorRequest request{{sizeof(ErrorRequest), nullptr}, message.c_str(), code};
  return api.create_error(&request);
}

}  // namespace

Error* handle(CallFrame* frame) noexcept {
  Extension* extension = frame->header.extension;
  if (extension && extension->type == ExtensionType::kMetadata) {
    describe_handler(frame->api->version,
                     *reinterpret_cast<MetadataExtension*>(extension)->metadata);
    return nullptr;
  }
  const char* function = "gradkit";
  try {
    const int threads = thread_count();
    KeptCall& kept = kept_call(*frame, threads);
    function = kept.op->name;
    if (!kept.planned) kept.planned = std::make_unique<PlannedCall>(*frame, *kept.op, threads);
    kept.planned->run(*frame);
    return nullptr;
  } catch (const Refusal& refusal) {
    const bool no_memory = refusal.reason() == Reason::kMemory;
    return make_error(*frame->api,
                      no_memory ? ErrorCode::kResourceExhausted : ErrorCode::kInvalidArgument,
                      function, refusal.what());
  } catch (const std::exception& error) {
    return make_error(*frame->api, ErrorCode::kInternal, function, error.what());
  }
}

}  // namespace gradkit::xla
