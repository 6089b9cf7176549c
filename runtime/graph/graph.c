// A graph's inputs and outputs, and its replays.
#include "runtime/graph/capture.h"
#include "runtime/graph/executable.h"
#include "runtime/tensor/geometry.h"

enum { MOST_TENSORS = 1024 };

struct tenon_graph {
  tn_device *device;
  tenon_graph_pool *pool;
  tn_capture capture;
  int input_count, output_count;
  tenon_tensor *inputs, *outputs;

  // The pool's turn guards the rest.
  tn_executable executable;
  tenon_tensor *results;  // The outputs of the replay under way, until all of them are made.
  tenon_tensor tensors[];
};

// What the caller passed.
typedef struct arguments {
  const tenon_tensor *inputs;
  tenon_tensor *outputs;
  int input_count, output_count;
} arguments;

static tenon_status check_arguments(const tenon_request *request, const arguments *given) {
  TENON_TRY(tn_refuse_in_capture(request, "another graph"));
  TENON_REQUIRE(
      (unsigned)given->input_count <= MOST_TENSORS && (unsigned)given->output_count <= MOST_TENSORS,
      "got %d inputs and %d outputs, but each must be 0 to %d", given->input_count,
      given->output_count, MOST_TENSORS);
  TENON_REQUIRE((given->inputs || !given->input_count) && (given->outputs || !given->output_count),
                "inputs or outputs is NULL");
  for (int i = 0; i < given->input_count; i++) {
    if (tn_check_tensor("it", &given->inputs[i]) == TENON_OK) continue;
    return TENON_FAIL(TENON_INVALID_ARGUMENT, "input %d: %s", i, tenon_error_message());
  }
  return TENON_OK;
}

static tenon_status check_match(const char *role, int index, const tenon_tensor *given,
                                const tenon_tensor *captured) {
  TENON_TRY(tn_check_tensor(role, given));
  TENON_REQUIRE(given->dtype == captured->dtype && given->rank == captured->rank &&
                    memcmp(given->shape, captured->shape, given->rank * sizeof(int64_t)) == 0,
                "%s %d is %s %s, but the graph has %s %s", role, index,
                tenon_dtype_name(given->dtype), tenon_format_shape(given->rank, given->shape).text,
                tenon_dtype_name(captured->dtype),
                tenon_format_shape(captured->rank, captured->shape).text);
  return TENON_OK;
}

static tenon_status check_fit(const tenon_graph *graph, const arguments *given) {
  TENON_REQUIRE(
      given->input_count == graph->input_count && given->output_count == graph->output_count,
      "got %d inputs and %d outputs, but the graph has %d and %d", given->input_count,
      given->output_count, graph->input_count, graph->output_count);
  for (int i = 0; i < graph->input_count; i++) {
    TENON_TRY(check_match("input", i, &given->inputs[i], &graph->inputs[i]));
  }
  for (int i = 0; i < graph->output_count; i++) {
    if (given->outputs[i].storage)
      TENON_TRY(check_match("output", i, &given->outputs[i], &graph->outputs[i]));
  }
  return TENON_OK;
}

static tenon_status copy_in(tenon_request *request, tenon_graph *graph, const arguments *given) {
  for (int i = 0; i < graph->input_count; i++) {
    tenon_tensor to = graph->inputs[i];  // A call rewrites its output's struct, which others read.
    TENON_TRY(tn_request_copy(request, &given->inputs[i], &to));
  }
  return TENON_OK;
}

static tenon_status copy_out(tenon_request *request, tenon_graph *graph, const arguments *given) {
  tenon_status status = TENON_OK;
  for (int i = 0; i < graph->output_count && status == TENON_OK; i++) {
    tenon_tensor *to = given->outputs[i].storage ? &given->outputs[i] : &graph->results[i];
    status = tn_request_copy(request, &graph->outputs[i], to);
  }
  for (int i = 0; i < graph->output_count; i++) {
    if (status == TENON_OK && graph->results[i].storage) {
      given->outputs[i] = tenon_tensor_retain(&graph->results[i]);
    }
    tenon_tensor_release(&graph->results[i]);
  }
  return status;
}

