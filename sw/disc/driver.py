"""Run compiled programs on a device."""

import numpy as np
from numpy.typing import NDArray

from disc.compiler import Compiled
from disc.compiler.memory import Matrix
from disc.device import Device
from disc.errors import DeviceError, UserError
from disc.isa import registers
from disc.isa.registers import Control, Fault, Register
from disc.numbers.formats import Floats


class Driver:
    """Checks that the device is the one compiled for, and loads the programs and the constants."""

    def __init__(self, device: Device, compiled: Compiled) -> None:
        self._device = device
        if (found := self._read(registers.ID)) != compiled.config_id:
            raise UserError(
                f"the program was compiled for configuration {compiled.config_id:#010x}, but the device is "
                f"{found:#010x}; compile it with the device's configuration"
            )
        for matrix, values in compiled.layout.memory.constants:
            self.put(matrix, values)
        for matrix in compiled.layout.memory.zeroed:
            device.write(matrix.address, np.zeros(matrix.size, np.uint8))

    def put(self, matrix: Matrix, values: Floats | NDArray[np.integer]) -> None:
        self._device.write(matrix.address, matrix.encode(values))

    def get(self, matrix: Matrix, rows: NDArray[np.int64]) -> Floats:
        return matrix.decode(self._device.read(matrix.address, matrix.size), rows)

    def get_list(self, matrix: Matrix, length: int) -> NDArray[np.int64]:
        return self._device.read(matrix.address, matrix.size).view("<u4")[:length].astype(np.int64)

    def run(self, program: int) -> dict[str, int]:
        """Start a job, wait for its interrupt, and return the counters."""
        self._write(registers.BASE, self._device.base)
        self._write(registers.PROGRAM, program)
        self._write(registers.CONTROL, Control.START)
        self._device.wait_for_interrupt()
        self._write(registers.CONTROL, Control.ACKNOWLEDGE)
        if fault := Fault(self._read(registers.FAULT)):
            cause = fault.name.lower().replace("_", " ")
            raise DeviceError(f"the device stopped at instruction {self._read(registers.POSITION)}: {cause}")
        return {name: self._read(register) for name, register in registers.COUNTERS.items()}

    def _read(self, register: Register) -> int:
        halves = range(register.bits // 32)
        return sum(self._device.read_register(register.offset + 4 * half) << 32 * half for half in halves)

    def _write(self, register: Register, value: int) -> None:
        for half in range(register.bits // 32):
            self._device.write_register(register.offset + 4 * half, int(value) >> 32 * half & 0xFFFF_FFFF)
