// An ordinary program that calls dgemm_, and knows nothing of gemmd.
//
//   dgemm_caller N [SECONDS]
//
// Prints the milliseconds of each call. It makes one; with SECONDS, it then makes at least 5 more,
// and goes on until they have passed.
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { kLeastRuns = 5, kSpots = 128 };

void dgemm_(const char*, const char*, const int*, const int*, const int*, const double*,
            const double*, const int*, const double*, const int*, const double*, double*,
            const int*);

static double Seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}

// Uniform in [-1, 1), from Knuth's linear congruential generator.
static double* RandomMatrix(size_t n, uint64_t state) {
  double* matrix = malloc(n * n * sizeof(double));
  if (matrix == NULL) abort();
  for (size_t i = 0; i < n * n; ++i) {
    state = (state * 6364136223846793005U) + 1442695040888963407U;
    matrix[i] = ((double)(int64_t)(state >> 11) * 0x1p-52) - 1;
  }
  return matrix;
}

// Checks the same elements each time against extended precision, and spoils them for the next.
static int IsRight(size_t n, const double* a, const double* b, double* c) {
  const size_t spots = n < kSpots ? n : kSpots;
  for (size_t spot = 0; spot < spots; ++spot) {
    const size_t row = spot * n / spots;
    const size_t col = ((spot * 7919) + 1) % n;
    long double sum = 0;
    long double size = 0;
    for (size_t i = 0; i < n; ++i) {
      const long double term = (long double)a[row + (i * n)] * b[i + (col * n)];
      sum += term;
      size += fabsl(term);
    }
    if (!(fabsl(c[row + (col * n)] - sum) <= (double)n * DBL_EPSILON * size)) return 0;
    c[row + (col * n)] = NAN;
  }
  return 1;
}

int main(int argc, char** argv) {
  const int n = argc == 2 || argc == 3 ? (int)strtol(argv[1], NULL, 10) : 0;
  if (n < 1) {
    fputs("usage: dgemm_caller N [SECONDS]\n", stderr);
    return 2;
  }
  double* a = RandomMatrix(n, 1);
  double* b = RandomMatrix(n, 2);
  double* c = RandomMatrix(n, 3);
  const double one = 1;
  const double zero = 0;
  const int repeats = argc == 3 ? kLeastRuns : 0;
  double end = 0;
  int right = 1;
  for (int run = 0; right && (run <= repeats || Seconds() < end); ++run) {
    const double start = Seconds();
    dgemm_("N", "N", &n, &n, &n, &one, a, &n, b, &n, &zero, c, &n);
    printf("%f\n", (Seconds() - start) * 1000);
    if (run == 0 && repeats > 0) end = Seconds() + strtod(argv[2], NULL);
    right = IsRight(n, a, b, c);
  }
  if (!right) fputs("the result is wrong\n", stderr);
  free(a);
  free(b);
  free(c);
  return !right;
}
