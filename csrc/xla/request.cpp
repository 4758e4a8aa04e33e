#include "xla/request.h"

#include "ops/registry.h"

namespace gradkit::xla {
namespace {

constexpr std::string_view kOperatorName = "gradkit.operator";
constexpr char kNewerProgram[] = ", which this gradkit lacks; was it stored by a later version?";

std::string_view view(const String& string) { return {string.data, string.size}; }

// One of a call's attributes.
class Value {
 public:
  Value(const NamedValues& values, int64_t index)
      : name(view(*values.names[index])), type_(values.types[index]), data_(values.values[index]) {}

  bool flag() const { return scalar<bool>(ElementType::kFlag, "a flag"); }
  int64_t integer() const { return scalar<int64_t>(ElementType::kInt64, "an int64"); }
  double real() const { return scalar<double>(ElementType::kFloat64, "a float64"); }

  std::string_view string() const {
    if (type_ != AttributeType::kString) expected("a string");
    return view(*static_cast<const String*>(data_));
  }

  Dims integers() const {
    const auto* array = static_cast<const Array*>(data_);
    if (type_ != AttributeType::kArray || array->type != ElementType::kInt64 ||
        array->size > kMaxRank) {
      expected("an array of at most 64 int64");
    }
    const auto* first = static_cast<const int64_t*>(array->data);
    return {first, first + array->size};
  }

  AttributeValue of_kind(AttributeKind kind) const {
    if (kind == AttributeKind::kFlag) return flag();
    if (kind == AttributeKind::kInteger) return integer();
    if (kind == AttributeKind::kReal) return real();
    return integers();
  }

  const std::string_view name;

 private:
  template <class T>
  T scalar(ElementType type, const char* description) const {
    const auto* scalar = static_cast<const Scalar*>(data_);
    if (type_ != AttributeType::kScalar || scalar->type != type) expected(description);
    return *static_cast<const T*>(scalar->value);
  }

  [[noreturn]] void expected(const char* description) const {
    refuse(Reason::kDType, "the attribute ", name, " has the wrong type; expected ", description);
  }

  AttributeType type_;
  const void* data_;
};

const AttributeKey& find_key(const Operator& op, std::string_view name) {
  for (const AttributeKey* key : op.attributes) {
    if (name == key->name) return *key;
  }
  refuse(Reason::kValue, "the program has the attribute ", name, kNewerProgram);
}

void check_ranks(const Buffers& buffers, int64_t batch_rank) {
  for (const Buffer* buffer : std::span(buffers.items, buffers.count)) {
    if (batch_rank >= 0 && buffer->rank >= batch_rank && buffer->rank <= kMaxRank) continue;
    refuse(Reason::kShape, "an operand has ", buffer->rank, " dimensions, ", batch_rank,
           " of them mapped; expected at most ", kMaxRank, ", and no fewer than are mapped");
  }
}

}  // namespace

std::string_view operator_name(const NamedValues& values) {
  for (int64_t i = 0; i < values.count; ++i) {
    const Value value(values, i);
    if (value.name == kOperatorName && values.types[i] == AttributeType::kString)
      return value.string();
  }
  return "gradkit";
}

const Operator& find_operator(const NamedValues& values) {
  const std::string_view name = operator_name(values);
  for (const Operator* op : all_operators()) {
    if (name == op->name) return *op;
  }
  refuse(Reason::kValue, "the program calls the operator ", name, kNewerProgram);
}

Request read_request(const CallFrame& frame, const Operator& op, Attributes& attributes) {
  if (frame.outputs.count != std::ssize(op.outputs)) {
    refuse(Reason::kValue, "got ", frame.outputs.count, " results; expected ", op.outputs.size());
  }
  Request request;
  int64_t batch_rank = 0;
  const AttributeKey* shape_key = nullptr;
  for (int64_t i = 0; i < frame.attributes.count; ++i) {
    const Value value(frame.attributes, i);
    // The axes are for the partitioner.
    if (value.name == kOperatorName || value.name == "gradkit.axes") continue;
    if (value.name == "gradkit.absent") {
      request.absent = value.integer();
    } else if (value.name == "gradkit.batch_rank") {
      batch_rank = value.integer();
    } else if (value.name == "gradkit.looped") {
      request.looped = value.flag();
    } else if (value.name == "gradkit.result_shape") {
      shape_key = &find_key(op, value.string());
    } else {
      const AttributeKey& key = find_key(op, value.name);
      attributes.slot_for(key) = value.of_kind(key.kind);
    }
  }
  check_ranks(frame.inputs, batch_rank);
  check_ranks(frame.outputs, batch_rank);
  const Buffer& result = *frame.outputs.items[0];
  request.batch.append(result.shape, result.shape + batch_rank);
  for (const Buffer* other : std::span(frame.outputs.items, frame.outputs.count)) {
    const Dims batch(other->shape, other->shape + batch_rank);
    if (batch == request.batch) continue;
    refuse(Reason::kShape, "a result is mapped over ", batch, "; expected ", request.batch);
  }
  if (shape_key) {
    if (shape_key->kind != AttributeKind::kIntegers)
      refuse(Reason::kDType, shape_key->name, " cannot hold the result's shape");
    attributes.slot_for(*shape_key) =
        Dims(result.shape + (request.looped ? batch_rank : 0), result.shape + result.rank);
  }
  return request;
}

}  // namespace gradkit::xla
