//go:build !purego && !modelcheck

#include "textflag.h"

// func compareAndSwap128(p *Pair, oldFirst, oldSecond, first, second uint64) bool
// Exclusive pairs are in every ARMv8 CPU, whereas CASP needs ARMv8.1. A mismatch
// on a torn load still means that one word differed at some instant of the call.
TEXT ·compareAndSwap128(SB), NOSPLIT, $0-41
	MOVD p+0(FP), R0
	MOVD oldFirst+8(FP), R1
	MOVD oldSecond+16(FP), R2
	MOVD first+24(FP), R3
	MOVD second+32(FP), R4

retry:
	LDAXP (R0), (R5, R6)
	CMP   R1, R5
	CCMP  EQ, R2, R6, $0
	BNE   done
	STLXP (R3, R4), (R0), R7
	CBNZW R7, retry

done:
	CSET EQ, R0
	MOVB R0, ret+40(FP)
	RET
