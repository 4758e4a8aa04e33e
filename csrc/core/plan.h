#pragma once

#include <iterator>
#include <string>
#include <utility>

#include "core/built_isas.h"
#include "core/kernel.h"

namespace gradkit {

struct NamedPath {
  const char* name;
  bool taken;
};

// For Plan::describe: the names of those that are taken.
std::string names_of_taken(std::initializer_list<NamedPath> paths);

// A checked call, split into work. It holds no addresses, and may run many times, also at once.
class Plan {
 public:
  virtual ~Plan() = default;

  // Includes the slack to align it, so the buffer may start anywhere.
  int64_t scratch_bytes() const { return scratch_bytes_ ? scratch_bytes_ + kLineBytes - 1 : 0; }

  // The names of the paths that a run takes, with spaces between them; none if it has nothing to
  // write. Where the addresses or the contents of an index have a say, it names what a run may
  // take. docs/architecture.md lists them.
  virtual std::string describe() const { return ""; }

  // Throws Interrupted, or a Refusal of the contents of an index tensor before any output is
  // written.
  void run(Launch launch) const;

 protected:
  // Sets aside aligned scratch for the product of `factors` bytes and returns its offset.
  int64_t reserve_scratch(std::initializer_list<int64_t> factors);

 private:
  virtual void execute(const Launch& launch) const = 0;

  int64_t scratch_bytes_ = 0;
};

// Runs the active instruction set's kernel for `work`.
template <class Work>
void dispatch(const Work& work, const Launch& launch) {
  const Isa isa = active_isa();
  [&]<size_t... index>(std::index_sequence<index...>) {
    ((isa == kBuiltIsas[index] ? run_kernel<kBuiltIsas[index]>(work, launch) : void()), ...);
  }(std::make_index_sequence<std::size(kBuiltIsas)>());
}

}  // namespace gradkit
