package broker

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/weirproject/weir/pkg/internal/wire/request"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

const (
	// maxDrift is how far a request's date may be from the host's clock and
	// still be kept. One that was held for approval needs a new date.
	maxDrift = time.Minute
	// maxPresigned is how long a URL with the real signature lasts. It is used
	// at once, and a service that echoes it must not hand out a lasting one.
	maxPresigned = 5 * time.Minute
	// maxSkew is how far ahead of the host's clock a presigned URL may be dated.
	maxSkew = 15 * time.Minute
)

// awsCall is one request that a guest signed for AWS.
type awsCall struct {
	use     *Use
	holding *Holding
	source  *awsSource
	signed  *sign.AWS
	guest   sign.AWSKey
	real    *sign.AWSKey // if it was minted

	payload string
	chunks  *sign.Chunks
}

// claim verifies now whatever can be, and leaves the rest to Apply.
func (c *awsCall) claim(r *request.Request) (err error) {
	u, a := c.use, c.signed
	if a.Presigned && (time.Until(a.Time) > maxSkew || a.Expires > 0 && time.Since(a.Time) > a.Expires) {
		return c.bad(errors.New("the presigned URL has expired, or is dated in the future"))
	}
	if c.payload, err = a.Payload(r); err != nil {
		return c.bad(err)
	}
	u.checks, u.signers = append(u.checks, c.check), append(u.signers, c.sign)
	if c.payload == "" {
		body, whole := smallBody(r)
		if !whole && r.Body.Len() > MaxSpool {
			return errSpoolFull
		} else if !whole {
			return nil
		}
		c.payload = sha256Hex(body)
		_, err := a.Verify(r, c.guest, c.payload)
		return c.bad(err)
	}
	chain, err := a.Verify(r, c.guest, c.payload)
	switch {
	case err != nil:
		return c.bad(err)
	case sign.IsSHA256(c.payload):
		want, _ := hex.DecodeString(c.payload)
		return checkDigest(r, sha256.New(), want, c.bad(errors.New("the body is not the one that was signed")))
	case sign.IsChunked(c.payload):
		if c.chunks, err = sign.NewChunks(r, c.payload, chain); err != nil {
			return c.bad(err)
		}
		if c.chunks.Len() == 0 { // nobody would read it, and its trailer counts
			_, err = io.Copy(io.Discard, c.chunks)
		}
		r.Body = r.Body.Through(refusing{c.chunks, c.bad}, c.chunks.Len())
	}
	return c.bad(err)
}

func (c *awsCall) bad(err error) error {
	if err == nil {
		return nil
	}
	return badSignature(c.holding, err)
}

// refusing turns the faults of a body's framing into refusals.
type refusing struct {
	source io.Reader
	refuse func(error) error
}

func (r refusing) Read(p []byte) (int, error) {
	n, err := r.source.Read(p)
	if errors.Is(err, sign.ErrMismatch) || errors.Is(err, sign.ErrFraming) || errors.Is(err, sign.ErrChunkTooLarge) {
		err = r.refuse(err)
	}
	return n, err
}

// check verifies a signature over a body that had to be spooled to be hashed.
func (c *awsCall) check(_ context.Context, r *request.Request) (err error) {
	if c.payload == "" {
		if c.payload, err = c.use.spool(r); err != nil {
			return err
		}
		// The guest's head: the copy has lost the headers of its hop.
		_, err = c.signed.Verify(c.use.request, c.guest, c.payload)
	}
	return c.bad(err)
}

func (c *awsCall) sign(ctx context.Context, r *request.Request) (err error) {
	key := c.real
	if key == nil {
		current, err := c.source.key(ctx, c.holding)
		if err != nil {
			return c.holding.unavailable(err)
		}
		key = &current
	}
	if body, whole := r.Body.Buffered(); c.use.bodyEdited && whole && sign.IsSHA256(c.payload) {
		if c.payload = sha256Hex(body); r.Header["X-Amz-Content-Sha256"] != nil {
			r.Header.Set("X-Amz-Content-Sha256", c.payload)
		}
	}
	a := *c.signed
	if time.Since(a.Time).Abs() > maxDrift {
		a.Time = time.Now()
	}
	a.Expires = min(a.Expires, maxPresigned)
	if a.Expires > 0 { // what was valid on arrival stays so for the trip
		a.Expires = max(a.Expires, time.Since(a.Time).Truncate(time.Second)+maxDrift)
	}
	payload := r.Body
	if c.chunks != nil { // only its length is signed, and the frames need the signature
		r.Body = r.Body.Through(nil, c.chunks.FramedLen())
		setLength(r)
	}
	chain, err := a.Sign(r, *key, c.payload)
	if err != nil {
		return c.holding.unavailable(err)
	}
	c.use.hide(chain.Signature())
	if c.chunks != nil {
		r.Body = r.Body.Through(c.chunks.Frame(payload.Reader(), chain), c.chunks.FramedLen())
	}
	return nil
}

// keepSession keeps the temporary key in a reply from STS.
func (c *awsCall) keepSession(resp *http.Response) error {
	fields := []string{"AccessKeyId", "SecretAccessKey", "SessionToken"}
	secrets := make([]string, len(fields))
	each := func(edit func(i int, value string) string) error {
		return c.use.editReply(resp, func(path []string, value string) string {
			for i, field := range fields {
				if len(path) > 0 && path[len(path)-1] == field {
					return edit(i, value)
				}
			}
			return value
		})
	}
	err := each(func(i int, value string) string {
		secrets[i] = value
		return value
	})
	if err != nil || secrets[1] == "" {
		return err
	} else if secrets[0] == "" || secrets[2] == "" {
		return withheld(errors.New("its key is incomplete"))
	}
	placeholders, err := c.holding.mint(secrets...)
	if err != nil {
		return err
	}
	return each(func(i int, _ string) string { return placeholders[i] })
}
