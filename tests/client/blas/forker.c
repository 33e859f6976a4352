// One thread forks while another makes the process's first call of dgemm_. Each child makes a call
// too. It prints how many children there were, and how many of all the calls went wrong.
//
//   forker often    forks until the call has returned
//   forker slowly   forks once, with a fork handler that lasts for the whole call
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void dgemm_(const char*, const char*, const int*, const int*, const int*, const double*,
            const double*, const int*, const double*, const int*, const double*, double*,
            const int*);

enum { kSize = 400, kMostChildren = 40 };  // Large enough to take the client's copy threads.

static atomic_bool begun;
static atomic_bool returned;
static atomic_int wrong;

static int MultipliesRightly(void) {
  static double a[kSize * kSize];
  static double c[kSize * kSize];
  const int n = kSize;
  const double one = 1;
  const double zero = 0;
  for (int i = 0; i < n * n; ++i) {
    a[i] = 2;
    c[i] = -1;
  }
  dgemm_("N", "N", &n, &n, &n, &one, a, &n, a, &n, &zero, c, &n);
  for (int i = 0; i < n * n; ++i) {
    if (c[i] != 4 * n) return 0;
  }
  return 1;
}

static void* FirstCall(void* unused) {
  while (!begun) usleep(100);
  wrong += !MultipliesRightly();
  returned = true;
  return unused;
}

static void AwaitFirstCall(void) {
  begun = true;
  while (!returned) usleep(100);
}

int main(int argc, char** argv) {
  if (argc > 1 && strcmp(argv[1], "slowly") == 0) {
    pthread_atfork(AwaitFirstCall, NULL, NULL);
  } else {
    begun = true;
  }
  // The children wait for the end of this pipe, so that they take no time from the race.
  int gate[2];
  pthread_t thread = 0;
  if (pipe(gate) != 0 || pthread_create(&thread, NULL, FirstCall, NULL) != 0) return 1;
  int children = 0;
  do {
    if (fork() == 0) {
      char byte = 0;
      alarm(60);
      close(gate[1]);
      _exit(read(gate[0], &byte, 1) != 0 || !MultipliesRightly());
    }
    usleep(1000);
  } while (++children < kMostChildren && !returned);
  pthread_join(thread, NULL);
  close(gate[1]);
  for (int status = 0; wait(&status) > 0;) wrong += status != 0;
  printf("%d %d\n", children, wrong);
  return 0;
}
