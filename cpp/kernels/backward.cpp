#include <algorithm>

#include "kernels/wide_layers.h"

namespace nnue {

void WideLayers::backward(const Batch& batch, const float* dy, const float* dpsqt,
                          const Gradients& out) {
  dy_.resize(batch.size * outputs_);
  for (size_t i = 0; i < batch.size; ++i) {
    std::copy_n(dy + i * shape.outputs, shape.outputs, dy_.data() + i * outputs_);
  }
  const size_t groups = features.pieces.groups, listed = features.live.size();
#pragma omp parallel num_threads(threads_)
  {
    if (out.listed) {
#pragma omp single nowait
      sort_listed(batch);
    }
    if (out.listed_psqt) {
#pragma omp single nowait
      listed_psqt_gradient(batch, dpsqt, out.listed_psqt);
    }
#pragma omp for schedule(dynamic) nowait
    for (size_t task = 0; task < groups * tiles_; ++task) {
      const size_t group = largest_first_[task / tiles_];
      if (shape.shift) {
        ft_gradient<1, false>(batch, group, task % tiles_, out);
      } else if (shape.squared) {
        ft_gradient<2, true>(batch, group, task % tiles_, out);
      } else {
        ft_gradient<2, false>(batch, group, task % tiles_, out);
      }
    }
#pragma omp for schedule(dynamic) nowait
    for (size_t task = 0; task < stacks_ * 2 * runs_ * tiles_; ++task) {
      const size_t run = task / tiles_;
      fc0_gradient(batch, run / (2 * runs_), run % (2 * runs_), task % tiles_, out.fc0);
    }
#pragma omp for schedule(dynamic)
    for (size_t task = 0; task < (out.psqt ? groups : 0); ++task) {
      psqt_gradient(batch, dpsqt, largest_first_[task], out.psqt);
    }
    // Tile by tile, so that all threads read one tile's gradients from the shared cache.
    constexpr size_t kRows = 512;
    const size_t stretches = (listed + kRows - 1) / kRows;
#pragma omp for schedule(dynamic) nowait
    for (size_t task = 0; task < tiles_ * stretches; ++task) {
      const size_t begin = task % stretches * kRows;
      listed_gradient(task / stretches, begin, std::min(begin + kRows, listed), out.listed);
    }
  }
}

template <size_t kRuns, bool kSquared>
void WideLayers::ft_gradient(const Batch& batch, size_t group, size_t tile, const Gradients& out) {
  thread_local std::vector<Row<float>> scratch(kTileRows);  // zero between calls
  Row<float>* const sums = scratch.data();
  Row<float> bias = {};
  alignas(64) float weights[kRuns][kMostOutputs][kRun];
  const float unit = 1 / float(1 << shape.shift);
  const auto open = uint32_t(shape.ceiling - 1);  // the clamp lets gradients through from 1 to this
  const size_t outputs = outputs_;
  int loaded = -1;

  const int32_t end = batch.group_offsets[group + 1];
  for (int32_t p = batch.group_offsets[group]; p < end; ++p) {
    const Owner owner = owners_[size_t(p)];
    const float* coming =
        &dy_[size_t(owners_[size_t(std::min(p + 4, end - 1))].position) * outputs];
    __builtin_prefetch(coming);
    __builtin_prefetch(coming + outputs - 1);
    if (const int wanted = 2 * owner.stack + owner.side; wanted != loaded) {
      loaded = wanted;
      for (size_t run = 0; run < kRuns; ++run) {
        for (size_t o = 0; o < shape.outputs; ++o) {
          const int16_t* w = &fc0_[(owner.stack * outputs + o) * padded_inputs() +
                                   ((owner.side * kRuns + run) * tiles_ + tile) * kRun];
          for (size_t j = 0; j < kRun; ++j) weights[run][o][j] = float(w[j]) * unit;
        }
      }
    }

    alignas(64) float dx[kRuns * kRun];
    const float* d = &dy_[size_t(owner.position) * outputs];
    for (size_t run = 0; run < kRuns; ++run) {
      Floats products[kRun / kFloats];
      unrolled<kRun / kFloats>([&](size_t v) { products[v] = Floats{}; });
      for (size_t o = 0; o < shape.outputs; ++o) {
        const auto* w = reinterpret_cast<const Floats*>(weights[run][o]);
        for (size_t v = 0; v < kRun / kFloats; ++v) products[v] += d[o] * w[v];
      }
      unrolled<kRun / kFloats>(
          [&](size_t v) { reinterpret_cast<Floats*>(dx + run * kRun)[v] = products[v]; });
    }
    const uint8_t* a = activations_[cell(tile, p)].values;
    const uint8_t* upper = high_bytes(cell(tile, p));
    Row<float> gradient;
#pragma omp simd
    for (size_t j = 0; j < kRun; ++j) {
      int32_t low = a[j], high = a[j + kRun];
      int32_t by_low = 1, by_high = 1;  // the slopes of the activation
      if constexpr (kRuns == 1) by_low = high, by_high = low;
      if constexpr (kSquared) {
        low += 256 * upper[j], high += 256 * upper[j + kRun];
        by_low = 2 * low, by_high = 2 * high;
      }
      by_low &= -int32_t(uint32_t(low - 1) < open);
      by_high &= -int32_t(uint32_t(high - 1) < open);
      gradient.values[j] = dx[j] * float(by_low);
      gradient.values[j + kRun] = dx[j + (kRuns - 1) * kRun] * float(by_high);
    }
    if (out.listed) {
      uint16_t* to = listed_sums_[cell(tile, p)].values;
#pragma omp simd
      for (size_t j = 0; j < kTile; ++j) to[j] = to_bfloat(gradient.values[j]);
    }

    constexpr size_t kHeld = 8;
    const uint16_t* active = pieces_[size_t(p)].rows;
    for (size_t at = 0; at < kTile; at += kHeld * kFloats) {
      Floats held[kHeld];
      for (size_t v = 0; v < kHeld; ++v) held[v] = load<Floats>(gradient.values + at + v * kFloats);
      for (size_t v = 0; v < kHeld; ++v) reinterpret_cast<Floats*>(bias.values + at)[v] += held[v];
      for (unsigned i = 0; i < owner.length; ++i) {
        auto* row = reinterpret_cast<Floats*>(sums[active[i]].values + at);
        for (size_t v = 0; v < kHeld; ++v) row[v] += held[v];
      }
    }
  }

  const size_t width = shape.width, group_rows = features.pieces.group_rows();
  store_gradient(bias.values, tile, out.bias + group * width);
  for (size_t row = 0; row < group_rows; ++row) {
    store_gradient(sums[row].values, tile, out.ft + (group * group_rows + row) * width);
    unrolled<kTile / kFloats>(
        [&](size_t v) { reinterpret_cast<Floats*>(sums[row].values)[v] = Floats{}; });
  }
  std::fill(sums + kMostGroupRows, sums + kTileRows, Row<float>{});
}

void WideLayers::fc0_gradient(const Batch& batch, size_t stack, size_t run, size_t tile,
                              float* out) const {
  constexpr size_t kPositions = 64, kHeldOutputs = 4, kHeldVectors = kVectorBytes == 64 ? 4 : 2;
  alignas(64) float sums[kMostOutputs][kRun] = {}, x[kPositions][kRun];
  const size_t side = run >= runs_, outputs = outputs_;
  const auto end = size_t(batch.stack_offsets[stack + 1]);
  for (auto start = size_t(batch.stack_offsets[stack]); start < end; start += kPositions) {
    const size_t length = std::min(kPositions, end - start);
    for (size_t i = 0; i < length; ++i) {
      const size_t coming = std::min(start + i + kPositions, end - 1);
      const uint8_t* next = activations_[cell(tile, batch.perspectives[2 * coming + side])].values;
      __builtin_prefetch(next);
      __builtin_prefetch(next + kRun);
      inputs_of(cell(tile, batch.perspectives[2 * (start + i) + side]), run, x[i]);
    }
    for (size_t o = 0; o < outputs; o += kHeldOutputs) {
      for (size_t at = 0; at < kRun; at += kHeldVectors * kFloats) {
        Floats held[kHeldOutputs][kHeldVectors] = {};
        for (size_t i = 0; i < length; ++i) {
          const auto* inputs = reinterpret_cast<const Floats*>(x[i] + at);
          const float* d = &dy_[(start + i) * outputs + o];
          for (size_t k = 0; k < kHeldOutputs; ++k) {
            for (size_t v = 0; v < kHeldVectors; ++v) held[k][v] += d[k] * inputs[v];
          }
        }
        for (size_t k = 0; k < kHeldOutputs; ++k) {
          auto* total = reinterpret_cast<Floats*>(sums[o + k] + at);
          for (size_t v = 0; v < kHeldVectors; ++v) total[v] += held[k][v];
        }
      }
    }
  }
  for (size_t o = 0; o < shape.outputs; ++o) {
    copy_run(out + (stack * shape.outputs + o) * inputs() + column(run, tile), sums[o], tile);
  }
}

void WideLayers::psqt_gradient(const Batch& batch, const float* dpsqt, size_t group,
                               float* out) const {
  std::vector<float> sums(kTileRows * stacks_);
  for (int32_t p = batch.group_offsets[group]; p < batch.group_offsets[group + 1]; ++p) {
    const Owner owner = owners_[size_t(p)];
    const float d = owner.side ? -dpsqt[owner.position] : dpsqt[owner.position];
    const uint16_t* active = pieces_[size_t(p)].rows;
    for (unsigned i = 0; i < owner.length; ++i) sums[active[i] * stacks_ + owner.stack] += d;
  }
  const size_t group_rows = features.pieces.group_rows();
  std::copy_n(sums.data(), group_rows * stacks_, out + group * group_rows * stacks_);
}

}  // namespace nnue
