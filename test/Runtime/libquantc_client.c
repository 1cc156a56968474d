/* Opens models through libquantc. The current folder holds `first.so`, which adds 1 to two floats,
 * `second.so`, which adds 2, and the files that test_libquantc.py writes. */

#include "expect.h"
#include "quantc/libquantc.h"

#include <errno.h>
#include <string.h>
#include <utime.h>

static qc_library_t *open_model(const char *path) {
  qc_library_t *library = NULL;
  EXPECT(qc_library_open(path, &library, NULL, 0) == QC_OK);
  return library;
}

static void expect_refusal(const char *path, qc_status_t status, const char *cause) {
  char error[QC_MAX_ERROR_BYTES];
  qc_library_t *library = (qc_library_t *)error;
  EXPECT(qc_library_open(path, &library, error, sizeof error) == status);
  EXPECT(!library && strstr(error, cause));
}

/* Returns what the model adds. */
static float run(const qc_library_t *library) {
  qc_context_t *context = NULL;
  EXPECT(qc_context_create(qc_library_model(library), 1, &context) == QC_OK);
  float x[2] = {0, 0}, y[2];
  qc_tensor_t input = {QC_F32, 1, {2}, x, sizeof x}, output = {.data = y, .bytes = sizeof y};
  EXPECT(qc_context_run(context, &input, 1, &output, 1) == QC_OK);
  qc_context_destroy(context);
  return y[1];
}

/* Writes into the file, as `cp` does. */
static void copy_file(const char *from, const char *to) {
  FILE *source = fopen(from, "rb"), *destination = fopen(to, "wb");
  EXPECT(source && destination);
  for (int byte = fgetc(source); byte != EOF; byte = fgetc(source))
    EXPECT(fputc(byte, destination) == byte);
  EXPECT(fclose(source) == 0 && fclose(destination) == 0);
}

static void check_description(void) {
  qc_library_t *library = open_model("first.so");
  qc_port_t port;
  EXPECT(qc_model_input(qc_library_model(library), 0, &port) == QC_OK);
  EXPECT(strcmp(port.name, "x") == 0 && port.rank == 1 && port.shape[0] == 2);
  EXPECT(strcmp(qc_type_name(port.type), "f32") == 0 && qc_type_size(port.type) == 4);
  EXPECT(strstr(qc_library_summary(library), "\"inputs\"") != NULL);
  qc_library_close(library);

  EXPECT(qc_library_inspect("foreign.so", &library, NULL, 0) == QC_OK);
  EXPECT(!qc_library_model(library) && strstr(qc_library_summary(library), "aarch64-neon"));
  qc_context_t *context = NULL;
  qc_state_t *state = NULL;
  EXPECT(qc_context_create(qc_library_model(library), 1, &context) == QC_INVALID_ARGUMENT);
  EXPECT(qc_state_create(qc_library_model(library), &state) == QC_INVALID_ARGUMENT);
  qc_library_close(library);
  qc_library_close(NULL);
}

static void check_refusals(void) {
  expect_refusal("absent.so", QC_UNREADABLE_FILE, "No such file");
  EXPECT(errno == ENOENT);
  expect_refusal(".", QC_UNREADABLE_FILE, "this is a folder");
  EXPECT(errno == EISDIR);
  expect_refusal("pipe", QC_INVALID_FILE, "not a compiled model");
  expect_refusal("aborts.so", QC_INVALID_FILE, "not compiled by quantc");
  expect_refusal("truncated.so", QC_INVALID_FILE, "truncated");
  expect_refusal("foreign.so", QC_UNSUPPORTED_PROCESSOR, "compiled for aarch64");

  char error[] = "12345678";
  qc_library_t *library = NULL;
  EXPECT(qc_library_open("absent.so", &library, error, 4) == QC_UNREADABLE_FILE);
  EXPECT(strlen(error) == 3 && error[4] == '5');
}

static void check_renaming(void) {
  copy_file("first.so", "renamed.so");
  qc_library_t *earlier = open_model("renamed.so");
  /* The descriptor that this frees serves the next file, while the loader still has its name. */
  qc_library_close(open_model("renamed.so"));
  copy_file("second.so", "new.so");
  EXPECT(rename("new.so", "renamed.so") == 0);
  qc_library_t *later = open_model("renamed.so");
  EXPECT(run(earlier) == 1 && run(later) == 2);
  qc_library_close(earlier);
  qc_library_close(later);
}

static void check_overwriting(const char *replacement, float added) {
  copy_file("first.so", "copied.so");
  qc_library_t *library = open_model("copied.so");
  EXPECT(utime("copied.so", &(struct utimbuf){1, 1}) == 0);
  qc_library_close(open_model("copied.so"));
  copy_file(replacement, "copied.so");
  expect_refusal("copied.so", QC_INVALID_FILE, "overwritten while");
  qc_library_close(library);
  library = open_model("copied.so");
  EXPECT(run(library) == added);
  qc_library_close(library);
}

int main(void) {
  check_description();
  check_refusals();
  check_renaming();
  check_overwriting("first.so", 1);
  check_overwriting("second.so", 2);
  puts("all expectations met");
  return 0;
}
