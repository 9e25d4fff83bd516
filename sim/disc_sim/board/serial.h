// The host's end of the serial line, on a pseudo-terminal.
#pragma once

#include <fcntl.h>
#include <stdlib.h>
#include <termios.h>
#include <unistd.h>

#include <cstdint>
#include <deque>
#include <stdexcept>
#include <vector>

class SerialLine {
 public:
  explicit SerialLine(double cycles_a_bit) : bit_(cycles_a_bit), master_(posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK)) {
    if (master_ < 0 || grantpt(master_) || unlockpt(master_)) throw std::runtime_error("no pseudo-terminal");
    // Held open, so that the terminal outlives each of its users.
    const int slave = open(path(), O_RDWR | O_NOCTTY);
    termios settings;
    tcgetattr(slave, &settings);
    cfmakeraw(&settings);
    tcsetattr(slave, TCSANOW, &settings);
  }

  const char* path() const { return ptsname(master_); }

  // Call each cycle with the board's output. Returns the board's input.
  bool step(bool from_board) {
    listen(from_board);
    if (sending_ < 0 && !to_board_.empty()) sending_ = 0;
    if (sending_ < 0) return true;
    const int index = sending_++ / bit_;
    const bool level = index > 8 || (index > 0 && to_board_.front() >> (index - 1) & 1);
    if (sending_ >= 10 * bit_) {
      to_board_.pop_front();
      sending_ = -1;
    }
    return level;
  }

  // Moves the bytes that wait, both ways.
  void exchange() {
    uint8_t bytes[256];
    const ssize_t count = to_board_.size() < sizeof bytes ? read(master_, bytes, sizeof bytes) : 0;
    if (count > 0) to_board_.insert(to_board_.end(), bytes, bytes + count);
    const ssize_t written = to_host_.empty() ? 0 : write(master_, to_host_.data(), to_host_.size());
    if (written > 0) to_host_.erase(to_host_.begin(), to_host_.begin() + written);
  }

 private:
  void listen(bool level) {
    if (hearing_ < 0) {
      if (!level) hearing_ = heard_bits_ = 0;
    } else if (++hearing_ >= (heard_bits_ + 0.5) * bit_) {
      if (heard_bits_++ < 9) {
        heard_ = heard_ >> 1 | level << 7;
        return;
      }
      if (!level) throw std::runtime_error("a byte from the board has no stop bit");
      to_host_.push_back(heard_);
      hearing_ = -1;
    }
  }

  const double bit_;
  const int master_;
  std::deque<uint8_t> to_board_;
  std::vector<uint8_t> to_host_;
  int sending_ = -1, hearing_ = -1, heard_bits_ = 0;  // the first two count a byte's cycles
  uint8_t heard_ = 0;
};
