"""A unit as four 32-bit words, the form in which PTX moves 16 bytes in one instruction."""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.runtime.bridge import capability


@triton.jit
def to_words(values: tl.tensor) -> Any:
    """Turn units by lanes into four tensors of words. A lone element fills the first word, and zeros the rest."""
    count: tl.constexpr = values.shape[0]
    if values.dtype.primitive_bitwidth == 32:
        bits = values.to(tl.uint32, bitcast=True)
    else:
        bits = values.to(tl.uint16, bitcast=True).to(tl.uint32)
    if values.shape[1] == 1:
        zero = tl.zeros([count], tl.uint32)
        words = (tl.reshape(bits, [count]), zero, zero, zero)
    else:
        if values.shape[1] == 8:
            low, high = tl.split(tl.reshape(bits, [count, 4, 2]))
            bits = low | (high << 16)
        even, odd = tl.split(tl.reshape(bits, [count, 2, 2]))
        first, third = tl.split(even)
        second, fourth = tl.split(odd)
        words = (first, second, third, fourth)
    return words


@triton.jit
def from_words(words: tl.tuple, lanes: tl.tensor, dtype: tl.constexpr) -> Any:
    """Undo `to_words`."""
    count: tl.constexpr = words[0].shape[0]
    if lanes.shape[0] == 1:
        bits = tl.reshape(words[0], [count, 1])
    else:
        bits = tl.reshape(tl.join(tl.join(words[0], words[2]), tl.join(words[1], words[3])), [count, 4])
        if lanes.shape[0] == 8:
            bits = tl.reshape(tl.join(bits, bits >> 16), [count, 8])
    if dtype.primitive_bitwidth == 16:
        bits = bits.to(tl.uint16)
    return bits.to(dtype, bitcast=True)


@triton.constexpr_function
def _store_ptx(multicast: bool) -> str:
    instruction = "multimem.st" if multicast else "st"
    return (
        "{ .reg .pred wanted; setp.ne.b32 wanted, $6, 0; mov.b32 $0, 0;"
        f" @wanted {instruction}.relaxed.sys.global.v4.f32 [$1], {{$2, $3, $4, $5}}; }}"
    )


@triton.jit
def store_words(pointers: tl.tensor, words: tl.tuple, mask: tl.tensor, multicast: tl.constexpr = False) -> None:
    """Store units at system scope, so that a peer may read them with no barrier. Each word is stored whole."""
    if capability() == 0:
        for index in tl.static_range(4):
            tl.store(pointers.to(tl.pointer_type(tl.uint32)) + index, words[index], mask)
    else:
        tl.inline_asm_elementwise(
            _store_ptx(multicast),
            "=r,l,r,r,r,r,r",
            [pointers.to(tl.int64), words[0], words[1], words[2], words[3], mask.to(tl.int32)],
            tl.int32,
            is_pure=False,
            pack=1,
        )
