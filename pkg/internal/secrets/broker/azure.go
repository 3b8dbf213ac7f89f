package broker

import (
	"context"
	"encoding/base64"
	"net/http"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/wire/request"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

// azure is the Shared Key of an Azure Storage account.
type azure struct {
	*common
	account, prefix string
}

func decodeAzure(c *common, r *hclfile.Reader) Credential {
	r.Require("account", "key")
	c.decodeHTTP(r)
	c.decodeSecret(r, "key")
	prefix := c.decodePrefix(r, "AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_KEY", "AZURE_STORAGE_CONNECTION_STRING")
	return &azure{c, r.String("account"), prefix}
}

func (a *azure) provide(ctx context.Context, h *Holding) error {
	key, err := h.imitateEncoded(ctx, "key", "base64")
	h.setenv(a.prefix+"AZURE_STORAGE_ACCOUNT", a.account)
	h.setenv(a.prefix+"AZURE_STORAGE_KEY", key)
	h.setenv(a.prefix+"AZURE_STORAGE_CONNECTION_STRING",
		"DefaultEndpointsProtocol=https;AccountName="+a.account+";AccountKey="+key+";EndpointSuffix=core.windows.net")
	return err
}

func (a *azure) claim(u *Use, h *Holding, r *request.Request) error {
	signed := sign.ParseAzure(r)
	if signed == nil || signed.Account != a.account {
		return nil
	}
	if err := u.admit(h, forHosts); err != nil {
		return err
	}
	u.settle(authorization)
	guest, _ := base64.StdEncoding.DecodeString(h.Placeholder("key")) // it was made so
	if err := signed.Verify(r, guest); err != nil {
		return badSignature(h, err)
	}
	if sign.ParseParams(r.Query).Get("comp") == "batch" && strings.HasPrefix(mediaType(r.Header), "multipart/") {
		return badSignature(h, sign.Unsupported("a blob batch, whose parts are signed one by one,"))
	}
	u.signers = append(u.signers, func(ctx context.Context, r *request.Request) error {
		key, err := h.decodedSecret(ctx, "key", "base64")
		if err != nil {
			return err
		}
		if date, err := http.ParseTime(r.Header.Get("X-Ms-Date")); err == nil && time.Since(date).Abs() > maxDrift {
			r.Header.Set("X-Ms-Date", time.Now().UTC().Format(http.TimeFormat))
		}
		u.hide(signed.Sign(r, key))
		return nil
	})
	return nil
}
