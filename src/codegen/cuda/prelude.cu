typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
typedef float f32; typedef double f64; typedef u16 f16; typedef u16 bf16;
#define GK static __device__ __forceinline__
// For gk_min gk_max
// The compiler folds fminf(0.0f, -0.0f) to +0.0, and the instructions do not.
GK f32 gk_min(f32 a, f32 b) { asm("min.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
GK f32 gk_max(f32 a, f32 b) { asm("max.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
GK f64 gk_min(f64 a, f64 b) { asm("min.f64 %0, %0, %1;" : "+d"(a) : "d"(b)); return a; }
GK f64 gk_max(f64 a, f64 b) { asm("max.f64 %0, %0, %1;" : "+d"(a) : "d"(b)); return a; }
// For gk_to_i gk_to_u
// These saturate. Only those from f32 to 32 bits give 0 for a NaN by themselves.
#define GK_TO(T, ptx, c) \
  GK T gk_to_##T(f32 x) { T r; asm("cvt.rzi." ptx ".f32 %0, %1;" : "=" c(r) : "f"(x)); return sizeof r == 4 || x == x ? r : 0; } \
  GK T gk_to_##T(f64 x) { T r; asm("cvt.rzi." ptx ".f64 %0, %1;" : "=" c(r) : "d"(x)); return x == x ? r : 0; }
GK_TO(i32, "s32", "r") GK_TO(u32, "u32", "r") GK_TO(i64, "s64", "l") GK_TO(u64, "u64", "l")
// For gk_opaque
// Hides from the optimiser how many bits are used, at the cost of no instruction.
GK u32 gk_opaque(u32 x) { asm("" : "+r"(x)); return x; }
// For f16(
GK f32 gk_from_f16(f16 h) { f32 r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(h)); return r; }
GK f16 gk_to_f16(f32 x) { f16 r; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(r) : "f"(x)); return r; }
GK f32 gk_from_bf16(bf16 h) { return __uint_as_float((u32)h << 16); }
GK bf16 gk_to_bf16(f32 x) {
#if __CUDA_ARCH__ >= 800
  bf16 r; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(r) : "f"(x)); return r;
#else
  u32 b = __float_as_uint(x); return x != x ? 0x7fff : (b + 0x7fff + (b >> 16 & 1)) >> 16;
#endif
}
// For gk_ex2( gk_lg2( gk_sin( gk_cos( gk_rsqrt( gk_sqrt( gk_rcp(
#define GK_APPROXIMATE(name, flush) \
  GK f32 gk_##name(f32 x) { asm(#name ".approx" flush ".f32 %0, %0;" : "+f"(x)); return x; }
GK_APPROXIMATE(ex2, ".ftz") GK_APPROXIMATE(lg2, ".ftz") GK_APPROXIMATE(sin, ".ftz") GK_APPROXIMATE(cos, ".ftz")
GK_APPROXIMATE(rsqrt, ".ftz") GK_APPROXIMATE(sqrt, ".ftz") GK_APPROXIMATE(rcp, ".ftz")
// For gk_tanh(
#if __CUDA_ARCH__ >= 750
GK f32 gk_tanh(f32 x) { asm("tanh.approx.f32 %0, %0;" : "+f"(x)); return x; }
#else
GK f32 gk_tanh(f32 x) { return tanhf(x); }
#endif
// For gk_warp_product
struct WarpSums { f64 element[4]; };
GK WarpSums gk_warp_product(f64 upper, f64 lower, f64 b, f64 s0, f64 s1, f64 s2, f64 s3) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+d"(s0), "+d"(s1), "+d"(s2), "+d"(s3) : "d"(upper), "d"(lower), "d"(b));
#elif __CUDA_ARCH__ >= 800
#define GK_HALF "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
  asm volatile(GK_HALF : "+d"(s0), "+d"(s1) : "d"(upper), "d"(b));
  asm volatile(GK_HALF : "+d"(s2), "+d"(s3) : "d"(lower), "d"(b));
#else
  for (u32 p = 0; p < 4; p++) {
    const u32 row = (threadIdx.x & 28) + p, column = threadIdx.x % 4 * 8 + p;
    const f64 x0 = __shfl_sync(~0u, upper, row), x1 = __shfl_sync(~0u, lower, row);
    const f64 y0 = __shfl_sync(~0u, b, column), y1 = __shfl_sync(~0u, b, column + 4);
    s0 = fma(x0, y0, s0), s1 = fma(x0, y1, s1), s2 = fma(x1, y0, s2), s3 = fma(x1, y1, s3);
  }
#endif
  return {{s0, s1, s2, s3}};
}
// For gk_update gk_add_f64
// An atomic update through compare-and-swap, on the word around a smaller scalar. Gives the old bits.
template <class T, class W, class F> GK T gk_update(char* at, F change) {
  u32 inside = (u64)at % sizeof(W), shift = 8 * inside;
  W* word = (W*)(at - inside);
  W seen = *(volatile W*)word;
  for (;;) {
    T old = (T)(seen >> shift);
    W wanted = seen ^ (W)(T)(old ^ change(old)) << shift;
    if (wanted == seen) return old;
    W found = atomicCAS(word, seen, wanted);
    if (found == seen) return old;
    seen = found;
  }
}
// For gk_add_f64
GK f64 gk_add_f64(char* at, f64 x) {
#if __CUDA_ARCH__ >= 600
  return atomicAdd((f64*)at, x);
#else
  auto add = [=](u64 old) { return (u64)__double_as_longlong(__longlong_as_double(old) + x); };
  return __longlong_as_double(gk_update<u64, u64>(at, add));
#endif
}
// For gk_store_run
// Stores the words of a run that have a bit in STORED. If a whole warp's runs follow each other, its threads swap
// words, so that each instruction covers one cache line.
template <int WORDS, int ALIGN> struct __align__(ALIGN) Run { u32 word[WORDS]; };
template <int WORDS, int ALIGN, u32 STORED, class S> GK void gk_store_run(char* at, Run<WORDS, ALIGN> run, S* stages) {
  const u32 thread = threadIdx.y * blockDim.x + threadIdx.x, lane = thread % 32;
  const bool is_whole = STORED == ~0u >> (32 - WORDS);
  u32* first = (u32*)at - lane * WORDS;
  if (__activemask() == ~0u && __all_sync(~0u, (u64)first == __shfl_sync(~0u, (u64)first, 0))) {
    u32* stage = stages[thread / 32];
    ((Run<WORDS, ALIGN>*)stage)[lane] = run;
    __syncwarp();
#pragma unroll
    for (u32 k = 0; k < WORDS; k++) {
      const u32 word = 32 * k + lane;
      if (is_whole || STORED >> word % WORDS & 1) first[word] = stage[word];
    }
    __syncwarp();
  } else if (is_whole) {
    *(Run<WORDS, ALIGN>*)at = run;
  } else {
#pragma unroll
    for (u32 k = 0; k < WORDS; k++) if (STORED >> k & 1) ((u32*)at)[k] = run.word[k];
  }
}
// For Reports
struct Reports { u64 faulted; volatile u32* host_flag; u64* log; u64 log_size, log_used, log_at_fault, fault[1]; };
template <class... A> GK void gk_entry(Reports* g, u64* entry, u32 tag, u32 site, A... args) {
  u64 words[] = {(u64)tag << 32 | site, sizeof...(A), args...};
  for (int i = 0; i < 2 + sizeof...(A); i++) entry[i] = words[i];
  *g->host_flag = 1;
}
template <class... A> __device__ __noinline__ void gk_fault(Reports* g, u32 tag, u32 site, A... args) {
  if (*(volatile u64*)&g->faulted || atomicExch(&g->faulted, 1ull)) return;
  g->log_at_fault = *(volatile u64*)&g->log_used;
  gk_entry(g, g->fault, tag, site, args...);
}
template <class... A> __device__ __noinline__ void gk_print(Reports* g, u32 tag, u32 site, A... args) {
  u64 size = 2 + sizeof...(A), at = atomicAdd(&g->log_used, size);
  if (at + size <= g->log_size) gk_entry(g, g->log + at, tag, site, args...);
  else if (at < g->log_size) g->log[at] = ~0ull;
}
