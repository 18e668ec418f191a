// The plain CUDA C form of the workloads, with no index checks.
#define KERNEL extern "C" __global__ void
#define X (blockIdx.x * blockDim.x + threadIdx.x)
#define Y (blockIdx.y * blockDim.y + threadIdx.y)
typedef const float* __restrict__ In;
typedef float* __restrict__ Out;

KERNEL convolve(In a, Out b, int h, int w) {
  int i = Y + 3, j = X + 3;
  if (i >= h - 3 || j >= w - 3) return;
  float total = 0;
#pragma unroll
  for (int p = 0; p < 7; p++)
#pragma unroll
    for (int q = 0; q < 7; q++) total += (1 + 7 * p + q) / 1225.0f * a[(i + p - 3) * w + j + q - 3];
  b[i * w + j] = total;
}

KERNEL convolve_generic(In weights, int k, In a, Out b, int h, int w) {
  int i = Y + k / 2, j = X + k / 2;
  if (i >= h - k / 2 || j >= w - k / 2) return;
  float total = 0;
  for (int p = 0; p < k; p++)
    for (int q = 0; q < k; q++) total += weights[p * k + q] * a[(i + p - k / 2) * w + j + q - k / 2];
  b[i * w + j] = total;
}

KERNEL product(In a, In b, Out c, int n) {
  int i = Y, j = X;
  if (i >= n || j >= n) return;
  float total = 0;
  for (int p = 0; p < n; p++) total += a[i * n + p] * b[p * n + j];
  c[i * n + j] = total;
}

KERNEL mandelbrot(int limit, int* counts, int h, int w) {
  int i = Y, j = X;
  if (i >= h || j >= w) return;
  float cx = -2.0f + 3.0f * j / w, cy = -1.5f + 3.0f * i / h, x = 0, y = 0;
  int rounds = 0;
  while (rounds < limit && x * x + y * y <= 4.0f) {
    float next = x * x - y * y + cx;
    y = 2.0f * x * y + cy;
    x = next;
    rounds++;
  }
  counts[i * w + j] = rounds;
}

KERNEL pull(In position, In mass, Out acceleration, int n) {
  int i = X;
  if (i >= n) return;
  float x = position[3 * i], y = position[3 * i + 1], z = position[3 * i + 2], ax = 0, ay = 0, az = 0;
  for (int j = 0; j < n; j++) {
    float dx = position[3 * j] - x, dy = position[3 * j + 1] - y, dz = position[3 * j + 2] - z;
    float squared = dx * dx + dy * dy + dz * dz + 0.01f, weight = mass[j] / (squared * sqrtf(squared));
    ax += weight * dx, ay += weight * dy, az += weight * dz;
  }
  acceleration[3 * i] = ax, acceleration[3 * i + 1] = ay, acceleration[3 * i + 2] = az;
}

__device__ float normal_cdf(float x) { return 0.5f * (1.0f + erff(x * 0.70710678f)); }

KERNEL price(In spot, In strike, In years, float rate, float volatility, Out call, int n) {
  int i = X;
  if (i >= n) return;
  float spread = volatility * sqrtf(years[i]);
  float d1 = (logf(spot[i] / strike[i]) + (rate + 0.5f * volatility * volatility) * years[i]) / spread;
  call[i] = spot[i] * normal_cdf(d1) - strike[i] * expf(-rate * years[i]) * normal_cdf(d1 - spread);
}

KERNEL sparse_product(const int* __restrict__ starts, const int* __restrict__ columns, In values, In x, Out y, int rows) {
  int i = X;
  if (i >= rows) return;
  float total = 0;
  for (int k = starts[i], end = starts[i + 1]; k < end; k++) total += values[k] * x[columns[k]];
  y[i] = total;
}

KERNEL smooth_3d(In a, Out b, int d, int h, int w) {
  int i = blockIdx.z + 1, j = Y + 1, k = X + 1, at = (i * h + j) * w + k;
  if (i >= d - 1 || j >= h - 1 || k >= w - 1) return;
  b[at] = 0.4f * a[at] + 0.1f * (a[at - h * w] + a[at + h * w] + a[at - w] + a[at + w] + a[at - 1] + a[at + 1]);
}

struct Particle { float position[3], velocity[3], mass; };

KERNEL advance(float dt, const Particle* __restrict__ old, Particle* __restrict__ next, int n) {
  int i = X;
  if (i >= n) return;
  Particle p = old[i];
  p.velocity[2] -= dt * p.mass;
  for (int axis = 0; axis < 3; axis++) p.position[axis] += dt * p.velocity[axis];
  next[i] = p;
}

KERNEL blend(const double* __restrict__ x, const double* __restrict__ y, double* __restrict__ z, int n) {
  int i = X;
  if (i < n) z[i] = 0.25 * x[i] + 0.75 * y[i];
}

KERNEL look_up(In table, const int* __restrict__ index, Out found, int n) {
  int i = X;
  if (i < n) found[i] = table[index[i]];
}

KERNEL collatz(int* steps, int n) {
  int i = X, count = 0;
  if (i >= n) return;
  for (long long value = i + 1; value != 1; count++) value = value % 2 == 0 ? value / 2 : 3 * value + 1;
  steps[i] = count;
}

KERNEL row_sums(In a, Out totals, int h, int w) {
  int i = X;
  if (i >= h) return;
  float total = 0;
  for (int j = 0; j < w; j++) total += a[i * w + j];
  totals[i] = total;
}

KERNEL tint(In gain, In a, Out b, int n, int c) {
  int at = X;
  if (at < n * c) b[at] = gain[at % c] * a[at];
}
