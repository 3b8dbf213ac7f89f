package sign

import (
	"cmp"
	"strings"
	"testing"
)

func signedFor(service string) string {
	return "\nX-Amz-Date:20130524T000000Z\nAuthorization:AWS4-HMAC-SHA256 Credential=K/20130524/eu-west-1/" + service +
		"/aws4_request, SignedHeaders=host, Signature=00"
}

func TestDescribeAWS(t *testing.T) {
	const virtual, pathStyle = "\nHost:logs.2024.s3.eu-west-1.amazonaws.com", "\nHost:minio.test"
	s3, iam := signedFor("s3"), "\nHost:iam.amazonaws.com"+signedFor("iam")
	for text, want := range map[string]string{
		"GET /a/b%20c" + virtual + s3:                          "s3 GetObject logs.2024 a/b c",
		"GET /a" + virtual:                                     "s3 GetObject logs.2024 a",
		"GET /?list-type=2&prefix=a" + virtual + s3:            "s3 ListObjectsV2 logs.2024 -",
		"GET /" + pathStyle + s3:                               "s3 ListBuckets - -",
		"PUT /b/k?partNumber=1&uploadId=u" + pathStyle + s3:    "s3 UploadPart b k",
		"PUT /b/k\nX-Amz-Copy-Source:/c/d" + pathStyle + s3:    "s3 CopyObject b k",
		"PUT /b?policy" + pathStyle + s3:                       "s3 PutBucketPolicy b -",
		"POST /b?delete" + pathStyle + s3:                      "s3 DeleteObjects b ?",
		"PUT /b/k?acl&tagging" + pathStyle + s3:                "s3 ? b k",
		"PUT /b/k?newfangled" + pathStyle + s3:                 "s3 ? b k",
		"GET /b/../c/k" + pathStyle + s3:                       "s3 ? ? ?",
		"POST /" + iam + "\n\nAction=ListUsers":                "iam ListUsers - -",
		"POST /?Action=ListUsers" + iam + "\n\nAction=Other":   "iam ? - -",
		"POST /\nX-Amz-Target:DynamoDB_20120810.PutItem" + iam: "iam PutItem - -",
		"POST /functions?Action=ListUsers" + iam:               "iam ? - -",
		"GET /\nAuthorization:AWS K:c2ln" + pathStyle:          "? ? ? ?",
	} {
		f := DescribeAWS(parseRequest(text))
		var got []string
		for _, fact := range []Fact{f.Service, f.Action, f.Bucket, f.Key} {
			got = append(got, cmp.Or(fact.Value, map[bool]string{true: "?", false: "-"}[fact.Unknown]))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s\nis %q, want %s", text, got, want)
		}
	}
	if f := DescribeAWS(parseRequest("GET /b/k" + pathStyle)); f != nil {
		t.Errorf("an ordinary request is %+v", f)
	}
}

// FuzzSignedRequest holds that nothing verifies without its key, and that what is signed verifies.
func FuzzSignedRequest(f *testing.F) {
	f.Add("GET /a/../%2f?b=1&a\nHost:s3.amazonaws.com" + signedFor("s3"))
	f.Add("POST /?X-Amz-Algorithm=AWS4-ECDSA-P256-SHA256&X-Amz-Credential=K/20130524/sts/aws4_request&X-Amz-Date=20130524T000000Z" +
		"&X-Amz-SignedHeaders=host&X-Amz-Expires=9&X-Amz-Signature=00\nHost:h\n\nAction=A")
	f.Add("GET /c?comp=list&A=%zz\nX-Ms-Date:d\nX-Ms-A-b:c\nAuthorization:SharedKey a:b")
	f.Fuzz(func(t *testing.T, text string) {
		r := parseRequest(text)
		DescribeAWS(r)
		if got := ParseParams(r.Query).String(); got != r.Query {
			t.Fatalf("the query became %q", got)
		}
		if a := ParseAzure(r); a != nil {
			if a.Verify(r, []byte("key")) == nil {
				t.Fatal("it passes without the key")
			}
			if a.Sign(r, []byte("key")); ParseAzure(r).Verify(r, []byte("key")) != nil {
				t.Fatal("Azure's signature does not verify")
			}
		}
		a, payload, err := verifyAWS(r, exampleKey)
		if err == nil {
			t.Fatal("it passes without the key")
		} else if a == nil {
			return
		}
		if _, err := a.Sign(r, exampleKey, payload); err != nil {
			t.Fatal(err)
		}
		if _, err := ParseAWS(r); err != nil {
			t.Fatalf("signed again as %v: %v", r.Header, err)
		}
	})
}
