#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <vector>

#include "features/batch.h"

namespace nnue::bindings {

namespace nb = nanobind;
using namespace nb::literals;
using NoGil = nb::call_guard<nb::gil_scoped_release>;

template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;

// Structs travel as bytes, which Python views with a numpy dtype.
using ByteArray = nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>>;

template <class T>
ByteArray to_bytes(std::vector<T> values) {
  auto* owned = new std::vector<T>(std::move(values));
  const nb::capsule owner(owned, [](void* p) noexcept { delete static_cast<std::vector<T>*>(p); });
  return ByteArray(owned->data(), {owned->size() * sizeof(T)}, owner);
}

template <class T>
std::span<const T> view_as(const Array<const uint8_t>& bytes) {
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

template <class T>
T* sized(const Array<T>& array, size_t size) {
  if (array.size() != size) throw std::invalid_argument("an array has the wrong size");
  return array.data();
}

// A batch's buffer may end after its last listed row.
inline Batch filled_batch(const Features& features, const Array<uint8_t>& buffer, size_t size) {
  const Batch batch(features, buffer.data(), size, true);
  if (buffer.size() < batch.bytes - Batch::aligned(4 * batch.room) ||
      buffer.size() < batch.used_bytes()) {
    throw std::invalid_argument("the buffer is too short for its batch");
  }
  return batch;
}

void bind_features(nb::module_& m);
void bind_formats(nb::module_& m);
void bind_loader(nb::module_& m);
void bind_kernels(nb::module_& m);

}  // namespace nnue::bindings
