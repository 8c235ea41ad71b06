#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "support/error.h"

namespace nnue::bindings {
namespace {

nb::tuple layout(const Features& features, size_t size, bool roomy) {
  nb::dict fields;
  size_t offset = 0;
  Batch batch(features, nullptr, size, roomy);
  batch.for_each_field([&]<class T>(const char* name, T*, size_t length) {
    const std::string type =
        (std::is_integral_v<T> ? "int" : "float") + std::to_string(8 * sizeof(T));
    fields[name] = nb::make_tuple(offset, offset + length * sizeof(T), type);
    offset += Batch::aligned(length * sizeof(T));
  });
  return nb::make_tuple(offset, fields);
}

// The decoders check their own samples. These come from Python, and may hold anything.
std::span<const Sample> sound_samples(const Array<const uint8_t>& bytes) {
  const auto samples = view_as<Sample>(bytes);
  for (size_t i = 0; i < samples.size(); ++i) {
    if (!samples[i].is_sound()) {
      throw InputError("sample " + std::to_string(i) +
                       " is no position with one king a side and at most 32 pieces");
    }
  }
  return samples;
}

void fill(const Features& features, const Array<const uint8_t>& bytes, const Array<uint8_t>& buffer,
          const Array<int32_t>& places) {
  const auto samples = sound_samples(bytes);
  const Batch batch(features, buffer.data(), samples.size(), true);
  sized(buffer, batch.bytes);
  batch.fill({&samples, 1}, sized(places, samples.size()));
}

void construct(Features* self, unsigned planes, unsigned groups, unsigned black_flip,
               decltype(PieceSet::mirror) mirror, decltype(PieceSet::group) group, unsigned stacks,
               decltype(StackRule::stack_of_key) stack_of_key,
               const std::vector<std::string>& listed, bool queenside, bool host_lists) {
  bool sound = (planes == 0 || (planes >= 10 && planes <= 12)) && black_flip < 64 &&
               groups <= kMostGroups && stacks <= kMostStacks && std::ranges::max(mirror) < 8 &&
               std::ranges::max(stack_of_key) < stacks;
  for (const auto& by_king : group) sound &= std::ranges::max(by_king) < groups;
  if (!sound) throw std::invalid_argument("a table of the features is out of range");
  new (self) Features({planes, groups, black_flip, mirror, group}, {stacks, stack_of_key}, listed,
                      queenside, host_lists);
}

}  // namespace

void bind_features(nb::module_& m) {
  m.attr("LARGEST_BATCH") = kLargestBatch;
  m.attr("MEAN_LISTED") = kMeanListed;
  m.attr("MOST_STACKS") = kMostStacks;
  m.def("mirrored_rows",
        [](const std::string& name) { return to_bytes(listed_set(name, true).mirrored_rows()); });
  m.def("pair_rows", [](const std::string& name) {
    constexpr unsigned kPieces = 2 * Board::kEnemy * 64;
    const ListedSet& set = listed_set(name, true);
    std::vector<int32_t> rows;
    for (unsigned a = 0; a < kPieces; ++a) {
      for (unsigned b = 0; b < kPieces; ++b)
        rows.push_back(set.pair_row(a / 64, a % 64, b / 64, b % 64));
    }
    return to_bytes(std::move(rows));
  });
  m.def("stack_keys", [](const Array<const uint8_t>& bytes) {
    std::vector<uint16_t> keys;
    for (const Sample& sample : sound_samples(bytes))
      keys.push_back(uint16_t(StackRule::key(sample)));
    return to_bytes(std::move(keys));
  });

  nb::class_<Features>(m, "Features")
      .def("__init__", construct, "planes"_a, "groups"_a, "black_flip"_a, "mirror"_a, "group"_a,
           "stacks"_a, "stack_of_key"_a, "listed"_a, "queenside"_a, "host_lists"_a)
      .def("live", [](const Features& features) { return to_bytes(features.live); })
      .def("layout", layout)
      .def("fill", fill, "samples"_a, "buffer"_a.noconvert(), "places"_a.noconvert(), NoGil())
      .def("used_bytes", [](const Features& features, const Array<uint8_t>& buffer, size_t size) {
        return filled_batch(features, buffer, size).used_bytes();
      });
}

}  // namespace nnue::bindings
