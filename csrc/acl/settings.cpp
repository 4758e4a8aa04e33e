#include "acl/settings.h"

#include <cstdlib>
#include <string_view>

#include "acl/status.h"

namespace gradkit::acl {
namespace {

constexpr struct {
  Product product;
  const char* name;
} kProducts[] = {
    {k950, "950"},          {kA3, "A3"}, {kA2, "A2"}, {k200I, "200I"}, {kInference, "inference"},
    {kTraining, "training"}};

std::string_view setting(const char* variable, const char* fallback) {
  const char* value = std::getenv(variable);
  return value && *value ? value : fallback;
}

}  // namespace

Product chosen_product() {
  const std::string_view choice = setting("GRADKIT_ACL_PRODUCT", "A2");
  for (const auto& [product, name] : kProducts) {
    if (choice == name) return product;
  }
  fail(ACLNN_ERR_PARAM_INVALID, "GRADKIT_ACL_PRODUCT is '", choice, "'; expected ",
       product_names(~Products{0}));
}

std::string product_names(Products products) {
  std::string names;
  for (const auto& [product, name] : kProducts) {
    if (products & product) names.append(names.empty() ? "" : ", ").append(name);
  }
  const size_t comma = names.rfind(',');
  return comma == names.npos ? names : names.substr(0, comma) + " or" + names.substr(comma + 1);
}

bool strict_mode() {
  const std::string_view choice = setting("GRADKIT_ACL_STRICT", "0");
  if (choice != "0" && choice != "1") {
    fail(ACLNN_ERR_PARAM_INVALID, "GRADKIT_ACL_STRICT is '", choice, "'; expected 0 or 1");
  }
  return choice == "1";
}

}  // namespace gradkit::acl
