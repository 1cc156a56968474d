/* Inputs for timing a model when only their sizes are given. */

#include "quantc/abi.h"
#include "request.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool has_name(const given_size_t *size, const char *name) {
  return strlen(name) == size->name_length && strncmp(name, size->name, size->name_length) == 0;
}

static bool refuse_size(const request_t *request, const given_size_t *size,
                        const char *const *names, size_t count) {
  char list[1024] = "";
  for (size_t i = 0; i < count; ++i) {
    size_t first = 0, used = strlen(list);
    while (strcmp(names[first], names[i]) != 0)
      ++first;
    if (first == i)
      (void)snprintf(list + used, sizeof list - used, "%s%s", i ? ", " : "", names[i]);
  }
  return qc_complain(request->path, "the model has no open size named '%.*s'%s; it has %s",
                     (int)size->name_length, size->name,
                     qc_suggest(size->name, size->name_length, names, count).text,
                     count ? list : "none");
}

/* A request holds the model's last inputs, since a generator's first ones are its tokens. */
static bool get_port(const request_t *request, const qc_model_t *model, size_t index,
                     qc_port_t *port) {
  size_t first = qc_model_input_count(model) - request->input_count;
  return qc_model_input(model, first + index, port) == QC_OK;
}

static bool check_names(const request_t *request, const qc_model_t *model,
                        const given_size_t *sizes, size_t size_count) {
  const char **names = (const char **)allocate(request->input_count * QC_MAX_RANK, sizeof *names);
  size_t count = 0;
  qc_port_t port;
  for (size_t i = 0; get_port(request, model, i, &port); ++i)
    for (size_t axis = 0; axis < port.rank; ++axis)
      if (port.shape[axis] < 0)
        names[count++] = port.size_names[axis];
  bool known = true;
  for (const given_size_t *size = sizes; known && size < sizes + size_count; ++size) {
    size_t i = 0;
    while (i < count && !has_name(size, names[i]))
      ++i;
    known = i < count || refuse_size(request, size, names, count);
  }
  free((void *)names);
  return known;
}

static uint16_t truncate_to_bfloat16(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return (uint16_t)(bits >> 16);
}

/* Without VNNI the time depends on the values, so they are bell-shaped, as activations are. Wider
 * integers are ones, which are valid both as ids and as a mask. */
static void fill(qc_tensor_t *tensor) {
  unsigned short seed[3] = {1, 2, 3};
  size_t width = qc_type_size(tensor->type);
  for (size_t i = 0; i < tensor->bytes / width; ++i) {
    double normal = 2 * (erand48(seed) + erand48(seed) + erand48(seed)) - 3;
    if (tensor->type == QC_F32)
      ((float *)tensor->data)[i] = (float)normal;
    else if (tensor->type == QC_F64)
      ((double *)tensor->data)[i] = normal;
    else if (tensor->type == QC_F16)
      ((_Float16 *)tensor->data)[i] = (_Float16)(float)normal;
    else if (tensor->type == QC_BF16)
      ((uint16_t *)tensor->data)[i] = truncate_to_bfloat16((float)normal);
    else if (tensor->type == QC_I8)
      ((int8_t *)tensor->data)[i] = (int8_t)(32 * normal);
    else if (tensor->type == QC_U8)
      ((uint8_t *)tensor->data)[i] = (uint8_t)(128 + 32 * normal);
    else
      ((uint8_t *)tensor->data)[i * width] = 1;
  }
}

static bool make_input(const request_t *request, const qc_port_t *port, const given_size_t *sizes,
                       size_t size_count, qc_tensor_t *tensor) {
  *tensor = (qc_tensor_t){port->type, port->rank, .bytes = qc_type_size(port->type)};
  for (size_t axis = 0; axis < port->rank; ++axis) {
    const char *name = port->size_names[axis];
    tensor->shape[axis] = port->shape[axis];
    for (size_t i = 0; i < size_count; ++i)
      if (has_name(&sizes[i], name))
        tensor->shape[axis] = (int64_t)sizes[i].value;
    if (tensor->shape[axis] < 0)
      return qc_complain(request->path, "input '%s' needs --dim %s=N, or an array from --input",
                         port->name, name);
    if (__builtin_mul_overflow(tensor->bytes, tensor->shape[axis], &tensor->bytes) ||
        tensor->bytes > PTRDIFF_MAX)
      return qc_complain(request->path, "input '%s' would not fit in memory", port->name);
  }
  tensor->data = allocate(tensor->bytes, 1);
  fill(tensor);
  return true;
}

bool make_inputs(const request_t *request, const qc_model_t *model, const given_size_t *sizes,
                 size_t size_count) {
  bool made = check_names(request, model, sizes, size_count);
  qc_port_t port;
  for (size_t i = 0; made && get_port(request, model, i, &port); ++i)
    made = make_input(request, &port, sizes, size_count, &request->inputs[i]);
  return made;
}
