// An op's attribute, typed by the value that it is given.
#ifndef TESTS_SUPPORT_ATTRIBUTE_H_
#define TESTS_SUPPORT_ATTRIBUTE_H_

#include <memory>
#include <vector>

#include "tenon/op.h"

struct Attribute : tenon_named_value {
  Attribute(const char *name, bool flag) : tenon_named_value{name, TENON_ATTR_BOOL, {}} {
    as.flag = flag;
  }
  Attribute(const char *name, int integer) : Attribute(name, int64_t{integer}) {}
  Attribute(const char *name, int64_t integer) : tenon_named_value{name, TENON_ATTR_INT, {}} {
    as.integer = integer;
  }
  Attribute(const char *name, double real) : tenon_named_value{name, TENON_ATTR_FLOAT, {}} {
    as.real = real;
  }
  Attribute(const char *name, const char *choice) : tenon_named_value{name, TENON_ATTR_CHOICE, {}} {
    as.choice = choice;
  }
  Attribute(const char *name, int64_t first, int64_t second)
      : tenon_named_value{name, TENON_ATTR_PAIR, {}} {
    as.pair[0] = first;
    as.pair[1] = second;
  }
  Attribute(const char *name, const std::vector<int64_t> &list)
      : tenon_named_value{name, TENON_ATTR_INTS, {}},
        items(std::make_shared<std::vector<int64_t>>(list)) {
    as.ints = {items->data(), static_cast<int64_t>(list.size())};
  }
  Attribute(const char *name, const std::vector<double> &list)
      : tenon_named_value{name, TENON_ATTR_FLOATS, {}},
        reals(std::make_shared<std::vector<double>>(list)) {
    as.floats = {reals->data(), static_cast<int64_t>(list.size())};
  }

  std::shared_ptr<std::vector<int64_t>> items;
  std::shared_ptr<std::vector<double>> reals;
};

#endif  // TESTS_SUPPORT_ATTRIBUTE_H_
