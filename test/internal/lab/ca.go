package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"time"
)

// CA issues the certificates of origins and of clients.
type CA struct {
	// File holds its certificate as PEM, and Pool holds it alone.
	File string
	Pool *x509.CertPool

	lab  *Lab
	root tls.Certificate
}

// NewCA makes another CA, which Weir does not trust unless a rule names file.
func (l *Lab) NewCA(file string) *CA {
	ca := &CA{lab: l, Pool: x509.NewCertPool()}
	ca.root = ca.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Lab " + file},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	ca.Pool.AddCert(ca.root.Leaf)
	ca.File = l.Write(file, encodePEM("CERTIFICATE", ca.root.Leaf.Raw))
	return ca
}

// Issue returns a certificate for names and addresses, for a server or a client.
func (ca *CA) Issue(names ...string) tls.Certificate {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: names[0]}, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return ca.sign(template)
}

// IssueFiles is Issue for another program. It returns the paths of two PEM files.
func (ca *CA) IssueFiles(names ...string) (cert, key string) {
	l, issued := ca.lab, ca.Issue(names...)
	der, err := x509.MarshalPKCS8PrivateKey(issued.PrivateKey)
	l.check(err)
	key = l.Write(names[0]+".key", encodePEM("PRIVATE KEY", der))
	l.check(os.Chmod(key, 0o600))
	return l.Write(names[0]+".crt", encodePEM("CERTIFICATE", issued.Leaf.Raw)), key
}

func (ca *CA) sign(template *x509.Certificate) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ca.lab.check(err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(48*time.Hour)
	parent, signer := ca.root.Leaf, ca.root.PrivateKey
	if parent == nil {
		parent, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	ca.lab.check(err)
	leaf, err := x509.ParseCertificate(der)
	ca.lab.check(err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func encodePEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}
