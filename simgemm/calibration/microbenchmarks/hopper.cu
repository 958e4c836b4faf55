// Measures one mechanism of a Hopper card at a time, and prints one JSON object on each line.
#include <cuda.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call)                                                        \
  if (int status = (call)) {                                               \
    fprintf(stderr, "line %d: CUDA error %d\n", __LINE__, status);         \
    exit(1);                                                               \
  }

constexpr size_t MIB = 1 << 20, POOL_BYTES = 2048 * MIB, FLUSH_BYTES = 256 * MIB;
constexpr int SMEM_BYTES = 225 * 1024, MAX_DEPTH = 32, REPEATS = 5;

struct Stamp { long long cycles, start_ns, end_ns, sm; };

// Blocks walk along the rows of a matrix, one box at a time, as a GEMM's loads do.
struct Stream {
  int blocks = 1, box_rows = 128, box_bytes = 128, depth = 8, boxes = 256;
  int row_bytes = 8192;   // the walk wraps round after this many
  int pitch_bytes = 8192;
  int sharers = 1;        // consecutive blocks that read the same rows
  int panels = 1 << 20;   // distinct sets of rows, after which blocks start over
  int inside_rows = 0;    // if set, the matrix ends after this many rows
  int only_sms = 0;       // if set, only SMs with lower numbers take part
  bool cold = false, store = false;
};

__device__ long long now_ns() {
  long long ns;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(ns));
  return ns;
}

__global__ void stream_boxes(const __grid_constant__ CUtensorMap map, Stream s, Stamp* stamps) {
  extern __shared__ __align__(1024) char slots[];
  __shared__ uint64_t barriers[MAX_DEPTH];
  unsigned sm, slot0 = (__cvta_generic_to_shared(slots) + 1023) & ~1023u;
  unsigned barrier0 = __cvta_generic_to_shared(barriers);
  asm volatile("mov.u32 %0, %smid;" : "=r"(sm));
  stamps[blockIdx.x].cycles = 0;
  if (s.only_sms && sm >= s.only_sms) return;
  for (int i = 0; i < s.depth; i++) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier0 + 8 * i));
  asm volatile("fence.proxy.async;");
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
  __nanosleep(2000);
  int row = (s.only_sms ? sm : blockIdx.x) / s.sharers % s.panels * s.box_rows;
  int bytes = s.box_rows * s.box_bytes, column = 0, slot = 0, parity = 1;
  long long start_ns = now_ns(), start = clock64();
  for (int box = 0; box < s.boxes + s.depth; box++) {
    unsigned barrier = barrier0 + 8 * slot, address = slot0 + slot * bytes;
    if (box >= s.depth && !s.store)
      asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }"
                   ::"r"(barrier), "r"(parity));
    if (box < s.boxes && s.store) {
      asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                   ::"l"(&map), "r"(column), "r"(row), "r"(address));
    } else if (box < s.boxes) {
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes));
      asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                   " [%0], [%1, {%2, %3}], [%4];" ::"r"(address), "l"(&map), "r"(column), "r"(row), "r"(barrier));
    }
    column = column + s.box_bytes < s.row_bytes ? column + s.box_bytes : 0;
    if (++slot == s.depth) slot = 0, parity ^= 1;
  }
  if (s.store) asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
  stamps[blockIdx.x] = {clock64() - start, start_ns, now_ns(), sm};
}

__global__ void fill(unsigned* words, size_t count) {
  for (size_t i = blockIdx.x * 256ul + threadIdx.x; i < count; i += gridDim.x * 256ul) {
    unsigned x = i * 2654435761u;
    words[i] = (x ^ x >> 15) * 2246822519u;
  }
}

__global__ void read_all(const uint4* words, size_t count, unsigned* sink) {
  unsigned sum = 0;
  for (size_t i = blockIdx.x * 256ul + threadIdx.x; i < count; i += gridDim.x * 256ul) sum += words[i].x;
  if (sum == 12345) *sink = sum;
}

