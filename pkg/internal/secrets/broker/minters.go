package broker

import (
	"net/http"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/wire/request"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

var (
	post = []string{http.MethodPost}

	// oauthTokens are the fields of an OAuth reply, wherever a provider nests them.
	oauthTokens = []string{"**.access_token", "**.refresh_token", "**.id_token"}

	// keptMinters are the calls whose tokens Weir keeps without being told.
	keptMinters = []*endpoint{
		{methods: post, fields: []string{"token"}, paths: mustPaths(
			"/app/installations/*/access_tokens", "/api/v3/app/installations/*/access_tokens")},
		{methods: post, fields: oauthTokens, paths: mustPaths(
			"/**/oauth/**/token", "/**/oauth2/**/token", "/**/oauth/**/access_token", "/**/connect/token",
			"/**/openid-connect/token", "/api/oauth.v2.access", "/api/oauth.access")},
	}

	// refusedMinters are the other calls that are known to return a credential.
	refusedMinters = []*endpoint{
		{methods: post, paths: mustPaths(
			// GitHub
			"/**/actions/runners/registration-token", "/**/actions/runners/remove-token",
			"/**/actions/runners/generate-jitconfig", "/applications/*/token/scoped", "/app-manifests/*/conversions",
			// GitLab
			"/api/v4/**/personal_access_tokens", "/api/v4/**/access_tokens", "/api/v4/**/deploy_tokens",
			"/api/v4/**/impersonation_tokens", "/api/v4/**/personal_access_tokens/*/rotate",
			"/api/v4/**/access_tokens/*/rotate", "/api/v4/user/runners",
			// Google
			"/*/projects/*/serviceAccounts/*:generateAccessToken", "/*/projects/*/serviceAccounts/*:generateIdToken",
			"/*/projects/*/serviceAccounts/*:signJwt", "/*/projects/*/serviceAccounts/*:signBlob",
			"/*/projects/*/serviceAccounts/*/keys", "/storage/v1/projects/*/hmacKeys",
			// Azure
			"/subscriptions/**/listKeys", "/subscriptions/**/regenerateKey", "/subscriptions/**/listCredentials",
			"/*/applications/*/addPassword",
			// npm, OpenAI, Cloudflare, Vault, Kubernetes
			"/-/npm/v1/tokens", "/v1/organization/admin_api_keys", "/v1/organization/projects/*/service_accounts",
			"/client/v4/**/tokens", "/v1/auth/token/create*/**", "/api/v1/namespaces/*/serviceaccounts/*/token",
		)},
		// Container registries, unless it is their usual call
		{paths: mustPaths("/token", "/v2/token", "/v2/auth", "/jwt/auth", "/service/token", "/v2/users/login")},
	}

	// refusedAWSActions are the calls that return a credential, by service.
	refusedAWSActions = map[string][]string{
		"sts":                 {"GetServiceBearerToken", "GetWebIdentityToken"},
		"iam":                 {"CreateAccessKey", "CreateServiceSpecificCredential", "ResetServiceSpecificCredential"},
		"ecr":                 {"GetAuthorizationToken"},
		"ecr-public":          {"GetAuthorizationToken"},
		"cognito-identity":    {"GetCredentialsForIdentity", "GetOpenIdToken", "GetOpenIdTokenForDeveloperIdentity"},
		"cognito-idp":         {"AdminInitiateAuth", "AdminRespondToAuthChallenge"},
		"redshift":            {"GetClusterCredentials", "GetClusterCredentialsWithIAM"},
		"redshift-serverless": {"GetCredentials"},
		"lightsail":           {"CreateBucketAccessKey", "GetInstanceAccessDetails"},
	}
	// refusedAWSPaths is the same for the services that name no action.
	refusedAWSPaths = map[string]*match.Paths{
		"codeartifact": mustPaths("/v1/authorization-token"),
		"awsssoportal": mustPaths("/federation/credentials"),
		"sso-oauth":    mustPaths("/token"),
		"eks-auth":     mustPaths("/clusters/*/assume-role-for-pod-identity"),
		"s3":           mustPaths("/v20180820/accessgrantsinstance/dataaccess", "/minio/admin/*/add-service-account"),
	}
)

func mustPaths(patterns ...string) *match.Paths {
	paths, err := match.ParsePaths(patterns)
	if err != nil {
		panic(err)
	}
	return paths
}

// judgeKnownMinting is for a call that the rules do not declare.
func (u *Use) judgeKnownMinting(h *Holding, r *request.Request) error {
	var mints bool
	if _, ok := h.Credential.(*aws); ok && u.aws != nil {
		mints = mintsAtAWS(u.aws, r)
	} else if mayAskForRegistryToken(r) {
		u.keep(h, registryTokens)
	} else if maySpell(r.Path) {
		mayBe := func(e *endpoint) bool { return e.mayBe(r) }
		if i := slices.IndexFunc(keptMinters, mayBe); i >= 0 {
			u.keep(h, keptMinters[i])
			return nil
		}
		if r.Method == http.MethodPost && match.Loose(r.Path) == "/token" {
			u.keep(h, registryTokens)
			return nil
		}
		mints = slices.ContainsFunc(refusedMinters, mayBe)
	}
	if mints && !h.common.allowMinting {
		return outOfScope("this call would use credential %q to get a new credential, which must not enter the sandbox: "+
			"the rules can declare it with a mint block", h.Name())
	}
	return nil
}

// minterWords has a word from every path in the tables above.
var minterWords = []string{
	"%", "token", "auth", "key", "runners", "conversions", "account", "credentials", "password", "login",
}

// maySpell spares most requests a comparison with every pattern.
func maySpell(path string) bool {
	path = strings.ToLower(path)
	return slices.ContainsFunc(minterWords, func(word string) bool { return strings.Contains(path, word) })
}

func mintsAtAWS(a *sign.AWS, r *request.Request) bool {
	service := strings.ToLower(a.Service)
	if paths := refusedAWSPaths[service]; paths != nil && (!a.S3() || maySpell(r.Path) || strings.Contains(r.Path, "dataaccess")) && paths.MayMatch(r.Path) {
		return true
	}
	actions := refusedAWSActions[service]
	if a.S3() {
		return r.Method == http.MethodGet && sign.ParseParams(r.Query).Has("session")
	} else if actions == nil {
		return false
	}
	action := sign.DescribeAWS(r).Action
	return action.Unknown || slices.ContainsFunc(actions, func(name string) bool { return strings.EqualFold(name, action.Value) })
}
