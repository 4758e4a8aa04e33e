// Compiles only if csrc/xla/ffi.h agrees with the installed jaxlib's header.
#include <type_traits>

#include "xla/ffi.h"
#include "xla/ffi/api/c_api.h"

using namespace gradkit::xla;

#define SAME_FIELD(Ours, ours, Theirs, theirs)                                \
  static_assert(offsetof(Ours, ours) == offsetof(XLA_FFI_##Theirs, theirs) && \
                sizeof(Ours::ours) == sizeof(XLA_FFI_##Theirs::theirs))
#define SAME_HEADER(Ours, Theirs)                      \
  SAME_FIELD(Ours, header.bytes, Theirs, struct_size); \
  SAME_FIELD(Ours, header.extension, Theirs, extension_start)
#define SAME_VALUE(ours, theirs) static_assert(static_cast<int>(ours) == XLA_FFI_##theirs)

SAME_VALUE(kMajorVersion, API_MAJOR);
static_assert(XLA_FFI_API_MINOR >= kOldestMinorVersion);
static_assert(std::is_same_v<XLA_FFI_Handler, XLA_FFI_Error*(XLA_FFI_CallFrame*)>);
static_assert(std::is_same_v<XLA_FFI_Error_Create, XLA_FFI_Error*(XLA_FFI_Error_Create_Args*)>);

SAME_VALUE(ExtensionType::kMetadata, Extension_Metadata);
SAME_VALUE(ErrorCode::kInvalidArgument, Error_Code_INVALID_ARGUMENT);
SAME_VALUE(ErrorCode::kResourceExhausted, Error_Code_RESOURCE_EXHAUSTED);
SAME_VALUE(ErrorCode::kInternal, Error_Code_INTERNAL);
SAME_VALUE(Stage::kInstantiate, ExecutionStage_INSTANTIATE);
SAME_VALUE(AttributeType::kArray, AttrType_ARRAY);
SAME_VALUE(AttributeType::kScalar, AttrType_SCALAR);
SAME_VALUE(AttributeType::kString, AttrType_STRING);
SAME_VALUE(ElementType::kFlag, DataType_PRED);
SAME_VALUE(ElementType::kInt32, DataType_S32);
SAME_VALUE(ElementType::kInt64, DataType_S64);
SAME_VALUE(ElementType::kFloat16, DataType_F16);
SAME_VALUE(ElementType::kFloat32, DataType_F32);
SAME_VALUE(ElementType::kFloat64, DataType_F64);
SAME_VALUE(ElementType::kBFloat16, DataType_BF16);

SAME_HEADER(Version, Api_Version);
SAME_FIELD(Version, major, Api_Version, major_version);
SAME_FIELD(Version, minor, Api_Version, minor_version);
static_assert(sizeof(Version) >= XLA_FFI_Api_Version_STRUCT_SIZE);

SAME_FIELD(Metadata, version, Metadata, api_version);
SAME_FIELD(Metadata, traits, Metadata, traits);
SAME_FIELD(Metadata, state_type, Metadata, state_type_id);

SAME_FIELD(MetadataExtension, base.type, Metadata_Extension, extension_base.type);
SAME_FIELD(MetadataExtension, metadata, Metadata_Extension, metadata);

SAME_HEADER(ErrorRequest, Error_Create_Args);
SAME_FIELD(ErrorRequest, message, Error_Create_Args, message);
SAME_FIELD(ErrorRequest, code, Error_Create_Args, errc);
static_assert(sizeof(ErrorRequest) >= XLA_FFI_Error_Create_Args_STRUCT_SIZE);

SAME_HEADER(TypeInfo, TypeInfo);
SAME_FIELD(TypeInfo, destroy, TypeInfo, deleter);
static_assert(sizeof(TypeInfo) >= XLA_FFI_TypeInfo_STRUCT_SIZE);

SAME_FIELD(TypeRequest, name, Type_Register_Args, name);
SAME_FIELD(TypeRequest, type, Type_Register_Args, type_id);
SAME_FIELD(TypeRequest, info, Type_Register_Args, type_info);
static_assert(sizeof(TypeRequest) >= XLA_FFI_Type_Register_Args_STRUCT_SIZE);
static_assert(sizeof(XLA_FFI_TypeId) == sizeof(int64_t));

#define SAME_STATE_REQUEST(Theirs)                 \
  SAME_FIELD(StateRequest, context, Theirs, ctx);  \
  SAME_FIELD(StateRequest, stage, Theirs, stage);  \
  SAME_FIELD(StateRequest, type, Theirs, type_id); \
  SAME_FIELD(StateRequest, state, Theirs, state);  \
  static_assert(sizeof(StateRequest) >= XLA_FFI_##Theirs##_STRUCT_SIZE)
SAME_STATE_REQUEST(State_Set_Args);
SAME_STATE_REQUEST(State_Get_Args);

SAME_FIELD(Api, register_type, Api, XLA_FFI_Type_Register);
SAME_FIELD(Api, set_state, Api, XLA_FFI_State_Set);
SAME_FIELD(Api, get_state, Api, XLA_FFI_State_Get);
SAME_FIELD(Api, version, Api, api_version);
SAME_FIELD(Api, create_error, Api, XLA_FFI_Error_Create);

SAME_FIELD(Buffer, type, Buffer, dtype);
SAME_FIELD(Buffer, data, Buffer, data);
SAME_FIELD(Buffer, rank, Buffer, rank);
SAME_FIELD(Buffer, shape, Buffer, dims);

SAME_FIELD(Buffers, count, Args, size);
SAME_FIELD(Buffers, items, Args, args);
SAME_FIELD(Buffers, count, Rets, size);
SAME_FIELD(Buffers, items, Rets, rets);

SAME_FIELD(String, data, ByteSpan, ptr);
SAME_FIELD(String, size, ByteSpan, len);
SAME_FIELD(Scalar, type, Scalar, dtype);
SAME_FIELD(Scalar, value, Scalar, value);
SAME_FIELD(Array, type, Array, dtype);
SAME_FIELD(Array, size, Array, size);
SAME_FIELD(Array, data, Array, data);

SAME_FIELD(NamedValues, count, Attrs, size);
SAME_FIELD(NamedValues, types, Attrs, types);
SAME_FIELD(NamedValues, names, Attrs, names);
SAME_FIELD(NamedValues, values, Attrs, attrs);

SAME_HEADER(CallFrame, CallFrame);
SAME_FIELD(CallFrame, api, CallFrame, api);
SAME_FIELD(CallFrame, context, CallFrame, ctx);
SAME_FIELD(CallFrame, stage, CallFrame, stage);
SAME_FIELD(CallFrame, inputs, CallFrame, args);
SAME_FIELD(CallFrame, outputs, CallFrame, rets);
SAME_FIELD(CallFrame, attributes, CallFrame, attrs);
