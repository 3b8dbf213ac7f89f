package scan

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"io"
	"maps"
	"math/big"
	"slices"
	"strings"
	"testing"
	"testing/cryptotest"

	"golang.org/x/crypto/ssh"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func inPEM(label string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der}))
}

// testKey is a key file, with the lines of it that are secret.
type testKey struct {
	file  string
	lines []string
	// structured is set if its first line shows what it is.
	structured bool
}

func testKeys(t *testing.T, seed uint64) map[string]testKey {
	cryptotest.SetGlobalRandom(t, seed)
	r := seeded(seed)
	number := func(size int) *big.Int {
		return must(rand.Int(rand.Reader, new(big.Int).Lsh(big.NewInt(1), uint(8*size))))
	}
	rsaKey := must(rsa.GenerateKey(rand.Reader, 1024))
	p256, p521 := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), must(ecdsa.GenerateKey(elliptic.P521(), rand.Reader))
	_, ed, _ := ed25519.GenerateKey(rand.Reader)
	pkcs8 := func(key any) string { return inPEM("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))) }
	openSSH := func(key any) string {
		block := must(ssh.MarshalPrivateKey(key, "me@host"))
		return "-----BEGIN " + block.Type + "-----\n" + wrapped(b64(string(block.Bytes)), 70, "\n") + "\n-----END " + block.Type + "-----\n"
	}
	integers := func(list ...*big.Int) []byte { return must(asn1.Marshal(append([]*big.Int{new(big.Int)}, list...))) }
	group := new(big.Int).SetBytes(randomBytes(256))
	opaque := func(size, width int) string {
		return wrapped(b64(string(number(size).Bytes())), width, "\n") + "\n"
	}
	keys := map[string]testKey{}
	for name, file := range map[string]string{
		"PKCS #1":    inPEM("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(rsaKey)),
		"8192 bits":  inPEM("RSA PRIVATE KEY", integers(number(1024), big.NewInt(65537), number(1024), number(512), number(512), number(512), number(512), number(512))),
		"DSA":        inPEM("DSA PRIVATE KEY", integers(group, big.NewInt(7), group, number(256), number(20))),
		"PKCS #8":    pkcs8(rsaKey),
		"PKCS #8 EC": pkcs8(p256), "PKCS #8 Ed25519": pkcs8(ed),
		"SEC 1":      inPEM("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(p256))),
		"SEC 1 P521": inPEM("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(p521))),
		"OpenSSH":    openSSH(ed), "OpenSSH RSA": openSSH(rsaKey), "OpenSSH EC": openSSH(p256),
		"?encrypted": fill(r, "-----BEGIN RSA PRIVATE {K}-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,{D32}\n\n"+opaque(1200+16*int(seed%3), 64)+"-----END RSA PRIVATE {K}-----\n"),
		"?PGP":       fill(r, "-----BEGIN PGP PRIVATE {K} BLOCK-----\nComment: Alice's key\n\n"+opaque(2500+int(seed), 64)+"={A4}\n-----END PGP PRIVATE {K} BLOCK-----\n"),
		"?PuTTY":     fill(r, "Private-Lines: 14\n"+opaque(640+int(seed), 64)+"Private-MAC: {H40}\n"),
	} {
		lines := slices.DeleteFunc(strings.Split(file, "\n"), func(line string) bool {
			return line == "" || strings.ContainsAny(line, ":-") || line[0] == '=' && len(line) == 5
		})
		keys[name] = testKey{file, lines, name[0] != '?'}
	}
	return keys
}

// eachLine prints each line by a format that has the line and its number.
func eachLine(format string) func(string) string {
	return func(file string) string {
		var b strings.Builder
		for i, line := range strings.Split(strings.TrimSuffix(file, "\n"), "\n") {
			b.WriteString(strings.NewReplacer("LINE", line, "NO", fmt.Sprint(i+1), "PAD", fmt.Sprintf("%6d", i+1), "MS", fmt.Sprint(1000+37*i)).Replace(format))
		}
		return b.String()
	}
}

var prints = map[string]func(string) string{
	"cat": eachLine("LINE\n"), "CRLF": eachLine("LINE\r\n"), "grep -n": eachLine("NO:LINE\n"),
	"grep -rn":    eachLine("/home/user/Projects/TestRun4Xq9/tests/fixtures/server.key:NO:LINE\n"),
	"grep colour": eachLine("\x1b[35m\x1b[Ka.key\x1b[m\x1b[K\x1b[36m\x1b[K:\x1b[m\x1b[K\x1b[32m\x1b[KNO\x1b[m\x1b[K:\x1b[01;31m\x1b[KLINE\x1b[m\x1b[K\n"),
	"removed":     eachLine("-LINE\n"), "added": eachLine("+LINE\n"), "added in colour": eachLine("\x1b[32m+\x1b[m\x1b[32mLINE\x1b[m\n"),
	"comment": eachLine("# LINE\n"), "quote": eachLine("> LINE\n"), "slashes": eachLine("// LINE\n"), "bare slashes": eachLine("//LINE\n"),
	"literals": eachLine("\t\t\"LINE\\n\" +\n"), "list": eachLine(`"LINE", `), "appended": eachLine("pem.append('LINE');\n"),
	"cat -n": eachLine("PAD\tLINE\n"), "cat -A": eachLine("LINE^M$\n"), "viewer": eachLine("PAD→LINE\n"), "bat": eachLine("PAD   │ LINE\n"),
	"log": eachLine("2026-03-01T10:00:00.MSZ INFO [main] LINE\n"), "JSON log": eachLine(`{"ts":MS,"msg":"LINE","level":"info"}` + "\n"),
	"YAML": eachLine("      LINE\n"), "echo": eachLine("LINE "),
}

var layers = map[string]func(string) string{
	"plain": func(s string) string { return s }, "JSON": inJSONString, "form": inForm,
	"JSON twice": func(s string) string { return inJSONString(inJSONString(s)) },
}

func inJSONString(s string) string {
	return strings.NewReplacer("\x1b", `\u001b`, "\x00", `\u0000`, "\t", `\t`).Replace(inJSON(s))
}

func spelt(text string, m Match) (parts []string) {
	for _, s := range m.Spans {
		parts = append(parts, text[s.From:s.To])
	}
	return parts
}

func streamed(s *Scanner, text string, size int) *findings {
	f := new(findings)
	_, _ = io.Copy(io.Discard, s.Guard(inPieces(text, size), nil, f.watch()))
	return f
}

func TestKeysHoweverTheyArePrinted(t *testing.T) {
	owners := map[string]string{}
	for seed := range uint64(2) {
		for name, key := range testKeys(t, seed) {
			want := whole(shipped, key.file).list[0].Fingerprint
			if other, taken := owners[want]; taken {
				t.Errorf("%s has the fingerprint of %s", name, other)
			}
			owners[want] = name
			files := []string{key.file}
			if key.structured {
				files = append(files, key.file[strings.IndexByte(key.file, '\n')+1:], strings.Join(key.lines, "\n"))
			}
			for way, show := range prints {
				for layer, escape := range layers {
					for cut, file := range files {
						// The full product takes a while, so each seed tries a part.
						if (len(name)+len(way)+len(layer)+cut+int(seed))%6 != 0 {
							continue
						}
						text := escape("$ show the key\n" + show(file) + "done\n" + prose)
						lines := slices.Clone(key.lines)
						for i := range lines {
							lines[i] = escape(lines[i])
						}
						found := shipped.Locate([]byte(text), Watch{})
						if len(found) != 1 || found[0].Fingerprint != want || !slices.Equal(spelt(text, found[0]), lines) {
							t.Errorf("%s by %s in %s, cut %d: %d found, %v", name, way, layer, cut, len(found), found)
						} else if f := streamed(shipped, text, 97+400*cut); len(f.list) != 1 || f.list[0].Fingerprint != want {
							t.Errorf("%s by %s in %s, cut %d, streamed: %v", name, way, layer, cut, f.list)
						}
					}
				}
			}
		}
	}
}

func TestKeysInEveryEncoding(t *testing.T) {
	for name, key := range testKeys(t, 2) {
		want := whole(shipped, key.file).list[0].Fingerprint
		ways := maps.Clone(encodings)
		ways["folded"] = func(s string) string {
			for _, line := range key.lines {
				s = strings.Replace(s, line, wrapped(line, 60, "\n"), 1)
			}
			return s
		}
		ways["one line"] = func(s string) string {
			return strings.Replace(s, strings.Join(key.lines, "\n"), strings.Join(key.lines, ""), 1)
		}
		for way, encode := range ways {
			text := encode(key.file)
			if f := whole(shipped, text); len(f.list) != 1 || f.list[0].Fingerprint != want {
				t.Errorf("%s as %s: %v", name, way, f.list)
			}
			checkRedaction(t, shipped, name+" as "+way, text, strings.Join(key.lines, ""))
		}
	}
}

func TestEndsOfKeys(t *testing.T) {
	for name, key := range testKeys(t, 3) {
		all := strings.SplitAfter(key.file, "\n")
		if len(key.lines) < 6 || name == "?PuTTY" {
			continue
		}
		for way, show := range prints {
			for part, lines := range map[string][]string{"tail": all[len(all)-6:], "head": all[:slices.Index(all, key.lines[3]+"\n")+1]} {
				text := show(strings.Join(lines, "")) + "done\n"
				want := slices.DeleteFunc(slices.Clone(key.lines), func(line string) bool { return !slices.Contains(lines, line+"\n") })
				found := shipped.Locate([]byte(text), Watch{})
				if len(found) != 1 || !slices.Equal(spelt(text, found[0]), want) || !streamed(shipped, text, 50).precise() {
					t.Errorf("the %s of %s by %s: %v", part, name, way, found)
				} else if part == "head" && name != "DSA" && found[0].Fingerprint != whole(shipped, key.file).list[0].Fingerprint {
					t.Errorf("the head of %s by %s has another fingerprint", name, way)
				}
			}
		}
	}
}

func TestWhatIsPublicIsNoKey(t *testing.T) {
	cryptotest.SetGlobalRandom(t, 4)
	key := must(rsa.GenerateKey(rand.Reader, 1024))
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate := inPEM("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)))
	heading := fill(seeded(4), "-----BEGIN PRIVATE {K}-----")
	ending := strings.Replace(heading, "BEGIN", "END", 1)
	for _, file := range []string{
		certificate, inPEM("PUBLIC KEY", must(x509.MarshalPKIXPublicKey(key.Public()))),
		inPEM("RSA PUBLIC KEY", x509.MarshalPKCS1PublicKey(&key.PublicKey)),
		inPEM("CERTIFICATE REQUEST", must(x509.CreateCertificateRequest(rand.Reader, new(x509.CertificateRequest), key))),
		string(ssh.MarshalAuthorizedKey(must(ssh.NewPublicKey(key.Public())))),
		b64("\x30\x6d\x02\x01\x00\x30\x68\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01" + string(randomBytes(93))), // encrypted data
		`{"signature":"` + b64(string(randomBytes(900))) + `","thinking":"` + ending + `"}`,
		`{"signature":"` + b64(string(randomBytes(48))) + `","thinking":"I saw:\n` + ending + `"}`,
		`{"thinking":"` + heading + `\n","signature":"` + b64(string(randomBytes(900))) + `"}`,
		certificate + heading + "\n...\n" + ending, heading + "\n" + certificate, certificate + ending,
		"const heading = '" + heading + "'\nconst logo = '" + b64(string(randomBytes(300))) + "'\n",
		strings.Join(strings.SplitAfter(testKeys(t, 4)["OpenSSH"].file, "\n")[:2], ""),
	} {
		for way, show := range prints {
			if f := whole(shipped, show(file)); len(f.list) > 0 {
				t.Errorf("%.60q by %s: %v", file, way, f.list)
			}
		}
	}
}

func TestKeysSideBySide(t *testing.T) {
	a, b := testKeys(t, 5), testKeys(t, 6)
	for name := range a {
		if !a[name].structured {
			continue
		}
		text := a[name].file + eachLine("-LINE\n")(strings.Join(b[name].lines, "\n")) + eachLine("+LINE\n")(strings.Join(a[name].lines, "\n"))
		found := shipped.Locate([]byte(text), Watch{})
		if len(found) != 3 || found[0].Fingerprint != found[2].Fingerprint || !slices.Equal(spelt(text, found[1]), b[name].lines) {
			t.Errorf("%s: %v", name, found)
		}
	}
}
