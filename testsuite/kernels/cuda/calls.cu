// Calls that are not inlined: through pointers, recursive, with many arguments, and to the driver.
#define OUTLINED __device__ __noinline__

OUTLINED u32 twice(u32 x) { return 2 * x; }
OUTLINED u32 square(u32 x) { return x * x; }
OUTLINED u32 flipped(u32 x) { return ~x; }
__device__ u32 (*functions[3])(u32) = {twice, square, flipped};

KERNEL function_pointers(const u32* in, u32* out) {
  u32 x = in[thread()];
  out[thread()] = functions[x % 3](x);
}

struct Shape {
  __device__ virtual u32 area() const = 0;
};
struct Square : Shape {
  u32 side;
  __device__ u32 area() const { return side * side; }
};
struct Strip : Shape {
  u32 length;
  __device__ u32 area() const { return 3 * length; }
};

OUTLINED u32 area_of(const Shape* shape) { return shape->area() + 1; }

KERNEL virtual_calls(const u32* in, u32* out) {
  u32 x = in[thread()];
  Square square;
  Strip strip;
  square.side = strip.length = x;
  out[thread()] = area_of(x & 1 ? static_cast<Shape*>(&square) : &strip);
}

OUTLINED u32 tree(u32 n, u32* visits) {
  u32 below[2] = {0, 0};
  ++*visits;
  if (n < 2) return n;
  u32 sum = tree(n - 1, below) * 3 + tree(n - 2, below + 1) * n;
  *visits += below[0] + below[1];
  return sum;
}

KERNEL recursion(const u32* in, u32* out) {
  u32 visits = 0;
  out[2 * thread()] = tree(in[thread()] % 6, &visits);
  out[2 * thread() + 1] = visits;
}

struct Many {
  u32 words[70];
};

OUTLINED u32 weigh(Many many, u32 pick) {
  u32 sum = many.words[pick];
  for (u32 i = 0; i < 70; i++) sum += i * many.words[i];
  return sum;
}

KERNEL stack_arguments(const u32* in, u32* out) {
  u32 x = in[thread()];
  Many many;
  for (u32 i = 0; i < 70; i++) many.words[i] = x ^ i;
  out[thread()] = weigh(many, x % 70);
}

OUTLINED Many rotated(Many many, u32 times) {
  if (times == 0) return many;
  Many next;
  for (u32 i = 0; i < 70; i++) next.words[i] = many.words[(i + 1) % 70];
  Many result = rotated(next, times - 1);
  result.words[69] += many.words[68];
  return result;
}

KERNEL recursion_on_the_stack(const u32* in, u32* out) {
  u32 x = in[thread()];
  Many many;
  for (u32 i = 0; i < 70; i++) many.words[i] = x ^ i;
  out[thread()] = rotated(many, x % 3).words[69];
}

KERNEL heap(const u32* in, u32* out) {
  volatile u32* cells = static_cast<u32*>(malloc(16));
  cells[3] = in[thread()] + 7;
  out[thread()] = cells[3];
  free(const_cast<u32*>(cells));
}
