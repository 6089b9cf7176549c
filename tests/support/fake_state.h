// What the parts of the fake GPU share. One lock guards it all.
#ifndef TESTS_SUPPORT_FAKE_STATE_H_
#define TESTS_SUPPORT_FAKE_STATE_H_

#include "profiler/tracer.h"
#include "runtime/device/driver.h"
#include "tests/support/fake_gpu.h"

extern fake_config fake_settings;
extern fake_counts fake_live;

int fake_lock(void);
void fake_unlock(const int *unused);
// Holds the lock until the function returns.
#define FAKE_LOCKED() __attribute__((cleanup(fake_unlock), unused)) const int locked = fake_lock()

// Opens a driver function: takes the lock, counts the call, and fails it if it is due to.
#define FAKE_CALL() \
  FAKE_LOCKED();    \
  TENON_TRY(fake_begin_call(__func__))

// The same for one with an output, which is first filled with rubbish. CUDA's failures leave that.
#define FAKE_CALL_INTO(out) \
  FAKE_SCRIBBLE(out);       \
  FAKE_CALL()

#define FAKE_SCRIBBLE(out) memset((void *)(out), 0xA5, sizeof *(out))

tenon_status fake_begin_call(const char *name);
tenon_status fake_fail_if_due(const char *name);
void fake_violate(const char *what);

#define FAKE_KERNEL_NAME "void fake<int>(int)"

typedef struct fake_work {
  char *address;  // What it touches.
  size_t bytes;
  const char *source;  // Copied to `address`, unless NULL.
  bool fills;
  uint8_t value;
  bool is_kernel;
} fake_work;

// Opens a driver function that queues work. CUPTI's callback runs outside the lock.
#define FAKE_LAUNCH()     \
  fake_announce_launch(); \
  FAKE_CALL()

void fake_announce_launch(void);

// A place in a stream: after its first `position` entries.
typedef struct fake_mark {
  struct fake_stream *stream;
  size_t position;
} fake_mark;

typedef struct fake_graph {
  fake_work *nodes;
  size_t count;
  bool is_broken;  // Its stream was waited for during the capture.
} fake_graph;

// These need the lock.
void fake_queue(void *stream, fake_work work);
bool fake_is_in_use(const void *address, size_t bytes);
bool fake_has_passed(fake_mark mark);
fake_graph **fake_capture_of(void *stream);
void fake_record_work(const fake_work *work, fake_mark end);
// Runs all the work of every stream, which would ruin a capture.
void fake_synchronize(void);
bool fake_is_paused(void);  // No thread is in a call or a capture.
bool fake_streams_are_idle(void);
void *fake_new_stream(void);
void fake_reset_streams(void);
void fake_reset_cupti(void);

// Makes room for one more than `count` items.
void *fake_grow(void *items, size_t count, size_t item_size);

extern int fake_captures, fake_traced_executables;
extern const tn_graph_driver fake_graph_driver;
extern tn_tracer fake_tracer;
extern const tn_memory_driver fake_memory_driver;
extern const tn_page_driver fake_page_driver;
extern const tn_stream_driver fake_stream_driver;
extern const tn_event_driver fake_event_driver;

#endif  // TESTS_SUPPORT_FAKE_STATE_H_
