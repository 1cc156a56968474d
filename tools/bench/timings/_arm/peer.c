/* Runs a model in ONNX Runtime on one thread. Usage: peer MODEL RUNS [NAME TYPE SHAPE RAW_FILE]...
 * TYPE is ONNX's number for the elements, and SHAPE is like 1x128. */

#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_INPUT = 3, INPUT_WORDS = 4, MAX_RANK = 8 };

static const OrtApi *api;

static void fail(const char *message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void must(OrtStatus *status) {
  if (status)
    fail(api->GetErrorMessage(status));
}

static OrtValue *read_input(OrtAllocator *allocator, const char *type, char *sizes,
                            const char *path) {
  int64_t shape[MAX_RANK];
  size_t rank = 0, bytes;
  for (char *size = strtok(sizes, "x"); size && rank < MAX_RANK; size = strtok(NULL, "x"))
    shape[rank++] = strtoll(size, NULL, 10);
  OrtValue *input;
  void *data;
  must(api->CreateTensorAsOrtValue(allocator, shape, rank, strtol(type, NULL, 10), &input));
  must(api->GetTensorMutableData(input, &data));
  must(api->GetTensorSizeInBytes(input, &bytes));
  FILE *file = fopen(path, "rb");
  if (!file || fread(data, 1, bytes, file) != bytes)
    fail("cannot read an input");
  fclose(file);
  return input;
}

int main(int argc, char **argv) {
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  OrtEnv *environment;
  OrtSessionOptions *options;
  OrtSession *session;
  OrtAllocator *allocator;
  must(api->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "peer", &environment));
  must(api->DisableTelemetryEvents(environment));
  must(api->CreateSessionOptions(&options));
  must(api->SetIntraOpNumThreads(options, 1));
  must(api->CreateSession(environment, argv[1], options, &session));
  must(api->GetAllocatorWithDefaultOptions(&allocator));

  size_t count = (argc - FIRST_INPUT) / INPUT_WORDS;
  const char *names[count];
  const OrtValue *inputs[count];
  for (size_t i = 0; i < count; ++i) {
    char **words = argv + FIRST_INPUT + INPUT_WORDS * i;
    names[i] = words[0];
    inputs[i] = read_input(allocator, words[1], words[2], words[3]);
  }
  char *output_name;
  must(api->SessionGetOutputName(session, 0, allocator, &output_name));
  for (int run = 0; run < strtol(argv[2], NULL, 10); ++run) {
    OrtValue *output = NULL;
    must(api->Run(session, NULL, names, inputs, count, (const char **)&output_name, 1, &output));
    api->ReleaseValue(output);
  }
}
