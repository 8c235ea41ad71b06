#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

namespace nnue {

// Input that the user has to mend. Commands print its text as one line.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A decoder's finding at `offset` bytes into its input. Its caller adds the file's name.
struct Malformed : InputError {
  explicit Malformed(const std::string& cause, size_t at = 0) : InputError(cause), offset(at) {}
  size_t offset;
};

}  // namespace nnue
