package sign

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/rsa"
	_ "crypto/sha512" // for crypto.SHA384 and crypto.SHA512
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
)

// Key is a private key, or a shared secret.
type Key struct {
	private crypto.Signer
	shared  []byte
	block   string // the PEM type that it came in
}

// SharedKey returns a key for HMAC.
func SharedKey(secret []byte) *Key { return &Key{shared: secret} }

// ParseKey reads an unencrypted RSA, ECDSA or Ed25519 key in PEM.
func ParseKey(text string) (*Key, error) {
	for b, rest := pem.Decode([]byte(text)); b != nil; b, rest = pem.Decode(rest) {
		var key any
		switch b.Type {
		case "PRIVATE KEY":
			key, _ = x509.ParsePKCS8PrivateKey(b.Bytes)
		case "RSA PRIVATE KEY":
			if k, err := x509.ParsePKCS1PrivateKey(b.Bytes); err == nil {
				key = k
			}
		case "EC PRIVATE KEY":
			if k, err := x509.ParseECPrivateKey(b.Bytes); err == nil {
				key = k
			}
		}
		if private, ok := key.(crypto.Signer); ok {
			return &Key{private: private, block: b.Type}, nil
		}
	}
	return nil, errors.New("it is not an unencrypted RSA, ECDSA or Ed25519 private key in PEM")
}

// Throwaway returns a new private key of the same kind, in the same form. An
// RSA key has 2048 bits whatever k has, since a larger one takes seconds.
func (k *Key) Throwaway() (string, error) {
	var private any
	var err error
	switch real := k.private.(type) {
	case *rsa.PrivateKey:
		private, err = rsa.GenerateKey(rand.Reader, 2048)
	case *ecdsa.PrivateKey:
		private, err = ecdsa.GenerateKey(real.Curve, rand.Reader)
	default:
		_, private, err = ed25519.GenerateKey(rand.Reader)
	}
	if err != nil {
		return "", err
	}
	var der []byte
	switch k.block {
	case "RSA PRIVATE KEY":
		der = x509.MarshalPKCS1PrivateKey(private.(*rsa.PrivateKey))
	case "EC PRIVATE KEY":
		der, err = x509.MarshalECPrivateKey(private.(*ecdsa.PrivateKey))
	default:
		der, err = x509.MarshalPKCS8PrivateKey(private)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: k.block, Bytes: der})), err
}

// An algorithm is one of RFC 9421's.
type algorithm struct {
	name   string
	family string
	hash   crypto.Hash
	pss    bool
}

var algorithms = []algorithm{
	{"rsa-v1_5-sha256", "RSA", crypto.SHA256, false},
	{"rsa-pss-sha512", "RSA", crypto.SHA512, true},
	{"ecdsa-p256-sha256", "P-256", crypto.SHA256, false},
	{"ecdsa-p384-sha384", "P-384", crypto.SHA384, false},
	{"ed25519", "Ed25519", 0, false},
	{"hmac-sha256", "HMAC", crypto.SHA256, false},
}

func (k *Key) family() string {
	switch private := k.private.(type) {
	case nil:
		return "HMAC"
	case *rsa.PrivateKey:
		return "RSA"
	case *ecdsa.PrivateKey:
		return private.Curve.Params().Name
	}
	return "Ed25519"
}

func (a algorithm) digest(text string) []byte {
	if a.hash == 0 {
		return []byte(text)
	}
	h := a.hash.New()
	h.Write([]byte(text))
	return h.Sum(nil)
}

func scalarSize(curve elliptic.Curve) int { return (curve.Params().BitSize + 7) / 8 }

func (k *Key) sign(a algorithm, text string) ([]byte, error) {
	if k.family() != a.family {
		return nil, fmt.Errorf("its key is now %s, and the sandbox's is %s", k.family(), a.family)
	}
	switch private := k.private.(type) {
	case nil:
		return hmacSHA256(k.shared, text), nil
	case *ecdsa.PrivateKey:
		r, s, err := ecdsa.Sign(rand.Reader, private, a.digest(text))
		if err != nil {
			return nil, err
		}
		n := scalarSize(private.Curve)
		return append(r.FillBytes(make([]byte, n)), s.FillBytes(make([]byte, n))...), nil
	}
	var options crypto.SignerOpts = a.hash
	if a.pss {
		options = &rsa.PSSOptions{Hash: a.hash, SaltLength: rsa.PSSSaltLengthEqualsHash}
	}
	return k.private.Sign(rand.Reader, a.digest(text), options)
}

func (k *Key) verify(a algorithm, text string, signature []byte) bool {
	if k.family() != a.family {
		return false
	}
	switch private := k.private.(type) {
	case *rsa.PrivateKey:
		if a.pss {
			return rsa.VerifyPSS(&private.PublicKey, a.hash, a.digest(text), signature, nil) == nil
		}
		return rsa.VerifyPKCS1v15(&private.PublicKey, a.hash, a.digest(text), signature) == nil
	case *ecdsa.PrivateKey:
		n := scalarSize(private.Curve)
		return len(signature) == 2*n &&
			ecdsa.Verify(&private.PublicKey, a.digest(text), new(big.Int).SetBytes(signature[:n]), new(big.Int).SetBytes(signature[n:]))
	case ed25519.PrivateKey:
		return ed25519.Verify(private.Public().(ed25519.PublicKey), []byte(text), signature)
	}
	return hmac.Equal(signature, hmacSHA256(k.shared, text))
}
