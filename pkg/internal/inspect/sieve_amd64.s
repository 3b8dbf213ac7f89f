//go:build !purego

#include "textflag.h"

// Spreads 11 bytes over eight overlapping grams.
DATA spread<>+0(SB)/8, $0x0403020103020100
DATA spread<>+8(SB)/8, $0x0605040305040302
DATA spread<>+16(SB)/8, $0x0807060507060504
DATA spread<>+24(SB)/8, $0x0a09080709080706
GLOBL spread<>(SB), RODATA|NOPTR, $32

// A byte is in a word if the entries for its two nibbles share a bit. The bits
// stand for the rows 2x, 3x, 4x and 6x, 5x, and 7x of ASCII.
DATA low<>+0(SB)/8, $0x1e1e1e1e1e1e1e1a
DATA low<>+8(SB)/8, $0x0d040504051c1e1e
GLOBL low<>(SB), RODATA|NOPTR, $16
DATA high<>+0(SB)/8, $0x1004080402010000
DATA high<>+8(SB)/8, $0
GLOBL high<>(SB), RODATA|NOPTR, $16

#define SPLAT(value, x, y) \
	MOVL $value, AX; \
	VMOVD AX, x; \
	VPBROADCASTD x, y

// GRAMS stores one byte of marks.gram.
#define GRAMS(n) \
	VBROADCASTI128 (8*n)(SI), Y0; \
	VPSHUFB Y15, Y0, Y0; \
	VPMULLD Y14, Y0, Y0; \
	VPSRLD $20, Y0, Y1; \
	VPSLLD $12, Y0, Y0; \
	VPSRLD $27, Y0, Y0; \
	VPCMPEQD Y2, Y2, Y2; \
	VPXOR Y3, Y3, Y3; \
	VPGATHERDD Y2, (BX)(Y1*4), Y3; \
	VPSLLVD Y0, Y3, Y3; \
	VMOVMSKPS Y3, AX; \
	MOVB AX, n(DI)

// CLASSES stores one half of marks.word and of marks.escape.
#define CLASSES(n) \
	VMOVDQU (32*n)(SI), Y0; \
	VPSRLW $4, Y0, Y1; \
	VPAND Y11, Y1, Y1; \
	VPSHUFB Y1, Y12, Y1; \
	VPSHUFB Y0, Y13, Y2; \
	VPAND Y1, Y2, Y1; \
	VPCMPGTB Y5, Y1, Y1; \
	VPMOVMSKB Y1, AX; \
	MOVL AX, (8+4*n)(DI); \
	VMOVDQU (32*n+1)(SI), Y1; \
	VPCMPEQB Y8, Y1, Y2; \
	VPCMPEQB Y7, Y1, Y3; \
	VPCMPEQB Y6, Y1, Y1; \
	VPOR Y2, Y3, Y2; \
	VPOR Y1, Y2, Y2; \
	VPCMPEQB Y9, Y0, Y1; \
	VPAND Y1, Y2, Y2; \
	VPCMPEQB Y10, Y0, Y1; \
	VPOR Y1, Y2, Y2; \
	VPMOVMSKB Y2, AX; \
	MOVL AX, (16+4*n)(DI)

// func siftAVX2(s *sieve, b *byte, out *marks, strides int)
TEXT ·siftAVX2(SB), NOSPLIT, $0-32
	MOVQ s+0(FP), BX
	MOVQ b+8(FP), SI
	MOVQ out+16(FP), DI
	MOVQ strides+24(FP), CX
	VMOVDQU spread<>(SB), Y15
	SPLAT(0x9e3779b1, X14, Y14) // gramHash
	VBROADCASTI128 low<>(SB), Y13
	VBROADCASTI128 high<>(SB), Y12
	SPLAT(0x0f0f0f0f, X11, Y11)
	SPLAT(0x25252525, X10, Y10) // percent
	SPLAT(0x5c5c5c5c, X9, Y9)   // backslash
	SPLAT(0x75757575, X8, Y8)   // u
	SPLAT(0x78787878, X7, Y7)   // x
	SPLAT(0x2f2f2f2f, X6, Y6)   // slash
	VPXOR Y5, Y5, Y5

loop:
	GRAMS(0)
	GRAMS(1)
	GRAMS(2)
	GRAMS(3)
	GRAMS(4)
	GRAMS(5)
	GRAMS(6)
	GRAMS(7)
	CLASSES(0)
	CLASSES(1)
	ADDQ $64, SI
	ADDQ $24, DI
	DECQ CX
	JNZ  loop
	VZEROUPPER
	RET
