// Calls BLAS through both of its interfaces, and FFTW.

#include <complex.h>
#include <stdio.h>

void cblas_dgemm(int, int, int, int, int, int, double, double*, int, double*, int, double, double*, int);
void sgemv_(char*, int*, int*, float*, float*, int*, float*, int*, float*, float*, int*, size_t);
double complex zdotc_(int*, double complex*, int*, double complex*, int*);
void *fftw_plan_dft_1d(int, void*, void*, int, unsigned), *fftw_plan_dft_r2c(int, int*, void*, void*, unsigned);
void fftw_execute(void*), fftw_execute_dft_r2c(void*, void*, void*), fftw_destroy_plan(void*);

int main(void) {
  static double a[64] = {2}, b[64] = {3}, c[64] = {4};
  static float matrix[6] = {2}, x[3] = {5}, y[3], one = 1, zero;
  static double complex z[16] = {1 + 2 * I}, spectrum[32];
  int unit = 1, two = 2, three = 3;
  enum { COLUMNS = 102, PLAIN = 111, ESTIMATE = 64 };
  cblas_dgemm(COLUMNS, PLAIN, PLAIN, 2, 3, 4, 1, a, 2, b, 4, 1, c, 2);
  sgemv_("t", &two, &three, &one, matrix, &two, x, &unit, &zero, y, &unit, 1);
  printf("%g %g %g\n", c[0], y[0], creal(zdotc_(&three, z, &unit, z, &unit)));

  void* plan = fftw_plan_dft_1d(16, z, spectrum, -1, ESTIMATE);
  for (int i = 0; i < 3; i++) fftw_execute(plan);
  fftw_destroy_plan(plan);
  fftw_execute_dft_r2c(fftw_plan_dft_r2c(2, (int[]){4, 8}, a, spectrum, ESTIMATE), a, spectrum);
  printf("%g\n", creal(spectrum[0]));
}
