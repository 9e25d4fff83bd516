// Seeded random stalls.
#pragma once

#include <cstdint>
#include <random>

// One channel's stalls: about one cycle in four, and now and then up to 255 in a row.
class Stalls {
 public:
  Stalls(bool enabled, uint64_t seed, uint32_t channel) : enabled_(enabled) {
    std::seed_seq sequence{uint32_t(seed), uint32_t(seed >> 32), channel};
    random_.seed(sequence);
  }

  // Whether the channel may move in the next cycle.
  bool allow() {
    if (!enabled_) return true;
    if (remaining_ > 0) {
      --remaining_;
      return false;
    }
    const uint32_t bits = random_();
    if (bits % 512 == 0) remaining_ = bits >> 24;
    return (bits >> 16) % 4 != 0;
  }

 private:
  const bool enabled_;
  std::mt19937 random_;
  uint32_t remaining_ = 0;
};
