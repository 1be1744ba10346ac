//go:build e2e

package integration

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"weave-cni/internal/api"
)

const (
	dualRange   = "IPALLOC_RANGE=10.32.0.0/12,fd00:32::/64"
	agentSocket = dataDir + "/agent.sock"
)

// A cluster is real agents and a real API server, with bare namespaces for nodes.
type cluster struct {
	t       testing.TB
	api     *apiServer
	env     []string
	members []*member
}

// A member is a node, with its agent.
type member struct {
	*node
	c          *cluster
	name       string
	index      int
	addr       string
	apiAddress string
	agent      *exec.Cmd
}

func newCluster(t testing.TB, env ...string) *cluster {
	if sharedAPI == nil {
		sharedAPI = startAPI(t)
	}
	c := &cluster{t: t, api: sharedAPI, env: env}
	t.Cleanup(func() {
		if sharedAPI != nil {
			c.clear("/api/v1/pods", "/apis/networking.k8s.io/v1/networkpolicies", "/api/v1/nodes", blocksPath, "/api/v1/events")
		}
	})
	return c
}

func (c *cluster) do(method, path, format string, args ...any) []byte {
	c.t.Helper()
	answer, err := c.api.try(method, path, fmt.Sprintf(format, args...))
	if err != nil {
		c.t.Fatal(err)
	}
	return answer
}

func (c *cluster) get(path string, into any) {
	c.t.Helper()
	if err := json.Unmarshal(c.do("GET", path, ""), into); err != nil {
		c.t.Fatal(err)
	}
}

// clear deletes all objects of some kinds.
func (c *cluster) clear(paths ...string) {
	for _, path := range paths {
		var list struct {
			Items []struct{ Metadata struct{ Namespace string } }
		}
		c.get(path, &list)
		done := map[string]bool{}
		for _, item := range list.Items {
			scoped := path
			if group, kind := filepath.Split(path); item.Metadata.Namespace != "" {
				scoped = group + "namespaces/" + item.Metadata.Namespace + "/" + kind
			}
			if !done[scoped] {
				c.do("DELETE", scoped, `{"gracePeriodSeconds": 0}`)
				done[scoped] = true
			}
		}
	}
}

// plugIn makes a machine on the switch, with no Node and no agent. Like many, it has strict rp_filter.
func (c *cluster) plugIn() *member {
	m := &member{node: newBlankNode(c.t), c: c, index: len(c.members) + 1, apiAddress: switch4 + ":6443"}
	m.name, m.addr = fmt.Sprint("node", m.index), fmt.Sprint("172.30.0.", m.index)
	c.members = append(c.members, m)
	m.sh(`sysctl -qw net.ipv4.conf.all.rp_filter=1 net.ipv4.conf.default.rp_filter=1 net.bridge.bridge-nf-call-iptables=0 net.bridge.bridge-nf-call-ip6tables=0
		ip link add eth0 address 02:00:00:00:00:%02[1]x type veth peer name %[2]s netns %[3]d
		sysctl -qw net.ipv6.conf.eth0.accept_dad=0; ip link set eth0 up
		ip address add %[4]s/24 dev eth0; ip address add fd00:30::%[1]d/64 dev eth0 nodad
		ip route add default via %[5]s; ip route add default via %[6]s`, m.index, m.name, os.Getpid(), m.addr, switch4, switch6)
	switchSh(c.t, "ip link set %s master switch up", m.name)
	c.t.Cleanup(func() {
		m.stopAgent()
		if c.t.Failed() {
			c.t.Logf("the log of %s:\n%s", m.name, m.log())
		}
		switchSh(c.t, "ip link delete %s; ip neighbour flush dev switch", m.name)
	})
	return m
}

func (c *cluster) createNode(name, addr string) {
	c.do("POST", "/api/v1/nodes", `{"metadata": {"name": %q}, "status": {"addresses": [{"type": "InternalIP", "address": %q}]}}`, name, addr)
}

func (m *member) register() *member {
	m.c.createNode(m.name, m.addr)
	return m
}

func (m *member) unregister() { m.c.do("DELETE", "/api/v1/nodes/"+m.name, "") }

func (m *member) agentCommand(env ...string) *exec.Cmd {
	m.write("/run/kubeconfig", kubeconfig(m.apiAddress, m.c.api.agentToken))
	cmd := m.command(filepath.Join(m.programs, "weave-kube"))
	cmd.Env = slices.Concat(cmd.Env, []string{"KUBECONFIG=/run/kubeconfig", "HOSTNAME=" + m.name}, m.c.env, env)
	return cmd
}

