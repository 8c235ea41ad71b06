// The layers after fc0, exactly as an engine computes them. architecture/head.py has the formula.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace nnue {

enum class Activation { kCrelu, kSquare, kScrelu };

// What happens to one layer's sums, and the layer that reads the result. T is int32_t or float.
template <class T>
struct HeadStage {
  size_t neurons;
  std::vector<Activation> activations;
  int shift, square_shift;
  T ceiling;
  size_t inputs, outputs;  // of the next layer, whose inputs are the latest so many activations
  const T* weights;        // [stack][input][output]
  const T* bias;           // [stack][output]
};

// From fc0's sums [position][fc0_outputs] to the output layer's. Positions are sorted by stack.
template <class T>
void run_head(const std::vector<HeadStage<T>>& stages, const T* sums, size_t fc0_outputs,
              const int32_t* stack_offsets, size_t stacks, T* out, int threads);

}  // namespace nnue
