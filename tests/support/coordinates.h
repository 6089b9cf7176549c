// Index arithmetic for references.
#ifndef TESTS_SUPPORT_COORDINATES_H_
#define TESTS_SUPPORT_COORDINATES_H_

#include "tests/support/checks.h"

// The element of `shape` that element `index` of `whole` maps to, by broadcasting.
inline int64_t Project(int64_t index, const Shape &whole, const Shape &shape) {
  int64_t projected = 0, stride = 1;
  for (size_t i = 1; i <= shape.size(); index /= whole[whole.size() - i++]) {
    const int64_t size = shape[shape.size() - i];
    projected += size == 1 ? 0 : index % size * stride;
    stride *= size;
  }
  return projected;
}

inline Shape CoordinatesOf(int64_t index, const Shape &shape) {
  Shape at(shape.size());
  for (size_t i = shape.size(); i-- > 0; index /= shape[i]) at[i] = index % shape[i];
  return at;
}

// Or -1, for coordinates outside the shape.
inline int64_t IndexOf(const Shape &at, const Shape &shape) {
  int64_t index = 0;
  for (size_t i = 0; i < shape.size(); i++) {
    if (at[i] < 0 || at[i] >= shape[i]) return -1;
    index = index * shape[i] + at[i];
  }
  return index;
}

#endif  // TESTS_SUPPORT_COORDINATES_H_
