#include "server/catalog.h"

#include <limits.h>

version *new_version(int64_t number, int input_count, int output_count) {
  version *v = calloc(1, sizeof *v + (size_t)(input_count + output_count) * sizeof *v->ports);
  if (!v) return NULL;
  v->references = 1;
  v->number = number;
  v->signature = (signature){input_count, output_count, v->ports, v->ports + input_count, NULL};
  return v;
}

void release_version(version *v) {
  if (!v || --v->references) return;
  tenon_batcher_destroy(v->batcher);
  tenon_model_destroy(v->model);
  yyjson_doc_free(v->labels);
  if (v->custom.destroy) v->custom.destroy(v->custom.state);
  free(v);
}

entry *find_entry(const catalog *c, const char *name, size_t length) {
  entry *e = c->first;
  while (e && (strncmp(e->name, name, length) != 0 || e->name[length])) e = e->next;
  return e;
}

tenon_status add_entry(catalog *c, const char *name, entry **out) {
  char shown[NAME_MAX + 1];
  snprintf(shown, sizeof shown, "%s", name);
  tenon_make_printable(shown);
  TENON_REQUIRE(*name && strcmp(name, shown) == 0 && !strchr(name, '/'),
                "cannot serve '%s': a name must be printable UTF-8, with no slash", name);
  TENON_REQUIRE(!find_entry(c, name, strlen(name)), "cannot serve '%s': its name is taken", name);
  entry *e = *out = calloc(1, sizeof *e + strlen(name) + 1);
  if (!e) return OUT_OF_MEMORY();
  memcpy(e->name, name, strlen(name) + 1);
  pthread_mutex_lock(&c->lock);
  entry *_Atomic *link = &c->first;
  while (*link) link = &(*link)->next;
  *link = e;
  pthread_mutex_unlock(&c->lock);
  return TENON_OK;
}

version *hold_version(catalog *c, const entry *e, setback *why) {
  pthread_mutex_lock(&c->lock);
  version *v = e->served;
  if (v) v->references++;
  if (why) *why = e->setback;
  pthread_mutex_unlock(&c->lock);
  return v;
}

void publish(catalog *c, entry *e, version *v, const setback *why) {
  pthread_mutex_lock(&c->lock);
  version *old = e->served;
  e->served = v;
  e->setback = *why;
  pthread_mutex_unlock(&c->lock);
  release_version(old);
}

void empty_catalog(catalog *c) {
  for (entry *e; (e = c->first);) {
    c->first = e->next;
    release_version(e->served);
    free(e);
  }
}
