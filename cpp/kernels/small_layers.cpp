#include "kernels/small_layers.h"

#include <algorithm>
#include <cmath>

#include "kernels/simd.h"

namespace nnue {
namespace {

constexpr size_t kBlock = 64;          // positions that go through the layers together
constexpr size_t kTask = 16 * kBlock;  // positions

// One number for each position of a block, or the gradients of that many weights.
struct alignas(64) Lanes {
  float at[kBlock];
};

// out += the sum over k < count of factors[k * stride] * rows[k], in the first kWidth lanes.
template <size_t kWidth = kBlock>
void add_products(Lanes& out, const float* factors, size_t stride, const Lanes* rows,
                  size_t count) {
  constexpr size_t kVectors = kWidth / kFloats;
  Floats sums[kVectors];
  unrolled<kVectors>([&](size_t v) { sums[v] = reinterpret_cast<Floats*>(out.at)[v]; });
  for (size_t k = 0; k < count; ++k) {
    const auto* row = reinterpret_cast<const Floats*>(rows[k].at);
    for (size_t v = 0; v < kVectors; ++v) sums[v] += factors[k * stride] * row[v];
  }
  unrolled<kVectors>([&](size_t v) { reinterpret_cast<Floats*>(out.at)[v] = sums[v]; });
}

void activate(const HeadStage<float>& stage, Activation kind, bool rounded, const Lanes& sums,
              Lanes& values, Lanes& slopes) {
  const bool linear = kind == Activation::kCrelu, clipped = kind == Activation::kScrelu;
  const float unit = std::ldexp(1.f, linear ? -stage.shift : -stage.square_shift);
  const float ceiling = stage.ceiling, least = linear ? 0 : -1;
#pragma omp simd
  for (size_t p = 0; p < kBlock; ++p) {
    const float sum = clipped && sums.at[p] < 0 ? 0 : sums.at[p];
    const float exact = linear ? sum * unit : sum * sum * unit;
    const float x = rounded ? std::floor(exact) : exact;
    values.at[p] = x < least ? least : x > ceiling ? ceiling : x;
    slopes.at[p] = x <= least || x >= ceiling ? 0 : linear ? unit : 2 * sum * unit;
  }
}

struct Task {
  size_t stack, begin, end;
};

std::vector<Task> tasks_of(std::span<const int32_t> offsets) {
  std::vector<Task> tasks;
  for (size_t stack = 0; stack + 1 < offsets.size(); ++stack) {
    const auto end = size_t(offsets[stack + 1]);
    for (auto begin = size_t(offsets[stack]); begin < end; begin += kTask) {
      tasks.push_back({stack, begin, std::min(begin + kTask, end)});
    }
  }
  return tasks;
}

// One block on its way through the layers.
class Pass {
 public:
  explicit Pass(const SmallLayers& layers) : layers_(layers) {
    size_t activations = 0;
    for (const auto& stage : layers.stages) {
      activations += stage.neurons * stage.activations.size();
      ends_.push_back(activations);
    }
    values_.resize(activations), slopes_.resize(activations), d_values_.resize(activations);
  }

  // Returns the output layer's sums.
  const Lanes& forward(size_t stack, size_t begin, size_t count) {
    const size_t width = layers_.fc0_outputs;
    sums_.assign(width, {});
    for (size_t p = 0; p < count; ++p) {
      for (size_t o = 0; o < width; ++o) sums_[o].at[p] = layers_.fc0_sums[(begin + p) * width + o];
    }
    size_t next = 0;
    for (const auto& stage : layers_.stages) {
      for (const Activation kind : stage.activations) {
        for (size_t n = 0; n < stage.neurons; ++n, ++next) {
          activate(stage, kind, layers_.rounded, sums_[n], values_[next], slopes_[next]);
        }
      }
      sums_.resize(stage.outputs);
      const float* weights = stage.weights + stack * stage.inputs * stage.outputs;
      for (size_t o = 0; o < stage.outputs; ++o) {
        std::ranges::fill(sums_[o].at, stage.bias[stack * stage.outputs + o]);
        add_products(sums_[o], weights + o, stage.outputs, &values_[next - stage.inputs],
                     stage.inputs);
      }
    }
    return sums_[0];
  }

