#pragma once

#include <string>

#include "features/listed_sets.h"
#include "features/piece_sets.h"
#include "features/stack_rule.h"

namespace nnue {

// What a net asks of a position: its piece rows, its listed rows, and its layer stack.
struct Features {
  // The rows of the listed sets follow one another. `king_on_queenside` is their orientation.
  Features(const PieceSet& piece_set, const StackRule& stack_rule,
           const std::vector<std::string>& listed_names, bool king_on_queenside,
           bool on_host = true)
      : pieces(piece_set), rule(stack_rule), queenside(king_on_queenside), host_lists(on_host) {
    for (const std::string& name : listed_names) {
      const ListedSet& set = listed_set(name, queenside);
      listed.push_back(&set);
      live.insert(live.end(), set.live.begin(), set.live.end());
      most += set.most;
    }
  }

  PieceSet pieces;
  StackRule rule;
  bool queenside;
  bool host_lists;  // if not, a batch has no planes or lists; the GPU derives them from boards
  std::vector<const ListedSet*> listed;
  std::vector<uint8_t> live;  // as in ListedSet, for all of them together
  size_t most = 0;
};

}  // namespace nnue
