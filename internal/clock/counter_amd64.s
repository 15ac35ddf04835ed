//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// CONVERT is convertCount for the syncPoint at CX and the count, shifted
// left by 6, in AX. It leaves the time in DX, or jumps to invalid.
#define CONVERT(invalid) \
	MULQ    syncPoint_scale(CX); \
	ADDQ    syncPoint_offset(CX), DX; \
	MOVQ    DX, AX; \
	SUBQ    syncPoint_start(CX), AX; \
	CMPQ    AX, $const_resyncInterval; \
	JAE     invalid; \
	CMPQ    DX, syncPoint_floor(CX); \
	CMOVQLT syncPoint_floor(CX), DX

// func readTime(s *source) time.Duration
TEXT ·readTime(SB), NOSPLIT, $0-16
	MOVQ s+0(FP), CX
	CMPQ source_read(CX), $0
	JNE  slow
	RDTSC
	SHLQ $38, DX
	SHLQ $6, AX
	ORQ  DX, AX
	CONVERT(slow)
	MOVQ DX, ret+8(FP)
	RET

slow:
	JMP ·readTimeSlow(SB)

// func convertCount(p *syncPoint, count uint64) (now time.Duration, ok bool)
TEXT ·convertCount(SB), NOSPLIT, $0-25
	MOVQ p+0(FP), CX
	MOVQ count+8(FP), AX
	MOVB $0, ok+24(FP)
	SHLQ $6, AX
	CONVERT(done)
	MOVB $1, ok+24(FP)

done:
	MOVQ DX, now+16(FP)
	RET

// func readCounter() uint64
TEXT ·readCounter(SB), NOSPLIT, $0-8
	RDTSC
	SHLQ $32, DX
	ORQ  DX, AX
	MOVQ AX, ret+0(FP)
	RET

// func readCounterOrdered() uint64
TEXT ·readCounterOrdered(SB), NOSPLIT, $0-8
	LFENCE
	JMP ·readCounter(SB)
