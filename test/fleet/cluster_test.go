//go:build fleet

// Package fleet tries Weir on a real Nomad: one server and three nodes, each in
// a network namespace of its own, with the job files and ACL policies of tools/nomad.
package fleet

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// agentSettings switch off all that would call home, or ask a cloud about itself.
const agentSettings = `
name                 = %q
data_dir             = %q
bind_addr            = %[3]q
log_level            = "warn"
disable_update_check = true
advertise {
  http = %[3]q
  rpc  = %[3]q
  serf = %[3]q
}
acl { enabled = true }
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
`

const clientSettings = `
client {
  enabled           = true
  servers           = [%q]
  network_interface = "eth0"
  cpu_total_compute = 2600
  memory_total_mb   = 4096
  options = {
    "fingerprint.denylist" = "env_aws,env_azure,env_gce,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }
}
plugin "raw_exec" {
  config { enabled = true }
}
`

const grace = "8s"

type node struct {
	name    string
	connect func(bool)
}

// cluster is Nomad with Weir's jobs. Each node has room for two sandboxes.
type cluster struct {
	*lab.Lab
	address, rootToken, operatorToken string
	server                            *lab.Process
	nodes                             []node
}

func newCluster(t *testing.T) *cluster {
	program := lab.Need(t, "nomad")
	c := &cluster{Lab: lab.New(t)}
	ip := c.Address("nomad.example.com").String()
	c.address = "http://" + ip + ":4646"
	c.Write("server.hcl", fmt.Sprintf(agentSettings, "server", c.Path("server"), ip)+`server {
	  enabled          = true
	  bootstrap_expect = 1
	  default_scheduler_config { scheduler_algorithm = "spread" }
	}`)
	c.startServer()
	c.rootToken = c.secretOf(c.nomad("acl", "bootstrap", "-json"))
	token := func(name string) string {
		c.nomad("acl", "policy", "apply", name, tool(t, name+".policy.hcl"))
		return c.secretOf(c.nomad("acl", "token", "create", "-json", "-policy", name))
	}
	c.operatorToken = token("operator")
	tokenFile := c.Write("token", token("node"))

	for number := range byte(3) {
		name := fmt.Sprint("node", number+1)
		network, address, connect := c.NewHost(number)
		c.Write(name+"/weir.hcl", fmt.Sprintf(`node = %q
			driver    = "namespace"
			state_dir = "state"
			socket    = "weir.sock"
			flow_log  = "flows.jsonl"
			resolvers = [%q]
			fleet {
			  address = %q
			  token   = file(%q)
			  grace   = %q
			}`, name, lab.DNSAddress, c.address, tokenFile, grace))
		agent := network.Command(program, "agent", "-config",
			c.Write(name+"/nomad.hcl", fmt.Sprintf(agentSettings, name, c.Path(name+"/nomad"), address)+fmt.Sprintf(clientSettings, ip)))
		agent.Env = append(agent.Env, "SSL_CERT_FILE="+c.CA.File, "CHECKPOINT_DISABLE=1")
		c.Start(agent)
		c.nodes = append(c.nodes, node{name, connect})
	}
	t.Cleanup(c.stopJobs)
	c.Eventually("three ready nodes", func() bool {
		return strings.Count(c.nomad("node", "status", "-t", "{{range .}}{{.Status}} {{end}}"), "ready") == len(c.nodes)
	})
	return c
}

