// The layers after fc0 in training, as NNUE.dense_layers in model.py has them. Numbers are floats
// in the engine's units, and gradients pass through each rounding unchanged.
//
// A task is a stretch of one stack's positions, so results do not depend on the number of threads.
#pragma once

#include <span>

#include "kernels/head.h"

namespace nnue {

struct SmallLayers {
  // Of one stage, in the shapes of its weights and bias.
  struct Gradients {
    float *weights, *bias;
  };

  std::vector<HeadStage<float>> stages;
  bool rounded;           // whether activations are rounded down
  const float* fc0_sums;  // [position][fc0_outputs], sorted by stack
  size_t fc0_outputs;
  std::span<const int32_t> stack_offsets;
  int threads;

  // Writes the output layer's sum for each position.
  void forward(float* output) const;

  // Overwrites `d_fc0_sums` and `out`. It repeats the forward pass, and so keeps no activations.
  void backward(const float* d_output, float* d_fc0_sums, const std::vector<Gradients>& out) const;
};

}  // namespace nnue
