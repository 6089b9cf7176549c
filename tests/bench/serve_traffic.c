// Puts load on a batcher or a server, and prints what came of it as JSON.
//
//   serve_traffic CLIENTS SECONDS RATE batcher MODEL.onnx PRECISION TOKENS
//   serve_traffic CLIENTS SECONDS RATE http PORT REQUEST_FILE
//
// With a RATE of 0 each client asks again as soon as it is answered. Otherwise they share that many
// requests a second.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "tests/bench/measure.h"

enum {
  MOST_CLIENTS = 1024,
  MOST_TIMES = 1 << 22,
  MOST_BYTES = 1 << 20,
  MOST_TOKENS = 512,
  MOST_INPUTS = 3
};

typedef struct times {
  atomic_int count;
  double seconds[MOST_TIMES];
} times;

static times answered, refused;
static double start, end, rate;
static atomic_long tickets;

static tenon_batcher *batcher;
static tenon_tensor inputs[MOST_INPUTS];
static int input_count;

static struct sockaddr_in address = {.sin_family = AF_INET};
static char request[MOST_BYTES];
static size_t request_size;

static bool ask_batcher(void) {
  TENON_SCOPED tenon_tensor output = {0};
  const tenon_status status = tenon_batcher_run(batcher, inputs, input_count, &output, 1);
  if (status != TENON_BUSY) check(status);
  return status == TENON_OK;
}

static bool ask_server(int connection) {
  static _Thread_local char reply[MOST_BYTES];
  if (write(connection, request, request_size) != (ssize_t)request_size) abort();
  for (size_t got = 0, whole = sizeof reply - 1; got < whole;) {
    const ssize_t more = read(connection, reply + got, whole - got);
    if (more <= 0) abort();
    reply[got += (size_t)more] = 0;
    const char *body = strstr(reply, "\r\n\r\n"), *length = strstr(reply, "\nContent-Length:");
    if (body && length)
      whole = (size_t)(body + 4 - reply) + strtoul(strchr(length, ':') + 1, NULL, 10);
  }
  const long status = strtol(strchr(reply, ' '), NULL, 10);
  if (status != 200 && status != 503) abort();
  return status == 200;
}

static void *be_client(void *unused) {
  const int connection = batcher ? -1 : socket(AF_INET, SOCK_STREAM, 0);
  if (!batcher &&
      (connection < 0 || connect(connection, (struct sockaddr *)&address, sizeof address) ||
       setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int))))
    abort();
  for (double now; (now = seconds_now()) < end;) {
    const double wait = rate ? start + (double)tickets++ / rate - now : 0;
    if (wait > 0) usleep((useconds_t)(1e6 * wait)), now = seconds_now();
    times *kind = (batcher ? ask_batcher() : ask_server(connection)) ? &answered : &refused;
    const double done = seconds_now();
    if (done > start + (end - start) / 4 && done < end)
      kind->seconds[kind->count++ % MOST_TIMES] = done - now;
  }
  return unused;
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// The first quarter of the time was a warm-up.
static void report(const char *name, times *t) {
  const size_t count = t->count < MOST_TIMES ? (size_t)t->count : MOST_TIMES;
  qsort(t->seconds, count, sizeof *t->seconds, compare);
  printf("\"%s\": {\"per_second\": %.1f, \"median_us\": %.0f, \"p99_us\": %.0f}", name,
         t->count / (0.75 * (end - start)), 1e6 * t->seconds[count / 2],
         1e6 * t->seconds[count * 99 / 100]);
}

static void open_batcher(char **words) {
  static int64_t ones[MOST_TOKENS];
  for (int i = 0; i < MOST_TOKENS; i++) ones[i] = 1;
  tenon_runtime *runtime;
  tenon_model *model;
  check(tenon_runtime_create(NULL, &runtime));
  check(tenon_model_load(
      runtime, words[0],
      &(tenon_model_options){.struct_size = sizeof(tenon_model_options), .precision = words[1]},
      &model));
  check(tenon_batcher_create(runtime, model, NULL, &batcher));
  for (; input_count < MOST_INPUTS && tenon_model_input_at(model, input_count); input_count++)
    check(tenon_tensor_wrap(
        &(tenon_external_memory){.struct_size = sizeof(tenon_external_memory), .data = ones},
        TENON_INT64, TENON_DIMS(1, strtol(words[2], NULL, 10)), &inputs[input_count]));
}

static void read_request(char **words) {
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  address.sin_port = htons((uint16_t)strtol(words[0], NULL, 10));
  FILE *file = fopen(words[1], "rb");
  if (!file) abort();
  request_size = fread(request, 1, sizeof request, file);
  fclose(file);
}

int main(int argc, char **argv) {
  const long clients = argc >= 7 ? strtol(argv[1], NULL, 10) : 0;
  if (clients < 1 || clients > MOST_CLIENTS)
    return fputs("the top of serve_traffic.c gives the usage\n", stderr);
  argc == 8 ? open_batcher(argv + 5) : read_request(argv + 5);
  if (batcher) ask_batcher();
  rate = strtod(argv[3], NULL);
  start = seconds_now();
  end = start + strtod(argv[2], NULL);
  pthread_t threads[MOST_CLIENTS];
  for (int i = 0; i < clients; i++) pthread_create(&threads[i], NULL, be_client, NULL);
  for (int i = 0; i < clients; i++) pthread_join(threads[i], NULL);
  printf("{"), report("answered", &answered);
  printf(", "), report("refused", &refused);
  printf("}\n");
  tenon_batcher_destroy(batcher);
  return EXIT_SUCCESS;
}