func tool(t *testing.T, name string) string {
	path, err := filepath.Abs("../../tools/nomad/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func (c *cluster) startServer() {
	agent := c.Internet.Command(lab.Need(c.T, "nomad"), "agent", "-config", c.Path("server.hcl"))
	agent.Env = append(agent.Env, "CHECKPOINT_DISABLE=1")
	c.server = c.Start(agent)
	c.server.Until("Nomad had a leader", func() bool {
		return strings.Contains(c.Do(c.nomadCommand("operator", "api", "/v1/status/leader")).Stdout, ":4647")
	})
}

func (c *cluster) nomadCommand(args ...string) *exec.Cmd {
	cmd := c.Host.Command(lab.Need(c.T, "nomad"), args...)
	cmd.Env = append(cmd.Env, "NOMAD_ADDR="+c.address, "NOMAD_TOKEN="+c.rootToken, "CHECKPOINT_DISABLE=1", "NOMAD_CLI_SHOW_HINTS=0")
	return cmd
}

func (c *cluster) nomad(args ...string) string {
	c.T.Helper()
	return c.Do(c.nomadCommand(args...)).OK()
}

func (c *cluster) secretOf(token string) string {
	var parsed struct{ SecretID string }
	if err := json.Unmarshal([]byte(token), &parsed); err != nil {
		c.T.Fatal(err)
	}
	return parsed.SecretID
}

func (c *cluster) runJobs() {
	program, t := "program="+lab.Binary(c.T, "weir"), c.T.(*testing.T)
	c.nomad("job", "run", "-detach", "-var", program, "-var", "config="+c.Path("${node.unique.name}/weir.hcl"), tool(t, "weir.nomad.hcl"))
	c.nomad("job", "run", "-detach", "-var", program, "-var", "socket="+c.Path("${node.unique.name}/weir.sock"), tool(t, "sandbox.nomad.hcl"))
}

// stopJobs comes before the agents are stopped, whose tasks would outlive them.
func (c *cluster) stopJobs() {
	if c.T.Failed() {
		logs, _ := filepath.Glob(c.Path("node*/nomad/alloc/*/alloc/logs/*.stderr.0"))
		for _, path := range logs {
			text, _ := os.ReadFile(path)
			c.T.Logf("%s:\n%s", path, text)
		}
	}
	if c.server.Exited() {
		c.startServer()
	}
	for _, n := range c.nodes {
		n.connect(true)
	}
	for _, prefix := range []string{"sandbox/", "weir"} {
		var jobs []struct{ ID string }
		_ = json.Unmarshal([]byte(c.nomad("operator", "api", "/v1/jobs?prefix="+prefix)), &jobs)
		for _, job := range jobs {
			c.nomad("operator", "api", "-X", "DELETE", "/v1/job/"+job.ID)
		}
		c.Eventually("the end of the jobs "+prefix, func() bool {
			for _, a := range c.allocations(prefix) {
				if a.ClientStatus != "complete" && a.ClientStatus != "failed" && a.ClientStatus != "lost" {
					return false
				}
			}
			return true
		})
	}
	// Each allocation has folders mounted until it is collected.
	c.nomad("system", "gc")
	c.Do(c.Host.Command("sh", "-c", `grep -o " $0/[^ ]*" /proc/mounts | sort -r | xargs -r umount -l`, c.Dir))
}

type allocation struct{ ID, JobID, NodeName, ClientStatus string }

func (c *cluster) allocations(jobPrefix string) (found []allocation) {
	var all []allocation
	_ = json.Unmarshal([]byte(c.nomad("operator", "api", "/v1/allocations")), &all)
	for _, a := range all {
		if strings.HasPrefix(a.JobID, jobPrefix) {
			found = append(found, a)
		}
	}
	return found
}

// fleet runs `weir fleet` as an operator would, on a machine that is no node.
func (c *cluster) fleet(args ...string) lab.Result {
	c.T.Helper()
	cmd := c.Command(append([]string{"fleet"}, args...)...)
	cmd.Env = append(cmd.Env, "NOMAD_ADDR="+c.address, "NOMAD_TOKEN="+c.operatorToken)
	return c.Do(cmd)
}

type report struct {
	ID, State          string
	RulesHash          string `json:"rules_hash"`
	Sandboxes, Revoked []string
}

func (c *cluster) status() (reports []report) {
	c.T.Helper()
	_ = json.Unmarshal([]byte(c.fleet("status", "--json").Stdout), &reports)
	return reports
}

// await waits until every node's report is as wanted.
func (c *cluster) await(what string, wanted func(report) bool) []report {
	c.T.Helper()
	var reports []report
	c.Eventually(what, func() bool {
		reports = c.status()
		for _, r := range reports {
			if !wanted(r) {
				return false
			}
		}
		return len(reports) == len(c.nodes)
	})
	return reports
}

// exec runs a script in a node's first sandbox.
func (c *cluster) exec(r report, script string) *exec.Cmd {
	return c.Command("--socket", c.Path(r.ID+"/weir.sock"), "exec", r.Sandboxes[0], "--", "sh", "-c", script)
}
