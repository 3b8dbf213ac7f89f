//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func TestKubernetes(t *testing.T) {
	const host, token = "k8s.corp.example", systemPassword
	l := systemsLab(t, "Kubernetes", `policy "old-client" {
	  credentials = ["prod"]
	  allow "all" {
	    hosts    = ["k8s.corp.example"]
	    ports    = [6443]
	    upgrades = ["SPDY/3.1"]
	  }
	}`)
	ip, ca := l.Address(host, lab.Private).String(), l.NewCA("cluster.crt")
	cert, key := ca.IssueFiles(host, ip)
	start := func(program string, args ...string) *lab.Process {
		p := l.Start(l.Internet.Command(lab.Need(t, systemsDir+"/bin/"+program), args...))
		t.Cleanup(func() { p.Signal(syscall.SIGKILL) })
		return p
	}
	l.Do(l.Internet.Command("sh", "-ec", `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /O=system:masters/CN=by-certificate -keyout client.key -out client.crt
		openssl genrsa -out accounts.key 2048`)).OK()
	start("etcd", "--unsafe-no-fsync", "--log-level=error").WaitPort(l.Internet, "127.0.0.1:2379")
	server := start("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--bind-address="+ip, "--advertise-address="+ip, "--tls-cert-file="+cert, "--tls-private-key-file="+key,
		"--client-ca-file=client.crt", "--token-auth-file="+l.Write("tokens", token+",by-token,1,system:masters\n"), "--authorization-mode=RBAC", "--disable-admission-plugins=ServiceAccount",
		"--service-account-issuer=https://"+host, "--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key", "--service-cluster-ip-range=10.96.0.0/24",
		"--kubelet-preferred-address-types=InternalIP")
	kubeconfig := func(name, user string) string {
		return l.Write(name, fmt.Sprintf("current-context: c\ncontexts: [{name: c, context: {cluster: k, user: u, namespace: staging}}]\n"+
			"clusters: [{name: k, cluster: {server: 'https://%s:6443', certificate-authority: cluster.crt}}]\nusers: [{name: u, user: {%s}}]\n", host, user))
	}
	own := kubeconfig("admin.kubeconfig", "token: "+token)
	admin := func(args ...string) lab.Result {
		return l.Do(l.Internet.Command(systemsDir+"/bin/kubectl", append([]string{"--kubeconfig", own, "--cache-dir", l.Path("cache"), "-s", "https://" + ip + ":6443"}, args...)...))
	}
	server.WaitPort(l.Internet, ip+":6443")
	server.Until("the API server was ready", func() bool { return admin("get", "--raw", "/readyz").Code == 0 })
	kubelet := startKubelet(l)
	admin("create", "--validate=false", "-f", l.Write("objects.yaml", fmt.Sprintf(`{apiVersion: v1, kind: List, items: [
		{apiVersion: v1, kind: Namespace, metadata: {name: staging}},
		{apiVersion: v1, kind: Node, metadata: {name: n1}, status: {addresses: [{type: InternalIP, address: %q}], daemonEndpoints: {kubeletEndpoint: {Port: 10250}}}},
		{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: b}}, {apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}},
		{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {nodeName: n1, containers: [{name: c, image: i}]}}]}`, kubelet))).OK()
	admin("patch", "pod", "web", "--subresource=status", "-p", `{"status":{"phase":"Running"}}`).OK()

	kubeconfig("prod.kubeconfig", "token: "+token)
	d := l.Serve()
	s, old := systemsSandbox(d, "on-call"), systemsSandbox(d, "old-client")
	if seen := s.Exec(`cat "$KUBECONFIG"; env; kubectl get pods; kubectl logs web`).Has("web", "a line of the log").OK(); strings.Contains(seen, token) {
		t.Error("the guest has the real token")
	}
	for _, command := range []string{"delete pod web", "get secrets", "get secret s", "get --raw /api/v1/watch/%73ecrets", "create token robot", "get pods --as nobody", "get --raw /api/v1/nodes/n1/proxy/pods"} {
		s.Exec("kubectl " + command).Fails("Weir: ")
	}
	s.Exec("kubectl delete pod web").Fails("Error from server (Forbidden)")
	old.Exec("kubectl get secrets; kubectl get pods --as system:kube-scheduler").Has("Opaque", "web").OK()

	const streams = `set -e; echo typed | kubectl exec -i web -- cat
		kubectl port-forward web 8080:80 >/dev/null & curl -sS --retry 60 --retry-delay 1 --retry-connrefused http://127.0.0.1:8080/; kill $!`
	s.Exec(streams).Has("typed", "forwarded").OK()
	old.Exec("export KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false KUBECTL_PORT_FORWARD_WEBSOCKETS=false; "+streams).Has("typed", "forwarded").OK()
	l.WaitFlow(api.Event{Sandbox: old.ID, Status: http.StatusSwitchingProtocols, Uninspected: true})

	plugin := l.Write("plugin", `#!/bin/sh
		echo "$KUBERNETES_EXEC_INFO" | grep -q ExecCredential && echo '{"status": {"token": "'$TOKEN'"}}'`)
	if err := os.Chmod(plugin, 0o755); err != nil {
		t.Fatal(err)
	}
	for _, way := range [][2]string{
		{"client-certificate: client.crt, client-key: client.key", "by-certificate"},
		{"exec: {apiVersion: client.authentication.k8s.io/v1, command: ./plugin, env: [{name: TOKEN, value: " + token + "}]}", "by-token"},
	} {
		kubeconfig("prod.kubeconfig", way[0])
		l.Eventually("a login "+way[1], func() bool { return strings.Contains(s.Exec("kubectl auth whoami").Stdout, way[1]) })
	}

	watch := l.Start(s.Command("kubectl", "get", "configmaps", "--watch"))
	admin("create", "configmap", "news").OK()
	watch.WaitOutput("news")
	l.Weir("credential", "revoke", s.ID, "prod").OK()
	watch.Wait()
	l.WaitFlow(api.Event{Sandbox: s.ID, Path: "/api/v1/namespaces/staging/configmaps", Reason: api.ReasonRevoked})
}