static char *pool, *flush;
static Stamp* stamps;
static int sms;
static decltype(&cuTensorMapEncodeTiled) encode;

static void measure(const char* name, Stream s) {
  int panels = std::min((s.blocks + s.sharers - 1) / s.sharers, s.panels);
  cuuint64_t extents[] = {cuuint64_t(s.row_bytes), cuuint64_t(s.inside_rows ? s.inside_rows : panels * s.box_rows)};
  cuuint64_t pitch = s.pitch_bytes;
  cuuint32_t box[] = {cuuint32_t(s.box_bytes), cuuint32_t(s.box_rows)}, steps[] = {1, 1};
  s.depth = std::min(s.depth, (SMEM_BYTES - 1024) / (s.box_rows * s.box_bytes));
  CUtensorMap map;
  CHECK(encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, pool, extents, &pitch, box, steps,
               CU_TENSOR_MAP_INTERLEAVE_NONE,
               s.box_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B
               : s.box_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B,
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  std::vector<double> cycles, spans;
  std::vector<Stamp> host(s.blocks);
  int active = 0;
  for (int repeat = 0; repeat <= REPEATS; repeat++) {
    if (s.cold) read_all<<<1024, 256>>>((uint4*)flush, FLUSH_BYTES / 16, (unsigned*)stamps);
    stream_boxes<<<s.blocks, 1, SMEM_BYTES>>>(map, s, stamps);
    CHECK(cudaGetLastError());
    CHECK(cudaMemcpy(host.data(), stamps, s.blocks * sizeof(Stamp), cudaMemcpyDeviceToHost));
    long long first = INT64_MAX, last = 0, total = 0;
    active = 0;
    for (const Stamp& stamp : host)
      if (stamp.cycles)
        first = std::min(first, stamp.start_ns), last = std::max(last, stamp.end_ns), total += stamp.cycles, active++;
    if (repeat) cycles.push_back(double(total) / active), spans.push_back(last - first);
  }
  std::sort(cycles.begin(), cycles.end());
  std::sort(spans.begin(), spans.end());
  printf("{\"test\": \"%s\", \"blocks\": %d, \"box_rows\": %d, \"box_bytes\": %d, \"depth\": %d, \"boxes\": %d, "
         "\"row_bytes\": %d, \"pitch_bytes\": %d, \"sharers\": %d, \"panels\": %d, \"inside_rows\": %d, "
         "\"cold\": %d, \"cycles_per_box\": %.1f, \"gb_per_s\": %.1f}\n",
         name, active, s.box_rows, s.box_bytes, s.depth, s.boxes, s.row_bytes, s.pitch_bytes, s.sharers, panels,
         s.inside_rows, s.cold, cycles[REPEATS / 2] / s.boxes,
         double(active) * s.boxes * s.box_rows * s.box_bytes / spans[REPEATS / 2]);
}

static void one_sm() {
  for (bool cold : {false, true})
    for (int rows : {1, 8, 32, 64, 128, 256})
      for (int bytes : {64, 128})
        measure("latency", {.box_rows = rows, .box_bytes = bytes, .depth = 1, .boxes = 64, .cold = cold});
  for (int blocks : {1, sms}) {
    for (int bytes : {32, 64, 128})
      for (int pitch : {1024, 1024 + 64, 1024 + 32, 1024 + 16, 8192, 32768})
        measure("pitch", {.blocks = blocks, .box_bytes = bytes, .depth = 16, .row_bytes = 1024, .pitch_bytes = pitch});
    for (int rows : {8, 32, 64, 256})
      measure("box", {.blocks = blocks, .box_rows = rows, .depth = 32, .row_bytes = 512, .pitch_bytes = 512});
    for (int bytes : {64, 128})
      for (int inside : {1, 8, 16, 32, 63, 64})
        measure("outside", {.blocks = blocks, .box_rows = 64, .box_bytes = bytes, .depth = 16, .panels = 1,
                            .inside_rows = inside});
  }
}

static void many_sms() {
  Stream warm{.blocks = sms, .depth = 12, .row_bytes = 512, .pitch_bytes = 512};
  for (int count : {2, 4, 8, 16, 32, 48, 64, 96, sms}) {
    Stream spread = warm, packed = warm;
    spread.blocks = packed.only_sms = count;
    measure("l2_spread", spread);
    measure("l2_packed", packed);
  }
  for (int bytes : {64, 128})
    for (int sharers : {1, 2, 4, 8, 16, 33, sms}) {
      Stream neighbours = warm, strided = warm;
      neighbours.box_bytes = strided.box_bytes = bytes;
      neighbours.sharers = sharers;
      strided.panels = sms / sharers;
      neighbours.row_bytes = neighbours.pitch_bytes = strided.row_bytes = strided.pitch_bytes = 512 * sharers;
      measure("l2_shared_neighbours", neighbours);
      measure("l2_shared_strided", strided);
    }
  for (int sharers : {1, 4})
    for (int row = 512; row <= 4608; row += 256)
      measure("l2_capacity", {.blocks = sms, .depth = 12, .boxes = row * sharers / 32, .row_bytes = row * sharers,
                              .pitch_bytes = row * sharers, .sharers = sharers});
}

static void main_memory() {
  for (int bytes : {64, 128}) {
    for (int blocks : {1, 16, 32, 64, 128})
      for (int depth : {1, 2, 4, 12})
        measure("dram", {.blocks = blocks, .box_bytes = bytes, .depth = depth, .boxes = 16384 / bytes,
                         .row_bytes = 16384, .pitch_bytes = 16384, .cold = true});
    for (int pitch : {256, 1024, 2048, 4096, 8192, 8192 + 32, 8192 + 16, 28672, 65536})
      measure("dram_pitch", {.blocks = sms, .box_bytes = bytes, .depth = 12, .boxes = pitch / bytes,
                             .row_bytes = pitch, .pitch_bytes = pitch, .cold = true});
  }
  for (int sharers : {2, 4, 8, 33})
    for (int depth : {1, 2, 12})
      measure("dram_shared", {.blocks = sms, .depth = depth, .boxes = 128, .row_bytes = 16384,
                              .pitch_bytes = 16384, .sharers = sharers, .cold = true});
  for (int blocks : {1, 2, 16, 64, sms})
    for (int boxes : {1, 2, 8, 64})
      for (int pitch : {8192, 8192 + 32, 8192 + 16})
        measure("store", {.blocks = blocks, .boxes = boxes, .pitch_bytes = pitch, .cold = true, .store = true});
}

static void clusters() {
  for (unsigned size : {1, 2, 4, 8}) {
    cudaLaunchAttribute attribute{.id = cudaLaunchAttributeClusterDimension};
    attribute.val.clusterDim = {size, 1, 1};
    cudaLaunchConfig_t launch{.gridDim = size * 256, .blockDim = 32, .dynamicSmemBytes = SMEM_BYTES,
                              .attrs = &attribute, .numAttrs = 1};
    int count;
    CHECK(cudaOccupancyMaxActiveClusters(&count, stream_boxes, &launch));
    printf("{\"test\": \"clusters\", \"size\": %u, \"sms\": %u}\n", size, count * size);
  }
}

int main() {
  int l2_bytes;
  CHECK(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
  CHECK(cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, 0));
  printf("{\"test\": \"device\", \"sms\": %d, \"l2_bytes\": %d}\n", sms, l2_bytes);
  CHECK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&encode, 12000, cudaEnableDefault));
  CHECK(cudaMalloc(&pool, POOL_BYTES + FLUSH_BYTES));
  CHECK(cudaMalloc(&stamps, 1024 * sizeof(Stamp)));
  flush = pool + POOL_BYTES;
  fill<<<1024, 256>>>((unsigned*)pool, (POOL_BYTES + FLUSH_BYTES) / 4);
  CHECK(cudaFuncSetAttribute(stream_boxes, cudaFuncAttributeMaxDynamicSharedMemorySize, SMEM_BYTES));
  clusters();
  one_sm();
  many_sms();
  main_memory();
}
