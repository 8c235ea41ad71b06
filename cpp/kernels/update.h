// The feature transformer's update, in one pass that also clips and writes the integer copy.
#pragma once

#include <cstddef>
#include <cstdint>

namespace nnue {

// Step in backends/step.py has the formula.
struct Step {
  float rate, correction, epsilon, beta1, beta2, pnm, lookahead, decay;
};

// An array with its optimizer's state and numbers. The last two pointers may be null.
struct Trained {
  Step step;
  float *weight, *exp_avg, *exp_avg_sq, *previous_exp_avg, *slow;
};

// The gradient of the virtual rows, for an update elsewhere. The arrays are as in TableUpdate.
void add_up_groups(size_t groups, size_t rows, size_t width, const uint16_t* gradient,
                   const int32_t* unshared, float scale, float* out, int threads);

// Arrays that a table lacks are null.
template <class Integer>
struct TableUpdate {
  size_t groups, rows, width;
  const uint16_t* gradient;  // [group][row][width], bfloat16, for the integer weights
  Trained real;              // the same shape
  Trained shared;            // [row][width]: the virtual rows; without a state, they stay
  const int32_t* unshared;   // [group]: the one row that has no virtual row
  const float* by_king;      // [group][width]: more virtual rows, which are up to date already
  const uint8_t* live;       // [row]: the others are left alone
  Integer* table;            // round(scale * (real + virtual)), within the limit
  float scale, limit;

  void run(int threads) const;
};

}  // namespace nnue