  // After forward(). Adds to `out`, which has the weights and then the bias of each stage from the
  // last to the first, and returns the gradients of fc0's sums.
  const Lanes* backward(size_t stack, const Lanes& d_output, float* out) {
    std::ranges::fill(d_values_, Lanes{});
    std::vector<Lanes>& d_sums = sums_;
    d_sums[0] = d_output;
    for (size_t s = layers_.stages.size(); s--;) {
      const HeadStage<float>& stage = layers_.stages[s];
      const float* weights = stage.weights + stack * stage.inputs * stage.outputs;
      const size_t first = ends_[s] - stage.inputs;
      for (size_t i = 0; i < stage.inputs; ++i) {
        add_products(d_values_[first + i], weights + i * stage.outputs, 1, d_sums.data(),
                     stage.outputs);
      }
      add_weight_gradients(&values_[first], stage.inputs, d_sums, out);
      out += (stage.inputs + 1) * stage.outputs;

      d_sums.assign(s ? stage.neurons : layers_.fc0_outputs, {});
      const size_t own = stage.neurons * stage.activations.size();
      for (size_t i = 0; i < own; ++i) {
        const size_t at = ends_[s] - own + i;
        float* sum = d_sums[i % stage.neurons].at;
#pragma omp simd
        for (size_t p = 0; p < kBlock; ++p) sum[p] += d_values_[at].at[p] * slopes_[at].at[p];
      }
    }
    return d_sums.data();
  }

 private:
  // To [input][output], in which the bias is one more input that is always 1.
  void add_weight_gradients(const Lanes* x, size_t inputs, const std::vector<Lanes>& d_sums,
                            float* out) {
    constexpr size_t kWidth = 32;  // inputs at a time
    for (size_t first = 0; first <= inputs; first += kWidth) {
      const size_t count = std::min(kWidth, inputs + 1 - first);
      for (size_t i = 0; i < count; ++i) {
        const bool bias = first + i == inputs;
        for (size_t p = 0; p < kBlock; ++p) by_position_[p].at[i] = bias ? 1 : x[first + i].at[p];
      }
      for (size_t o = 0; o < d_sums.size(); ++o) {
        Lanes sums;
        std::fill_n(sums.at, kWidth, 0.f);
        add_products<kWidth>(sums, d_sums[o].at, 1, by_position_, kBlock);
        for (size_t i = 0; i < count; ++i) out[(first + i) * d_sums.size() + o] += sums.at[i];
      }
    }
  }

  const SmallLayers& layers_;
  std::vector<size_t> ends_;                       // of each stage's activations
  std::vector<Lanes> values_, slopes_, d_values_;  // of all activations
  std::vector<Lanes> sums_;                        // of the latest layer
  Lanes by_position_[kBlock] = {};
};

// Calls body(pass, task's number, first position, count) for each block, a task's blocks in order.
template <class Body>
void for_each_block(const SmallLayers& layers, const std::vector<Task>& tasks, Body&& body) {
#pragma omp parallel num_threads(layers.threads)
  {
    Pass pass(layers);
#pragma omp for schedule(dynamic)
    for (size_t t = 0; t < tasks.size(); ++t) {
      for (size_t begin = tasks[t].begin; begin < tasks[t].end; begin += kBlock) {
        body(pass, t, begin, std::min(kBlock, tasks[t].end - begin));
      }
    }
  }
}

}  // namespace

void SmallLayers::forward(float* output) const {
  const std::vector<Task> tasks = tasks_of(stack_offsets);
  for_each_block(*this, tasks, [&](Pass& pass, size_t t, size_t begin, size_t count) {
    std::copy_n(pass.forward(tasks[t].stack, begin, count).at, count, output + begin);
  });
}

void SmallLayers::backward(const float* d_output, float* d_fc0_sums,
                           const std::vector<Gradients>& out) const {
  const std::vector<Task> tasks = tasks_of(stack_offsets);
  size_t size = 0;
  for (const auto& stage : stages) size += (stage.inputs + 1) * stage.outputs;
  std::vector<float> of_tasks(tasks.size() * size);
  for_each_block(*this, tasks, [&](Pass& pass, size_t t, size_t begin, size_t count) {
    Lanes incoming = {};
    std::copy_n(d_output + begin, count, incoming.at);
    pass.forward(tasks[t].stack, begin, count);
    const Lanes* d_sums = pass.backward(tasks[t].stack, incoming, &of_tasks[t * size]);
    for (size_t p = 0; p < count; ++p) {
      float* row = d_fc0_sums + (begin + p) * fc0_outputs;
      for (size_t o = 0; o < fc0_outputs; ++o) row[o] = d_sums[o].at[p];
    }
  });

  const size_t stacks = stack_offsets.size() - 1;
  for (size_t s = 0; s < stages.size(); ++s) {
    std::fill_n(out[s].weights, stacks * stages[s].inputs * stages[s].outputs, 0.f);
    std::fill_n(out[s].bias, stacks * stages[s].outputs, 0.f);
  }
  const float* part = of_tasks.data();
  for (const Task& task : tasks) {
    for (size_t s = stages.size(); s--;) {
      const size_t outputs = stages[s].outputs, weights = stages[s].inputs * outputs;
      for (size_t i = 0; i < weights; ++i) out[s].weights[task.stack * weights + i] += *part++;
      for (size_t o = 0; o < outputs; ++o) out[s].bias[task.stack * outputs + o] += *part++;
    }
  }
}

}  // namespace nnue
