#include "xla/handler.h"

#include <algorithm>
#include <string>

#include "xla/call_site.h"
#include "xla/request.h"

namespace gradkit::xla {
namespace {

// XLA's number for CallSite. It is set while the handler is registered, before any call.
int64_t site_type = 0;

Error* register_site_type(const Api& api) {
  static constexpr std::string_view kName = "gradkit.CallSite";
  static const TypeInfo kInfo{{sizeof(TypeInfo), nullptr},
                              [](void* site) { delete static_cast<CallSite*>(site); }};
  TypeRequest request{
      {sizeof(TypeRequest), nullptr}, {kName.data(), kName.size()}, &site_type, &kInfo};
  return api.register_type(&request);
}

// XLA refuses a handler that is newer than itself, or a year older. So this one claims the known
// version that is nearest to XLA's, and leaves the verdict on any other to XLA.
Error* describe_handler(const Api& api, Metadata& metadata) {
  const int minor = std::clamp(api.version.minor, kOldestMinorVersion, kNewestMinorVersion);
  metadata.version = {{sizeof(Version), nullptr}, kMajorVersion, minor};
  metadata.traits = 0;
  // Another major version has other structures, and is about to refuse the handler.
  Error* error =
      site_type == 0 && api.version.major == kMajorVersion ? register_site_type(api) : nullptr;
  metadata.state_type = site_type;
  return error;
}

Error* make_error(const CallFrame& frame, ErrorCode code, const char* reason) {
  const std::string message = std::string(operator_name(frame.attributes)) + ": " + reason;
  ErrorRequest request{{sizeof(ErrorRequest), nullptr}, message.c_str(), code};
  return frame.api->create_error(&request);
}

Error* run_stage(const CallFrame& frame) {
  StateRequest state{
      {sizeof(StateRequest), nullptr}, frame.context, Stage::kInstantiate, &site_type, nullptr};
  if (frame.stage == Stage::kInstantiate) {
    state.state = new CallSite;
    return frame.api->set_state(&state);
  }
  if (Error* error = frame.api->get_state(&state)) return error;
  static_cast<CallSite*>(state.state)->run(frame);
  return nullptr;
}

}  // namespace

Error* handle(CallFrame* frame) noexcept {
  Extension* extension = frame->header.extension;
  if (extension && extension->type == ExtensionType::kMetadata)
    return describe_handler(*frame->api,
                            *reinterpret_cast<MetadataExtension*>(extension)->metadata);
  try {
    return run_stage(*frame);
  } catch (const Refusal& refusal) {
    const bool no_memory = refusal.reason() == Reason::kMemory;
    return make_error(*frame,
                      no_memory ? ErrorCode::kResourceExhausted : ErrorCode::kInvalidArgument,
                      refusal.what());
  } catch (const std::exception& error) {
    return make_error(*frame, ErrorCode::kInternal, error.what());
  }
}

}  // namespace gradkit::xla
