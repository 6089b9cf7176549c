#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "server/service.h"

// Only the highest ones are tried.
enum { MOST_VERSIONS = 16 };

// A version on disk. Its stamp changes whenever its files or its model's config do.
typedef struct candidate {
  int64_t number;
  uint64_t stamp;
} candidate;

typedef struct listing {
  char folder[PATH_MAX];
  int count;
  candidate versions[MOST_VERSIONS + 1];  // The highest first.
  uint64_t stamp;
} listing;

static uint64_t stir(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
  return hash ^ hash >> 29;
}

static uint64_t stamp_file(int folder, const char *name) {
  struct stat about;
  if (fstatat(folder, name, &about, 0) != 0 || !S_ISREG(about.st_mode)) return 0;
  return stir(stir(stir(1, about.st_ino), (uint64_t)about.st_size),
              (uint64_t)(about.st_ctim.tv_sec * SECOND + about.st_ctim.tv_nsec));
}

static uint64_t stamp_files_in(int parent, const char *name) {
  const int opened = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  DIR *folder = opened < 0 ? NULL : fdopendir(opened);
  if (!folder) return 0;
  uint64_t stamp = 1;
  for (const struct dirent *file; (file = readdir(folder));)
    stamp += file->d_name[0] == '.' ? 0 : stamp_file(opened, file->d_name);
  closedir(folder);
  return stamp;
}

static void list_versions(const repository *r, const char *name, listing *out) {
  *out = (listing){0};
  if (r->is_one_file) {
    out->versions[0] = (candidate){1, out->stamp = stamp_file(AT_FDCWD, r->path)};
    out->count = out->stamp != 0;
    return;
  }
  snprintf(out->folder, sizeof out->folder, "%s/%s", r->path, name);
  DIR *folder = opendir(out->folder);
  if (!folder) return;
  const uint64_t shared = stamp_files_in(dirfd(folder), ".");
  for (const struct dirent *item; (item = readdir(folder));) {
    candidate found;
    const bool is_number = parse_digits(item->d_name, INT64_MAX, &found.number) &&
                           (item->d_name[0] != '0' || !item->d_name[1]);
    if (!is_number || !(found.stamp = stamp_files_in(dirfd(folder), item->d_name))) continue;
    out->stamp += found.stamp = stir(stir(shared, (uint64_t)found.number), found.stamp);
    int place = out->count;
    for (; place > 0 && out->versions[place - 1].number < found.number; place--)
      out->versions[place] = out->versions[place - 1];
    out->versions[place] = found;
    out->count += out->count < MOST_VERSIONS;
  }
  closedir(folder);
}

static tenon_status load_candidate(server *s, const listing *l, candidate c, version **out) {
  const repository *r = &s->repository;
  char file[PATH_MAX + 40];
  snprintf(file, sizeof file, "%s/%" PRId64 "/model.onnx", l->folder, c.number);
  TENON_TRY(r->is_one_file ? load_version(s, r->path, NULL, c.number, out)
                           : load_version(s, file, l->folder, c.number, out));
  (*out)->stamp = c.stamp;
  return TENON_OK;
}

// Gives the highest version's failure, even where another is served. A version that is served gives
// way to a lower one only once it has been removed.
static tenon_status serve_best(server *s, entry *e, const listing *l) {
  version *old = hold_version(&s->catalog, e, NULL), *chosen = NULL;
  setback why = {0};
  tenon_status first_failure = TENON_OK;
  for (const candidate *c = l->versions; c < l->versions + l->count && !chosen; c++) {
    const bool is_served = old && old->number == c->number;
    const tenon_status status =
        is_served && old->stamp == c->stamp ? TENON_OK : load_candidate(s, l, *c, &chosen);
    if (status != TENON_OK && first_failure == TENON_OK) {
      first_failure = status;
      why.version = c->number;
      snprintf(why.reason, sizeof why.reason, "%s", tenon_error_message());
    }
    if (is_served) break;
  }
  e->tried_stamp = e->seen_stamp = l->stamp;
  e->is_unloaded = false;
  if (first_failure && (old || chosen))
    LOG("warning: version %" PRId64 " of '%s' is not served: %s", why.version, e->name, why.reason);
  if (chosen) LOG("serving version %" PRId64 " of '%s'", chosen->number, e->name);
  publish(&s->catalog, e, chosen ? chosen : old, &why);
  if (chosen) release_version(old);
  return first_failure ? TENON_FAIL(first_failure, "%s", why.reason) : TENON_OK;
}

// Leaves `out` NULL if the folder has no such model.
static tenon_status find_model(server *s, const char *name, listing *l, entry **out) {
  *out = find_entry(&s->catalog, name, strlen(name));
  l->count = 0;
  if (*name != '.' || s->repository.is_one_file) list_versions(&s->repository, name, l);
  if (!*out && l->count && !s->repository.is_one_file) {
    TENON_TRY(add_entry(&s->catalog, name, out));
    (*out)->is_in_repository = true;
  }
  if (*out && !(*out)->is_in_repository) *out = NULL;
  return TENON_OK;
}

