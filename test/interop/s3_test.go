//go:build interop

package interop

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const (
	s3Host   = "s3.example.com"
	s3ID     = "AKIA" + "INTEROP234567ABC"
	s3Secret = "Wc2/Lx6Vb0Hs5+Jd9Rk3Mf7Yp1Ga5Ue9CiZq4Tn8"
)

// ownTmp runs a command with a /tmp of its own, and keeps the folder $0 in sight. The parts of
// SeaweedFS meet on sockets with fixed names there, so two servers would answer for each other.
const ownTmp = `mount -t tmpfs tmp /tmp && mkdir -p "$0" && mount --no-canonicalize --bind . "$0" && cd "$0" && exec "$@"`

// s3Servers each start a server on port 443 or, without a certificate, on 80.
var s3Servers = map[string]func(l *lab.Lab, ip, cert, key string) *lab.Process{
	"MinIO": func(l *lab.Lab, ip, cert, key string) *lab.Process {
		port := ":80"
		if cert != "" {
			port = ":443"
			l.Do(l.Internet.Command("sh", "-c", `mkdir certs && cp $0 certs/public.crt && cp $1 certs/private.key`, cert, key)).OK()
		}
		cmd := l.Internet.Command(credentialTool(l, "minio"), "server", "--quiet", "--address", ip+port, "--certs-dir", "certs", "data")
		cmd.Env = append(cmd.Env, "MINIO_ROOT_USER="+s3ID, "MINIO_ROOT_PASSWORD="+s3Secret, "MINIO_UPDATE=off", "MINIO_BROWSER=off",
			"MINIO_CALLHOME_ENABLE=off", "MINIO_CI_CD=on", "HOME="+l.Dir)
		return l.Start(cmd)
	},
	"SeaweedFS": func(l *lab.Lab, ip, cert, key string) *lab.Process {
		args := []string{"-s3.port=80"}
		if cert != "" {
			args = []string{"-s3.port=443", "-s3.cert.file=" + cert, "-s3.key.file=" + key}
		}
		identities := l.Write("data/s3.json", fmt.Sprintf(`{"identities": [{"name": "agent", "actions": ["Admin"],
			"credentials": [{"accessKey": %q, "secretKey": %q}]}]}`, s3ID, s3Secret))
		return l.Start(l.Internet.Command("unshare", append([]string{
			"--mount", "sh", "-c", ownTmp, l.Dir, credentialTool(l, "weed"),
			"server", "-dir=" + l.Path("data"), "-ip=" + ip, "-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=40",
			"-volume.preStopSeconds=0", "-master.raftHashicorp", "-s3", "-s3.config=" + identities,
		}, args...)...))
	},
}

// s3Clients each store the file "large" and read it back. Their first command
// is one that both servers check the signature of.
var s3Clients = map[string]string{
	"awscli": `aws s3 ls s3://reports; aws s3 cp --quiet large s3://reports/cli; aws s3 cp --quiet s3://reports/cli back; cmp large back
		curl -fsS "$(aws s3 presign s3://reports/cli)" | cmp - large`,
	"boto3": `$PYTHON /mnt/scripts/s3.py $AWS_ENDPOINT_URL s3v4`,
	"mc": `export MC_DISABLE_UPDATE=on; mc alias set lab $AWS_ENDPOINT_URL "$AWS_ACCESS_KEY_ID" "$AWS_SECRET_ACCESS_KEY" --api s3v4; mc ls lab/reports
		mc -q cp large lab/reports/mc; mc cat lab/reports/mc | cmp - large; mc -q cp --checksum crc32c large lab/reports/mc`,
	"rclone": `export RCLONE_S3_PROVIDER=Other RCLONE_S3_ENV_AUTH=true RCLONE_S3_ENDPOINT=$AWS_ENDPOINT_URL RCLONE_RETRIES=1; unset AWS_CA_BUNDLE
		rclone ls :s3:reports; rclone copyto -I large :s3:reports/rclone; rclone cat :s3:reports/rclone | cmp - large`,
}

func TestS3(t *testing.T) {
	denied := regexp.MustCompile(`(?i)signature|Access Denied`)
	for name, start := range s3Servers {
		for scheme, port := range map[string]string{"https": ":443", "http": ":80"} {
			t.Run(name+"/"+scheme, func(t *testing.T) {
				l := credentialLab(t, "secret", s3Secret, fmt.Sprintf(`credential "aws" "c" {
				  hosts             = [%q]
				  access_key_id     = %q
				  secret_access_key = file("secret")
				  regions           = ["us-east-1"]
				  allow_plaintext   = %t
				}`, s3Host, s3ID, scheme == "http"))
				var cert, key string
				if scheme == "https" {
					cert, key = l.CA.IssueFiles(s3Host)
				}
				ip := l.Address(s3Host).String()
				server := start(l, ip, cert, key)
				t.Cleanup(func() { _ = server.Cmd.Process.Signal(os.Kill) })
				server.WaitPort(l.Internet, ip+port)
				d := l.Serve()
				s := credentialSandbox(l, d, "--env", "AWS_ENDPOINT_URL="+scheme+"://"+s3Host, "--env", "AWS_EC2_METADATA_DISABLED=true", "--env", "AWS_MAX_ATTEMPTS=1")
				l.Eventually("a bucket", func() bool {
					return s.Exec(`aws s3 mb s3://reports; echo x | aws s3 cp - s3://reports/first`).Code == 0
				})
				s.Exec(`head -c 9000000 /dev/urandom >~/large`).OK()

				for client, script := range s3Clients {
					if r := s.Exec("set -e; cd; " + script); r.Code != 0 {
						t.Errorf("%s: %v", client, r)
					}
				}
				if refused := l.Flows(api.Event{Kind: api.KindHTTP, Verdict: api.VerdictDeny}); refused != nil {
					t.Errorf("refused: %+v", refused)
				}

				// The twins: a wrong secret in the guest never leaves, and one in Weir fails at the server.
				s.Exec(`AWS_SECRET_ACCESS_KEY=wrong aws s3 ls s3://reports`).Fails("bad_signature")
				l.WaitFlow(api.Event{Reason: api.ReasonBadSignature})
				l.Write("secret", strings.ToUpper(s3Secret))
				l.Eventually("the wrong secret to be used", func() bool { return s.Exec(`aws s3 ls s3://reports`).Code != 0 })
				for client, script := range s3Clients {
					if r := s.Exec("set -e; cd; " + script); r.Code == 0 || !denied.MatchString(r.Stdout+r.Stderr) {
						t.Errorf("%s with a wrong secret: %v", client, r)
					}
				}
			})
		}
	}
}
