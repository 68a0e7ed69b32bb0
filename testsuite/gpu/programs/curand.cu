// Draws from each generator and distribution of a cuRAND: `curand LIBRARY device|host`. It prints the library's path,
// and then for each draw its name, a hash of its bytes, and the median milliseconds of five more, apart by tabs.

#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

static void* library;
static bool on_host;

static void check(int status, const char* what) {
  if (status) fprintf(stderr, "%s failed with status %d\n", what, status), exit(1);
}

template <typename... Arguments> static void call(const char* name, Arguments... arguments) {
  auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  check(function ? function(arguments...) : -1, name);
}

template <typename Value, typename... Arguments>
static void draw(const char* generator_name, int kind, const char* function, Arguments... arguments) {
  size_t count = on_host ? 1 << 12 : 1 << 24, size = count * sizeof(Value);
  std::vector<char> bytes(size);
  void *generator, *buffer = bytes.data();
  if (!on_host) check(cudaMalloc(&buffer, size), "cudaMalloc");
  call(on_host ? "curandCreateGeneratorHost" : "curandCreateGenerator", &generator, kind);
  std::vector<double> times;
  for (int run = 0; run < 6; run++) {
    auto start = std::chrono::steady_clock::now();
    call(function, generator, buffer, count, arguments...);
    if (!on_host) check(cudaDeviceSynchronize(), function);
    if (run) times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  if (!on_host) check(cudaMemcpy(bytes.data(), buffer, size, cudaMemcpyDeviceToHost) ?: cudaFree(buffer), "cudaMemcpy");
  call("curandDestroyGenerator", generator);
  std::sort(times.begin(), times.end());
  printf("%s, %s\t%zx\t%f\n", generator_name, function, std::hash<std::string_view>()({bytes.data(), size}), times[2]);
}

int main(int count, char** arguments) {
  if (count != 3) return 2;
  on_host = arguments[2] == std::string("host");
  Dl_info loaded;
  if (!(library = dlopen(arguments[1], RTLD_NOW)) || !dladdr(dlsym(library, "curandGenerate"), &loaded))
    return fprintf(stderr, "%s\n", dlerror()), 3;
  puts(loaded.dli_fname);

  struct { const char* name; int kind; bool is_wide; } generators[] = {
      {"XORWOW", 101}, {"MRG32k3a", 121}, {"MTGP32", 141}, {"MT19937", 142}, {"Philox", 161},
      {"Sobol32", 201}, {"scrambled Sobol32", 202}, {"Sobol64", 203, true}, {"scrambled Sobol64", 204, true}};
  for (auto [name, kind, is_wide] : generators) {
    if (is_wide) draw<long long>(name, kind, "curandGenerateLongLong");
    else draw<unsigned>(name, kind, "curandGenerate");
    draw<float>(name, kind, "curandGenerateUniform");
    draw<double>(name, kind, "curandGenerateUniformDouble");
    draw<float>(name, kind, "curandGenerateNormal", 0.f, 1.f);
    draw<double>(name, kind, "curandGenerateNormalDouble", 0., 1.);
    draw<float>(name, kind, "curandGenerateLogNormal", 0.f, 1.f);
    draw<unsigned>(name, kind, "curandGeneratePoisson", 30.);
  }
}
