// For gk_chunk( gk_copy< gk_mma< gk_descriptor< gk_store_tile< Ring<
#define GK_UNROLL _Pragma("unroll")
// In shared memory a tile is cut into panels of 64 halves a row, and the 16-byte chunks of each row are swizzled. A tile is
// K-major if its rows there run along the inner extent of the product.
GK u32 gk_chunk(u32 rows, u32 row, u32 chunk) { return chunk / 8 * rows * 128 + row * 128 + ((chunk ^ row) & 7) * 16; }
template <class T> GK u32 gk_pair(T low, T high) { u32 r; asm("mov.b32 %0, {%1, %2};" : "=r"(r) : "h"(low), "h"(high)); return r; }
// The four registers that a step of 16 takes from a fragment of C halves a row.
template <int C> GK void gk_step_of(u32* a, const u16* fragment, int step) {
  GK_UNROLL for (int i = 0; i < 4; i++) a[i] = gk_pair(fragment[i % 2 * C + 4 * step + i / 2 * 2], fragment[i % 2 * C + 4 * step + i / 2 * 2 + 1]);
}
// For gk_copy<
// The whole block copies a tile of any strides and alignment. As unsigned numbers, indices below zero are past the end.
template <int ROWS, int COLUMNS, int THREADS>
GK void gk_copy(char* to, const char* matrix, u64 rows, u64 columns, i64 row_stride, i64 column_stride, u64 top, u64 left) {
#pragma unroll 1
  for (u32 e = threadIdx.x; e < ROWS * COLUMNS / 8; e += THREADS) {
    const u32 row = e / (COLUMNS / 8), chunk = e % (COLUMNS / 8);
    const u64 i = top + row, j = left + 8 * chunk;
    const char* from = (const char*)((u64)matrix + i * row_stride + j * column_stride);
    uint4* into = (uint4*)(to + gk_chunk(ROWS, row, chunk));
    if (i < rows && j < columns && j + 8 <= columns && column_stride == 2 && (u64)from % 16 == 0) {
#if __CUDA_ARCH__ >= 800
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"((u32)__cvta_generic_to_shared(into)), "l"(from) : "memory");
#else
      *into = *(const uint4*)from;
#endif
    } else {
      u16 h[8];
      GK_UNROLL for (int k = 0; k < 8; k++) h[k] = i < rows && j + k < columns ? __ldg((const u16*)(from + k * column_stride)) : 0;
      *into = make_uint4(gk_pair(h[0], h[1]), gk_pair(h[2], h[3]), gk_pair(h[4], h[5]), gk_pair(h[6], h[7]));
    }
  }
}
GK void gk_await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
#if __CUDA_ARCH__ == 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  __syncthreads();
}
// For gk_mma<
// The byte of element `x` of the outer extent X, at `k` of an inner extent of 64.
template <bool K_MAJOR, int X> GK u32 gk_element(u32 x, u32 k) {
  return K_MAJOR ? gk_chunk(X, x, k / 8) + k % 8 * 2 : gk_chunk(64, k, x / 8) + x % 8 * 2;
}
#if GK_MMA_SYNC
// Each eight lanes name the corner of one of four 8 x 8 matrices.
template <bool K_MAJOR, int X> GK void gk_matrices(u32* r, const char* tile, u32 x, u32 k) {
  const u32 line = threadIdx.x % 8, at = __cvta_generic_to_shared(tile) + gk_element<K_MAJOR, X>(x + K_MAJOR * line, k + !K_MAJOR * line);
  if (K_MAJOR) asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(at) : "memory");
  else asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(at) : "memory");
}
template <bool K_MAJOR, int M> GK void gk_step_of_tile(u32* a, const char* tile, int step) {
  const u32 eighth = threadIdx.x % 32 / 8;
  gk_matrices<K_MAJOR, M>(a, tile, threadIdx.x / 32 * 16 + eighth % 2 * 8, 16 * step + eighth / 2 * 8);
}
#define GK_MMA(type) asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
  : "+f"(d[0]), "+f"(d[1]), "+f"(d[N / 4]), "+f"(d[N / 4 + 1]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[2 * half]), "r"(b[2 * half + 1]))
