// Features for the native tests. In the product, Python makes these tables from a description.
#pragma once

#include "features/features.h"

// A group for each square of the own king and kind of material, and a stack for each 8 situations.
inline nnue::Features test_features(unsigned planes, const std::vector<std::string>& listed) {
  nnue::PieceSet pieces{planes, 3 * 64, 56, {}, {}};
  for (unsigned group = 0; group < pieces.groups; ++group) {
    pieces.mirror[group % 64] = group % 8 < 4 ? 7 : 0;
    pieces.group[group / 64][group % 64] = uint8_t(group);
  }
  nnue::StackRule rule{};
  rule.stacks = unsigned(rule.stack_of_key.size() + 7) / 8;
  for (size_t key = 0; key < rule.stack_of_key.size(); ++key) {
    rule.stack_of_key[key] = uint8_t(key / 8);
  }
  return {pieces, rule, listed, planes != 11};
}
