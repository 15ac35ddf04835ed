//go:build !purego

#include "textflag.h"

// func relaxCPU()
// ISB rather than YIELD, which does nothing on cores without SMT.
TEXT ·relaxCPU(SB), NOSPLIT, $0-0
	ISB $15
	RET
