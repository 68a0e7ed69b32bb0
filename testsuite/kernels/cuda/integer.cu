// Integer arithmetic from 8 to 128 bits.

ROWS(arithmetic_8, u8, u8, u8(a + b), u8(a - b), u8(a * b), u8(a >> (b & 7)), u8(i8(a) >> (b & 7)), a < b,
     i8(a) < i8(b), u8(b ? a / b : 0), u8(b ? i8(a) % i8(b) : 0))

ROWS(arithmetic_16, u16, u16, u16(a + b), u16(a - b), u16(u32(a) * b), u16(u32(a) * b >> 16),
     u16(i16(a) * i16(b) >> 16), u16(i16(a) >> (b & 15)), u16(i16(a) < i16(b) ? a : b), u16(b ? a % b : 0),
     u16(b ? i16(a) / i16(b) : 0))

ROWS(arithmetic_32, u32, u32, a + b, a - b, a * b, a * b + a, a * 12345 - b, a * 8 + b, 0 - a - b, __umulhi(a, b),
     u32(__mulhi(a, b)), min(a, b), max(a, b), u32(min(i32(a), i32(b))), u32(max(i32(a), i32(b))),
     i32(a) < 0 ? 0 - a : a, __usad(a, b, 7), __umul24(a, b), u32(__mul24(a, b)), __uhadd(a, b), u32(__hadd(i32(a), i32(b))))

ROWS(arithmetic_64, u64, u64, a + b, a - b, 0 - a, a * b, a * b + a, a * 1000003 + b, a * 16 + b, __umul64hi(a, b),
     u64(__mul64hi(a, b)), u64(u32(a)) * u32(b), u64(i64(i32(a)) * i32(b)) + a, min(a, b), u64(max(i64(a), i64(b))),
     i64(a) < 0 ? 0 - a : a, a + u64(i64(i32(b))))

ROWS(compare_32, u32, u8, a == b, a != b, a < b, a <= b, i32(a) > i32(b), i32(a) >= i32(b), a > 5 && i32(b) < -1,
     (a == 0) != (b < 77))

ROWS(compare_64, u64, u8, a == b, a != b, a < b, a <= b, i64(a) > i64(b), i64(a) >= i64(b), a > 0x100000000,
     i64(a) < -1 || b == 0)

ROWS(shift_32, u32, u32, a << (b & 31), a >> (b & 31), u32(i32(a) >> (b & 31)), a << 7 | a >> 25,
     __funnelshift_l(a, ~b, b), __funnelshift_r(a, ~b, b), __funnelshift_lc(a, ~b, b), __funnelshift_rc(a, ~b, b))

ROWS(shift_64, u64, u64, a << (b & 63), a >> (b & 63), u64(i64(a) >> (b & 63)), a << 3, a << 40, a >> 5, a >> 33,
     u64(i64(a) >> 9), u64(i64(a) >> 47), a << 13 | a >> 51)

ROWS(bits_32, u32, u32, a & b, a | ~b, a ^ b, (a & 0xff00ff) | (b & ~0xff00ff), u32(__popc(a)), u32(__clz(a)),
     u32(__ffs(a)), __brev(a), __byte_perm(a, b, 0x5140), __byte_perm(a, ~a, b & 0x7777), a >> 9 & 0x7f,
     u32(i32(a << 12) >> 20), u32(i32(i8(a >> 8))))

ROWS(bits_64, u64, u64, a & ~b, a ^ b, u64(__popcll(a)), u64(__clzll(a)), u64(__ffsll(a)), __brevll(a),
     a >> 28 & 0xfff, a << 32 | u32(b))

ROWS(divide_32, u32, u32, b ? a / b : 0, b ? a % b : 0, b + 1 > 1 ? u32(i32(a) / i32(b)) : 0,
     b + 1 > 1 ? u32(i32(a) % i32(b)) : 0, a / 7, a % 10, u32(i32(a) / 7), u32(i32(a) / 16), u32(i32(a) % -3))

ROWS(divide_64, u64, u64, b ? a / b : 0, b ? a % b : 0, b + 1 > 1 ? u64(i64(a) / i64(b)) : 0,
     b + 1 > 1 ? u64(i64(a) % i64(b)) : 0, a / 1000000007, u64(i64(a) / 10))

// Word `k` of the 128-bit sum or difference of a:b and b:~a, on one chain of carries.
#define CHAIN(name, first, next, last)                                                              \
  __device__ u32 name(u64 a, u64 b, u32 k) {                                                        \
    u32 w[4];                                                                                       \
    asm(first " %0, %4, %8; " next " %1, %5, %9; " next " %2, %6, %10; " last " %3, %7, %11;"       \
        : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])                                            \
        : "r"(u32(b)), "r"(u32(b >> 32)), "r"(u32(a)), "r"(u32(a >> 32)), "r"(u32(~a)),             \
          "r"(u32(~a >> 32)), "r"(u32(b)), "r"(u32(b >> 32)));                                      \
    return w[k];                                                                                    \
  }
CHAIN(sum, "add.cc.u32", "addc.cc.u32", "addc.u32")
CHAIN(difference, "sub.cc.u32", "subc.cc.u32", "subc.u32")

ROWS(carry_chains, u64, u32, sum(a, b, 0), sum(a, b, 1), sum(a, b, 2), sum(a, b, 3), difference(a, b, 0),
     difference(a, b, 1), difference(a, b, 2), difference(a, b, 3))
