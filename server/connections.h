// Keeps watch over the open connections. One that waits on its client has a deadline, and makes way
// when there are too many. One that waits on a job has that cancelled if the client hangs up.
#ifndef TENON_SERVER_CONNECTIONS_H_
#define TENON_SERVER_CONNECTIONS_H_

#include <pthread.h>

#include "server/common.h"

typedef struct connections connections;

typedef struct connection {
  connections *all;
  // The rest is under the lock.
  struct connection *next, **link;
  int socket;
  int64_t waiting_since;  // For headers, a body or a reply to get through. 0 while it is being
                          // answered.
  tenon_job *job;
  bool is_cut;
} connection;

struct connections {
  pthread_mutex_t lock;
  connection *first;
  atomic_int count;  // Of those that have not been cut.
  int most;
  bool cancels_all;
};

// Returns NULL if there is no memory.
connection *add_connection(connections *all, int socket);
// Comes before its socket is closed.
void remove_connection(connection *c);

void wait_for_client(connection *c);
void wait_for_server(connection *c);

// `job` is NULL when the one before is done.
void watch_job(connection *c, tenon_job *job);

// Cuts the connections that have waited longer than `patience`, and cancels abandoned jobs.
void inspect_connections(connections *all, int64_t patience);
// Those to come as well.
void cancel_all_jobs(connections *all);
// Sends `reply` to each client whose job still runs. The lock stays held, so that no second reply
// can follow, and the process must exit.
void answer_for_stuck_jobs(connections *all, const char *reply);

#endif  // TENON_SERVER_CONNECTIONS_H_
