// The model's inputs, from files or made up.
#include "cli/cli.h"

// What follows "NAME=" in the argument, or NULL.
static const char *value_for(const char *name, const char *argument) {
  const size_t length = strlen(name);
  return length && strncmp(argument, name, length) == 0 && argument[length] == '='
             ? argument + length + 1
             : NULL;
}

// Or -1.
static int input_named_by(const session *s, const char *argument) {
  for (int i = 0; i < s->summary->input_count; i++) {
    if (value_for(tenon_model_input_at(s->model, i)->name, argument)) return i;
  }
  return -1;
}

static _Noreturn void refuse_name(const session *s, const char *argument) {
  char names[2048] = "";
  for (size_t i = 0, used = 0; (int)i < s->summary->input_count && used < sizeof names; i++)
    used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "",
                             tenon_model_input_at(s->model, (int)i)->name);
  FAIL("'%s' is for none of the model's inputs, which are: %s", argument, names);
}

void load_inputs(session *s, tenon_request *request) {
  for (int i = 0, unnamed = 0; i < s->settings.inputs.count; i++) {
    const char *argument = s->settings.inputs.items[i], *path = argument;
    int index = input_named_by(s, argument);
    const bool has_name = argument[strcspn(argument, "=/")] == '=';
    if (index < 0 && (has_name || unnamed == s->summary->input_count)) refuse_name(s, argument);
    if (index >= 0) path = value_for(tenon_model_input_at(s->model, index)->name, argument);
    if (index < 0) index = unnamed++;
    const tenon_model_port *port = tenon_model_input_at(s->model, index);
    if (s->inputs[index].storage) FAIL("input '%s' is given twice", port->name);
    TENON_SCOPED tenon_tensor loaded = {0};
    if (read_npy(request, path, &loaded) != TENON_OK) FAIL("%s: %s", path, tenon_error_message());
    // NumPy has no bfloat16.
    const bool is_narrowed = port->dtype == TENON_BFLOAT16 && loaded.dtype == TENON_FLOAT32;
    check(
        tenon_cast(request, &loaded, is_narrowed ? port->dtype : loaded.dtype, &s->inputs[index]));
  }
}

static tenon_tensor parse_shape(const char *argument, const char *text) {
  tenon_tensor described = {0};
  for (bool has_more = *text; has_more; has_more = *text++) {
    const int64_t size = read_count(&text);
    if (size < 0 || described.rank == TENON_MAX_RANK || (*text && !strchr("xX,", *text)))
      FAIL("--shape %s must have up to %d sizes, such as 1x128", argument, TENON_MAX_RANK);
    described.shape[described.rank++] = size;
  }
  return described;
}

// What --shape or a given input says of the symbol. Failing that, the size in the same place of a
// given input of the same rank, since exporters often name one size twice. Failing that, 1.
static int64_t size_of(const session *s, const bool *is_given, const tenon_model_port *port,
                       int dim) {
  for (int i = 0; i < s->settings.shapes.count; i++) {
    const char *argument = s->settings.shapes.items[i],
               *value = value_for(port->symbols[dim], argument);
    if (!value || input_named_by(s, argument) >= 0) continue;
    const tenon_tensor size = parse_shape(argument, value);
    if (size.rank != 1) FAIL("--shape %s must have one size, as it is for a symbol", argument);
    return size.shape[0];
  }
  int64_t likely = -1;
  for (int i = 0; i < s->summary->input_count; i++) {
    const tenon_model_port *other = tenon_model_input_at(s->model, i);
    for (int j = 0; is_given[i] && j < other->rank && j < s->inputs[i].rank; j++) {
      if (*port->symbols[dim] && strcmp(port->symbols[dim], other->symbols[j]) == 0)
        return s->inputs[i].shape[j];
      if (likely < 0 && j == dim && other->rank == port->rank && other->shape[j] < 0)
        likely = s->inputs[i].shape[j];
    }
  }
  return likely < 0 ? 1 : likely;
}

static bool names_a_symbol(const session *s, const char *argument) {
  for (int i = 0; i < s->summary->input_count; i++) {
    const tenon_model_port *port = tenon_model_input_at(s->model, i);
    for (int dim = 0; dim < port->rank; dim++) {
      if (value_for(port->symbols[dim], argument)) return true;
    }
  }
  return false;
}

void describe_inputs(session *s) {
  for (int i = 0; i < s->settings.shapes.count; i++) {
    const char *argument = s->settings.shapes.items[i];
    const int index = input_named_by(s, argument);
    if (index < 0 && !names_a_symbol(s, argument)) refuse_name(s, argument);
    if (index < 0) continue;
    const tenon_model_port *port = tenon_model_input_at(s->model, index);
    if (s->inputs[index].dtype) FAIL("input '%s' is given twice", port->name);
    s->inputs[index] = parse_shape(argument, value_for(port->name, argument));
    s->inputs[index].dtype = port->dtype;
  }
  bool *is_given = allocate((size_t)s->summary->input_count, sizeof *is_given);
  for (int i = 0; i < s->summary->input_count; i++) is_given[i] = s->inputs[i].dtype;
  for (int i = 0; i < s->summary->input_count; i++) {
    const tenon_model_port *port = tenon_model_input_at(s->model, i);
    if (is_given[i] || port->is_optional) continue;
    s->inputs[i] =
        (tenon_tensor){.dtype = port->dtype, .rank = port->rank < 0 ? 1 : port->rank, .shape = {1}};
    for (int dim = 0; dim < port->rank; dim++)
      s->inputs[i].shape[dim] =
          port->shape[dim] >= 0 ? port->shape[dim] : size_of(s, is_given, port, dim);
  }
  free(is_given);
}

// Floats lie between -1 and 1. Integers are 0, which indexes any table, but a mask is all ones.
void make_inputs(session *s, tenon_request *request) {
  load_inputs(s, request);
  describe_inputs(s);
  unsigned short seed[3] = {1, 2, 3};
  for (int i = 0; i < s->summary->input_count; i++) {
    const tenon_tensor wanted = s->inputs[i];
    if (wanted.storage || !wanted.dtype) continue;
    const bool is_mask =
        wanted.dtype == TENON_BOOL || strcasestr(tenon_model_input_at(s->model, i)->name, "mask");
    TENON_SCOPED tenon_tensor values = {0};
    check(tenon_tensor_empty_host(request, TENON_FLOAT32, wanted.rank, wanted.shape, &values));
    for (int64_t j = 0, count = tenon_tensor_count(&values); j < count; j++)
      ((float *)values.data)[j] = is_mask                        ? 1
                                  : wanted.dtype < TENON_FLOAT16 ? 0
                                                                 : (float)(2 * erand48(seed) - 1);
    check(tenon_cast(request, &values, wanted.dtype, &s->inputs[i]));
  }
}

void print_input_shapes(const session *s) {
  for (int i = 0, printed = 0; i < s->summary->input_count; i++) {
    const tenon_tensor *x = &s->inputs[i];
    if (x->dtype)
      printf("%s%s %s", printed++ ? ", " : "", shown(tenon_model_input_at(s->model, i)->name).text,
             tenon_format_shape(x->rank, x->shape).text);
  }
}
