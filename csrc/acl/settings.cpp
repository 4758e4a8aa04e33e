#include "acl/settings.h"

#include <cstdlib>
#include <string_view>

#include "acl/status.h"

namespace gradkit::acl {
namespace {

constexpr struct ProductRow {
  Product product;
  const char* name;
  const char* chip;
} kProducts[] = {{k950, "950", "Ascend950"},
                 {kA3, "A3", "Ascend910_9391"},
                 {kA2, "A2", "Ascend910B1"},
                 {k200I, "200I", "Ascend310B1"},
                 {kInference, "inference", "Ascend310P3"},
                 {kTraining, "training", "Ascend910A"}};

std::string_view setting(const char* variable, const char* fallback) {
  const char* value = std::getenv(variable);
  return value && *value ? value : fallback;
}

bool is_switched_on(const char* variable) {
  const std::string_view choice = setting(variable, "0");
  if (choice != "0" && choice != "1") {
    fail(ACLNN_ERR_PARAM_INVALID, variable, " is '", choice, "'; expected 0 or 1");
  }
  return choice == "1";
}

const ProductRow& chosen_row() {
  const std::string_view choice = setting("GRADKIT_ACL_PRODUCT", "A2");
  for (const ProductRow& row : kProducts) {
    if (choice == row.name) return row;
  }
  fail(ACLNN_ERR_PARAM_INVALID, "GRADKIT_ACL_PRODUCT is '", choice, "'; expected ",
       product_names(~Products{0}));
}

}  // namespace

Product chosen_product() { return chosen_row().product; }

const char* chip_name() { return chosen_row().chip; }

std::string product_names(Products products) {
  std::string names;
  for (const auto& [product, name, chip] : kProducts) {
    if (products & product) names.append(names.empty() ? "" : ", ").append(name);
  }
  const size_t comma = names.rfind(',');
  return comma == names.npos ? names : names.substr(0, comma) + " or" + names.substr(comma + 1);
}

bool strict_mode() { return is_switched_on("GRADKIT_ACL_STRICT"); }

bool tracing() { return is_switched_on("GRADKIT_ACL_TRACE"); }

}  // namespace gradkit::acl
