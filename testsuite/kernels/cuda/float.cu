// Single and double precision, and conversions. Nothing is fused unless it says so.

ROWS(arithmetic_f32, float, float, a + b, a - b, a * b, a * b + a, fmaf(a, b, -a), -a * fabsf(b), a * 0.5f + 3.25f,
     __saturatef(a + b), __fmul_rz(a, b), __fmul_rd(a, b), __fmul_ru(a, b), copysignf(a, b), floorf(a), ceilf(a),
     truncf(a), rintf(a), a < b ? a : b)

ROWS(arithmetic_f64, double, double, a + b, a - b, a * b, a * b + a, fma(a, b, -a), -a * fabs(b), a * 0.1 + 3.25,
     copysign(a, b), floor(a), ceil(a), trunc(a), rint(a), a < b ? a : b)

ROWS(divide_f32, float, float, a / b, 1.0f / a, a / 3.0f, sqrtf(a))
ROWS(divide_f64, double, double, a / b, 1.0 / a, a / 3.0, sqrt(a))

#define COMPARISONS a == b, a != b, a < b, a <= b, !(a < b), !(a >= b), a != a || b != b, fabs(a) > 1 && -b < 2
ROWS(compare_f32, float, u8, COMPARISONS)
ROWS(compare_f64, double, u8, COMPARISONS)

#define ROUNDINGS(Out, f, x) Out(f##_rn(x)), Out(f##_rz(x)), Out(f##_rd(x)), Out(f##_ru(x))

ROWS(f32_to_integer, float, i64, ROUNDINGS(i64, __float2int, a), ROUNDINGS(i64, __float2uint, a),
     ROUNDINGS(i64, __float2ll, a), ROUNDINGS(i64, __float2ull, a))

ROWS(f64_to_integer, double, i64, ROUNDINGS(i64, __double2int, a), ROUNDINGS(i64, __double2uint, a),
     ROUNDINGS(i64, __double2ll, a), ROUNDINGS(i64, __double2ull, a))

ROWS(integer_to_f32, u64, float, ROUNDINGS(float, __int2float, i32(a + b)), ROUNDINGS(float, __uint2float, u32(a + b)),
     ROUNDINGS(float, __ll2float, i64(a + b)), ROUNDINGS(float, __ull2float, a + b))

ROWS(integer_to_f64, u64, double, double(i32(a + b)), double(u32(a + b)), double(i16(a)), double(u8(a >> 8)),
     ROUNDINGS(double, __ll2double, i64(a + b)), ROUNDINGS(double, __ull2double, a + b))

#define CONVERT(name, instruction, Out, out, In, in)          \
  __device__ Out name(In x) {                                 \
    Out result;                                               \
    asm(instruction " %0, %1;" : "=" out(result) : in(x));    \
    return result;                                            \
  }
CONVERT(narrow_saturated, "cvt.rn.sat.f32.f64", float, "f", double, "d")
CONVERT(narrow_flushed, "cvt.rz.ftz.f32.f64", float, "f", double, "d")
CONVERT(widen_flushed, "cvt.ftz.f64.f32", double, "d", float, "f")
CONVERT(ceiling_flushed, "cvt.rpi.ftz.s32.f32", i32, "r", float, "f")

ROWS(f64_to_f32, double, float, ROUNDINGS(float, __double2float, a * b), narrow_saturated(a), narrow_flushed(a))
ROWS(f32_to_f64, float, double, double(a), widen_flushed(a), double(ceiling_flushed(a)))
