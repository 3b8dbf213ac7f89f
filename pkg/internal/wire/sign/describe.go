package sign

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// Fact is one thing that rules may ask about a request. With neither a Value
// nor Unknown it is absent.
type Fact struct {
	Value string
	// Unknown: the request does not say, or can be read in two ways.
	Unknown bool
}

// AWSFacts describes a call to AWS, or to a service that speaks S3.
type AWSFacts struct{ Service, Region, Action, Bucket, Key Fact }

var unknown = Fact{Unknown: true}

// DescribeAWS returns nil unless the request has an AWS signature or goes to a
// host of S3. It may peek at the body. It does not verify the signature: the
// service refuses one whose scope is not its own.
func DescribeAWS(r *request.Request) *AWSFacts {
	a, err := ParseAWS(r)
	bucket, onS3 := s3Host(r.Host)
	onS3 = onS3 && (strings.HasSuffix(r.Host, ".amazonaws.com") || strings.HasSuffix(r.Host, ".amazonaws.com.cn"))
	f := &AWSFacts{Service: Fact{Value: "s3"}}
	switch {
	case a == nil && !onS3:
		return nil
	case a != nil && err == nil:
		f.Service.Value, f.Region.Value = a.Service, strings.Join(a.Regions, ",")
		if a.algorithm == sigV4a && strings.ContainsAny(f.Region.Value, ",*") {
			f.Region = unknown
		}
	case !onS3:
		return &AWSFacts{unknown, unknown, unknown, unknown, unknown}
	}
	if isS3(f.Service.Value) {
		f.describeS3(r, bucket)
	} else {
		f.Action = rpcAction(r, f.Service.Value)
	}
	return f
}

// s3Host finds the label that makes a host S3's, and the bucket before it.
func s3Host(host string) (bucket string, ok bool) {
	labels := strings.Split(host, ".")
	for i, label := range slices.Backward(labels) {
		if label == "s3" || strings.HasPrefix(label, "s3-") || strings.HasPrefix(label, "s3express-") {
			return strings.Join(labels[:i], "."), true
		}
	}
	return "", false
}

// rpcAction reads the action of the protocols that name it: query, JSON and
// CBOR. Every place that names one has to agree. A REST service names none,
// and would ignore one that was added to mislead a rule.
func rpcAction(r *request.Request, service string) Fact {
	var named []string
	if rest, ok := strings.CutPrefix(r.Path, "/service/"); ok && r.Header.Get("Smithy-Protocol") != "" {
		_, action, _ := strings.Cut(rest, "/operation/")
		named = append(named, action)
	} else if r.Path != "/" && r.Path != "" && service != "sqs" {
		return unknown
	}
	for _, target := range r.Header["X-Amz-Target"] {
		named = append(named, target[strings.LastIndexByte(target, '.')+1:])
	}
	params := ParseParams(r.Query)
	if kind := r.Header.Get("Content-Type"); r.Body.Len() != 0 && !strings.HasPrefix(kind, "application/x-amz-json") && kind != "application/cbor" {
		body, whole, _ := r.Body.Peek(request.PeekLimit)
		if !whole || r.Header.Get("Content-Encoding") != "" {
			return unknown
		}
		for field := range strings.SplitSeq(string(body), "&") {
			if name, value, _ := strings.Cut(field, "="); isActionField(unescape(name)) {
				params = append(params, Param{Name: "Action", Value: unescape(value)})
			}
		}
	}
	for _, p := range params {
		if isActionField(p.Name) {
			named = append(named, p.Value)
		}
	}
	if named = slices.Compact(named); len(named) != 1 || !isWord(named[0]) {
		return unknown
	}
	return Fact{Value: named[0]}
}

// Operation is the query protocol's older name for Action.
func isActionField(name string) bool {
	return strings.EqualFold(name, "Action") || strings.EqualFold(name, "Operation")
}

func isWord(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9')
	})
}

func (f *AWSFacts) describeS3(r *request.Request, bucket string) {
	key, err := url.PathUnescape(strings.TrimPrefix(r.Path, "/"))
	// S3 keeps dot segments, and some of its imitators resolve them.
	dots := slices.ContainsFunc(strings.Split(key, "/"), func(s string) bool { return s == "." || s == ".." })
	if err != nil || dots || bucket == "" && strings.HasPrefix(key, "/") || strings.Contains(r.Host, "s3-control") {
		f.Action, f.Bucket, f.Key = unknown, unknown, unknown
		return
	}
	if bucket == "" {
		bucket, key, _ = strings.Cut(key, "/")
	}
	f.Bucket.Value, f.Key.Value = bucket, key
	f.Action = s3Action(r, bucket, key)
	if f.Action.Value == "DeleteObjects" || f.Action.Value == "PostObject" {
		f.Key = unknown // the body names them
	}
}

