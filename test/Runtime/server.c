/* Does with a model what servers do: waits for signals, and forks. It uses no thread itself, so the
 * model has to bring what its workers need. The model squares f32[n]. */

#include "expect.h"
#include "quantc/runtime.h"

#include <dirent.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

const qc_model_t *square_get(void);

enum { THREADS = 4, COUNT = 1 << 18, SECONDS_FOR_A_HANG = 60 };

static void expect_squares(qc_context_t *context) {
  static float x[COUNT], y[COUNT];
  for (int i = 0; i < COUNT; ++i) {
    x[i] = (float)(i % 100);
    y[i] = -1;
  }
  qc_tensor_t input = {QC_F32, 1, {COUNT}, x, sizeof x}, output = {.data = y, .bytes = sizeof y};
  EXPECT(qc_context_run(context, &input, 1, &output, 1) == QC_OK);
  for (int i = 0; i < COUNT; ++i)
    EXPECT(y[i] == x[i] * x[i]);
}

static unsigned long long bit_of(int signal) { return 1ULL << (signal - 1); }

static unsigned long long read_blocked_signals(const char *thread) {
  char text[4096];
  (void)snprintf(text, sizeof text, "/proc/self/task/%s/status", thread);
  FILE *status = fopen(text, "r");
  EXPECT(status != NULL);
  while (fgets(text, sizeof text, status) && strncmp(text, "SigBlk:", 7) != 0)
    continue;
  (void)fclose(status);
  return strtoull(text + 7, NULL, 16);
}

/* Of the classic signals and the last real-time one. libc keeps some of the others for itself. */
static int count_threads_that_block_all_but(unsigned long long kept) {
  unsigned long long checked = (bit_of(32) - 1 - bit_of(SIGKILL) - bit_of(SIGSTOP)) | bit_of(64);
  DIR *threads = opendir("/proc/self/task");
  EXPECT(threads != NULL);
  int count = 0;
  for (struct dirent *each; (each = readdir(threads));)
    if (each->d_name[0] != '.')
      count += (~read_blocked_signals(each->d_name) & checked) == kept;
  closedir(threads);
  return count;
}

/* A thread that is still starting blocks every signal, so this waits for the masks. */
static void check_masks(void) {
  unsigned long long kept = bit_of(SIGILL) | bit_of(SIGSEGV) | bit_of(SIGBUS) | bit_of(SIGFPE) |
                            bit_of(SIGTRAP) | bit_of(SIGPROF);
  while (count_threads_that_block_all_but(kept) != THREADS - 1)
    sched_yield();
}

static void check_sigwait(void) {
  sigset_t awaited, before;
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGTERM);
  EXPECT(sigprocmask(SIG_BLOCK, &awaited, &before) == 0 && !sigismember(&before, SIGTERM));
  int received = 0;
  EXPECT(kill(getpid(), SIGTERM) == 0 && sigwait(&awaited, &received) == 0 && received == SIGTERM);
}

static void check_fork(qc_context_t *inherited) {
  pid_t child = fork();
  if (child == 0) {
    alarm(SECONDS_FOR_A_HANG);
    /* Its threads take over the stacks, and so the identities, of the parent's. */
    qc_context_t *own = NULL;
    EXPECT(qc_context_create(square_get(), THREADS, &own) == QC_OK);
    expect_squares(inherited);
    qc_context_destroy(inherited);
    expect_squares(own);
    qc_context_destroy(own);
    _exit(0);
  }
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv) {
  alarm(SECONDS_FOR_A_HANG);
  qc_context_t *context = NULL;
  EXPECT(qc_context_create(square_get(), THREADS, &context) == QC_OK);
  expect_squares(context);
  for (int i = 1; i < argc; ++i) {
    if (strcmp(argv[i], "masks") == 0)
      check_masks();
    else if (strcmp(argv[i], "sigwait") == 0)
      check_sigwait();
    else if (strcmp(argv[i], "fork") == 0)
      check_fork(context);
    else
      return 2;
    expect_squares(context);
  }
  qc_context_destroy(context);
  puts("all expectations met");
  return 0;
}
