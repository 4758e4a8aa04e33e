// The part of XLA's foreign function interface that the handler uses, so that building needs no
// jaxlib. tests/jax_frontend/ffi_layout.cpp holds it against the installed jaxlib's header.
//
// XLA makes all of these structures but TypeInfo and the requests, and may append fields to them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gradkit::xla {

// The versions of the interface that have this layout: those of jaxlib 0.10 to 0.12.
inline constexpr int kMajorVersion = 0;
inline constexpr int kOldestMinorVersion = 3;
inline constexpr int kNewestMinorVersion = 6;

enum class ExtensionType : int { kMetadata = 1 };
enum class ErrorCode : int { kInvalidArgument = 3, kResourceExhausted = 8, kInternal = 13 };
enum class Stage : int { kInstantiate = 0 };
enum class AttributeType : int { kArray = 1, kScalar = 3, kString = 4 };
enum class ElementType : int {
  kFlag = 1,
  kInt32 = 4,
  kInt64 = 5,
  kFloat16 = 10,
  kFloat32 = 11,
  kFloat64 = 12,
  kBFloat16 = 16,
};

struct Extension {
  size_t bytes;
  ExtensionType type;
  Extension* next;
};

// How most of the structures begin.
struct Header {
  size_t bytes;
  Extension* extension;
};

struct Version {
  Header header;
  int major;
  int minor;
};

struct Metadata {
  size_t bytes;
  Version version;
  uint32_t traits;
  int64_t state_type;
};

// A call frame with this extension asks the handler to describe itself, and holds no call.
struct MetadataExtension {
  Extension base;
  Metadata* metadata;
};

struct Error;

struct ErrorRequest {
  Header header;
  const char* message;
  ErrorCode code;
};

struct String {
  const char* data;
  size_t size;
};

struct TypeInfo {
  Header header;
  void (*destroy)(void* object);
};

struct TypeRequest {
  Header header;
  String name;
  int64_t* type;
  const TypeInfo* info;
};

// Sets or gets the object that XLA keeps for a call site.
struct StateRequest {
  Header header;
  void* context;
  Stage stage;
  int64_t* type;
  void* state;
};

struct Api {
  Header header;
  Version version;
  const void* internal;
  Error* (*create_error)(ErrorRequest* request);
  void (*unused[4])();
  Error* (*register_type)(TypeRequest* request);
  void (*also_unused)();
  Error* (*set_state)(StateRequest* request);
  Error* (*get_state)(StateRequest* request);
};

// Dense, in row-major order.
struct Buffer {
  Header header;
  ElementType type;
  void* data;
  int64_t rank;
  const int64_t* shape;
};

struct Buffers {
  Header header;
  int64_t count;
  const int* kinds;
  const Buffer* const* items;
};

struct Scalar {
  ElementType type;
  const void* value;
};

struct Array {
  ElementType type;
  size_t size;
  const void* data;
};

struct NamedValues {
  Header header;
  int64_t count;
  const AttributeType* types;
  const String* const* names;
  const void* const* values;
};

struct CallFrame {
  Header header;
  const Api* api;
  void* context;
  Stage stage;
  Buffers inputs;
  Buffers outputs;
  NamedValues attributes;
};

}  // namespace gradkit::xla
