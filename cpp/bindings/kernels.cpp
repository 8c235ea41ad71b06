#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "kernels/grouping.h"
#include "kernels/head.h"
#include "kernels/small_layers.h"
#include "kernels/update.h"
#include "kernels/wide_layers.h"

namespace nnue::bindings {
namespace {

template <class T>
using Optional = std::optional<Array<T>>;

// An empty array counts as none.
template <class T>
T* if_given(const Optional<T>& array, size_t size) {
  return array && size ? sized(*array, size) : nullptr;
}

template <class T>
T* required(const Optional<T>& array, size_t size) {
  return size ? sized(array.value(), size) : nullptr;
}

// From a table of the arrays and the numbers, by their names. It may have only weights, or be
// empty.
Trained trained(const nb::dict& table, size_t size) {
  if (!table.size()) return {};
  const auto number = [&](const char* name) { return nb::cast<float>(table[name]); };
  const auto array = [&](const char* name) {
    return sized(nb::cast<Array<float>>(table[name], false), size);
  };
  if (table.size() == 1) return {{}, array("weights"), nullptr, nullptr, nullptr, nullptr};
  const Step step{number("rate"),  number("correction"), number("epsilon"),   number("beta1"),
                  number("beta2"), number("pnm"),        number("lookahead"), number("decay")};
  return {step,
          array("weights"),
          array("exp_avg"),
          array("exp_avg_sq"),
          table.contains("previous_exp_avg") ? array("previous_exp_avg") : nullptr,
          step.lookahead > 0 ? array("slow") : nullptr};
}

struct Sizes {
  explicit Sizes(const WideLayers& layers)
      : width(layers.shape.width),
        stacks(layers.features.rule.stacks),
        rows(layers.features.pieces.groups * layers.features.pieces.group_rows()),
        listed(layers.features.live.size()),
        fc0(stacks * layers.shape.outputs * layers.inputs()) {}
  size_t width, stacks, rows, listed, fc0;
};

template <class Integer>
void forward(WideLayers& layers, const Array<uint8_t>& buffer, const Array<int32_t>& y,
             const Array<int32_t>& difference, int threads, const Array<const int16_t>& fc0,
             const Array<const int16_t>& bias, const Optional<const Integer>& ft,
             const Optional<const int32_t>& psqt, const Optional<const int8_t>& listed,
             const Optional<const int32_t>& listed_psqt) {
  const Sizes n(layers);
  const size_t size = difference.size();
  WideLayers::Weights weights{nullptr,
                              nullptr,
                              sized(bias, n.width),
                              if_given(psqt, n.rows * n.stacks),
                              required(listed, n.listed * n.width),
                              if_given(listed_psqt, n.listed * n.stacks),
                              sized(fc0, n.fc0)};
  if constexpr (sizeof(Integer) == 1) {
    weights.narrow_ft = required(ft, n.rows * n.width);
  } else {
    weights.ft = required(ft, n.rows * n.width);
  }
  layers.forward(filled_batch(layers.features, buffer, size), weights,
                 sized(y, size * layers.shape.outputs), difference.data(), threads);
}

void accumulators(const WideLayers& layers, const Array<const int32_t>& perspectives,
                  const Array<uint8_t>& out) {
  uint8_t* rows = sized(out, perspectives.size() * layers.shape.width);
  for (size_t i = 0; i < perspectives.size(); ++i) {
    layers.copy_accumulator(perspectives.data()[i], rows + i * layers.shape.width);
  }
}

void backward(WideLayers& layers, const Array<uint8_t>& buffer, const Array<const float>& dy,
              const Array<const float>& d_difference, const Array<float>& fc0,
              const Array<uint16_t>& bias, const Optional<uint16_t>& ft,
              const Optional<float>& psqt, const Optional<uint16_t>& listed,
              const Optional<float>& listed_psqt) {
  const Sizes n(layers);
  const size_t size = layers.positions();
  layers.backward(
      filled_batch(layers.features, buffer, size), sized(dy, size * layers.shape.outputs),
      sized(d_difference, size),
      {required(ft, n.rows * n.width), sized(bias, layers.features.pieces.groups * n.width),
       if_given(psqt, n.rows * n.stacks), required(listed, n.listed * n.width),
       if_given(listed_psqt, n.listed * n.stacks), sized(fc0, n.fc0)});
}

template <class T>
using Matrix = nb::ndarray<T, nb::ndim<2>, nb::c_contig>;

// Each stage is a table with the names of HeadStage's fields, but for the sizes of its arrays.
template <class T>
std::vector<HeadStage<T>> stages_of(const std::vector<nb::dict>& tables,
                                    const Matrix<const T>& sums,
                                    const Array<const int32_t>& stack_offsets) {
  const size_t stacks = stack_offsets.size() - 1;
  std::vector<HeadStage<T>> stages;
  size_t arriving = sums.shape(1), activated = 0;
  for (const nb::dict& table : tables) {
    const auto weights =
        nb::cast<nb::ndarray<const T, nb::ndim<3>, nb::c_contig>>(table["weights"], false);
    const size_t inputs = weights.shape(1), outputs = weights.shape(2);
    const HeadStage<T>& stage = stages.emplace_back(HeadStage<T>{
        nb::cast<size_t>(table["neurons"]), nb::cast<std::vector<Activation>>(table["activations"]),
        nb::cast<int>(table["shift"]), nb::cast<int>(table["square_shift"]),
        nb::cast<T>(table["ceiling"]), inputs, outputs, weights.data(),
        sized(nb::cast<Array<const T>>(table["bias"], false), stacks * outputs)});
    activated += stage.neurons * stage.activations.size();
    if (weights.shape(0) != stacks || stage.neurons > arriving || inputs > activated) {
      throw std::invalid_argument("the layers do not fit together");
    }
    arriving = outputs;
  }
  if (size_t(stack_offsets.data()[stacks]) != sums.shape(0)) {
    throw std::invalid_argument("the stacks do not fit the positions");
  }
  return stages;
}

template <class T>
void head(const std::vector<nb::dict>& tables, const Matrix<const T>& sums,
          const Array<const int32_t>& stack_offsets, const Array<T>& out, int threads) {
  const std::vector<HeadStage<T>> stages = stages_of(tables, sums, stack_offsets);
  const nb::gil_scoped_release released;
  run_head(stages, sums.data(), sums.shape(1), stack_offsets.data(), stack_offsets.size() - 1,
           sized(out, sums.shape(0)), threads);
}

void small_layers_backward(const SmallLayers& layers, const Array<const float>& d_output,
                           const Array<float>& d_sums, const std::vector<Array<float>>& arrays) {
  const size_t stacks = layers.stack_offsets.size() - 1, size = size_t(layers.stack_offsets.back());
  std::vector<SmallLayers::Gradients> out;
  for (const auto& stage : layers.stages) {
    out.push_back({sized(arrays.at(2 * out.size()), stacks * stage.inputs * stage.outputs),
                   sized(arrays.at(2 * out.size() + 1), stacks * stage.outputs)});
  }
  layers.backward(sized(d_output, size), sized(d_sums, size * layers.fc0_outputs), out);
}

void bind_small_layers(nb::module_& m) {
  nb::class_<SmallLayers>(m, "SmallLayers")
      .def(
          "__init__",
          [](SmallLayers* self, const std::vector<nb::dict>& tables, bool rounded,
             const Matrix<const float>& sums, const Array<const int32_t>& offsets, int threads) {
            new (self)
                SmallLayers{stages_of(tables, sums, offsets), rounded, sums.data(), sums.shape(1),
                            {offsets.data(), offsets.size()}, threads};
          },
          "stages"_a, "rounded"_a, "sums"_a.noconvert(), "stack_offsets"_a.noconvert(), "threads"_a,
          nb::keep_alive<1, 2>(), nb::keep_alive<1, 4>(), nb::keep_alive<1, 5>())
      .def(
          "forward",
          [](const SmallLayers& layers, const Array<float>& output) {
            layers.forward(sized(output, size_t(layers.stack_offsets.back())));
          },
          "output"_a.noconvert(), NoGil())
      .def("backward", small_layers_backward, "d_output"_a, "d_sums"_a.noconvert(),
           "gradients"_a.noconvert(), NoGil());
}

template <class Integer>
void update_table(const Array<Integer>& table, const Array<const uint16_t>& gradient,
                  const nb::dict& real, const nb::dict& shared, float scale, float limit,
                  int threads, const Optional<const int32_t>& unshared,
                  const Optional<const float>& by_king, const Optional<const uint8_t>& live) {
  if (table.ndim() < 2) throw std::invalid_argument("a table has rows and columns");
  const size_t width = table.shape(table.ndim() - 1), rows = table.shape(table.ndim() - 2);
  const size_t groups = table.size() / (rows * width);
  const TableUpdate<Integer> update{groups,
                                    rows,
                                    width,
                                    sized(gradient, table.size()),
                                    trained(real, table.size()),
                                    trained(shared, rows * width),
                                    required(unshared, shared.size() ? groups : 0),
                                    if_given(by_king, groups * width),
                                    if_given(live, rows),
                                    table.data(),
                                    scale,
                                    limit};
  const nb::gil_scoped_release released;
  update.run(threads);
}

void add_up(const nb::ndarray<const uint16_t, nb::ndim<3>, nb::c_contig>& gradient,
            const Array<const int32_t>& unshared, float scale, const Array<float>& out,
            int threads) {
  const size_t groups = gradient.shape(0), rows = gradient.shape(1), width = gradient.shape(2);
  add_up_groups(groups, rows, width, gradient.data(), sized(unshared, groups), scale,
                sized(out, rows * width), threads);
}

// For each type that the piece rows may have.
template <class Integer>
void bind_tables(nb::module_& m, nb::class_<WideLayers>& layers) {
  m.def("update_table", update_table<Integer>, "table"_a.noconvert(), "gradient"_a, "real"_a,
        "shared"_a, "scale"_a, "limit"_a, "threads"_a, "unshared"_a = nb::none(),
        "by_king"_a = nb::none(), "live"_a = nb::none());
  layers.def("forward", forward<Integer>, "batch"_a, "y"_a, "difference"_a, "threads"_a,
             "fc0"_a.noconvert(), "ft_bias"_a, "ft"_a.noconvert() = nb::none(),
             "psqt"_a = nb::none(), "listed"_a = nb::none(), "listed_psqt"_a = nb::none(), NoGil());
}

}  // namespace

void bind_kernels(nb::module_& m) {
  m.attr("MOST_OUTPUTS") = WideLayers::kMostOutputs;
  nb::class_<WideLayers> layers(m, "WideLayers");
  layers
      .def("__init__",
           [](WideLayers* self, const Features& features, size_t width, size_t outputs, int ceiling,
              int shift, bool squared) {
             if (width % 2 || outputs > WideLayers::kMostOutputs) {
               throw std::invalid_argument("the width is odd, or the outputs are too many");
             }
             new (self) WideLayers(features, {width, outputs, ceiling, shift, squared});
           })
      .def("accumulators", accumulators, NoGil())
      .def("backward", backward, "batch"_a, "dy"_a, "d_difference"_a, "fc0"_a, "ft_bias"_a,
           "ft"_a = nb::none(), "psqt"_a = nb::none(), "listed"_a = nb::none(),
           "listed_psqt"_a = nb::none(), NoGil());
  m.def(
      "group_neurons",
      [](const nb::ndarray<const uint64_t, nb::ndim<2>, nb::c_contig>& zeros, size_t rounds,
         int threads) {
        return group_neurons(zeros.data(), zeros.shape(0), zeros.shape(1), rounds, threads);
      },
      NoGil());
  nb::enum_<Activation>(m, "Activation")
      .value("crelu", Activation::kCrelu)
      .value("square", Activation::kSquare)
      .value("screlu", Activation::kScrelu);
  m.def("head", head<int32_t>, "stages"_a, "sums"_a.noconvert(), "stack_offsets"_a,
        "out"_a.noconvert(), "threads"_a);
  m.def("head", head<float>, "stages"_a, "sums"_a.noconvert(), "stack_offsets"_a,
        "out"_a.noconvert(), "threads"_a);
  m.def("add_up_groups", add_up, "gradient"_a, "unshared"_a, "scale"_a, "out"_a.noconvert(),
        "threads"_a, NoGil());
  bind_small_layers(m);
  bind_tables<int16_t>(m, layers);
  bind_tables<int8_t>(m, layers);
}

}  // namespace nnue::bindings
