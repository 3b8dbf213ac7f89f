package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

const (
	// minKeyID is the length of AWS's shortest key id. Anything shorter is a
	// name such as "admin", which must not be scrubbed from every reply.
	minKeyID = 16
	// chainTTL is how long a lasting key from the host's chain is used before
	// the chain is asked again.
	chainTTL = 10 * time.Second
	// renewBefore is how long before its end a temporary key is replaced.
	renewBefore = 4 * time.Minute
	// awsTimeout bounds one attempt to get a key.
	awsTimeout = 20 * time.Second
)

// awsSource is where the real key comes from: references or the host's own
// chain, and then perhaps a role.
type awsSource struct {
	id      *source.Ref // nil for the host's chain
	profile string
	role    *awsRole

	mu      sync.Mutex
	cached  sign.AWSKey
	err     error
	expires time.Time
}

type awsRole struct {
	arn, session, externalID, policy, region, endpoint string
	duration                                           time.Duration
}

func decodeAWSSource(c *common, r *hclfile.Reader) *awsSource {
	s := &awsSource{id: source.AttrOrText(r, accessKeyID), profile: r.String("profile")}
	hasSecret, hasToken := c.decodeSecret(r, secretAccessKey), c.decodeSecret(r, sessionToken)
	// The chain is asked for by name: by default it would hand out the host's own role.
	if chain := r.Bool("host_chain", false) || s.profile != ""; !chain {
		r.Require(accessKeyID, secretAccessKey)
	} else if hasSecret || hasToken || r.Has(accessKeyID) {
		r.Errorf("", "give either access_key_id and secret_access_key, or host_chain or profile")
	}
	if b := r.Block("assume_role"); b != nil {
		b.Require("role_arn")
		s.role = &awsRole{
			arn: b.String("role_arn"), session: b.StringOr("session_name", "weir"), externalID: b.String("external_id"),
			policy: b.String("policy"), region: b.String("region"), endpoint: b.String("endpoint"),
			duration: b.Duration("duration", time.Hour),
		}
		if s.role.duration < 15*time.Minute || s.role.duration > 12*time.Hour {
			b.Errorf("duration", "a role is assumed for 15m to 12h")
		}
	}
	return s
}

// key returns the real key, and makes its parts known to scrubbing.
func (s *awsSource) key(ctx context.Context, h *Holding) (key sign.AWSKey, err error) {
	if s.id != nil && s.role == nil {
		key, err = s.configured(ctx, h)
	} else {
		key, err = s.fetched(ctx, h)
		h.hold(secretAccessKey, key.Secret)
		h.hold(sessionToken, key.Token)
	}
	if len(key.ID) >= minKeyID {
		h.hold(accessKeyID, key.ID)
	}
	return key, err
}

func (s *awsSource) configured(ctx context.Context, h *Holding) (key sign.AWSKey, err error) {
	id, err := s.id.Read(ctx)
	if err != nil {
		return key, err
	}
	key.ID = string(id)
	if key.Secret, err = h.read(ctx, secretAccessKey); err == nil && h.common.secrets[sessionToken] != nil {
		key.Token, err = h.read(ctx, sessionToken)
	}
	return key, err
}

func (s *awsSource) fetched(ctx context.Context, h *Holding) (sign.AWSKey, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().Before(s.expires) {
		return s.cached, s.err
	}
	// Others wait for this answer, so it does not end with one request.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), awsTimeout)
	defer cancel()
	got, err := s.fetch(ctx, h)
	s.cached, s.err = sign.AWSKey{ID: got.AccessKeyID, Secret: got.SecretAccessKey, Token: got.SessionToken}, err
	if s.expires = time.Now().Add(chainTTL); err != nil {
		s.expires = time.Now().Add(time.Second)
	} else if renewal := got.Expires.Add(-renewBefore); got.CanExpire && renewal.After(s.expires) {
		s.expires = renewal
	}
	return s.cached, s.err
}

func (s *awsSource) fetch(ctx context.Context, h *Holding) (got sdk.Credentials, err error) {
	var settings sdk.Config
	if s.id == nil {
		if settings, err = config.LoadDefaultConfig(ctx, config.WithSharedConfigProfile(s.profile)); err == nil {
			got, err = settings.Credentials.Retrieve(ctx)
		}
		if err != nil {
			return got, fmt.Errorf("the host's AWS credential chain: %w", plainAWSError(err))
		}
	} else {
		key, err := s.configured(ctx, h)
		if err != nil {
			return got, err
		}
		got = sdk.Credentials{AccessKeyID: key.ID, SecretAccessKey: key.Secret, SessionToken: key.Token}
	}
	if s.role == nil {
		return got, nil
	}
	h.hold("source_key", got.SecretAccessKey)
	return s.role.assume(ctx, settings, got)
}

func (role *awsRole) assume(ctx context.Context, settings sdk.Config, with sdk.Credentials) (sdk.Credentials, error) {
	optional := func(s string) *string {
		if s == "" {
			return nil
		}
		return &s
	}
	settings.Region = cmp.Or(role.region, settings.Region, "us-east-1")
	settings.BaseEndpoint = cmp.Or(optional(role.endpoint), settings.BaseEndpoint)
	settings.Credentials = sdk.CredentialsProviderFunc(func(context.Context) (sdk.Credentials, error) { return with, nil })
	got, err := stscreds.NewAssumeRoleProvider(sts.NewFromConfig(settings), role.arn, func(o *stscreds.AssumeRoleOptions) {
		o.RoleSessionName, o.Duration = role.session, role.duration
		o.ExternalID, o.Policy = optional(role.externalID), optional(role.policy)
	}).Retrieve(ctx)
	if err != nil {
		return got, fmt.Errorf("assuming %s: %w", role.arn, plainAWSError(err))
	}
	return got, nil
}

// plainAWSError drops what may repeat a secret: a service's own message, and
// the output of a credential_process.
func plainAWSError(err error) error {
	if e, ok := errors.AsType[smithy.APIError](err); ok {
		return fmt.Errorf("the service answered %.64q", e.ErrorCode())
	}
	if strings.Contains(err.Error(), "process provider error") {
		return errors.New("its credential_process failed, or printed no key")
	}
	return err
}
