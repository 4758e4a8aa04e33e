#include "python/description.h"

#include <algorithm>

namespace gradkit::python {
namespace {

nb::tuple names_of(std::span<const Parameter> parameters) {
  nb::list names;
  for (const Parameter& parameter : parameters) names.append(parameter.name);
  return nb::tuple(names);
}

void read_integers(const char* name, nb::handle sequence, Dims& integers) {
  if (nb::len(sequence) > size_t{kMaxRank}) {
    refuse(Reason::kShape, name, " has ", nb::len(sequence), " dimensions; expected at most ",
           kMaxRank - 1);
  }
  for (size_t i = 0, count = nb::len(sequence); i < count; ++i)
    integers.push_back(nb::cast<int64_t>(sequence[i]));
}

}  // namespace

Description::Description(const Operator& described)
    : op(&described), inputs(names_of(op->inputs)), outputs(names_of(op->outputs)) {
  constexpr const char* kKindNames[] = {"flag", "integer", "real", "integers"};
  nb::list keys, optional_names, index_names, host_names, sources, summed;
  for (const AttributeKey* key : op->attributes)
    keys.append(nb::make_tuple(key->name, kKindNames[static_cast<int>(key->kind)]));
  for (const Parameter& input : op->inputs) {
    if (input.optional) optional_names.append(input.name);
    if (input.role == Role::kIndex) index_names.append(input.name);
    if (input.role == Role::kIndex || input.role == Role::kScale) host_names.append(input.name);
  }
  for (const Parameter& output : op->outputs) {
    if (output.role == Role::kIndex) index_names.append(output.name);
    summed.append(output.summed_dims);
    sources.append(output.shaped_like == kOwnShape ? nb::none() : nb::cast(output.shaped_like));
  }
  attributes = nb::tuple(keys);
  optional = nb::tuple(optional_names);
  indices = nb::tuple(index_names);
  host_inputs = nb::tuple(host_names);
  shaped_like = nb::tuple(sources);
  summed_dims = nb::tuple(summed);
}

void read_attributes(const Operator& op, const nb::tuple& values, Attributes& attributes) {
  const auto is_flag = [](const AttributeKey* key) { return key->kind == AttributeKind::kFlag; };
  if (values.size() > op.attributes.size() ||
      !std::all_of(op.attributes.begin() + values.size(), op.attributes.end(), is_flag)) {
    refuse(Reason::kValue, "got ", values.size(), " attributes; expected ", op.attributes.size());
  }
  for (size_t i = 0; const AttributeKey* key : op.attributes.first(values.size())) {
    const nb::handle value = values[i++];
    AttributeValue& slot = attributes.slot_for(*key);
    switch (key->kind) {
      case AttributeKind::kFlag:
        slot = nb::cast<bool>(value);
        break;
      case AttributeKind::kInteger:
        slot = nb::cast<int64_t>(value);
        break;
      case AttributeKind::kReal:
        slot = nb::cast<double>(value);
        break;
      case AttributeKind::kIntegers:
        read_integers(key->name, value, slot.emplace<Dims>());
    }
  }
}

nb::tuple to_tuple(const Dims& dims) {
  return tuple_of(dims.size(), [&](size_t axis) { return nb::int_(dims[static_cast<int>(axis)]); });
}

}  // namespace gradkit::python
