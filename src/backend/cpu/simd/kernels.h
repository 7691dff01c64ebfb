// Every kernel, written once over vectors of 16 lanes. An instruction set's file defines the names
// below and then includes this one.
//
//   Floats, Ints         16 lanes of float and of int32.
//   floats_*, ints_*     Lane by lane, each rounded as C rounds it. `larger` and `smaller` treat
//                        NaN as arithmetic.h does, and floats_sum follows its tree.
//   floats_keep_first    The first `count` lanes of one vector and the rest of another, for any
//                        count.
//   FLOAT_TILE_VECTORS   How many Floats a product may keep in registers.
//
//   ints_pinned          The same vector, after PIN.
//   ints_load_quarters   Four lanes from each of four places, `stride` bytes apart.
//   ints_zip_low, ints_zip_high
//                        In each quarter, two lanes of one vector alternating with two of another.
//   ints_look_up         Each byte, which is below 16, replaced by its entry in a table.
//   floats_load_e4m3     The bytes' values, over E4M3_OVER_F16.
//
//   dot_begin, dot_add, dot_end
//                        A run of integer products. dot_add multiplies the four unsigned codes in a
//                        lane with four signed inputs, and may be called eight times in a run.
//                        dot_end gives the totals from before the run, plus the run times a factor.
//   DOT_TAKES_BYTES      Whether codes may be any byte. If so the factor is always 1. If not they
//                        are below 16, or below 32 in a run of four.
//   DOT_TAKES_ROW_PAIRS  Defined if there is a matrix product, which row_pairs.h then uses. In each
//                        quarter, dot_add_row_pair multiplies two sets of eight codes with eight
//                        inputs of each of two rows, and gives [set][row]. ints_unzip_even and
//                        ints_unzip_odd undo the zips.
//   DOT_TILE_ROWS, DOT_TILE_VECTORS
//                        How many rows, and how many Ints in all, a product may keep in registers.
#pragma once

#include "backend/cpu/simd/affine_product.h"
#include "backend/cpu/simd/attention.h"
#include "backend/cpu/simd/delta_rule.h"
#include "backend/cpu/simd/elementwise.h"
#include "backend/cpu/simd/float_product.h"
#include "backend/cpu/simd/packing.h"
#include "backend/cpu/simd/probes.h"
#include "backend/cpu/simd/towers.h"
