/* Describing a model, and the life of a context. */

#include "context.h"
#include "affinity.h"
#include "caches.h"
#include "sampling.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

qc_status_t qc_fail(qc_context_t *context, qc_status_t status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(context->error, sizeof context->error, format, arguments);
  va_end(arguments);
  return status;
}

static qc_status_t describe(const qc_model_t *model, qc_array_t list, size_t index,
                            qc_port_t *port) {
  if (index >= list.count)
    return QC_INVALID_ARGUMENT;
  const qc_port_record_t *record =
      (const qc_port_record_t *)qc_table_at(model, list.offset) + index;
  const qc_size_rule_t *rules = qc_table_at(model, model->tables->sizes.offset);
  *port = (qc_port_t){
      .name = qc_string_at(model, record->name), .type = record->type, .rank = record->rank};
  for (size_t axis = 0; axis < record->rank; ++axis) {
    const qc_size_rule_t *rule = &rules[record->shape[axis]];
    port->shape[axis] = rule->op == QC_SIZE_CONSTANT ? rule->constant : -1;
    port->size_names[axis] = qc_string_at(model, record->size_names[axis]);
  }
  return QC_OK;
}

static size_t input_count(const qc_model_t *model) { return model->tables->inputs.count; }
static size_t output_count(const qc_model_t *model) { return model->tables->outputs.count; }

static qc_status_t describe_input(const qc_model_t *model, size_t index, qc_port_t *port) {
  return describe(model, model->tables->inputs, index, port);
}

static qc_status_t describe_output(const qc_model_t *model, size_t index, qc_port_t *port) {
  return describe(model, model->tables->outputs, index, port);
}

static qc_status_t apply_cap(const qc_model_t *model, uint32_t *features) {
  const char *name = getenv("QUANTC_MAX_TARGET");
  if (!name || !*name)
    return QC_OK;
  const qc_target_cap_t *caps = qc_table_at(model, model->tables->caps.offset);
  for (size_t i = 0; i < model->tables->caps.count; ++i) {
    if (strcmp(name, qc_string_at(model, caps[i].name)) == 0) {
      *features &= caps[i].features;
      return QC_OK;
    }
  }
  return QC_UNKNOWN_TARGET;
}

static const qc_variant_t *choose_variant(const qc_model_t *model, uint32_t features) {
  const qc_variant_t *variants = qc_table_at(model, model->tables->variants.offset);
  for (size_t i = 0; i < model->tables->variants.count; ++i)
    if ((variants[i].features & ~features) == 0 && qc_request_features(variants[i].features))
      return &variants[i];
  return NULL;
}

static void free_tables(qc_context_t *context) {
  free(context->sizes);
  free((void *)context->arguments);
  free(context->late_slots);
  context->sizes = NULL;
  context->arguments = NULL;
  context->late_slots = NULL;
}

/* Each array has one element more than needed, since allocating nothing may give NULL. */
bool qc_allocate_tables(qc_context_t *context) {
  if (context->sizes)
    return true;
  const qc_variant_t *variant = context->variant;
  context->sizes = calloc(context->model->tables->sizes.count + 1, sizeof *context->sizes);
  context->arguments = (void **)calloc(variant->arguments.count + 1, sizeof *context->arguments);
  context->late_slots = calloc(variant->late_slots + 1, sizeof *context->late_slots);
  if (context->sizes && context->arguments && context->late_slots)
    return true;
  free_tables(context);
  return false;
}

static void destroy(qc_context_t *context) {
  qc_pool_release(context->pool);
  qc_free_stepping(context);
  qc_set_scratch(context, NULL, 0);
  qc_visit_step_contexts(context, free_tables);
  free(context->shared_steps);
  free_tables(context);
  free((void *)context->inputs);
  free((void *)context->outputs);
  free(context->slot_offsets);
  free(context);
}

/* Takes the caller's reference to `pool`, which is NULL if creating it failed. */
static qc_status_t allocate_context(const qc_model_t *model, const qc_variant_t *variant,
                                    qc_pool_t *pool, size_t threads, qc_context_t **created) {
  qc_context_t *context = pool ? calloc(1, sizeof *context) : NULL;
  if (!context) {
    qc_pool_release(pool);
    return QC_OUT_OF_RESOURCES;
  }
  context->api = model->api;
  context->model = model;
  context->variant = variant;
  context->threads = threads;
  context->pool = pool;
  /* One more than needed, since allocating nothing may give NULL. */
  context->slot_offsets = calloc(variant->slots.count + 1, sizeof *context->slot_offsets);
  context->inputs = (char **)calloc(model->tables->inputs.count + 1, sizeof *context->inputs);
  context->outputs = (char **)calloc(model->tables->outputs.count + 1, sizeof *context->outputs);
  if (!qc_allocate_tables(context) || !context->slot_offsets || !context->inputs ||
      !context->outputs) {
    destroy(context);
    return QC_OUT_OF_RESOURCES;
  }
  *created = context;
  return QC_OK;
}

