"""Fetching programs, ordering their instructions, and the host's registers."""

from disc_hw.control.monitor import Monitor
from disc_hw.control.registers import Registers
from disc_hw.control.sequencer import Sequencer

__all__ = ["Monitor", "Registers", "Sequencer"]
