#include "xla/plan_cache.h"

#include <algorithm>
#include <cstring>

#include "xla/request.h"

namespace gradkit::xla {
namespace {

constexpr int kSlotBits = 6;

template <class T>
T load(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof(value));
  return value;
}

// Calls visit(word) on each word of the signature. Sizes come before what they measure, so the
// words of different calls never join to the same sequence.
template <class Visit>
void for_each_word(const CallFrame& frame, int threads, const Visit& visit) {
  const auto bytes = [&](const void* data, size_t size) {
    visit(size);
    const auto* first = static_cast<const unsigned char*>(data);
    if (size < 8) {
      uint64_t word = 0;
      for (size_t i = 0; i < size; ++i) word = word << 8 | first[i];
      visit(word);
    } else {
      for (size_t i = 0; i < size; i += 8) visit(load<uint64_t>(first + std::min(i, size - 8)));
    }
  };
  visit(threads);
  for (const Buffers* buffers : {&frame.inputs, &frame.outputs}) {
    visit(buffers->count);
    for (const Buffer* buffer : std::span(buffers->items, buffers->count)) {
      visit(static_cast<int>(buffer->type));
      visit(buffer->rank);
      for (int64_t size : std::span(buffer->shape, buffer->rank)) visit(size);
    }
  }
  // A value of any type that is left out here is refused, or never read.
  const NamedValues& attributes = frame.attributes;
  for (int64_t i = 0; i < attributes.count; ++i) {
    bytes(attributes.names[i]->data, attributes.names[i]->size);
    visit(static_cast<int>(attributes.types[i]));
    if (attributes.types[i] == AttributeType::kString) {
      const auto& string = *static_cast<const String*>(attributes.values[i]);
      bytes(string.data, string.size);
    } else if (attributes.types[i] == AttributeType::kScalar) {
      const auto& scalar = *static_cast<const Scalar*>(attributes.values[i]);
      visit(static_cast<int>(scalar.type));
      if (scalar.type == ElementType::kFlag) visit(load<bool>(scalar.value));
      if (scalar.type == ElementType::kInt64 || scalar.type == ElementType::kFloat64)
        visit(load<uint64_t>(scalar.value));
    } else if (attributes.types[i] == AttributeType::kArray) {
      const auto& array = *static_cast<const Array*>(attributes.values[i]);
      visit(static_cast<int>(array.type));
      if (array.type == ElementType::kInt64) bytes(array.data, array.size * sizeof(int64_t));
    }
  }
}

[[gnu::flatten]] bool matches(std::span<const uint64_t> signature, const CallFrame& frame,
                              int threads) {
  auto next = signature.begin();
  bool same = true;
  for_each_word(frame, threads, [&](uint64_t word) {
    if (next == signature.end() || *next++ != word) [[unlikely]]
      same = false;
  });
  return same && next == signature.end();
}

// XLA keeps a call site's attributes in one place, so their address spreads sites over the slots.
// It is no more than a hint: another site may come to have the same one.
size_t slot_of(const CallFrame& frame) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  return reinterpret_cast<uintptr_t>(frame.attributes.values) * kGoldenRatio >> (64 - kSlotBits);
}

}  // namespace

KeptCall& kept_call(const CallFrame& frame, int threads) {
  thread_local std::vector<KeptCall> slots(1 << kSlotBits);
  KeptCall& kept = slots[slot_of(frame)];
  if (matches(kept.signature, frame, threads)) return kept;
  KeptCall fresh{{}, &find_operator(frame.attributes), nullptr};
  for_each_word(frame, threads, [&](uint64_t word) { fresh.signature.push_back(word); });
  return kept = std::move(fresh);
}

}  // namespace gradkit::xla
