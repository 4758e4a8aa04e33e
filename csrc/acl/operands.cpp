#include "acl/operands.h"

#include <algorithm>

namespace gradkit::acl {
namespace {

// A wrong index usually shows here.
void require_planned_layout(const Operand& operand, const Tensor& tensor) {
  const Tensor& planned = *operand.tensor;
  if (&tensor == &planned) return;
  if (tensor.dtype == planned.dtype && tensor.format == planned.format &&
      tensor.shape == planned.shape) {
    TensorMeta meta{"tensor", operand.meta->dtype, {}, {}};
    read_layout(tensor, meta);
    if (meta.strides == operand.meta->strides) return;
    fail(ACLNN_ERR_PARAM_INVALID, "tensor has byte strides ", meta.strides, "; expected ",
         operand.meta->strides, ", as ", operand.meta->name, " had in the first phase");
  }
  fail(ACLNN_ERR_PARAM_INVALID, "tensor is ", tensor, "; expected ", planned, ", as ",
       operand.meta->name, " was in the first phase");
}

}  // namespace

void Operands::add(const Lock& lock, int parameter, std::shared_ptr<Tensor> tensor) {
  const TensorMeta* meta =
      parameter == Operand::kOutput ? &call_.outputs[0] : &call_.inputs[parameter];
  operands_.reserve(op_.inputs.size() + op_.outputs.size());
  operands_.push_back({parameter, meta, tensor});
  place(lock, operands_.back(), *tensor, tensor->placement);
}

void Operands::check_overlaps() {
  const auto is_placed = [](const Operand& operand) { return operand.first_element != nullptr; };
  if (overlaps_checked_ || !std::all_of(begin(), end(), is_placed)) return;
  check_addresses(op_, call_, addresses());
  overlaps_checked_ = true;
}

void Operands::set_address(const Lock& lock, Counting counting, size_t index,
                           std::shared_ptr<Tensor> tensor, void* data) {
  Operand& operand = at(counting, index);
  require_planned_layout(operand, *tensor);
  const Placement placement{data, origin_of(lock, data)};
  place(lock, operand, *tensor, placement);
  tensor->placement = placement;
  operand.tensor = std::move(tensor);
}

Launch Operands::ready(const Lock& lock) {
  for (Operand& operand : operands_) {
    const Tensor& tensor = *operand.tensor;
    if (operand.moves != tensor.moves) place(lock, operand, tensor, tensor.placement);
    if (!operand.first_element) {
      fail(ACLNN_ERR_PARAM_NULLPTR, operand.meta->name,
           " has null data; expected memory for shape ", operand.meta->shape,
           ", from aclCreateTensor or a call such as aclSetTensorAddr");
    }
    require_live(lock, ACLNN_ERR_PARAM_INVALID, operand.meta->name, operand.origin);
  }
  check_overlaps();
  return addresses();
}

Operand& Operands::at(Counting counting, size_t index) {
  const size_t inputs = operands_.size() - 1;
  if (counting != Counting::kOutputs && index < inputs) return operands_[index];
  // Only the last input is ever optional. Whether an absent one is counted is not documented, and
  // either reading is taken.
  const bool is_output = counting == Counting::kAll ? index == inputs || index == op_.inputs.size()
                                                    : counting == Counting::kOutputs && index == 0;
  if (is_output) return operands_.back();

  std::ostringstream choices;
  for (int count = 0; const Operand& operand : operands_) {
    if (counting == (operand.is_output() ? Counting::kInputs : Counting::kOutputs)) continue;
    choices << (count ? ", " : "") << count << " for " << operand.meta->name;
    ++count;
  }
  fail(ACLNN_ERR_PARAM_INVALID, "index is ", index, "; expected ", choices.str());
}

// Checks the view against its memory before it changes anything.
void Operands::place(const Lock& lock, Operand& operand, const Tensor& tensor,
                     const Placement& placement) {
  static std::byte nothing;
  const TensorMeta& meta = *operand.meta;
  if (operand.is_empty()) {
    operand.first_element = &nothing;
  } else if (placement.data) {
    const WideAddress address =
        address_of(placement.data) + WideAddress{tensor.offset} * item_size(meta.dtype);
    const ByteSpan span = byte_span(meta);
    const WideAddress first = address + span.first, last = address + span.last;
    require_range(lock, ACLNN_ERR_PARAM_INVALID, meta.name, placement.origin, first, last,
                  operand.is_output());
    operand.origin = placement.origin;
    operand.first_element = reinterpret_cast<std::byte*>(static_cast<uintptr_t>(address));
    operand.access = {static_cast<uintptr_t>(first), static_cast<uintptr_t>(last),
                      operand.is_output()};
  }
  operand.moves = tensor.moves;
  overlaps_checked_ = false;
}

Launch Operands::addresses() const {
  Launch launch;
  for (const Operand& operand : operands_) {
    if (operand.is_output()) {
      launch.outputs[0] = operand.first_element;
    } else {
      launch.inputs[operand.parameter] = operand.first_element;
    }
  }
  return launch;
}

}  // namespace gradkit::acl
