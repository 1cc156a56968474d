/* From the shapes of a run's inputs to every size that it needs. */

#include "batch.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

static const char *input_name(const qc_model_t *model, size_t index) {
  const qc_port_record_t *ports = qc_table_at(model, model->tables->inputs.offset);
  return qc_string_at(model, ports[index].name);
}

/* Ends the current message with the input that a size comes from. */
static qc_status_t append_origin(qc_context_t *context, qc_size_id_t size) {
  const qc_size_rule_t *rules = qc_table_at(context->model, context->model->tables->sizes.offset);
  qc_size_id_t origin = rules[size].origin;
  size_t used = strlen(context->error);
  if (rules[origin].op == QC_SIZE_INPUT)
    (void)snprintf(context->error + used, sizeof context->error - used,
                   "; input '%s' has size %" PRId64 " on axis %" PRIu32,
                   input_name(context->model, rules[origin].lhs), context->sizes[origin],
                   rules[origin].rhs);
  return QC_INVALID_ARGUMENT;
}

static int64_t floor_divide(int64_t a, int64_t b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

/* Returns false on overflow. */
static bool apply_rule(const qc_size_rule_t *rule, const int64_t *sizes, int64_t *size) {
  int64_t a = sizes[rule->lhs], b = sizes[rule->rhs];
  switch (rule->op) {
  case QC_SIZE_ADD:
    return !__builtin_add_overflow(a, b, size);
  case QC_SIZE_MUL:
    return !__builtin_mul_overflow(a, b, size);
  case QC_SIZE_FLOORDIV:
    if (b == -1)
      return !__builtin_mul_overflow(a, b, size);
    *size = floor_divide(a, b);
    return true;
  default:
    *size = (a < b) == (rule->op == QC_SIZE_MIN) ? a : b;
    return true;
  }
}

bool qc_compute_sizes(const qc_model_t *model, int64_t *sizes) {
  const qc_size_rule_t *rules = qc_table_at(model, model->tables->sizes.offset);
  for (size_t id = 0; id < model->tables->sizes.count; ++id)
    if (rules[id].op >= QC_SIZE_ADD && !apply_rule(&rules[id], sizes, &sizes[id]))
      return false;
  return true;
}

bool qc_update_sizes(qc_context_t *context, qc_array_t ids) {
  const qc_size_rule_t *rules = qc_table_at(context->model, context->model->tables->sizes.offset);
  const qc_size_id_t *list = qc_table_at(context->model, ids.offset);
  for (const qc_size_id_t *id = list; id < list + ids.count; ++id)
    if (!apply_rule(&rules[*id], context->sizes, &context->sizes[*id]))
      return false;
  return true;
}

static qc_status_t check_type_and_rank(qc_context_t *context, const qc_port_record_t *port,
                                       const qc_tensor_t *input) {
  const char *name = qc_string_at(context->model, port->name);
  if (input->type != port->type)
    return qc_fail(context, QC_INVALID_ARGUMENT, "input '%s' has type %s, expected %s", name,
                   qc_type_name(input->type), qc_type_name(port->type));
  if (input->rank != port->rank)
    return qc_fail(context, QC_INVALID_ARGUMENT, "input '%s' has rank %zu, expected %" PRIu32, name,
                   input->rank, port->rank);
  for (size_t axis = 0; axis < input->rank; ++axis)
    if (input->shape[axis] < 0)
      return qc_fail(context, QC_INVALID_ARGUMENT, "input '%s' has a negative size on axis %zu",
                     name, axis);
  return QC_OK;
}

/* A size that several inputs broadcast to comes from the first of them that has it. */
static qc_size_id_t find_source(const qc_context_t *context, const qc_tensor_t *inputs,
                                qc_size_id_t size) {
  const qc_tables_t *tables = context->model->tables;
  const qc_port_record_t *ports = qc_table_at(context->model, tables->inputs.offset);
  const qc_size_rule_t *rules = qc_table_at(context->model, tables->sizes.offset);
  if (rules[size].op == QC_SIZE_CONSTANT || rules[size].op == QC_SIZE_INPUT)
    return size;
  for (qc_size_id_t id = 0; id < size; ++id)
    if (rules[id].op == QC_SIZE_INPUT && ports[rules[id].lhs].shape[rules[id].rhs] == size &&
        inputs[rules[id].lhs].shape[rules[id].rhs] == context->sizes[size])
      return id;
  return size;
}

static qc_status_t check_shape(qc_context_t *context, const qc_port_record_t *port,
                               const qc_tensor_t *inputs, size_t index) {
  const qc_tensor_t *input = &inputs[index];
  for (size_t axis = 0; axis < input->rank; ++axis) {
    qc_size_id_t size = port->shape[axis];
    if (port->broadcast_axes >> axis & 1) {
      qc_size_id_t given = port->given_shape[axis];
      if (input->shape[axis] != context->sizes[given] ||
          (input->shape[axis] == 1 && context->sizes[size] >= 0))
        size = given;
    }
    int64_t expected = context->sizes[size];
    if (input->shape[axis] != expected) {
      qc_fail(context, QC_INVALID_ARGUMENT,
              "input '%s' has size %" PRId64 " on axis %zu, expected %" PRId64,
              qc_string_at(context->model, port->name), input->shape[axis], axis, expected);
      return append_origin(context, find_source(context, inputs, size));
    }
  }
  return QC_OK;
}

/* Each run asks the system for a seed. With a random generator in the context, a forked child would
 * repeat its parent's draws. */
static bool choose_seed(const qc_context_t *context, int64_t *seed) {
  *seed = (int64_t)context->seed.seed;
  return context->has_seed || getrandom(seed, sizeof *seed, 0) == sizeof *seed;
}

/* All steps of a generator have one seed. The count of earlier tokens tells them apart. */
static int64_t choose_stream(const qc_context_t *context, const qc_tensor_t *inputs) {
  const qc_generator_t *generator = &context->model->tables->generator;
  uint64_t step = generator->context_length ? inputs[generator->earlier_tokens].shape[0] : 0;
  return (int64_t)(context->seed.stream + (step << 32));
}

qc_status_t qc_bind_sizes(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                          size_t output_count) {
  const qc_model_t *model = context->model;
  const qc_tables_t *tables = model->tables;
  context->is_paused = context->has_ended = false;
  qc_leave_batch_loop(context);
  if (input_count != tables->inputs.count)
    return qc_fail(context, QC_INVALID_ARGUMENT,
                   "the model has %" PRIu32 " inputs, but %zu were given", tables->inputs.count,
                   input_count);
  if (output_count != tables->outputs.count)
    return qc_fail(context, QC_INVALID_ARGUMENT,
                   "the model has %" PRIu32 " outputs, but %zu were given", tables->outputs.count,
                   output_count);

  const qc_port_record_t *ports = qc_table_at(model, tables->inputs.offset);
  for (size_t i = 0; i < input_count; ++i)
    if (check_type_and_rank(context, &ports[i], &inputs[i]))
      return QC_INVALID_ARGUMENT;

  const qc_size_rule_t *rules = qc_table_at(model, tables->sizes.offset);
  const qc_batch_t *batch = context->batch;
  for (qc_size_id_t id = 0; id < tables->sizes.count; ++id) {
    if (rules[id].op == QC_SIZE_THREADS) {
      context->sizes[id] = (int64_t)context->threads;
    } else if (rules[id].op == QC_SIZE_BATCH_RUNS) {
      context->sizes[id] = batch ? (int64_t)batch->count : 0;
    } else if (rules[id].op == QC_SIZE_BATCH_TOKENS) {
      context->sizes[id] = batch ? batch->offsets[batch->count] : 0;
    } else if (rules[id].op == QC_SIZE_SEED) {
      if (!choose_seed(context, &context->sizes[id]))
        return qc_fail(context, QC_INVALID_ARGUMENT, "the system gives no random seed; set one");
    } else if (rules[id].op == QC_SIZE_STREAM) {
      context->sizes[id] = choose_stream(context, inputs);
    } else if (rules[id].op == QC_SIZE_INPUT) {
      context->sizes[id] = inputs[rules[id].lhs].shape[rules[id].rhs];
    } else if (rules[id].op < QC_SIZE_ADD) {
      context->sizes[id] = rules[id].constant;
    } else if (!apply_rule(&rules[id], context->sizes, &context->sizes[id])) {
      qc_fail(context, QC_INVALID_ARGUMENT, "a size does not fit 64 bits");
      return append_origin(context, id);
    }
  }

  for (size_t i = 0; i < input_count; ++i)
    if (check_shape(context, &ports[i], inputs, i))
      return QC_INVALID_ARGUMENT;
  if (!qc_plan_broadcasts(context, inputs))
    return qc_fail(context, QC_INVALID_ARGUMENT, "the inputs broadcast to more than fits 64 bits");

  const qc_requirement_t *requirements = qc_table_at(model, tables->requirements.offset);
  for (size_t i = 0; i < tables->requirements.count; ++i) {
    if (context->sizes[requirements[i].margin] < 0) {
      qc_fail(context, QC_INVALID_ARGUMENT, "%s", qc_string_at(model, requirements[i].message));
      return append_origin(context, requirements[i].margin);
    }
  }
  return QC_OK;
}
