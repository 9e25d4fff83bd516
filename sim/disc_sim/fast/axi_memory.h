// The memory behind the AXI4 master, and a monitor of its protocol.
//
// A read takes its data when it is requested, and a write takes effect when it is answered. AXI
// allows both, and they are the worst case for a program that reads what it has only just stored.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <deque>
#include <optional>
#include <stdexcept>
#include <string>

#include "Vtop.h"
#include "stalls.h"

struct MemorySettings {
  uint8_t* memory;
  uint64_t size, base, latency, beat_cycles, stalls, seed;
  double shared_bandwidth;  // bytes a cycle; 0 for no limit
};

inline void require(bool holds, const char* subject, const char* otherwise) {
  if (!holds) throw std::runtime_error(std::string("AXI protocol error: ") + subject + otherwise);
}

// Checks that what a channel offers stays until it is taken.
template <typename Payload>
class Held {
 public:
  void check(const char* channel, const std::optional<Payload>& offered, bool ready) {
    if (stalled_) require(offered && *offered == *stalled_, channel, " changed while it was stalled");
    if (ready) {
      stalled_.reset();
    } else {
      stalled_ = offered;
    }
  }

 private:
  std::optional<Payload> stalled_;
};

class AxiMemory {
 public:
  explicit AxiMemory(const MemorySettings& settings) : settings_(settings) {}

  // Call before each rising edge. Makes that edge's transfers, and sets the inputs for the next cycle.
  void step(Vtop& top) {
    ++now_;
    credit_ = std::min(credit_ + settings_.shared_bandwidth, double(kBusBytes));
    funded_ = settings_.shared_bandwidth == 0 || credit_ > 0;
    take_read_request(top);
    answer_read(top);
    take_write_request(top);
    take_write_beat(top);
    answer_write(top);
  }

  uint64_t quiet_cycles() const { return now_ > busy_until_ ? now_ - busy_until_ : 0; }

  std::optional<uint64_t> stray_address;  // the first outside the memory

 private:
  static constexpr size_t kBusBytes = sizeof(Vtop::m_axi_wdata);
  static constexpr uint64_t kPageBytes = 4096;
  static constexpr uint8_t kIncrementing = 1, kOkay = 0, kDecodeError = 3;
  using Data = std::array<uint8_t, kBusBytes>;

  struct Burst {
    uint64_t address;
    uint32_t beats, size, kind;
    bool operator==(const Burst& other) const {
      return address == other.address && beats == other.beats && size == other.size && kind == other.kind;
    }
  };
  struct WriteBeat {
    Data data;
    std::array<uint8_t, sizeof(Vtop::m_axi_wstrb)> strobes;
    bool last;
    bool operator==(const WriteBeat& other) const {
      return data == other.data && strobes == other.strobes && last == other.last;
    }
  };
  struct ReadBeat {
    Data data;
    uint64_t due;
    bool last, inside;
  };
  struct Write {
    Burst burst;
    uint64_t due;
    bool inside;
  };

  // Returns whether the burst lies inside the memory.
  bool admit(const char* channel, const Burst& burst) {
    require(burst.kind == kIncrementing && 1u << burst.size == kBusBytes && burst.address % kBusBytes == 0,
            channel, " is not an incrementing burst of whole beats");
    require(burst.address % kPageBytes + burst.beats * kBusBytes <= kPageBytes, channel,
            " crosses a 4 KiB boundary");
    keep_busy(now_);
    if (burst.address - settings_.base < settings_.size) return true;
    if (!stray_address) stray_address = burst.address;
    return false;
  }

  uint8_t* at(const Burst& burst, uint32_t beat) const {
    return settings_.memory + (burst.address - settings_.base) + beat * kBusBytes;
  }

  void keep_busy(uint64_t until) { busy_until_ = std::max(busy_until_, until); }

  void take_read_request(Vtop& top) {
    std::optional<Burst> burst;
    if (top.m_axi_arvalid) burst = {top.m_axi_araddr, top.m_axi_arlen + 1u, top.m_axi_arsize, top.m_axi_arburst};
    ar_held_.check("AR", burst, top.m_axi_arready);
    if (burst && top.m_axi_arready) {
      const bool inside = admit("AR", *burst);
      for (uint32_t beat = 0; beat < burst->beats; ++beat) {
        read_beats_.push_back({{}, now_ + settings_.latency, beat + 1 == burst->beats, inside});
        if (inside) std::memcpy(read_beats_.back().data.data(), at(*burst, beat), kBusBytes);
      }
      keep_busy(now_ + settings_.latency);
    }
    top.m_axi_arready = ar_stalls_.allow();
  }

