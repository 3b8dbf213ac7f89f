//go:build !purego

#include "go_asm.h"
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

#define BYTES(value, z) \
	MOVL $value, AX; \
	VPBROADCASTB AX, z

// PROBE keeps in K1 the offsets for which a table has the bit that pick names.
#define PROBE(index, pick, lower, upper) \
	VPERMI2B upper, lower, index; \
	VPTESTMB index, pick, K1, K1

// func siftAVX512(s *sieve, b *byte, out *marks, strides int)
TEXT ·siftAVX512(SB), NOSPLIT, $0-32
	MOVQ s+0(FP), BX
	MOVQ b+8(FP), SI
	MOVQ out+16(FP), DI
	MOVQ strides+24(FP), CX
	VMOVDQU8 (sieve_coarse+0*64)(BX), Z16
	VMOVDQU8 (sieve_coarse+1*64)(BX), Z17
	VMOVDQU8 (sieve_coarse+2*64)(BX), Z18
	VMOVDQU8 (sieve_coarse+3*64)(BX), Z19
	VMOVDQU8 (sieve_coarse+4*64)(BX), Z20
	VMOVDQU8 (sieve_coarse+5*64)(BX), Z21
	VMOVDQU8 (sieve_coarse+6*64)(BX), Z22
	VMOVDQU8 (sieve_coarse+7*64)(BX), Z23
	VMOVDQU8 ·scramble(SB), Z24
	MOVQ $0x8040201008040201, AX
	VPBROADCASTQ AX, Z25 // for each byte, the bit that its lowest three name
	VMOVDQU8 ·class(SB), Z26
	VMOVDQU8 ·class+64(SB), Z27
	BYTES(const_isWord, Z28)
	BYTES(0x25, Z29) // percent
	BYTES(0x5c, Z30) // backslash
	BYTES(const_isEscapeKind, Z31)

stride:
	VMOVDQU8 (SI), Z0
	VMOVDQU8 1(SI), Z1
	VMOVDQU8 2(SI), Z2
	VMOVDQU8 3(SI), Z3

	// The hashes of sieve.add.
	VPERMB Z24, Z0, Z4
	VPERMB Z24, Z1, Z5
	VPERMB Z24, Z2, Z6
	VPERMB Z24, Z3, Z7
	VPADDB Z4, Z1, Z8
	VPXORQ Z6, Z8, Z8
	VPADDB Z5, Z2, Z9
	VPXORQ Z4, Z9, Z9
	VPADDB Z6, Z0, Z10
	VPXORQ Z5, Z10, Z10
	VPADDB Z8, Z5, Z11
	VPERMB Z25, Z3, Z3
	VPERMB Z25, Z7, Z7
	VPERMB Z25, Z9, Z4
	VPERMB Z25, Z10, Z5
	KXNORQ K0, K0, K1
	PROBE(Z8, Z3, Z16, Z17)
	PROBE(Z9, Z7, Z18, Z19)
	PROBE(Z10, Z4, Z20, Z21)
	PROBE(Z11, Z5, Z22, Z23)

	// The table has only ASCII, so other bytes are masked out.
	VPCMPEQB Z29, Z0, K3
	VPCMPEQB Z30, Z0, K4
	VPMOVB2M Z0, K5
	VPMOVB2M Z1, K6
	VPERMI2B Z27, Z26, Z0
	VPERMI2B Z27, Z26, Z1
	VPTESTMB Z28, Z0, K2
	VPTESTMB Z31, Z1, K4, K4
	KANDNQ K2, K5, K2
	KANDNQ K4, K6, K4
	KORQ K3, K4, K3
	KMOVQ K2, marks_word(DI)
	KMOVQ K3, marks_escape(DI)

	KMOVQ K1, R8
	MOVQ  R8, R9
	TESTQ R8, R8
	JNZ   confirm

next:
	MOVQ R9, marks_gram(DI)
	ADDQ $64, SI
	ADDQ $marks__size, DI
	DECQ CX
	JNZ  stride
	VZEROUPPER
	RET

	// Clear in R9 each offset of R8 whose gram is not in sieve.bits.
confirm:
	TZCNTQ R8, R10
	IMUL3L $-0x61c8864f, (SI)(R10*1), AX // gramHash
	MOVL   AX, DX
	SHRL   $20, DX
	SHRL   $15, AX
	SHLXL  AX, (BX)(DX*4), DX
	NOTL   DX
	SHRL   $31, DX
	SHLXQ  R10, DX, DX
	XORQ   DX, R9
	BLSRQ  R8, R8
	JNZ    confirm
	JMP    next

// TOP moves the top bit of each byte to AX, and the next bit to the top.
#define TOP \
	VPMOVB2M Z16, K1; \
	KMOVQ K1, AX; \
	VPADDB Z16, Z16, Z16

// func planesAVX512(table *[128]byte, chars *byte) (first, second, third, fourth uint64)
TEXT ·planesAVX512(SB), NOSPLIT, $0-48
	MOVQ table+0(FP), BX
	MOVQ chars+8(FP), SI
	VMOVDQU8 (SI), Z16
	VMOVDQU8 (BX), Z17
	VPERMI2B 64(BX), Z17, Z16
	TOP
	MOVQ AX, first+16(FP)
	TOP
	MOVQ AX, second+24(FP)
	TOP
	MOVQ AX, third+32(FP)
	TOP
	MOVQ AX, fourth+40(FP)
	RET
