//go:build soak

#include "textflag.h"

GLOBL kernel<>(SB), NOPTR, $8
GLOBL skew<>(SB), NOPTR, $8

// func install(seconds *int64)
TEXT ·install(SB), NOSPLIT, $0-8
	MOVQ seconds+0(FP), AX
	MOVQ AX, skew<>(SB)
	MOVQ runtime·vdsoClockgettimeSym(SB), AX
	MOVQ AX, kernel<>(SB)
	LEAQ shim<>(SB), AX
	MOVQ AX, runtime·vdsoClockgettimeSym(SB)
	RET

// shim is called as in C: DI is the clock, and SI points to a timespec.
TEXT shim<>(SB), NOSPLIT|NOFRAME, $0
	PUSHQ DI
	PUSHQ SI
	PUSHQ SI // aligns the stack
	MOVQ  kernel<>(SB), AX
	CALL  AX
	POPQ  SI
	POPQ  SI
	POPQ  DI
	TESTL DI, DI // CLOCK_REALTIME is 0
	JNE   done
	MOVQ  skew<>(SB), CX
	MOVQ  (CX), CX
	ADDQ  CX, (SI)

done:
	RET
