// The layers that are L1 wide, on a CPU, in the engine's integer units:
//
//   a = clamp(bias + sum of the active rows, 0, ceiling)   for each perspective
//   x = a[j] * a[j + width / 2] >> shift, a, or a * a      the mover's, then the other side's
//   y = fc0[stack] . x
//
// A task is one group by one tile of columns, whose rows stay in the L2 cache. Every sum
// belongs to one task, so results do not depend on the number of threads.
#pragma once

#include <cstring>
#include <vector>

#include "features/batch.h"
#include "kernels/simd.h"

namespace nnue {

class WideLayers {
 public:
  static constexpr size_t kRun = 64;         // a tile has this many columns of the first half,
  static constexpr size_t kTile = 2 * kRun;  // and then as many of the second
  static constexpr size_t kMostOutputs = 128;

  struct Shape {
    size_t width, outputs;
    int ceiling, shift;  // a shift of 0 means that there is no pairwise product
    bool squared;        // SCReLU, the only activation whose ceiling may pass 255
  };
  // Arrays that a net lacks are null.
  struct Weights {
    const int16_t* ft;           // [group][row][width]
    const int8_t* narrow_ft;     // in its place
    const int16_t* bias;         // [width]
    const int32_t* psqt;         // [group][row][stack]
    const int8_t* listed;        // [row][width]
    const int32_t* listed_psqt;  // [row][stack]
    const int16_t* fc0;          // [stack][output][input]
  };
  struct Gradients {
    uint16_t* ft;    // bfloat16
    uint16_t* bias;  // bfloat16: [group][width], to be added up
    float* psqt;
    uint16_t* listed;  // bfloat16; rows that are not live are left alone
    float* listed_psqt;
    float* fc0;
  };

  WideLayers(Features inputs, Shape sizes)
      : features(std::move(inputs)),
        shape(sizes),
        stacks_(features.rule.stacks),
        tiles_((shape.width + kTile - 1) / kTile),
        runs_(shape.shift ? 1 : 2),
        outputs_((shape.outputs + 3) / 4 * 4) {}
  size_t positions() const { return owners_.size() / 2; }
  size_t inputs() const { return runs_ * shape.width; }

  // y is [position][output]; psqt is the mover's sum minus the other side's.
  void forward(const Batch& batch, const Weights& weights, int32_t* y, int32_t* psqt, int threads);

  // One perspective's `a` of the last forward(), or 255 where it is more.
  void copy_accumulator(int32_t perspective, uint8_t* out) const {
    for (size_t tile = 0; tile < tiles_; ++tile) {
      Row<uint8_t> clamped = activations_.at(cell(tile, perspective));
      uint8_t* a = clamped.values;
      for (size_t j = 0; j < kTile && shape.ceiling > 255; ++j) {
        if (high_bytes(cell(tile, perspective))[j]) a[j] = 255;
      }
      for (size_t half = 0; half < 2; ++half) {
        copy_run(out + column(half, tile), a + half * kRun, tile);
      }
    }
  }

  // For the batch and weights, and on the threads, of the last forward(). Overwrites `out`.
  void backward(const Batch& batch, const float* dy, const float* dpsqt, const Gradients& out);

  const Features features;
  const Shape shape;

 private:
  // Lists are padded with spare rows to a multiple of four pieces, so loop lengths are predictable.
  static constexpr size_t kTileRows = kMostGroupRows + 4;
  static constexpr size_t kUsersAhead = 12;  // how far the gather of a gradient prefetches
  struct alignas(64) Pieces {
    uint16_t rows[32];
  };
  struct Owner {
    int32_t position;
    uint8_t side, stack, length;
  };
  template <class T>
  struct alignas(64) Row {
    T values[kTile];
  };

  void list_pieces(const Batch& batch, const int32_t* table, int32_t* psqt);
  void take_fc0(const int16_t* fc0);
  void accumulate(const Batch& batch, const Weights& weights, size_t group, size_t tile);
  template <class Input>
  void fc0_forward(const Batch& batch, size_t position, int32_t* y) const;
  template <size_t kRuns, bool kSquared>
  void ft_gradient(const Batch& batch, size_t group, size_t tile, const Gradients& out);
  void fc0_gradient(const Batch& batch, size_t stack, size_t run, size_t tile, float* out) const;
  void psqt_gradient(const Batch& batch, const float* dpsqt, size_t group, float* out) const;

