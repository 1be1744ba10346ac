//go:build e2e

package harness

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

	"golang.org/x/sys/unix"

	"weave-cni/internal/api"
)

// A variable for a dual-stack agent, and where the agent answers the tool.
const (
	DualRange   = "IPALLOC_RANGE=10.32.0.0/12,fd00:32::/64"
	AgentSocket = DataDir + "/agent.sock"
)

// A Cluster is real agents and a real API server, with bare namespaces for nodes.
type Cluster struct {
	T       testing.TB
	API     *APIServer
	Env     []string
	Members []*Member
	drops   int // the tables that DropOnSwitch has made
}

// A Member is a node, with its agent.
type Member struct {
	*Node
	Cluster    *Cluster
	Name       string
	Index      int
	Addr       string
	APIAddress string
	Token      string // its agent's; by default one that names no node
	Agent      *exec.Cmd
}

// NewCluster returns a cluster with no nodes yet. Every agent gets the variables in env.
func NewCluster(t testing.TB, env ...string) *Cluster {
	if SharedAPI == nil {
		SharedAPI = startAPI(t)
	}
	c := &Cluster{T: t, API: SharedAPI, Env: env}
	t.Cleanup(func() {
		if SharedAPI != nil {
			c.Clear("/api/v1/pods", "/apis/networking.k8s.io/v1/networkpolicies", "/api/v1/nodes", BlocksPath, "/api/v1/events",
				"/apis/weave-cni.internal/v1/addressreports", MulticastReportsPath)
		}
	})
	return c
}

// Do sends the API server a request that must succeed, and returns the answer.
func (c *Cluster) Do(method, path, format string, args ...any) []byte {
	c.T.Helper()
	answer, err := c.API.try(method, path, fmt.Sprintf(format, args...))
	if err != nil {
		c.T.Fatal(err)
	}
	return answer
}

func (c *Cluster) get(path string, into any) {
	c.T.Helper()
	if err := json.Unmarshal(c.Do("GET", path, ""), into); err != nil {
		c.T.Fatal(err)
	}
}

// Clear deletes all objects of some kinds.
func (c *Cluster) Clear(paths ...string) {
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
				c.Do("DELETE", scoped, `{"gracePeriodSeconds": 0}`)
				done[scoped] = true
			}
		}
	}
}

// PlugIn makes a machine on the switch, with no Node and no agent. Like many, it has strict rp_filter.
func (c *Cluster) PlugIn() *Member {
	m := &Member{Node: NewBlankNode(c.T), Cluster: c, Index: len(c.Members) + 1, APIAddress: Switch4 + ":6443", Token: c.API.agentToken}
	m.Name, m.Addr = fmt.Sprint("node", m.Index), fmt.Sprint("172.30.0.", m.Index)
	c.Members = append(c.Members, m)
	m.Sh(`sysctl -qw net.ipv4.conf.all.rp_filter=1 net.ipv4.conf.default.rp_filter=1
		sysctl -qw net.bridge.bridge-nf-call-iptables=0 net.bridge.bridge-nf-call-ip6tables=0
		ip link add eth0 address 02:00:00:00:00:%02[1]x type veth peer name %[2]s netns %[3]d
		sysctl -qw net.ipv6.conf.eth0.accept_dad=0; ip link set eth0 up
		ip address add %[4]s/24 dev eth0; ip address add fd00:30::%[1]d/64 dev eth0 nodad
		ip route add default via %[5]s; ip route add default via %[6]s`, m.Index, m.Name, os.Getpid(), m.Addr, Switch4, Switch6)
	SwitchSh(c.T, "ip link set %s master switch up", m.Name)
	c.T.Cleanup(func() {
		m.StopAgent()
		if c.T.Failed() {
			c.T.Logf("the log of %s:\n%s", m.Name, m.Log())
		}
		SwitchSh(c.T, "ip link delete %s; ip neighbour flush dev switch", m.Name)
	})
	return m
}

