// The fake GPU's memory is the host's. An unmapped page really cannot be touched.
#include <stdlib.h>
#include <sys/mman.h>

#include "tests/support/fake_state.h"

enum { HEADER = 256 };  // Holds an allocation's size, and keeps cudaMalloc's alignment.

static tenon_status take_memory(size_t bytes) {
  if (bytes > fake_settings.memory - fake_live.memory_used) {
    return TENON_FAIL(TENON_OUT_OF_MEMORY, "the fake GPU is full");
  }
  fake_live.memory_used += bytes;
  return TENON_OK;
}

static tenon_status allocate(size_t bytes, bool pinned, void **out) {
  FAKE_CALL_INTO(out);
  if (!pinned) TENON_TRY(take_memory(bytes));
  void *header;
  if (posix_memalign(&header, HEADER, HEADER + bytes) != 0) abort();
  *(size_t *)header = bytes;
  *out = (char *)header + HEADER;
  fake_live.allocations++;
  return TENON_OK;
}

static tenon_status free_memory(void *memory, bool pinned) {
  FAKE_CALL();
  size_t *header = (size_t *)((char *)memory - HEADER);
  if (fake_is_in_use(memory, *header)) fake_violate("memory in use was freed");
  if (!pinned) fake_live.memory_used -= *header;
  fake_live.allocations--;
  free(header);
  return TENON_OK;
}

static tenon_status available(size_t *bytes) {
  FAKE_CALL_INTO(bytes);
  *bytes = fake_settings.memory - fake_live.memory_used;
  return TENON_OK;
}

static tenon_status copy(void *to, const void *from, size_t bytes, void *stream) {
  FAKE_LAUNCH();
  fake_queue(stream, (fake_work){.address = to, .bytes = bytes, .source = from});
  return TENON_OK;
}

static tenon_status fill(void *memory, uint8_t value, size_t bytes, void *stream) {
  FAKE_LAUNCH();
  fake_queue(stream, (fake_work){.address = memory, .bytes = bytes, .fills = true, .value = value});
  return TENON_OK;
}

static tenon_status locate(const void *memory, tn_place *place) {
  (void)memory;
  FAKE_CALL_INTO(place);
  *place = TN_ON_DEVICE;
  return TENON_OK;
}

const tn_memory_driver fake_memory_driver = {allocate, free_memory, available, copy, fill, locate};

static tenon_status page_size(int device, size_t *bytes) {
  (void)device;
  FAKE_CALL_INTO(bytes);
  *bytes = fake_settings.has_pages ? FAKE_PAGE : 0;
  return TENON_OK;
}

static tenon_status reserve(size_t bytes, void **out) {
  FAKE_CALL_INTO(out);
  *out = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (*out == MAP_FAILED) abort();
  fake_live.address_ranges++;
  return TENON_OK;
}

static tenon_status unreserve(void *address, size_t bytes) {
  FAKE_CALL();
  munmap(address, bytes);
  fake_live.address_ranges--;
  return TENON_OK;
}

static tenon_status create_page(int device, size_t bytes, uint64_t *page) {
  (void)device;
  FAKE_CALL_INTO(page);
  TENON_TRY(take_memory(bytes));
  fake_live.pages++;
  *page = bytes;
  return TENON_OK;
}

static tenon_status destroy_page(uint64_t page) {
  FAKE_CALL();
  fake_live.memory_used -= page;
  fake_live.pages--;
  return TENON_OK;
}

static tenon_status map(int device, void *address, size_t bytes, uint64_t page) {
  (void)device, (void)page;
  FAKE_CALL();
  if (mprotect(address, bytes, PROT_READ | PROT_WRITE) != 0) abort();
  return TENON_OK;
}

static tenon_status unmap(void *address, size_t bytes) {
  FAKE_CALL();
  if (fake_is_in_use(address, bytes)) fake_violate("a page in use was unmapped");
  if (madvise(address, bytes, MADV_DONTNEED) != 0 || mprotect(address, bytes, PROT_NONE) != 0)
    abort();
  return TENON_OK;
}

const tn_page_driver fake_page_driver = {page_size,    reserve, unreserve, create_page,
                                         destroy_page, map,     unmap};
