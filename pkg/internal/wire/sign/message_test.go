package sign

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"strings"
	"testing"
)

const rfcRequest = "POST /foo?param=Value&Pet=dog HTTP/1.1\nHost:example.com\nDate:Tue, 20 Apr 2021 02:07:55 GMT\n" +
	"Content-Type:application/json\nContent-Length:18\n"

// The cases of RFC 9421, B.2.5 and B.2.6, whose signatures are not random.
const (
	rfcHMAC = `Signature-Input:sig-b25=("date" "@authority" "content-type");created=1618884473;keyid="test-shared-secret"` +
		"\nSignature:sig-b25=:pxcQw6G3AjtMBQjwo8XzkZf/bws5LelbaMk5rGIGtE8=:"
	rfcEd25519 = `Signature-Input:sig-b26=("date" "@method" "@path" "@authority" "content-type" "content-length");created=1618884473;keyid="test-key-ed25519"` +
		"\nSignature:sig-b26=:wqcAqbmYJ2ji2glfAMaRy4gruYYnx2nEFN2HN6jrnDnQCK1u02Gb04v9EDgwUPiu4A0w6vuQv5lIp5WPpBKRCw==:"
)

func TestMessagesOfTheRFC(t *testing.T) {
	shared, _ := base64.StdEncoding.DecodeString("uzvJfB4u3N0Jy4T7NZ75MDVcr8zSTInedJtkgcu46YW4XByzNJjxBdtjUkdJPBtbmHhIDi6pcl8jsasjlTMtDQ==")
	der, _ := base64.StdEncoding.DecodeString("MC4CAQAwBQYDK2VwBCIEIJ+DYvh6SEqVTm50DFtMDoQikTmiCqirVv9mWG9qfSnF")
	private := &Key{private: ed25519.NewKeyFromSeed(der[len(der)-ed25519.SeedSize:])}
	for headers, key := range map[string]*Key{rfcHMAC: SharedKey(shared), rfcEd25519: private} {
		r := parseRequest(rfcRequest + headers)
		want := r.Header.Get("Signature")
		messages, err := ParseMessages(r)
		if err != nil {
			t.Fatal(err)
		}
		m := messages[0]
		if m.Verify(r, SharedKey([]byte("another")), "") == nil || m.Verify(r, key, "rsa-pss-sha512") == nil {
			t.Errorf("%s passes with another key or algorithm", m.KeyID)
		}
		if err := m.Verify(r, key, ""); err != nil {
			t.Fatalf("%s: %v", m.KeyID, err)
		}
		if err := m.Sign(r, key); err != nil || r.Header.Get("Signature") != want {
			t.Errorf("signed again: %s, %v", r.Header.Get("Signature"), err)
		}
	}
}

func TestEveryAlgorithmTellsAThrowawayFromItsKey(t *testing.T) {
	keys := map[string]*Key{}
	for _, curve := range []elliptic.Curve{elliptic.P256(), elliptic.P384(), elliptic.P521()} {
		private, _ := ecdsa.GenerateKey(curve, rand.Reader)
		keys[curve.Params().Name] = &Key{private: private, block: "EC PRIVATE KEY"}
	}
	private, _ := rsa.GenerateKey(rand.Reader, 1280)
	keys["RSA"] = &Key{private: private, block: "RSA PRIVATE KEY"}
	keys["Ed25519"] = &Key{private: ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), block: "PRIVATE KEY"}
	for family, key := range keys {
		text, _ := key.Throwaway()
		throwaway, err := ParseKey(text)
		if err != nil || throwaway.family() != family || throwaway.block != key.block {
			t.Fatalf("%s: %v", family, err)
		}
		for _, a := range algorithms {
			signature, err := key.sign(a, "text")
			if (err == nil) != (a.family == family) || key.verify(a, "text", signature) != (err == nil) || throwaway.verify(a, "text", signature) {
				t.Errorf("%s with a key of %s: %v", a.name, family, err)
			}
		}
		signs := 0
		for _, name := range jwtAlgorithms {
			header := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"` + name + `","x5t":"a"}`))
			if text, err := ParseJWT(header + ".e30.AAAA").Sign(key); err == nil {
				signs++
				if token := ParseJWT(text); !token.Verify(key) || token.Verify(throwaway) || token.Header["x5t"] != "a" {
					t.Errorf("%s with a key of %s gives %s", name, family, text)
				}
			}
		}
		if signs == 0 || signs > 1 && family != "RSA" {
			t.Errorf("a key of %s signs tokens in %d ways", family, signs)
		}
	}
}

func TestAKeyGivenTwiceIsRefused(t *testing.T) {
	for input, fine := range map[string]bool{
		`a=("date");keyid="x",b=( "date" ); keyid="y"`: true,
		`a=("date");keyid="x", a=("date");keyid="y"`:   false,
		`a=("date");keyid="x";keyid="y"`:               false,
		`a=("date" "date")`:                            false,
	} {
		if _, err := ParseMessages(parseRequest(rfcRequest + "Signature-Input:" + input)); (err == nil) != fine {
			t.Errorf("%s: %v", input, err)
		}
	}
}

func FuzzMessages(f *testing.F) {
	f.Add(rfcHMAC)
	f.Add(`Signature-Input:a=("@query-param";name="Pet" "@target-uri");alg="hmac-sha256", b=()` + "\nSignature:a=:AA==:\nContent-Digest:sha-256=:AA==:")
	key := SharedKey([]byte("key"))
	f.Fuzz(func(t *testing.T, headers string) {
		r := parseRequest(rfcRequest + headers)
		_, _ = ContentDigests(r)
		messages, _ := ParseMessages(r)
		for _, m := range messages {
			if m.Verify(r, key, "") == nil {
				t.Fatal("it passes without the key")
			}
		}
	})
}

func TestAPaddedJWTIsRead(t *testing.T) {
	secret, encode := make([]byte, 32), base64.URLEncoding.EncodeToString
	text := encode([]byte(`{"alg":"HS256"} `)) + "." + encode([]byte(`{"a":1}`))
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(text))
	token := ParseJWT(text + "." + encode(mac.Sum(nil)))
	if token == nil || !token.Verify(SharedKey(secret)) || token.Verify(SharedKey([]byte("another key"))) {
		t.Errorf("%s is read as %+v", text, token)
	}
}

func FuzzJWT(f *testing.F) {
	f.Add(`{"alg":"HS256"}`, `{"iss":"a","iss":1e400,"aud":["b"]}`)
	f.Add(`{"alg":"none"}`, `null`)
	key := SharedKey(make([]byte, 32))
	f.Fuzz(func(t *testing.T, header, claims string) {
		encode := base64.RawURLEncoding.EncodeToString
		ParseJWT(header + claims)
		token := ParseJWT(encode([]byte(header)) + "." + encode([]byte(claims)) + ".AAAA")
		if token == nil {
			return
		} else if token.Verify(key) {
			t.Fatal("it passes without the key")
		}
		token.Header = nil // the broker signs only a few fields, and others change how a token is verified
		if text, err := token.Sign(key); err == nil && strings.HasPrefix(text, "ey") && len(text) <= maxJWT && !ParseJWT(text).Verify(key) {
			t.Fatalf("%s does not verify", text)
		}
	})
}
