// The command-line flags that every program with a server takes.
#include <stddef.h>
#include <string.h>

#include "server/common.h"
#include "server/server.h"

const char server_flags_usage[] =
    "  --host ADDRESS          to listen on (127.0.0.1)\n"
    "  --port N                (8000; 0 takes any that is free)\n"
    "  --workers N             runs of one model at once, on each device\n"
    "  --max-batch N           rows that are joined into one run (32)\n"
    "  --max-queue N           requests that wait for one model (128)\n"
    "  --max-connections N     that are being answered at once (1024)\n"
    "  --memory-budget MIB     device memory for one run\n"
    "  --buffer-limit MIB      for all bodies and unread replies (512)\n"
    "  --idle-timeout SECONDS  after which a silent connection is closed (15)\n"
    "  --poll SECONDS          between looks for new versions (2; 0 never looks)\n"
    "  --allow-loading         let clients load and unload the folder's models\n"
    "  --no-profiling          refuse requests that ask to be profiled\n"
    "  --cupti                 let requests ask for CUPTI's traces, which pause the others\n"
    "  --cupti-linger MS       for which CUPTI stays attached after a trace (1000)\n";

typedef enum flag_kind { TEXT, COUNT, SWITCH } flag_kind;

#define AT(field) offsetof(server_options, field)

static const struct {
  const char *name;
  flag_kind kind;
  size_t offset;
  int64_t least, most;
} flags[] = {
    {"host", TEXT, AT(host), 0, 0},
    {"port", COUNT, AT(port), 0, UINT16_MAX},
    {"workers", COUNT, AT(workers), 1, 1024},
    {"max-batch", COUNT, AT(max_batch), 1, 1 << 16},
    {"max-queue", COUNT, AT(max_queue), 1, 1 << 16},
    {"max-connections", COUNT, AT(most_requests), 1, 10000},
    {"memory-budget", COUNT, AT(budget_mib), 1, 1 << 20},
    {"buffer-limit", COUNT, AT(buffer_mib), 1, 1 << 20},
    {"idle-timeout", COUNT, AT(idle_seconds), 1, 86400},
    {"poll", COUNT, AT(poll_seconds), 0, 86400},
    {"allow-loading", SWITCH, AT(allows_loading), 0, 0},
    {"no-profiling", SWITCH, AT(forbids_profiling), 0, 0},
    {"cupti", SWITCH, AT(allows_cupti), 0, 0},
    {"cupti-linger", COUNT, AT(linger_ms), 0, UINT32_MAX},
};

const struct option *join_server_flags(const struct option *own) {
  static struct option all[64];
  size_t count = 0;
  for (; count < COUNT_OF(flags); count++)
    all[count] = (struct option){flags[count].name, flags[count].kind != SWITCH, NULL, SERVER_FLAG};
  while (own->name && count + 1 < COUNT_OF(all)) all[count++] = *own++;
  return all;
}

tenon_status set_server_flag(server_options *options, const char *name, const char *value) {
  size_t i = 0;
  while (strcmp(flags[i].name, name) != 0) i++;
  void *field = (char *)options + flags[i].offset;
  if (flags[i].kind == TEXT) *(const char **)field = value;
  if (flags[i].kind == SWITCH) *(bool *)field = true;
  TENON_REQUIRE(flags[i].kind != COUNT || (parse_digits(value, flags[i].most, field) &&
                                           *(int64_t *)field >= flags[i].least),
                "--%s is '%s', but must be %" PRId64 " to %" PRId64, name, value, flags[i].least,
                flags[i].most);
  return TENON_OK;
}
