//go:build !purego

#include "textflag.h"

// func relaxCPU()
TEXT ·relaxCPU(SB), NOSPLIT, $0-0
	PAUSE
	RET