// CreateNode creates a Node object with that InternalIP.
func (c *Cluster) CreateNode(name, addr string) {
	c.Do("POST", "/api/v1/nodes", `{"metadata": {"name": %q}, "status": {"addresses": [{"type": "InternalIP", "address": %q}]}}`,
		name, addr)
}

// Register creates the member's Node object.
func (m *Member) Register() *Member {
	m.Cluster.CreateNode(m.Name, m.Addr)
	return m
}

// UsePodToken gives the member's agents the token of a pod on its node, as a DaemonSet's have.
func (m *Member) UsePodToken() *Member {
	const create = "create token -n kube-system weave-net --duration 1h --bound-object-kind Pod --bound-object-name "
	name := "weave-net-" + m.Name
	m.Cluster.Do("POST", PodsPath("kube-system"), `{"metadata": {"name": %q}, "spec": {"nodeName": %q, "hostNetwork": true,
		"serviceAccountName": "weave-net", "containers": [{"name": "weave", "image": "weave"}]}}`, name, m.Name)
	m.Token = m.Cluster.API.Kubectl(m.T, create+name)
	return m
}

// Unregister deletes the member's Node object.
func (m *Member) Unregister() { m.Cluster.Do("DELETE", "/api/v1/nodes/"+m.Name, "") }

// AgentCommand prepares an agent, but does not start it.
func (m *Member) AgentCommand(env ...string) *exec.Cmd {
	m.Write("/run/kubeconfig", kubeconfig(m.APIAddress, m.Token))
	cmd := m.Command(filepath.Join(m.Programs, "weave-kube"))
	cmd.Env = slices.Concat(cmd.Env, []string{"KUBECONFIG=/run/kubeconfig", "HOSTNAME=" + m.Name}, m.Cluster.Env, env)
	return cmd
}