/* Starts threads of its own if `threads` has no function. */
static qc_status_t make_context(const qc_model_t *model, qc_thread_pool_t threads,
                                qc_context_t **created) {
  *created = NULL;
  if (threads.threads == 0 || threads.threads > QC_MAX_THREADS)
    return QC_INVALID_ARGUMENT;
  uint32_t features = qc_detect_features();
  if (apply_cap(model, &features))
    return QC_UNKNOWN_TARGET;
  const qc_variant_t *variant = choose_variant(model, features);
  if (!variant)
    return QC_UNSUPPORTED_PROCESSOR;
  return allocate_context(model, variant, qc_pool_create(threads), threads.threads, created);
}

static qc_status_t create(const qc_model_t *model, size_t threads, qc_context_t **created) {
  size_t available = threads ? threads : qc_available_threads();
  size_t count = !threads && available > QC_MAX_THREADS ? QC_MAX_THREADS : available;
  return make_context(model, (qc_thread_pool_t){.threads = count}, created);
}

static qc_status_t create_on(const qc_model_t *model, const qc_thread_pool_t *pool,
                             qc_context_t **created) {
  return make_context(model, pool && pool->parallel_for ? *pool : (qc_thread_pool_t){0}, created);
}

static qc_status_t create_sharing(const qc_context_t *other, qc_context_t **created) {
  *created = NULL;
  return allocate_context(other->model, other->variant, qc_pool_retain(other->pool), other->threads,
                          created);
}

static const char *target(const qc_context_t *context) {
  return qc_string_at(context->model, context->variant->target);
}

static size_t thread_count(const qc_context_t *context) { return context->threads; }
static const char *last_error(const qc_context_t *context) { return context->error; }

static void observe(qc_context_t *context, qc_observer_t observer, void *user) {
  context->observer = observer;
  context->observers_user = user;
}

static qc_status_t set_seed(qc_context_t *context, const qc_seed_t *seed) {
  context->has_seed = seed != NULL;
  context->seed = seed ? *seed : (qc_seed_t){0};
  return QC_OK;
}

static int64_t run_bare_loop(qc_context_t *context, qc_type_t type) {
  const qc_array_t list = context->variant->bare_loops;
  const qc_bare_loop_t *loops = qc_table_at(context->model, list.offset);
  for (size_t i = 0; i < list.count; ++i) {
    if (loops[i].type == type) {
      context->model->kernels[loops[i].kernel](NULL, NULL, NULL, 0, 1);
      return loops[i].macs;
    }
  }
  return 0;
}

const qc_api_t qc_runtime_v1 = {
    .revision = QC_API_REVISION,
    .input_count = input_count,
    .output_count = output_count,
    .input = describe_input,
    .output = describe_output,
    .create = create,
    .destroy = destroy,
    .target = target,
    .threads = thread_count,
    .error = last_error,
    .shape_outputs = qc_shape_outputs,
    .run = qc_run,
    .observe = observe,
    .internal = (void (*)(void))run_bare_loop,
    .create_on = create_on,
    .scratch_bytes = qc_scratch_bytes,
    .set_scratch = qc_set_scratch,
    .create_sharing = create_sharing,
    .run_for = qc_run_for,
    .resume = qc_resume,
    .late_output = qc_late_output,
    .context_length = qc_context_length,
    .create_state = qc_create_state,
    .destroy_state = qc_destroy_state,
    .set_inputs = qc_set_inputs,
    .append = qc_append,
    .tokens = qc_tokens,
    .logits = qc_logits,
    .sample = qc_sample,
    .rewind = qc_rewind,
    .copy = qc_copy_state,
    .set_seed = set_seed,
    .step_for = qc_append_all_for,
    .resume_append = qc_resume_append,
    .sample_with = qc_sample_with,
    .configured_tokens = qc_configured_tokens,
    .is_causal = qc_is_causal,
    .step = qc_append_all,
    .score = qc_score_logits,
    .advance = qc_advance,
    .create_beams = qc_create_beams,
    .destroy_beams = qc_destroy_beams,
    .advance_beams = qc_advance_beams,
    .read_beam = qc_read_beam,
    .copy_prefix = qc_copy_prefix,
    .assign = qc_assign_state,
    .reusable = qc_count_reusable,
    .state_bytes = qc_count_state_bytes,
    .model_state_bytes = qc_count_model_bytes,
    .bytes_for = qc_bound_state_bytes,
    .bytes_to_reach = qc_bound_added_bytes,
};
