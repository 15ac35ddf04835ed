//go:build !purego && !modelcheck

#include "textflag.h"

// func compareAndSwap128(p *Pair, oldFirst, oldSecond, first, second uint64) bool
TEXT ·compareAndSwap128(SB), NOSPLIT, $0-41
	MOVQ p+0(FP), DI
	MOVQ oldFirst+8(FP), AX
	MOVQ oldSecond+16(FP), DX
	MOVQ first+24(FP), BX
	MOVQ second+32(FP), CX
	LOCK
	CMPXCHG16B (DI)
	SETEQ ret+40(FP)
	RET
