// An ordinary program that calls dgemm_. It prints C after each call, and what xerbla_ is told.
//
//   caller WORD...    good | unset | bad | fork | detach-exit | detach-_exit | sigwait | cancel
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void dgemm_(const char*, const char*, const int*, const int*, const int*, const double*,
            const double*, const int*, const double*, const int*, const double*, double*,
            const int*);

// NOLINTNEXTLINE(misc-use-internal-linkage): the BLAS calls it.
void xerbla_(const char* name, const int* position) { printf("%.5s %d\n", name, *position); }

static void Multiply(double alpha, const double* a, int lda) {
  const int two = 2;
  const int three = 3;
  const double b[] = {5, 6, 7, 8};
  const double beta = 2;
  double c[] = {1, 1, -9, 1, 1};
  dgemm_("n", "T", &two, &two, &two, &alpha, a, &lda, b, &two, &beta, c, &three);
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
  printf("%g %g %g %g %g\n", c[0], c[1], c[2], c[3], c[4]);
  fflush(stdout);
}

static void AwaitOwnSignal(void) {
  sigset_t wanted;
  sigemptyset(&wanted);
  sigaddset(&wanted, SIGTERM);
  sigprocmask(SIG_BLOCK, &wanted, NULL);
  kill(getpid(), SIGTERM);
  int number = 0;
  sigwait(&wanted, &number);
  printf("signal %d\n", number);
}

// The request is pending throughout the call, and must take effect only after it.
static void* MultiplyCancelled(void* a) {
  pthread_cancel(pthread_self());
  Multiply(1, a, 3);
  pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
  pthread_testcancel();
  return NULL;
}

static void CancelThread(const double* a) {
  pthread_t thread = 0;
  void* result = NULL;
  pthread_create(&thread, NULL, MultiplyCancelled, (void*)a);
  pthread_join(thread, &result);
  puts(result != NULL ? "cancelled" : "returned");
}

// Only the child returns, once the parent has left in the given way and been reaped.
static void Detach(void (*leave)(int)) {
  const pid_t parent = getpid();
  if (fork() != 0) leave(0);
  while (kill(parent, 0) == 0) usleep(1000);
}

int main(int argc, char** argv) {
  const double a[] = {1, 2, NAN, 3, 4};
  for (int i = 1; i < argc; ++i) {
    if (strcmp(argv[i], "good") == 0) Multiply(1, a, 3);
    if (strcmp(argv[i], "unset") == 0) Multiply(0, NULL, 3);
    if (strcmp(argv[i], "bad") == 0) Multiply(1, a, 1);
    if (strcmp(argv[i], "sigwait") == 0) AwaitOwnSignal();
    if (strcmp(argv[i], "cancel") == 0) CancelThread(a);
    if (strcmp(argv[i], "fork") == 0 && fork() != 0) wait(NULL);
    if (strcmp(argv[i], "detach-exit") == 0) Detach(exit);
    if (strcmp(argv[i], "detach-_exit") == 0) Detach(_exit);
  }
  return 0;
}