func (m *member) startAgent(env ...string) *member {
	m.agent = m.agentCommand(env...)
	log, err := os.OpenFile("/run/agent.log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	m.must(err)
	defer log.Close()
	m.agent.Stderr = log
	m.must(m.agent.Start())
	return m
}

func (m *member) stopAgent() {
	if m.agent != nil {
		_, _ = m.agent.Process.Kill(), m.agent.Wait()
		m.agent = nil
	}
}

func (m *member) log() string {
	m.enter()
	log, _ := os.ReadFile("/run/agent.log")
	return string(log)
}

// report is empty while no agent answers. It asks by HTTP, which agents of every release speak.
func (n *node) report() (r api.Report) {
	response, _ := n.request("unix", agentSocket, "GET /report")
	if _, body, _ := strings.Cut(response, "\r\n\r\n"); json.Unmarshal([]byte(body), &r) != nil {
		return api.Report{}
	}
	return r
}

func (m *member) awaitReady() *member {
	m.t.Helper()
	m.eventually(m.name+" is ready", func() bool { return m.report().Ready })
	return m
}

func (m *member) awaitProblem(words string) {
	m.t.Helper()
	m.eventually(m.name+" says "+words, func() bool { return strings.Contains(fmt.Sprint(m.report().Problems), words) })
}

// awaitCondition takes the status and the reason of NetworkUnavailable.
func (m *member) awaitCondition(want string) {
	m.t.Helper()
	m.eventually(m.name+" has NetworkUnavailable "+want, func() bool {
		var n struct {
			Status struct {
				Conditions []struct{ Type, Status, Reason string }
			}
		}
		m.c.get("/api/v1/nodes/"+m.name, &n)
		return fmt.Sprint(n.Status.Conditions) == "[{NetworkUnavailable "+want+"}]"
	})
}

func (m *member) awaitEvent(reason string) {
	m.t.Helper()
	m.eventually("there is an Event "+reason, func() bool {
		return strings.Contains(string(m.c.do("GET", "/api/v1/events?fieldSelector=involvedObject.name="+m.name, "")), reason)
	})
}

// join adds nodes, and returns once all members route to each other.
func (c *cluster) join(count int) []*member {
	c.t.Helper()
	for range count {
		c.plugIn().register().startAgent()
	}
	c.awaitMesh(c.members...)
	return c.members[len(c.members)-count:]
}

func (c *cluster) awaitMesh(members ...*member) {
	c.t.Helper()
	for _, m := range members {
		m.awaitReady()
	}
	for _, m := range members {
		m.eventually(m.name+" routes to all", func() bool {
			routes, blocks := m.sh("ip route; ip -6 route"), c.blocks()
			return !slices.ContainsFunc(members, func(other *member) bool {
				return slices.ContainsFunc(blocks[other.name], func(b netip.Prefix) bool { return !strings.Contains(routes, b.String()) })
			})
		})
	}
}

// blocks returns each node's.
func (c *cluster) blocks() map[string][]netip.Prefix {
	var list struct {
		Items []struct {
			Spec struct {
				CIDR netip.Prefix
				Node string
			}
		}
	}
	c.get(blocksPath, &list)
	blocks := map[string][]netip.Prefix{}
	for _, item := range list.Items {
		blocks[item.Spec.Node] = append(blocks[item.Spec.Node], item.Spec.CIDR)
	}
	return blocks
}

// add attaches a pod, and tries again as a kubelet does while the agent claims a block.
func (m *member) add(env ...string) *pod {
	m.t.Helper()
	p := m.newPod()
	m.eventually("a pod gets an address on "+m.name, func() bool {
		o := m.call("ADD", conf(), p, env...)
		if o.Code != 11 {
			o.ok()
		}
		return o.err == nil
	})
	return p
}

// wantOwnBlock fails unless the API says that the pod's addresses are its node's.
func (m *member) wantOwnBlock(pods ...*pod) {
	m.t.Helper()
	blocks := m.c.blocks()[m.name]
	for _, p := range pods {
		for _, addr := range p.addrs {
			if !slices.ContainsFunc(blocks, func(b netip.Prefix) bool { return b.Contains(addr) }) {
				m.t.Fatalf("%s gave out %s, but has %v", m.name, addr, blocks)
			}
		}
	}
}

func (p *pod) awaitReach(other *pod) {
	p.n.t.Helper()
	for _, addr := range other.addrs {
		p.n.eventually(fmt.Sprint("a pod reaches ", addr), func() bool {
			_, err := p.send(other, 0, addr.String(), 100*time.Millisecond)
			return err == nil
		})
	}
}

// cutOff drops what passes between the node and the API, and returns what undoes that.
func (m *member) cutOff(verdict string) (mend func()) {
	m.sh("nft 'add table inet cut; add chain inet cut out { type filter hook output priority 0; }; add rule inet cut out tcp dport 6443 %s'", verdict)
	m.sh("nft 'add chain inet cut in { type filter hook input priority 0; }; add rule inet cut in tcp sport 6443 %s'", verdict)
	return func() { m.sh("nft delete table inet cut") }
}
