// kernel_hashes ISA[-plain] [OPERATOR [CASE]]
//
// Runs every operator over seeded cases and prints a hash of each one's outputs, for comparing
// builds. Layouts and thread counts are random, or with -plain contiguous and one; the hashes
// must not tell them apart. A write out of bounds is a failure.
#include <cstdlib>
#include <iomanip>
#include <iostream>
#include <string_view>

#include "cases.h"
#include "ops/registry.h"

namespace gradkit::testing {
namespace {

uint64_t mix(uint64_t hash, uint64_t item) { return Random(hash ^ item).bits(); }

uint64_t hash_of(const std::vector<Values>& outputs) {
  uint64_t hash = 0;
  for (const Values& output : outputs) {
    for (uint64_t item : output.items) hash = mix(hash, item);
  }
  return hash;
}

void describe(std::ostream& line, const Operator& op, const Case& test) {
  for (const Values& input : test.inputs) line << ' ' << input.dtype << input.shape;
  for (const AttributeKey* key : op.attributes) {
    if (const AttributeValue* value = test.attributes.find(*key))
      std::visit([&](const auto& typed) { line << ' ' << key->name << '=' << typed; }, *value);
  }
}

bool run_case(const Operator& op, int index, bool plain) {
  uint64_t seed = static_cast<uint64_t>(index);
  for (char letter : std::string_view(op.name)) seed = mix(seed, static_cast<uint64_t>(letter));
  Random random(seed);
  std::ostringstream line;
  line << op.name << ' ' << index;
  try {
    const Case test = make_case(op, index, random);
    describe(line, op, test);
    // Printed first, so that a crash leaves its case as the last line.
    std::cout << line.str() << std::flush;
    const uint64_t hash =
        hash_of(plain ? evaluate_plainly(op, test) : evaluate_awkwardly(op, test, random));
    std::cout << ": " << std::hex << std::setw(16) << std::setfill('0') << hash << '\n';
    return true;
  } catch (const std::exception& error) {
    std::cout << ": failed\n";
    std::cerr << line.str() << ": " << error.what() << '\n';
    return false;
  }
}

}  // namespace
}  // namespace gradkit::testing

int main(int argc, char** argv) {
  using namespace gradkit;
  if (argc < 2) {
    std::cerr << "usage: kernel_hashes ISA[-plain] [OPERATOR [CASE]], with an ISA from:";
    for (Isa isa : available_isas()) std::cerr << ' ' << isa_name(isa);
    std::cerr << '\n';
    return EXIT_FAILURE;
  }
  const std::string_view mode = argv[1];
  const bool plain = mode.ends_with("-plain");
  try {
    select_isa(plain ? mode.substr(0, mode.rfind('-')) : mode);
  } catch (const Refusal& refusal) {
    std::cerr << refusal.what() << '\n';
    return EXIT_FAILURE;
  }
  int ran = 0, failed = 0;
  for (const Operator* op : all_operators()) {
    if (!op->plan || (argc > 2 && std::string_view(argv[2]) != op->name)) continue;
    for (int index = 0; index < testing::case_count(); ++index) {
      if (argc > 3 && std::atoi(argv[3]) != index) continue;
      ++ran;
      failed += !testing::run_case(*op, index, plain);
    }
  }
  if (ran == 0) std::cerr << "no case matches\n";
  return ran > 0 && failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
