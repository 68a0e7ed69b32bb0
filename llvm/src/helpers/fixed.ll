; Helpers for GPUs that lack an intrinsic. Each paragraph is read by itself, and mod.rs defines the attributes.

; A sleep may end at once.
define linkonce_odr void @recubin.nanosleep(i32 %nanoseconds) #1 {
  ret void
}

; Within the bound of tanh.approx: 1 - 2 / (exp(2x) + 1), and x itself where that would cancel.
define linkonce_odr float @recubin.tanh.f32(float %x) #0 {
  %size = call float @llvm.fabs.f32(float %x)
  %scaled = fmul float %size, 0x4007154760000000
  %power = call float @llvm.nvvm.ex2.approx.ftz.f32(float %scaled)
  %sum = fadd float %power, 1.0
  %reciprocal = call float @llvm.nvvm.rcp.approx.ftz.f(float %sum)
  %large = call float @llvm.fma.f32(float %reciprocal, float -2.0, float 1.0)
  %signed = call float @llvm.copysign.f32(float %large, float %x)
  %is.small = fcmp olt float %size, 0x3F90000000000000
  %result = select i1 %is.small, float %x, float %signed
  ret float %result
}

; A double holds the product exactly. Where it must round the sum, one term is too small to bring the other to a tie.
define linkonce_odr half @recubin.fma.f16(half %a, half %b, half %c) #0 {
  %x = fpext half %a to double
  %y = fpext half %b to double
  %z = fpext half %c to double
  %wide = call double @llvm.fma.f64(double %x, double %y, double %z)
  %result = fptrunc double %wide to half
  ret half %result
}

define linkonce_odr <2 x half> @recubin.fma.v2f16(<2 x half> %a, <2 x half> %b, <2 x half> %c) #0 {
  %x = fpext <2 x half> %a to <2 x double>
  %y = fpext <2 x half> %b to <2 x double>
  %z = fpext <2 x half> %c to <2 x double>
  %wide = call <2 x double> @llvm.fma.v2f64(<2 x double> %x, <2 x double> %y, <2 x double> %z)
  %result = fptrunc <2 x double> %wide to <2 x half>
  ret <2 x half> %result
}

define linkonce_odr <2 x half> @recubin.flush.v2f16(<2 x half> %x) #0 {
  %bits = bitcast <2 x half> %x to <2 x i16>
  %exponent = and <2 x i16> %bits, splat (i16 31744)
  %sign = and <2 x i16> %bits, splat (i16 -32768)
  %is.tiny = icmp eq <2 x i16> %exponent, zeroinitializer
  %flushed = select <2 x i1> %is.tiny, <2 x i16> %sign, <2 x i16> %bits
  %result = bitcast <2 x i16> %flushed to <2 x half>
  ret <2 x half> %result
}

declare <2 x half> @recubin.flush.v2f16(<2 x half>)
define linkonce_odr <2 x half> @recubin.fma.rn.ftz.f16x2(<2 x half> %a, <2 x half> %b, <2 x half> %c) #0 {
  %x = call <2 x half> @recubin.flush.v2f16(<2 x half> %a)
  %y = call <2 x half> @recubin.flush.v2f16(<2 x half> %b)
  %z = call <2 x half> @recubin.flush.v2f16(<2 x half> %c)
  %sum = call <2 x half> @llvm.fma.v2f16(<2 x half> %x, <2 x half> %y, <2 x half> %z)
  %result = call <2 x half> @recubin.flush.v2f16(<2 x half> %sum)
  ret <2 x half> %result
}
