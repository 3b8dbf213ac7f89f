package httpproxy

import (
	"encoding/binary"
	"encoding/xml"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

var (
	awsAgent = regexp.MustCompile(`Botocore/|aws-sdk-|aws-cli/|minio-(go|py|js|java)/`)
	// awsScope finds the service in a signature's credential scope.
	awsScope = regexp.MustCompile(`(?i)(?:/|%2F)([a-z0-9-]+)(?:/|%2F)aws4_request`)
)

// fromAWSSDK is false for curl and scripts, even if they sign as an SDK does.
func fromAWSSDK(r *request.Request) bool {
	return r.Header.Get("Amz-Sdk-Invocation-Id") != "" || awsAgent.MatchString(r.Header.Get("User-Agent"))
}

// awsService returns the name under which a request is signed. Of the services
// that take unsigned requests, only S3 needs telling apart.
func awsService(r *request.Request) string {
	if scope := awsScope.FindStringSubmatch(r.Header.Get("Authorization") + " " + r.Query); scope != nil {
		return scope[1]
	}
	if host := "." + r.Host; strings.Contains(host, ".s3.") || strings.Contains(host, ".s3-") {
		return "s3"
	}
	return ""
}

// forAWS answers in the protocol of the service that was called.
func (a *answer) forAWS(r *request.Request) {
	p, code, suffix := &a.problem, "AccessDenied", "Exception"
	switch p.Reason {
	case api.ReasonBudget:
		a.status, code = http.StatusBadRequest, "ServiceQuotaExceeded" // the SDKs repeat whatever gets 429
	case api.ReasonLimit:
		code = "Throttling"
	case api.ReasonProtocol:
		code = "InvalidRequest"
	case api.ReasonUpstream:
		code = "ServiceUnavailable"
	}
	a.header.Set("X-Amzn-Requestid", p.ID)
	inXML := func(layout string) {
		fields := fmt.Sprintf("<Code>%s</Code><Message>%s</Message><Reason>%s</Reason><Rule>%s</Rule>",
			code, xmlText(p.Message), p.Reason, xmlText(p.Rule))
		a.set("application/xml", fmt.Appendf([]byte(xml.Header), layout, fields, p.ID))
	}
	switch service := awsService(r); {
	case r.Header.Get("Smithy-Protocol") == "rpc-v2-cbor":
		a.header.Set("Smithy-Protocol", "rpc-v2-cbor")
		a.set("application/cbor", cborMap("__type", code+suffix, "message", p.Message))
	case service == "s3" || service == "s3express" || service == "s3-outposts" || service == "s3-object-lambda":
		a.header.Set("X-Amz-Request-Id", p.ID)
		inXML("<Error>%s<RequestId>%s</RequestId></Error>")
	case service == "ec2":
		inXML("<Response><Errors><Error>%s</Error></Errors><RequestID>%s</RequestID></Response>")
	case service == "route53" || service == "cloudfront" || strings.HasPrefix(r.Header.Get("Content-Type"), "application/x-www-form-urlencoded"):
		inXML("<ErrorResponse><Error><Type>Sender</Type>%s</Error><RequestId>%s</RequestId></ErrorResponse>")
	default:
		p.AWSType = code + suffix
		a.header.Set("X-Amzn-Errortype", p.AWSType)
		a.setProblem(problemType)
	}
}

func xmlText(s string) string {
	var b strings.Builder
	_ = xml.EscapeText(&b, []byte(s))
	return b.String()
}

// cborMap encodes a few keys and their values (RFC 8949).
func cborMap(pairs ...string) []byte {
	const smallMap, text32 = 0xa0, 0x7a
	b := []byte{smallMap | byte(len(pairs)/2)}
	for _, s := range pairs {
		b = append(binary.BigEndian.AppendUint32(append(b, text32), uint32(len(s))), s...)
	}
	return b
}
