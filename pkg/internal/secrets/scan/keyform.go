package scan

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// keyGrams are the version numbers with which a private key in DER starts, in
// base64 at each alignment, and the start of OpenSSH's format. Each has its
// offset in the key.
var keyGrams = map[uint32]int{
	gramOf([]byte("IBAA")): 6, gramOf([]byte("IBAD")): 6, gramOf([]byte("IBAT")): 6, gramOf([]byte("IBAQ")): 6,
	gramOf([]byte("AgEA")): 4, gramOf([]byte("AgEB")): 4,
	gramOf([]byte("AQAw")): 4, gramOf([]byte("AQEE")): 4, gramOf([]byte("AQEw")): 4,
	gramOf([]byte("b3Bl")): 0,
}

var endGram = gramOf([]byte("-END"))

// formSize is how many characters formOf looks at.
const formSize = 32

// keyForm is what the start of a key says about it.
type keyForm struct {
	known bool
	// size is how many characters the key has, if the start tells, and least how
	// many it takes to reach any that are not the same in every key.
	size, least int
	// sharedHead is set if keys may differ only near their end, because they
	// start with the parameters of a group.
	sharedHead bool
}

// formOf recognises PKCS #1, PKCS #8, SEC 1 and OpenSSH keys. Certificates,
// requests and public keys have no version number in that place.
func formOf(chars []byte) keyForm {
	const sequence, integer, octets, identifier = 0x30, 2, 4, 6
	if bytes.HasPrefix(chars, []byte("b3BlbnNzaC1rZXktdjEA")) {
		return keyForm{known: true, least: 136}
	}
	if len(chars) < minRun || chars[0] != 'M' {
		return keyForm{}
	}
	var buf [formSize]byte
	der := decodeBase64(buf[:0], head(chars, formSize))
	tag, size, rest := derHeader(der)
	if tag != sequence || len(rest) < 3 || rest[0] != integer || rest[1] != 1 || rest[2] > 1 {
		return keyForm{}
	}
	form := keyForm{known: true, size: (len(der) - len(rest) + size + 2) / 3 * 4, sharedHead: true}
	tag, first, content := derHeader(rest[3:])
	switch {
	case first >= size || len(content) < 3:
		return keyForm{}
	case tag == integer && first >= 64:
		// An RSA key is over four times as long as its modulus, a DSA key is not.
		form.sharedHead = size < 4*first
	case tag == sequence && content[0] == identifier && int(content[1]) <= first-2 && isKeyAlgorithm(content[2:]):
		form.sharedHead = !bytes.HasPrefix(content[2:], []byte(rsaFamily))
	case tag == octets && rest[2] == 1 && first >= 24 && first <= 72 && first%4 < 3 && size < 8*first+256:
	default:
		return keyForm{}
	}
	return form
}

const rsaFamily = "\x2a\x86\x48\x86\xf7\x0d\x01\x01"

// isKeyAlgorithm tells PKCS #8 from encrypted data of CMS, which starts alike.
func isKeyAlgorithm(oid []byte) bool {
	return slices.ContainsFunc([]string{
		rsaFamily,
		"\x2a\x86\x48\x86\xf7\x0d\x01\x03", // Diffie-Hellman
		"\x2a\x86\x48\xce",                 // DSA and elliptic curves
		"\x2b\x65",                         // Ed25519 and its kin
		"\x60\x86\x48\x01\x65\x03\x04",     // ML-DSA, SLH-DSA and ML-KEM
	}, func(family string) bool { return bytes.HasPrefix(oid, []byte(family)) })
}

// sizeOfOpenSSH returns how many characters a key of OpenSSH has that starts
// with these, or 0 if they are too few to tell.
func sizeOfOpenSSH(chars []byte) int {
	b, at := decodeBase64(nil, head(chars, 2*maxMatch)), len("openssh-key-v1\x00")
	// A cipher, a key derivation, its options, a count, and both halves of the key.
	for field := range 6 {
		if at+4 > len(b) {
			return 0
		}
		if at += 4; field != 3 {
			at += int(min(binary.BigEndian.Uint32(b[at-4:]), maxToken))
		}
	}
	return (at + 2) / 3 * 4
}

// derHeader reads the tag and length of a value of which b may be only the start.
func derHeader(b []byte) (tag byte, size int, content []byte) {
	switch {
	case len(b) < 4:
	case b[1] < 0x80:
		return b[0], int(b[1]), b[2:]
	case b[1] == 0x81:
		return b[0], int(b[2]), b[3:]
	case b[1] == 0x82:
		return b[0], int(b[2])<<8 | int(b[3]), b[4:]
	}
	return 0, 0, nil
}