  void answer_read(Vtop& top) {
    if (top.m_axi_rvalid) {
      if (!top.m_axi_rready) return;
      read_beats_.pop_front();
      keep_busy(next_read_ = now_ + settings_.beat_cycles);
    }
    top.m_axi_rvalid =
        !read_beats_.empty() && now_ + 1 >= std::max(read_beats_.front().due, next_read_) && funded_ &&
        r_stalls_.allow();
    if (top.m_axi_rvalid) {
      credit_ -= kBusBytes;
      const ReadBeat& beat = read_beats_.front();
      std::memcpy(&top.m_axi_rdata, beat.data.data(), kBusBytes);
      top.m_axi_rlast = beat.last;
      top.m_axi_rresp = beat.inside ? kOkay : kDecodeError;
    }
  }

  void take_write_request(Vtop& top) {
    std::optional<Burst> burst;
    if (top.m_axi_awvalid) burst = {top.m_axi_awaddr, top.m_axi_awlen + 1u, top.m_axi_awsize, top.m_axi_awburst};
    aw_held_.check("AW", burst, top.m_axi_awready);
    if (burst && top.m_axi_awready) writes_.push_back({*burst, 0, admit("AW", *burst)});
    top.m_axi_awready = aw_stalls_.allow();
  }

  void take_write_beat(Vtop& top) {
    std::optional<WriteBeat> beat;
    if (top.m_axi_wvalid) {
      beat.emplace();
      std::memcpy(beat->data.data(), &top.m_axi_wdata, kBusBytes);
      std::memcpy(beat->strobes.data(), &top.m_axi_wstrb, beat->strobes.size());
      beat->last = top.m_axi_wlast;
    }
    w_held_.check("W", beat, top.m_axi_wready);
    if (beat && top.m_axi_wready) {
      write_beats_.push_back(*beat);
      credit_ -= kBusBytes;
      keep_busy(next_write_ = now_ + settings_.beat_cycles);
    }
    top.m_axi_wready = now_ + 1 >= next_write_ && funded_ && w_stalls_.allow();

    // Data may come before its address, so beats are matched with bursts once both are here.
    while (whole_writes_ < writes_.size() && matched_beats_ < write_beats_.size()) {
      Write& write = writes_[whole_writes_];
      const bool last = ++beats_of_burst_ == write.burst.beats;
      require(write_beats_[matched_beats_++].last == last, "WLAST", " does not match the burst's length");
      if (last) {
        keep_busy(write.due = now_ + settings_.latency);
        beats_of_burst_ = 0;
        ++whole_writes_;
      }
    }
  }

  void answer_write(Vtop& top) {
    if (top.m_axi_bvalid) {
      if (!top.m_axi_bready) return;
      commit_oldest_write();
      keep_busy(now_);
    }
    top.m_axi_bvalid = whole_writes_ > 0 && now_ + 1 >= writes_.front().due && b_stalls_.allow();
    if (top.m_axi_bvalid) top.m_axi_bresp = writes_.front().inside ? kOkay : kDecodeError;
  }

  void commit_oldest_write() {
    const Write& write = writes_.front();
    for (uint32_t index = 0; index < write.burst.beats; ++index, --matched_beats_) {
      const WriteBeat& beat = write_beats_.front();
      for (size_t byte = 0; write.inside && byte < kBusBytes; ++byte) {
        if (beat.strobes[byte / 8] >> byte % 8 & 1) at(write.burst, index)[byte] = beat.data[byte];
      }
      write_beats_.pop_front();
    }
    writes_.pop_front();
    --whole_writes_;
  }

  Stalls stalls(uint32_t channel) const { return Stalls(settings_.stalls, settings_.seed, channel); }

  const MemorySettings settings_;
  Stalls ar_stalls_ = stalls(0), r_stalls_ = stalls(1), aw_stalls_ = stalls(2), w_stalls_ = stalls(3),
         b_stalls_ = stalls(4);
  Held<Burst> ar_held_, aw_held_;
  Held<WriteBeat> w_held_;
  uint64_t now_ = 0, busy_until_ = 0, next_read_ = 0, next_write_ = 0;
  double credit_ = 0;  // of the shared bandwidth; a beat may overdraw it
  bool funded_ = true;
  std::deque<ReadBeat> read_beats_;
  std::deque<Write> writes_;  // requested and not yet answered; the first `whole_writes_` have all their data
  std::deque<WriteBeat> write_beats_;
  size_t whole_writes_ = 0, matched_beats_ = 0;
  uint32_t beats_of_burst_ = 0;
};
