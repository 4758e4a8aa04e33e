// The environment variables that say which device to imitate. They are read at each use.
#pragma once

#include <string>

namespace gradkit::acl {

// A set of the rows of the vendor's product tables.
using Products = unsigned;
enum Product : Products {
  k950 = 1 << 0,
  kA3 = 1 << 1,
  kA2 = 1 << 2,
  k200I = 1 << 3,
  kInference = 1 << 4,
  kTraining = 1 << 5,
};

// GRADKIT_ACL_PRODUCT's choice.
Product chosen_product();

// As GRADKIT_ACL_PRODUCT spells them: "A3 or A2".
std::string product_names(Products products);

// What aclrtGetSocName calls a chip of the chosen product.
const char* chip_name();

// Whether GRADKIT_ACL_STRICT asks for the pages' and the device's rules where ours are looser.
bool strict_mode();

// Whether GRADKIT_ACL_TRACE asks for a line about each operator call.
bool tracing();

}  // namespace gradkit::acl
