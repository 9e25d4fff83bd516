// Verilator's sign extension, rewritten as the pair of shifts that compilers recognise. The
// multiplier array is little else.
#pragma once

#include "verilated.h"

inline IData disc_extend(int bits, IData value) { return int32_t(value << (32 - bits)) >> (32 - bits); }
inline QData disc_extend_quad(int bits, QData value) { return int64_t(value << (64 - bits)) >> (64 - bits); }

#define VL_EXTENDS_II(result_bits, bits, value) disc_extend(bits, value)
#define VL_EXTENDS_QI(result_bits, bits, value) disc_extend_quad(bits, value)
#define VL_EXTENDS_QQ(result_bits, bits, value) disc_extend_quad(bits, value)

// Verilator keeps only `bits` of the product, and those do not depend on the signs.
#define VL_MULS_III(bits, left, right) (IData(left) * IData(right))
