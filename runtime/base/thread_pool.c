#include "runtime/base/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

#include "runtime/base/cgroup.h"
#include "runtime/base/clock.h"
#include "runtime/base/host_memory.h"
#include "runtime/base/thread.h"

// Several ranges for each thread even out their speeds.
enum { MOST_THREADS = 1024, RANGES_PER_THREAD = 16 };

// A model's next op comes sooner than a sleeping thread wakes, so a thread spins this long first.
enum { SPIN_TIME = 40 * TN_MICROSECOND };

// On the heap, because a helper of the host's may come after the caller has gone.
typedef struct loop {
  tenon_range_function body;
  void *context;
  int64_t count, range_length, ranges;
  _Atomic int64_t finished_ranges;
  atomic_int references, arrivals;
  sem_t all_finished;
  int helpers_wanted;  // Under the pool's lock, as is the next.
  struct loop *_Atomic next;
  int shares;
  _Atomic int64_t taken[];  // The ranges of each share.
} loop;

struct tn_thread_pool {
  int size;
  bool (*submit)(void *context, void (*work)(void *argument), void *argument);
  void *submit_context;
  atomic_int callers;  // Those inside a loop. Each has a core's worth of work.

  pthread_mutex_t lock;  // Guards the rest.
  pthread_cond_t has_work;
  loop *_Atomic loops;  // Those that want helpers.
  bool is_closing;
  int started;
  pthread_t threads[];
};

// Each thread begins with a share of adjacent ranges, whose data its cache may hold from the op
// before. It then helps with the others.
static void take_ranges(loop *l, int own_share) {
  for (int i = 0; i < l->shares; i++) {
    const int share = (own_share + i) % l->shares;
    const int64_t first = l->ranges * share / l->shares, end = l->ranges * (share + 1) / l->shares;
    for (int64_t range; (range = first + atomic_fetch_add(&l->taken[share], 1)) < end;) {
      const int64_t begin = range * l->range_length;
      l->body(l->context, begin, range + 1 == l->ranges ? l->count : begin + l->range_length);
      if (atomic_fetch_add(&l->finished_ranges, 1) + 1 == l->ranges) sem_post(&l->all_finished);
    }
  }
}

static void release(loop *l) {
  if (atomic_fetch_sub(&l->references, 1) != 1) return;
  sem_destroy(&l->all_finished);
  tn_free(l);
}

static void help(void *argument) {
  loop *l = argument;
  take_ranges(l, 1 + atomic_fetch_add(&l->arrivals, 1));
  release(l);
}

static bool spin_until(int64_t deadline) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
  return tn_now() < deadline;
}

static void *serve(void *argument) {
  tn_thread_pool *pool = argument;
  pthread_mutex_lock(&pool->lock);
  while (!pool->is_closing) {
    loop *l = pool->loops;
    if (!l) {
      pthread_cond_wait(&pool->has_work, &pool->lock);
      continue;
    }
    atomic_fetch_add(&l->references, 1);
    if (--l->helpers_wanted == 0) pool->loops = l->next;
    pthread_mutex_unlock(&pool->lock);
    help(l);
    for (const int64_t end = tn_now() + SPIN_TIME;
         !pool->loops && pool->callers <= 1 && spin_until(end);) {
    }
    pthread_mutex_lock(&pool->lock);
  }
  pthread_mutex_unlock(&pool->lock);
  return NULL;
}

static void run_with_own_threads(tn_thread_pool *pool, loop *l, int helpers) {
  pthread_mutex_lock(&pool->lock);
  while (pool->started < helpers && tn_start_thread(&pool->threads[pool->started], serve, pool)) {
    pthread_setname_np(pool->threads[pool->started++], "tenon-cpu");
  }
  l->helpers_wanted = helpers;
  l->next = pool->loops;
  pool->loops = l;
  pthread_mutex_unlock(&pool->lock);
  for (int i = 0; i < helpers; i++) pthread_cond_signal(&pool->has_work);
  take_ranges(l, 0);

  pthread_mutex_lock(&pool->lock);
  loop *_Atomic *link = &pool->loops;
  while (*link && *link != l) link = &(*link)->next;
  if (*link) *link = l->next;
  pthread_mutex_unlock(&pool->lock);
}

