// Where the libraries that load on first use were when Tenon was built. The package must not depend
// on its builder's machine, so it has the usual places instead.
#ifndef TENON_RUNTIME_BASE_BUILD_PATHS_H_
#define TENON_RUNTIME_BASE_BUILD_PATHS_H_

extern const struct tn_build_paths {
  const char *cuda, *cupti;  // Folders.
} tn_build_paths;

#endif  // TENON_RUNTIME_BASE_BUILD_PATHS_H_