// StartAgent starts the agent, and does not wait for it to be ready.
func (m *Member) StartAgent(env ...string) *Member {
	m.Agent = m.AgentCommand(env...)
	log, err := os.OpenFile("/run/agent.log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	m.Must(err)
	defer log.Close()
	m.Agent.Stderr = log
	m.Must(m.Agent.Start())
	return m
}

// StopAgent kills the agent, if it is running.
func (m *Member) StopAgent() {
	if m.Agent != nil {
		_, _ = m.Agent.Process.Kill(), m.Agent.Wait()
		m.Agent = nil
	}
}

// Log returns all that the member's agents have logged.
func (m *Member) Log() string {
	m.Enter()
	log, _ := os.ReadFile("/run/agent.log")
	return string(log)
}

// Report is empty while no agent answers. It asks by HTTP, which agents of every release speak.
func (n *Node) Report() (r api.Report) {
	response, _ := n.Request("unix", AgentSocket, "GET /report")
	if _, body, _ := strings.Cut(response, "\r\n\r\n"); json.Unmarshal([]byte(body), &r) != nil {
		return api.Report{}
	}
	return r
}

// AwaitReady waits until the agent reports that it is ready.
func (m *Member) AwaitReady() *Member {
	m.T.Helper()
	m.Eventually(m.Name+" is ready", func() bool { return m.Report().Ready })
	return m
}

// AwaitProblem waits until the agent reports a problem with these words.
func (m *Member) AwaitProblem(words string) {
	m.T.Helper()
	m.Eventually(m.Name+" says "+words, func() bool { return strings.Contains(fmt.Sprint(m.Report().Problems), words) })
}

// AwaitCondition takes the status and the reason of NetworkUnavailable.
func (m *Member) AwaitCondition(want string) {
	m.T.Helper()
	m.Eventually(m.Name+" has NetworkUnavailable "+want, func() bool {
		var n struct {
			Status struct {
				Conditions []struct{ Type, Status, Reason string }
			}
		}
		m.Cluster.get("/api/v1/nodes/"+m.Name, &n)
		return fmt.Sprint(n.Status.Conditions) == "[{NetworkUnavailable "+want+"}]"
	})
}

// AwaitEvent waits for an Event about the member's Node.
func (m *Member) AwaitEvent(reason string) {
	m.T.Helper()
	m.Eventually("there is an Event "+reason, func() bool {
		return strings.Contains(string(m.Cluster.Do("GET", "/api/v1/events?fieldSelector=involvedObject.name="+m.Name, "")), reason)
	})
}

// Join adds nodes, and returns once all members route to each other.
func (c *Cluster) Join(count int) []*Member {
	c.T.Helper()
	for range count {
		c.PlugIn().Register().StartAgent()
	}
	c.AwaitMesh(c.Members...)
	return c.Members[len(c.Members)-count:]
}

// AwaitMesh waits until the members are ready and have routes to each other's blocks.
func (c *Cluster) AwaitMesh(members ...*Member) {
	c.T.Helper()
	for _, m := range members {
		m.AwaitReady()
	}
	for _, m := range members {
		m.Eventually(m.Name+" routes to all", func() bool {
			routes, blocks := m.Sh("ip route; ip -6 route"), c.Blocks()
			return !slices.ContainsFunc(members, func(other *Member) bool {
				return slices.ContainsFunc(blocks[other.Name], func(b netip.Prefix) bool { return !strings.Contains(routes, b.String()) })
			})
		})
	}
}

// Blocks returns each node's blocks, as the API has them.
func (c *Cluster) Blocks() map[string][]netip.Prefix {
	var list struct {
		Items []struct {
			Spec struct {
				CIDR netip.Prefix
				Node string
			}
		}
	}
	c.get(BlocksPath, &list)
	blocks := map[string][]netip.Prefix{}
	for _, item := range list.Items {
		blocks[item.Spec.Node] = append(blocks[item.Spec.Node], item.Spec.CIDR)
	}
	return blocks
}

// AddPod attaches a pod, and tries again as a kubelet does while the agent claims a block.
func (m *Member) AddPod(env ...string) *Pod {
	m.T.Helper()
	p := m.NewPod()
	m.Eventually("a pod gets an address on "+m.Name, func() bool {
		o := m.Call("ADD", Conf(), p, env...)
		if o.Code != 11 {
			o.OK()
		}
		return o.Err == nil
	})
	return p
}

// WantOwnBlock fails unless the API says that the pod's addresses are its node's.
func (m *Member) WantOwnBlock(pods ...*Pod) {
	m.T.Helper()
	blocks := m.Cluster.Blocks()[m.Name]
	for _, p := range pods {
		for _, addr := range p.Addrs {
			if !slices.ContainsFunc(blocks, func(b netip.Prefix) bool { return b.Contains(addr) }) {
				m.T.Fatalf("%s gave out %s, but has %v", m.Name, addr, blocks)
			}
		}
	}
}

// AwaitReach waits until the pod reaches every address of the other.
func (p *Pod) AwaitReach(other *Pod) {
	p.Node.T.Helper()
	for _, addr := range other.Addrs {
		p.Node.Eventually(fmt.Sprint("a pod reaches ", addr), func() bool {
			_, err := p.Exchange(other, 0, addr.String(), 100*time.Millisecond)
			return err == nil
		})
	}
}

// CutOff drops what passes between the node and the API, and returns what undoes that.
func (m *Member) CutOff(verdict string) (reconnect func()) {
	m.Sh("nft add table inet cut")
	m.Sh("nft 'add chain inet cut out { type filter hook output priority 0; }; add rule inet cut out tcp dport 6443 %s'", verdict)
	m.Sh("nft 'add chain inet cut in { type filter hook input priority 0; }; add rule inet cut in tcp sport 6443 %s'", verdict)
	return func() { m.Sh("nft delete table inet cut") }
}

// HaltAgent sends SIGSTOP or SIGKILL, and waits for the effect: until one thread takes the signal, the others run on.
func (m *Member) HaltAgent(signal unix.Signal) {
	m.Must(m.Agent.Process.Signal(signal))
	m.AwaitStop(m.Agent.Process)
}

// ResumeAgent lets an agent that got SIGSTOP go on.
func (m *Member) ResumeAgent() { m.Must(m.Agent.Process.Signal(unix.SIGCONT)) }
