// An executor's tensors and their addresses, which may come late and may change between runs.
#pragma once

#include <memory>
#include <vector>

#include "acl/stream.h"
#include "acl/tensors.h"
#include "core/operator.h"

namespace gradkit::acl {

// Which of an operator's tensors an index counts.
enum class Counting { kInputs, kOutputs, kAll };

struct Operand {
  bool is_output() const { return parameter == kOutput; }
  bool is_empty() const { return element_count(meta->shape) == 0; }

  static constexpr int kOutput = -1;
  // Its place among the core operator's inputs, or kOutput.
  int parameter;
  const TensorMeta* meta;
  std::shared_ptr<Tensor> tensor;
  // The tensor's count when this took its address.
  uint64_t moves = 0;
  Origin origin{};
  // Null until it has an address. The two are of the view, not of the tensor's data.
  std::byte* first_element = nullptr;
  Access access{};
};

class Operands {
 public:
  // `call` must outlive this, and has passed infer and check_outputs by the first `add`.
  Operands(const Operator& op, const Call& call) : op_(op), call_(call) {}

  // Each present input in order, and then the output. Checks the address, if there is one.
  void add(const Lock& lock, int parameter, std::shared_ptr<Tensor> tensor);
  // Fails if the output overlaps an input. Does nothing while an address is missing.
  void check_overlaps();

  // A refusal changes nothing.
  void set_address(const Lock& lock, Counting counting, size_t index,
                   std::shared_ptr<Tensor> tensor, void* data);

  // Fails unless a run may be queued now, and returns its addresses.
  Launch ready(const Lock& lock);

  auto begin() const { return operands_.begin(); }
  auto end() const { return operands_.end(); }

 private:
  Operand& at(Counting counting, size_t index);
  void place(const Lock& lock, Operand& operand, const Tensor& tensor, const Placement& placement);
  Launch addresses() const;

  const Operator& op_;
  const Call& call_;
  std::vector<Operand> operands_;
  bool overlaps_checked_ = false;
};

}  // namespace gradkit::acl
