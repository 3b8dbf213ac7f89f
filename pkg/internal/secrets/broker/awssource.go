package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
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

	hostChain = "the host's AWS credential chain"
)

// awsSource is where the real key comes from: references or the host's own
// chain, and then perhaps a role.
type awsSource struct {
	id      *source.Ref // nil for the host's chain
	profile string
	role    *awsRole
	// derived is the key of the chain or the role, as a derivedKey in JSON.
	derived *source.Ref
}

type derivedKey struct {
	sign.AWSKey
	// Origin is the secret of the key that assumed the role, so that inspection
	// knows it. That key's id stays in the process that reads sources.
	Origin string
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
	if s.id == nil || s.role != nil {
		text := hostChain
		identity := []string{s.profile, s.id.Identity(), c.secrets[secretAccessKey].Identity(), c.secrets[sessionToken].Identity()}
		if role := s.role; role != nil {
			text = "assuming " + role.arn
			identity = append(identity, role.arn, role.session, role.externalID, role.policy, role.region, role.endpoint, role.duration.String())
		}
		s.derived = source.Derived(text, identity, func(ctx context.Context) (source.Value, error) { return s.derive(ctx, c) })
	}
	return s
}

func (a *aws) Sources() []*source.Ref {
	if a.source.derived != nil {
		return []*source.Ref{a.source.derived}
	}
	return append(a.common.Sources(), a.source.id)
}

// key returns the real key, and makes its parts known to scrubbing.
func (s *awsSource) key(ctx context.Context, h *Holding) (key sign.AWSKey, err error) {
	if s.derived == nil {
		key, err = s.configured(ctx, h.common)
	} else if text, unread := s.derived.Read(ctx); unread != nil {
		err = unread
	} else {
		var d derivedKey
		err = json.Unmarshal(text, &d)
		key = d.AWSKey
		h.hold("source_key", d.Origin)
	}
	h.hold(secretAccessKey, key.Secret)
	h.hold(sessionToken, key.Token)
	if len(key.ID) >= minKeyID {
		h.hold(accessKeyID, key.ID)
	}
	return key, err
}

func (s *awsSource) configured(ctx context.Context, c *common) (key sign.AWSKey, err error) {
	read := func(ref *source.Ref) string {
		var value []byte
		if err == nil && ref != nil {
			value, err = ref.Read(ctx)
		}
		return string(value)
	}
	key = sign.AWSKey{ID: read(s.id), Secret: read(c.secrets[secretAccessKey]), Token: read(c.secrets[sessionToken])}
	return key, err
}

func (s *awsSource) derive(ctx context.Context, c *common) (v source.Value, err error) {
	settings, got, err := s.first(ctx, c)
	var d derivedKey
	if err == nil && s.role != nil {
		d.Origin = got.SecretAccessKey
		got, err = s.role.assume(ctx, settings, got)
	}
	if err != nil {
		return v, err
	}
	if v.TTL = chainTTL; got.CanExpire {
		v.TTL = max(chainTTL, time.Until(got.Expires)-renewBefore)
	}
	d.AWSKey = sign.AWSKey{ID: got.AccessKeyID, Secret: got.SecretAccessKey, Token: got.SessionToken}
	v.Secret, err = json.Marshal(d)
	return v, err
}

// first returns the key that is had before any role.
func (s *awsSource) first(ctx context.Context, c *common) (settings sdk.Config, got sdk.Credentials, err error) {
	if s.id != nil {
		key, err := s.configured(ctx, c)
		return settings, sdk.Credentials{AccessKeyID: key.ID, SecretAccessKey: key.Secret, SessionToken: key.Token}, err
	}
	if settings, err = config.LoadDefaultConfig(ctx, config.WithSharedConfigProfile(s.profile)); err == nil {
		got, err = settings.Credentials.Retrieve(ctx)
	}
	if err != nil {
		if err = plainAWSError(err); s.role != nil {
			err = fmt.Errorf("%s: %w", hostChain, err)
		}
	}
	return settings, got, err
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
		return got, plainAWSError(err)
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
