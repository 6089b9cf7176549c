// Loading a shared library on first use. One X-macro list of its functions yields both the table
// of pointers and the names to look up.
#ifndef TENON_RUNTIME_BASE_LIBRARY_H_
#define TENON_RUNTIME_BASE_LIBRARY_H_

#include <stdatomic.h>
#include <stddef.h>

#include "tenon/status.h"

#define TN_STRING_OF(text) #text
#define TN_EXPANDED_STRING_OF(text) TN_STRING_OF(text)

#define TN_FUNCTION_POINTER(function) __typeof__(function) *function;
// Expands `function` first, since CUDA's headers map many names onto versioned ones.
#define TN_FUNCTION_NAME(function) TN_EXPANDED_STRING_OF(function),

// One static instance stands for a library, or for some of its functions.
typedef struct tn_library {
  const char *file;
  const char *const *folder;  // Optional. Tried if the system's search does not find the file.
  const char *const *names;   // Ends with NULL.
  void *table;                // Gets the address of each name.
  atomic_bool loaded;
} tn_library;

// Does nothing once it has succeeded. The library is never closed.
tenon_status tn_load_library(tn_library *library);

// Fills in a table from a library that dlopen gave.
tenon_status tn_find_functions(void *handle, const char *const *names, void *table);

#endif  // TENON_RUNTIME_BASE_LIBRARY_H_
