// An operator's arguments that are not tensors.
#pragma once

#include <cstring>
#include <variant>

#include "core/dims.h"

namespace gradkit {

// A flag, an integer, a real number, or an integer for each of some dimensions.
using AttributeValue = std::variant<bool, int64_t, double, Dims>;

// In the order of AttributeValue's alternatives.
enum class AttributeKind { kFlag, kInteger, kReal, kIntegers };

struct AttributeKey {
  const char* name;
  AttributeKind kind;
};

// Its name is its identity, since each library has its own copy of an inline constant.
template <class T>
struct Attribute : AttributeKey {
  constexpr explicit Attribute(const char* spelling)
      : AttributeKey{spelling, std::is_same_v<T, bool>      ? AttributeKind::kFlag
                               : std::is_same_v<T, int64_t> ? AttributeKind::kInteger
                               : std::is_same_v<T, double>  ? AttributeKind::kReal
                                                            : AttributeKind::kIntegers} {}
};

inline constexpr int kMaxAttributes = 8;

// The attributes of one call. One that was never set is false, zero or empty.
class Attributes {
 public:
  Attributes() {}

  template <class T>
  void set(const Attribute<T>& attribute, const std::type_identity_t<T>& value) {
    slot_for(attribute).template emplace<T>(value);
  }

  template <class T>
  T operator[](const Attribute<T>& attribute) const {
    const AttributeValue* value = find(attribute);
    return value ? std::get<T>(*value) : T{};
  }

  // For entrances, which know an attribute from its operator's description alone. The value must
  // be of the key's kind.
  AttributeValue& slot_for(const AttributeKey& key) {
    const int place = place_of(key);
    if (place == count_) keys_[count_++] = &key;
    return values_[place];
  }

  const AttributeValue* find(const AttributeKey& key) const {
    const int place = place_of(key);
    return place < count_ ? &values_[place] : nullptr;
  }

 private:
  // Most pairs are the same object, or differ in their first letter.
  static bool are_same(const AttributeKey& a, const AttributeKey& b) {
    return &a == &b || (a.name[0] == b.name[0] && std::strcmp(a.name, b.name) == 0);
  }

  int place_of(const AttributeKey& key) const {
    int place = 0;
    while (place < count_ && !are_same(*keys_[place], key)) ++place;
    return place;
  }

  int count_ = 0;
  const AttributeKey* keys_[kMaxAttributes] = {};
  AttributeValue values_[kMaxAttributes];
};

}  // namespace gradkit
