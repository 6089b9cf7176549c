#include "tenon/plugin.h"

#include <dlfcn.h>
#include <elf.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/base/file.h"
#include "runtime/request/runtime.h"

static bool read_at(tn_file file, uint64_t offset, void *to, size_t bytes) {
  return pread(file.descriptor, to, bytes, (off_t)offset) == (ssize_t)bytes;
}

// An empty segment may claim any place, and strip does put one past the end.
static bool lies_within(tn_file file, const Elf64_Phdr *segment) {
  return segment->p_filesz == 0 ||
         (segment->p_filesz <= file.size && segment->p_offset <= file.size - segment->p_filesz);
}

// dlopen would hang on a pipe, and the process dies when it touches a mapping past a file's end.
// What is no 64-bit ELF file at all is left for dlopen to describe.
static tenon_status check_whole(tn_file file) {
  Elf64_Ehdr header;
  if (!read_at(file, 0, &header, sizeof header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_ident[EI_CLASS] != ELFCLASS64) {
    return TENON_OK;
  }
  for (size_t i = 0; i < header.e_phnum; i++) {
    Elf64_Phdr segment;
    if (!read_at(file, header.e_phoff + i * sizeof segment, &segment, sizeof segment) ||
        !lies_within(file, &segment)) {
      return TENON_FAIL(TENON_BAD_FILE,
                        "the file is truncated: it ends at byte %zu, before its code does",
                        file.size);
    }
  }
  return TENON_OK;
}

static tenon_status check_file(const char *path) {
  tn_file file;
  TENON_TRY(tn_open_regular_file(path, &file));
  const tenon_status status = check_whole(file);
  close(file.descriptor);
  return status;
}

static tenon_status adopt(tenon_runtime *runtime, const tenon_plugin *plugin) {
  if (!plugin) return TENON_FAIL(TENON_BAD_FILE, "not a Tenon plugin: it has no TENON_PLUGIN");
  if (plugin->abi_version != TENON_ABI_VERSION) {
    return TENON_FAIL(
        TENON_UNSUPPORTED,
        "built for ABI version %u, but this Tenon has %d; rebuild it with this Tenon's headers",
        plugin->abi_version, TENON_ABI_VERSION);
  }
  if (!plugin->version || !plugin->ops)
    return TENON_FAIL(TENON_BAD_FILE, "its tenon_plugin is incomplete");
  if (plugin->version() != tenon_version()) {
    return TENON_FAIL(
        TENON_UNSUPPORTED,
        "bound to a second copy of Tenon; a host that links Tenon statically needs -rdynamic");
  }
  return tn_register_ops(&runtime->registry, plugin->ops);
}

tenon_status tenon_plugin_load(tenon_runtime *runtime, const char *path) {
  TENON_TRY(tn_check_runtime(__func__, runtime));
  TN_REQUIRE_NON_NULL(path);
  // Given a bare name, dlopen would search the system's libraries.
  char full_path[PATH_MAX];
  if (!realpath(path, full_path)) return TENON_FAIL(TENON_NOT_FOUND, "%s: cannot open: %m", path);
  TENON_TRY(tn_in_context(path, check_file(full_path)));
  void *library = dlopen(full_path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return TENON_FAIL(TENON_BAD_FILE, "cannot load %s", dlerror());
  const tenon_status status = adopt(runtime, dlsym(library, "tenon_plugin_entry"));
  if (status != TENON_OK) dlclose(library);
  return tn_in_context(path, status);
}
