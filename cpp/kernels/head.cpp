#include "kernels/head.h"

#include <algorithm>
#include <type_traits>

namespace nnue {
namespace {

void activate(const HeadStage<float>& stage, Activation kind, const float* sums, float* out) {
  for (size_t i = 0; i < stage.neurons; ++i) {
    const float clipped = std::clamp(sums[i], 0.f, stage.ceiling);
    const float x = kind == Activation::kSquare ? sums[i] : clipped;
    out[i] = kind == Activation::kCrelu ? clipped : std::min(x * x, stage.ceiling);
  }
}

void activate(const HeadStage<int32_t>& stage, Activation kind, const int32_t* sums,
              int32_t* __restrict out) {
  const size_t neurons = stage.neurons;
  const int32_t ceiling = stage.ceiling;
  if (kind == Activation::kCrelu) {
    const int right = std::max(stage.shift, 0), left = std::max(-stage.shift, 0);
    for (size_t i = 0; i < neurons; ++i) {
      out[i] = std::min(std::clamp(sums[i] >> right, 0, ceiling) << left, ceiling);
    }
    return;
  }
  const int64_t least = kind == Activation::kScrelu ? 0 : INT32_MIN;
  const int shift = stage.square_shift;
  for (size_t i = 0; i < neurons; ++i) {
    const int64_t sum = std::max<int64_t>(sums[i], least);
    out[i] = int32_t(std::min<int64_t>(sum * sum >> shift, ceiling));
  }
}

// Integers wrap round, as in an engine. A block of outputs is summed at a time, in registers.
template <class T>
void dense(const T* x, size_t inputs, const T* transposed, const T* bias, size_t outputs, T* out) {
  using Sum = std::conditional_t<std::is_integral_v<T>, uint32_t, T>;
  constexpr size_t kBlock = 32;
  size_t o = 0;
  for (; o + kBlock <= outputs; o += kBlock) {
    Sum sums[kBlock] = {};
    for (size_t i = 0; i < inputs; ++i) {
#pragma omp simd
      for (size_t j = 0; j < kBlock; ++j)
        sums[j] += Sum(x[i]) * Sum(transposed[i * outputs + o + j]);
    }
    for (size_t j = 0; j < kBlock; ++j) out[o + j] = T(sums[j] + Sum(bias[o + j]));
  }
  for (; o < outputs; ++o) {
    Sum sum = 0;
    for (size_t i = 0; i < inputs; ++i) sum += Sum(x[i]) * Sum(transposed[i * outputs + o]);
    out[o] = T(sum + Sum(bias[o]));
  }
}

}  // namespace

template <class T>
void run_head(const std::vector<HeadStage<T>>& stages, const T* sums, size_t fc0_outputs,
              const int32_t* stack_offsets, size_t stacks, T* out, int threads) {
  size_t room = 0;
  for (const auto& stage : stages) room += stage.neurons * stage.activations.size() + stage.outputs;
#pragma omp parallel num_threads(threads)
  {
    std::vector<T> activations(room), next(room);
    for (size_t stack = 0; stack < stacks; ++stack) {
#pragma omp for schedule(static) nowait
      for (int32_t position = stack_offsets[stack]; position < stack_offsets[stack + 1];
           ++position) {
        const T* y = sums + size_t(position) * fc0_outputs;
        T* end = activations.data();
        for (const auto& stage : stages) {
          for (const Activation kind : stage.activations) {
            activate(stage, kind, y, end);
            end += stage.neurons;
          }
          dense(end - stage.inputs, stage.inputs,
                stage.weights + stack * stage.inputs * stage.outputs,
                stage.bias + stack * stage.outputs, stage.outputs, next.data());
          y = next.data();
        }
        out[position] = y[0];
      }
    }
  }
}

template void run_head(const std::vector<HeadStage<int32_t>>&, const int32_t*, size_t,
                       const int32_t*, size_t, int32_t*, int);
template void run_head(const std::vector<HeadStage<float>>&, const float*, size_t, const int32_t*,
                       size_t, float*, int);

}  // namespace nnue
