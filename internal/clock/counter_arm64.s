//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// CONVERT is convertCount for the syncPoint at R0 and the count in R1.
// It leaves the time in R1, or jumps to invalid. Any order of the loads is safe.
#define CONVERT(invalid) \
	MOVD  syncPoint_scale(R0), R2; \
	MOVD  syncPoint_offset(R0), R3; \
	MOVD  syncPoint_start(R0), R4; \
	MOVD  syncPoint_floor(R0), R5; \
	LSL   $6, R1; \
	UMULH R2, R1, R1; \
	ADD   R3, R1; \
	SUB   R4, R1, R4; \
	MOVD  $const_resyncInterval, R2; \
	CMP   R2, R4; \
	BHS   invalid; \
	CMP   R5, R1; \
	CSEL  LT, R5, R1, R1

// func readTime(s *source) time.Duration
TEXT ·readTime(SB), NOSPLIT|NOFRAME, $0-16
	MOVD s+0(FP), R0
	MOVD source_read(R0), R1
	CBNZ R1, slow
	MRS  CNTVCT_EL0, R1
	CONVERT(slow)
	MOVD R1, ret+8(FP)
	RET

slow:
	JMP ·readTimeSlow(SB)

// func convertCount(p *syncPoint, count uint64) (now time.Duration, ok bool)
TEXT ·convertCount(SB), NOSPLIT, $0-25
	MOVD p+0(FP), R0
	MOVD count+8(FP), R1
	MOVD $0, R6
	CONVERT(done)
	MOVD $1, R6

done:
	MOVD R1, now+16(FP)
	MOVB R6, ok+24(FP)
	RET

// func readCounter() uint64
TEXT ·readCounter(SB), NOSPLIT, $0-8
	MRS  CNTVCT_EL0, R0
	MOVD R0, ret+0(FP)
	RET

// func readCounterOrdered() uint64
TEXT ·readCounterOrdered(SB), NOSPLIT, $0-8
	DSB $9 // ISHLD: earlier loads
	ISB $15
	JMP ·readCounter(SB)