// s3Actions names S3's operations by level, method and subresource.
var s3Actions = map[string]string{
	"service GET ": "ListBuckets",

	"bucket GET ": "ListObjects", "bucket PUT ": "CreateBucket", "bucket DELETE ": "DeleteBucket",
	"bucket HEAD ": "HeadBucket", "bucket POST ": "PostObject", "bucket POST delete": "DeleteObjects",
	"bucket GET list-type": "ListObjectsV2", "bucket GET versions": "ListObjectVersions",
	"bucket GET uploads": "ListMultipartUploads", "bucket GET session": "CreateSession",
	"bucket DELETE lifecycle": "DeleteBucketLifecycle",

	"object GET ": "GetObject", "object PUT ": "PutObject", "object DELETE ": "DeleteObject", "object HEAD ": "HeadObject",
	"object POST uploads": "CreateMultipartUpload", "object PUT uploadId": "UploadPart",
	"object POST uploadId": "CompleteMultipartUpload", "object DELETE uploadId": "AbortMultipartUpload",
	"object GET uploadId": "ListParts", "object POST restore": "RestoreObject", "object POST select": "SelectObjectContent",
}

// s3Settings are the subresources whose operations are Get, Put or Delete and a noun.
var s3Settings = map[string]string{
	"bucket accelerate": "BucketAccelerateConfiguration", "bucket acl": "BucketAcl", "bucket cors": "BucketCors",
	"bucket encryption": "BucketEncryption", "bucket lifecycle": "BucketLifecycleConfiguration",
	"bucket location": "BucketLocation", "bucket logging": "BucketLogging",
	"bucket notification": "BucketNotificationConfiguration", "bucket object-lock": "ObjectLockConfiguration",
	"bucket ownershipControls": "BucketOwnershipControls", "bucket policy": "BucketPolicy",
	"bucket policyStatus": "BucketPolicyStatus", "bucket publicAccessBlock": "PublicAccessBlock",
	"bucket replication": "BucketReplication", "bucket requestPayment": "BucketRequestPayment",
	"bucket tagging": "BucketTagging", "bucket versioning": "BucketVersioning", "bucket website": "BucketWebsite",

	"object acl": "ObjectAcl", "object attributes": "ObjectAttributes", "object legal-hold": "ObjectLegalHold",
	"object retention": "ObjectRetention", "object tagging": "ObjectTagging", "object torrent": "ObjectTorrent",
}

// s3Arguments are the query's fields that choose no operation.
var s3Arguments = []string{
	"", "AWSAccessKeyId", "Expires", "Signature", "bucket-region", "continuation-token", "delimiter", "encoding-type",
	"fetch-owner", "key-marker", "marker", "max-buckets", "max-keys", "max-parts", "max-uploads", "metadata",
	"part-number-marker", "partNumber", "prefix", "select-type", "start-after", "upload-id-marker",
	"version-id-marker", "versionId", "x-id",
}

func s3Action(r *request.Request, bucket, key string) Fact {
	level := "object"
	if bucket == "" {
		level = "service"
	} else if key == "" {
		level = "bucket"
	}
	var subresource string
	copies := r.Header["X-Amz-Copy-Source"] != nil
	for _, p := range ParseParams(r.Query) {
		switch name := strings.ToLower(p.Name); {
		case name == "x-amz-copy-source":
			copies = true
		case strings.HasPrefix(name, "x-amz-"), strings.HasPrefix(name, "response-"), slices.Contains(s3Arguments, p.Name):
		case subresource != "":
			return unknown
		default:
			subresource = p.Name
		}
	}
	action := s3Actions[level+" "+r.Method+" "+subresource]
	verb := map[string]string{http.MethodGet: "Get", http.MethodPut: "Put", http.MethodDelete: "Delete"}[r.Method]
	if noun := s3Settings[level+" "+subresource]; action == "" && noun != "" && verb != "" {
		action = verb + noun
	}
	if copies {
		action = cmp.Or(map[string]string{"PutObject": "CopyObject", "UploadPart": "UploadPartCopy"}[action], action)
	}
	return Fact{Value: action, Unknown: action == ""}
}