// At the start, every model must have a version that loads.
static tenon_status load_first(server *s, const char *name) {
  listing l;
  entry *e;
  TENON_TRY(find_model(s, name, &l, &e));
  TENON_REQUIRE(e || l.count == 0, "cannot serve '%s': its name is taken", name);
  if (!e && *name != '.')
    LOG("warning: %s/%s is not served: it has no VERSION/model.onnx", s->repository.path, name);
  const tenon_status status = e ? serve_best(s, e, &l) : TENON_OK;
  return e && e->served ? TENON_OK : status;
}

// Files must stay as they are from one look to the next, so that a copy under way is left alone. A
// model whose files are gone goes on being served.
static tenon_status look_again(server *s, const char *name) {
  listing l;
  entry *e;
  if (find_model(s, name, &l, &e) != TENON_OK || !e || e->is_unloaded || l.count == 0)
    return TENON_OK;
  const bool is_new = l.stamp == e->seen_stamp && l.stamp != e->tried_stamp;
  e->seen_stamp = l.stamp;
  if (is_new && serve_best(s, e, &l) != TENON_OK && !e->served)
    LOG("warning: '%s' is not served: %s", name, tenon_error_message());
  return TENON_OK;
}

static tenon_status for_each_model(server *s, tenon_status (*visit)(server *s, const char *name)) {
  const repository *r = &s->repository;
  tenon_status status = TENON_OK;
  for (const entry *e = s->catalog.first; r->is_one_file && e; e = e->next) {
    if (e->is_in_repository) return visit(s, e->name);
  }
  struct dirent **items;
  const int count = scandir(r->path, &items, NULL, alphasort);
  if (count < 0) return TENON_FAIL(TENON_BAD_FILE, "cannot list %s: %m", r->path);
  for (int i = 0; i < count; i++) {
    if (status == TENON_OK) status = visit(s, items[i]->d_name);
    free(items[i]);
  }
  free((void *)items);
  return status;
}

tenon_status add_repository(server *s, const char *path) {
  repository *r = &s->repository;
  struct stat about;
  if (stat(path, &about) != 0) return TENON_FAIL(TENON_NOT_FOUND, "cannot open %s: %m", path);
  r->path = path;
  r->is_one_file = !S_ISDIR(about.st_mode);
  if (r->is_one_file) {
    char name[NAME_MAX + 1];
    snprintf(name, sizeof name, "%s", basename(path));
    if (strrchr(name + 1, '.')) *strrchr(name + 1, '.') = 0;
    entry *e;
    TENON_TRY(add_entry(&s->catalog, name, &e));
    e->is_in_repository = true;
  }
  TENON_TRY(for_each_model(s, load_first));
  const entry *found = s->catalog.first;
  while (found && !(found->is_in_repository && found->served)) found = found->next;
  TENON_REQUIRE(found || s->options.allows_loading,
                "%s has no NAME/VERSION/model.onnx; to serve one file, name that file", path);
  return TENON_OK;
}

static tenon_status control(server *s, const char *name, bool loads) {
  listing l;
  entry *e = NULL;
  if (s->repository.path && *name) TENON_TRY(find_model(s, name, &l, &e));
  if (!e || (loads && l.count == 0))
    return TENON_FAIL(TENON_NOT_FOUND, "the repository has no model named '%s'", name);
  if (loads) return serve_best(s, e, &l);
  setback why = {e->served ? e->served->number : e->setback.version, "unloaded"};
  e->is_unloaded = true;
  publish(&s->catalog, e, NULL, &why);
  return TENON_OK;
}

tenon_status control_model(server *s, const char *name, size_t length, bool loads) {
  char whole[NAME_MAX + 1];
  TENON_REQUIRE(length < sizeof whole, "a name may have %d bytes", NAME_MAX);
  snprintf(whole, sizeof whole, "%.*s", (int)length, name);
  pthread_mutex_lock(&s->repository.lock);
  const tenon_status status = control(s, whole, loads);
  pthread_mutex_unlock(&s->repository.lock);
  return status;
}

static void *poll_folder(void *argument) {
  server *s = argument;
  repository *r = &s->repository;
  while (sem_clockwait(&r->stop, CLOCK_MONOTONIC,
                       &(struct timespec){
                           (clock_now() + SECOND / 2) / SECOND + s->options.poll_seconds, 0}) !=
         0) {
    if (errno != ETIMEDOUT) continue;
    pthread_mutex_lock(&r->lock);
    for_each_model(s, look_again);
    pthread_mutex_unlock(&r->lock);
  }
  return NULL;
}

tenon_status start_polling(server *s) {
  repository *r = &s->repository;
  if (!r->path || !s->options.poll_seconds) return TENON_OK;
  sem_init(&r->stop, 0, 0);
  r->is_polled = pthread_create(&r->poller, NULL, poll_folder, s) == 0;
  return r->is_polled ? TENON_OK : OUT_OF_MEMORY();
}

bool stop_polling(repository *r) {
  if (r->is_polled) sem_post(&r->stop);
  if (pthread_mutex_trylock(&r->lock) != 0) return false;
  pthread_mutex_unlock(&r->lock);
  if (r->is_polled) pthread_join(r->poller, NULL);
  return true;
}
