// kernel_hashes ISA[-plain] [OPERATOR [CASE]]
//
// Runs every operator over seeded cases and prints a hash of each one's outputs, for comparing
// builds. Layouts and thread counts are random, or with -plain contiguous and one; the hashes
// must not tell them apart. A write out of bounds is a failure, and so is a path that an operator
// lists but none of its cases takes with the random layouts.
#include <cstdlib>
#include <iomanip>
#include <iostream>
#include <set>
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

using Names = std::set<std::string>;

void add_names(Names& names, const std::string& spaced) {
  std::istringstream words(spaced);
  for (std::string word; words >> word;) names.insert(word);
}

bool took_the_listed_paths(const Operator& op, const Names& taken) {
  Names listed;
  add_names(listed, op.paths);
  for (const std::string& name : listed) {
    if (!taken.contains(name)) std::cerr << op.name << ": no case takes the path " << name << '\n';
  }
  for (const std::string& name : taken) {
    if (!listed.contains(name)) std::cerr << op.name << " does not list the path " << name << '\n';
  }
  return taken == listed;
}

bool run_case(const Operator& op, int index, bool plain, Names& taken) {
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
    const Evaluation found =
        plain ? evaluate_plainly(op, test) : evaluate_awkwardly(op, test, random);
    add_names(taken, found.paths);
    const uint64_t hash = hash_of(found.outputs);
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
    testing::Names taken;
    for (int index = 0; index < testing::case_count(*op); ++index) {
      if (argc > 3 && std::atoi(argv[3]) != index) continue;
      ++ran;
      failed += !testing::run_case(*op, index, plain, taken);
    }
    if (!plain && argc <= 3) failed += !testing::took_the_listed_paths(*op, taken);
  }
  if (ran == 0) std::cerr << "no case matches\n";
  return ran > 0 && failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