  void add_listed(const Batch& batch, const Weights& weights, size_t position, int32_t* psqt);
  void sort_listed(const Batch& batch);
  void listed_gradient(size_t tile, size_t begin, size_t end, uint16_t* out) const;
  void listed_psqt_gradient(const Batch& batch, const float* dpsqt, float* out) const;

  const uint8_t* high_bytes(size_t at) const {
    static constexpr Row<uint8_t> kZeros = {};
    return shape.ceiling > 255 ? high_bytes_[at].values : kZeros.values;
  }

  // One run of fc0's inputs, from the activations in one cell.
  template <class T>
  [[gnu::always_inline]] void inputs_of(size_t at, size_t run, T* __restrict x) const {
    const uint8_t* __restrict a = activations_[at].values;
    const auto write = [&](auto input) {
#pragma omp simd
      for (size_t j = 0; j < kRun; ++j) x[j] = T(int32_t(input(j)));
    };
    // A multiplication instead of the shift, because its distance is then known to the compiler.
    const auto factor = uint16_t(65536 >> shape.shift);
    if (shape.shift) {
      write([&](size_t j) {
        return uint16_t(uint32_t(uint16_t(a[j] * a[j + kRun])) * factor >> 16);
      });
    } else if (shape.squared) {
      const uint8_t* __restrict high = high_bytes(at);
      write([&](size_t j) {
        const int32_t whole = a[run % 2 * kRun + j] + 256 * high[run % 2 * kRun + j];
        return whole * whole;
      });
    } else {
      write([&](size_t j) { return a[run % 2 * kRun + j]; });
    }
  }

  // The last tile may be cut short. Its other columns have zero weights.
  size_t column(size_t half, size_t tile) const { return half * shape.width / 2 + tile * kRun; }
  template <class T>
  [[gnu::always_inline]] void copy_run(T* to, const T* from, size_t tile) const {
    const size_t left = shape.width / 2 - tile * kRun;
    if (left >= kRun) {
      std::memcpy(to, from, kRun * sizeof(T));
    } else {
      std::memcpy(to, from, left * sizeof(T));
    }
  }
  // Writes one tile of a row of a table's gradient.
  [[gnu::always_inline]] void store_gradient(const float* sums, size_t tile, uint16_t* row) const {
    Row<uint16_t> rounded;
#pragma omp simd
    for (size_t j = 0; j < kTile; ++j) rounded.values[j] = to_bfloat(sums[j]);
    for (size_t half = 0; half < 2; ++half) {
      uint16_t* to = row + column(half, tile);
      __builtin_prefetch(to + 12 * shape.width, 1);
      __builtin_prefetch(to + 12 * shape.width + 32, 1);
      copy_run(to, rounded.values + half * kRun, tile);
    }
  }
  size_t cell(size_t tile, int32_t perspective) const {
    return tile * owners_.size() + size_t(perspective);
  }
  size_t padded_inputs() const { return runs_ * tiles_ * kTile; }

  const size_t stacks_;
  const size_t tiles_, runs_;  // runs of fc0's inputs for each side and tile
  const size_t outputs_;       // padded
  int threads_ = 1;
  std::vector<int16_t> fc0_;               // [stack][output][side][run][tile][kRun]
  std::vector<float> dy_;                  // [position][output]
  std::vector<Pieces> pieces_;             // [perspective]
  std::vector<Owner> owners_;              // [perspective]
  std::vector<Row<uint8_t>> activations_;  // [tile][perspective]
  std::vector<Row<uint8_t>> high_bytes_;   // theirs, if the ceiling passes 255
  std::vector<uint8_t> largest_first_;     // the groups, in the order in which their tasks start
  // Like activations_: the sum of the listed rows going forward, its gradient in bfloat16 back.
  std::vector<Row<uint16_t>> listed_sums_;
  std::vector<int32_t> row_offsets_, row_users_;  // for each listed row, the perspectives with it
};

}  // namespace nnue
