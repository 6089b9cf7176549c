#include "server/connections.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

// The connection's own thread then sees it end, and cleans up.
static void cut(connection *c) {
  if (c->is_cut) return;
  c->is_cut = true;
  c->all->count--;
  shutdown(c->socket, SHUT_RDWR);
}

static void cut_longest_waiting(const connections *all) {
  connection *longest = NULL;
  for (connection *c = all->first; c; c = c->next) {
    if (c->waiting_since && !c->is_cut && (!longest || c->waiting_since < longest->waiting_since))
      longest = c;
  }
  if (longest) cut(longest);
}

connection *add_connection(connections *all, int socket) {
  connection *c = malloc(sizeof *c);
  if (!c) return NULL;
  pthread_mutex_lock(&all->lock);
  if (all->count >= all->most) cut_longest_waiting(all);
  *c = (connection){.all = all,
                    .next = all->first,
                    .link = &all->first,
                    .socket = socket,
                    .waiting_since = clock_now()};
  if (c->next) c->next->link = &c->next;
  all->first = c;
  all->count++;
  pthread_mutex_unlock(&all->lock);
  return c;
}

void remove_connection(connection *c) {
  pthread_mutex_lock(&c->all->lock);
  *c->link = c->next;
  if (c->next) c->next->link = c->link;
  c->all->count -= !c->is_cut;
  pthread_mutex_unlock(&c->all->lock);
  free(c);
}

static void set_waiting(connection *c, int64_t since) {
  pthread_mutex_lock(&c->all->lock);
  c->waiting_since = since;
  pthread_mutex_unlock(&c->all->lock);
}

void wait_for_client(connection *c) { set_waiting(c, clock_now()); }
void wait_for_server(connection *c) { set_waiting(c, 0); }

void watch_job(connection *c, tenon_job *job) {
  pthread_mutex_lock(&c->all->lock);
  c->job = job;
  if (c->all->cancels_all) tenon_job_cancel(job);
  pthread_mutex_unlock(&c->all->lock);
}

// Asks after many sockets at a time, since the lock is held meanwhile.
static void cancel_abandoned_jobs(const connections *all) {
  enum { AT_A_TIME = 256 };
  struct pollfd sockets[AT_A_TIME];
  tenon_job *jobs[AT_A_TIME];
  for (const connection *c = all->first; c;) {
    nfds_t count = 0;
    for (; c && count < AT_A_TIME; c = c->next) {
      sockets[count] = (struct pollfd){c->socket, POLLRDHUP, 0};
      if (c->job) jobs[count++] = c->job;
    }
    if (count == 0 || poll(sockets, count, 0) <= 0) continue;
    for (nfds_t i = 0; i < count; i++) {
      if (sockets[i].revents) tenon_job_cancel(jobs[i]);
    }
  }
}

void inspect_connections(connections *all, int64_t patience) {
  const int64_t too_old = clock_now() - patience;
  pthread_mutex_lock(&all->lock);
  for (connection *c = all->first; c; c = c->next) {
    if (c->waiting_since && c->waiting_since < too_old) cut(c);
  }
  cancel_abandoned_jobs(all);
  pthread_mutex_unlock(&all->lock);
}

void cancel_all_jobs(connections *all) {
  pthread_mutex_lock(&all->lock);
  all->cancels_all = true;
  for (const connection *c = all->first; c; c = c->next) tenon_job_cancel(c->job);
  pthread_mutex_unlock(&all->lock);
}

void answer_for_stuck_jobs(connections *all, const char *reply) {
  pthread_mutex_lock(&all->lock);
  for (const connection *c = all->first; c; c = c->next) {
    if (c->job) send(c->socket, reply, strlen(reply), MSG_DONTWAIT | MSG_NOSIGNAL);
  }
}
