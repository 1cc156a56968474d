#include "virtual_memory.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Linux's MFD_CLOEXEC and MADV_POPULATE_WRITE, which older headers lack. */
enum { CLOSE_ON_EXEC = 1, POPULATE_FOR_WRITING = 23 };
/* Counting mappings takes time in proportion to their number, so a high limit is not used up. */
enum { MOST_MAPPINGS = 24000 };

int qc_identify_process(void) { return getpid(); }

/* The process whose thread has the lock, or zero. A mutex would stay taken in a forked child, and
 * pthread_atfork would leave handlers behind in a model that is unloaded or overwritten. */
static atomic_int holder;

void qc_lock_sharing(void) {
  int process = qc_identify_process();
  while (atomic_exchange(&holder, process) == process)
    nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
}

void qc_unlock_sharing(void) { holder = 0; }

size_t qc_page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

/* A cache is as long as the context. With huge pages, the first token would fill one for each head
 * of each layer. A core dump would fill all the holes of a file. */
static char *map(char *address, size_t bytes, int flags, int descriptor, size_t offset) {
  void *data = mmap(address, bytes, PROT_READ | PROT_WRITE,
                    flags | MAP_NORESERVE | (address ? MAP_FIXED : 0), descriptor, (off_t)offset);
  if (data == MAP_FAILED)
    return NULL;
  (void)madvise(data, bytes, MADV_NOHUGEPAGE);
  if (descriptor >= 0)
    (void)madvise(data, bytes, MADV_DONTDUMP);
  return data;
}

char *qc_map_zeros(size_t bytes) { return map(NULL, bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

void qc_unmap(char *data, size_t bytes) {
  if (data)
    munmap(data, bytes);
}

void qc_discard(char *data, size_t bytes) { (void)madvise(data, bytes, MADV_DONTNEED); }

static rlim_t get_limit(int resource) {
  struct rlimit limit;
  return getrlimit(resource, &limit) ? 0 : limit.rlim_cur;
}

/* An empty System V segment. The system counts the processes that have it attached, which a child
 * does from the fork until it ends or runs another program. */
struct qc_fork_witness {
  int id;
  void *address;
  size_t files;
};

/* The system has few segments, so files share one until there is a fork. */
static qc_fork_witness_t *latest_witness;

static bool sees_no_fork(const qc_fork_witness_t *witness) {
  struct shmid_ds status;
  return shmctl(witness->id, IPC_STAT, &status) == 0 && status.shm_nattch == 1;
}

static qc_fork_witness_t *create_witness(void) {
  qc_fork_witness_t *witness = malloc(sizeof *witness);
  int id = witness ? shmget(IPC_PRIVATE, 1, S_IRUSR) : -1;
  if (id >= 0) {
    *witness = (qc_fork_witness_t){id, shmat(id, NULL, SHM_RDONLY), 0};
    /* The segment then lasts only while it is attached. */
    shmctl(id, IPC_RMID, NULL);
    if ((intptr_t)witness->address != -1)
      return witness;
  }
  free(witness);
  return NULL;
}

static qc_fork_witness_t *join_witness(void) {
  if (!latest_witness || !sees_no_fork(latest_witness))
    latest_witness = create_witness();
  if (latest_witness)
    ++latest_witness->files;
  return latest_witness;
}

static void leave_witness(qc_fork_witness_t *witness) {
  if (--witness->files > 0)
    return;
  if (witness == latest_witness)
    latest_witness = NULL;
  shmdt(witness->address);
  free(witness);
}

/* glibc has had fstat as a function only since 2.33. */
static bool read_status(int descriptor, struct stat *status) {
  return syscall(SYS_fstat, descriptor, status) == 0;
}

bool qc_create_file(qc_memory_file_t *file, size_t bytes) {
  /* A file beyond the limit on sizes would end the process with a signal. */
  if (bytes > get_limit(RLIMIT_FSIZE))
    return false;
  int descriptor = (int)syscall(SYS_memfd_create, "quantc-cache", CLOSE_ON_EXEC);
  if (descriptor < 0)
    return false;
  /* A new descriptor is the lowest that is free, so this leaves half of them to the program. */
  struct stat status;
  char *data = NULL;
  if ((rlim_t)descriptor < get_limit(RLIMIT_NOFILE) / 2 && !ftruncate(descriptor, (off_t)bytes) &&
      read_status(descriptor, &status))
    data = map(NULL, bytes, MAP_SHARED, descriptor, 0);
  qc_fork_witness_t *witness = data ? join_witness() : NULL;
  if (!witness) {
    qc_unmap(data, bytes);
    close(descriptor);
    return false;
  }
  *file = (qc_memory_file_t){
      data, bytes, descriptor, status.st_dev, status.st_ino, qc_identify_process(), witness};
  return true;
}

/* A daemon closes the descriptors that it inherits, and other files then get their numbers. */
static bool is_open(const qc_memory_file_t *file) {
  struct stat status;
  return read_status(file->descriptor, &status) && status.st_dev == file->device &&
         status.st_ino == file->inode;
}

void qc_close_file(const qc_memory_file_t *file) {
  qc_unmap(file->data, file->bytes);
  if (is_open(file))
    close(file->descriptor);
  leave_witness(file->witness);
}

bool qc_has_file_alone(const qc_memory_file_t *file) {
  return file->maker == qc_identify_process() && sees_no_fork(file->witness);
}

void qc_fill_file(const qc_memory_file_t *file, size_t offset, const char *data, size_t bytes) {
  (void)madvise(file->data + offset, bytes, POPULATE_FOR_WRITING);
  memcpy(file->data + offset, data, bytes);
  /* The file keeps the pages. They only cease to count twice in the resident size. */
  qc_discard(file->data + offset, bytes);
}

void qc_punch_file(const qc_memory_file_t *file, size_t offset, size_t bytes) {
  (void)madvise(file->data + offset, bytes, MADV_REMOVE);
}

char *qc_map_file(const qc_memory_file_t *file, char *address, size_t offset, size_t bytes) {
  return is_open(file) ? map(address, bytes, MAP_PRIVATE, file->descriptor, offset) : NULL;
}

void qc_detach(char *data, size_t bytes) {
  /* The advice only saves page faults. Emulators may claim to follow it, and do nothing. */
  (void)madvise(data, bytes, POPULATE_FOR_WRITING);
  volatile char *pages = data;
  for (size_t at = 0, page = qc_page_bytes(); at < bytes; at += page)
    pages[at] = pages[at];
}

/* Returns zero if the limit is unknown. */
static size_t read_mapping_limit(void) {
  char text[32] = "";
  int descriptor = open("/proc/sys/vm/max_map_count", O_RDONLY | O_CLOEXEC);
  if (descriptor < 0)
    return 0;
  bool is_read = read(descriptor, text, sizeof text - 1) > 0;
  close(descriptor);
  return is_read ? strtoul(text, NULL, 10) : 0;
}

/* Each model has a runtime of its own, so only the system knows how many mappings they all have. */
bool qc_may_add_mappings(size_t count) {
  size_t most = read_mapping_limit() / 2;
  most = most < MOST_MAPPINGS ? most : MOST_MAPPINGS;
  int descriptor = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
  if (descriptor < 0)
    return false;
  char text[4096];
  ssize_t bytes = 0;
  while (count <= most && (bytes = read(descriptor, text, sizeof text)) > 0)
    for (ssize_t i = 0; i < bytes; ++i)
      count += text[i] == '\n';
  close(descriptor);
  return count <= most && bytes == 0;
}