static void run_with_hosts_threads(const tn_thread_pool *pool, loop *l, int helpers) {
  for (int i = 0; i < helpers; i++) {
    atomic_fetch_add(&l->references, 1);
    if (!pool->submit(pool->submit_context, help, l)) atomic_fetch_sub(&l->references, 1);
  }
  take_ranges(l, 0);
}

static int64_t ceil_div(int64_t positive, int64_t divisor) { return (positive - 1) / divisor + 1; }

static void share(tn_thread_pool *pool, loop *l, int idle, int64_t count, int64_t grain,
                  tenon_range_function body, void *context) {
  const int64_t length =
      grain * ceil_div(ceil_div(count, grain), (int64_t)pool->size * RANGES_PER_THREAD);
  *l = (loop){.body = body,
              .context = context,
              .count = count,
              .range_length = length,
              .ranges = ceil_div(count, length),
              .references = 1};
  sem_init(&l->all_finished, 0, 0);
  const int helpers = l->ranges <= idle ? (int)l->ranges - 1 : idle;
  l->shares = helpers + 1;
  for (int i = 0; i < l->shares; i++) atomic_init(&l->taken[i], 0);
  if (pool->submit) {
    run_with_hosts_threads(pool, l, helpers);
  } else {
    run_with_own_threads(pool, l, helpers);
  }
  for (const int64_t end = tn_now() + SPIN_TIME;
       l->finished_ranges < l->ranges && spin_until(end);) {
  }
  while (sem_wait(&l->all_finished) != 0) {  // A signal interrupts it.
  }
  release(l);
}

void tn_parallel_for(tn_thread_pool *pool, int64_t count, int64_t grain, tenon_range_function body,
                     void *context) {
  if (count <= 0) return;
  if (grain < 1) grain = 1;
  if (count <= grain || pool->size == 1) return body(context, 0, count);
  const int idle = pool->size - 1 - atomic_fetch_add(&pool->callers, 1);
  loop *l = idle > 0 ? tn_malloc(sizeof *l + (size_t)(idle + 1) * sizeof *l->taken) : NULL;
  l ? share(pool, l, idle, count, grain, body, context) : body(context, 0, count);
  atomic_fetch_sub(&pool->callers, 1);
}

static size_t usable_cores(void) {
  cpu_set_t allowed;
  const size_t cores = sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0
                           ? (size_t)CPU_COUNT(&allowed)
                           : MOST_THREADS;  // It fails only if there are more.
  const size_t limit = tn_cgroup_cpu_limit("");
  return limit < cores ? limit : cores;
}

tenon_status tn_thread_pool_create(const tenon_runtime_options *options, tn_thread_pool **out) {
  TENON_REQUIRE(options->cpu_threads <= MOST_THREADS, "cpu_threads is %u, but must be at most %d",
                options->cpu_threads, MOST_THREADS);
  const size_t size = options->cpu_threads ? options->cpu_threads : usable_cores();
  tn_thread_pool *pool = tn_calloc(1, sizeof *pool + size * sizeof(pthread_t));
  if (!pool) return TENON_OUT_OF_MEMORY;
  pool->size = (int)size;
  pool->submit = options->submit_work;
  pool->submit_context = options->submit_context;
  pthread_mutex_init(&pool->lock, NULL);
  pthread_cond_init(&pool->has_work, NULL);
  *out = pool;
  return TENON_OK;
}

int tn_thread_pool_size(const tn_thread_pool *pool) { return pool->size; }

void tn_thread_pool_destroy(tn_thread_pool *pool) {
  if (!pool) return;
  pthread_mutex_lock(&pool->lock);
  pool->is_closing = true;
  pthread_mutex_unlock(&pool->lock);
  pthread_cond_broadcast(&pool->has_work);
  for (int i = 0; i < pool->started; i++) pthread_join(pool->threads[i], NULL);
  pthread_cond_destroy(&pool->has_work);
  pthread_mutex_destroy(&pool->lock);
  tn_free(pool);
}
