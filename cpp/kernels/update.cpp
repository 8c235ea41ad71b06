#include "kernels/update.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/simd.h"

namespace nnue {
namespace {

// The moments of a row that is never active decay into denormal numbers, which are very slow.
inline float flush(float x) { return std::abs(x) < 1e-30f ? 0 : x; }

inline float clamp(float x, float low, float high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

// Adding 1.5 * 2^23 leaves the nearest integer, ties to even, in the low bits.
inline int32_t rounded_bits(float x) { return std::bit_cast<int32_t>(x + 12582912.f); }

template <bool kPnm, bool kLookahead>
[[gnu::always_inline]] inline float advance(const Trained& t, size_t i, float g) {
  const Step& s = t.step;
  const float latest = t.exp_avg[i], continued = kPnm ? t.previous_exp_avg[i] : latest;
  float momentum = t.exp_avg[i] = flush(s.beta1 * continued + (1 - s.beta1) * g);
  if constexpr (kPnm) {
    t.previous_exp_avg[i] = latest;
    momentum += s.pnm * (momentum - latest);
  }
  const float square = t.exp_avg_sq[i] = flush(s.beta2 * t.exp_avg_sq[i] + (1 - s.beta2) * g * g);
  const float moved = t.weight[i] * (1 - s.decay) -
                      s.rate * momentum / (std::sqrt(square) * s.correction + s.epsilon);
  if constexpr (kLookahead) return t.slow[i] += s.lookahead * (moved - t.slow[i]);
  return moved;
}

// Adds to `sum` the gradients of one feature's rows, in all groups that share its virtual row.
void add_groups(size_t groups, size_t rows, size_t width, const uint16_t* gradient,
                const int32_t* unshared, size_t feature, float* sum) {
  for (size_t group = 0; group < groups; ++group) {
    if (size_t(unshared[group]) == feature) continue;
    const uint16_t* g = gradient + (group * rows + feature) * width;
#pragma omp simd
    for (size_t j = 0; j < width; ++j) sum[j] += from_bfloat(g[j]);
  }
}

template <bool kPnm, bool kLookahead, class Integer>
void update_feature(const TableUpdate<Integer> u, size_t feature) {
  thread_local std::vector<float> scratch;
  scratch.assign(2 * u.width, 0);
  float* const sum = scratch.data();
  const float* const zeros = sum + u.width;
  const auto start = [&](size_t group) { return (group * u.rows + feature) * u.width; };
  const auto shares = [&](size_t group) {
    return u.shared.weight && size_t(u.unshared[group]) != feature;
  };

  if (u.shared.exp_avg) {
    add_groups(u.groups, u.rows, u.width, u.gradient, u.unshared, feature, sum);
#pragma omp simd
    for (size_t j = 0; j < u.width; ++j) {
      const size_t i = feature * u.width + j;
      u.shared.weight[i] = advance<kPnm, kLookahead>(u.shared, i, sum[j] * u.scale);
    }
  }
  const float bound = u.limit / u.scale;
  for (size_t group = 0; group < u.groups; ++group) {
    const float* shared = shares(group) ? u.shared.weight + feature * u.width : zeros;
    if (u.by_king) {
      for (size_t j = 0; j < u.width; ++j) sum[j] = shared[j] + u.by_king[group * u.width + j];
      shared = sum;
    }
    const size_t row = start(group);
#pragma omp simd
    for (size_t j = 0; j < u.width; ++j) {
      const float moved =
          advance<kPnm, kLookahead>(u.real, row + j, from_bfloat(u.gradient[row + j]) * u.scale);
      const float weight = clamp(moved, -bound - shared[j], bound - shared[j]);
      u.real.weight[row + j] = weight;
      u.table[row + j] = Integer(rounded_bits((weight + shared[j]) * u.scale));
    }
  }
}

}  // namespace

void add_up_groups(size_t groups, size_t rows, size_t width, const uint16_t* gradient,
                   const int32_t* unshared, float scale, float* out, int threads) {
#pragma omp parallel for num_threads(threads)
  for (size_t feature = 0; feature < rows; ++feature) {
    float* sum = out + feature * width;
    std::fill_n(sum, width, 0.f);
    add_groups(groups, rows, width, gradient, unshared, feature, sum);
    for (size_t j = 0; j < width; ++j) sum[j] *= scale;
  }
}

template <class Integer>
void TableUpdate<Integer>::run(int threads) const {
  const bool lookahead = real.step.lookahead > 0;
  auto* update =
      lookahead ? update_feature<false, true, Integer> : update_feature<false, false, Integer>;
  if (real.previous_exp_avg) {
    update = lookahead ? update_feature<true, true, Integer> : update_feature<true, false, Integer>;
  }
#pragma omp parallel for num_threads(threads) schedule(dynamic, 256 / groups)
  for (size_t feature = 0; feature < rows; ++feature) {
    if (live && !live[feature]) continue;
    update(*this, feature);
  }
}

template struct TableUpdate<int16_t>;
template struct TableUpdate<int8_t>;

}  // namespace nnue
