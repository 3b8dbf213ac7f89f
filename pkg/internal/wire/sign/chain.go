package sign

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"math/big"
	"strings"
)

// Chain makes or checks the signatures of one request under one key: that of
// its head, and then those of its chunks, each of which covers the one before.
type Chain struct {
	algorithm, time, scope string
	mac                    []byte            // SigV4
	ecdsa                  *ecdsa.PrivateKey // SigV4a
	last                   string
}

func (a *AWS) chain(key AWSKey) (c *Chain, err error) {
	c = &Chain{algorithm: a.algorithm, time: a.Time.UTC().Format(amzTime)}
	if a.algorithm == sigV4a {
		c.scope = c.time[:8] + "/" + a.Service + "/aws4_request"
		c.ecdsa, err = deriveECDSA(key)
		return c, err
	}
	scope := []string{c.time[:8], a.Regions[0], a.Service, "aws4_request"}
	c.scope, c.mac = strings.Join(scope, "/"), []byte("AWS4"+key.Secret)
	for _, part := range scope {
		c.mac = hmacSHA256(c.mac, part)
	}
	return c, nil
}

// Signature returns the latest signature.
func (c *Chain) Signature() string { return c.last }

// text returns the string to sign. kind is empty for the head.
func (c *Chain) text(kind, hashes string) string {
	if kind != "" {
		hashes = c.last + "\n" + hashes
	}
	return c.algorithm + kind + "\n" + c.time + "\n" + c.scope + "\n" + hashes
}

func (c *Chain) sign(kind, hashes string) (string, error) {
	text := c.text(kind, hashes)
	if c.ecdsa == nil {
		c.last = hex.EncodeToString(hmacSHA256(c.mac, text))
		return c.last, nil
	}
	digest := sha256.Sum256([]byte(text))
	signature, err := ecdsa.SignASN1(rand.Reader, c.ecdsa, digest[:])
	c.last = hex.EncodeToString(signature)
	return c.last, err
}

func (c *Chain) verify(kind, signature, hashes string) (ok bool) {
	signature = strings.TrimRight(signature, "*")
	raw, err := hex.DecodeString(signature)
	if err != nil {
		return false
	}
	if text := c.text(kind, hashes); c.ecdsa == nil {
		ok = hmac.Equal(raw, hmacSHA256(c.mac, text))
	} else {
		digest := sha256.Sum256([]byte(text))
		ok = ecdsa.VerifyASN1(&c.ecdsa.PublicKey, digest[:], raw)
	}
	if ok {
		c.last = signature
	}
	return ok
}

// width is the length of a chunk's signature. ECDSA's are padded to it, so
// that a body's length is known beforehand.
func (c *Chain) width() int { return signatureWidth(c.algorithm) }

func signatureWidth(algorithm string) int {
	if algorithm == sigV4a {
		return 144
	}
	return 64
}

func hmacSHA256(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// deriveECDSA makes SigV4a's key from an access key: NIST SP 800-108's counter
// mode, repeated until the result is a valid scalar.
func deriveECDSA(key AWSKey) (*ecdsa.PrivateKey, error) {
	curve := elliptic.P256()
	limit := new(big.Int).Sub(curve.Params().N, big.NewInt(2)).FillBytes(make([]byte, 32))
	for counter := byte(1); counter < 255; counter++ {
		input := "\x00\x00\x00\x01" + sigV4a + "\x00" + key.ID + string([]byte{counter}) + "\x00\x00\x01\x00"
		scalar := hmacSHA256([]byte("AWS4A"+key.Secret), input)
		if bytes.Compare(scalar, limit) > 0 {
			continue
		}
		d := new(big.Int).SetBytes(scalar)
		return ecdsa.ParseRawPrivateKey(curve, d.Add(d, big.NewInt(1)).FillBytes(scalar))
	}
	return nil, errors.New("no SigV4a key can be derived from this access key")
}
