// A call as plain data, and what it must compute. Written from the formulas, sharing nothing with
// the library.
#pragma once

#include <optional>

#include "fixtures.h"

enum class Op { kGrouped, kSwiGlu, kSwiGluGrad, kUnfoldGrad, kCdist, kCdistBackward };

struct Operand {
  aclDataType dtype = ACL_FLOAT;
  Sizes shape{};
  Sizes strides{};
  int64_t offset = 0;
  // What its block holds, in the one of these that matches the dtype.
  Floats floats{};
  Sizes integers{};

  bool fits_its_block() const;
  // Saturates.
  int64_t count() const;
  int64_t position(const Sizes& index) const;
  double at(const Sizes& index) const { return floats[position(index)]; }
};

struct Problem {
  Op op;
  // In the C function's order, so the output is last.
  std::vector<Operand> operands{};
  Sizes input_sizes{};
  int64_t dim = 0, size = 1, step = 1, index_type = 0;
  float p = 2;
};

struct Expected {
  double value = 0;
  // The sum of the terms' absolute values.
  double scale = 0;
};

// Whether the shapes and attributes mean anything. The device's limits are not applied.
bool is_well_formed(const Problem& problem);

// Each group's end, or nothing if the index's values break a rule.
std::optional<Sizes> group_ends(const Problem& problem);

Expected expected_at(const Problem& problem, const Sizes& out_index);
