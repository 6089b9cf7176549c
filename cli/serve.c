#include "cli/cli.h"

void serve(const settings *given) {
  server_options options = given->server;
  options.device = given->device;
  options.threads = given->threads;
  options.precision = given->precision;
  server *s;
  check(create_server(&options, &s));
  for (int i = 0; i < given->plugins.count; i++) check(add_plugin(s, given->plugins.items[i]));
  check(add_repository(s, given->model));
  check(run_server(s));
  destroy_server(s);
}
