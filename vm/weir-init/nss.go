package main

import (
	"crypto/md5"
	"crypto/sha1"
	"encoding/asn1"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// nssPath is where Chromium looks for a user's roots. Its headless shell, which
// most browser tools drive, reads no policies and so has only this.
const nssPath = ".pki/nssdb/cert9.db"

// nssColumns are PKCS #11 attributes by number. NSS wants a column for each
// that it knows; those that Weir's two rows use come first.
func nssColumns() string {
	columns := strings.Fields(`id a0 a1 a2 a3 a81 a82 a170 a11 a80 a101
		ace536358 ace536359 ace53635a ace53635b ace536360 ace5363b4 ace5363b5`)
	for _, span := range [][2]uint32{
		{0x10, 0x12}, {0x83, 0x8c}, {0x90, 0x90}, {0x100, 0x10c}, {0x110, 0x111}, {0x120, 0x129}, {0x130, 0x134},
		{0x160, 0x166}, {0x180, 0x181}, {0x200, 0x202}, {0x210, 0x210}, {0x300, 0x302}, {0x400, 0x406},
		{0x480, 0x482}, {0x500, 0x503}, {0x40000211, 0x40000212}, {0x80000001, 0x80000001},
		{0xce534351, 0xce534358}, {0xce534364, 0xce534369}, {0xce534373, 0xce534374},
		{0xce536351, 0xce53635f}, {0xd5a0db00, 0xd5a0db00},
	} {
		for n := span[0]; n <= span[1]; n++ {
			if name := fmt.Sprintf("a%x", n); !slices.Contains(columns, name) {
				columns = append(columns, name)
			}
		}
	}
	return strings.Join(columns, ", ")
}

// nssDatabase returns a cert9.db that trusts one certificate for servers.
func nssDatabase(der []byte) ([]byte, error) {
	var cert struct {
		Signed struct {
			Version                                      int `asn1:"optional,explicit,tag:0"`
			Serial, Algorithm, Issuer, Validity, Subject asn1.RawValue
		}
	}
	if _, err := asn1.Unmarshal(der, &cert); err != nil {
		return nil, err
	}
	const certificate, trustObject, trustedIssuer, mustVerify = 1, 0xce534353, 0xce534352, 0xce534353
	word := func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
	yes, no := []byte{1}, []byte{0}
	common := []any{yes, no, []byte("Weir"), cert.Signed.Issuer.FullBytes, cert.Signed.Serial.FullBytes, yes}
	sha, md := sha1.Sum(der), md5.Sum(der)
	return sqliteFile("nssPublic", nssColumns(),
		slices.Concat([]any{byte(1), word(certificate)}, common, []any{der, word(0), cert.Signed.Subject.FullBytes}),
		slices.Concat([]any{byte(2), word(trustObject)}, common, []any{nil, nil, nil,
			word(trustedIssuer), word(mustVerify), word(mustVerify), word(mustVerify), no, sha[:], md[:]}),
	)
}

const sqlitePage = 8192

// sqliteFile encodes a database of one table whose rows fit one page. That much
// of the format is less code than any library for it would add to every guest.
func sqliteFile(table, columns string, rows ...[]any) ([]byte, error) {
	file := make([]byte, 2*sqlitePage)
	copy(file, "SQLite format 3\x00")
	binary.BigEndian.PutUint16(file[16:], sqlitePage)
	copy(file[18:], []byte{1, 1, 0, 64, 32, 32}) // no write-ahead log; the fixed payload fractions
	const pages, schemaFormat, encoding = 28, 44, 56
	for offset, value := range map[int]uint32{pages: 2, schemaFormat: 4, encoding: 1} {
		binary.BigEndian.PutUint32(file[offset:], value)
	}
	schema := []any{"table", table, table, byte(2), fmt.Sprintf("CREATE TABLE %s (%s)", table, columns)}
	return file, errors.Join(sqliteLeaf(file[:sqlitePage], 100, schema), sqliteLeaf(file[sqlitePage:], 0, rows...))
}

// sqliteLeaf fills a page: a header at start, then pointers to cells that lie at its end.
func sqliteLeaf(page []byte, start int, rows ...[]any) error {
	const tableLeaf, headerSize = 13, 8
	end := len(page)
	for i, row := range rows {
		record := sqliteRecord(row)
		cell := slices.Concat(sqliteNumber(len(record)), sqliteNumber(i+1), record)
		if end -= len(cell); end < start+headerSize+64 {
			return errors.New("the certificate is too large")
		}
		copy(page[end:], cell)
		binary.BigEndian.PutUint16(page[start+headerSize+2*i:], uint16(end))
	}
	page[start] = tableLeaf
	binary.BigEndian.PutUint16(page[start+3:], uint16(len(rows)))
	binary.BigEndian.PutUint16(page[start+5:], uint16(end))
	return nil
}

// sqliteRecord encodes a few nulls, small numbers, blobs and texts.
func sqliteRecord(values []any) []byte {
	var types, body []byte
	for _, value := range values {
		kind := 0
		switch v := value.(type) {
		case byte:
			kind, body = 1, append(body, v)
		case []byte:
			kind, body = 12+2*len(v), append(body, v...)
		case string:
			kind, body = 13+2*len(v), append(body, v...)
		}
		types = append(types, sqliteNumber(kind)...)
	}
	return slices.Concat(sqliteNumber(1+len(types)), types, body)
}

func sqliteNumber(n int) []byte {
	out := []byte{byte(n & 0x7f)}
	for n >>= 7; n > 0; n >>= 7 {
		out = slices.Insert(out, 0, byte(n)|0x80)
	}
	return out
}