static tenon_status launch(tenon_request *request, tenon_graph *graph) {
  const tn_capture *capture = &graph->capture;
  TN_FOR_EACH(const tn_kept_storage, kept, &capture->kept) {
    TENON_TRY(tn_request_follow_writer(request, kept->storage));
  }
  TENON_TRY(request->recorder
                ? request->runtime->wiring.profiler->replay(request->recorder, capture,
                                                            &graph->executable)
                : tn_executable_launch(&graph->executable, capture->graph, request->stream));
  TN_FOR_EACH(const tn_kept_storage, kept, &capture->kept) {
    if (kept->is_written) tn_note_write(request->timeline, kept->storage);
  }
  // Taking turns orders the inputs already, and spares the next replay following this request.
  for (int i = 0; i < graph->input_count; i++) atomic_store(&graph->inputs[i].storage->written, 0);
  return TENON_OK;
}

// The captured kernels report bad values to the graph, so the request's record visits it.
static tenon_status launch_with_faults(tenon_request *request, tenon_graph *graph) {
  void *graphs = graph->pool->fault.data, *requests = &request->readback->replayed_fault;
  const size_t size = sizeof(tenon_fault);
  TENON_TRY(request->has_replayed_fault ? tn_request_queue_copy(request, graphs, requests, size)
                                        : tn_request_queue_fill(request, graphs, 0, size));
  TENON_TRY(launch(request, graph));
  TENON_TRY(tn_request_queue_copy(request, requests, graphs, size));
  request->has_replayed_fault = true;
  return TENON_OK;
}

static tenon_status run(tenon_request *request, tenon_graph *graph, const arguments *given) {
  TENON_TRY(copy_in(request, graph, given));
  TENON_TRY(!request->timeline         ? tn_capture_repeat(&graph->capture, request)
            : graph->capture.may_fault ? launch_with_faults(request, graph)
                                       : launch(request, graph));
  return copy_out(request, graph, given);
}

static tenon_status run_after_last_replay(tenon_request *request, tenon_graph *graph,
                                          const arguments *given) {
  const tn_target target = graph->device->target;
  TENON_TRY(TN_DRIVER_CALL(target, streams->follow(request->stream, graph->pool->last_replay)));
  const tenon_status status = run(request, graph, given);
  tn_saved_message message;
  tn_save_message(&message);
  if (TN_DRIVER_CALL(target, events->record(graph->pool->last_replay, request->stream)) !=
      TENON_OK) {
    TN_DRIVER_RELEASE(target,
                      streams->wait(request->stream));  // The next replay has nothing to follow.
  }
  if (status != TENON_OK) tn_restore_message(&message);
  return status;
}

static tenon_status take_turn(tenon_request *request, tenon_graph *graph, const arguments *given) {
  // Inside the gate first, or a thread held up at it could keep the turn from one inside.
  if (request->timeline) tn_gate_enter();
  pthread_mutex_lock(&graph->pool->turn);
  const tenon_status status =
      (request->timeline ? run_after_last_replay : run)(request, graph, given);
  pthread_mutex_unlock(&graph->pool->turn);
  if (request->timeline) tn_gate_leave();
  return status;
}

static tenon_status replay(tenon_request *request, tenon_graph *graph, const arguments *given) {
  TENON_REQUIRE(request->device == graph->device,
                "the request is on another device or runtime than the graph, which is on %s",
                tn_format_device(graph->device->info.device).text);
  TENON_TRY(check_fit(graph, given));
  TENON_TRY(tn_request_submit(request));
  return TN_AS_STEP(request, (tn_step){.name = "replay"}, take_turn(request, graph, given));
}

tenon_status tenon_graph_replay(tenon_request *request, tenon_graph *graph,
                                const tenon_tensor *inputs, int input_count, tenon_tensor *outputs,
                                int output_count) {
  TENON_TRY(tn_check_queueing(__func__, request));
  TN_REQUIRE_NON_NULL(graph);
  const arguments given = {inputs, outputs, input_count, output_count};
  TENON_TRY(tn_in_context(__func__, check_arguments(request, &given)));
  TENON_TRY(tn_in_context(__func__, tn_check_stop(request)));
  return tn_in_context(__func__, replay(request, graph, &given));
}

// What a graph is made from.
typedef struct recipe {
  tenon_graph_pool *shared;  // Or NULL.
  tenon_graph_function function;
  void *context;
} recipe;

