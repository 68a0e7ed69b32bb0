// solvers NAME SIZE...: three programs that spend part of their time in BLAS. Matrices are in columns.

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COLUMNS = 102, PLAIN = 111, TRANSPOSED = 112, LOWER = 122, NOT_UNIT = 131, RIGHT = 142, BLOCK = 64 };
void cblas_dgemm(int, int, int, int, int, int, double, double*, int, double*, int, double, double*, int);
void cblas_dsyrk(int, int, int, int, int, double, double*, int, double, double*, int);
void cblas_dtrsm(int, int, int, int, int, int, int, double, double*, int, double*, int);
void cblas_dgemv(int, int, int, int, double, double*, int, double*, int, double, double*, int);
void cblas_daxpy(int, double, double*, int, double*, int);
double cblas_ddot(int, double*, int, double*, int);

// Symmetric and positive definite.
static void fill(double* a, int n, double width) {
  for (int j = 0; j < n; j++)
    for (int i = 0; i < n; i++) a[i + j * n] = exp(-abs(i - j) / width) + (i == j);
}

// Layers of a neural network.
static double network(int n, double* weights, double* x, double* y) {
  fill(weights, n, 50), fill(x, n, 90);
  for (int layer = 0; layer < 40; layer++) {
    cblas_dgemm(COLUMNS, PLAIN, PLAIN, n, n, n, 0.02, weights, n, x, n, 0, y, n);
    for (int i = 0; i < n * n; i++) x[i] = tanh(y[i]);
  }
  return x[0];
}

// Conjugate gradients.
static double gradients(int n, double* a, double* x, double* spare) {
  double *r = spare, *p = r + n, *ap = p + n;
  for (int system = 0; system < 150; system++) {
    fill(a, n, 20 + system);
    for (int i = 0; i < n; i++) x[i] = 0, r[i] = p[i] = sin(i);
    for (int step = 0; step < 40; step++) {
      cblas_dgemv(COLUMNS, TRANSPOSED, n, n, 1, a, n, p, 1, 0, ap, 1);
      double before = cblas_ddot(n, r, 1, r, 1), length = before / cblas_ddot(n, p, 1, ap, 1);
      cblas_daxpy(n, length, p, 1, x, 1), cblas_daxpy(n, -length, ap, 1, r, 1);
      double ratio = cblas_ddot(n, r, 1, r, 1) / before;
      for (int i = 0; i < n; i++) p[i] = r[i] + ratio * p[i];
    }
  }
  return x[0];
}

// Cholesky's factorisation in blocks.
static double cholesky(int n, double* a) {
  for (int matrix = 0; matrix < 12; matrix++) {
    fill(a, n, 200 + matrix);
    for (int k = 0; k < n; k += BLOCK) {
      int size = n - k < BLOCK ? n - k : BLOCK, rest = n - k - size;
      double *corner = a + k + k * n, *below = corner + size;
      for (int j = 0; j < size; j++)
        for (int i = j; i < size; i++) {
          double sum = corner[i + j * n];
          for (int m = 0; m < j; m++) sum -= corner[i + m * n] * corner[j + m * n];
          corner[i + j * n] = i == j ? sqrt(sum) : sum / corner[j + j * n];
        }
      if (rest == 0) break;
      cblas_dtrsm(COLUMNS, RIGHT, LOWER, TRANSPOSED, NOT_UNIT, rest, size, 1, corner, n, below, n);
      cblas_dsyrk(COLUMNS, LOWER, PLAIN, rest, size, -1, below, n, 1, below + size * n, n);
    }
  }
  return a[n * n - 1];
}

int main(int count, char** arguments) {
  for (int i = 2; i < count; i++) {
    int n = atoi(arguments[i]);
    double *a = malloc(3 * sizeof(double) * n * n), *b = a + n * n, *c = b + n * n;
    printf("%g\n", !strcmp(arguments[1], "network")     ? network(n, a, b, c)
                   : !strcmp(arguments[1], "gradients") ? gradients(n, a, b, c)
                                                        : cholesky(n, a));
    free(a);
  }
}
