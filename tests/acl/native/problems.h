#pragma once

#include "oracle.h"

// A small valid call with odd layouts, and then `faults` random changes that may break it.
Problem random_problem(Op op, int seed, int faults);