static tenon_status record(tenon_request *request, tenon_graph *graph, const recipe *how,
                           const arguments *given) {
  const bool shares_memory = how->shared && tn_can_share_memory(request);
  for (int i = 0; i < graph->input_count; i++) {
    const tenon_tensor *like = &given->inputs[i];
    tenon_tensor *input = &graph->inputs[i];
    *input = (tenon_tensor){.dtype = like->dtype, .rank = like->rank};
    memcpy(input->shape, like->shape, sizeof input->shape);
    TENON_TRY(shares_memory
                  ? tn_allocate_in_pool(graph->pool, input)
                  : tenon_tensor_empty(request, like->dtype, like->rank, like->shape, input));
  }
  // The CPU runs the calls as it records them.
  if (!request->timeline) TENON_TRY(copy_in(request, graph, given));
  const tn_step capturing = {.name = "capture", .queues_nothing = true};
  TENON_TRY(TN_AS_STEP(request, capturing,
                       tn_capture_record(&graph->capture, request, how->function, how->context,
                                         graph->inputs, graph->outputs)));
  for (int i = 0; i < graph->output_count; i++) {
    TENON_REQUIRE(graph->outputs[i].storage, "the function did not set output %d", i);
  }
  for (int i = 0; shares_memory && i < graph->input_count + graph->output_count; i++)
    TENON_TRY(tn_lend_to_pool(graph->pool, &graph->tensors[i]));
  return TENON_OK;
}

static tenon_status build(tenon_request *request, tenon_graph *graph, const recipe *how,
                          const arguments *given) {
  if (how->shared) {
    atomic_fetch_add(&(graph->pool = how->shared)->references, 1);
  } else {
    TENON_TRY(tn_create_graph_pool(request, request->budget, &graph->pool));
  }
  graph->capture.context = graph->pool->context;
  TENON_TRY(record(request, graph, how, given));
  if (request->timeline) return replay(request, graph, given);
  TENON_TRY(check_fit(graph, given));
  return copy_out(request, graph, given);
}

static tenon_status capture(tenon_request *request, const recipe *how, const arguments *given,
                            tenon_graph **out) {
  TENON_REQUIRE(how->function && out, "%s is NULL", out ? "function" : "out");
  TENON_TRY(check_arguments(request, given));
  const int tensors = given->input_count + 2 * given->output_count;
  tenon_graph *graph = tn_calloc(1, sizeof *graph + tensors * sizeof(tenon_tensor));
  if (!graph) return TENON_OUT_OF_MEMORY;
  graph->device = request->device;
  graph->executable.target = request->device->target;
  graph->input_count = given->input_count;
  graph->output_count = given->output_count;
  graph->inputs = graph->tensors;
  graph->outputs = graph->inputs + given->input_count;
  graph->results = graph->outputs + given->output_count;

  const tenon_status status = build(request, graph, how, given);
  if (status == TENON_OK) {
    *out = graph;
  } else {
    tenon_graph_destroy(graph);
  }
  return status;
}

tenon_status tenon_graph_capture(tenon_request *request, tenon_graph_function function,
                                 void *context, const tenon_tensor *inputs, int input_count,
                                 tenon_tensor *outputs, int output_count, tenon_graph **out) {
  TENON_TRY(tn_check_queueing(__func__, request));
  const arguments given = {inputs, outputs, input_count, output_count};
  return tn_in_context(__func__, capture(request, &(recipe){NULL, function, context}, &given, out));
}

tenon_status tenon_graph_pool_capture(tenon_request *request, tenon_graph_pool *pool,
                                      tenon_graph_function function, void *context,
                                      const tenon_tensor *inputs, int input_count,
                                      tenon_tensor *outputs, int output_count, tenon_graph **out) {
  TENON_TRY(tn_check_queueing(__func__, request));
  TENON_REQUIRE(pool && pool->context->device == request->device,
                "%s: the pool is NULL, or of another device or runtime than the request", __func__);
  const arguments given = {inputs, outputs, input_count, output_count};
  return tn_in_context(__func__, capture(request, &(recipe){pool, function, context}, &given, out));
}

void tenon_graph_destroy(tenon_graph *graph) {
  if (!graph || tn_is_forked_child) return;
  if (graph->pool && graph->pool->last_replay) {
    TN_DRIVER_RELEASE(graph->device->target, events->wait(graph->pool->last_replay));
    tn_executable_destroy(&graph->executable);
  }
  for (int i = 0; i < graph->input_count + graph->output_count; i++)
    tenon_tensor_release(&graph->tensors[i]);
  tn_capture_destroy(&graph->capture);
  tenon_graph_pool_destroy(graph->pool);
  tn_free(graph);
}