template <bool BF16, bool K_MAJOR, int N> GK void gk_mma(f32* sums, const u32* a, const char* tile, int step) {
  const u32 eighth = threadIdx.x % 32 / 8;
  GK_UNROLL for (int j = 0; j < N; j += 16) {
    u32 b[4];
    gk_matrices<K_MAJOR, N>(b, tile, j + eighth / 2 * 8, 16 * step + eighth % 2 * 8);
    GK_UNROLL for (int half = 0; half < 2; half++) {
      f32* d = sums + j / 4 + 2 * half;
      if (BF16) GK_MMA("bf16"); else GK_MMA("f16");
    }
  }
}
#else
template <bool K_MAJOR, int M> GK void gk_step_of_tile(u32* a, const char* tile, int step) {
  const u32 row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, k = 16 * step + threadIdx.x % 4 * 2;
  auto half = [&](u32 x, u32 k) { return *(const u16*)(tile + gk_element<K_MAJOR, M>(x, k)); };
  GK_UNROLL for (int i = 0; i < 4; i++) a[i] = gk_pair(half(row + i % 2 * 8, k + i / 2 * 8), half(row + i % 2 * 8, k + i / 2 * 8 + 1));
}
// One step of an H100's tensor cores, in `f64`s, which hold every product and every sum of cut terms exactly.
template <bool BF16> __device__ __noinline__ f32 gk_step(f32 sum, const u16* a, const u16* b) {
  auto widen = [](u16 h) { f32 r = __uint_as_float((u32)h << 16); if (!BF16) asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(h)); return r; };
  auto exponent = [](f32 x, int least) { return x == 0 ? -999 : max((int)(__float_as_uint(x) >> 23 & 255) - 127, least); };
  f64 products[16], plain = sum;
  int top = max(exponent(sum, -126), -133);
  for (int k = 0; k < 16; k++) {
    const f32 x = widen(a[k]), y = widen(b[k]);
    plain += products[k] = (f64)x * y;
    top = max(top, exponent(x, BF16 ? -126 : -14) + exponent(y, BF16 ? -126 : -14));
  }
  if (plain - plain != 0) return plain != plain ? __uint_as_float(0x7fffffff) : (f32)plain;
  const f64 unit = __longlong_as_double((i64)(1023 + top - 25) << 52), units = __longlong_as_double((i64)(1023 - top + 25) << 52);
  f64 total = trunc(sum * units);
  for (int k = 0; k < 16; k++) total += trunc(products[k] * units);
  return (fabs(total * unit) < 0x1p128 ? __double2float_rz(total * unit) : (f32)(total * unit)) + 0.0f;
}
template <bool BF16, bool K_MAJOR, int N> GK void gk_mma(f32* sums, const u32* a, const char* tile, int step) {
  u16 rows[2][16], column[16];
  GK_UNROLL for (int i = 0; i < 16; i++) {
    const u32 pair = __shfl_sync(~0u, a[i / 4], i % 4, 4);
    rows[i / 4 % 2][i / 8 * 8 + i % 4 * 2] = pair, rows[i / 4 % 2][i / 8 * 8 + i % 4 * 2 + 1] = pair >> 16;
  }
#pragma unroll 1
  for (int c = 0; c < N / 4; c++) {
    for (int k = 0; k < 16; k++) column[k] = *(const u16*)(tile + gk_element<K_MAJOR, N>(c / 2 * 8 + threadIdx.x % 4 * 2 + c % 2, 16 * step + k));
    for (int r = 0; r < 2; r++) sums[r * (N / 4) + c] = gk_step<BF16>(sums[r * (N / 4) + c], rows[r], column);
  }
}
#endif
// For gk_descriptor<
// What `wgmma` reads a step from: 64 or more of the outer extent X from `x` on, in a tile whose inner extent is K.
template <bool K_MAJOR, int X, int K> GK u64 gk_descriptor(u32 tile, u32 x, int step) {
  const u32 start = tile + (K_MAJOR ? x * 128 : x / 64 * K * 128), skipped = K_MAJOR ? step / 4 * X * 128 + step % 4 * 32 : step * 2048;
  return (u64)(64 | 1 << 30) << 32 | (start / 16 + (skipped / 16 | (K_MAJOR ? 1 : K * 8) << 16));
}
// These keep the compiler from moving any use of the registers across a fence or a wait.
template <int N> GK void gk_pin(f32* registers) { GK_UNROLL for (int i = 0; i < N; i++) asm volatile("" : "+f"(registers[i]) :: "memory"); }
template <int N> GK void gk_pin(u32* registers) { GK_UNROLL for (int i = 0; i < N; i++) asm volatile("" : "+r"(registers[i]) :: "memory"); }
GK void gk_begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
GK void gk_commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int LEFT> GK void gk_await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(LEFT) : "memory"); }
// For Ring<
struct __align__(64) TensorMap { u64 opaque[16]; };
// One lane of a warp. Unlike a test of the lane's number, it tells the assembler that what follows is uniform.
GK bool gk_is_elected() { u32 is; asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(is)); return is; }
GK void gk_await(u32 barrier, u32 parity) {
  asm volatile("{.reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;}" :: "r"(barrier), "r"(parity) : "memory");
}
// The number of the next block of the space. One is drawn after each block, so the last draw can reset the counter.
GK u64 gk_draw(u64* counter, u64 blocks) {
  if (gridDim.x == blocks) return blocks;
  const u64 drawn = atomicAdd(counter, 1);
  if (drawn == blocks - 1) *counter = 0;
  return gridDim.x + drawn;
}
// Stages that the producer fills and the consumers take, in turn. Each has a barrier for being full and one for being empty.
template <u32 STAGES, u32 BYTES> struct Ring {
  u32 start, barriers, next = 0, parity = 0, oldest = 0, taken = 0;
  __device__ u32 full() { return barriers + next * 16; }
  __device__ void advance() { parity ^= next == STAGES - 1, next = next == STAGES - 1 ? 0 : next + 1; }
  __device__ void initialise(u32 warps) {
    for (u32 stage = 0; stage < STAGES; stage++)
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; mbarrier.init.shared::cta.b64 [%0 + 8], %1;" :: "r"(barriers + 16 * stage), "r"(warps) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __device__ void begin_filling() {
    gk_await(full() + 8, parity ^ 1);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(full()), "n"(BYTES) : "memory");
  }
  // The map's third axis counts the matrix's offset in chunks. The copy engine gives zeros outside all three.
  template <int ROWS, int COLUMNS> __device__ void fetch(u32 to, const TensorMap* map, i64 offset, i64 rows, i64 columns, i64 top, i64 left) {
    const bool misses = rows == 0 || columns == 0 || top >= rows || top <= -ROWS || left >= columns || left <= -COLUMNS;
    const i32 x = misses ? 0 : left, y = misses ? -ROWS : top, z = offset >> 4;
    GK_UNROLL for (int panel = 0; panel < COLUMNS / 64; panel++)
      asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];"
        :: "r"(start + next * BYTES + to + panel * ROWS * 128), "l"(map), "r"(full()), "r"(x + 64 * panel), "r"(y), "r"(z) : "memory");
  }
  __device__ u32 take() {
    gk_await(full(), parity);
    const u32 stage = start + next * BYTES;
    advance(), taken++;
    return stage;
  }
  // Hands back the oldest stage that is taken, if there are more than `kept`.
  __device__ void release(u32 kept) {
    if (taken <= kept) return;
    if (threadIdx.x % 32 == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barriers + oldest * 16 + 8) : "memory");
    oldest = oldest == STAGES - 1 ? 0 : oldest + 1, taken--;
  }
  __device__ void send(u32 x, u32 y) {
    gk_await(full() + 8, parity ^ 1);
    asm volatile("st.shared.v2.u32 [%0], {%2, %3}; mbarrier.arrive.shared::cta.b64 _, [%1];" :: "r"(start + next * BYTES), "r"(full()), "r"(x), "r"(y) : "memory");
    advance();
  }
  // False once there are no more blocks.
  __device__ bool receive(u32& x, u32& y) {
    const u32 stage = take();
    x = y = 0;
    if (threadIdx.x % 32 == 0) asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];" : "=r"(x), "=r"(y) : "r"(stage) : "memory");
    x = __shfl_sync(~0u, x, 0), y = __shfl_sync(~0u, y, 0);
    release(0);
    return x != ~0u;
  }
};
// For gk_store_tile<
template <class T> struct __align__(2 * sizeof(T)) Pair { T first, second; };
// Where rows are aligned, each store fills whole sectors of 32 bytes. For halves, four lanes first trade their pairs.
template <class T, int C> GK void gk_store_tile(const T* fragment, char* matrix, u64 rows, u64 columns, i64 row_stride, i64 column_stride, u64 top, u64 left) {
  constexpr u32 RUN = sizeof(T) == 2 ? 8 : 2;
  const u32 quarter = threadIdx.x % 4;
  const u64 first_row = top + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, start = (u64)matrix + left * sizeof(T);
  const bool has_whole_runs = left < columns && ((columns - left) % RUN == 0 || columns - left >= 4 * C);
  if (has_whole_runs && column_stride == sizeof(T) && (start | row_stride) % (RUN * sizeof(T)) == 0) {
    // A thread's own accesses to its elements stay in order with the stores that other lanes make for it.
    __syncwarp();
    GK_UNROLL for (int r = 0; r < 2; r++) {
      const u64 i = first_row + 8 * r;
      const i32 width = (i < rows ? min(columns - left, (u64)4 * C) : 0) - quarter * RUN;
      T* row = (T*)(start + i * row_stride) + quarter * RUN;
      GK_UNROLL for (int c = 0; c < C; c += RUN) {
        const T* run = fragment + r * C + c;
        if constexpr (sizeof(T) == 2) {
          u32 w[4];
          GK_UNROLL for (int k = 0; k < 4; k++) w[k] = gk_pair(run[2 * k], run[2 * k + 1]);
          GK_UNROLL for (int bit = 1; bit <= 2; bit++) GK_UNROLL for (int low = 0; low < 4; low++) if (!(low & bit)) {
            const u32 traded = __shfl_xor_sync(~0u, quarter & bit ? w[low] : w[low + bit], bit);
            w[low] = quarter & bit ? traded : w[low], w[low + bit] = quarter & bit ? w[low + bit] : traded;
          }
          if (4 * c < width) *(uint4*)(row + 4 * c) = make_uint4(w[0], w[1], w[2], w[3]);
        } else if (4 * c < width) {
          *(Pair<T>*)(row + 4 * c) = {run[0], run[1]};
        }
      }
    }
    return __syncwarp();
  }
  // Only this copy is indexed at run time, so the fragment stays in registers.
  T copy[2 * C];
  GK_UNROLL for (int e = 0; e < 2 * C; e++) copy[e] = fragment[e];
#pragma unroll 4
  for (u32 e = 0; e < 2 * C; e++) {
    const u64 i = first_row + e / C * 8, j = left + e % C / 2 * 8 + quarter * 2 + e % 2;
    if (i < rows && j < columns) *(T*)(matrix + i * row_stride + j * column_stride) = copy[e];
  }
}
