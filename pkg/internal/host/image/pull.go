package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/weirproject/weir/pkg/internal/base/hint"
)

// Options adjust a pull or an import.
type Options struct {
	// Name replaces the name that the source gives.
	Name string
	// PlainHTTP lets a registry do without TLS. One on a loopback or private
	// address always may.
	PlainHTTP bool
	Progress  Progress
}

// Pull fetches an image from a registry. Only the operator's pulls use the logins
// that Docker or Podman have stored.
func (s *Store) Pull(ctx context.Context, ref string, o Options) (*Image, error) {
	var parse []name.Option
	if o.PlainHTTP {
		parse = append(parse, name.Insecure)
	}
	parsed, err := name.ParseReference(ref, parse...)
	if err != nil {
		return nil, hint.With(err, "a reference looks like debian:12 or ghcr.io/owner/name:tag")
	}
	o.Name = cmp.Or(o.Name, ref)
	if err := CheckName(o.Name); err != nil {
		return nil, err
	}
	image, err := s.add(ctx, func(_, root string) (*Image, error) {
		config, layers, err := s.fetchManifest(ctx, parsed)
		if err != nil {
			return nil, err
		}
		image, err := s.assemble(ctx, root, config, layers, o.Progress)
		if err == nil {
			image.Name, image.Source = o.Name, parsed.Name()
		}
		return image, err
	})
	if err == nil {
		return image, nil
	}
	if reply, ok := errors.AsType[*transport.Error](err); ok && (reply.StatusCode == http.StatusUnauthorized || reply.StatusCode == http.StatusForbidden) {
		remedy := "a private image needs a login in ~/.docker/config.json or $REGISTRY_AUTH_FILE"
		if s.owner != "" {
			remedy = "only the operator can pull a private image"
		}
		err = hint.With(err, "check the name; %s", remedy)
	}
	return nil, fmt.Errorf("cannot pull %s: %w", ref, err)
}

// Within reports whether a reference lies in one of the registries, each a host with or without the start of a path.
func Within(ref string, registries []string) bool {
	parsed, err := name.ParseReference(ref)
	if err != nil || path.Clean("/"+parsed.Context().RepositoryStr()) != "/"+parsed.Context().RepositoryStr() {
		return false
	}
	return slices.ContainsFunc(registries, func(granted string) bool {
		host, prefix, _ := strings.Cut(granted+"/", "/")
		registry, err := name.NewRegistry(host)
		return err == nil && registry.RegistryStr() == parsed.Context().RegistryStr() && strings.HasPrefix(parsed.Context().RepositoryStr()+"/", prefix)
	})
}

func (s *Store) fetchManifest(ctx context.Context, ref name.Reference) (config []byte, layers []layer, err error) {
	logins := authn.NewMultiKeychain()
	if s.owner == "" {
		logins = authn.DefaultKeychain
	}
	image, err := remote.Image(ref,
		remote.WithContext(ctx), remote.WithPlatform(platform), remote.WithAuthFromKeychain(logins))
	if err != nil {
		return nil, nil, err
	}
	manifest, err := image.Manifest()
	if err != nil {
		return nil, nil, err
	}
	if size := manifest.Config.Size; size < 0 || size > MaxDocument {
		return nil, nil, fmt.Errorf("its configuration is larger than %d MiB", MaxDocument>>20)
	}
	// Whoever wrote the manifest would choose where the daemon connects.
	if s.owner != "" && slices.ContainsFunc(append(manifest.Layers, manifest.Config), func(d v1.Descriptor) bool { return len(d.URLs) > 0 }) {
		return nil, nil, errors.New("it names addresses outside its registry, which only the operator's pulls follow")
	}
	for _, d := range manifest.Layers {
		blob, err := image.LayerByDigest(d.Digest)
		if err != nil {
			return nil, nil, err
		}
		layers = append(layers, layer{d.Size, blob.Compressed})
	}
	config, err = image.RawConfigFile()
	return config, layers, err
}
